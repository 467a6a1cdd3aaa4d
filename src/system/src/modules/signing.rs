// SPDX-License-Identifier: MIT
//! Signs the cached modules with the user's key, using the kernel's `sign-file` tool.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::module::{Module, OPTIONS};
use crate::files;

const MARKER: &[u8] = b"~Module signature appended~\n";
/// The size of the kernel's `struct module_signature`, which ends with the signature's length.
const DESCRIPTOR_BYTES: usize = 12;

fn without_signature(module: &[u8]) -> Option<&[u8]> {
    let (rest, descriptor) = module.strip_suffix(MARKER)?.split_last_chunk::<DESCRIPTOR_BYTES>()?;
    let length = u32::from_be_bytes(*descriptor.last_chunk()?);
    rest.get(..rest.len().checked_sub(length as usize)?)
}

/// Whether the module file ends with a signature. The signature is not verified.
pub fn is_signed(module: &Path) -> bool {
    let end = || -> io::Result<_> {
        let (mut file, mut end) = (File::open(module)?, [0; MARKER.len()]);
        file.seek(SeekFrom::End(-(MARKER.len() as i64)))?;
        file.read_exact(&mut end).map(|()| end)
    };
    end().is_ok_and(|end| end == MARKER)
}

/// Signs the modules in `folder`, replacing any earlier signatures. `key` is a file or a PKCS#11
/// URI.
pub fn sign(folder: &Path, kernel_dir: &Path, key: &Path, certificate: &Path) -> Result<()> {
    let options = fs::read_to_string(kernel_dir.join(OPTIONS))?;
    let hash = options.lines().find_map(|line| line.strip_prefix("CONFIG_MODULE_SIG_HASH="));
    let hash = hash.context("this kernel checks no signatures: it has no CONFIG_MODULE_SIG")?;
    let tool = kernel_dir.join("scripts/sign-file");

    let modules = Module::ALL.map(|module| folder.join(module.file_name()));
    for module in modules.iter().filter(|module| module.exists()) {
        let (bytes, draft) = (fs::read(module)?, NamedTempFile::new_in(folder)?);
        fs::write(&draft, without_signature(&bytes).unwrap_or(&bytes))?;
        let mut command = Command::new(&tool);
        command.arg("--").arg(hash.trim_matches('"')).args([key, certificate, draft.path()]);
        let output = command.output().with_context(|| format!("cannot run {}", tool.display()))?;
        ensure!(
            output.status.success(),
            "cannot sign with the key {} and the certificate {}:\n{}",
            key.display(),
            certificate.display(),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        files::write(module, &fs::read(&draft)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_comes_off_whole_or_not_at_all() {
        let signed = |length| [b"code".as_slice(), b"sig", &[0; 11], &[length], MARKER].concat();
        assert_eq!(without_signature(&signed(3)), Some(b"code".as_slice()));
        for bytes in [&signed(8), b"code".as_slice(), MARKER] {
            assert_eq!(without_signature(bytes), None);
        }
    }
}
