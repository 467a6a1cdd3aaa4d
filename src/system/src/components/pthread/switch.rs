// SPDX-License-Identifier: MIT
//! Changes the policies of a running program.

use anyhow::{Context, Result, bail, ensure};
use locktune_core::format;
use locktune_core::policy::Policy;

use super::class::Class;
use super::names;
use super::places::Places;
use super::registry::Registry;
use super::review::Review;
use super::rules::{Rule, Rules};
use super::segment::Segment;
use crate::machine::{Machine, processes};

/// A change to a running program's rules.
pub enum Change {
    /// Replaces every rule. The places are those that the plan's order asks for, if it has one.
    All(Rules, Option<Places>),
    /// Sets the policy of the locks of one name, and keeps the other rules.
    One { lock: String, policy: Policy },
}

/// The program whose rules were changed, and any warnings for the user.
pub struct Switched {
    pub pid: u32,
    pub command: String,
    pub warnings: Vec<String>,
}

/// Opens the segment that governs process `pid` for writing. Fails if there is none, or if its
/// rules cannot be changed because `probe` is measuring.
pub fn segment_of(machine: &Machine, pid: u32) -> Result<Segment> {
    let (root, registry) = (&machine.root, Registry::scan(machine));
    let Some(found) = registry.governing(root, pid) else {
        ensure!(processes::running(root, pid).is_some(), "there is no process {pid}");
        let doubts: String = registry.problems.iter().map(|why| format!(", or {why}")).collect();
        bail!("process {pid} was not started by locktune run{doubts}");
    };
    let segment = found.writable()?;
    ensure!(segment.settings.measuring == 0, "probe is measuring process {pid} with stock locks");
    Ok(segment)
}

/// Applies `change` to the program that process `pid` belongs to.
pub fn switch(machine: &Machine, pid: u32, change: &Change) -> Result<Switched> {
    let segment = segment_of(machine, pid)?;
    let mut warnings = Vec::new();
    // Waiters are queued by position, so the ring cannot change under them.
    if let Change::All(_, Some(places)) = change
        && places.by_cpu != segment.places().with_context(|| segment.path.display().to_string())?
    {
        warnings.push("the program keeps the core order that it started with".into());
    }
    let asked = match change {
        Change::All(rules, _) => rules.clone(),
        Change::One { lock, policy } => {
            let mut rules = Rules::default();
            rules.set(lock, *policy).map(|()| rules)?
        }
    };
    if asked.need_review() {
        let review = Review::of_running(&machine.root, &segment, pid)?;
        segment.write_review(&review)?;
        warnings.extend(asked.refusal(&review).as_deref().map(format::printable));
    }
    let first_process = segment.pid;
    let before = segment.change_rules(|now| match change {
        Change::All(rules, _) => Ok(rules.clone()),
        Change::One { lock, policy } => {
            let mut symbols = now.classes.iter().filter_map(|class| class.symbol.as_deref());
            let symbol = symbols.find_map(|symbol| names::part_for(lock, symbol));
            let mut rules = now.rules.clone();
            rules
                .set_with(lock, Rule { policy: *policy, symbol, ..Rule::default() })
                .map(|()| rules)
        }
    })?;

    if before.settings.attached == 0 {
        warnings.push("the program has not loaded the library, so its locks are stock".into());
    } else {
        let is_asked_for = |policy| policy != Policy::Stock || matches!(change, Change::One { .. });
        let names = asked.named().filter(|(_, rule)| is_asked_for(rule.policy));
        warnings.extend(names.filter_map(|(name, _)| unmatched(name, &before.classes)));
    }
    let refusal = before.hazard.and_then(|hazard| asked.refusal_for(&hazard, Policy::delegates));
    warnings.extend(refusal.as_deref().map(format::printable));
    let command = format::printable(&format::from_field(&before.settings.command));
    Ok(Switched { pid: first_process, command, warnings })
}

/// Returns a warning if a rule of this name selects none of the locks that have been contended.
pub fn unmatched(name: &str, classes: &[Class]) -> Option<String> {
    let seen = || classes.iter().flat_map(Class::selected_by);
    if seen().any(|other| other == name) {
        return None;
    }
    let hint = format::closest(name, seen()).map(|meant| format!("; did you mean {meant}?"));
    let hint = hint.unwrap_or_default();
    Some(format::printable(&format!("no lock called {name} has been contended yet{hint}")))
}
