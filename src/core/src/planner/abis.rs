// SPDX-License-Identifier: MIT
//! Decides whether to enable ABIS, by weighing the shootdowns that it may avoid against the page
//! faults that it slows down.

use crate::cpu;
use crate::findings::SHOOTDOWNS;
use crate::format::{count, duration, of_a_cpu, percent};
use crate::plan::Abis;
use crate::plan::abis::HOW_TO_GET;
use crate::profile::{Finding, Origin, Profile, Tlb};

/// The rate of shootdowns below which the plan does not mention ABIS.
const MIN_SHOOTDOWNS_PER_S: f64 = 1000.0;
/// The causes of shootdowns that ABIS can avoid. Without direct insertion, it spares only pages
/// that have gone unused, and these causes seek such pages out. A page that a program frees, copies
/// or syncs has just been used.
const AVOIDABLE_CAUSES: [&str; 2] = ["reclaim", "migration"];
/// The share of the shootdowns with an avoidable cause that ABIS is assumed to avoid. Emulated
/// guests avoid over 90% on idle pages, and a page that is in use is never spared.
const AVOIDED_SHARE: f64 = 0.5;
/// The time that ABIS is assumed to add to a page fault. It is the paper's 550 cycles for an
/// insertion, taken as a bound on the cost of tracking alone.
const FAULT_NS: f64 = 250.0;
/// How many times the cost the saving must be, because [`AVOIDED_SHARE`] and [`FAULT_NS`] are
/// guesses.
const MARGIN: f64 = 2.0;
/// The least net saving for which ABIS is enabled, which is 2% of one CPU.
const MIN_NET_NS_PER_S: f64 = 2e7;

/// Returns the share of the shootdowns that have one of the [`AVOIDABLE_CAUSES`]. `shootdowns` is
/// their rate per second.
fn avoidable_share(profile: &Profile, tlb: &Tlb, shootdowns: f64) -> Option<f64> {
    let (mut avoidable, mut all) = (0.0, 0.0);
    for sender in tlb.senders.as_ref()? {
        all += sender.requests as f64;
        if AVOIDABLE_CAUSES.contains(&&*sender.cause) {
            avoidable += sender.requests as f64;
        }
    }
    // The shootdowns are the whole machine's, but only the workload's requests were traced. Each
    // of those reaches at most every other CPU.
    let most = || {
        let others =
            cpu::parse_list(&profile.machine.as_ref()?.online).ok()?.len().checked_sub(1)?;
        let seconds = profile.workload.as_ref()?.duration_s;
        Some(avoidable * others as f64 / seconds / shootdowns)
    };
    (all > 0.0).then(|| (avoidable / all).min(most().unwrap_or(1.0)))
}

/// Returns whether ABIS pays without direct insertion, and a reason that gives the figures.
fn weigh(profile: &Profile, tlb: &Tlb, shootdowns: f64) -> (bool, String) {
    let Some((cost_ns, faults)) = tlb.cost_ns.zip(tlb.faults_per_s) else {
        let missing = if tlb.cost_ns.is_none() { "cost of a shootdown" } else { "fault rate" };
        return (false, format!("the {missing} was not measured"));
    };
    let Some(share) = avoidable_share(profile, tlb, shootdowns) else {
        return (false, "the causes of the shootdowns were not traced".into());
    };
    let (saved, spent) = (AVOIDED_SHARE * share * shootdowns * cost_ns, faults * FAULT_NS);
    let pays = saved >= MARGIN * spent && saved - spent >= MIN_NET_NS_PER_S;
    let figures = format!(
        "{}{} shootdowns/s at {} each, {} of them from reclaim or migration, against {} faults/s: \
         without direct insertion it saves {} and costs {} (modelled{})",
        if pays { "" } else { "too little to gain from " },
        count(shootdowns.round()),
        duration(cost_ns),
        percent(share),
        count(faults.round()),
        of_a_cpu(saved),
        of_a_cpu(spent),
        if tlb.origin == Origin::Emulated { " from emulated times" } else { "" },
    );
    (pays, figures)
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

    pub fn senders(causes: &[(&str, u64)]) -> Option<Vec<TlbSender>> {
        let sender = |&(cause, requests): &(&str, u64)| TlbSender {
            pid: 1,
            process: "server".into(),
            cause: cause.into(),
            requests,
        };
        Some(causes.iter().map(sender).collect())
    }

    fn profile(shootdowns: f64, faults_per_s: Option<f64>) -> Profile {
        let (cost_ns, shootdowns_per_s) = (Some(2000.0), Some(shootdowns));
        let senders = senders(&[("reclaim", 1000)]);
        let tlb = Tlb { cost_ns, shootdowns_per_s, faults_per_s, senders, ..Tlb::default() };
        Profile { tlb: Some(tlb), ..Profile::default() }
    }

    #[test]
    fn only_shootdowns_of_unused_pages_count() {
        let in_use = ["munmap", "madvise", "mprotect", "write-back", "page fault or interrupt"];
        for (senders, enabled, said) in [
            (senders(&in_use.map(|cause| (cause, 9))), false, "0.0% of them"),
            (senders(&[("munmap", 6), ("migration", 3), ("reclaim", 1)]), true, "saves 12%"),
            (senders(&[]), false, "not traced"),
            (None, false, "not traced"),
        ] {
            let mut profile = profile(300e3, Some(100e3));
            profile.tlb.as_mut().unwrap().senders = senders;
            let (abis, _) = choose(&profile, true).unwrap();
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
