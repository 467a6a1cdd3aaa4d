// SPDX-License-Identifier: MIT
//! Compiles what the binary embeds: the eBPF probes' skeletons and the preload library.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    build_probes(&out);
    build_library(&out);
}

fn build_probes(out: &Path) {
    for probe in ["locks", "tlb"] {
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("probes/{probe}.bpf.c"))
            // v3 has the atomic instructions that stand in for locks.
            .clang_args(["-mcpu=v3", "-Wall", "-Werror"])
            .build_and_generate(out.join(format!("{probe}.skel.rs")))
            .unwrap_or_else(|error| panic!("the {probe} probe needs clang to build: {error:?}"));
    }
    println!("cargo::rerun-if-changed=probes");
}

fn build_library(out: &Path) {
    // make cannot name a target with a space in it, so the path goes through the shell's quotes.
    // Cargo has already decided that something changed.
    let status = Command::new("make")
        .args(["--silent", "--always-make", "-C", "preload", r#"OUT="$$LIBRARY""#])
        .env("LIBRARY", out.join("liblocktune.so"))
        .status()
        .expect("the preload library needs make to build");
    assert!(status.success(), "the preload library did not build");
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=kernel/locks");
}
