// SPDX-License-Identifier: MIT
//! Generates `man/` from the command line and the schemas, and checks that it is fresh.

use std::collections::BTreeMap;
use std::fs;

use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use locktune::cli::public_commands;
use locktune_core::plan::Plan;
use locktune_core::profile::Profile;
use serde_json::Value;

use crate::{assert_fresh, in_checkout, locktune};

const SOURCE: &str = concat!("locktune ", env!("CARGO_PKG_VERSION"));
const MANUAL: &str = "locktune manual";

#[rustfmt::skip]
const MAIN_SECTIONS: &[(&str, &[(&str, &str)])] = &[
    ("EXIT STATUS", &[
        ("0", "Success. run passes on the status of its command."),
        ("1", "Failure. The cause is on stderr, as are progress and warnings."),
        ("2", "Wrong usage."),
    ]),
    ("ENVIRONMENT", &[
        ("LOCKTUNE_CACHE_DIR", "Where built modules and the preload library are kept."),
        ("LOCKTUNE_DEBUG", "If set, libbpf and BCC say why a probe was not loaded."),
        ("LOCKTUNE_PYTHON", "A Python that has OR-Tools."),
        ("LOCKTUNE_RUN_DIR", "Where programs share their counters, in place of /dev/shm."),
        ("LOCKTUNE_STATE_DIR", "Where the latest profile is kept. If it is empty, none is."),
        ("NO_COLOR", "If set, top uses no colour."),
    ]),
    ("FILES", &[
        ("/var/lib/locktune", "The undo journal, the persisted plans, and root's latest profile. Other users have theirs in ~/.local/state/locktune."),
        ("/var/cache/locktune", "Root's cache. Other users have ~/.cache/locktune."),
        ("/usr/share/doc/locktune", "The full manual."),
    ]),
];

#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("apply", "apply"),
    ("apply", "apply --confirm-within 60s plan.toml"),
    ("apply", "apply --persist plan.toml"),
    ("bench", "bench --threads 2,8 --lines 64"),
    ("boot", "boot start"),
    ("build", "build --sign-key MOK.priv --sign-cert MOK.der"),
    ("completions", "completions bash"),
    ("confirm", "confirm"),
    ("doctor", "doctor"),
    ("order", "order latencies.csv --json"),
    ("plan", "plan profile.json -o plan.toml"),
    ("probe", "probe --exercise"),
    ("probe", "probe -o profile.json --pid 1234 --duration 30"),
    ("probe", "probe -o profile.json -- ./batch-job"),
    ("report", "report before.jsonl after.jsonl -o comparison.html"),
    ("revert", "revert"),
    ("run", "run --plan plan.toml -- memcached -t 64"),
    ("selftest", "selftest --only ron,cst"),
    ("stat", "stat --interval 15 --listen"),
    ("status", "status --json"),
    ("switch", "switch 1234 --policy cst"),
    ("top", "top --profile profile.json --record test.jsonl"),
    ("top", "top --metric ./requests-served --counter"),
    ("topology", "topology --json"),
    ("tune", "tune -o won.toml -- ./batch-job"),
    ("tune", "tune -o won.toml --unit memcached --restart -- ./client"),
];

fn see_also(roff: &mut Roff, pages: &str) {
    roff.control("SH", ["SEE ALSO"]).text([roman(pages)]);
}

fn command_page(command: &clap::Command, more: &Roff) -> String {
    let mut page = Vec::new();
    Man::new(command.clone()).source(SOURCE).manual(MANUAL).render(&mut page).unwrap();
    // The generator leaves out the dashes that come before a command.
    let page = (String::from_utf8(page).unwrap())
        .replacen(r" [\fICOMMAND\fR] ", r" [\-\- \fICOMMAND\fR...]", 1)
        .replacen(r" <\fICOMMAND\fR> ", r" \-\- \fICOMMAND\fR...", 1);
    page + &more.to_roff()
}

fn command_pages() -> BTreeMap<String, String> {
    let mut program = public_commands().disable_help_subcommand(true);
    program.build();
    let mut more = Roff::new();
    for (heading, entries) in MAIN_SECTIONS {
        more.control("SH", [*heading]);
        for (term, meaning) in *entries {
            more.control("TP", []).text([bold(*term)]).text([roman(*meaning)]);
        }
    }
    see_also(&mut more, "locktune-plan(5), locktune-profile(5)");
    let mut pages = BTreeMap::from([("locktune.1".into(), command_page(&program, &more))]);

    for command in program.get_subcommands() {
        let (name, mut more) = (command.get_name(), Roff::new());
        let examples: Vec<_> = EXAMPLES.iter().filter(|(of, _)| *of == name).collect();
        assert!(!examples.is_empty(), "{name} has no example");
        more.control("SH", ["EXAMPLES"]).control("nf", []);
        for (_, example) in examples {
            let words = std::iter::once("locktune").chain(example.split(' '));
            public_commands().try_get_matches_from(words).unwrap();
            more.text([roman(format!("locktune {example}"))]);
        }
        see_also(more.control("fi", []), "locktune(1)");
        pages.insert(format!("locktune-{name}.1"), command_page(command, &more));
    }
    pages
}

/// A field's type, without its `null`, its references and its arrays.
struct Shape<'a> {
    node: &'a Value,
    /// One `[]` for each array around it.
    brackets: String,
    description: Option<&'a str>,
}

impl<'a> Shape<'a> {
    fn of(schema: &'a Value, field: &'a Value) -> Self {
        let mut shape = Self { node: field, brackets: String::new(), description: None };
        loop {
            let node = shape.node;
            shape.description = shape.description.or(node["description"].as_str());
            if let Some(reference) = node["$ref"].as_str() {
                shape.node = schema.pointer(&reference[1..]).unwrap();
            } else if let Some(alternative) = node["anyOf"].get(0) {
                shape.node = alternative;
            } else if let Some(item) = node.get("items") {
                shape.brackets += "[]";
                shape.node = item;
            } else {
                return shape;
            }
        }
    }

    fn values(&self) -> String {
        let alternatives = self.node["oneOf"].as_array().map_or(&[][..], |all| all);
        let words = alternatives.iter().chain([self.node]).flat_map(|node| {
            node["enum"].as_array().into_iter().flatten().chain(node.get("const"))
        });
        let words: Vec<_> = words.map(Value::to_string).collect();
        let kind = self.node["type"].get(0).unwrap_or(&self.node["type"]);
        if words.is_empty() { kind.as_str().unwrap().into() } else { words.join(" | ") }
    }
}

fn list_keys(page: &mut Roff, schema: &Value, table: &Value, prefix: &str) {
    for (key, field) in table["properties"].as_object().into_iter().flatten() {
        let shape = Shape::of(schema, field);
        let path = format!("{prefix}{key}{}", shape.brackets);
        page.control("TP", []).text([bold(&path), roman(format!("  {}", shape.values()))]);
        if let Some(text) = shape.description {
            page.text([roman(text.replace('\n', " ").replace('`', "").replace('µ', "u"))]);
        }
        list_keys(page, schema, shape.node, &format!("{path}."));
    }
}

fn format_page(name: &str, schema: &Value, summary: &str, rules: &str) -> (String, String) {
    let (name, mut page) = (format!("locktune-{name}"), Roff::new());
    page.control("TH", [&*name, "5", " ", SOURCE, MANUAL]);
    page.control("SH", ["NAME"]).text([roman(format!("{name} - {summary}"))]);
    page.control("SH", ["DESCRIPTION"]).text([roman(schema["description"].as_str().unwrap())]);
    page.control("PP", []).text([roman(rules)]).control("SH", ["KEYS"]);
    list_keys(&mut page, schema, schema, "");
    see_also(&mut page, "locktune(1), locktune-probe(1), locktune-plan(1), locktune-apply(1)");
    (format!("{name}.5"), page.render())
}

#[test]
fn the_man_pages_are_fresh() {
    let mut pages = command_pages();
    pages.extend([
        format_page(
            "profile",
            schemars::schema_for!(Profile).as_value(),
            "the measurements that locktune probe writes",
            "It is JSON in UTF-8. What was not measured is null or absent, and unavailable says \
             why. A key that ends in _ns is in nanoseconds, and one in _s in seconds. An unknown \
             key is ignored, unless it looks like a misspelt one.",
        ),
        format_page(
            "plan",
            schemars::schema_for!(Plan).as_value(),
            "the policies that locktune apply and run carry out",
            "It is TOML in UTF-8, and is meant to be edited. lock[].name below is the key name in \
             a [[lock]] table. An unknown key is an error. locktune apply --dry-run checks what a \
             plan asks of the kernel, and locktune run --plan FILE -- true its user locks.",
        ),
    ]);
    for (name, page) in &pages {
        assert_fresh(&format!("man/{name}"), page);
    }
    assert_eq!(fs::read_dir(in_checkout("man")).unwrap().count(), pages.len(), "one is left over");
}

#[test]
fn bash_completes_commands_and_policies_and_no_helper() {
    let script = locktune().args(["completions", "bash"]).output().unwrap().stdout;
    let complete = |words: &[&str]| {
        let call = r#"source /dev/stdin; COMP_WORDS=(locktune "$@") COMP_CWORD=$#
            _locktune locktune "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = assert_cmd::Command::new("bash");
        let output = bash.args(["-c", call, "-"]).args(words).write_stdin(&*script).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(complete(&["b"]), "build boot bench\n");
    assert_eq!(complete(&["run", "--policy", "ron-"]), "ron-ticket ron-plock\n");
}
