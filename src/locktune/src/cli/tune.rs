// SPDX-License-Identifier: MIT
//! `locktune tune`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use locktune_core::plan::service::unit_name;
use locktune_system::check::{architecture, require};
use locktune_system::files;
use locktune_system::machine::Machine;
use locktune_system::services::{Unit, trial};

use super::args::{process, seconds, within};
use super::output::{check_output, deliver, note};
use super::{latest, progress};
use crate::score::{self, Pattern};
use crate::tune::ab_test::Criteria;
use crate::tune::measure::Scoring;
use crate::tune::{self, Load, Request};

#[derive(Args)]
#[command(group(ArgGroup::new("load").args(["command", "metric"]).multiple(true).required(true)))]
#[command(group(ArgGroup::new("number").args(["score", "metric"]).multiple(true)))]
#[command(override_usage = "locktune tune [OPTIONS] -- <COMMAND>...
       locktune tune [OPTIONS] --metric <COMMAND> [-- <COMMAND>...]")]
pub struct Tune {
    /// Write the plan here and the results to stdout [default: the plan to stdout and the results
    /// to stderr]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Try this plan's choices and candidates [default: plan from the latest profile if that is of
    /// this load, or else probe the load]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Switch this running server between trials; COMMAND, if any, puts load on it
    #[arg(long)]
    pid: Option<u32>,
    /// Do the same with this systemd service, and write a plan for apply --persist
    #[arg(long, value_name = "NAME", conflicts_with = "pid", value_parser = unit_name)]
    unit: Option<String>,
    /// Restart the service once, if it does not have the pthread library yet
    #[arg(long, requires = "unit")]
    restart: bool,
    /// Score the number that this regular expression's group matches last in the output [default:
    /// the command's time]
    #[arg(long, value_name = "PATTERN", value_parser = Pattern::new)]
    score: Option<Pattern>,
    /// Score what this shell command prints after each trial
    #[arg(long, value_name = "COMMAND")]
    metric: Option<String>,
    /// The metric is a running total: score its rate
    #[arg(long, requires = "metric")]
    counter: bool,
    /// The score is a time or a cost
    #[arg(long, requires = "number")]
    lower_is_better: bool,
    /// Find a tail latency in the same output with this regular expression
    #[arg(long, value_name = "PATTERN", value_parser = Pattern::new, requires = "tail_limit")]
    tail: Option<Pattern>,
    /// Drop a candidate whose tail latency exceeds this in two trials, in the output's own unit
    #[arg(long, value_name = "N", value_parser = score::number, requires = "tail")]
    tail_limit: Option<f64>,
    /// Seconds for the whole run; it stops sooner if the answer is clear
    #[arg(long, value_name = "S", default_value = "300", value_parser = seconds)]
    budget: Duration,
    /// The smallest gain that is worth a change
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = percent)]
    min_gain: f64,
    /// The most candidates to try; each makes a round longer, and a win harder to prove
    #[arg(long, value_name = "N", default_value = "6", value_parser = within(1, 128))]
    max_candidates: usize,
    /// Seconds for each trial, without a COMMAND
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds, conflicts_with = "command")]
    trial_time: Duration,
    /// Seconds between switching a live load and measuring it
    #[arg(long, value_name = "S", default_value = "0.5", value_parser = seconds)]
    settle_time: Duration,
    /// The program and its arguments, run once for each trial
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (0.0..=1000.0).contains(number))
        .ok_or("expected a percentage, from 0 to 1000")
}

/// Returns a service's real name and its main process, after any restart.
fn service(machine: &Machine, name: &str, may_restart: bool) -> Result<(String, u32)> {
    let mut unit = Unit::find(machine, name)?;
    if may_restart && !trial::has_library(machine, &unit) {
        note(&format!("Restarting {} with the pthread library.", unit.name));
        trial::restart_with_library(machine, &unit)?;
        unit = Unit::find(machine, name)?;
    }
    let pid = unit.main_process(&machine.root).context("it is not running")?;
    Ok((unit.name, pid))
}

pub fn tune(machine: &Machine, args: Tune) -> Result<()> {
    require([architecture()])?;
    let Tune { command, trial_time, settle_time, metric, counter, lower_is_better, tail, .. } =
        args;
    // `--plan` is not passed as an input, because the output may replace it.
    check_output(args.output.as_deref(), [])?;
    let plan = args.plan.as_deref().map(files::read_plan).transpose()?;
    let find = |name: &String| service(machine, name, args.restart).with_context(|| name.clone());
    let (unit, service_pid) = args.unit.as_ref().map(find).transpose()?.unzip();
    let request = Request {
        latest: plan.is_none().then(|| latest::find(machine)).flatten(),
        plan,
        max_candidates: args.max_candidates,
        load: Load {
            command,
            pid: args.pid.map(|pid| process(machine, pid)).transpose()?.or(service_pid),
            unit,
            trial_time,
            settle_time,
        },
        scoring: Scoring { pattern: args.score, metric, counter, lower_is_better, tail },
        criteria: Criteria { min_gain: 1.0 + args.min_gain / 100.0, tail_limit: args.tail_limit },
        budget: args.budget,
    };
    let report = tune::run(machine, &request, &mut progress::Reporter::default())?;
    if report.interrupted {
        note(&tune::text::render(&report));
        bail!("interrupted; everything is as it was, and no plan was written");
    }
    deliver(args.output.as_deref(), &report.plan().to_toml()?, &tune::text::render(&report))
}
