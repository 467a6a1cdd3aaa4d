// SPDX-License-Identifier: MIT
//! The published schemas match the code, and stored documents still open.

use std::fs;

use locktune::plan::{Plan, planner};
use locktune::profile::Profile;

use crate::in_checkout;

#[test]
fn the_schemas_are_fresh() {
    for (name, schema) in
        [("profile", schemars::schema_for!(Profile)), ("plan", schemars::schema_for!(Plan))]
    {
        let path = in_checkout(&format!("profiles/{name}.schema.json"));
        let fresh = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &fresh).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == fresh, "run the tests with UPDATE_SCHEMAS=1");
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
        let profile = Profile::load(&path).unwrap();
        let stored: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        assert_eq!(serde_json::to_value(&profile).unwrap(), stored, "{path:?}");

        let plan = planner::plan(&profile).unwrap();
        assert_eq!(Plan::parse(&plan.to_toml().unwrap()).unwrap(), plan);
        insta::assert_snapshot!(
            path.file_stem().unwrap().to_str().unwrap(),
            locktune::summary::profile(&profile)
        );
    }
}
