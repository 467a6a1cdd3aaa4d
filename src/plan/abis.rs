// SPDX-License-Identifier: MIT
//! Weighs the shootdowns that ABIS may avoid against the faults that it makes dearer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Trial;
use crate::abis::{Config, HOW_TO_GET, Processes};
use crate::profile::{Origin, Profile, Tlb};
use crate::text::{count, duration, of_a_cpu};

/// A quieter machine is not worth a line in the plan.
const MIN_SHOOTDOWNS_PER_S: f64 = 1000.0;
/// Assumed. The paper's workloads avoid from 39% to 98%.
const AVOIDED_SHARE: f64 = 0.5;
/// Assumed, from the paper's 550 cycles for an insertion.
const FAULT_NS: f64 = 250.0;
/// Both of those are guesses, so the saving must be this many times the cost...
const MARGIN: f64 = 2.0;
/// ...and leave 2% of one CPU.
const MIN_NET_NS_PER_S: f64 = 2e7;

/// Skipping TLB shootdowns, which takes a kernel from `locktune build --abis`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Abis {
    /// False if it is left out.
    pub enabled: bool,
    pub processes: Processes,
    pub reason: Option<String>,
    pub trial: Option<Trial>,
}

impl Abis {
    /// What the kernel is told, or `None` if ABIS stays off.
    pub fn config(&self) -> Option<Config> {
        self.enabled.then_some(Config { processes: self.processes })
    }
}

/// Whether ABIS pays, and the figures that say so.
fn weigh(tlb: &Tlb, shootdowns: f64) -> (bool, String) {
    let Some((cost_ns, faults)) = tlb.cost_ns.zip(tlb.faults_per_s) else {
        let missing = if tlb.cost_ns.is_none() { "cost of a shootdown" } else { "fault rate" };
        return (false, format!("the {missing} was not measured"));
    };
    let (saved, spent) = (AVOIDED_SHARE * shootdowns * cost_ns, faults * FAULT_NS);
    let pays = saved >= MARGIN * spent && saved - spent >= MIN_NET_NS_PER_S;
    let figures = format!(
        "{}{} shootdowns/s at {} each against {} faults/s: it saves {} and costs {} (modelled{})",
        if pays { "" } else { "too little to gain from " },
        count(shootdowns.round()),
        duration(cost_ns),
        count(faults.round()),
        of_a_cpu(saved),
        of_a_cpu(spent),
        if tlb.origin == Origin::Emulated { " from emulated times" } else { "" },
    );
    (pays, figures)
}

/// The plan's table, and a sentence for its summary. `has_more` says whether `apply` has other work.
pub fn choose(profile: &Profile, has_more: bool) -> Option<(Abis, String)> {
    let tlb = profile.tlb.as_ref()?;
    let shootdowns = tlb.shootdowns_per_s.filter(|&rate| rate >= MIN_SHOOTDOWNS_PER_S)?;
    let (pays, reason) = weigh(tlb, shootdowns);
    let is_absent = profile.machine.as_ref().is_some_and(|machine| machine.abis == Some(false));
    // `apply` is all or nothing, and a missing kernel must not cost the rest its plan.
    let enabled = pays && !(is_absent && has_more);
    let sentence = match (pays, is_absent, enabled) {
        (false, ..) => "ABIS stays off.".into(),
        (_, false, _) => "ABIS should pay (modelled): confirm it under load.".into(),
        (.., true) => format!("ABIS should pay (modelled), but needs its kernel: {HOW_TO_GET}."),
        _ => format!("ABIS should pay (modelled), but is left off: {HOW_TO_GET}; then plan again."),
    };
    Some((Abis { enabled, reason: Some(reason), ..Abis::default() }, sentence))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(shootdowns: f64, faults_per_s: Option<f64>) -> Profile {
        let (cost_ns, shootdowns_per_s) = (Some(2000.0), Some(shootdowns));
        let tlb = Tlb { cost_ns, shootdowns_per_s, faults_per_s, ..Tlb::default() };
        Profile { tlb: Some(tlb), ..Profile::default() }
    }

    #[test]
    fn shootdowns_must_outweigh_faults_by_a_margin() {
        for (shootdowns, faults, enabled, said) in [
            (300e3, Some(100e3), true, "saves 30% of one CPU and costs 2.5% of one CPU"),
            (300e3, Some(600e3), true, "costs 15%"),
            (300e3, Some(601e3), false, "too little to gain"),
            (15e3, Some(0.0), false, "saves 1.5%"),
            (300e3, None, false, "the fault rate was not measured"),
        ] {
            let (abis, _) = choose(&profile(shootdowns, faults), true).unwrap();
            assert!(
                abis.enabled == enabled && abis.reason.as_ref().unwrap().contains(said),
                "{abis:?}"
            );
        }
        assert_eq!(choose(&profile(999.0, Some(0.0)), false), None);
    }
}
