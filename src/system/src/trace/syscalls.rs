// SPDX-License-Identifier: MIT
//! System call sites and the paths that follow them, from `probes/syscalls.bpf.c`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};
use locktune_core::format;
use locktune_core::statistics::median;
use syscalls::x86_64::Sysno;

use self::skeleton::{SyscallsSkel, SyscallsSkelBuilder, types};
use super::filter::Marking;
use super::{Filter, decode};
use crate::machine::Sysroot;

#[allow(unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/syscalls.skel.rs"));

    // SAFETY: they consist of integers alone.
    crate::trace::any_bit_pattern!(types::site_key, types::site, types::file_path);
}

/// The reasons why a traced call could not be bypassed because of its task.
pub const NATIVE_CAUSES: [&str; 5] = ["seccomp", "audit", "ptrace", "dispatch", "user_namespace"];
/// How long a burst may try to see locktune's own calls.
const CALIBRATION_LIMIT: Duration = Duration::from_secs(1);

/// The identity of a file while it is traced: the kernel address of its inode, and the inode's
/// number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub address: u64,
    pub inode: u64,
}

/// The counts of one thread at one syscall site, during one burst. A path is the user code that
/// runs between one system call and the next.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub executable: FileId,
    /// The pid of the process in the initial pid namespace, which also numbers `thread`.
    pub process: u32,
    pub thread: u32,
    /// The pid of the process in our own pid namespace, or 0 if it is outside that.
    pub visible_process: u32,
    /// The real, effective, saved and file system uids.
    pub uids: [u32; 4],
    pub process_age: Duration,
    pub site: String,
    pub syscall: u32,
    pub calls: u64,
    /// The number of calls that returned without having slept.
    pub awake: u64,
    /// The number of calls that were followed by a short path and then a chainable call.
    pub short_paths: u64,
    /// The total time of the short paths, in nanoseconds, including the tracer's cost.
    pub short_path_ns: u64,
    /// The number of calls that did not sleep, were followed by a short path, and need not stay
    /// native.
    pub bypassable: u64,
    /// The number of calls that must stay native, for each of [`NATIVE_CAUSES`].
    pub native: [u64; NATIVE_CAUSES.len()],
}

/// A burst of tracing that is under way. The tracepoints are attached while it exists, which slows
/// every system call on the machine.
pub struct Burst {
    _links: [Link; 2],
    started: Instant,
    empty_path_ns: f64,
}

/// The results of one burst.
pub struct Sample {
    pub length: Duration,
    /// The measured time of a path of no instructions, in nanoseconds. It is the cost of leaving
    /// the kernel and entering it again, plus that of the tracer.
    pub empty_path_ns: f64,
    pub records: Vec<Record>,
}

/// The loaded system call probe, which counts only during a [`Burst`].
pub struct SyscallTracer {
    root: Sysroot,
    _forks: Link,
    _marking: Marking,
    skeleton: SyscallsSkel<'static>,
    short_ns: f64,
    bursts: u32,
}

impl SyscallTracer {
    /// Loads the probe, without starting a burst. A path counts as short if it takes less than
    /// `short_ns` longer than an empty one.
    pub fn load(
        root: &Sysroot,
        filter: &Filter,
        chainable: &[Sysno],
        short_ns: f64,
    ) -> Result<Self> {
        super::silence_libbpf();
        // The skeleton borrows this for as long as it lives. Leaking a pointer spares every owner
        // a lifetime; the programs and maps are still released on drop.
        let storage = Box::leak(Box::new_uninit());
        let mut open = SyscallsSkelBuilder::default().open(storage)?;
        filter.preset(root, open.open_object_mut())?;
        let settings = open.maps.rodata_data.as_deref_mut().context("the probe has no settings")?;
        settings.own_pid = std::process::id();
        for call in chainable {
            settings.chainable[call.id() as usize] = true;
        }
        let variables = open.maps.bss_data.as_deref_mut().context("the probe has no variables")?;
        variables.short_limit_ns = short_ns as u64;
        let skeleton = open
            .load()
            .context("the kernel refused the system call probe, which needs Linux 5.17 or later")?;
        let forks = skeleton.progs.sched_process_fork.attach()?;
        let marking = filter.mark(root, MapHandle::try_from(&skeleton.maps.marked)?)?;
        Ok(Self {
            root: root.clone(),
            _forks: forks,
            _marking: marking,
            skeleton,
            short_ns,
            bursts: 0,
        })
    }

    fn variables(&mut self) -> Result<&mut types::bss> {
        self.skeleton.maps.bss_data.as_deref_mut().context("the probe has no variables")
    }

    pub fn begin(&mut self) -> Result<Burst> {
        let programs = &self.skeleton.progs;
        let links = [programs.sys_exit.attach()?, programs.sys_enter.attach()?];
        // Attaching can take a grace period, so counting starts only now.
        self.bursts += 1;
        self.variables()?.burst = self.bursts;
        let started = Instant::now();
        Ok(Burst { _links: links, started, empty_path_ns: self.calibrate()? })
    }

    /// Returns the median time of a path of no instructions, in nanoseconds. Each burst measures it
    /// again, because a machine's speed drifts.
    fn calibrate(&mut self) -> Result<f64> {
        let (samples, before) =
            self.variables().map(|all| (all.own_paths_ns.len(), all.own_calls))?;
        let started = Instant::now();
        // The probe's record of this thread is allocated without waiting, so that may fail at first.
        while self.variables()?.own_calls - before < samples as u64 {
            ensure!(started.elapsed() < CALIBRATION_LIMIT, "the tracepoints saw no calls");
            // The first half warms up, and is overwritten.
            (0..2 * samples).for_each(|_| _ = std::hint::black_box(rustix::process::getppid()));
        }

        let (short_ns, variables) = (self.short_ns, self.variables()?);
        let empty_ns = median(&variables.own_paths_ns.map(|ns| ns as f64)).context("no samples")?;
        variables.short_limit_ns = (empty_ns + short_ns) as u64;
        Ok(empty_ns)
    }

    pub fn end(&mut self, burst: Burst) -> Result<Sample> {
        self.variables()?.burst = 0;
        let (length, empty_path_ns) = (burst.started.elapsed(), burst.empty_path_ns);
        drop(burst);

        let sites = &self.skeleton.maps.sites;
        let mut records = Vec::new();
        for key in sites.keys().collect::<Vec<_>>() {
            let site = sites.lookup(&key, MapFlags::ANY)?.unwrap_or_default();
            records.push(record(&decode(&key)?, &decode(&site)?));
            sites.delete(&key)?;
        }
        Ok(Sample { length, empty_path_ns, records })
    }

    /// Returns the path that the executable had when it was first seen, unless that could not be
    /// recorded.
    pub fn path(&self, file: FileId) -> Result<Option<PathBuf>> {
        let key = [file.address, file.inode].map(u64::to_ne_bytes).concat();
        let Some(bytes) = self.skeleton.maps.paths.lookup(&key, MapFlags::ANY)? else {
            return Ok(None);
        };
        let path: types::file_path = decode(&bytes)?;
        let names = path.names.get(..path.length as usize).filter(|_| path.complete != 0);
        Ok(names.map(|names| {
            let downwards = names.rsplit(|&byte| byte == 0).map(OsStr::from_bytes);
            std::iter::once(OsStr::new("/")).chain(downwards).collect()
        }))
    }

    /// Returns the number of events that the probe or the kernel has dropped.
    pub fn lost(&mut self) -> Result<u64> {
        Ok(self.variables()?.lost
            + super::recursion_misses(&self.root, &self.skeleton.progs.sys_enter)?)
    }
}

fn record(key: &types::site_key, site: &types::site) -> Record {
    let types::site { calls, awake, short_paths, short_path_ns, bypassable, .. } = *site;
    let name = match &*format::from_field(&site.file) {
        _ if site.located == 0 => "(unknown)".into(),
        "" => "(anonymous)".into(),
        file => format!("{file}+{:#x}", site.offset),
    };
    Record {
        executable: FileId { address: key.executable.inode, inode: key.executable.number },
        process: site.process,
        thread: key.thread,
        visible_process: site.visible_process,
        uids: key.uids,
        process_age: Duration::from_nanos(site.process_age_ns),
        site: name,
        syscall: key.syscall,
        calls,
        awake,
        short_paths,
        short_path_ns,
        bypassable,
        native: site.native,
    }
}
