// SPDX-License-Identifier: MIT
//! A folder of its own for each test's segments, library and files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::{BINARY, compile, in_checkout, json};

pub static CONTEND: LazyLock<PathBuf> =
    LazyLock::new(|| compile(&in_checkout("tests/it/contend.c"), "contend", &["-rdynamic"]));
pub static STATIC_CONTEND: LazyLock<PathBuf> =
    LazyLock::new(|| compile(&in_checkout("tests/it/contend.c"), "static-contend", &["-static"]));

pub static RAW_CONTEND: LazyLock<PathBuf> =
    LazyLock::new(|| compile(&in_checkout("tests/it/contend.c"), "raw-contend", &["-DRAW_CALL"]));

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        fs::create_dir(sandbox.path("run")).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Writes a plan for these user locks.
    pub fn plan(&self, name: &str, locks: &[(&str, &str)]) {
        let entry = |(name, policy): &(&str, &str)| {
            format!("[[lock]]\nscope = 'user'\nname = '{name}'\npolicy = '{policy}'\n")
        };
        let entries: String = locks.iter().map(entry).collect();
        self.write(name, format!("schema_version = 1\n{entries}"));
    }

    /// Makes a command that runs in the sandbox, with the binary's path in `$LOCKTUNE`.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(&self.0)
            .env("LOCKTUNE", BINARY)
            .env("LOCKTUNE_RUN_DIR", self.path("run"))
            .env("LOCKTUNE_CACHE_DIR", self.path("cache"))
            .env("LOCKTUNE_STATE_DIR", "")
            .env_remove("LD_PRELOAD");
        command
    }

    pub fn locktune(&self, words: &str) -> assert_cmd::Command {
        let mut command = assert_cmd::Command::from_std(self.command(BINARY));
        command.args(words.split_whitespace()).timeout(Duration::from_secs(60));
        command
    }

    /// Starts locktune with `words` and then `last` as its arguments. The program should end when
    /// its stdin closes, which happens even if the test panics.
    pub fn start(&self, words: &str, last: impl AsRef<Path>) -> Child {
        let mut command = self.command(BINARY);
        command.args(words.split_whitespace()).arg(last.as_ref());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    pub fn status(&self) -> Value {
        json(&mut self.locktune("status --json"))
    }

    /// Polls `status --json` until its output satisfies `wanted`, and returns that output.
    pub fn status_when(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let started = Instant::now();
        loop {
            let status = self.status();
            if wanted(&status) {
                return status;
            }
            assert!(started.elapsed() < Duration::from_secs(30), "still {status:#}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn segments(&self) -> usize {
        fs::read_dir(self.path("run")).unwrap().count()
    }
}
