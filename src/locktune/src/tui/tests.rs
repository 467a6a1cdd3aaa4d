// SPDX-License-Identifier: MIT
//! Tests of the screen as a user meets it: keys go in, and text comes out.

use locktune_core::attribution::{HolderState, Holds, Parties, Party};
use locktune_core::cpu::CpuId;
use locktune_core::lock::Scope;
use locktune_core::policy::Policy;
use locktune_core::policy::mode::{Adaptation, Mode, Reason};
use locktune_core::sample::{Metadata, Period};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::style::Color;

use super::chrome::{self, MIN_HEIGHT, MIN_WIDTH};
use super::feed::{Feed, Replay};
use super::input;
use super::screen::{Request, Screen};
use super::theme::Theme;
use crate::monitor::examples::{self, bare, busy};
use crate::monitor::recording::{Recorder, Recording};

const PLAIN: Theme = Theme { has_colour: false };
/// Key sequences that together open every view and dialog.
const TOUR: [&str; 13] =
    ["1", "2", "3", "4", "5", "6", "7", "2\n", "2j\n", "?", "2/evil", "2s", "2sj\n"];

fn watching(metadata: Metadata, periods: impl IntoIterator<Item = Period>) -> Screen {
    let mut screen = Screen::new(metadata, PLAIN);
    feed(&mut screen, periods);
    screen
}

fn feed(screen: &mut Screen, periods: impl IntoIterator<Item = Period>) {
    for period in periods {
        screen.timeline.push(&period);
        screen.receive(period);
    }
}

/// Makes a screen on which every component is at work, and where the hottest lock's waits are a
/// quarter as long after a change.
fn loaded() -> Screen {
    let mut screen = watching(examples::metadata(), (1..=8).map(busy));
    press(&mut screen, "b");
    let improved = |second| {
        let mut period = busy(second);
        let waits = period.locks[0].waits.as_mut().unwrap();
        waits.total_ns /= 4;
        waits.sites.values_mut().for_each(|site| site.total_ns /= 4);
        period.marks.extend((second == 9).then(|| "files_struct.file_lock: stock → ron".into()));
        period
    };
    feed(&mut screen, (9..=24).map(improved));
    screen
}

/// Types `keys`, and returns the requests that they cause. A newline is Enter, and an escape is
/// Esc.
fn press(screen: &mut Screen, keys: &str) -> Vec<Request> {
    let code = |key| match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        _ => KeyCode::Char(key),
    };
    let send = |key| {
        input::action(&Event::Key(code(key).into()), screen).and_then(|action| screen.act(action))
    };
    keys.chars().filter_map(send).collect()
}

fn terminal(screen: &mut Screen, width: u16, height: u16) -> Terminal<TestBackend> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| chrome::draw(frame, screen)).unwrap();
    terminal
}

fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
    terminal(screen, width, height).backend().to_string()
}

fn click(screen: &mut Screen, text: &str) -> Option<Request> {
    let shown = drawn(screen, 80, 24);
    let find =
        |(line, row): (&str, u16)| Some((line[1..line.find(text)?].chars().count() as u16, row));
    let (column, row) = shown.lines().zip(0..).find_map(find).expect(&shown);
    let (kind, modifiers) = (MouseEventKind::Down(MouseButton::Left), KeyModifiers::NONE);
    screen.act(input::action(&Event::Mouse(MouseEvent { kind, column, row, modifiers }), screen)?)
}

fn tour(make: impl Fn() -> Screen, stops: &[&str], width: u16, height: u16) -> String {
    let stop = |keys: &&str| {
        let mut screen = make();
        press(&mut screen, keys);
        format!("after {keys:?}\n{}", drawn(&mut screen, width, height))
    };
    stops.iter().map(stop).collect()
}

fn names(screen: &Screen) -> Vec<String> {
    let locks = &screen.period.as_ref().unwrap().locks;
    screen.list.rows.iter().map(|&row| format!("{:.4}", locks[row].id.name)).collect()
}

#[test]
fn every_view_under_load() {
    insta::assert_snapshot!(tour(loaded, &TOUR, 80, 24));
}

#[test]
fn a_lock_under_auto_shows_its_mode_and_why() {
    let mut period = busy(1);
    let lock = period.locks.iter_mut().find(|lock| lock.id.name == "hot_lock").unwrap();
    let why = Reason::Faster { than: Mode::Spinning, percent: 80 }.to_string();
    lock.policy = Policy::Auto;
    lock.adaptation = Some(Adaptation { mode: Mode::StandingBack, why, ..Adaptation::default() });
    let mut screen = watching(examples::metadata(), [period]);
    press(&mut screen, "2/hot_lock\n");
    let shown = drawn(&mut screen, 80, 24);
    assert!(shown.contains("auto:stand-back") && shown.contains("80% faster"), "{shown}");
}

#[test]
fn every_view_on_the_smallest_screen() {
    insta::assert_snapshot!(tour(loaded, &TOUR[..8], MIN_WIDTH, MIN_HEIGHT));
}

#[test]
fn what_is_not_loaded_says_how_to_get_it_and_shows_no_zeros() {
    let shown = tour(|| watching(Metadata::default(), [bare(1)]), &TOUR[..7], 80, 24);
    assert!(!shown.contains(" 0 ") && !shown.contains("0.0") && !shown.contains("0/s"), "{shown}");
    insta::assert_snapshot!(shown);
}

#[test]
fn a_heat_map_of_512_cpus_shows_sockets_and_the_ring() {
    // There are two sockets of four dies, and each core's second thread has an id 256 higher.
    let latency = |i: usize, j: usize| match [i, j].map(|cpu| cpu % 256 / 32) {
        [a, b] if a == b => 25.0,
        [a, b] => {
            if a / 4 == b / 4 {
                90.0
            } else {
                220.0
            }
        }
    };
    let profile = examples::profile_of(&crate::monitor::examples::synthetic(512, latency));
    let mut metadata = Metadata::of_profile(&profile).unwrap();
    let ring = (0..512).map(|step| CpuId(step / 2 + step % 2 * 256));
    metadata.latency.as_mut().unwrap().ring = ring.collect();
    insta::assert_snapshot!(tour(|| watching(metadata.clone(), [bare(1)]), &["4"], 80, 24));
}

#[test]
fn no_size_panics_and_foreign_text_stays_text() {
    for keys in TOUR {
        let mut screen = loaded();
        press(&mut screen, keys);
        for width in [1, 2, 59, 60, 61, 79, 260] {
            for height in [1, 2, 15, 16, 17, 19, 22, 70] {
                let shown = drawn(&mut screen, width, height);
                assert!(!shown.contains('\x1b'), "{shown}");
                assert_eq!(
                    shown.contains("? help") || keys == "?" && shown.contains("Help"),
                    width >= MIN_WIDTH && height >= MIN_HEIGHT,
                    "{shown}"
                );
            }
        }
    }
}

#[test]
fn only_the_theme_brings_colour_and_text_has_none() {
    let is_coloured = |buffer: &Buffer, only_words: bool| {
        let mut cells = buffer.content.iter().filter(|cell| !only_words || cell.symbol() == "e");
        cells.any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    for keys in TOUR {
        let mut screen = loaded();
        press(&mut screen, keys);
        assert!(!is_coloured(terminal(&mut screen, 80, 24).backend().buffer(), false));
        screen.theme = Theme { has_colour: true };
        let coloured = terminal(&mut screen, 80, 24);
        assert_eq!(
            [false, true].map(|words| is_coloured(coloured.backend().buffer(), words)),
            [true, false]
        );
    }
}

#[test]
fn locks_are_sorted_filtered_and_followed() {
    let mut screen = watching(examples::metadata(), [busy(1)]);
    press(&mut screen, "2");
    assert_eq!(names(&screen)[..3], ["file", "hot_", "evil"]);
    press(&mut screen, "o");
    assert_eq!(names(&screen)[..3], ["hot_", "file", "log_"]);
    click(&mut screen, "MEAN");
    click(&mut screen, "MEAN");
    assert_eq!(names(&screen)[..3], ["hot_", "file", "evil"]);
    press(&mut screen, "/USER q\x1b/4321 Mutex\n");
    assert_eq!(names(&screen), ["hot_", "log_"]);

    press(&mut screen, "\x1b");
    click(&mut screen, "WAITING");
    click(&mut screen, "hot_lock");
    let mut later = busy(2);
    later.locks[1].waits.as_mut().unwrap().total_ns *= 10;
    feed(&mut screen, [later]);
    assert_eq!((screen.list.cursor, &*names(&screen)[0]), (0, "hot_"));
    click(&mut screen, "hot_lock");
    assert_eq!(screen.detail.as_ref().unwrap().name, "hot_lock");
}

#[test]
fn only_y_switches_and_only_to_a_policy_that_fits() {
    let mut screen = watching(examples::metadata(), [busy(1)]);
    press(&mut screen, "2");
    for cancelled in ["s\x1b", "sq", "s\nn", "s\n\n", "s\nq", "y"] {
        assert_eq!(press(&mut screen, cancelled), []);
        assert!(screen.dialog.is_none());
    }
    let [spinlock, program, mutex] = [0, 1, 2].map(|row| busy(1).locks[row].id.clone());
    assert_eq!(press(&mut screen, "sG\ny"), [Request::Switch(spinlock, Policy::Tclock)]);
    assert_eq!(press(&mut screen, "jsg\ny"), [Request::Switch(program, Policy::Stock)]);
    // No plan can name this lock, so no policy is offered.
    assert_eq!(press(&mut screen, "js"), []);
    assert!(screen.notice.unwrap().ends_with(&format!("mutex {}.", mutex.name)));
}

#[test]
fn the_overview_folds_a_lock_away_once_it_has_been_idle_for_a_while() {
    let mut screen = watching(examples::metadata(), [busy(1)]);
    let is_listed = |screen: &Screen| names(screen).iter().any(|name| name == "hot_");
    let idle = |second| {
        let mut period = busy(second);
        period.locks.iter_mut().flat_map(|lock| &mut lock.waits).for_each(|it| it.total_ns = 1000);
        period
    };
    feed(&mut screen, [idle(10)]);
    assert!(is_listed(&screen));
    feed(&mut screen, [idle(11)]);
    assert!(!is_listed(&screen) && names(&screen).iter().any(|name| name == "file"));
    assert!(drawn(&mut screen, 80, 24).contains("Idle locks: 3"));
    press(&mut screen, "2");
    assert!(is_listed(&screen));
}

#[test]
fn y_keeps_a_plan_that_the_guard_would_undo() {
    let mut screen = watching(examples::metadata(), [busy(1)]);
    screen.confirm_within_s = Some(61.0);
    assert!(drawn(&mut screen, 80, 24).contains("y keeps the plan, or it is undone in 1:01"));
    assert_eq!(press(&mut screen, "y"), [Request::KeepPlan]);
}

#[test]
fn a_pause_holds_the_picture() {
    let mut screen = watching(examples::metadata(), [busy(1)]);
    press(&mut screen, "p");
    feed(&mut screen, [bare(2)]);
    assert!(drawn(&mut screen, 80, 24).contains("hot_lock"));
    press(&mut screen, "p");
    feed(&mut screen, [bare(3)]);
    assert!(!drawn(&mut screen, 80, 24).contains("hot_lock"));
}

#[test]
fn a_replay_seeks_both_ways_and_changes_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recorder = Recorder::create(file.path(), &examples::metadata()).unwrap();
    for second in 1..=1000 {
        let marks = Vec::from_iter((second == 990).then(|| "baseline".into()));
        recorder
            .write(&Period { marks, ..if second < 900 { bare(second) } else { busy(second) } })
            .unwrap();
    }
    let mut replay = Replay::new(Recording::open(file.path()).unwrap(), 1.0);
    let mut screen = replay.open(PLAIN).unwrap();
    for (keys, second) in [
        (",", 1),
        (".", 2),
        ("]", 12),
        ("}}}}", 412),
        ("[,", 401),
        ("0", 1),
        ("}}}}}}}}}}}", 1000),
        (",", 999),
    ] {
        for key in keys.chars() {
            let request = press(&mut screen, &key.to_string()).remove(0);
            replay.serve(request, &mut screen).unwrap();
        }
        assert_eq!(screen.period.as_ref().unwrap().end_s, f64::from(second), "{keys}");
        assert_eq!(screen.recent.len(), 240.min(second as usize));
    }
    assert_eq!(screen.baseline.before.as_ref().unwrap().end_s, 989.0);
    assert_eq!(press(&mut screen, "++-s"), []);
    let shown = drawn(&mut screen, 80, 24);
    assert!(shown.contains("replay 2x 16:39  A replay cannot change the machine."), "{shown}");
    assert_eq!(click(&mut screen, "▲"), Some(Request::Seek(983)));
}

/// Makes a screen whose worst lock has two processes waiting, behind a holder that sleeps.
fn with_stacks() -> Screen {
    let party = |pid, frames: [&str; 2], ns| Party {
        process: format!("db{}", examples::EVIL),
        pid,
        cgroup: Some("/system.slice/db.service".into()),
        stack: frames.map(String::from).into(),
        ns,
        ..Party::default()
    };
    let mut period = busy(1);
    let waiters = [(7, 2_400_000_000), (8, 1_200_000_000)];
    period.locks[0].waiters = waiters
        .map(|(pid, ns)| party(pid, ["pthread_mutex_lock [libc.so.6]", "append at log.c:3"], ns))
        .into_iter()
        .collect();
    period.locks[0].holders = Parties::from_iter([Party {
        state: Some(HolderState::Sleeping),
        call: Some("poll".into()),
        holds: Some(Holds { count: 100, ns: 250_000_000 }),
        ..party(7, ["pthread_mutex_unlock [libc.so.6]", "ship_log at log.c:9"], 2_700_000_000)
    }]);
    watching(examples::metadata(), [period])
}

#[test]
fn a_lock_leads_to_its_waiters_and_holders_and_they_can_be_grouped() {
    let keys = ["1", "2w", "2\n\n\n", "2wc", "2wcc", "2c", "2cc"];
    insta::assert_snapshot!(tour(with_stacks, &keys, 80, 24));
}

#[test]
fn a_lock_that_has_its_types_name_is_switched_under_that_name() {
    let mut period = busy(1);
    period.locks.retain(|lock| lock.id.scope == Scope::Kernel);
    period.locks[0].id.name = "dentry.d_lock".into();
    let requests = press(&mut watching(examples::metadata(), [period]), "2sg\ny");
    assert!(
        matches!(&requests[..], [Request::Switch(lock, _)] if lock.name == "dentry.d_lock"),
        "{requests:?}"
    );
}
