// SPDX-License-Identifier: MIT
//! Turns the numeric `#define`s of some C headers into Rust constants, so that the model and the
//! checks on a plan use the very values that the locks are compiled with. It needs no C compiler.
#![expect(clippy::disallowed_methods, clippy::disallowed_macros, reason = "it runs at build time")]

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

const HEADERS: [&str; 10] = [
    "kernel/bypass/abi.h",
    "kernel/core/aside.h",
    "kernel/core/module.h",
    "kernel/core/torture.h",
    "kernel/locks/parameters.h",
    "kernel/locks/tclock.h",
    "preload/adaptation.h",
    "preload/pace.h",
    "preload/queue_table.h",
    "preload/segment.h",
];

/// The name and value of a line such as `#define TCLOCK_BATCH_NS 100000L`.
fn definition(line: &str) -> Option<(&str, u32)> {
    let line = line.split("/*").next()?;
    let ["#define", name, value] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((name, value.trim_end_matches(['U', 'L']).parse().ok()?))
}

fn main() {
    let mut constants = String::new();
    for header in HEADERS {
        let path = format!("../../{header}");
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{header}: {error}"));
        for (name, value) in text.lines().filter_map(definition) {
            writeln!(constants, "/// See `{header}`.\npub const {name}: u32 = {value};")
                .expect("a String takes any text");
        }
        println!("cargo::rerun-if-changed={path}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("c_constants.rs"), constants).expect("OUT_DIR is writable");
}
