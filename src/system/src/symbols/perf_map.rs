// SPDX-License-Identifier: MIT
//! The names that a JIT compiler publishes for its code, in `/tmp/perf-PID.map`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

const MAX_BYTES: u64 = 64 << 20;

/// The generated functions of one process.
#[derive(Default)]
pub struct PerfMap {
    /// Each function's size and name, by its address.
    functions: BTreeMap<u64, (u64, Arc<str>)>,
    /// The length of the file when it was read.
    length: u64,
}

fn parse_line(line: &str) -> Option<(u64, (u64, Arc<str>))> {
    let number = |hex: &str| u64::from_str_radix(hex.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.split_once(' ')?;
    let (size, name) = rest.split_once(' ')?;
    Some((number(start)?, (number(size)?, name.into())))
}

impl PerfMap {
    /// Reads the file again if its length has changed.
    pub fn refresh(&mut self, file: File) {
        let length = file.metadata().map_or(0, |found| found.len());
        let mut bytes = Vec::new();
        if length != self.length && file.take(MAX_BYTES).read_to_end(&mut bytes).is_ok() {
            // Where code has been replaced, the later line prevails.
            let functions =
                String::from_utf8_lossy(&bytes).lines().filter_map(parse_line).collect();
            *self = Self { functions, length };
        }
    }

    pub fn function(&self, address: u64) -> Option<Arc<str>> {
        let (start, (size, name)) = self.functions.range(..=address).next_back()?;
        (address - start < *size).then(|| name.clone())
    }
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::folder_with;

    use super::*;

    #[test]
    fn both_spellings_are_read_and_bad_lines_are_passed_over() {
        let text = b"1000 10 old\r\nnonsense\n0x1000 0x10 void A.run(int, long)\r\n2000 8 \xff\n30";
        let (folder, mut map) = (folder_with(&[("map", text)]), PerfMap::default());
        map.refresh(File::open(folder.path().join("map")).unwrap());
        let found = [0xfff, 0x100f, 0x1010, 0x2000].map(|address| map.function(address));
        assert_eq!(
            found,
            [None, Some("void A.run(int, long)".into()), None, Some("\u{fffd}".into())]
        );
    }
}
