// SPDX-License-Identifier: MIT
//! Splits a plan's text into parts that are parsed one at a time.
//!
//! The TOML parser builds a tree of all that it is given before any key is checked, and that tree
//! can take 500 times the memory of its text. So each `[[lock]]` is a part of its own, everything
//! else is one more, and no part may be large.

use std::ops::Range;

use anyhow::{Result, ensure};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::document::line_at;
use crate::plan::MAX_LOCKS;

/// The limit on a part's size, in tokens. A ring of 8,192 CPUs has a twentieth of this.
const MAX_TOKENS: usize = 500_000;
/// The number of tokens that a bracket or a dot counts as. Either can start a table, which takes as
/// much memory as many plain tokens.
const TOKENS_PER_TABLE: usize = 10;

/// Some of a text's tables, which need not be next to each other.
pub struct Part<'a> {
    whole: &'a str,
    ranges: Vec<Range<usize>>,
    tokens: usize,
}

impl<'a> Part<'a> {
    fn new(whole: &'a str) -> Self {
        Self { whole, ranges: Vec::new(), tokens: 0 }
    }

    pub fn text(&self) -> String {
        self.ranges.iter().map(|range| &self.whole[range.clone()]).collect()
    }

    /// Converts a byte offset in [`Self::text`] to a line number in the whole text.
    pub fn line_at(&self, mut offset: usize) -> usize {
        for range in &self.ranges {
            if offset < range.len() {
                return line_at(self.whole, range.start + offset);
            }
            offset -= range.len();
        }
        line_at(self.whole, self.ranges.last().map_or(0, |last| last.end))
    }

    fn add(&mut self, token: Range<usize>, kind: TokenKind) -> Result<()> {
        use TokenKind::{Dot, LeftCurlyBracket, LeftSquareBracket};
        let may_start_table = matches!(kind, Dot | LeftCurlyBracket | LeftSquareBracket);
        self.tokens += if may_start_table { TOKENS_PER_TABLE } else { 1 };
        ensure!(
            self.tokens <= MAX_TOKENS,
            "line {}: too many keys and values; the limit is {MAX_TOKENS} TOML tokens in each \
             [[lock]], and as many outside them",
            line_at(self.whole, token.start)
        );
        match self.ranges.last_mut() {
            Some(last) if last.end == token.start => last.end = token.end,
            _ => self.ranges.push(token),
        }
        Ok(())
    }
}

/// The kind of table that a header starts.
enum Header {
    Lock,
    /// A table such as `[lock.evidence]`, which belongs to the latest lock wherever it stands.
    WithinLock,
    Other,
}

impl Header {
    /// Classifies the header at the start of `text`.
    fn of(text: &str) -> Self {
        let tokens = Source::new(text).lex().filter(|token| token.kind() != TokenKind::Whitespace);
        let mut words = tokens.map(|token| &text[token.span().start()..token.span().end()]);
        let key = words.nth(if text.starts_with("[[") { 2 } else { 1 });
        match (key, words.next()) {
            (Some("lock" | "'lock'" | "\"lock\""), Some("]")) if text.starts_with("[[") => {
                Self::Lock
            }
            (Some("lock" | "'lock'" | "\"lock\""), _) => Self::WithinLock,
            _ => Self::Other,
        }
    }
}

/// Splits a plan's text. Returns one part with everything outside the `[[lock]]` tables, and one
/// part for each `[[lock]]` with its sub-tables.
pub fn split(text: &str) -> Result<(Part<'_>, Vec<Part<'_>>)> {
    let (mut rest, mut locks) = (Part::new(text), Vec::new());
    let (mut in_lock, mut starts_line, mut depth) = (false, true, 0usize);
    for token in Source::new(text).lex() {
        let (kind, span) = (token.kind(), token.span());
        if kind == TokenKind::LeftSquareBracket && starts_line && depth == 0 {
            let header = Header::of(&text[span.start()..]);
            if let Header::Lock = header {
                ensure!(
                    locks.len() < MAX_LOCKS,
                    "line {}: the plan lists too many locks, and the limit is {MAX_LOCKS}",
                    line_at(text, span.start())
                );
                locks.push(Part::new(text));
            }
            in_lock = !matches!(header, Header::Other);
        }
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
        starts_line = kind == TokenKind::Newline || starts_line && kind == TokenKind::Whitespace;
        let part = locks.last_mut().filter(|_| in_lock).unwrap_or(&mut rest);
        part.add(span.start()..span.end(), kind)?;
    }
    Ok((rest, locks))
}
