// SPDX-License-Identifier: MIT
//! Tests of what the commands say on a kernel without ABIS, and of what `build --abis` refuses. The
//! tests in virtual machines do a whole build.

use std::fs;

use locktune_system::components::abis::is_in_kernel;
use locktune_system::machine::Sysroot;
use predicates::str::contains;

use crate::sandbox::Sandbox;
use crate::skip;

#[test]
fn a_kernel_without_abis_is_told_how_to_get_it() {
    if is_in_kernel(&Sysroot::new("/")) {
        return skip("this kernel has ABIS, and tests switch nothing on the host");
    }
    let sandbox = Sandbox::new();
    sandbox.write("plan", "schema_version = 1\n[abis]\nenabled = true\n");
    for words in ["apply plan", "apply --dry-run plan", "switch 1 --abis on"] {
        sandbox.locktune(words).assert().code(1).stderr(contains("locktune build --abis"));
    }
    assert!(sandbox.status()["tlb"].is_null());
}

#[test]
fn a_refused_build_names_its_cause_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("config", "\u{feff}CONFIG_SMP=y\rCONFIG_64BIT=y \r\n");
    sandbox.write("notes", "text\n");
    for minor in [1, 12] {
        fs::create_dir(sandbox.path(&format!("6.{minor}"))).unwrap();
        sandbox.write(
            &format!("6.{minor}/Makefile"),
            format!("#\nVERSION = 6\nPATCHLEVEL = {minor}\n"),
        );
    }
    for (words, cause) in [
        ("--source absent --config config -o out", "apt install linux-source-6.12"),
        ("--source 6.12 --config absent -o out", "give --config"),
        ("--source 6.12 --config notes -o out", "no 64-bit kernel's config"),
        ("--source notes --config config -o out", "tar ended with"),
        ("--source 6.1 --config config -o out", "not the source of Linux 6.12"),
        ("--source 6.12 --config config -o out", "does not fit this source"),
        ("--source . --config config -o out", "inside the source"),
        ("--source 6.12 --config config -o a:b", "a space or a colon"),
    ] {
        let mut build = sandbox.locktune(&format!("build --abis {words}"));
        build.assert().code(1).stdout("").stderr(contains(cause));
        assert_eq!(fs::read_dir(sandbox.path("out")).into_iter().flatten().count(), 0, "{words}");
    }
}
