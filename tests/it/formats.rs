// SPDX-License-Identifier: MIT
//! Tests that the published schemas match the code, and that stored documents still open.

use std::fs;

use locktune::text;
use locktune_core::plan::Plan;
use locktune_core::planner;
use locktune_core::profile::Profile;
use locktune_system::files;

use crate::{assert_fresh, in_checkout};

#[test]
fn the_schemas_are_fresh() {
    for (name, schema) in
        [("profile", schemars::schema_for!(Profile)), ("plan", schemars::schema_for!(Plan))]
    {
        let fresh = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        assert_fresh(&format!("profiles/{name}.schema.json"), &fresh);
    }
}

#[test]
fn measured_profiles_open_whole_and_can_be_planned() {
    let paths: Vec<_> = fs::read_dir(in_checkout("profiles/measured"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!paths.is_empty());
    for path in paths {
        let profile = files::read_profile(&path).unwrap();
        let mut stored: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        // Every lock is written with these lists, so that a script can loop over them.
        for lock in stored["locks"].as_array_mut().into_iter().flatten() {
            for side in ["waiters", "holders"] {
                lock.as_object_mut().unwrap().entry(side).or_insert(serde_json::json!([]));
            }
        }
        assert_eq!(serde_json::to_value(&profile).unwrap(), stored, "{path:?}");

        let plan = planner::plan(&profile).unwrap();
        assert_eq!(Plan::parse(&plan.to_toml().unwrap()).unwrap(), plan);
        insta::assert_snapshot!(
            path.file_stem().unwrap().to_str().unwrap(),
            text::profile(&profile)
        );
    }
}

#[test]
fn a_slip_in_a_profile_is_named_and_a_later_field_is_not() {
    let parse = |rest: &str| Profile::parse(&format!("{{\"schema_version\": 1,\r\n{rest}}}"));
    let lock = r#""locks": [{"name": "a", "scope": "user", "kind": "mutex", "contended": 1, "wait_ns": 2}]"#;
    assert_eq!(parse(&format!(r#""colour": 1, {lock}"#)).unwrap().locks.unwrap()[0].wait_ns, 2);
    for (right, wrong) in
        [("locks", "Locks"), ("wait_ns", "wait_sn"), ("mutex", "Mutex"), ("user", "usr")]
    {
        let error = parse(&lock.replace(right, wrong)).unwrap_err().to_string();
        let has_all = ["line 2", wrong, &format!("mean `{right}`?")].map(|it| error.contains(it));
        assert_eq!(has_all, [true; 3], "{error}");
    }
}

#[test]
fn a_plan_may_list_ten_thousand_locks_and_no_more() {
    let plan = |count| {
        let locks = (0..count).map(|number| format!("[[lock]]\nname = 'a{number}'\n"));
        Plan::parse(&format!("schema_version = 1\n{}", locks.collect::<String>()))
    };
    assert_eq!(plan(10_000).unwrap().locks.len(), 10_000);
    assert!(plan(10_001).unwrap_err().to_string().ends_with("the limit is 10000"));
}
