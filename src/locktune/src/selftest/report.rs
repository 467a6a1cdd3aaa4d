// SPDX-License-Identifier: MIT
//! The report of a self-test. It is meant to be shared, so it describes only the kernel, the
//! hardware and locktune's own tests.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use locktune_core::profile::{Origin, Profile, SpinlockMode};
use locktune_system::machine::Machine;
use serde::Serialize;

use super::Component;
use crate::bench::Comparison;

const SCHEMA_VERSION: u32 = 1;

/// A later verdict outweighs an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// This machine cannot have the component, or this optional part of it.
    Unavailable,
    #[default]
    Passed,
    /// Nothing went wrong, but the test did not get to see what it looks for.
    Inconclusive,
    Failed,
}

/// One test of a component.
#[derive(Debug, Default, Serialize)]
pub struct Case {
    pub name: String,
    pub verdict: Verdict,
    /// What was seen, or why nothing was.
    pub finding: String,
    /// The speed with the component, and its ratio to that without.
    pub speed: Option<Comparison>,
    /// The modelled ratio.
    pub forecast: Option<f64>,
    pub counts: BTreeMap<&'static str, u64>,
}

/// Replaces each path in a message, since it may name a user or a project.
fn without_paths(message: &str) -> String {
    let is_private = |word: &str| word.contains('/') && !word.starts_with("/proc/");
    let words = message.split_whitespace().map(|word| if is_private(word) { "PATH" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

impl Case {
    pub fn new(name: impl ToString, verdict: Verdict, finding: &str) -> Self {
        Self { name: name.to_string(), verdict, finding: without_paths(finding), ..Self::default() }
    }

    pub fn unavailable(why: &anyhow::Error) -> Vec<Self> {
        vec![Self::new("loading", Verdict::Unavailable, &format!("{why:#}"))]
    }
}

#[derive(Debug, Serialize)]
pub struct ComponentReport {
    pub component: Component,
    pub verdict: Verdict,
    pub cases: Vec<Case>,
}

impl ComponentReport {
    pub fn new(component: Component, cases: Vec<Case>) -> Self {
        let verdict = cases.iter().map(|case| case.verdict).max().unwrap_or(Verdict::Inconclusive);
        Self { component, verdict, cases }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema_version: u32,
    pub locktune: &'static str,
    pub kernel: String,
    pub kernel_version: Option<String>,
    pub cpu_model: Option<String>,
    pub topology: String,
    /// The number of CPUs that took part.
    pub cpus: usize,
    pub virtual_machine: bool,
    pub spinlock: SpinlockMode,
    /// The origin of the speeds.
    pub origin: Origin,
    /// The time for each component.
    pub duration_s: f64,
    pub components: Vec<ComponentReport>,
}

impl Report {
    pub fn new(
        machine: &Machine,
        profile: &Profile,
        cpus: usize,
        duration: Duration,
        components: Vec<ComponentReport>,
    ) -> Result<Self> {
        let described = profile.machine.clone().context("the machine was not described")?;
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            locktune: env!("CARGO_PKG_VERSION"),
            kernel: described.kernel,
            kernel_version: described.kernel_version,
            cpu_model: described.cpu_model,
            topology: described.description,
            cpus,
            virtual_machine: described.virtual_machine,
            spinlock: described.spinlock,
            origin: machine.clock_origin,
            duration_s: duration.as_secs_f64(),
            components,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_names_no_file() {
        let case =
            Case::new("x", Verdict::Failed, "cannot read /proc/kcore, or\n'/home/ann/x.ko': no");
        assert_eq!(case.finding, "cannot read /proc/kcore, or PATH no");
    }

    #[test]
    fn a_component_passes_only_if_all_the_cases_that_it_can_have_do() {
        use Verdict::{Failed, Inconclusive, Passed, Unavailable};
        let verdict = |all: &[Verdict]| {
            ComponentReport::new(
                Component::Ron,
                all.iter().map(|&it| Case::new("", it, "")).collect(),
            )
            .verdict
        };
        let cases: [&[_]; 4] = [&[Passed], &[Passed, Inconclusive], &[Failed, Inconclusive], &[]];
        assert_eq!(cases.map(verdict), [Passed, Inconclusive, Failed, Inconclusive]);
        assert_eq!(
            [verdict(&[Passed, Unavailable]), verdict(&[Unavailable])],
            [Passed, Unavailable]
        );
    }
}
