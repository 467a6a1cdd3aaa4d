// SPDX-License-Identifier: MIT
//! `locktune report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use locktune_system::files;
use locktune_system::machine::Machine;

use super::output::{check_output, print, warn};
use crate::html::{self, Subject};

#[derive(Args)]
pub struct Report {
    /// A profile, a plan or a recording. Two are compared, but a plan beside another kind of file
    /// adds its reasons
    #[arg(value_name = "FILE", required = true, num_args = 1..=2)]
    files: Vec<PathBuf>,
    /// Write the page here [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn report(machine: &Machine, args: &Report) -> Result<()> {
    check_output(args.output.as_deref(), &args.files)?;
    let mut subjects =
        args.files.iter().map(|path| Subject::load(path)).collect::<Result<Vec<_>>>()?;
    subjects.iter().flat_map(|subject| &subject.warning).for_each(|warning| warn(warning));
    subjects.iter_mut().for_each(|subject| subject.resolve_names(&machine.root));
    let page = html::page(&Subject::combine(subjects));
    match &args.output {
        Some(path) => files::write(path, page.as_bytes()),
        None => print(&page),
    }
}
