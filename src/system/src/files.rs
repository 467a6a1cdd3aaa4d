// SPDX-License-Identifier: MIT
//! Reads the files that users keep, and replaces them safely.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use locktune_core::document::shape::Shape;
use locktune_core::plan::{self, Plan};
use locktune_core::profile::{self, Profile};
use tempfile::NamedTempFile;

/// Returns a reader of the file's text as UTF-8, even if it was saved with a byte order mark or as
/// UTF-16.
pub fn decoded(file: File) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// Reads a text file of at most `limit_mib` MiB and parses it, naming the file in any error.
pub fn read<T>(path: &Path, limit_mib: u64, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let load = || parse(&read_text(File::open(path)?, limit_mib)?);
    load().with_context(|| path.display().to_string())
}

pub fn read_plan(path: &Path) -> Result<Plan> {
    read(path, plan::MAX_FILE_MIB, Plan::parse)
}

pub fn read_profile(path: &Path) -> Result<Profile> {
    read(path, profile::MAX_FILE_MIB, Profile::parse)
}

/// A buffer for a document's text. Writing to it fails as soon as the text exceeds one of the
/// limits that [`Shape`] checks.
#[derive(Default)]
struct CheckedText {
    bytes: Vec<u8>,
    shape: Shape,
}

impl Write for CheckedText {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.shape.check(piece).map_err(io::Error::other)?;
        self.bytes.write(piece)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read_text(file: File, limit_mib: u64) -> Result<String> {
    let limit = limit_mib << 20;
    let too_large = || anyhow!("the file is larger than the limit of {limit_mib} MiB");
    // A pipe has no size, so the limit is checked again after reading.
    ensure!(file.metadata()?.len() <= limit, too_large());
    let mut text = CheckedText::default();
    ensure!(io::copy(&mut decoded(file).take(limit + 1), &mut text)? <= limit, too_large());

    String::from_utf8(text.bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        anyhow!("line {line} is not UTF-8 text; save the file as UTF-8")
    })
}

/// Replaces a file so that a crash leaves either the old contents or the new.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    write_with_mode(path, contents, 0o644)
}

/// Does the same as [`write()`], but only its owner can read a file that is new.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    write_with_mode(path, contents, 0o600)
}

fn write_with_mode(path: &Path, contents: &[u8], new_mode: u32) -> Result<()> {
    let replace = || -> Result<()> {
        let Some((mut draft, target)) = draft_beside(path, new_mode)? else {
            return Ok(fs::write(path, contents)?);
        };
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        Ok(File::open(folder_of(&target))?.sync_all()?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file, and returns whether there was one.
pub fn remove(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(_) if path.symlink_metadata().is_err() => Ok(false),
        removed => {
            removed.map(|()| true).with_context(|| format!("cannot remove {}", path.display()))
        }
    }
}

/// Fails if [`write()`] could not create `path`. Call it before a long measurement, to fail early.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_beside(path, 0o600).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// Creates a temporary file beside `path`, and returns it with the path to rename it to. Returns
/// `None` for a device or pipe, which must be written in place.
fn draft_beside(path: &Path, new_mode: u32) -> Result<Option<(NamedTempFile, PathBuf)>> {
    let (target, permissions) = match fs::metadata(path) {
        Ok(found) if found.is_dir() => bail!("it is a folder"),
        Ok(found) if !found.is_file() => return Ok(None),
        Ok(found) => (path.canonicalize()?, found.permissions()),
        Err(_) => (path.to_owned(), Permissions::from_mode(new_mode)),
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
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read(Path::new("/dev/zero"), 1, |_| Ok(())).unwrap_err();
        assert_eq!(format!("{error:#}"), "/dev/zero: the file is larger than the limit of 1 MiB");
    }
}
