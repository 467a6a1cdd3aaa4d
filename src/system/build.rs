// SPDX-License-Identifier: MIT
//! Compiles what the binary embeds: the eBPF probes' skeletons and the preload library. It also
//! lists the modules' sources and the ABIS patches.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The path of the top of the checkout, relative to this crate's folder.
const CHECKOUT: &str = "../..";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    env::set_current_dir(CHECKOUT).expect("the crate lies in the checkout");
    build_probes(&out);
    build_library(&out.join("liblocktune.so"), "SPLIT_GLIBC=");
    build_library(&out.join("liblocktune-split-glibc.so"), "SPLIT_GLIBC=yes");
    list_kernel_files(&out, "module_sources.rs", "kernel", &["Kbuild", ".c", ".h", ".S"]);
    list_kernel_files(&out, "abis_series.rs", "kernel/abis", &[".patch"]);
}

fn build_probes(out: &Path) {
    // Version 3 of the eBPF instruction set has the atomics that the probes use instead of locks.
    // The probe for older kernels must do without them.
    for (probe, version) in
        [("locks", 3), ("slow_paths", 2), ("syscalls", 3), ("tlb", 3), ("waits", 3)]
    {
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("probes/{probe}.bpf.c"))
            .obj(out.join(format!("{probe}.bpf.o")))
            .clang_args([&format!("-mcpu=v{version}"), "-Wall", "-Werror"])
            .build_and_generate(out.join(format!("{probe}.skel.rs")))
            .unwrap_or_else(|error| panic!("the {probe} probe needs clang to build: {error:?}"));
    }
    println!("cargo::rerun-if-changed={CHECKOUT}/probes");
}

/// Builds the preload library. It supports only x86-64; on other architectures the file is left
/// empty, and `locktune run` refuses to start.
fn build_library(library: &Path, setting: &str) {
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|architecture| architecture != "x86_64") {
        return fs::write(library, "").expect("OUT_DIR is writable");
    }
    // make cannot name a target with a space in it, so the path goes through the shell's quotes.
    // `--always-make` is used because Cargo has already decided that something changed.
    let status = Command::new("make")
        .args(["--silent", "--always-make", "-C", "preload", r#"OUT="$$LIBRARY""#, setting])
        .env("LIBRARY", library)
        .status()
        .expect("the preload library needs make to build");
    assert!(status.success(), "the preload library did not build");
    println!("cargo::rerun-if-changed={CHECKOUT}/preload");
    println!("cargo::rerun-if-changed={CHECKOUT}/kernel/locks");
}

/// Writes a Rust expression to `list_name` that embeds the name and text of each file below
/// `folder` whose name has one of the `endings`.
fn list_kernel_files(out: &Path, list_name: &str, folder: &str, endings: &[&str]) {
    let mut sources = Vec::new();
    find_sources(Path::new(folder), endings, &mut sources);
    // The order must be fixed: the module cache's key depends on it, and patches apply in order.
    sources.sort();
    let entry = |path: &PathBuf| {
        let name = path.strip_prefix(folder).expect("it was found there");
        let file = std::path::absolute(path).expect("the checkout has a path");
        format!("({name:?}, include_str!({file:?})),\n")
    };
    let list = format!("&[{}]", sources.iter().map(entry).collect::<String>());
    fs::write(out.join(list_name), list).expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed={CHECKOUT}/kernel");
}

/// Collects the files below `folder` whose names have one of the `endings`. It skips what an editor
/// or a build in the checkout has left there.
fn find_sources(folder: &Path, endings: &[&str], sources: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).expect("kernel/ is readable") {
        let entry = entry.expect("kernel/ is readable");
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name.ends_with(".mod.c") {
            continue;
        }
        if entry.path().is_dir() {
            find_sources(&entry.path(), endings, sources);
        } else if endings.iter().any(|end| name.ends_with(end)) {
            sources.push(entry.path());
        }
    }
}
