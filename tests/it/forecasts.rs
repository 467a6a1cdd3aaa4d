// SPDX-License-Identifier: MIT
//! Tests of the handover model: that it reproduces the papers' trends on generated and real
//! matrices, and what `plan` makes of it.

use locktune_core::cpu::CpuId;
use locktune_core::model::Model;
use locktune_core::model::demand::Demand;
use locktune_core::model::fabric::Fabric;
use locktune_core::order::{Matrix, Search};
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use locktune_system::files;
use predicates::prelude::*;
use predicates::str::{contains, is_match};
use serde_json::json;

use crate::public_data;
use crate::sandbox::Sandbox;

/// Makes a matrix whose CPUs are `near_ns` apart within each group of `group`, and `far_ns`
/// otherwise.
fn generated(cpus: u32, group: usize, [near_ns, far_ns]: [f64; 2]) -> Matrix {
    // As on a mesh, a pair's place on the die adds a little.
    let detour = |i: usize, j: usize| ((i % 8).abs_diff(j % 8)) as f64;
    let ns = |i, j| detour(i, j) + if i / group == j / group { near_ns } else { far_ns };
    Matrix::new((0..cpus).map(CpuId).collect(), |i, j| Some(ns(i, j))).unwrap()
}

fn public(name: &str) -> Option<Matrix> {
    Some(files::read(&public_data(&format!("latency/{name}.csv"))?, 8, crate::matrix_in).unwrap())
}

/// Returns a policy's forecast gain at each count of threads. As in the papers, the threads fill
/// one socket before the next. A section takes 100 ns on four cache lines, with 2 µs between sections.
fn curve(name: &str, whole: &Matrix, policy: Policy, counts: &[usize]) -> Vec<f64> {
    let mut nearest: Vec<_> = (0..whole.size()).collect();
    nearest.sort_by(|&a, &b| whole.ns(0, a).total_cmp(&whole.ns(0, b)));
    let gain = |&threads: &usize| {
        let cpus = whole.cpus()[..threads].to_vec();
        let part = Matrix::new(cpus, |i, j| Some(whole.ns(nearest[i], nearest[j]))).unwrap();
        let fabric = Fabric::new(&part, &part.tour_of(&Search::builtin(&part).ring()).unwrap(), 1);
        Model([Demand::in_kernel(false, threads, 4, 100.0, 2000.0); 3])
            .forecast(policy, &fabric)
            .gain
    };
    let gains = counts.iter().map(gain).collect();
    println!("{name}, {policy}, {counts:?} threads: {gains:.2?}");
    gains
}

fn assert_tclocks_gain_most_across_sockets(name: &str, two_sockets: &Matrix, cpus: usize) {
    let gains = curve(name, two_sockets, Policy::Tclock, &[2, 4, 8, cpus / 2, cpus * 3 / 4, cpus]);
    assert!(gains[..2].iter().all(|&gain| gain < 1.05) && gains[2] < 1.15, "{name}: {gains:?}");
    assert!(gains[2..].is_sorted() && gains[5] > 1.25 * gains[3], "{name}: {gains:?}");
}

fn assert_ron_gains_only_on_chiplets(mesh: &Matrix, chiplets: &Matrix) {
    let [mesh, chiplets] = [("mesh", mesh), ("chiplets", chiplets)]
        .map(|(name, matrix)| curve(name, matrix, Policy::Ron, &[64])[0]);
    assert!(mesh < 1.1 && chiplets > 1.5, "{mesh}, {chiplets}");
}

#[test]
fn the_papers_shapes_hold_on_generated_machines() {
    for cpus in [64, 128] {
        let two_sockets = generated(cpus, cpus as usize / 2, [42.0, 135.0]);
        assert_tclocks_gain_most_across_sockets("generated", &two_sockets, cpus as usize);
    }
    let (mesh, chiplets) = (generated(64, 64, [45.0; 2]), generated(64, 8, [22.0, 115.0]));
    assert_ron_gains_only_on_chiplets(&mesh, &chiplets);
}

#[test]
fn the_papers_shapes_hold_on_real_machines() {
    let Some(mesh) = public("nviennot/aws-graviton3") else { return };
    assert_ron_gains_only_on_chiplets(&mesh, &public("nviennot/amd-epyc-7773x").unwrap());
    for (name, cpus) in [
        ("nviennot/dual-intel-xeon-gold-6242-2.8ghz", 64),
        ("nviennot/dual-intel-xeon-cpu-e5-2680-v4-2.40ghz", 56),
        ("kcores/dual-intel-xeon-platinum-8360y-2.40ghz-by-herver", 128),
    ] {
        assert_tclocks_gain_most_across_sockets(name, &public(name).unwrap(), cpus);
    }
}

/// Writes a profile of 16 CPUs that are all 50 ns apart, in which a lock has a queue of 14 for
/// `busy_s` of a run of 10 s.
fn write_profile(sandbox: &Sandbox, busy_s: f64) {
    let profile = json!({
        "schema_version": 1,
        "workload": { "description": "assumed", "duration_s": 10.0 },
        "latency": { "cpus": Vec::from_iter(0..16), "matrix_ns": vec![[50.0; 16]; 16], "stable": true },
        "locks": [{
            "name": "sighand_struct.siglock",
            "scope": "kernel",
            "kind": "spinlock",
            "contended": (busy_s * 1e6) as u64,
            "wait_ns": (busy_s * 14e9) as u64,
            "queue_depth": { "mean": 14.0, "max": 15 },
        }],
    });
    sandbox.write("profile.json", profile.to_string());
}

/// Writes a latency matrix of 64 CPUs, in cache domains of eight.
fn write_chiplets(sandbox: &Sandbox) {
    let cell = |i: usize, j: usize| match () {
        () if j >= i => "",
        () if i / 8 == j / 8 => "20",
        () => "110",
    };
    let row = |i| Vec::from_iter((0..64).map(|j| cell(i, j))).join(",") + "\n";
    sandbox.write("chiplets.csv", String::from_iter((0..64).map(row)));
}

fn plan(sandbox: &Sandbox, options: &str) -> Plan {
    sandbox.locktune(&format!("plan profile.json -o plan.toml {options}")).assert().success();
    files::read_plan(&sandbox.path("plan.toml")).unwrap()
}

#[test]
fn a_workload_can_be_planned_for_another_machine() {
    let sandbox = Sandbox::new();
    write_profile(&sandbox, 10.0);
    write_chiplets(&sandbox);
    assert_eq!(plan(&sandbox, "").locks[0].policy, Policy::Stock);

    let there = plan(&sandbox, "--on chiplets.csv");
    assert_eq!((there.locks[0].policy, there.order.as_ref().unwrap().len()), (Policy::Ron, 64));
    assert_eq!(there, plan(&sandbox, "--on chiplets.csv"), "the model uses no chance");
    assert_eq!(plan(&sandbox, "--on chiplets.csv --threads 3").locks[0].policy, Policy::Stock);

    let shown = sandbox.locktune("plan profile.json --on chiplets.csv").assert();
    shown.stdout(contains("[[lock.candidate]]")).stderr(
        is_match(r"ron +\d\.\d\dx +[\d.]+-[\d.]+ .* chosen\n +tclock .* with interrupts off")
            .unwrap()
            .and(contains("What if the workload ran on chiplets, with 64 CPUs?")),
    );
    let absent = sandbox.locktune("plan profile.json --on absent.csv").assert();
    absent.code(1).stderr(contains("absent.csv"));
}

#[test]
fn no_gain_exceeds_the_locks_share_of_the_run() {
    let sandbox = Sandbox::new();
    write_chiplets(&sandbox);
    let gains = [10.0, 3.0, 0.3].map(|busy_s| {
        write_profile(&sandbox, busy_s);
        let lock = plan(&sandbox, "--on chiplets.csv").locks.remove(0);
        let share = lock.evidence.unwrap().run_share.unwrap();
        assert!((share / (busy_s / 10.0) - 1.0).abs() < 0.1, "{busy_s}: {share}");
        for candidate in &lock.candidates {
            assert!(candidate.range[1] <= 1.001 / (1.0 - share), "{share}: {candidate:?}");
        }
        (lock.candidates[1].gain, lock.policy)
    });
    assert!(gains[0].0 > gains[1].0 && gains[1].0 > gains[2].0, "{gains:?}");
    assert_eq!(gains[2].1, Policy::Stock);
}
