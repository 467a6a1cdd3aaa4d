// SPDX-License-Identifier: MIT
//! Tests of commands whose clients misbehave, whose output goes away, or whose input is far too
//! large.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::process::{Child, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::Duration;

use predicates::str::contains;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use rustix::pty::{self, OpenptFlags};

use crate::sandbox::Sandbox;
use crate::{BINARY, RECORDING, in_checkout};

/// A timeout that is long enough that only a hang reaches it.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A process that is killed when the test ends.
struct Running(Child);

impl Running {
    #[track_caller]
    fn ends(&mut self) -> ExitStatus {
        eventually(|| self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let pause = Duration::from_millis(20);
    let mut looks = 0..TIMEOUT.as_millis() / pause.as_millis();
    looks.find_map(|_| look().or_else(|| (sleep(pause), None).1)).expect("it never happened")
}

struct Exporter {
    stat: Running,
    address: String,
}

impl Exporter {
    fn start(sandbox: &Sandbox, descriptors: u32, options: &str) -> Self {
        let script = format!(
            "ulimit -n {descriptors}; exec $LOCKTUNE stat --listen 0 --pid $$ --interval 0.05 {options}"
        );
        let mut shell = sandbox.command("sh");
        let mut stat = Running(shell.args(["-c", &script]).stderr(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(stat.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        let address = said.strip_prefix("Serving http://").expect(&said);
        Self { stat, address: address.trim_end_matches("/metrics").into() }
    }

    fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        // The server may close the connection before it has read everything.
        let _ = stream.write_all(text.as_bytes());
        stream
    }

    fn scrape(&self) -> TcpStream {
        self.send("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
    }

    /// Waits for two scrapes that differ, so samples are still being taken.
    #[track_caller]
    fn is_serving(&self) {
        let metrics = || answer(self.scrape()).split_once("\r\n\r\n").unwrap().1.to_owned();
        let first = metrics();
        eventually(|| Some(metrics()).filter(|later| *later != first));
    }
}

fn answer(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn the_listener_outlasts_huge_slow_and_idle_requests() {
    let sandbox = Sandbox::new();
    // The file cannot be written if the clients have taken every descriptor.
    let exporter = Exporter::start(&sandbox, 128, "--textfile metrics");
    let upload = |length: u64| {
        exporter.send(&format!("POST /metrics HTTP/1.1\r\nContent-Length: {length}\r\n\r\nx"))
    };
    let mut held = Vec::from([1 << 62, 100_000, 100_000, 100_000, 100_000, 100_000].map(upload));
    held.push(exporter.send(&format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(1 << 20))));
    exporter.is_serving();

    held.extend((0..600).map(|n| exporter.send(["", "GET /met"][n % 2])));
    exporter.is_serving();
    // Even the newest of them, which nothing has displaced, is closed in the end.
    assert!(!answer(held.pop().unwrap()).contains("200 OK"));
    exporter.is_serving();
}

#[test]
fn the_listener_keeps_its_port_while_it_has_no_descriptors() {
    let sandbox = Sandbox::new();
    let exporter = Exporter::start(&sandbox, 128, "");
    let set_limit = |descriptors| {
        let limit = Rlimit { current: Some(descriptors), maximum: Some(128) };
        prlimit(Some(Pid::from_child(&exporter.stat.0)), Resource::Nofile, limit).unwrap();
    };
    set_limit(3);
    let mut waiting = exporter.scrape();
    waiting.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert!(waiting.read(&mut [0]).is_err());
    set_limit(128);
    waiting.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert!(answer(waiting).starts_with("HTTP/1.1 200 OK"));
    exporter.is_serving();
}

/// Opens a pseudo-terminal, and returns the window's end and the program's end.
fn terminal() -> (File, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let window = pty::openpt(flags).unwrap();
    pty::unlockpt(&window).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&window, flags).unwrap();
    (window.into(), terminal)
}

fn start_on(sandbox: &Sandbox, words: &str, output: &OwnedFd) -> Running {
    let end = || output.try_clone().unwrap();
    let mut command = sandbox.command("sh");
    Running(command.args(["-c", words]).stdin(end()).stdout(end()).stderr(end()).spawn().unwrap())
}

#[test]
fn watching_ends_cleanly_with_its_terminal_and_leaves_a_whole_recording() {
    let live = "--pid $$ --interval 0.05 --record r";
    for script in [
        format!("exec $LOCKTUNE top {live}"),
        // As the leader of the terminal's session, it is also sent a SIGHUP.
        format!("exec setsid --ctty $LOCKTUNE top {live}"),
        format!("exec $LOCKTUNE stat {live}"),
        // A replay at its end draws nothing, so no write fails.
        format!(
            "cp {} r; exec $LOCKTUNE top --replay r --speed 16384",
            in_checkout(RECORDING).display()
        ),
    ] {
        let (sandbox, (mut window, terminal)) = (Sandbox::new(), terminal());
        let mut command = start_on(&sandbox, &script, &terminal);
        window.read_exact(&mut [0]).unwrap();
        eventually(|| fs::read_to_string(sandbox.path("r")).unwrap().find("\"sample\""));
        sleep(Duration::from_millis(200));
        drop(window);
        assert_eq!(command.ends().code(), Some(0), "{script}");
        sandbox.locktune("stat --replay r").assert().success().stderr("");
    }
}

#[test]
fn no_command_crashes_when_its_output_has_gone() {
    let sandbox = Sandbox::new();
    fs::copy(in_checkout("profiles/measured/epyc-2-vcpu.json"), sandbox.path("profile")).unwrap();
    fs::copy(in_checkout(RECORDING), sandbox.path("r")).unwrap();
    let (gone_terminal, broken_pipe) = (terminal().1, OwnedFd::from(std::io::pipe().unwrap().1));
    for (words, status) in [
        ("--help", 0),
        ("frobnicate", 2),
        ("topology", 0),
        ("status", 0),
        ("completions bash", 0),
        ("order profile --solver builtin", 0),
        ("plan profile", 0),
        ("plan missing", 1),
        ("report r", 0),
        ("stat --replay r", 0),
        ("probe --only latency --latency-budget 0.05 -o made && test -s made", 0),
    ] {
        for (output, closing) in
            [(&gone_terminal, ""), (&broken_pipe, ""), (&broken_pipe, ">&- 2>&-")]
        {
            let script = format!("exec {closing}; LOCKTUNE_PYTHON=/none $LOCKTUNE {words}");
            assert_eq!(start_on(&sandbox, &script, output).ends().code(), Some(status), "{script}");
        }
    }
    // Output that was wanted and is lost is still an error.
    let full = OwnedFd::from(File::create("/dev/full").unwrap());
    assert_eq!(start_on(&sandbox, "$LOCKTUNE topology", &full).ends().code(), Some(1));
}

#[test]
fn oversized_files_are_refused_in_little_memory() {
    const SIZE: usize = 15 << 20;
    let sandbox = Sandbox::new();
    let filled = |start: &str, item: &str| start.to_owned() + &item.repeat(SIZE / item.len());
    let header = fs::read_to_string(in_checkout(RECORDING)).unwrap();
    let sample = header.lines().next().unwrap().to_owned()
        + "\n{\"sample\":{\"end_s\":1,\"seconds\":1,\"locks\":[],\"bypass\":{\"processes\":[";
    let (plan, profile) =
        ("schema_version = 1\n", r#"{"schema_version":1,"latency":{"matrix_ns":["#);
    for (command, text, cause) in [
        ("order", filled("", "1,"), "limit of 4 MiB"),
        ("order", filled("", &("1,".repeat(8000) + "\n")), "8000 columns but"),
        ("order", filled("", &("1,".repeat(1000) + "\n")), "rows but fewer columns"),
        ("order", filled("", "1\n"), "limit of 8192 CPUs"),
        ("plan", filled(&format!("{profile}["), "1,") + "1]]}}", "limit of 8192 values"),
        ("plan", filled(profile, "[1],") + "[1]]}}", "limit of 8192 values"),
        ("report", filled(&format!("{plan}order = ["), "1,\n") + "]", "TOML tokens"),
        ("report", filled(plan, "[[lock]]\n"), "limit is 10000"),
        (
            "report",
            filled(plan, &format!("[[lock]]\n{}b=1\n", "a.".repeat(60).repeat(20))),
            "line 3",
        ),
        ("stat --replay", filled(&sample, "{},") + "{}]}}}\n", "no whole sample"),
    ] {
        sandbox.write("file", text);
        let script = format!("ulimit -d {}; exec {BINARY} {command} file", 100 << 10);
        let mut shell = assert_cmd::Command::from_std(sandbox.command("sh"));
        shell.args(["-c", &script]).assert().code(1).stderr(contains(cause));
    }
}
