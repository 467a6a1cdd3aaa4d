// SPDX-License-Identifier: MIT
//! `locktune report`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use locktune_system::files;
use locktune_system::machine::Machine;

use super::latest;
use super::output::{check_output, note, print, warn};
use crate::html::{self, Subject};

const DEFAULT_PAGE: &str = "locktune-report.html";

#[derive(Args)]
pub struct Report {
    /// A profile, a plan or a recording. Two are compared, but a plan beside another kind of file
    /// adds its reasons [default: this machine's latest profile, with its plan]
    #[arg(value_name = "FILE", num_args = 1..=2)]
    files: Vec<PathBuf>,
    /// Write the page here [default: stdout; without a FILE on a terminal, locktune-report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn report(machine: &Machine, args: &Report) -> Result<()> {
    let is_bare = args.files.is_empty() && io::stdout().is_terminal();
    let output = args.output.clone().or(is_bare.then(|| DEFAULT_PAGE.into()));
    check_output(output.as_deref(), &args.files)?;
    let mut subjects =
        args.files.iter().map(|path| Subject::load(path)).collect::<Result<Vec<_>>>()?;
    if subjects.is_empty() {
        let profile = latest::require(machine)?.profile;
        subjects.push(Subject::planned_from("the latest profile", &profile)?);
    }
    subjects.iter().flat_map(|subject| &subject.warning).for_each(|warning| warn(warning));
    subjects.iter_mut().for_each(|subject| subject.resolve_names(&machine.root));
    let page = html::page(&Subject::combine(subjects));
    let Some(path) = output else { return print(&page) };
    files::write(&path, page.as_bytes())?;
    if args.output.is_none() {
        note(&format!("Wrote {DEFAULT_PAGE}."));
    }
    Ok(())
}
