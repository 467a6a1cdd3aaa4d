// SPDX-License-Identifier: MIT
//! `locktune plan`.

use anyhow::{Context, Result};

use super::{args, deliver, read_matrix};
use crate::plan::{Elsewhere, planner};
use crate::profile::Profile;
use crate::summary;

pub fn plan(args: &args::Plan) -> Result<()> {
    let measured = Profile::load(&args.profile)?;
    let plan = match &args.on {
        None => planner::plan(&measured),
        Some(path) => {
            let (matrix, profile) = read_matrix(path)?;
            let name = path.file_stem().unwrap_or_default().display().to_string();
            let (nodes, threads) = (args.nodes, args.threads);
            planner::plan_for(&measured, &Elsewhere { name, matrix, profile, nodes, threads })
        }
    };
    let plan = plan.with_context(|| args.profile.display().to_string())?;
    deliver(args.output.as_deref(), &plan.to_toml()?, &summary::forecasts(&plan))
}
