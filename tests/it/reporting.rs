// SPDX-License-Identifier: MIT
//! Tests of `report`, on each kind of file and on pairs of them.

use std::fs;

use predicates::str::contains;

use crate::in_checkout;
use crate::sandbox::Sandbox;
use crate::streaming::write_hostile_recording;

fn files() -> Sandbox {
    let sandbox = Sandbox::new();
    write_hostile_recording(&sandbox);
    fs::copy(in_checkout("profiles/measured/epyc-2-vcpu.json"), sandbox.path("profile")).unwrap();
    sandbox.locktune("plan profile -o plan").assert().success();
    sandbox.plan("other", &[("<img src=x>", "cst")]);
    sandbox
}

#[test]
fn each_page_has_its_parts_fetches_nothing_and_keeps_names_as_text() {
    let sandbox = files();
    let parts =
        ["Differences", "Time line", "<h2>Locks", "reasons", "Latency between CPUs", "IPC ("];
    for (names, wanted) in [
        ("profile", [0, 0, 1, 0, 1, 1]),
        ("other", [0, 0, 0, 1, 0, 0]),
        ("r", [0, 1, 1, 1, 1, 1]),
        ("plan profile", [0, 0, 1, 1, 1, 1]),
        ("plan other", [1, 0, 0, 1, 0, 0]),
        ("profile r", [1, 1, 1, 1, 1, 1]),
    ] {
        sandbox.locktune(&format!("report {names} -o page")).assert().success();
        let page = fs::read_to_string(sandbox.path("page")).unwrap();
        assert_eq!(parts.map(|part| u8::from(page.contains(part))), wanted, "{names}");
        for foreign in ["<script", "<img", "href", "url(", "\x1b", "NaN"] {
            assert!(!page.contains(foreign), "{names}: {foreign}");
        }
    }
    let changed = "<td class=\"\">&lt;img src=x&gt; (user)</td><td class=\"\">stock</td><td class=\"\">cst</td>";
    sandbox.locktune("report plan other").assert().stdout(contains(changed));
}

#[test]
fn a_profile_or_a_plan_can_come_through_a_pipe() {
    let sandbox = files();
    for (name, part) in [("profile", "<h2>Locks"), ("other", "reasons")] {
        let text = fs::read(sandbox.path(name)).unwrap();
        sandbox.locktune("report /dev/stdin").write_stdin(text).assert().stdout(contains(part));
    }
}

#[test]
fn a_recording_is_recognised_with_its_keys_sorted() {
    let sandbox = files();
    let recording = fs::read_to_string(sandbox.path("r")).unwrap();
    let (header, samples) = recording.split_once('\n').unwrap();
    let header: serde_json::Value = serde_json::from_str(header).unwrap();
    let sorted = format!(r#"{{"recording":{},"schema_version":1}}"#, header["recording"]);
    sandbox.write("sorted", format!("{sorted}\n{samples}"));
    sandbox.locktune("report sorted").assert().success().stdout(contains("Time line"));
}

#[test]
fn mistakes_are_named_and_lose_nothing() {
    let sandbox = files();
    let recording = fs::read_to_string(sandbox.path("r")).unwrap();
    sandbox.write("cut", &recording[..recording.len() - 9]);
    sandbox.write("header", recording.lines().next().unwrap());
    sandbox.write("later", recording.replacen(":1,", ":2,", 1));
    sandbox.write("notes", "some notes");
    sandbox.locktune("report cut").assert().success().stderr(contains("is cut off"));
    for (words, cause) in [
        ("report r -o ./r", "is an input"),
        ("plan profile -o ./profile", "is an input"),
        ("plan profile --on r -o r", "is an input"),
        ("stat --replay r --textfile r", "is an input"),
        ("report header", "no whole sample"),
        ("report later", "needs a later locktune"),
        ("report notes", "read as a plan"),
        ("stat --replay profile", "the header that --record writes"),
        ("stat --replay /dev/zero", "limit of 64 MiB"),
    ] {
        sandbox.locktune(words).assert().code(1).stderr(contains(cause));
    }
    assert_eq!(fs::read_to_string(sandbox.path("r")).unwrap(), recording);
}
