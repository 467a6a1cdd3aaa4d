// SPDX-License-Identifier: MIT
//! Tests of `top` in a terminal. It watches only processes that the test has started.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{CONTEND, Sandbox};
use crate::terminal::Terminal;
use crate::{RECORDING, in_checkout, reserve_cpus};

#[test]
fn a_lock_is_found_switched_compared_and_replayed() {
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let mut program = sandbox.start("run --", &*CONTEND);
    sandbox.write(
        "plan.toml",
        "schema_version = 1\n[[lock]]\nscope = 'user'\nname = 'hot_lock'\npolicy = 'tclock'\nreason = 'a hunch'",
    );
    let top =
        format!("$LOCKTUNE top --pid {} --interval 0.1 --plan plan.toml --record r", program.id());
    let terminal = Terminal::open(&sandbox, &top);
    terminal.shows(r"hot_lock +\d+ +stock +(0\.[1-9]|[12]\.)");
    terminal.type_in("/hot_\r\r");
    terminal.shows(r"(?s)The plan chose tclock: a hunch.*\d+\.\d µs +\S+ +\S+% ▇");

    terminal.type_in("sjjjj\rn");
    terminal.type_in("sjjjjj\r");
    terminal.shows(r"Switch hot_lock \(\d+\) to cst\?");
    assert_eq!(sandbox.status()["locks"][0]["planned_policy"], "stock");
    terminal.type_in("y");
    sandbox.status_when(|status| status["locks"][0]["policy"] == "cst");
    terminal.type_in("7");
    terminal.shows(r"(?s)hot_lock \(user mutex\): stock → cst.*tasks waiting +\d\.\d\d +\d\.\d\d");
    terminal.type_in("q");
    terminal.is_given_back(0);
    drop((terminal, program.stdin.take()));
    assert!(program.wait().unwrap().success());

    let replay = Sandbox::new();
    let top = format!("$LOCKTUNE top --replay {} --speed 64", sandbox.path("r").display());
    let terminal = Terminal::open(&replay, &top);
    terminal.shows("END");
    terminal.type_in("7");
    // The two marks come in either order: a sample may fall between the baseline and the switch.
    terminal.shows(r"(?s)Before \(.*Changes;.*hot_lock \(\d+\): stock → cst");
    terminal.shows(r"(?s)Changes;.*\d baseline");
}

#[test]
fn a_replay_follows_the_mouse_and_any_size() {
    let sandbox = Sandbox::new();
    let top = format!(
        "NO_COLOR=1 $LOCKTUNE top --speed 0.125 --replay {}",
        in_checkout(RECORDING).display()
    );
    let terminal = Terminal::open(&sandbox, &top);
    terminal.shows("replay 0.125x");
    let click =
        |column, row| terminal.type_in(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"));
    click(71, 22);
    terminal.shows("END");
    click(36, 1);
    terminal.shows("Core latency");
    assert!(!terminal.tmux(&["capture-pane", "-pe"]).contains(";5;"));

    for (width, height, shown) in [("1", "1", "^…"), ("40", "5", "Too small"), ("200", "60", "● ")]
    {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        terminal.shows(shown);
    }
    terminal.type_in("\x03");
    terminal.is_given_back(0);
}

#[test]
fn the_terminal_is_given_back_after_any_signal() {
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        let sandbox = Sandbox::new();
        let top = format!(
            "sh -c 'echo $$ >pid; exec $LOCKTUNE top --replay {}'",
            in_checkout(RECORDING).display()
        );
        let terminal = Terminal::open(&sandbox, &top);
        terminal.shows("Overview");
        let pid = fs::read_to_string(sandbox.path("pid")).unwrap().trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
        terminal.is_given_back(0);
    }
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_screen() {
    let sandbox = Sandbox::new();
    // The limit leaves room for a first sample that has stacks in it.
    let top = "(ulimit -f 64; exec $LOCKTUNE top --pid $$ --interval 0.02 --record r)";
    let terminal = Terminal::open(&sandbox, top);
    terminal.shows("The recording has stopped");
    terminal.type_in("x6");
    terminal.shows("(?s)Shootdowns, whole machine.*REC STOPPED");
    terminal.type_in("q");
    assert!(terminal.is_given_back(1).contains("the recording is cut short"));

    let lines = fs::read_to_string(sandbox.path("r")).unwrap().matches('\n').count();
    let read = sandbox.locktune("stat --replay r --json").assert().success();
    assert!(read.get_output().stdout.iter().filter(|&&byte| byte == b'\n').count() >= lines - 1);
    sandbox.locktune(&format!("stat --pid {} --record r", std::process::id())).assert().code(1);
    assert_eq!(fs::metadata(sandbox.path("r")).unwrap().len(), 32_768);
}

#[test]
fn the_overview_shows_the_machine_the_busiest_process_and_the_loads_metric() {
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let mut program = sandbox.start("run --policy ron --", &*CONTEND);
    sandbox.write("rate", "served: 2000 a second");
    let metric = r"--metric 'cat rate' --score 'served: (\d+)'";
    let top = format!("$LOCKTUNE top --pid {} --interval 0.2 {metric}", program.id());
    let terminal = Terminal::open(&sandbox, &top);
    let screen = terminal
        .shows(r"(?s)CPU \d+% of \d.*Busiest: contend \d+%.*load's metric.*Handover cost.*2\.0k");
    assert!(!screen.contains("Bypass cache") && !screen.contains("Combiner batches"), "{screen}");

    terminal.type_in("b");
    terminal.shows("The baseline is set");
    sandbox.write("rate", "served: 3000 a second");
    terminal.type_in("7");
    terminal.shows(r"Overall: the load's metric \+[45]\d%");
    terminal.type_in("4");
    terminal.shows(r"hot_lock +ron +[\d.]+ .s");
    drop((terminal, program.stdin.take()));
    assert!(program.wait().unwrap().success());
}
