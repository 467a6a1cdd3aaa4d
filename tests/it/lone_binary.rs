// SPDX-License-Identifier: MIT
//! Tests the binary on a server that has nothing but its shared libraries: no Python, clang or
//! libpfm4.

use std::fs;

use assert_cmd::Command;
use locktune_core::profile::Origin;
use locktune_system::files;

use crate::{BINARY, reserve_cpus, skip};

const IN_BARE_ROOT: &str = r#"
    mkdir -p proc sys dev tmp
    cp "$0" locktune
    cp --parents --dereference $(ldd locktune | grep -o '/[^ ]*') .
    for folder in proc sys dev; do mount --rbind /$folder $folder; done
    bare() { env -i "$(command -v chroot)" . /locktune "$@"; }
    bare probe --latency-budget 0.3 -o profile.json -- /locktune bench --threads 4 --lines 16 \
        --policies cst --rounds 1 --duration 0.05
    bare plan profile.json -o plan.toml
    bare run --plan plan.toml -- /locktune report profile.json plan.toml -o report.html
"#;

#[test]
fn it_probes_plans_runs_and_reports() {
    if !Command::new("unshare").args(["--mount", "true"]).output().unwrap().status.success() {
        return skip("making a root of its own needs root");
    }
    let (root, _cpus) = (tempfile::tempdir().unwrap(), reserve_cpus());
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "--propagation=private", "sh", "-euc", IN_BARE_ROOT, BINARY]);
    shell.current_dir(&root).assert().success();

    let profile = files::read_profile(&root.path().join("profile.json")).unwrap();
    let order = serde_json::to_value(profile.order.unwrap()).unwrap();
    assert_eq!(order["solver"], "builtin");
    assert_eq!(profile.syscall.unwrap().ipc_origin, Origin::Estimated);
    assert!(files::read_plan(&root.path().join("plan.toml")).unwrap().summary.is_some());
    assert!(fs::read_to_string(root.path().join("report.html")).unwrap().contains("<svg"));
}
