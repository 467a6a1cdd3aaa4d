// SPDX-License-Identifier: MIT
//! The executables that a plan would bypass, checked before anything changes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use locktune_core::plan::Plan;
use object::LittleEndian;
use object::elf::{EM_X86_64, ET_DYN, ET_EXEC, FileHeader64};
use object::read::elf::FileHeader;
use rustix::fs::{Mode, fgetxattr, fstatfs};
use rustix::io::Errno;

use super::coverage::{Coverage, Planned};
use crate::executable::script_interpreter;
use crate::machine::Sysroot;
use crate::trust;

type Header = FileHeader64<LittleEndian>;

/// The file systems on which the module translates an executable, by the kernel's names and magic
/// numbers. The module judges a file in an overlay by the layer that holds it, which user space
/// cannot see.
const FILE_SYSTEMS: [(&str, u32); 10] = [
    ("BTRFS_SUPER_MAGIC", 0x9123_683e),
    ("EXT4_SUPER_MAGIC", 0xef53),
    ("F2FS_SUPER_MAGIC", 0xf2f5_2010),
    ("XFS_SUPER_MAGIC", 0x5846_5342),
    ("EROFS_SUPER_MAGIC_V1", 0xe0f5_e1e2),
    ("SQUASHFS_MAGIC", 0x7371_7368),
    ("RAMFS_MAGIC", 0x8584_58f6),
    ("TMPFS_MAGIC", 0x0102_1994),
    ("V9FS_MAGIC", 0x0102_1997),
    ("OVERLAYFS_SUPER_MAGIC", 0x794c_7630),
];

/// Returns the device and inode of the file at `path`. The module matches a process's executable by
/// these.
pub fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    path.as_ref().metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// Checks each `[[bypass]]` table of `plan`, and returns its executable and coverage.
pub fn of_plan(root: &Sysroot, plan: &Plan) -> Result<Vec<Planned>> {
    let mut all: Vec<Planned> = Vec::new();
    for entry in &plan.bypass {
        let path = PathBuf::from(&entry.exe);
        let coverage = check(&path)
            .and_then(|_| Coverage::resolve(root, entry))
            .with_context(|| format!("cannot bypass {}", path.display()))?;
        if let Some(twin) = all.iter().find(|other| identity(&other.path) == identity(&path)) {
            bail!("{} and {} are the same file; list it once", twin.path.display(), path.display());
        }
        all.push(Planned { path, coverage });
    }
    Ok(all)
}

/// Checks that the file is a program whose code may run in the kernel, and returns its path with
/// symbolic links resolved.
pub fn check(path: &Path) -> Result<PathBuf> {
    ensure!(path.is_absolute(), "the path must be absolute");
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    // From here on, only root could put another file in its place.
    let real = trust::resolve_for_root(path)?;
    ensure!(real.to_str().is_some(), "its links lead to a path that is not UTF-8");
    if let Some(interpreter) = script_interpreter(&real) {
        bail!(
            "it is a script, and its syscalls are made by {}; name that, to bypass every script \
             that it runs, or the program that the script starts",
            interpreter.display()
        );
    }
    let (file, mut head) = (File::open(&real)?, Vec::new());
    (&file).take(size_of::<Header>() as u64).read_to_end(&mut head)?;
    ensure!(head.starts_with(b"\x7fELF"), "it is not an ELF file");
    ensure!(is_x86_64_program(&head), "it is not an x86-64 program");
    ensure!(file.metadata()?.mode() & 0o111 != 0, "it is not executable");
    check_unprivileged(&file)?;
    let magic = fstatfs(&file)?.f_type as u32;
    ensure!(
        FILE_SYSTEMS.iter().any(|&(_, known)| known == magic),
        "on its file system (type {magic:#x}) its code could change unseen; copy it to a local \
         one, such as ext4, XFS or Btrfs"
    );
    Ok(real)
}

/// Fails if the file is setuid or setgid, or has capabilities. Such a file runs with more rights
/// than the user who starts it and chooses its input.
fn check_unprivileged(file: &File) -> Result<()> {
    const DANGER: &str = "so it runs with rights that its caller lacks";
    let mode = Mode::from_raw_mode(file.metadata()?.mode());
    ensure!(!mode.contains(Mode::SUID), "it is setuid, {DANGER}");
    ensure!(!mode.contains(Mode::SGID), "it is setgid, {DANGER}");
    match fgetxattr(file, "security.capability", &mut [0u8; 0]) {
        Ok(_) => bail!("it has file capabilities, {DANGER}"),
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(()),
        Err(error) => Err(error).context("cannot read its capabilities"),
    }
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
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    use rustix::fs::{XattrFlags, setxattr};

    use super::*;

    #[test]
    fn the_file_systems_are_the_modules() {
        let source = checkout_file!("kernel/bypass/files.c");
        let cases =
            source.lines().filter_map(|line| line.trim().strip_prefix("case ")?.strip_suffix(':'));
        let theirs: Vec<_> = cases.chain(["OVERLAYFS_SUPER_MAGIC"]).collect();
        assert_eq!(theirs, FILE_SYSTEMS.map(|(name, _)| name));

        let header = fs::read_to_string("/usr/include/linux/magic.h").unwrap();
        for (name, magic) in FILE_SYSTEMS {
            let mut words = header.split_whitespace().skip_while(|&word| word != name);
            assert_eq!(u32::from_str_radix(&words.nth(1).unwrap()[2..], 16), Ok(magic), "{name}");
        }
    }

    #[test]
    fn only_distinct_x86_64_programs_that_root_alone_controls_pass() {
        if !rustix::process::geteuid().is_root() {
            return locktune_fixtures::skip("only root can make a file that may be bypassed");
        }
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        fs::create_dir(at("open")).unwrap();
        fs::set_permissions(at("open"), Permissions::from_mode(0o777)).unwrap();
        let shell = fs::read("/bin/sh").unwrap();
        let patched = |at: usize, byte| [&shell[..at], &[byte], &shell[at + 1..]].concat();
        for (name, bytes, mode) in [
            ("good", shell.clone(), 0o755),
            ("copy", shell.clone(), 0o755),
            ("setuid", shell.clone(), 0o4755),
            ("setgid", shell.clone(), 0o2755),
            ("capable", shell.clone(), 0o755),
            ("group", shell.clone(), 0o775),
            ("theirs", shell.clone(), 0o755),
            ("open/inside", shell.clone(), 0o755),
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
        chown(at("theirs"), Some(65534), None).unwrap();
        // Revision 2, with CAP_NET_BIND_SERVICE permitted.
        let capabilities = [0x0200_0000u32, 1 << 10, 0, 0, 0].map(u32::to_le_bytes).concat();
        setxattr(at("capable"), "security.capability", &capabilities, XattrFlags::empty()).unwrap();
        symlink(at("good"), at("soft")).unwrap();
        fs::hard_link(at("good"), at("hard")).unwrap();
        let planned = |names: &str| {
            let entry = |name| format!("[[bypass]]\nexe = '{name}'\n");
            let entries = names.split(' ').map(entry).collect::<String>();
            let entries = entries.replace('~', dir.path().to_str().unwrap());
            of_plan(&Sysroot::new("/"), &Plan::parse(&format!("schema_version = 1\n{entries}"))?)
        };

        assert_eq!(
            planned("~/soft ~/copy").unwrap(),
            [at("soft"), at("copy")].map(Planned::for_root)
        );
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
            ("~/setuid", "it is setuid"),
            ("~/setgid", "it is setgid"),
            ("~/capable", "it has file capabilities"),
            ("~/group", "another user can change"),
            ("~/theirs", "another user can change"),
            ("~/open/inside", "/open, so it is not trusted"),
            ("~/good ~/soft", "the same file"),
            ("~/hard ~/copy ~/good", "the same file"),
        ] {
            let error = format!("{:#}", planned(names).unwrap_err());
            assert!(error.contains(cause), "{names}: {error}");
        }
    }
}
