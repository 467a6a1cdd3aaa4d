// SPDX-License-Identifier: MIT
//! Checks a text's size and nesting against limits while it is still being read.
//!
//! A parsed value can take fifty times the memory of its text. These checks take almost none, and
//! leave the syntax to the parser.

use anyhow::{Result, ensure};

use crate::cpu::MAX_CPUS;

/// The longest line in a text that is not JSON. A row of the largest matrix, with every digit and
/// with colour codes, takes a tenth of this.
const MAX_LINE_MIB: usize = 4;
const MAX_DEPTH: usize = 128;
const MAX_KEYS: usize = 65_536;
/// The number of objects and lists that any document may have. Each further one must come with
/// [`BYTES_PER_CONTAINER`] bytes of text. The smallest object that locktune writes in bulk, a
/// histogram's bucket, has 24 bytes.
const FREE_CONTAINERS: usize = 100_000;
const BYTES_PER_CONTAINER: usize = 16;

/// A checker that is fed a text piece by piece. A text that starts with a brace is checked as JSON,
/// and any other by the length of its lines.
#[derive(Default)]
pub struct Shape {
    /// Whether the text is JSON, or `None` while there has been only white space.
    is_json: Option<bool>,
    json: Json,
    lines_ended: usize,
    line_bytes: usize,
}

impl Shape {
    /// Takes the next piece of the text, and fails if the text so far exceeds a limit.
    pub fn check(&mut self, piece: &[u8]) -> Result<()> {
        let first = || piece.trim_ascii_start().first();
        self.is_json = self.is_json.or_else(|| first().map(|&first| first == b'{'));
        if self.is_json == Some(true) {
            return self.json.check(piece);
        }
        for line in piece.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            self.line_bytes += line.len();
            ensure!(
                self.line_bytes <= MAX_LINE_MIB << 20,
                "line {} is longer than the limit of {MAX_LINE_MIB} MiB",
                self.lines_ended + 1
            );
            if let Some(&end @ (b'\n' | b'\r')) = line.last() {
                self.line_bytes = 0;
                self.lines_ended += usize::from(end == b'\n');
            }
        }
        Ok(())
    }
}

/// Checks a whole JSON text against the limits.
pub fn check_json(text: &[u8]) -> Result<()> {
    Json::default().check(text)
}

/// An object or a list that has not been closed yet.
struct Container {
    is_list: bool,
    commas: usize,
    /// The number of its items that are objects.
    objects: usize,
}

#[derive(Default)]
struct Json {
    open: Vec<Container>,
    in_string: bool,
    is_escaped: bool,
    containers: usize,
    /// The number of bytes so far, not counting the white space between values.
    bytes: usize,
}

impl Json {
    fn check(&mut self, text: &[u8]) -> Result<()> {
        for &byte in text {
            self.bytes += usize::from(self.in_string || !byte.is_ascii_whitespace());
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.enter(byte == b'[')?,
                b'}' | b']' => drop(self.open.pop()),
                b',' => self.count_item()?,
                _ => {}
            }
        }
        Ok(())
    }

    fn enter(&mut self, is_list: bool) -> Result<()> {
        if let Some(outer) = self.open.last_mut() {
            outer.objects += usize::from(!is_list);
        }
        self.open.push(Container { is_list, commas: 0, objects: 0 });
        self.containers += 1;
        ensure!(self.open.len() <= MAX_DEPTH, "it is nested deeper than the limit of {MAX_DEPTH}");
        ensure!(
            self.containers <= FREE_CONTAINERS + self.bytes / BYTES_PER_CONTAINER,
            "its nearly empty objects and lists are beyond the limit of {FREE_CONTAINERS}"
        );
        Ok(())
    }

    /// Counts one more item of the innermost container. Apart from lists of objects, no valid list
    /// has more than one item for each CPU.
    fn count_item(&mut self) -> Result<()> {
        let Some(inner) = self.open.last_mut() else { return Ok(()) };
        inner.commas += 1;
        if inner.is_list {
            ensure!(
                inner.commas < MAX_CPUS + inner.objects,
                "a list is longer than the limit of {MAX_CPUS} values"
            );
        } else {
            ensure!(
                inner.commas < MAX_KEYS,
                "an object has more than the limit of {MAX_KEYS} keys"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the error for `text`, or an empty string. The text is fed in pieces that can end
    /// anywhere, even within an escape.
    fn refusal(text: &str) -> String {
        let (mut shape, mut pieces) = (Shape::default(), text.as_bytes().chunks(7));
        let checked = pieces.try_for_each(|piece| shape.check(piece));
        checked.err().map(|error| error.to_string()).unwrap_or_default()
    }

    fn list(item: &str, count: usize) -> String {
        format!(" \n{{\"a\":[{}]}}", vec![item; count].join(","))
    }

    #[test]
    fn the_largest_that_locktune_writes_passes() {
        for text in [
            list("1", MAX_CPUS),
            list("[1]", MAX_CPUS),
            list(r#"{"from_ns":1,"count":1}"#, 400_000),
            list(&format!(r#""\\\"{}\\""#, "[,".repeat(MAX_CPUS)), 2),
            "1,".repeat(1 << 20) + "\r" + &"1,".repeat(1 << 20),
        ] {
            assert_eq!(refusal(&text), "", "{text:.40}");
        }
    }

    #[test]
    fn each_limit_is_named() {
        for (text, cause) in [
            (list("1", MAX_CPUS + 1), "limit of 8192 values"),
            (list("[1]", MAX_CPUS + 1), "limit of 8192 values"),
            (list(r#""\\""#, MAX_CPUS + 1), "limit of 8192 values"),
            (list("{}                ", 200_000), "nearly empty"),
            ("{".repeat(200), "limit of 128"),
            (format!("{{{}", r#""a":1,"#.repeat(MAX_KEYS)), "limit of 65536 keys"),
            (format!("title\r\n{}", "1,".repeat(3 << 20)), "line 2 is longer than the limit of 4"),
        ] {
            assert!(refusal(&text).contains(cause), "{text:.40}: {}", refusal(&text));
        }
    }
}
