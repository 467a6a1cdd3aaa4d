// SPDX-License-Identifier: MIT
//! Runs the programs in `tests/workloads/planted/`, and attaches `probe` to them.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use assert_cmd::assert::OutputAssertExt;
use locktune_core::attribution::Parties;
use locktune_core::findings::culprit;
use locktune_core::profile::{Finding, Lock, Profile};
use locktune_system::files;

use crate::sandbox::Sandbox;
use crate::{BINARY, in_checkout};

/// How long a program's contention lasts, as its argument.
pub const SECONDS: &str = "0.7";

pub static PLANTED: LazyLock<PathBuf> =
    LazyLock::new(|| build("cc -O2 -g -pthread -Wall -Wextra -Werror", "planted.c", "planted"));
pub static TABLES: LazyLock<PathBuf> =
    LazyLock::new(|| build("c++ -O2 -g -pthread -Wall -Werror", "tables.cc", "tables"));

pub fn source(name: &str) -> PathBuf {
    in_checkout("tests/workloads/planted").join(name)
}

/// Builds one of the programs with a compiler's command line, and returns its path.
pub fn build(compiler: &str, file: &str, name: &str) -> PathBuf {
    let (mut words, output) =
        (compiler.split(' '), PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(source(file)).arg("-o").arg(&output).assert().success();
    output
}

/// A child process that is killed when the test ends, however that is.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A program that has started, and waits for a line before it begins to contend.
pub struct Ready {
    process: Running,
    output: BufReader<ChildStdout>,
}

impl Ready {
    /// Returns `None` if the program ends without getting ready.
    pub fn try_start(command: &mut Command) -> Option<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut ready = Self { process: Running(child), output };
        (ready.line() == "ready").then_some(ready)
    }

    pub fn start(command: &mut Command) -> Self {
        Self::try_start(command).expect("the program gets ready")
    }

    pub fn pid(&self) -> String {
        self.process.0.id().to_string()
    }

    fn line(&mut self) -> String {
        (&mut self.output).lines().next().map(Result::unwrap).unwrap_or_default()
    }

    pub fn begin(&mut self) {
        writeln!(self.process.0.stdin.as_ref().unwrap()).unwrap();
    }

    /// Waits for the end, and returns the nanoseconds that the program says its threads waited.
    pub fn finish(&mut self) -> u64 {
        self.line().parse().unwrap()
    }
}

/// Makes the command for a scene of `planted.c`.
pub fn scene(sandbox: &Sandbox, name: &str, threads: u32) -> Command {
    let mut command = sandbox.command(&*PLANTED);
    command.args([name, &threads.to_string(), SECONDS]);
    command
}

/// Runs `meanwhile` with `probe` attached by these arguments, and returns the profile.
pub fn watch(sandbox: &Sandbox, arguments: &[&str], meanwhile: impl FnOnce()) -> Profile {
    let mut probe = sandbox.command(BINARY);
    probe
        .args(["probe", "--only", "locks,tlb", "--duration", "60", "-o", "profile.json"])
        .args(arguments);
    let mut probe = Running(probe.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(probe.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("watching")), "probe has ended");
    meanwhile();
    // The watch may have ended with the program, and a signal would then end locktune.
    let started = std::time::Instant::now();
    while arguments.contains(&"--pid")
        && probe.0.try_wait().unwrap().is_none()
        && started.elapsed().as_secs() < 30
    {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    if probe.0.try_wait().unwrap().is_none() {
        let pid = rustix::process::Pid::from_child(&probe.0);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }
    assert!(probe.0.wait().unwrap().success(), "{:?}", Vec::from_iter(said));
    files::read_profile(&sandbox.path("profile.json")).unwrap()
}

/// Attaches to a program that is running already. Returns the profile, and the nanoseconds of
/// waiting that the program measured for itself.
pub fn attach(sandbox: &Sandbox, mut program: Ready) -> (Profile, u64) {
    let mut waited_ns = 0;
    let profile = watch(sandbox, &["--pid", &program.pid()], || {
        program.begin();
        waited_ns = program.finish();
    });
    (profile, waited_ns)
}

/// Returns the first finding, with its lock.
#[track_caller]
pub fn first(profile: &Profile) -> (&Finding, &Lock) {
    let (finding, lock) =
        (profile.findings.as_ref().unwrap().first(), &profile.locks.as_ref().unwrap()[0]);
    (finding.unwrap_or_else(|| panic!("no finding; the first lock is {lock:#?}")), lock)
}

/// Returns the function that has the most of a side's time.
pub fn busiest(parties: &Parties) -> &str {
    parties.grouped(culprit).first().map_or("nobody", |it| it.0)
}
