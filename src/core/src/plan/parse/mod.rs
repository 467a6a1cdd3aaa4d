// SPDX-License-Identifier: MIT
//! Reads a plan as people edit it. A mistake is reported with its line.

mod parts;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::DeTable;

use self::parts::Part;
use super::{
    Bypass, LockPlan, MAX_EXECUTABLES, MAX_LOCKS, MAX_SERVICES, Plan, SCHEMA_VERSION, Service,
};
use crate::cpu;
use crate::document::{self, Version};
use crate::lock::Scope;
use crate::policy::parameters::Parameters;

/// A part of a plan that has one `[[lock]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Locks {
    lock: Vec<LockPlan>,
}

impl Plan {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.trim_start().starts_with('{'),
            "it is JSON, as a profile is; locktune plan makes a plan from one"
        );
        let (rest, lock_parts) = parts::split(text)?;
        deserialize::<Version>(&rest)?.require(SCHEMA_VERSION, text)?;
        let mut plan: Self = deserialize(&rest)?;
        for part in &lock_parts {
            let Locks { lock } = deserialize(part)?;
            plan.locks.extend(lock);
        }
        ensure!(
            lock_parts.is_empty() || plan.locks.len() == lock_parts.len(),
            "line {}: the locks are already listed in `lock = [...]`",
            lock_parts[0].line_at(0)
        );

        let count = plan.locks.len();
        ensure!(count <= MAX_LOCKS, "the plan lists {count} locks, and the limit is {MAX_LOCKS}");
        let count = plan.bypass.len();
        ensure!(
            count <= MAX_EXECUTABLES,
            "{count} [[bypass]] tables exceed the limit of {MAX_EXECUTABLES}"
        );

        let line_in_rest = |key| {
            let rest = &rest;
            move |index| rest.line_at(start_of_entry(&rest.text(), key, index).unwrap_or(0))
        };
        let line_of_lock = |index| match lock_parts.get(index) {
            Some(part) => Part::line_at(part, 0),
            None => line_in_rest("lock")(index),
        };
        check_each(line_in_rest("order"), plan.order.as_slice(), |order| {
            cpu::distinct(order).map(drop).context("order")
        })?;
        let mut names = BTreeSet::new();
        check_each(line_of_lock, &plan.locks, |lock @ LockPlan { scope, name, unit, .. }| {
            ensure!(!name.is_empty(), "it has no name");
            ensure!(names.insert((scope, unit, name)), "the lock {name} is listed twice");
            ensure!(
                unit.is_none() || *scope == Scope::User,
                "{name} has a unit, so it needs scope = \"user\""
            );
            let alternatives = lock.candidates.iter().map(|candidate| &candidate.parameters);
            (alternatives.chain([&lock.parameters]).try_for_each(Parameters::check))
                .with_context(|| name.clone())
        })?;
        let mut units = BTreeSet::new();
        check_each(line_in_rest("service"), &plan.services, |Service { unit, .. }| {
            ensure!(units.insert(unit), "the unit {unit} is listed twice");
            Ok(())
        })?;
        let count = plan.locks.iter().filter_map(|lock| lock.unit.as_ref()).chain(units);
        let count = BTreeSet::from_iter(count).len();
        ensure!(count <= MAX_SERVICES, "{count} services exceed the limit of {MAX_SERVICES}");
        let mut paths = BTreeSet::new();
        check_each(line_in_rest("bypass"), &plan.bypass, |table @ Bypass { exe, .. }| {
            ensure!(!exe.is_empty(), "it has no exe");
            ensure!(paths.insert(Path::new(exe)), "the exe {exe:?} is listed twice");
            table.check()
        })?;
        Ok(plan)
    }
}

/// Returns the byte offset at which entry `index` of the array `key` starts.
fn start_of_entry(text: &str, key: &str, index: usize) -> Option<usize> {
    let document = DeTable::parse(text).ok()?.into_inner();
    Some(document.get(key)?.get_ref().get(index)?.span().start)
}

/// Runs `check` on each entry. An error is given the line that `line_of` returns for the entry's
/// index.
fn check_each<'a, T>(
    line_of: impl Fn(usize) -> usize,
    entries: &'a [T],
    mut check: impl FnMut(&'a T) -> Result<()>,
) -> Result<()> {
    let line = |index| format!("line {}", line_of(index));
    (0..).zip(entries).try_for_each(|(index, entry)| check(entry).with_context(|| line(index)))
}

fn deserialize<T: DeserializeOwned>(part: &Part) -> Result<T> {
    toml::from_str(&part.text()).map_err(|error| explain(part, &error))
}

/// Turns a TOML error into a message with its line, and a hint at what was probably meant.
fn explain(part: &Part, error: &toml::de::Error) -> anyhow::Error {
    let line = part.line_at(error.span().map_or(0, |span| span.start));
    let hint = match error.message() {
        "invalid type: map, expected a sequence" => {
            "; a table that can be repeated has double brackets, as in [[lock]]".into()
        }
        message => document::hint(message),
    };
    anyhow!("line {line}: {}{hint}", document::abridged(error.message()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_alone_is_a_plan() {
        assert_eq!(
            Plan::parse("schema_version = 1").unwrap(),
            Plan { schema_version: 1, ..Plan::default() }
        );
    }

    #[test]
    fn parsing_in_parts_gives_what_parsing_the_whole_does() {
        let text = r#"
            schema_version = 1
            summary = """
            [[lock]]
            """
            [[ "lock" ]] # [[lock]]
            name = 'a'
            [[lock.candidate]]
            range = [
                1, 2,
            ]
            [[bypass]]
            exe = '/a'
            [ lock . evidence ]
            contended = 7
            [['lock']]
            name = 'b'
            [bypass.trial]
            rounds = 3"#;
        let plan = Plan::parse(text).unwrap();
        assert_eq!(plan, toml::from_str(text).unwrap());
        assert_eq!((plan.locks.len(), plan.locks[0].evidence.is_some()), (2, true));
    }

    #[test]
    fn mistakes_are_named() {
        for (rest, cause) in [
            ("[[lock]]\nname = 'a'\npolcy = 'ron'", "did you mean `policy`?"),
            ("[[lock]]\nname = 'a'\npolicy = 'RON'", "line 4: unknown variant `RON`"),
            ("[[lock]]\nname = 'a'\npolicy = 'tclocks'", "did you mean `tclock`?"),
            ("[[lock]]\npolicy = 'ron'", "line 2: it has no name"),
            ("[[lock]]\nname = 'a'\n[[lock]]\nname = 'a'", "line 4: the lock a is listed twice"),
            (
                "[[lock]]\nname = 'a'\nparameters.batch = 0",
                "line 2: a: batch is 0, and must be from 1 to 64",
            ),
            ("[[lock]]\nname = 'a'\nparameters.spin_ns = 2000001", "from 1 to 2000000"),
            ("[[lock]]\nname = 'a'\nparameters.spin_us = 5", "did you mean `spin_ns`?"),
            ("[[bypass]]\nexec = '/a'", "did you mean `exe`?"),
            ("[[bypass]]\nexe = '/a'\n[[bypass]]", "line 4: it has no exe"),
            ("[[bypass]]\nexe = 'nginx'", "\"nginx\" is not an absolute path"),
            ("[[bypass]]\nexe = '~/nginx'", "not an absolute path"),
            ("[[bypass]]\nexe = \"/a\\u0000\"", "has a NUL"),
            ("bypass = [{ exe = '/a/b' }, { exe = '/a/.//b' }]", "listed twice"),
            ("[lock]\nname = 'a'", "line 2: invalid type: map, expected a sequence; a table that"),
            (
                "[[service]]\nunit = 'a'\n[[service]]\nunit = 'a.service'",
                "line 4: the unit a.service is",
            ),
            ("[[service]]\nname = 'a'", "line 3: unknown field `name`"),
            ("[[service]]\nunit = 'a.timer'", "line 3: a.timer is not a service"),
            ("[[lock]]\nname = 'a'\nunit = 'b'", "it needs scope = \"user\""),
            ("[abis]\nenable = true", "did you mean `enabled`?"),
            ("[abis]\nprocesses = 'choosen'", "did you mean `chosen`?"),
            ("order = [0, 1, 0]", "line 2: order: CPU 0 is listed twice"),
            ("order = [0, 8192]", "limit of 8192"),
            ("[[lock]]\nname = 'a'\n[abis]\n[lock.parameters]\nbach = 1", "line 6: unknown field"),
            ("[[lock]]\nname = 'a'\n[[bypass]]\nexe = 'a'", "line 4: the exe \"a\" is not"),
            ("[abis]\n[[lock]]\nname = 'a'\n[abis]", "line 5: duplicate key"),
            ("lock = [{ name = 'a' }]\n[[lock]]\nname = 'b'", "line 3: the locks are already"),
            ("lock = [\n{ name = 'a' },\n{ name = 'a' }]", "line 4: the lock a is listed twice"),
            (&"[[lock]]\n".repeat(10_001), "line 10002: the plan lists too many locks"),
            (&format!("order = [{}]", "1,".repeat(300_000)), "line 2: too many keys and values"),
            (&format!("[[lock]]\n{}", "a.b.c.d.e.f = 1\n".repeat(10_000)), "too many keys"),
        ] {
            let error =
                format!("{:#}", Plan::parse(&format!("schema_version = 1\n{rest}")).unwrap_err());
            assert!(error.contains(cause), "{rest:.80}: {error}");
        }
        for (text, cause) in [
            ("schema_version = 2\nnew = 1", "later locktune"),
            ("# mine\nSchema_Version = 1", "line 2: schema_version must be in lower case"),
            ("[abis]\nschema_version = 1", "line 2: schema_version must be"),
            (r#"{"schema_version": 1}"#, "it is JSON, as a profile is"),
        ] {
            assert!(Plan::parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
