// SPDX-License-Identifier: MIT
//! Reading and writing the files that users keep.

mod shape;

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::DecoderResult;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Deserializer;
use tempfile::NamedTempFile;

use self::shape::Shape;
pub use self::shape::check_json;
use crate::text;

const PIECE_BYTES: u64 = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 600;
const MAX_KEYS_CHECKED: usize = 256;

/// Reads a text file of at most `limit_mib` MiB and parses it, naming the file in any error.
pub fn read<T>(path: &Path, limit_mib: u64, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    // A tool that took the BOM for text may have saved another before it.
    let load = || parse(read_text(File::open(path)?, limit_mib)?.trim_start_matches('\u{feff}'));
    load().with_context(|| path.display().to_string())
}

/// Reading stops at the first piece that is not text or is past a limit.
fn read_text(file: File, limit_mib: u64) -> Result<String> {
    let (mut decoder, mut shape) = (encoding_rs::UTF_8.new_decoder(), Shape::default());
    let (mut text, mut piece, mut bytes_read) = (String::new(), Vec::new(), 0);
    // A pipe's size is 0.
    let size = file.metadata()?.len();
    loop {
        ensure!(
            size.max(bytes_read) <= limit_mib << 20,
            "the file is larger than the limit of {limit_mib} MiB"
        );
        piece.clear();
        bytes_read += (&file).take(PIECE_BYTES).read_to_end(&mut piece)? as u64;
        let room = decoder.max_utf8_buffer_length_without_replacement(piece.len());
        let mut decoded = String::with_capacity(room.expect("a piece is small"));
        let (outcome, _) =
            decoder.decode_to_string_without_replacement(&piece, &mut decoded, piece.is_empty());
        text += &decoded;
        ensure!(
            outcome == DecoderResult::InputEmpty,
            "line {} is not {} text; save the file as UTF-8",
            line_at(&text, text.len()),
            decoder.encoding().name()
        );
        shape.check(&decoded)?;
        if piece.is_empty() {
            return Ok(text);
        }
    }
}

/// The one field that every format has. It is read first, so that a document from a later
/// locktune is reported as that and not by whichever field changed.
#[derive(Deserialize)]
#[serde(expecting = "a document with a schema_version")]
pub struct Version {
    schema_version: Option<u32>,
}

impl Version {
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

/// The number of the line that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    text::closest(&word.to_lowercase(), known).map(|meant| format!("; did you mean `{meant}`?"))
}

/// What to add to serde's "unknown field `a`, expected one of `b`, `c`".
pub fn hint(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| message.starts_with("unknown"));
    unknown.and_then(|word| suggestion(word, quoted)).unwrap_or_default()
}

/// A parser's message, which quotes what it found, without its middle if that is long.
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

/// The same, but a key that is nearly one of `known` is a slip, and would hide its value.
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

/// Replaces a file so that a crash leaves either the old contents or the new.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let replace = || -> Result<()> {
        let Some((mut draft, target)) = draft_beside(path)? else {
            return Ok(fs::write(path, contents)?);
        };
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        Ok(File::open(folder_of(&target))?.sync_all()?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Fails now, before any long measurement, if [`write`] could not create `path`.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_beside(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// A temporary file and what to rename it to, or `None` for a device or pipe.
fn draft_beside(path: &Path) -> Result<Option<(NamedTempFile, PathBuf)>> {
    let (target, permissions) = match fs::metadata(path) {
        Ok(found) if found.is_dir() => bail!("it is a folder"),
        Ok(found) if !found.is_file() => return Ok(None),
        Ok(found) => (path.canonicalize()?, found.permissions()),
        Err(_) => (path.to_owned(), Permissions::from_mode(0o644)),
    };
    let folder = folder_of(&target);
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    Ok(Some((tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?, target)))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writing_through_a_link_keeps_the_link_and_the_mode() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        write(&link, b"new").unwrap();

        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_bom_gives_the_encoding_and_a_stray_byte_its_line() {
        let file = NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            fs::write(&file, bytes).unwrap();
            read(file.path(), 1, |text| Ok(text.to_owned()))
        };
        for saved in [&b"\xc2\xb5s"[..], b"\xef\xbb\xbf\xc2\xb5s", b"\xff\xfe\xb5\0s\0"] {
            assert_eq!(read(saved).unwrap(), "µs");
        }
        assert_eq!(read("\u{feff}\u{feff}µs".as_bytes()).unwrap(), "µs");
        let error = read(b"title\r\n\xb5s").unwrap_err().root_cause().to_string();
        assert_eq!(error, "line 2 is not UTF-8 text; save the file as UTF-8");
    }

    #[test]
    fn a_character_may_straddle_two_pieces() {
        let (file, text) = (NamedTempFile::new().unwrap(), format!("a{}", "µ".repeat(50_000)));
        fs::write(&file, &text).unwrap();
        assert!(read(file.path(), 1, |read| Ok(read == text)).unwrap());
        fs::write(&file, &text.as_bytes()[..text.len() - 1]).unwrap();
        assert!(read(file.path(), 1, |_| Ok(())).is_err());
    }

    #[test]
    fn a_long_value_is_not_quoted_whole() {
        let text = format!(r#"{{"schema_version": "{}"}}"#, "µ".repeat(10_000));
        let message = parse_json::<u32>(&text, 1).unwrap_err().to_string();
        assert!(message.chars().count() < 700 && message.contains("expected u32 at line 1"));
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read(Path::new("/dev/zero"), 1, |_| Ok(())).unwrap_err();
        assert_eq!(format!("{error:#}"), "/dev/zero: the file is larger than the limit of 1 MiB");
    }
}
