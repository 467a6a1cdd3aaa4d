// SPDX-License-Identifier: MIT
//! Names for sites that are the same in every process.

use std::fs;

/// The file and offset of `address`, as one word of ASCII.
pub fn site_name(pid: u32, address: u64) -> String {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let name = String::from_utf8_lossy(&maps).lines().find_map(|line| name_in(line, address));
    name.unwrap_or_else(|| format!("{address:#x}"))
}

fn name_in(mapping: &str, address: u64) -> Option<String> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let [range, _, offset, _, _, path] = mapping.splitn(6, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (start, end) = range.split_once('-')?;
    let (start, end) = (hex(start)?, hex(end)?);
    let file = path.trim().trim_end_matches(" (deleted)").rsplit('/').next()?;
    if !(start..end).contains(&address) || file.is_empty() {
        return None;
    }
    let file = file.replace(|letter: char| !letter.is_ascii_graphic(), "_");
    Some(format!("{file}+{:#x}", address - start + hex(offset)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_a_file_and_an_offset_in_it() {
        let mapping = |path| format!("7000-9000 r-xp 00026000 fe:01 12        {path}");
        for (path, address, name) in [
            ("/lib/libc.so.6", 0x7010, Some("libc.so.6+0x26010")),
            ("/opt/my app/é 1 (deleted)", 0x8000, Some("__1+0x27000")),
            ("/lib/libc.so.6", 0x9000, None),
            ("", 0x7010, None),
        ] {
            assert_eq!(name_in(&mapping(path), address).as_deref(), name);
        }
    }
}
