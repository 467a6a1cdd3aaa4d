// SPDX-License-Identifier: MIT
//! What a process has mapped.

use std::path::Path;

use anyhow::Result;

use crate::machine::Sysroot;

pub struct Maps(String);

impl Maps {
    pub fn read(root: &Sysroot, pid: u32) -> Result<Self> {
        root.read(format!("proc/{pid}/maps")).map(Self)
    }

    /// A process that is exiting has no mappings.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The kernel lists a file by its real path.
    pub fn has(&self, file: &Path) -> bool {
        self.0.lines().any(|line| line.ends_with(&*file.to_string_lossy()))
    }

    /// The permissions and the name of each executable mapping.
    fn executable(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| {
            let mut fields = line.splitn(6, ' ');
            let permissions = fields.nth(1).filter(|found| found.contains('x'))?;
            Some((permissions, fields.nth(3).unwrap_or_default().trim_start()))
        })
    }

    /// A file that was deleted keeps that word after its name, and so cannot be opened.
    pub fn code_files(&self) -> impl Iterator<Item = &Path> {
        self.executable().map(|(_, name)| Path::new(name)).filter(|path| path.is_absolute())
    }

    /// Whether it has code that no file holds.
    pub fn generates_code(&self) -> bool {
        self.executable().any(|(permissions, name)| {
            let is_anonymous = ["[anon", "[heap", "/memfd:"].iter().any(|it| name.starts_with(it));
            permissions.contains(['w', 's']) || name.is_empty() || is_anonymous
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_told_from_data_and_from_generated_code() {
        let plain = "1-2 r-xp 00001000 fe:00 7     /opt/my app\n2-3 rw-p 00000000 00:00 0 \n\
                     3-4 r--p 00000000 fe:00 8     /data\n4-5 r-xp 00000000 00:00 0     [vdso]\n";
        let maps = Maps(plain.into());
        assert_eq!(maps.code_files().collect::<Vec<_>>(), [Path::new("/opt/my app")]);
        assert!(maps.has("/data".as_ref()) && !maps.generates_code());
        for generated in
            ["r-xp 0 00:00 0 ", "rwxp 0 fe:00 9   /a", "r-xp 0 00:01 9  /memfd:j (deleted)"]
        {
            assert!(Maps(format!("{plain}5-6 {generated}\n")).generates_code(), "{generated}");
        }
    }
}
