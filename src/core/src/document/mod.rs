// SPDX-License-Identifier: MIT
//! Parsing support for the documents that users keep: version checks, limits and error messages.

pub mod shape;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Deserializer;

use crate::format;

const MAX_MESSAGE_CHARS: usize = 600;
const MAX_KEYS_CHECKED: usize = 256;

/// The one field that every document format has. It is read first, so that a document from a later
/// locktune is reported as too new, and not as an error in whichever field changed.
#[derive(Deserialize)]
#[serde(expecting = "a document with a schema_version")]
pub struct Version {
    schema_version: Option<u32>,
}

impl Version {
    /// Fails unless the version is `supported`. `text` is the document, and is searched for a
    /// misplaced key.
    pub fn require(self, supported: u32, text: &str) -> Result<()> {
        match self.schema_version {
            Some(found) if found == supported => Ok(()),
            Some(found) => bail!(
                "schema_version is {found}, and this locktune reads {supported}; \
                 a later format needs a later locktune"
            ),
            None => match text.to_ascii_lowercase().find("schema_version") {
                Some(at) => bail!(
                    "line {}: schema_version must be in lower case, outside any table, and {supported}",
                    line_at(text, at)
                ),
                None => bail!("schema_version is missing; this locktune reads version {supported}"),
            },
        }
    }
}

/// Returns the number, counted from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    format::closest(&word.to_lowercase(), known).map(|meant| format!("; did you mean `{meant}`?"))
}

/// Returns a "did you mean" suffix for a serde message such as "unknown field `a`, expected one of
/// `b`, `c`". It is empty if there is nothing to suggest.
pub fn hint(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| message.starts_with("unknown"));
    unknown.and_then(|word| suggestion(word, quoted)).unwrap_or_default()
}

/// Cuts the middle out of a long parser message. Such messages quote the input, which can be huge.
pub fn abridged(message: &str) -> String {
    let mut starts = message.char_indices().map(|(at, _)| at);
    match (starts.nth(MAX_MESSAGE_CHARS / 2), starts.nth_back(MAX_MESSAGE_CHARS / 2)) {
        (Some(head), Some(tail)) => format!("{}…{}", &message[..head], &message[tail..]),
        _ => message.into(),
    }
}

/// Parses a JSON document of the `supported` version. Unknown keys are ignored.
pub fn parse_json<T: DeserializeOwned>(text: &str, supported: u32) -> Result<T> {
    parse_json_checking(text, supported, Vec::new)
}

/// Parses a JSON document as [`parse_json`] does, but refuses an unknown key that is close to one
/// of `known`. Such a key is probably misspelt, and ignoring it would lose its value.
pub fn parse_json_checking<T: DeserializeOwned>(
    text: &str,
    supported: u32,
    known: impl FnOnce() -> Vec<String>,
) -> Result<T> {
    let version = serde_json::from_str::<Version>(text).map_err(|error| {
        anyhow!(
            "{}: {}",
            if error.is_data() { "schema_version" } else { "not a JSON document" },
            abridged(&error.to_string())
        )
    });
    version?.require(supported, text)?;
    let mut ignored = BTreeSet::new();
    let parsed = serde_ignored::deserialize(&mut Deserializer::from_str(text), |path| {
        if let serde_ignored::Path::Map { key, .. } = path
            && ignored.len() < MAX_KEYS_CHECKED
        {
            ignored.insert(key);
        }
    });
    let known = if ignored.is_empty() { Vec::new() } else { known() };
    for key in ignored.iter().filter(|key| !known.contains(key)) {
        if let Some(hint) = suggestion(key, known.iter().map(String::as_str)) {
            let line = line_at(text, text.find(&format!("\"{key}\"")).unwrap_or(0));
            bail!("line {line}: unknown key `{key}`{hint}");
        }
    }
    parsed.map_err(|error| {
        let message = error.to_string();
        anyhow!("{}{}", abridged(&message), hint(&message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_is_not_quoted_whole() {
        let text = format!(r#"{{"schema_version": "{}"}}"#, "µ".repeat(10_000));
        let message = parse_json::<u32>(&text, 1).unwrap_err().to_string();
        assert!(message.chars().count() < 700 && message.contains("expected u32 at line 1"));
    }
}
