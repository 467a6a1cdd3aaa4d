// SPDX-License-Identifier: MIT
//! `locktune order`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use locktune_core::cpu::CpuId;
use locktune_core::order::matrix_file::{self, Reading};
use locktune_core::order::{Matrix, Quality, Search};
use locktune_core::profile::{self, Profile};
use locktune_system::{files, ortools};
use serde::Serialize;

use super::args::{Format, seconds};
use super::output::{show, warn};
use crate::text;

#[derive(Args)]
pub struct Order {
    /// Latencies in nanoseconds, as a matrix or a list of pairs; or a profile
    matrix: PathBuf,
    /// The solver that searches for the ring
    #[arg(long, default_value = "auto", ignore_case = true)]
    solver: SolverChoice,
    /// Seconds for OR-Tools to search [default: up to 1, by the number of CPUs]
    #[arg(long, value_name = "S", value_parser = seconds)]
    solver_time: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum SolverChoice {
    /// OR-Tools if it is installed
    Auto,
    /// OR-Tools, starting from the built-in result
    Ortools,
    /// The built-in search alone
    Builtin,
}

/// Reads a latency matrix from a table or a profile, and also returns the profile if there is one.
/// It warns of failed measurements, and of anything in the file that had to be interpreted.
pub fn read_matrix(path: &Path) -> Result<(Matrix, Option<Profile>)> {
    let (matrix, profile) = files::read(path, profile::MAX_FILE_MIB, |text| {
        if !text.trim_start().starts_with('{') {
            let Reading { matrix, notes } = matrix_file::read(text)?;
            notes.iter().for_each(|note| warn(&format!("{}: {note}", path.display())));
            return Ok((matrix, None));
        }
        let profile = Profile::parse(text)?;
        let latency = profile.latency.as_ref().context("the profile has no latency matrix")?;
        Ok((latency.matrix()?, Some(profile)))
    })?;
    if matrix.failed_pairs() > 0 {
        warn(&format!(
            "failed measurements (zero or missing) count as the slowest pair: {} of them",
            matrix.failed_pairs()
        ));
    }
    Ok((matrix, profile))
}

pub fn order(args: &Order) -> Result<()> {
    #[derive(Serialize)]
    struct Output<'a> {
        order: &'a [CpuId],
        #[serde(flatten)]
        quality: &'a Quality,
    }

    let (matrix, _) = read_matrix(&args.matrix)?;
    let mut search = Search::builtin(&matrix);
    if args.solver != SolverChoice::Builtin
        && let Err(error) = ortools::refine(&mut search, args.solver_time)
    {
        let problem = format!("OR-Tools is unavailable: {error:#}");
        anyhow::ensure!(
            args.solver == SolverChoice::Auto,
            "{problem} (fix: {})",
            ortools::INSTALL_HINT
        );
        warn(&format!("{problem}; the built-in search stands alone"));
    }
    let (order, quality) = (&search.ring(), &search.quality());
    show(&args.format, &Output { order, quality }, || text::order(&matrix, order, quality))
}
