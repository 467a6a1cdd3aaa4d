// SPDX-License-Identifier: MIT
//! Scans a program's code for hazards that the preload library cannot notice at run time.
//!
//! The library learns of a seccomp filter or a signal handler when the program calls glibc to
//! install it. But a program can also use the `syscall` instruction itself, or read its thread's
//! state straight from the processor.

mod instructions;

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::elf::{FileHeader64, SHF_EXECINSTR};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadCache};

use self::instructions::Hazard;
use super::layout::ClearedFile;
use super::review::Review;
use super::segment::{ListedFile, Segment};
use super::{executable, library};
use crate::executable::open_regular;
use crate::machine::Sysroot;
use crate::machine::maps::Maps;

/// Symbols whose use is a hazard. A program that looks one up by name has that name among its
/// constant strings.
const HAZARDOUS_SYMBOLS: [(&str, Hazard); 2] =
    [("__vdso_getcpu", Hazard::CpuNumber), ("__rseq_offset", Hazard::RestartableSequences)];

/// The glibc functions that the library replaces in order to see their calls. A program can evade
/// that by finding glibc's own versions with `dlsym`. They include those in `preload/detours.c`.
const WATCHED_FUNCTIONS: [&str; 13] = [
    "prctl",
    "pthread_cond_broadcast",
    "pthread_cond_signal",
    "pthread_rwlock_clockwrlock",
    "pthread_rwlock_timedwrlock",
    "pthread_rwlock_trywrlock",
    "pthread_rwlock_wrlock",
    "pthread_sigmask",
    "setcontext",
    "sigaction",
    "sigprocmask",
    "swapcontext",
    "syscall",
];

/// The results of scanning one file.
#[derive(Default)]
struct Findings {
    hazards: Vec<Hazard>,
    /// Whether the file may look up one of [`WATCHED_FUNCTIONS`] at run time, which a scan of its
    /// instructions cannot show.
    calls_by_name: bool,
}

/// Whether the file is glibc, the dynamic linker or the preload library itself. These need no scan,
/// because the library knows what they do.
fn is_known(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Before 2.34, glibc had more files, and their real names had its version.
    let glibc = ["libc", "libpthread", "libdl"].map(|it| [format!("{it}.so."), format!("{it}-2.")]);
    let others = ["ld-linux-", "ld-2.", library::PREFIX];
    glibc.as_flattened().iter().map(String::as_str).chain(others).any(|it| name.starts_with(it))
}

fn identify(path: &Path) -> Option<ClearedFile> {
    path.metadata().ok().map(|found| ClearedFile { inode: found.ino(), size: found.size() })
}

/// Whether a string of `table` ends with `name`. A linker lets strings share their endings.
fn has_string(table: &[u8], name: &str) -> bool {
    table.split(|&byte| byte == 0).any(|string| string.ends_with(name.as_bytes()))
}

fn examine(file: File) -> Result<Findings> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    ensure!(!sections.is_empty(), "it has no section headers");
    let mut hazards = Vec::new();
    for code in sections.iter().filter(|it| it.sh_flags(endian).contains(SHF_EXECINSTR)) {
        hazards.extend(instructions::hazards(code.data(endian, data)?));
    }

    let contents = |name: &[u8]| match sections.section_by_name(endian, name) {
        Some((_, section)) => section.data(endian, data),
        None => Ok(&[][..]),
    };
    let (constants, symbols) = (contents(b".rodata")?, contents(b".dynstr")?);
    hazards
        .extend(HAZARDOUS_SYMBOLS.iter().filter(|it| has_string(constants, it.0)).map(|it| it.1));
    let looks_up = has_string(symbols, "dlsym") || has_string(symbols, "dlvsym");
    // libffi calls whatever an interpreter's script names.
    let calls_by_name = looks_up
        && (has_string(symbols, "ffi_call")
            || WATCHED_FUNCTIONS.iter().any(|name| has_string(constants, name)));
    Ok(Findings { hazards, calls_by_name })
}

impl Review {
    /// Scans a program and the libraries that it is linked with. Programs that it starts, and
    /// libraries that it loads later, are not covered.
    pub fn of_command(program: &OsStr) -> Self {
        Self::of_commands([program])
    }

    /// Scans several programs in that way.
    pub fn of_commands(programs: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut review = Self::default();
        let files = programs.into_iter().flat_map(|program| executable::files(program.as_ref()));
        files.for_each(|path| review.read(&path, |_| true));
        review
    }

    /// Clears a program and its libraries without a scan. It is for locktune's own workers.
    pub fn vouching_for(program: &Path) -> Self {
        let files = executable::files(program.as_os_str());
        Self { cleared: files.iter().filter_map(|it| identify(it)).collect(), ..Self::default() }
    }

    /// Whether the scan has cleared a file that [`Self::of_command`] would not read.
    pub fn goes_beyond(&self, program: &OsStr) -> bool {
        let linked = executable::files(program);
        !self.cleared.is_subset(&linked.iter().filter_map(|it| identify(it)).collect())
    }

    /// Scans the code of every process that has contended a lock in this segment.
    pub fn of_contenders(segment: &Segment) -> Result<Self> {
        let mut review = Self::default();
        if segment.read()?.settings.has_unlisted_files != 0 {
            review.gap = Some("some of the program's files could not be identified".into());
        }
        for ListedFile { path, inode, size } in segment.files_in_use()? {
            review.read(&path, |found| (found.ino(), found.size()) == (inode, size));
        }
        Ok(review)
    }

    /// Scans the same code as [`Self::of_contenders`], and also that of process `pid`, which may
    /// not have contended a lock yet.
    pub fn of_running(root: &Sysroot, segment: &Segment, pid: u32) -> Result<Self> {
        let mut review = Self::of_contenders(segment)?;
        // The process may be gone: a daemon is also known by the pid of its parent, which has
        // ended.
        let Ok(maps) = Maps::read(root, pid) else { return Ok(review) };
        review.gap = review.gap.or(maps.generates_code().then(|| GENERATES_CODE.into()));
        let its_root = root.path(format!("proc/{pid}/root"));
        for path in maps.code_files() {
            let path = PathBuf::from_iter([&its_root, path.strip_prefix("/").unwrap_or(path)]);
            review.read(&path, |_| true);
        }
        Ok(review)
    }

    fn read(&mut self, path: &Path, is_expected_file: impl Fn(&std::fs::Metadata) -> bool) {
        let name = path.file_name().unwrap_or_default().display();
        if is_known(path) {
            // The library recognises itself.
            let is_library = name.to_string().starts_with(library::PREFIX);
            return self.cleared.extend(identify(path).filter(|_| !is_library));
        }
        let mut find = || -> Result<_> {
            let file = open_regular(path).context("it cannot be opened")?;
            let found = file.metadata()?;
            ensure!(is_expected_file(&found), "another file now has its path");
            if !self.seen.insert((found.dev(), found.ino())) {
                return Ok(Findings::default());
            }
            let findings = examine(file)?;
            if findings.hazards.is_empty() && !findings.calls_by_name {
                self.cleared.insert(ClearedFile { inode: found.ino(), size: found.size() });
            }
            Ok(findings)
        };
        match find() {
            Ok(Findings { hazards, calls_by_name }) => {
                if calls_by_name {
                    self.gap.get_or_insert(format!(
                        "{name} can look up glibc's functions by name, and call them unseen"
                    ));
                }
                let hiding = hazards.iter().find(|hazard| hazard.hides_filter());
                let should_replace =
                    self.hazard.is_none() || (hiding.is_some() && !self.hides_filter);
                if let Some(hazard) = hiding.or(hazards.first()).filter(|_| should_replace) {
                    self.hazard = Some(format!("{name} {}", hazard.describe()));
                }
                self.hides_filter |= hiding.is_some();
            }
            Err(error) => {
                self.gap.get_or_insert(format!("the code of {name} was not read: {error:#}"));
            }
        }
    }
}

/// The [`Review::gap`] of a program that has a just-in-time compiler.
pub const GENERATES_CODE: &str =
    "the program generates code while it runs, which cannot be checked";
