// SPDX-License-Identifier: MIT
//! Checks of what locktune requires of a machine, each with the fix if it fails.
//!
//! Each area has its checks in a `requirements` module. `doctor` lists them all, and `probe` and
//! `apply` require those that they need, so that a refusal names its cause.

use anyhow::{Result, bail};
use serde::Serialize;

/// The result of checking one requirement.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// The commands or features that have this requirement.
    pub needed_for: &'static str,
    pub ok: bool,
    pub problem: Option<String>,
    pub fix: Option<String>,
    /// A remark that is worth showing, although it does not make the check fail.
    pub note: Option<&'static str>,
}

impl Check {
    /// Creates a check that has passed so far.
    pub fn new(name: &'static str, needed_for: &'static str) -> Self {
        Self { name, needed_for, ok: true, problem: None, fix: None, note: None }
    }

    /// Marks the check as failed if `failed` is true. If it has failed already, the earlier problem
    /// and fix are kept.
    pub fn fails_if(
        self,
        failed: bool,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        if !failed || !self.ok {
            return self;
        }
        Self { ok: false, problem: Some(problem.into()), fix: Some(fix.into()), ..self }
    }

    /// Marks the check as failed if `result` is an error, whose message becomes the problem.
    pub fn tries<T>(self, result: Result<T>, fix: &str) -> Self {
        match result {
            Ok(_) => self,
            Err(error) => self.fails_if(true, format!("{error:#}"), fix),
        }
    }
}

/// Returns an error with the problem and fix of the first check that failed, if any did.
pub fn require(checks: impl IntoIterator<Item = Check>) -> Result<()> {
    for check in checks {
        if let Some((problem, fix)) = check.problem.zip(check.fix) {
            bail!("{problem} (fix: {fix})");
        }
    }
    Ok(())
}

/// Checks that this binary was built for x86-64.
pub fn architecture() -> Check {
    Check::new("x86-64", "apply, run, tune and bench").fails_if(
        cfg!(not(target_arch = "x86_64")),
        "RON, TCLocks, CST, Userspace Bypass and ABIS are x86-64 only, in the kernel and in programs",
        "none here; probe, order, plan, top, stat and report work",
    )
}
