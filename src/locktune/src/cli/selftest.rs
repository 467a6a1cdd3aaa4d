// SPDX-License-Identifier: MIT
//! The `selftest` command.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use locktune_system::files;
use locktune_system::machine::Machine;

use super::args::{Format, seconds};
use super::output::{check_output, note, show};
use super::progress::Reporter;
use crate::selftest::{self, Component, Verdict};

#[derive(Args)]
pub struct Selftest {
    /// Write the report here
    #[arg(short, long, value_name = "FILE", default_value = "locktune-selftest.json")]
    output: PathBuf,
    /// Test only these components
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    only: Vec<Component>,
    /// The time for each component
    #[arg(long, value_name = "S", default_value = "60", value_parser = seconds)]
    duration: Duration,
    #[command(flatten)]
    format: Format,
}

pub fn selftest(machine: &Machine, args: &Selftest) -> Result<()> {
    check_output(Some(&args.output), [])?;
    let chosen = if args.only.is_empty() { Component::value_variants() } else { &args.only };
    let components = BTreeSet::from_iter(chosen.iter().copied());
    let report = selftest::run(machine, &components, args.duration, &mut Reporter::default())?;
    show(&args.format, &report, || selftest::text::render(&report))?;
    files::write(&args.output, (serde_json::to_string_pretty(&report)? + "\n").as_bytes())?;
    note(&format!(
        "Everything is stock again. {} names no host, user, process or file, and can be shared.",
        args.output.display()
    ));

    let has = |verdict| report.components.iter().any(|it| it.verdict == verdict);
    ensure!(!has(Verdict::Failed), "a component failed, so do not use it on this machine");
    ensure!(has(Verdict::Passed), "no component could be tested");
    Ok(())
}
