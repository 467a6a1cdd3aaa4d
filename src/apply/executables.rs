// SPDX-License-Identifier: MIT
//! The executables that a plan would bypass, checked before anything changes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian;
use object::elf::{EM_X86_64, ET_DYN, ET_EXEC, FileHeader64};
use object::read::elf::FileHeader;

use crate::plan::Plan;
use crate::preload::executable::script_interpreter;

type Header = FileHeader64<LittleEndian>;

/// What the module matches a process by: its executable's device and inode.
pub fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    path.as_ref().metadata().ok().map(|found| (found.dev(), found.ino()))
}

pub fn of_plan(plan: &Plan) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for entry in &plan.bypass {
        let path = PathBuf::from(&entry.exe);
        check(&path)?;
        if let Some(twin) = paths.iter().find(|other| identity(other) == identity(&path)) {
            bail!("{} and {} are the same file; list it once", twin.display(), path.display());
        }
        paths.push(path);
    }
    Ok(paths)
}

/// Fails unless a process could have this file as its executable.
pub fn check(path: &Path) -> Result<()> {
    let examine = || {
        ensure!(path.is_absolute(), "the path must be absolute");
        let found = path.metadata()?;
        ensure!(found.is_file(), "it is not a regular file");
        if let Some(interpreter) = script_interpreter(path) {
            bail!(
                "it is a script, and its syscalls are made by {}; name that, to bypass every \
                 script that it runs, or the program that the script starts",
                interpreter.display()
            );
        }
        let mut head = Vec::new();
        File::open(path)?.take(size_of::<Header>() as u64).read_to_end(&mut head)?;
        ensure!(head.starts_with(b"\x7fELF"), "it is not an ELF file");
        ensure!(is_x86_64_program(&head), "it is not an x86-64 program");
        ensure!(found.mode() & 0o111 != 0, "it is not executable");
        Ok(())
    };
    examine().with_context(|| format!("cannot bypass {}", path.display()))
}

fn is_x86_64_program(head: &[u8]) -> bool {
    Header::parse(head).is_ok_and(|header| {
        header.e_machine(LittleEndian) == EM_X86_64
            && matches!(header.e_type(LittleEndian), ET_EXEC | ET_DYN)
    })
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn only_distinct_x86_64_programs_pass() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        let shell = fs::read("/bin/sh").unwrap();
        let patched = |at: usize, byte| [&shell[..at], &[byte], &shell[at + 1..]].concat();
        for (name, bytes, mode) in [
            ("good", shell.clone(), 0o755),
            ("copy", shell.clone(), 0o755),
            ("data", shell.clone(), 0o644),
            ("32-bit", patched(4, 1), 0o755),
            ("core", patched(16, 4), 0o755),
            ("arm", patched(18, 183), 0o755),
            ("short", shell[..20].to_vec(), 0o755),
            ("empty", Vec::new(), 0o755),
            ("script", b"#! /opt/python -u\n".to_vec(), 0o755),
        ] {
            fs::write(at(name), bytes).unwrap();
            fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
        }
        symlink(at("good"), at("soft")).unwrap();
        fs::hard_link(at("good"), at("hard")).unwrap();
        let planned = |names: &str| {
            let entry = |name| format!("[[bypass]]\nexe = '{name}'\n");
            let entries = names.split(' ').map(entry).collect::<String>();
            let entries = entries.replace('~', dir.path().to_str().unwrap());
            of_plan(&Plan::parse(&format!("schema_version = 1\n{entries}"))?)
        };

        assert_eq!(planned("~/soft ~/copy").unwrap(), [at("soft"), at("copy")]);
        for (names, cause) in [
            ("sh", "not an absolute path"),
            ("~/good ~/missing", "missing: No such file"),
            ("~", "not a regular file"),
            ("/dev/null", "not a regular file"),
            ("~/script", "made by /opt/python;"),
            ("~/empty", "not an ELF file"),
            ("~/short", "not an x86-64 program"),
            ("~/32-bit", "not an x86-64 program"),
            ("~/core", "not an x86-64 program"),
            ("~/arm", "not an x86-64 program"),
            ("~/data", "not executable"),
            ("~/good ~/soft", "the same file"),
            ("~/hard ~/copy ~/good", "the same file"),
        ] {
            let error = format!("{:#}", planned(names).unwrap_err());
            assert!(error.contains(cause), "{names}: {error}");
        }
    }
}
