// SPDX-License-Identifier: MIT
//! `locktune plan`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use locktune_core::planner::{self, OtherMachine};
use locktune_system::files;
use locktune_system::machine::Machine;

use super::args::within;
use super::latest;
use super::order::read_matrix;
use super::output::{check_output, deliver};
use crate::text;

#[derive(Args)]
pub struct Plan {
    /// A profile from probe [default: this machine's latest]
    profile: Option<PathBuf>,
    /// Write the plan here and the forecasts to stdout [default: the plan to stdout and the
    /// forecasts to stderr]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Plan the workload's locks for another machine: its latency matrix, or its profile
    #[arg(long, value_name = "MATRIX")]
    on: Option<PathBuf>,
    /// That machine's NUMA nodes [default: as in its profile]
    #[arg(long, value_name = "N", requires = "on", value_parser = clap::value_parser!(u32).range(1..=1024))]
    nodes: Option<u32>,
    /// The threads that would contend there [default: one for each CPU, if that is so here]
    #[arg(long, value_name = "N", requires = "on", value_parser = within(2, 16_384))]
    threads: Option<usize>,
}

pub fn plan(machine: &Machine, args: &Plan) -> Result<()> {
    check_output(args.output.as_deref(), args.on.iter().chain(&args.profile))?;
    let (measured, path) = match &args.profile {
        Some(path) => (files::read_profile(path)?, path.clone()),
        None => latest::require(machine).map(|latest| (latest.profile, latest.path))?,
    };
    let plan = match &args.on {
        None => planner::plan(&measured),
        Some(path) => {
            let (matrix, profile) = read_matrix(path)?;
            let name = path.file_stem().unwrap_or_default().display().to_string();
            let (nodes, threads) = (args.nodes, args.threads);
            planner::plan_for(&measured, &OtherMachine { name, matrix, profile, nodes, threads })
        }
    };
    let plan = plan.with_context(|| path.display().to_string())?;
    deliver(args.output.as_deref(), &plan.to_toml()?, &text::forecasts(&plan))
}
