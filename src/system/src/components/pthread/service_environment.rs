// SPDX-License-Identifier: MIT
//! The file from which systemd reads the variables that give a service the library and its segment.
//! If a start is to have stock locks, the file holds only the reason, as a comment.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use locktune_core::format::printable;

use super::{Preload, layout, library};
use crate::machine::Sysroot;
use crate::{files, trust};

const FOLDER: &str = "run/locktune";
const STOCK: &str = "# Stock locks: ";

/// What was prepared for a service's last start.
#[derive(Debug, PartialEq)]
pub enum Prepared {
    /// It was given the library this long ago.
    Library(Duration),
    /// It was left stock for this reason.
    Stock(String),
}

pub fn relative_path(unit: &str) -> String {
    // systemd takes the path for a pattern, in which a backslash has a meaning.
    format!("{FOLDER}/{}.env", unit.replace('\\', "+"))
}

fn write(root: &Sysroot, unit: &str, text: &str) -> Result<()> {
    trust::folder(&root.path(FOLDER))?;
    files::write_private(&root.path(relative_path(unit)), text.as_bytes())
}

/// Gives the service `preload`, after the libraries that its unit preloads already.
pub fn write_library(root: &Sysroot, unit: &str, own: &str, preload: &Preload) -> Result<()> {
    let list = library::preload_list(own.as_ref(), Some(&preload.library));
    let assign = |name, value: &Path| {
        let value = value.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{value}\"\n")
    };
    let text =
        assign(library::VARIABLE, list.as_ref()) + &assign(layout::VARIABLE, &preload.segment.path);
    write(root, unit, &text)
}

pub fn write_stock(root: &Sysroot, unit: &str, why: &str) -> Result<()> {
    write(root, unit, &format!("{STOCK}{}.\n", printable(why)))
}

pub fn read(root: &Sysroot, unit: &str) -> Option<Prepared> {
    let (text, path) = (root.read(relative_path(unit)).ok()?, root.path(relative_path(unit)));
    Some(match text.strip_prefix(STOCK) {
        Some(why) => Prepared::Stock(why.trim_end_matches('.').into()),
        None => {
            Prepared::Library(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
        }
    })
}

/// Whether the service's next process would be given this segment.
pub fn names(root: &Sysroot, unit: &str, segment: &Path) -> bool {
    let name = segment.file_name().unwrap_or_default().to_string_lossy();
    root.read(relative_path(unit)).is_ok_and(|text| text.contains(&*name))
}

pub fn remove(root: &Sysroot, unit: &str) -> Result<()> {
    files::remove(&root.path(relative_path(unit)))?;
    Ok(())
}

/// Removes the folder of these files, if it is empty.
pub fn remove_folder(root: &Sysroot) {
    let _ = fs::remove_dir(root.path(FOLDER));
}
