// SPDX-License-Identifier: MIT
//! Loads a profile, a plan or a recording into one form that the page can draw.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use locktune_core::cpu::CpuId;
use locktune_core::format::{clock, duration, or_dash};
use locktune_core::plan::{self, Choice, Plan};
use locktune_core::profile::{self, Origin, Profile};
use locktune_core::sample::{Metadata, Period, Total};
use locktune_core::{planner, stack};
use locktune_system::files;
use locktune_system::machine::Sysroot;
use locktune_system::symbols::source::Resolver;

use crate::monitor::recording::{self, Recording};
use crate::monitor::timeline::Timeline;

/// The contents of one of `report`'s input files.
#[derive(Default)]
pub struct Subject {
    /// The path of the file, for headings.
    pub name: String,
    /// The labels and texts that the summary lists.
    pub facts: Vec<(&'static str, String)>,
    pub metadata: Metadata,
    /// The sum of everything that was measured, as one period.
    pub total: Option<Period>,
    pub timeline: Option<Timeline>,
    pub plan: Option<Plan>,
    /// The plan's choices of policy, or the last ones in a recording.
    pub choices: Vec<Choice>,
    /// The ring of CPUs: the plan's, the last one in force in a recording, or else the profile's.
    pub ring: Vec<CpuId>,
    /// A description of any damage in a recording.
    pub warning: Option<String>,
    /// The executables and libraries that a profile's stacks pass through.
    binaries: Vec<stack::Binary>,
}

impl Subject {
    /// Reads a profile, a plan or a recording, and tells which it is from its contents.
    pub fn load(path: &Path) -> Result<Self> {
        let subject = if recording::is_one(path) {
            Self::of_recording(Recording::open(path)?)?
        } else {
            files::read(path, profile::MAX_FILE_MIB, |text| {
                if text.trim_start().starts_with('{') {
                    return Self::of_profile(&Profile::parse(text)?);
                }
                anyhow::ensure!(
                    text.len() as u64 <= plan::MAX_FILE_MIB << 20,
                    "it is neither a profile nor a recording, and too large for a plan"
                );
                let plan = Plan::parse(text).context("it is not JSON, so it was read as a plan")?;
                Ok(Self::default().with_plan(plan))
            })?
        };
        Ok(subject.named(path.display().to_string()))
    }

    /// Makes one subject of a profile and the plan that follows from it.
    pub fn planned_from(name: &str, profile: &Profile) -> Result<Self> {
        Ok(Self::of_profile(profile)?.with_plan(planner::plan(profile)?).named(name.into()))
    }

    fn named(mut self, name: String) -> Self {
        if self.ring.is_empty() {
            self.ring.extend(self.metadata.latency.iter().flat_map(|latency| &latency.ring));
        }
        Self { name, ..self }
    }

    /// Names the frames that had no symbol, from the debug files that this machine has or can fetch.
    pub fn resolve_names(&mut self, root: &Sysroot) {
        let mut resolver = Resolver::new(root, &self.binaries);
        for lock in self.total.iter_mut().flat_map(|total| &mut total.locks) {
            lock.waiters.rename_frames(|frame| resolver.resolve(frame));
            lock.holders.rename_frames(|frame| resolver.resolve(frame));
        }
    }

    /// Merges a plan and a file of another kind into one subject, since they have nothing to
    /// compare. Any other list is returned as it is.
    pub fn combine(mut subjects: Vec<Self>) -> Vec<Self> {
        let plans: Vec<_> = (0..subjects.len()).filter(|&at| subjects[at].plan.is_some()).collect();
        let (2, &[at]) = (subjects.len(), &plans[..]) else { return subjects };
        let (Self { name, plan, .. }, other) = (subjects.remove(at), subjects.remove(0));
        let other = Self { name: format!("{} with {name}", other.name), ..other };
        vec![plan.into_iter().fold(other, Self::with_plan)]
    }

    fn with_plan(mut self, plan: Plan) -> Self {
        self.facts.push(("Plan", plan.summary.clone().unwrap_or("It has no summary.".into())));
        let machine = plan.machine.as_ref().and_then(|machine| machine.description.clone());
        self.facts.extend(machine.map(|machine| ("Planned for", machine)));
        let ring = plan.order.clone().unwrap_or(self.ring);
        Self { choices: plan.choices(), ring, plan: Some(plan), ..self }
    }

    fn on(metadata: Metadata) -> Self {
        let machine = Some(format!("{}; Linux {}", metadata.machine, metadata.kernel));
        let machine = machine.filter(|_| !metadata.machine.is_empty());
        Self {
            facts: vec![("Machine", or_dash(machine, |text| text))],
            metadata,
            ..Self::default()
        }
    }

    fn of_profile(profile: &Profile) -> Result<Self> {
        let origins = [
            profile.workload.as_ref().map(|of| of.origin),
            profile.latency.as_ref().map(|of| of.origin),
            profile.tlb.as_ref().map(|of| of.origin),
        ];
        let origin = origins.into_iter().flatten().next().unwrap_or(Origin::Measured);
        let mut subject = Self::on(Metadata { origin, ..Metadata::of_profile(profile)? });
        let facts = &mut subject.facts;
        if let Some(workload) = &profile.workload {
            let failure = workload.failure.as_ref().map(|how| format!(", and failed ({how})"));
            let how = format!("for {:.1} s{}", workload.duration_s, failure.unwrap_or_default());
            facts.push(("Workload", format!("{:.300} {how}", workload.description)));
        }
        for (name, figure) in [
            (
                "Handover round the ring",
                profile.order.as_ref().map(|of| (of.quality.mean_handover_ns, of.origin)),
            ),
            ("Null system call", profile.syscall.as_ref().map(|of| (of.cost_ns, of.origin))),
            ("One shootdown", profile.tlb.as_ref().map(|of| (of.cost_ns, of.origin))),
        ] {
            if let Some((Some(ns), origin)) = figure {
                facts.push((name, format!("{} ({origin})", duration(ns))));
            }
        }
        let gaps = profile.unavailable.iter();
        facts.extend(gaps.map(|gap| ("Not measured", format!("{}: {}", gap.what, gap.reason))));
        Ok(Self {
            total: Period::of_profile(profile),
            binaries: profile.binaries.clone(),
            ..subject
        })
    }

    fn of_recording(mut recording: Recording) -> Result<Self> {
        let mut subject = Self::on(recording.metadata.clone());
        let (mut total, mut timeline) = (Total::default(), Timeline::default());
        recording.read_all(|period| {
            // A revert leaves the tuning empty, but the last plan is still what the recording was
            // about.
            if !Rc::ptr_eq(&period.tuning, &total.so_far().tuning) {
                if !period.tuning.ring.is_empty() {
                    subject.ring.clone_from(&period.tuning.ring);
                }
                if !period.tuning.choices.is_empty() {
                    subject.choices.clone_from(&period.tuning.choices);
                }
            }
            total.add(&period);
            timeline.push(&period);
            Ok(())
        })?;
        let total = total.finish();
        let (length, start) = (clock(total.seconds), subject.metadata.time_at(0.0));
        subject.facts.push((
            "Recording",
            format!("{length} from {start}, in {} samples", timeline.periods()),
        ));
        subject.facts.extend(subject.metadata.watched().map(|what| ("Watched", what)));
        subject.facts.extend(recording.warning().map(|warning| ("Damage", warning)));
        subject.facts.extend(
            total
                .unavailable
                .iter()
                .map(|(source, why)| ("Not recorded", format!("{source}: {why}"))),
        );
        Ok(Self {
            total: Some(total),
            timeline: Some(timeline),
            warning: recording.warning(),
            ..subject
        })
    }
}
