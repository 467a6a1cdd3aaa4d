// SPDX-License-Identifier: MIT
//! The segment: the file through which locktune gives rules to a program and reads its counters.
//!
//! The file's owner can write anything to it and truncate it at any time, so it is never mapped
//! here, and no number in it is trusted.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use locktune_core::cpu::MAX_CPUS;
use locktune_core::format;
use locktune_core::policy::Policy;
use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::io::Errno;

use super::class::{self, Class};
use super::layout::{self, Layout, Note, Place, Settings};
use super::places::Places;
use super::review::Review;
use super::rules::{Rule, Rules};
use super::{names, tick};
use crate::machine::quota::Quota;
use crate::machine::{DEFAULT_SEGMENTS, Machine, Sysroot, affinity, processes};

/// The start of a segment's file name, which has the form `locktune-PID-RANDOM.segment`.
pub const PREFIX: &str = "locktune-";
pub const SUFFIX: &str = ".segment";
/// How long a change of rules waits for another change to finish.
const TURN_WAIT: Duration = Duration::from_secs(5);

/// The initial contents of a new segment, which configure the library.
pub struct Setup<'a> {
    pub command: &'a str,
    pub places: &'a Places,
    pub rules: &'a Rules,
    /// Whether the library only measures the locks, and leaves them stock.
    pub measuring: bool,
    /// The scan of the program's code. Without it, the policies that need one fall back to stock.
    pub review: Option<&'a Review>,
}

/// An open segment file.
#[derive(Debug)]
pub struct Segment {
    file: File,
    pub path: PathBuf,
    /// The uid of the file's owner.
    pub owner: u32,
    /// The program's first process. Only the registry knows it for a service or a container, whose
    /// `settings` have no pid or one from another namespace.
    pub pid: u32,
    /// The service that the segment was made for, if the registry found it in such a folder.
    pub unit: Option<String>,
    /// The settings as they were when the file was opened.
    pub settings: Settings,
    /// Whether this process created the file, and so removes it on drop. An exec leaves it in
    /// place.
    temporary: bool,
}

/// A segment's contents at about one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub settings: Settings,
    pub rules: Rules,
    pub classes: Vec<Class>,
    /// The hazard that rules out delegation, if the library has found one at run time.
    pub hazard: Option<String>,
    /// The reason why the library leaves some process's locks alone, if it does.
    pub unseen: Option<String>,
}

/// A program or library, as it was when a process loaded it.
pub struct ListedFile {
    pub path: PathBuf,
    pub inode: u64,
    pub size: u64,
}

/// Returns the number of seccomp filters that this process runs under. Linux before 5.9 reports
/// only the mode, and then the result is at most 1.
fn own_filters(root: &Sysroot) -> u32 {
    // procfs-core has the mode, but not the count.
    let status = root.read("proc/self/status").unwrap_or_default();
    let count =
        status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse().ok());
    count.or_else(|| Some(processes::status(root, "self")?.seccomp?.min(1))).unwrap_or(0)
}

/// Whether reading the clock may need a system call. Only the time stamp counter is sure to be read
/// without entering the kernel.
fn clock_needs_call(root: &Sysroot) -> bool {
    let source = root.read("sys/devices/system/clocksource/clocksource0/current_clocksource");
    !source.is_ok_and(|name| name == "tsc")
}

/// Returns the root folder of the program whose segment is at `path`. A container's segment is
/// reached by way of `/proc/PID/root`.
fn root_of_program(path: &Path) -> &Path {
    let top = path.parent().and_then(|folder| folder.to_str()?.strip_suffix(DEFAULT_SEGMENTS));
    Path::new(top.filter(|top| top.ends_with("/root")).unwrap_or("/"))
}

fn read_at<T: Pod>(file: &File, offset: usize, count: usize) -> Result<Vec<T>> {
    let mut values = bytemuck::zeroed_vec(count);
    file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset as u64)
        .context("it is cut short")?;
    Ok(values)
}

fn read_settings(file: &File) -> Result<Settings> {
    let settings = read_at::<Settings>(file, 0, 1)?[0];
    ensure!(settings.magic == layout::MAGIC, "it is not a locktune segment");
    ensure!(
        settings.version == layout::VERSION && settings.bytes as usize == size_of::<Layout>(),
        "another version of locktune made it"
    );
    Ok(settings)
}

/// Returns the settings of a new segment for this process and whatever it runs.
pub(super) fn settings(machine: &Machine, setup: &Setup) -> Result<Settings> {
    let (root, stderr) = (&machine.root, rustix::fs::fstat(io::stderr()).ok());
    let cpus = affinity::allowed()?.len();
    Ok(Settings {
        magic: layout::MAGIC,
        version: layout::VERSION,
        bytes: size_of::<Layout>() as u32,
        pid: std::process::id(),
        measuring: setup.measuring.into(),
        started: processes::start_time(root, "self").context("cannot read /proc/self/stat")?,
        stderr_device: stderr.map_or(0, |found| found.st_dev),
        stderr_inode: stderr.map_or(0, |found| found.st_ino),
        ring_size: setup.places.ring_size,
        node_count: setup.places.node_count,
        generation: 1,
        filters: own_filters(root),
        clock_needs_call: clock_needs_call(root).into(),
        tick_ps: tick::picoseconds(),
        usable_cpus: cpus as u32,
        quota_millicpus: Quota::read(root, cpus).map_or(0, |it| (it.cpus * 1e3).ceil() as u32),
        command: layout::to_field(setup.command),
        ..Settings::zeroed()
    })
}

impl Segment {
    /// Creates a segment for this process and whatever it runs.
    pub fn create(machine: &Machine, setup: &Setup) -> Result<Self> {
        let (folder, settings) = (&machine.segments, settings(machine, setup)?);
        let create = || {
            fs::create_dir_all(folder)?;
            let prefix = format!("{PREFIX}{}-", settings.pid);
            Self::create_in(&folder.canonicalize()?, &prefix, settings, setup)
        };
        create().with_context(|| {
            format!("cannot make a segment in {} (fix: set LOCKTUNE_RUN_DIR)", folder.display())
        })
    }

    /// Creates a segment for its owner alone, whose name starts with `prefix`.
    pub(super) fn create_in(
        folder: &Path,
        prefix: &str,
        settings: Settings,
        setup: &Setup,
    ) -> Result<Self> {
        let (file, path) =
            tempfile::Builder::new().prefix(prefix).suffix(SUFFIX).tempfile_in(folder)?.keep()?;
        let (owner, pid) = (rustix::process::geteuid().as_raw(), settings.pid);
        let segment = Self { file, path, owner, pid, unit: None, settings, temporary: true };
        segment.file.set_permissions(Permissions::from_mode(0o600))?;
        // This lock is the only sign of life that a locktune in another pid namespace can see.
        flock(&segment.file, FlockOperation::LockShared)?;
        // Every page is written, since a hole on a full disk is a SIGBUS in the program.
        segment.write_at(0, &vec![0u8; size_of::<Layout>()])?;
        segment.write_at(offset_of!(Layout, places), &setup.places.by_cpu)?;
        segment.write_at(0, &[settings])?;
        segment.write_rules(setup.rules)?;
        setup.review.map_or(Ok(()), |review| segment.write_review(review))?;
        Ok(segment)
    }

    /// Leaves the file in place, for a program that this process does not start.
    pub fn keep(mut self) {
        self.temporary = false;
    }

    /// Opens the same segment for writing.
    pub fn writable(&self) -> Result<Self> {
        let mut segment =
            Self::open(&self.path, true).with_context(|| self.path.display().to_string())?;
        (segment.pid, segment.unit) = (self.pid, self.unit.clone());
        Ok(segment)
    }

    pub fn open(path: &Path, writable: bool) -> Result<Self> {
        let file = (File::options().read(true).write(writable))
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)?;
        let found = file.metadata()?;
        ensure!(found.is_file(), "it is not a regular file");
        let settings = read_settings(&file)?;
        let (owner, pid) = (found.uid(), settings.pid);
        Ok(Self { file, path: path.into(), owner, pid, unit: None, settings, temporary: false })
    }

    fn write_at<T: Pod>(&self, offset: usize, values: &[T]) -> io::Result<()> {
        self.file.write_all_at(bytemuck::cast_slice(values), offset as u64)
    }

    /// Whether the process that created the segment still runs, as the program or as its parent.
    pub fn is_creator_running(&self, root: &Sysroot) -> bool {
        let (pid, started) = (self.pid, self.settings.started);
        processes::running(root, pid).is_some() && processes::start_time(root, pid) == Some(started)
    }

    /// Whether some process has the segment mapped.
    pub fn is_mapped(&self) -> bool {
        let refused = flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_err();
        if !refused {
            let _ = flock(&self.file, FlockOperation::Unlock);
        }
        refused
    }

    /// Detaches the segment from its creator, so that it stays live only while some process maps
    /// it.
    pub fn disown(&self) -> io::Result<()> {
        self.write_at(offset_of!(Settings, started), &[u64::MAX])
    }

    pub fn places(&self) -> Result<Vec<Place>> {
        read_at(&self.file, offset_of!(Layout, places), MAX_CPUS)
    }

    pub fn read(&self) -> Result<Snapshot> {
        let settings = read_settings(&self.file)?;
        let policy = |number: u32| {
            Policy::ALL.get(number as usize).copied().context("it names an unknown policy")
        };
        let mut rules = Rules::all(policy(settings.policy)?);
        let count = layout::MAX_RULES.min(settings.rule_count as usize);
        let mut rule_names = Vec::new();
        for rule in read_at::<layout::Rule>(&self.file, offset_of!(Layout, rules), count)? {
            let (name, selector) =
                (format::from_field(&rule.name), format::from_field(&rule.selector));
            let symbol = (selector != names::selector(&name)).then_some(selector);
            let (parameters, build) = (rule.parameters.into(), rule.build);
            rules.set_with(
                &name,
                Rule { policy: policy(rule.policy)?, parameters, build, symbol },
            )?;
            rule_names.push(name);
        }
        let raw = read_at(&self.file, offset_of!(Layout, classes), layout::MAX_CLASSES)?;
        let classes = (raw.iter().enumerate())
            .filter_map(|(index, raw)| Class::decode(index, raw, settings.generation, &rule_names));
        Ok(Snapshot {
            settings,
            rules,
            classes: class::as_seen(classes.collect(), settings.measuring != 0),
            hazard: self.read_note(offset_of!(Layout, hazard))?,
            unseen: self.read_note(offset_of!(Layout, unseen))?,
        })
    }

    fn read_note(&self, offset: usize) -> Result<Option<String>> {
        let note = read_at::<Note>(&self.file, offset, 1)?[0];
        Ok((note.state == layout::NOTE_READY).then(|| format::from_field(&note.text)))
    }

    /// Returns the code files of every process that has contended a lock.
    pub fn files_in_use(&self) -> Result<Vec<ListedFile>> {
        let all =
            read_at::<layout::File>(&self.file, offset_of!(Layout, files), layout::MAX_FILES)?;
        let decode = |file: &layout::File| {
            let path = file.path.split(|&byte| byte == 0).next().unwrap_or_default();
            let path = match path.strip_prefix(b"/") {
                Some(below) => root_of_program(&self.path).join(OsStr::from_bytes(below)),
                None => OsStr::from_bytes(path).into(),
            };
            ListedFile { path, inode: file.inode, size: file.size }
        };
        Ok(all.iter().filter(|file| file.is_in_use != 0).map(decode).collect())
    }

    /// Tells the library what a scan of the program's code found. Once a hazard has been written, a
    /// later review does not clear it.
    pub fn write_review(&self, review: &Review) -> Result<()> {
        let at = offset_of!(Layout, code_hazard);
        let is_first = self.read_note(at)?.is_none();
        if let Some(hazard) = review.hazard.as_ref().filter(|_| is_first) {
            let note = Note { state: 0, text: layout::to_field(&format::printable(hazard)) };
            self.write_at(at, &[note])?;
            self.write_at(at, &[layout::NOTE_READY])?;
        }
        let mut cleared = Vec::from_iter(review.cleared.iter().copied());
        cleared.resize(layout::MAX_FILES, Zeroable::zeroed());
        self.write_at(offset_of!(Layout, cleared), &cleared)?;
        if is_first || review.hides_filter {
            let are_visible = u32::from(!review.hides_filter);
            self.write_at(offset_of!(Settings, filters_are_visible), &[are_visible])?;
        }
        Ok(())
    }

    /// Writes the rules and the default policy field by field, since the program writes the fields
    /// next to them.
    fn write_rules(&self, rules: &Rules) -> io::Result<()> {
        let encode = |(name, rule): (_, &Rule)| layout::Rule {
            parameters: rule.parameters.into(),
            policy: rule.policy as u32,
            build: rule.build,
            name: layout::to_field(name),
            selector: layout::to_field(
                &rule.symbol.clone().unwrap_or_else(|| names::selector(name)),
            ),
        };
        let named: Vec<_> = rules.named().map(encode).collect();
        self.write_at(offset_of!(Layout, rules), &named)?;
        self.write_at(offset_of!(Settings, rule_count), &[named.len() as u32])?;
        self.write_at(offset_of!(Settings, policy), &[rules.default as u32])
    }

    /// Replaces the rules with those that `change` derives from the current snapshot, and returns
    /// that snapshot. Concurrent changes run one after the other.
    pub fn change_rules(self, change: impl FnOnce(&Snapshot) -> Result<Rules>) -> Result<Snapshot> {
        // This is a record lock, because the program holds the flock. Closing the file releases it.
        let asked = Instant::now();
        while let Err(errno) = fcntl_lock(&self.file, FlockOperation::NonBlockingLockExclusive) {
            ensure!(matches!(errno, Errno::AGAIN | Errno::ACCESS), errno);
            ensure!(asked.elapsed() < TURN_WAIT, "another switch has not finished");
            std::thread::sleep(Duration::from_millis(2));
        }
        let before = self.read()?;
        self.write_rules(&change(&before)?)?;
        // The generation is written last, so that the library repeats any choice that it made from
        // half-written rules.
        let generation = before.settings.generation % layout::MAX_GENERATION + 1;
        self.write_at(offset_of!(Settings, generation), &[generation])?;
        Ok(before)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.temporary {
            let _ = fs::remove_file(&self.path);
        }
    }
}
