// SPDX-License-Identifier: MIT
//! Checks the alert rules and the dashboard's queries with promtool.

use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::{in_checkout, skip};

fn promtool(words: &str) -> Option<Command> {
    let path = which::which("promtool").inspect_err(|_| skip("there is no promtool")).ok()?;
    let mut command = Command::new(path);
    command.current_dir(in_checkout("")).args(words.split(' '));
    Some(command)
}

#[test]
fn each_alert_fires_for_its_trouble_only() {
    for words in ["check rules packaging/monitoring/alerts.yml", "test rules tests/it/alerts.yml"] {
        let Some(mut promtool) = promtool(words) else { return };
        promtool.assert().success();
    }
}

#[test]
fn the_dashboards_queries_are_valid() {
    let text =
        fs::read_to_string(in_checkout("packaging/monitoring/grafana-dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text.replace("$__rate_interval", "1m")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let rules = targets
        .zip(0..)
        .map(|(it, index)| json!({ "record": format!("q{index}"), "expr": it["expr"] }));
    let rules =
        json!({ "groups": [{ "name": "dashboard", "rules": Vec::from_iter(rules) }] }).to_string();

    let sandbox = Sandbox::new();
    for (rules, are_valid) in [(rules.replacen("[1m]", "", 1), false), (rules, true)] {
        let Some(mut promtool) = promtool("check rules") else { return };
        let output = promtool.arg(sandbox.write("rules", rules)).output().unwrap();
        assert_eq!(output.status.success(), are_valid, "{output:?}");
    }
}
