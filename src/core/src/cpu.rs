// SPDX-License-Identifier: MIT
//! CPU ids, and the kernel's two text formats for a set of them: lists and masks.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most CPUs that Linux can be built for.
pub const MAX_CPUS: usize = 8192;

/// A CPU's id, as the kernel numbers it. Ids can have gaps, so an id is never used as an index.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct CpuId(pub u32);

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub type CpuSet = BTreeSet<CpuId>;

/// Collects `cpus` into a set. Fails if one is listed twice or is not below [`MAX_CPUS`].
pub fn distinct(cpus: &[CpuId]) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        ensure!((cpu.0 as usize) < MAX_CPUS, "CPU {cpu} is beyond the limit of {MAX_CPUS} CPUs");
        ensure!(set.insert(cpu), "CPU {cpu} is listed twice");
    }
    Ok(set)
}

/// Parses a CPU list such as `0-3,8`.
pub fn parse_list(text: &str) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let id = |word: &str| word.parse::<u32>().with_context(|| format!("bad CPU list {text:?}"));
        let (first, last) = (id(first)?, id(last)?);
        ensure!(first <= last, "bad CPU list {text:?}");
        ensure!((last as usize) < MAX_CPUS, "CPU {last} is beyond the limit of {MAX_CPUS} CPUs");
        set.extend((first..=last).map(CpuId));
    }
    Ok(set)
}

/// Parses a hexadecimal CPU mask such as `00000001,000000ff`.
pub fn parse_mask(text: &str) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for (word, digits) in (0..).zip(text.trim().rsplit(',')) {
        let bits =
            u32::from_str_radix(digits, 16).with_context(|| format!("bad CPU mask {text:?}"))?;
        set.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| CpuId(word * 32 + bit)));
    }
    Ok(set)
}

/// Formats CPUs as a sorted list such as `0-3,8`.
pub fn format_list(cpus: impl IntoIterator<Item = CpuId>) -> String {
    let ids: Vec<_> = cpus.into_iter().collect::<CpuSet>().into_iter().collect();
    let runs = ids.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Formats CPUs in their given order, as in `0 2 1 3`.
pub fn format_ring(cpus: &[CpuId]) -> String {
    cpus.iter().map(CpuId::to_string).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_reach_past_the_first_words() {
        assert_eq!(format_list(parse_mask("1,00000000,8000000f").unwrap()), "0-3,31,64");
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in ["3-1", "a", "0-4000000000", "1-"] {
            assert!(parse_list(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn lists_round_trip(ids in proptest::collection::btree_set(0..2000u32, 0..300)) {
            let set: CpuSet = ids.into_iter().map(CpuId).collect();
            assert_eq!(parse_list(&format_list(set.clone())).unwrap(), set);
        }
    }
}
