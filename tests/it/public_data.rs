// SPDX-License-Identifier: MIT
//! Tests on topology dumps, latency matrices and interrupt tables from real machines.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use locktune_core::cpu;
use locktune_core::order::Search;
use locktune_system::files;
use locktune_system::machine::interrupts::Shootdowns;
use locktune_system::machine::{Sysroot, topology};

use crate::public_data;

/// Lists the files in the subfolders of `dir`, without the licences.
fn data_files(dir: &Path) -> Vec<PathBuf> {
    let list = |dir: &Path| {
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    let mut files: Vec<_> = list(dir).iter().flat_map(|folder| list(folder)).collect();
    files.retain(|path| path.extension().is_some());
    files.sort();
    files
}

#[test]
fn every_topology_dump_is_read() {
    let Some(dir) = public_data("topology") else { return };
    let mut found = String::new();
    for archive in data_files(&dir) {
        let unpacked = tempfile::tempdir().unwrap();
        let mut tar = Command::new("tar");
        assert!(
            tar.args(["--strip-components=1", "-xf"])
                .arg(&archive)
                .current_dir(&unpacked)
                .status()
                .unwrap()
                .success()
        );
        let topology = topology::read(&Sysroot::new(unpacked.path())).unwrap();
        let online = cpu::format_list(topology.online());
        found += &format!(
            "{}: {online}; {}\n",
            archive.file_name().unwrap().display(),
            topology.describe()
        );
    }
    insta::assert_snapshot!(found);
}

#[test]
fn every_matrix_is_ordered_close_to_its_bound() {
    let Some(dir) = public_data("latency") else { return };
    let mut with_failures = Vec::new();
    for path in data_files(&dir) {
        let matrix = files::read(&path, 8, crate::matrix_in).unwrap();
        let search = Search::builtin(&matrix);
        let quality = search.quality();
        matrix.tour_of(&search.ring()).unwrap();
        assert!(
            quality.mean_handover_ns.unwrap() < 1.05 * quality.lower_bound_ns.unwrap(),
            "{path:?}: {quality:?}"
        );
        with_failures
            .extend((quality.failed_pairs > 0).then_some((matrix.size(), quality.failed_pairs)));
    }
    assert_eq!(with_failures, [(128, 9), (4, 1)]);
}

#[test]
fn interrupt_tables_of_every_width() {
    let Some(dir) = public_data("interrupts") else { return };
    let parse = |name: &str| {
        let text = Command::new("bzip2").arg("-dcf").arg(dir.join(name)).output().unwrap().stdout;
        Shootdowns::parse(&String::from_utf8(text).unwrap())
            .ok()
            .map(|found| (found.0.len(), *found.0.values().next().unwrap()))
    };
    assert_eq!(parse("pcp-interrupts-1cpu-i686"), Some((1, 0)));
    assert_eq!(parse("jc-2cpu-x86"), Some((2, 3155)));
    assert_eq!(parse("node_exporter-4cpu-x86"), Some((4, 10_460_334)));
    assert_eq!(parse("pcp-interrupts-1152cpu-x86_64.bz2"), Some((1152, 7016)));
    assert_eq!(parse("node_exporter-8cpu-aarch64-no-tlb"), None);
}
