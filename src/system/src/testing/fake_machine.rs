// SPDX-License-Identifier: MIT
//! A fake machine in a temporary folder, whose fake kernel maintains the modules' files as the real
//! modules do.
//!
//! It has four CPUs, Debian's 6.12 and both modules built. Every change to it is one action of its
//! [`Control`], and any action can be made to fail, or to end the caller as SIGKILL would.

use std::fs;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, ensure};
use locktune_core::profile::Origin;
use locktune_fixtures::{AUDITED, folder_with, process_status};
use rustix::io::Errno;
use rustix::process::Pid;
use tempfile::TempDir;

use crate::components::bypass::coverage::Planned;
use crate::machine::control::{Control, Daemon};
use crate::machine::kernel::Hypervisor;
use crate::machine::{Machine, Sysroot};
use crate::modules;
use crate::modules::module::Module;

const RELEASE: &str = "6.12.1-test";
/// The base of the fake daemons' pids. It is above any pid that the test process can have.
const FIRST_PID: u32 = 5_000_000;

/// A fault that is injected in place of an action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The action returns an error.
    Failure,
    /// The caller unwinds without taking any further action.
    Kill,
}

/// What the fake kernel remembers besides its files.
#[derive(Default)]
pub struct Memory {
    /// The actions so far, including those that a fault replaced.
    pub actions: Vec<String>,
    /// The faults to inject, each with the index of the action that it replaces.
    pub faults: Vec<(usize, Fault)>,
    /// The pid and the input of the latest guard.
    pub guard: Option<(u32, String)>,
    /// The lock module's lease, in seconds, or 0 if there is none.
    pub lease_s: u64,
    pub uptime: Duration,
    daemons: u32,
}

struct FakeKernel {
    root: Sysroot,
    memory: Mutex<Memory>,
}

pub struct FakeMachine {
    machine: Machine,
    kernel: Arc<FakeKernel>,
    _folder: TempDir,
}

impl Deref for FakeMachine {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl FakeMachine {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// Creates the default fake machine, with these files added or replaced.
    pub fn with(changes: &[(&str, &str)]) -> Self {
        let status = process_status(std::process::id(), "");
        let usual = [
            ("proc/sys/kernel/osrelease", RELEASE),
            ("proc/sys/kernel/version", AUDITED),
            ("proc/sys/kernel/ftrace_enabled", "1"),
            ("proc/sys/kernel/random/boot_id", "first"),
            ("proc/self/status", &status),
            ("proc/modules", ""),
            ("proc/uptime", "0 0"),
            ("sys/devices/system/cpu/online", "0-3"),
            ("sys/devices/system/cpu/present", "0-3"),
        ];
        let folder = folder_with(&[&usual, changes].concat());
        let root = Sysroot::new(folder.path());
        let kernel = Arc::new(FakeKernel { root: root.clone(), memory: Mutex::default() });
        kernel.add_process(std::process::id());
        for module in Module::ALL {
            let built = format!("cache/modules/{RELEASE}-{}", modules::fingerprint());
            kernel.write(format!("{built}/{}", module.file_name()), "");
        }

        let machine = Machine {
            state: None,
            hypervisor: Hypervisor::None,
            clock_origin: Origin::Measured,
            cache: root.path("cache"),
            segments: root.path("dev/shm"),
            control: kernel.clone(),
            root,
        };
        Self { machine, kernel, _folder: folder }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.kernel.memory()
    }

    /// Writes a file directly, without recording an action.
    pub fn write(&self, file: &str, text: &str) {
        self.kernel.write(file, text);
    }

    pub fn end_process(&self, pid: u32) {
        self.kernel.remove(format!("proc/{pid}"));
    }

    /// Simulates a reboot: the modules are unloaded and the boot id changes, but files on disk
    /// remain.
    pub fn reboot(&self) {
        Module::ALL.iter().for_each(|module| self.kernel.remove_module(module.name()));
        self.write("proc/sys/kernel/random/boot_id", &(self.boot_id().unwrap() + " again"));
    }
}

impl FakeKernel {
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap()
    }

    fn write(&self, file: impl AsRef<Path>, text: &str) {
        let path = self.root.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn remove(&self, folder: String) {
        let _ = fs::remove_dir_all(self.root.path(folder));
    }

    fn remove_module(&self, name: &str) {
        self.remove(format!("sys/module/{name}"));
        self.remove(format!("proc/{name}"));
    }

    fn add_process(&self, pid: u32) {
        self.write(format!("proc/{pid}/status"), &process_status(pid, ""));
        self.write(format!("proc/{pid}/stat"), &format!("{pid} (test) S{}", " 1".repeat(49)));
    }

    /// Records an action, and injects the fault that is due in its place, if there is one.
    fn begin(&self, action: String) -> io::Result<()> {
        let mut memory = self.memory();
        let due = memory.faults.iter().find(|(index, _)| *index == memory.actions.len()).copied();
        memory.actions.push(action);
        drop(memory);
        match due {
            None => Ok(()),
            Some((_, Fault::Failure)) => Err(Errno::NOMEM.into()),
            Some((_, Fault::Kill)) => std::panic::resume_unwind(Box::new(Fault::Kill)),
        }
    }

    /// Writes the bypass module's counters, with `clients` as its first lines.
    fn show_bypass(&self, clients: &str) {
        let counts = "total hits=0 misses=0 chains=0 exits=fault:0 calls=0 native=audit:0\n\
                      cache used=0 size=1 loads=0 drops=0\n";
        self.write(Module::Bypass.proc_file("stats"), &format!("{clients}{counts}"));
    }
}

impl Control for FakeKernel {
    fn load_module(&self, file: &Path) -> Result<()> {
        let module = Module::named(file.file_stem().unwrap().to_str().unwrap()).unwrap();
        self.begin(format!("load {}", module.name()))?;
        ensure!(!module.is_loaded(&self.root), Errno::EXIST);
        self.write(format!("sys/module/{}/initstate", module.name()), "live");
        match module {
            Module::Locks => {
                ["config", "stats", "pairs"]
                    .iter()
                    .for_each(|it| self.write(module.proc_file(it), ""));
            }
            Module::Bypass => self.show_bypass(""),
        }
        Ok(())
    }

    fn unload_module(&self, name: &str) -> Result<()> {
        self.begin(format!("unload {name}"))?;
        self.remove_module(name);
        Ok(())
    }

    fn write_setting(&self, file: &Path, text: &str) -> io::Result<usize> {
        self.begin(format!("write {text:?} to {}", file.file_name().unwrap().display()))?;
        file.metadata()?;
        let is_config = file.ends_with(Module::Locks.proc_file("config"));
        match text.strip_prefix("lease ") {
            Some(seconds) if is_config => self.memory().lease_s = seconds.parse().unwrap(),
            _ => self.write(file, if is_config && text == "off" { "" } else { text }),
        }
        Ok(text.len())
    }

    fn start_daemon(&self, daemon: Daemon) -> Result<u32> {
        self.begin(format!("start {}", daemon.command))?;
        let mut memory = self.memory();
        memory.daemons += 1;
        let pid = FIRST_PID + memory.daemons;
        self.add_process(pid);

        if let Some(mut input) = daemon.input {
            input.read_to_string(&mut memory.guard.insert((pid, String::new())).1)?;
            return Ok(pid);
        }
        ensure!(Module::Bypass.is_loaded(&self.root), "the service found no module");
        let mut clients = format!("service pid={pid}\n");
        for (index, argument) in daemon.arguments.iter().enumerate() {
            let path = argument.parse::<Planned>()?.path;
            clients += &format!("executable index={index} users=0 path={}\n", path.display());
        }
        self.show_bypass(&clients);
        Ok(pid)
    }

    fn kill(&self, pid: Pid, _: &dyn Fn() -> Result<bool>) -> Result<Option<OwnedFd>> {
        self.begin("kill the service".into())?;
        self.remove(format!("proc/{}", pid.as_raw_nonzero()));
        self.show_bypass("");
        Ok(None)
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        self.begin(format!("systemctl {}", arguments.join(" ")))?;
        Ok(String::new())
    }

    fn sleep(&self, time: Duration) {
        let mut memory = self.memory();
        memory.uptime += time;
        assert!(memory.uptime.as_secs() < 600, "it would wait for ever");
        self.write("proc/uptime", &format!("{} 0", memory.uptime.as_secs_f64()));
    }
}
