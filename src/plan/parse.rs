// SPDX-License-Identifier: MIT
//! Reads a plan as people edit it. A mistake is reported with its line.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use toml::de::DeTable;

use super::parameters::Parameters;
use super::{Bypass, LockPlan, MAX_LOCKS, Plan, SCHEMA_VERSION, bypass};
use crate::bypass::MAX_EXECUTABLES;
use crate::document::{self, Version};
use crate::machine::cpu;

impl Plan {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.trim_start().starts_with('{'),
            "it is JSON, as a profile is; locktune plan makes a plan from one"
        );
        let explain = |error| explain(text, &error);
        toml::from_str::<Version>(text).map_err(explain)?.require(SCHEMA_VERSION, text)?;
        let plan: Self = toml::from_str(text).map_err(explain)?;

        let count = plan.locks.len();
        ensure!(count <= MAX_LOCKS, "the plan lists {count} locks, and the limit is {MAX_LOCKS}");
        let count = plan.bypass.len();
        ensure!(
            count <= MAX_EXECUTABLES,
            "{count} [[bypass]] tables exceed the limit of {MAX_EXECUTABLES}"
        );

        check_each(text, "order", plan.order.as_slice(), |order| {
            cpu::distinct(order).map(drop).context("order")
        })?;
        let mut names = BTreeSet::new();
        check_each(text, "lock", &plan.locks, |lock @ LockPlan { scope, name, .. }| {
            ensure!(!name.is_empty(), "it has no name");
            ensure!(names.insert((scope, name)), "the lock {name} is listed twice");
            let rivals = lock.candidates.iter().map(|candidate| &candidate.parameters);
            (rivals.chain([&lock.parameters]).try_for_each(Parameters::check))
                .with_context(|| name.clone())
        })?;
        let mut paths = BTreeSet::new();
        check_each(text, "bypass", &plan.bypass, |Bypass { exe, .. }| {
            ensure!(!exe.is_empty(), "it has no exe");
            ensure!(paths.insert(Path::new(exe)), "the exe {exe:?} is listed twice");
            bypass::check_path(exe)
        })?;
        Ok(plan)
    }
}

/// An error has the line on which its entry of the array `key` starts.
fn check_each<'a, T>(
    text: &str,
    key: &str,
    entries: &'a [T],
    mut check: impl FnMut(&'a T) -> Result<()>,
) -> Result<()> {
    let start = |index: usize| {
        let document = DeTable::parse(text).ok()?.into_inner();
        Some(document.get(key)?.get_ref().get(index)?.span().start)
    };
    let line = |index| format!("line {}", document::line_at(text, start(index).unwrap_or(0)));
    (0..).zip(entries).try_for_each(|(index, entry)| check(entry).with_context(|| line(index)))
}

/// Puts the line in the message, and what was probably meant.
fn explain(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let line = document::line_at(text, error.span().map_or(0, |span| span.start));
    let hint = match error.message() {
        "invalid type: map, expected a sequence" => {
            "; a table that can be repeated has double brackets, as in [[lock]]".into()
        }
        message => document::hint(message),
    };
    anyhow!("line {line}: {}{hint}", error.message())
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
            ("[abis]\nenable = true", "did you mean `enabled`?"),
            ("[abis]\nprocesses = 'choosen'", "did you mean `chosen`?"),
            ("order = [0, 1, 0]", "line 2: order: CPU 0 is listed twice"),
            ("order = [0, 8192]", "limit of 8192"),
        ] {
            let error =
                format!("{:#}", Plan::parse(&format!("schema_version = 1\n{rest}")).unwrap_err());
            assert!(error.contains(cause), "{rest}: {error}");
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
