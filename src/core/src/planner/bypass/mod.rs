// SPDX-License-Identifier: MIT
//! Chooses the programs to bypass. `docs/plan.md` has the thresholds.

mod coverage;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::format::{count, duration, of_a_cpu, percent};
use crate::model::bypass::{HOOK_NS, LEARNING_TIME, MIN_HIT_RATE, Model, SHORT_PATH_NS};
use crate::plan::{Bypass, MAX_EXECUTABLES};
use crate::profile::{Executable, HOT_SYSCALLS, HotSyscalls, Origin, Profile, SyscallSite};
use crate::statistics::rounded;

/// The rate of system calls below which the plan does not mention a program.
const MIN_CALLS_PER_S: f64 = 1000.0;
/// The least saving for which a program is bypassed, which is 2% of one CPU. Less would not justify
/// running the program's code in the kernel.
const MIN_SAVED_NS_PER_S: f64 = 2e7;
const UNMEASURED: &str = "the cost of a system call was not measured";
const SECCOMP: &str = "seccomp";
/// The share of a program's calls under a filter above which its saving depends on `seccomp = true`.
const MAX_FILTERED_SHARE: f64 = 0.01;
const SANDBOXED: &str = "seccomp sandboxes it; rename this table to [[bypass]] if you trust its \
                         code to run in the kernel, where the filter still sees each call";

/// The programs that a plan does and does not bypass.
#[derive(Default)]
pub struct Choices {
    pub chosen: Vec<Bypass>,
    pub refused: Vec<Bypass>,
    /// The text for the plan's summary, or `None` if nobody asked for a workload's system calls to
    /// be traced.
    pub summary: Option<String>,
}

/// Returns a share of all the program's calls. `part` gives that share for the calls at one site.
fn share_of(program: &Executable, part: impl Fn(&SyscallSite) -> f64) -> f64 {
    let calls = program.sites.iter().map(|site| site.calls_per_s * part(site));
    calls.fold(0.0, |sum, calls| sum + calls) / program.calls_per_s
}

fn filtered_share(program: &Executable) -> f64 {
    program.native.get(SECCOMP).copied().unwrap_or(0.0)
}

/// Describes the likeliest reason why a program's saving is too small.
fn obstacle(program: &Executable, model: Option<&Model>) -> String {
    let most = 1.0 - MIN_HIT_RATE;
    let calls = |share| format!("{} of its calls", percent(share));
    let native: f64 = program.native.values().sum::<f64>() - filtered_share(program);
    let young = share_of(program, |site| site.young_share);
    let unchainable = share_of(program, |site| f64::from(!site.chainable));
    let slept = share_of(program, |site| site.slept_share);
    let short = share_of(program, |site| site.short_share);
    if native > most {
        let causes = program.native.keys().map(String::as_str);
        let causes: Vec<_> = causes.filter(|&cause| cause != SECCOMP).collect();
        format!("{} are under {}, and would stay native", calls(native), causes.join(" or "))
    } else if young > most {
        let young = calls(young);
        format!("{young} come in a process's first {LEARNING_TIME:?}, before its paths are learned")
    } else if unchainable > most {
        format!("{} cannot be chained", calls(unchainable))
    } else if slept > most {
        format!("{} sleep, and return to user mode anyway", calls(slept))
    } else if short < MIN_HIT_RATE {
        format!("only {} reach a chainable call within {}", calls(short), duration(SHORT_PATH_NS))
    } else if filtered_share(program) > most && share_of(program, |it| it.bypassable_share) == 0.0 {
        // A stored profile may count no call under a filter as a hit.
        format!("{} are under seccomp; probe it again", calls(filtered_share(program)))
    } else {
        model.map_or(UNMEASURED.into(), |model| balance(program, model))
    }
}

/// Says why a program gains too little although its paths could be chained.
fn balance(program: &Executable, model: &Model) -> String {
    let hits = share_of(program, |site| site.bypassable_share);
    let path_ns =
        share_of(program, |site| site.bypassable_share * site.path_ns.unwrap_or(0.0)) / hits;
    let (hit_ns, crossing) = (model.hit_ns(path_ns), duration(model.crossing_ns));
    if hits < MIN_HIT_RATE {
        format!("only {} of its calls would be hits", percent(hits))
    } else if hit_ns <= 0.0 {
        let repeated = (model.barriers_ns > 0.0).then(|| {
            format!(", {} of it for barriers that bypass repeats", duration(model.barriers_ns))
        });
        format!(
            "a crossing costs only {crossing} here{}, and translating its paths of {} costs more than that saves",
            repeated.unwrap_or_default(),
            duration(path_ns)
        )
    } else if hit_ns * hits * program.calls_per_s < MIN_SAVED_NS_PER_S {
        let rate = count((hits * program.calls_per_s).round());
        format!(
            "a hit would save {}, and it would have only {rate} of them a second",
            duration(hit_ns)
        )
    } else {
        format!(
            "the {} of its calls that would miss cost what the hits save",
            percent(rounded(1.0 - hits))
        )
    }
}

/// Returns the nanoseconds that bypass would save each second, or the reason to leave the program
/// native.
fn assess(program: &Executable, model: Option<&Model>) -> Result<f64, String> {
    if let Some(problem) = &program.path_problem {
        return Err(problem.clone());
    }
    Bypass::check_path(&program.path).map_err(|error| error.to_string())?;
    let saved = program.saved_ns_per_s.ok_or(UNMEASURED)?;
    if saved < MIN_SAVED_NS_PER_S {
        let gain = match saved {
            1e6.. => format!("only {}", of_a_cpu(saved)),
            0.0.. => "next to nothing".into(),
            _ => "nothing".into(),
        };
        return Err(format!("it would save {gain} (modelled): {}", obstacle(program, model)));
    }
    Ok(saved)
}

fn case_for(program: &Executable, saved: f64, origin: Origin) -> String {
    let saving = |site: &&SyscallSite| site.saved_ns_per_s.unwrap_or(0.0);
    let best = program.sites.iter().max_by(|a, b| saving(a).total_cmp(&saving(b)));
    format!(
        "saves {} (modelled{}): {} of its {} calls/s can be chained{}",
        of_a_cpu(saved),
        if origin == Origin::Emulated { " from emulated times" } else { "" },
        percent(share_of(program, |site| site.bypassable_share)),
        count(program.calls_per_s.round()),
        best.map(|site| format!(", above all after {} at {}", site.syscall, site.name))
            .unwrap_or_default()
    )
}

/// Returns the programs that make enough calls to be mentioned, each path once, with the largest
/// saving first.
fn candidates(hot: &HotSyscalls) -> Vec<&Executable> {
    let busy = hot.executables.iter().filter(|program| program.calls_per_s >= MIN_CALLS_PER_S);
    let mut programs: Vec<_> = busy.collect();
    let saving = |program: &Executable| program.saved_ns_per_s.unwrap_or(0.0).max(0.0);
    programs.sort_by(|a, b| saving(b).total_cmp(&saving(a)));
    // A file that was replaced during the probe is listed twice. The entry for the current file is
    // kept.
    programs.sort_by_key(|program| program.path_problem.is_some());
    let mut seen = BTreeSet::new();
    programs.retain(|&program| seen.insert(Path::new(&program.path)));
    programs
}

fn summarise(hot: &HotSyscalls, chosen: usize, refused: usize, net: f64) -> String {
    match (chosen, refused) {
        (0, 0) => return "Nothing is bypassed: no program made many system calls.".into(),
        (0, _) if hot.whole_machine => {
            return "Nothing is bypassed: that is proposed only for a process or command that you name.".into();
        }
        (0, _) => return "Nothing is bypassed.".into(),
        _ => {}
    }
    let (all, saved, limit) = (chosen + refused, of_a_cpu(net), count((net / HOOK_NS).round()));
    format!(
        "Bypass for {chosen} of {all} programs with many system calls saves {saved} (modelled): \
         confirm it under load. The hook would cancel that if the unwatched processes made \
         {limit} calls/s."
    )
}

/// Decides which of the traced programs to bypass. If the plan tunes kernel locks, nothing is
/// chosen that would need another kernel.
pub fn choose(profile: &Profile, tunes_kernel_locks: bool) -> Choices {
    let Some(hot) = profile.hot_syscalls() else {
        let summary = (profile.workload.as_ref().and(profile.gap(HOT_SYSCALLS)))
            .map(|why| format!("Bypass was not considered, for want of a trace: {why}."));
        return Choices { summary, ..Choices::default() };
    };
    let entry = |program: &Executable, reason| {
        let for_root = |_| Bypass { exe: program.path.clone(), ..Bypass::default() };
        let table = coverage::table_for(hot, program).unwrap_or_else(for_root);
        let seccomp = table.users.is_some() && filtered_share(program) > MAX_FILTERED_SHARE;
        Bypass { reason: Some(reason), seccomp, ..table }
    };
    let despite = |saved, objection: &str| {
        format!("it would save {} (modelled), but {objection}", of_a_cpu(saved))
    };
    let (mut gainers, mut refused) = (Vec::new(), Vec::new());
    let model = profile.syscall.as_ref().and_then(Model::of);
    for program in candidates(hot) {
        let verdict = assess(program, model.as_ref()).and_then(|saved| {
            coverage::table_for(hot, program).map(|_| saved).map_err(|why| despite(saved, &why))
        });
        match verdict {
            Ok(saved) if filtered_share(program) > MAX_FILTERED_SHARE => {
                refused.push(entry(program, despite(saved, SANDBOXED)));
            }
            Ok(saved) if gainers.len() < MAX_EXECUTABLES => gainers.push((program, saved)),
            Ok(_) => refused.push(entry(program, format!("{MAX_EXECUTABLES} others save more"))),
            Err(objection) => refused.push(entry(program, objection)),
        }
    }

    // One hook serves all the bypassed programs, and it slows the calls of every other program.
    let own_calls: f64 = gainers.iter().map(|(program, _)| program.calls_per_s).sum();
    let hook_cost = HOOK_NS * (hot.calls_per_s - own_calls).max(0.0);
    let net = gainers.iter().map(|(_, saved)| saved).sum::<f64>() - hook_cost;
    let unfit_kernel = profile.machine.as_ref().and_then(|machine| machine.no_bypass.as_ref());
    let objection = if net < MIN_SAVED_NS_PER_S {
        Some(format!("the hook would cost other programs {}", of_a_cpu(hook_cost)))
    } else {
        // `apply` would refuse the whole plan, including its locks.
        unfit_kernel.filter(|_| tunes_kernel_locks).cloned()
    };
    if let Some(objection) = objection {
        refused.extend(
            gainers.drain(..).map(|(program, saved)| entry(program, despite(saved, &objection))),
        );
    }

    let mut summary = summarise(hot, gainers.len(), refused.len(), net);
    if let Some(why) = unfit_kernel.filter(|_| !gainers.is_empty()) {
        summary += &format!(" It takes another kernel: {why}.");
    }
    let propose = |(program, saved)| entry(program, case_for(program, saved, hot.origin));
    Choices { chosen: gainers.into_iter().map(propose).collect(), refused, summary: Some(summary) }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::plan::Plan;
    use crate::planner;
    use crate::profile::{Gap, Syscall, Workload};
    use crate::users::User;

    pub fn server(path: &str) -> Executable {
        let site = SyscallSite {
            name: "libc.so.6+0x10".into(),
            syscall: "write".into(),
            chainable: true,
            calls_per_s: 2e5,
            short_share: 0.95,
            bypassable_share: 0.9,
            ..SyscallSite::default()
        };
        Executable {
            path: path.into(),
            users: vec![User::Name("redis".into())],
            calls_per_s: 2e5,
            saved_ns_per_s: Some(9e7),
            sites: vec![site],
            ..Executable::default()
        }
    }

    pub fn traced(executables: Vec<Executable>, calls_per_s: f64) -> Profile {
        let hot = Some(HotSyscalls { executables, calls_per_s, ..HotSyscalls::default() });
        Profile {
            syscall: Some(Syscall { hot, cost_ns: Some(200.0), ..Syscall::default() }),
            ..Profile::default()
        }
    }

    /// Plans for these programs, and checks that the plan reads back as it was written.
    fn plan_for(executables: Vec<Executable>, calls_per_s: f64) -> Plan {
        let plan = planner::plan(&traced(executables, calls_per_s)).unwrap();
        let text = plan.to_toml().unwrap();
        assert!(!text.contains('\u{1b}'));
        assert_eq!(Plan::parse(&text).unwrap(), plan);
        plan
    }

    #[test]
    fn a_program_that_gains_is_proposed_once_whatever_its_name() {
        let path = "/opt/a \"b\"\n[[bypass]]\u{1b}[2J";
        let replaced = Executable { path_problem: Some("replaced".into()), ..server(path) };
        let quiet = Executable { calls_per_s: 9.0, ..server("/bin/quiet") };
        let plan = plan_for(vec![replaced, server(path), quiet], 2e5);
        let reason = "saves 9.0% of one CPU (modelled): 90% of its 200k calls/s can be chained, \
                      above all after write at libc.so.6+0x10";
        assert_eq!(
            plan.bypass,
            [Bypass {
                exe: path.into(),
                users: Some(vec![User::Name("redis".into())]),
                reason: Some(reason.into()),
                ..Bypass::default()
            }]
        );
        assert_eq!(plan.not_bypassed, []);
        assert!(plan.summary.unwrap().contains("unwatched processes made 3.6M calls/s"));
    }

    #[test]
    fn a_trace_that_failed_is_not_passed_over() {
        let unavailable = vec![Gap { what: HOT_SYSCALLS.into(), reason: "it needs root".into() }];
        let mut profile = Profile { unavailable, ..Profile::default() };
        assert_eq!(choose(&profile, false).summary, None);
        profile.workload = Some(Workload::default());
        let summary = planner::plan(&profile).unwrap().summary.unwrap();
        assert!(summary.ends_with("not considered, for want of a trace: it needs root."));
    }

    #[test]
    fn each_refusal_has_its_reason() {
        type Change = fn(&mut Executable);
        let cases: [(Change, &str); 13] = [
            (
                |p| p.saved_ns_per_s = Some(1e7),
                "only 1.0% of one CPU (modelled): the 10% of its calls that would miss",
            ),
            (
                |p| p.sites[0].path_ns = Some(900.0),
                "a crossing costs only 200 ns here, and translating its paths of 900 ns",
            ),
            (
                |p| (p.calls_per_s, p.sites[0].calls_per_s) = (1e4, 1e4),
                "save 140 ns, and it would have only 9.0k",
            ),
            (|p| p.sites[0].bypassable_share = 0.4, "only 40% of its calls would be hits"),
            (|p| p.saved_ns_per_s = None, "was not measured"),
            (|p| p.path_problem = Some("it is gone".into()), "it is gone"),
            (|p| p.path = "server".into(), "not an absolute path"),
            (
                |p| (p.native, p.sites[0].bypassable_share) = ([(SECCOMP.into(), 1.0)].into(), 0.0),
                "100% of its calls are under seccomp",
            ),
            (|p| p.native = [("audit".into(), 1.0)].into(), "100% of its calls are under audit"),
            (|p| p.sites[0].young_share = 0.9, "first 50ms"),
            (|p| p.sites[0].chainable = false, "cannot be chained"),
            (|p| p.sites[0].slept_share = 0.8, "80% of its calls sleep"),
            (|p| p.sites[0].short_share = 0.2, "nothing (modelled): only 20% of its calls reach"),
        ];
        for (change, reason) in cases {
            let mut program = Executable { saved_ns_per_s: Some(-5e6), ..server("/bin/server") };
            change(&mut program);
            let plan = plan_for(vec![program], 2e5);
            assert_eq!(plan.bypass, []);
            assert!(plan.not_bypassed[0].reason.as_ref().unwrap().contains(reason), "{plan:?}");
        }
    }

    #[test]
    fn the_hooks_cost_to_other_programs_can_outweigh_the_gain() {
        let plan = plan_for(vec![server("/bin/server")], 2e5 + 9e7 / HOOK_NS);
        assert_eq!(plan.bypass, []);
        assert!(plan.not_bypassed[0].reason.as_ref().unwrap().contains("other programs 9.0%"));
    }

    #[test]
    fn a_plan_never_holds_more_than_the_module_can() {
        let mut plan = plan_for((0..40).map(|i| server(&format!("/bin/{i}"))).collect(), 8e6);
        assert_eq!((plan.bypass.len(), plan.not_bypassed.len()), (MAX_EXECUTABLES, 8));
        plan.bypass.extend(plan.not_bypassed.pop());
        let error = Plan::parse(&plan.to_toml().unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "33 [[bypass]] tables exceed the limit of 32");
    }
}
