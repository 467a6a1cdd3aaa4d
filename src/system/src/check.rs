// SPDX-License-Identifier: MIT
//! One thing that a machine must permit, with the fix if it does not.
//!
//! Each area has its checks in a `requirements` module. `doctor` lists them all, and `probe` and
//! `apply` require those that they need, so that a refusal names its cause.

use anyhow::{Result, bail};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub needed_for: &'static str,
    pub ok: bool,
    pub problem: Option<String>,
    pub fix: Option<String>,
    /// Worth knowing, though no obstacle.
    pub note: Option<&'static str>,
}

impl Check {
    pub fn new(name: &'static str, needed_for: &'static str) -> Self {
        Self { name, needed_for, ok: true, problem: None, fix: None, note: None }
    }

    /// The first failure stands.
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

    pub fn tries<T>(self, result: Result<T>, fix: &str) -> Self {
        match result {
            Ok(_) => self,
            Err(error) => self.fails_if(true, format!("{error:#}"), fix),
        }
    }
}

/// The first check that failed, as an error.
pub fn require(checks: impl IntoIterator<Item = Check>) -> Result<()> {
    for check in checks {
        if let Some((problem, fix)) = check.problem.zip(check.fix) {
            bail!("{problem} (fix: {fix})");
        }
    }
    Ok(())
}

pub fn architecture() -> Check {
    Check::new("x86-64", "apply, run, tune and bench").fails_if(
        cfg!(not(target_arch = "x86_64")),
        "RON, TCLocks, CST, Userspace Bypass and ABIS are x86-64 only, in the kernel and in programs",
        "none here; probe, order, plan, top, stat and report work",
    )
}
