// SPDX-License-Identifier: MIT
//! Decides whether to enable ABIS, by weighing the shootdowns that it may avoid against the page
//! faults that it slows down.

use crate::cpu;
use crate::findings::SHOOTDOWNS;
use crate::format::{count, duration, of_a_cpu, percent};
use crate::plan::Abis;
use crate::plan::abis::HOW_TO_GET;
use crate::profile::{Avoidable, Broadcast, Finding, Origin, Profile, Tlb};

/// The rate of shootdowns below which the plan does not mention ABIS.
const MIN_SHOOTDOWNS_PER_S: f64 = 1000.0;
/// The time that ABIS is assumed to add to a page fault. It is the paper's 550 cycles for an
/// insertion, taken as a bound on the cost of tracking alone.
const FAULT_NS: f64 = 250.0;
/// How many times the cost the saving must be, because the saving is an estimate and
/// [`FAULT_NS`] a guess.
const MARGIN: f64 = 2.0;
/// The least net saving for which ABIS is enabled, which is 2% of one CPU.
const MIN_NET_NS_PER_S: f64 = 2e7;

const FLUSHES_BY_BROADCAST: &str = "this kernel flushes busy processes by hardware broadcast, which \
                                    ABIS's Linux 6.12 cannot do";
const COULD_BROADCAST: &str =
    "; try Linux 6.15 or later first, which flushes by broadcast on this CPU";

/// Returns the share of the machine's shootdowns that ABIS would avoid. `shootdowns` is their rate
/// per second.
fn avoidable_share(profile: &Profile, tlb: &Tlb, shootdowns: f64) -> Option<Avoidable> {
    // The shootdowns are the whole machine's, but only the workload's requests were traced. Each
    // of those reaches at most every other CPU.
    let workloads_part = || {
        let requests: f64 = tlb.senders.as_ref()?.iter().map(|it| it.requests as f64).sum();
        let others =
            cpu::parse_list(&profile.machine.as_ref()?.online).ok()?.len().checked_sub(1)?;
        let seconds = profile.workload.as_ref()?.duration_s;
        Some(requests * others as f64 / seconds / shootdowns)
    };
    let (of_workload, part) = (tlb.avoidable?, workloads_part().unwrap_or(1.0).min(1.0));
    Some(Avoidable { likely: of_workload.likely * part, at_most: of_workload.at_most * part })
}

/// Returns whether ABIS pays without direct insertion, and a reason that gives the figures.
fn weigh(profile: &Profile, tlb: &Tlb, shootdowns: f64) -> (bool, String) {
    if tlb.broadcast == Some(Broadcast::Used) {
        return (false, FLUSHES_BY_BROADCAST.into());
    }
    let Some((cost_ns, faults)) = tlb.cost_ns.zip(tlb.faults_per_s) else {
        let missing = if tlb.cost_ns.is_none() { "cost of a shootdown" } else { "fault rate" };
        return (false, format!("the {missing} was not measured"));
    };
    let Some(share) = avoidable_share(profile, tlb, shootdowns) else {
        return (false, "the profile does not say how many shootdowns it would avoid".into());
    };
    let (saved, spent) = (|share: f64| share * shootdowns * cost_ns, faults * FAULT_NS);
    let pays = |share| saved(share) >= MARGIN * spent && saved(share) - spent >= MIN_NET_NS_PER_S;
    let mut figures = format!(
        "{}{} shootdowns/s at {} each, {} of them for unused pages, against {} faults/s: \
         without direct insertion it saves {} and costs {} (modelled{})",
        if pays(share.likely) { "" } else { "too little to gain from " },
        count(shootdowns.round()),
        duration(cost_ns),
        percent(share.likely),
        count(faults.round()),
        of_a_cpu(saved(share.likely)),
        of_a_cpu(spent),
        if tlb.origin == Origin::Emulated { " from emulated times" } else { "" },
    );
    if pays(share.at_most) && !pays(share.likely) {
        figures += &format!(
            "; it would avoid up to {} if the program does not read the pages that it moves or \
             discards, which a stock kernel cannot show",
            percent(share.at_most)
        );
    }
    if tlb.broadcast == Some(Broadcast::Unused) {
        figures += COULD_BROADCAST;
    }
    (pays(share.likely), figures)
}

/// Returns the plan's `[abis]` table and a sentence for its summary, or `None` if too few
/// shootdowns were measured. `has_more` says whether the plan gives `apply` other work.
pub fn choose(profile: &Profile, has_more: bool) -> Option<(Abis, String)> {
    let tlb = profile.tlb.as_ref()?;
    let shootdowns = tlb.shootdowns_per_s.filter(|&rate| rate >= MIN_SHOOTDOWNS_PER_S)?;
    let is_allocator = |it: &&Finding| it.lock == SHOOTDOWNS && it.id.starts_with("allocator-");
    let (pays, reason) = match profile.findings.iter().flatten().find(is_allocator) {
        Some(found) => (false, format!("the allocator causes the shootdowns. {}", found.advice)),
        None => weigh(profile, tlb, shootdowns),
    };
    let is_absent = profile.machine.as_ref().is_some_and(|machine| machine.abis == Some(false));
    // `apply` is all or nothing, so asking for ABIS on a kernel without it would fail the rest of
    // the plan.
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
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::Plan;
    use crate::profile::{TlbSender, Workload};

    /// Returns the measurements of a workload whose shootdowns are half for unused pages.
    pub fn tlb(shootdowns: f64, faults_per_s: Option<f64>) -> Tlb {
        let sender =
            TlbSender { pid: 1, process: "server".into(), cause: "reclaim".into(), requests: 2000 };
        Tlb {
            cost_ns: Some(2000.0),
            shootdowns_per_s: Some(shootdowns),
            faults_per_s,
            senders: Some(vec![sender]),
            avoidable: Some(Avoidable { likely: 0.5, at_most: 0.5 }),
            ..Tlb::default()
        }
    }

    fn profile(shootdowns: f64, faults_per_s: Option<f64>) -> Profile {
        Profile { tlb: Some(tlb(shootdowns, faults_per_s)), ..Profile::default() }
    }

    #[test]
    fn only_shootdowns_of_pages_that_are_known_to_be_unused_count() {
        for (avoidable, broadcast, enabled, said) in [
            (Some((0.0, 0.0)), None, false, "0.0% of them"),
            (Some((0.2, 0.9)), Some(Broadcast::Absent), true, "saves 12%"),
            (Some((0.0, 0.9)), None, false, "up to 90% if the program does not read"),
            (None, None, false, "does not say how many"),
            (Some((1.0, 1.0)), Some(Broadcast::Used), false, "by hardware broadcast"),
            (Some((1.0, 1.0)), Some(Broadcast::Unused), true, "try Linux 6.15"),
        ] {
            let avoidable = avoidable.map(|(likely, at_most)| Avoidable { likely, at_most });
            let tlb = Some(Tlb { avoidable, broadcast, ..tlb(300e3, Some(100e3)) });
            let (abis, _) = choose(&Profile { tlb, ..Profile::default() }, true).unwrap();
            assert!(abis.reason.as_ref().unwrap().contains(said), "{abis:?}");
            assert_eq!((abis.enabled, abis.insertion), (enabled, false), "{said}");
        }
    }

    #[test]
    fn a_quiet_workload_is_not_credited_with_the_machines_shootdowns() {
        let machine = json!({
            "kernel": "6.12", "description": "", "online": "0-30", "topology": "",
            "virtual_machine": false, "spinlock": "native"
        });
        let profile = Profile {
            machine: serde_json::from_value(machine).unwrap(),
            workload: Some(Workload { duration_s: 10.0, ..Workload::default() }),
            ..profile(300e3, Some(0.0))
        };
        let (abis, _) = choose(&profile, true).unwrap();
        assert!(
            !abis.enabled && abis.reason.as_ref().unwrap().contains("1.0% of them"),
            "{abis:?}"
        );
    }

    #[test]
    fn insertion_takes_its_own_key() {
        let inserts = |keys: &str| {
            let plan = Plan::parse(&format!("schema_version = 1\n[abis]\n{keys}")).unwrap();
            let saved = Plan::parse(&plan.to_toml().unwrap()).unwrap();
            saved.abis.unwrap().config().map(|config| config.insertion)
        };
        assert_eq!(inserts("enabled = true"), Some(false));
        assert_eq!(inserts("enabled = true\ninsertion = true"), Some(true));
        assert_eq!(inserts("insertion = true"), None);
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
