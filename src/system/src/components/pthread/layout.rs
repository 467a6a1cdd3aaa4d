// SPDX-License-Identifier: MIT
//! The mirror of `preload/segment.h`, which says what each field means.

use bytemuck::{Pod, Zeroable};
use locktune_core::cpu::MAX_CPUS;
use locktune_core::lock::Kind;
use locktune_core::policy::mode::Mode;
use locktune_core::policy::parameters::Parameters;

pub const VARIABLE: &str = "LOCKTUNE_SEGMENT";
pub const MAGIC: u64 = u64::from_le_bytes(*b"LOCKTUNE");
pub const VERSION: u32 = 7;
pub const FILTERS_UNCOUNTED: u32 = u32::MAX;

pub const MAX_NODES: usize = 64;
pub const MAX_RULES: usize = 512;
pub const MAX_CLASSES: usize = 512;
pub const NAME_BYTES: usize = 576;
pub const REASON_BYTES: usize = 192;
pub const RECENT_LOCKS: usize = 16;
pub const MAX_FILES: usize = 512;
pub const PATH_BYTES: usize = 484;
pub const NOTE_READY: u32 = 2;
pub const SHARDS: usize = 16;
pub const WAIT_BUCKETS: usize = 36;
pub const BATCH_BUCKETS: usize = 7;
pub const COUNTERS: usize = 32;
/// A class's `choice` has 24 bits for the generation.
pub const MAX_GENERATION: u32 = (1 << 24) - 1;

/// Indexed by `enum kind`.
pub const KINDS: [Kind; 3] = [Kind::Mutex, Kind::Spinlock, Kind::Rwlock];
/// Indexed by `enum mode`.
pub const MODES: [Mode; 6] =
    [Mode::Spinning, Mode::StandingBack, Mode::Ring, Mode::Nodes, Mode::Combining, Mode::Parking];

/// These are the values of `enum choice_reason`.
pub const CHOSEN_AS_QUIET: u8 = 0;
pub const CHOSEN_AS_UNBEATEN: u8 = 1;
pub const CHOSEN_AS_CROWDED: u8 = 2;
pub const CHOSEN_AS_FASTER: u8 = 3;

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    Contended,
    Handovers,
    Ordered,
    Local,
    Combined,
    Batches,
    SentHome,
    Parks,
    FellBack,
    WaitNs,
    BatchSizes,
    DepthSamples = Self::BatchSizes as isize + BATCH_BUCKETS as isize,
    DepthSum,
    Unfinished,
    Holds,
    HoldNs,
    ReleaseNs,
    MovedHolds,
    MovedHoldNs,
    WarmHolds,
    WarmHoldNs,
    Gaps,
    GapNs,
    ReadersSpread,
    ReadersWithdrawn,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub magic: u64,
    pub version: u32,
    pub bytes: u32,
    pub pid: u32,
    pub measuring: u32,
    pub started: u64,
    pub stderr_device: u64,
    pub stderr_inode: u64,
    pub ring_size: u32,
    pub node_count: u32,
    pub generation: u32,
    pub policy: u32,
    pub rule_count: u32,
    pub attached: u32,
    pub filters: u32,
    pub filters_are_visible: u32,
    pub clock_needs_call: u32,
    pub tick_ps: u32,
    pub usable_cpus: u32,
    pub quota_millicpus: u32,
    pub filter_verdict: u32,
    pub has_unlisted_files: u32,
    pub name_warnings: u32,
    pub command: [u8; 148],
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub position: u16,
    pub node: u16,
}

/// From `kernel/locks/parameters.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawParameters {
    pub batch: u32,
    pub spin_ns: u32,
    pub prefetch_lines: u32,
}

impl From<Parameters> for RawParameters {
    fn from(given: Parameters) -> Self {
        let [batch, spin_ns, prefetch_lines] =
            [given.batch, given.spin_ns, given.prefetch_lines].map(Option::unwrap_or_default);
        Self { batch, spin_ns, prefetch_lines }
    }
}

impl From<RawParameters> for Parameters {
    fn from(raw: RawParameters) -> Self {
        let [batch, spin_ns, prefetch_lines] =
            [raw.batch, raw.spin_ns, raw.prefetch_lines].map(|value| (value > 0).then_some(value));
        Self { batch, spin_ns, prefetch_lines, max_wait_ms: None }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub policy: u32,
    pub parameters: RawParameters,
    pub build: u64,
    pub name: [u8; NAME_BYTES],
    pub selector: [u8; NAME_BYTES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Choice {
    pub is_set: u8,
    pub mode: u8,
    pub reason: u8,
    pub beaten: u8,
    pub gain_percent: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShownMode {
    pub choice: Choice,
    pub lock: u64,
    pub reviewed_ns: u64,
    pub waiters_percent: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LockClass {
    pub hash: u64,
    pub ready: u32,
    pub kind: u32,
    pub choice: u32,
    pub fallen_back: u32,
    pub parameters: RawParameters,
    pub rule: u32,
    pub forwent_delegation: u32,
    pub reserved: [u32; 3],
    pub build: u64,
    pub name: [u8; NAME_BYTES],
    pub fallback_reason: [u8; REASON_BYTES],
    pub recent_locks: [u64; RECENT_LOCKS],
    pub max_wait_ns: u64,
    pub max_hold_ns: u64,
    pub max_depth: u64,
    pub penalty: u64,
    pub shown: ShownMode,
    pub mode_changes: u64,
    pub timed_handovers: u64,
    pub timed_handover_ns: u64,
    pub padding: u64,
    pub waits: [u64; WAIT_BUCKETS],
    pub counters: [[u64; COUNTERS]; SHARDS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Note {
    pub state: u32,
    pub text: [u8; 252],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct File {
    pub hash: u64,
    pub inode: u64,
    pub size: u64,
    pub is_in_use: u32,
    pub path: [u8; PATH_BYTES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct ClearedFile {
    pub inode: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub settings: Settings,
    pub code_hazard: Note,
    pub hazard: Note,
    pub unseen: Note,
    pub places: [Place; MAX_CPUS],
    pub rules: [Rule; MAX_RULES],
    pub classes: [LockClass; MAX_CLASSES],
    pub files: [File; MAX_FILES],
    pub cleared: [ClearedFile; MAX_FILES],
}

/// As much of `text` as fits before a closing NUL.
pub fn to_field<const N: usize>(text: &str) -> [u8; N] {
    let (mut field, length) = ([0; N], text.len().min(N - 1));
    field[..length].copy_from_slice(&text.as_bytes()[..length]);
    field
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use locktune_core::policy::Policy;

    use super::*;

    /// Each fact becomes a static assertion for the C compiler to check.
    #[test]
    fn it_matches_the_header() {
        let mut facts: Vec<(String, u64)> = Vec::new();
        let mut fact = |expression: String, value: usize| facts.push((expression, value as u64));
        macro_rules! same {
            ($name:literal = $type:ty: $($field:ident)+) => {
                fact(format!("sizeof(struct {})", $name), size_of::<$type>());
                $(fact(
                    format!("offsetof(struct {}, {})", $name, stringify!($field)),
                    offset_of!($type, $field),
                );)+
            };
            ($($constant:ident)+) => { $(fact(stringify!($constant).into(), $constant);)+ };
        }
        same!("settings" = Settings: magic version bytes pid measuring started stderr_device
            stderr_inode ring_size node_count generation policy rule_count attached filters
            filters_are_visible clock_needs_call tick_ps usable_cpus quota_millicpus filter_verdict
            has_unlisted_files name_warnings command);
        same!("note" = Note: state text);
        same!("listed_file" = File: hash inode size is_in_use path);
        same!("place" = Place: position node);
        same!("lt_parameters" = RawParameters: batch spin_ns prefetch_lines);
        same!("rule" = Rule: policy parameters build name selector);
        same!("lock_class" = LockClass: hash ready kind choice fallen_back parameters rule
            forwent_delegation reserved build name fallback_reason recent_locks max_wait_ns
            max_hold_ns max_depth penalty shown mode_changes timed_handovers timed_handover_ns waits
            counters);
        same!("shown_mode" = ShownMode: choice lock reviewed_ns waiters_percent);
        same!("cleared_file" = ClearedFile: inode size);
        same!("segment" = Layout: settings code_hazard hazard unseen places rules classes files
            cleared);
        same!(MAX_CPUS MAX_NODES MAX_RULES MAX_CLASSES NAME_BYTES SHARDS WAIT_BUCKETS COUNTERS);
        same!(BATCH_BUCKETS MAX_FILES PATH_BYTES REASON_BYTES RECENT_LOCKS);

        let shout = |word: String| word.to_uppercase().replace('-', "_");
        fact("FILTERS_UNCOUNTED".into(), FILTERS_UNCOUNTED as usize);
        fact("POLICIES".into(), Policy::ALL.len());
        for policy in Policy::ALL {
            fact(shout(format!("policy_{policy}")), policy as usize);
        }
        for (number, kind) in KINDS.iter().enumerate() {
            fact(shout(format!("kind_{kind}")), number);
        }
        fact("MODES".into(), MODES.len());
        let names = ["SPINNING", "STANDING_BACK", "RING", "NODES", "COMBINING", "PARKING"];
        for (name, mode) in names.into_iter().zip(MODES) {
            assert_eq!(format!("{mode:?}").to_uppercase(), name.replace('_', ""));
            fact(format!("MODE_{name}"), mode as usize);
        }
        for (name, reason) in [
            ("QUIET", CHOSEN_AS_QUIET),
            ("UNBEATEN", CHOSEN_AS_UNBEATEN),
            ("CROWDED", CHOSEN_AS_CROWDED),
            ("FASTER", CHOSEN_AS_FASTER),
        ] {
            fact(format!("CHOSEN_AS_{name}"), reason.into());
        }
        for (field, offset) in [
            ("is_set", offset_of!(Choice, is_set)),
            ("mode", offset_of!(Choice, mode)),
            ("reason", offset_of!(Choice, reason)),
            ("beaten", offset_of!(Choice, beaten)),
            ("gain_percent", offset_of!(Choice, gain_percent)),
        ] {
            fact(format!("offsetof(union choice, {field})"), offset);
        }
        for (name, counter) in [
            ("CONTENDED", Counter::Contended),
            ("HANDOVERS", Counter::Handovers),
            ("ORDERED", Counter::Ordered),
            ("LOCAL", Counter::Local),
            ("COMBINED", Counter::Combined),
            ("BATCHES", Counter::Batches),
            ("SENT_HOME", Counter::SentHome),
            ("PARKS", Counter::Parks),
            ("FELL_BACK", Counter::FellBack),
            ("WAIT_NS", Counter::WaitNs),
            ("BATCH_SIZES", Counter::BatchSizes),
            ("HOLDS", Counter::Holds),
            ("HOLD_NS", Counter::HoldNs),
            ("DEPTH_SAMPLES", Counter::DepthSamples),
            ("DEPTH_SUM", Counter::DepthSum),
            ("UNFINISHED", Counter::Unfinished),
            ("RELEASE_NS", Counter::ReleaseNs),
            ("MOVED_HOLDS", Counter::MovedHolds),
            ("MOVED_HOLD_NS", Counter::MovedHoldNs),
            ("WARM_HOLDS", Counter::WarmHolds),
            ("WARM_HOLD_NS", Counter::WarmHoldNs),
            ("GAPS", Counter::Gaps),
            ("GAP_NS", Counter::GapNs),
            ("READERS_SPREAD", Counter::ReadersSpread),
            ("READERS_WITHDRAWN", Counter::ReadersWithdrawn),
        ] {
            fact(format!("COUNT_{name}"), counter as usize);
        }
        facts.extend([
            ("SEGMENT_MAGIC".into(), MAGIC),
            ("NOTE_READY".into(), NOTE_READY.into()),
            ("SEGMENT_VERSION".into(), VERSION.into()),
            (format!("__builtin_strcmp(SEGMENT_VARIABLE, {VARIABLE:?})"), 0),
        ]);

        let mut source = checkout_file!("preload/segment.h").to_owned();
        source += "#include <stddef.h>\n";
        for (expression, value) in facts {
            source += &format!("_Static_assert({expression} == {value}ULL, {expression:?});\n");
        }
        let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
        std::fs::write(&file, source).unwrap();
        let output = Command::new("cc")
            .args([
                "-fsyntax-only",
                concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../../kernel/locks"),
            ])
            .arg(file.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
