// SPDX-License-Identifier: MIT
//! Compiles the eBPF probes into skeletons that the binary embeds.

use std::{env, path::PathBuf};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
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
