// SPDX-License-Identifier: MIT
//! Tests of `stat`, on workloads that the tests start and on a stored recording.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use assert_cmd::Command;
use predicates::str::contains;
use serde_json::Value;

use crate::probing::can_trace;
use crate::sandbox::{CONTEND, Sandbox};
use crate::{BINARY, RECORDING, compile, in_checkout, reserve_cpus, skip};

fn stdout(command: &mut Command) -> String {
    String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap()
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Writes the stored recording to the file `r`, with a lock name that would break out of a label or
/// a cell.
pub fn write_hostile_recording(sandbox: &Sandbox) {
    let text = fs::read_to_string(in_checkout(RECORDING)).unwrap();
    sandbox.write("r", text.replace("files_struct.file_lock", r#"=1+1\"} 9\n<script>\\\u001b[2J"#));
}

#[test]
fn a_programs_waits_and_batches_add_up() {
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let mut program = sandbox.start("run --policy tclock --", &*CONTEND);
    sandbox.status_when(|status| status["locks"][0]["combined"].as_u64() > Some(1000));
    let words = format!("stat --pid {} --interval 0.2 -n 3 --json --record r", program.id());
    let live = stdout(&mut sandbox.locktune(&words));
    drop(program.stdin.take());
    program.wait().unwrap();
    assert_eq!(stdout(&mut sandbox.locktune("stat --replay r --json")), live);

    let periods = lines(&live);
    let total = |count: &dyn Fn(&Value) -> f64| -> f64 {
        let locks = periods.iter().flat_map(|period| period["locks"].as_array().unwrap());
        locks.filter(|lock| lock["id"]["name"] == "hot_lock").map(count).sum()
    };
    let number = |value: &Value| value.as_f64().unwrap();
    let waits = total(&|lock| number(&lock["waits"]["count"]));
    let in_buckets =
        total(&|lock| lock["waits"]["histogram"].as_object().unwrap().values().map(number).sum());
    assert!((0.8..1.25).contains(&(in_buckets / waits)), "{in_buckets} of {waits}");

    // Each batch is within its bucket, give or take those that ended during a reading.
    let bound = |sizes: [f64; 7]| {
        total(&|lock| {
            (0..7).map(|bucket| sizes[bucket] * number(&lock["queue"]["batches"][bucket])).sum()
        })
    };
    let least = bound([1.0, 2.0, 3.0, 5.0, 9.0, 17.0, 33.0]) - 200.0;
    let most = bound([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0]) + 200.0;
    assert!((least..most).contains(&total(&|lock| number(&lock["queue"]["combined"]))));
}

#[test]
fn a_programs_wait_time_is_what_its_holders_imply() {
    // 60 holds of over 1 ms follow one another, and through most of them two threads wait.
    let sandbox = Sandbox::new();
    let script = format!(
        "$LOCKTUNE stat --pid $$ --interval 0.05 --format csv >out & until [ -s out ]; do sleep 0.01; done; \
         {} sleep; lines=$(grep -c watched out); \
         until [ $(grep -c watched out) -gt $((lines + 1)) ]; do sleep 0.01; done; kill $!; wait $!",
        CONTEND.display()
    );
    let _cpus = reserve_cpus();
    sandbox.locktune("run -- sh -c").arg(script).assert().success();
    let text = fs::read_to_string(sandbox.path("out")).unwrap();
    let sum = |of: &str| -> f64 {
        let rows = text.lines().filter(|row| row.contains(of));
        rows.map(|row| row.rsplit_once(',').unwrap().1.parse::<f64>().unwrap()).sum()
    };
    let waited_s = sum(",lock_wait_seconds,user,slow_lock,");
    assert!((0.04..3.0 * sum(",watched_seconds,")).contains(&waited_s), "{text}");
}

#[test]
fn kernel_waits_have_call_sites_and_shootdowns_a_sender() {
    if !can_trace() {
        return;
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let churn = compile(&in_checkout("tests/workloads/churn.c"), "=churn", &[]);
    let mut load =
        sandbox.command(churn).args(["mmap", "4", "30"]).stdout(Stdio::null()).spawn().unwrap();
    let words = format!("stat --pid {} --interval 0.3 -n 2 --json", load.id());
    let found = stdout(&mut sandbox.locktune(&words));
    load.kill().unwrap();
    load.wait().unwrap();

    let period = &lines(&found)[1];
    let mut locks = period["locks"].as_array().unwrap().iter();
    let lock = locks.find(|lock| lock["id"]["name"] == "mm_struct.mmap_lock").expect(&found);
    assert!(!lock["waits"]["sites"].as_object().unwrap().is_empty());
    let sender = &period["senders"][0];
    assert_eq!((&sender["pid"], &sender["process"]), (&load.id().into(), &"=churn".into()));
    assert!(period["bypass"].is_null() && period["unavailable"]["bypass"].is_string());
}

#[test]
fn names_stay_text_and_promtool_accepts_both_dialects() {
    let sandbox = Sandbox::new();
    write_hostile_recording(&sandbox);
    assert!(!stdout(&mut sandbox.locktune("stat --replay r")).contains('\x1b'));
    let csv = stdout(&mut sandbox.locktune("stat --replay r --format CSV"));
    assert!(csv.contains(r#","'=1+1""} 9\n<script>"#) && !csv.contains('\x1b'));

    let Ok(promtool) = which::which("promtool") else { return skip("there is no promtool") };
    let promtool = |words: &str| {
        let mut command = Command::from_std(sandbox.command(&promtool));
        command.args(words.split(' '));
        command
    };
    let open =
        stdout(&mut sandbox.locktune("stat --replay r --textfile m.prom --format openmetrics"));
    let classic = fs::read_to_string(sandbox.path("m.prom")).unwrap();
    assert!(classic.contains("<script>") && classic.contains("locktune_lock_combined_total"));
    promtool("check metrics").write_stdin(&*classic).assert().success();
    promtool("check metrics").write_stdin(classic.replace("\\\"", "\"")).assert().failure();

    // promtool's only reader of OpenMetrics needs a timestamp on each sample.
    let stamp =
        |line: &str| format!("{line}{}\n", if line.starts_with('#') { "" } else { " 1800000000" });
    let stamped: String = open.lines().map(stamp).collect();
    for (text, is_valid) in [(stamped.replace("# EOF\n", ""), false), (stamped, true)] {
        sandbox.write("open", text);
        let output = promtool("tsdb create-blocks-from openmetrics open blocks").output().unwrap();
        assert_eq!(output.status.success(), is_valid, "{output:?}");
    }
}

#[test]
fn the_listener_is_on_loopback_and_speaks_what_is_asked_for() {
    let sandbox = Sandbox::new();
    let mut stat = sandbox.command(BINARY);
    stat.args(["stat", "--listen", "0", "--interval", "0.05", "-n", "600", "--json", "--pid"]);
    let piped =
        stat.arg(std::process::id().to_string()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut stat = piped.spawn().unwrap();
    let first_line = |from: &mut dyn Read| BufReader::new(from).lines().next().unwrap().unwrap();
    let said = first_line(stat.stderr.as_mut().unwrap());
    let port = said.strip_prefix("Serving http://127.0.0.1:").unwrap().trim_end_matches("/metrics");
    first_line(stat.stdout.as_mut().unwrap());

    let address = format!("127.0.0.1:{port}");
    let ask = |request: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(stream, "{request}\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let classic = ask("GET /metrics HTTP/1.0");
    assert!(
        classic.contains("version=0.0.4")
            && classic.contains("# TYPE locktune_watched_seconds_total")
    );
    let open = ask("GET /metrics HTTP/1.0\r\nAccept: application/openmetrics-text;version=1.0.0");
    assert!(
        open.contains("Content-Type: application/openmetrics-text") && open.ends_with("# EOF\n")
    );
    assert!(ask("GET / HTTP/1.0").contains(" 404 "));
    let again = format!("stat --listen {port} --pid {}", std::process::id());
    sandbox.locktune(&again).assert().code(1).stderr(contains("cannot listen"));

    // `stat` ends when its stdout loses its reader.
    drop(stat.stdout.take());
    assert!(stat.wait().unwrap().success());
}

#[test]
fn the_stored_recording_opens_whole() {
    let stored = lines(&fs::read_to_string(in_checkout(RECORDING)).unwrap());
    let mut replay = Sandbox::new().locktune("stat --json --replay");
    let mut read = lines(&stdout(replay.current_dir("/").arg(in_checkout(RECORDING))));
    for period in &mut read {
        period
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["schema_version", "time", "origin"].contains(&&**key));
    }
    assert!(read.len() > 5 && read.iter().eq(stored.iter().filter_map(|line| line.get("sample"))));
}
