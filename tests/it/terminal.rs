// SPDX-License-Identifier: MIT
//! A real terminal for the tests of `top`: a tmux server that each test has to itself.

use std::time::{Duration, Instant};

use regex_lite::Regex;

use crate::sandbox::Sandbox;

pub struct Terminal<'a>(&'a Sandbox);

impl<'a> Terminal<'a> {
    /// Runs a shell command in an 80x24 window, and then prints its exit status and whether the
    /// terminal's modes were restored.
    pub fn open(sandbox: &'a Sandbox, command: &str) -> Self {
        let script = format!(
            "modes=$(stty -g); {command}; echo \"ended with $?\"; \
             [ \"$modes\" = \"$(stty -g)\" ] && echo restored; exec cat"
        );
        let terminal = Self(sandbox);
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", &script]);
        terminal
    }

    pub fn tmux(&self, words: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        let output = tmux.args(["-u", "-f/dev/null", "-Stmux"]).args(words).output().unwrap();
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn type_in(&self, text: &str) {
        self.tmux(&["send-keys", "-l", "--", text]);
    }

    /// Waits until the screen matches `pattern`, and returns the screen.
    #[track_caller]
    pub fn shows(&self, pattern: &str) -> String {
        let (pattern, started) = (Regex::new(pattern).unwrap(), Instant::now());
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if pattern.is_match(&screen) {
                return screen;
            }
            assert!(started.elapsed() < Duration::from_secs(30), "no {pattern} in\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn is_given_back(&self, status: i32) -> String {
        let screen = self.shows(&format!("ended with {status}\nrestored"));
        let modes = self.tmux(&["display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}"]);
        assert_eq!(modes, "001\n");
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.command("tmux").args(["-Stmux", "kill-server"]).output();
    }
}
