// SPDX-License-Identifier: MIT
//! A class of a program's locks, as the library counts it and as users see it.

use std::collections::BTreeMap;
use std::time::Duration;

use locktune_core::counters::merge::Merge;
use locktune_core::counters::queue::{Cost, QueueCounters};
use locktune_core::format;
use locktune_core::lock::{FROM, Kind, UNNAMED, names_for};
use locktune_core::policy::mode::{Adaptation, Mode, Reason};

use super::layout::{self, Counter, LockClass};
use super::names;

/// All the contended locks of one name and kind.
#[derive(Clone, Debug, Default)]
pub struct Class {
    pub name: String,
    /// The name as the program's files spell it, where that differs.
    pub symbol: Option<String>,
    /// The addresses of some of its locks that were waited for.
    pub addresses: Vec<u64>,
    /// The name of the rule that the library has applied to it, if the rules have not changed since.
    rule: Option<String>,
    pub kind: Kind,
    /// The reason why these locks run as stock for now, whatever the rules say.
    pub fallback_reason: Option<String>,
    /// The mode that `auto` last chose for the busiest of these locks.
    choice: Option<(Mode, Reason)>,
    mode_changes: u64,
    /// The reason why `auto` does not combine their sections, if it has found one.
    not_combining: Option<String>,
    pub max_wait_ns: u64,
    pub max_hold_ns: u64,
    /// The largest number of waiters that was seen at once.
    pub max_depth: u64,
    /// The histogram of wait times. Entry `i` counts the waits from 2^i ns up to twice that.
    pub waits: Vec<u64>,
    /// The start of the build id of the file that the name is from, or 0.
    build: u64,
    /// The number of waits under way and the sum of their start times, packed as
    /// `preload/segment.h` describes.
    unfinished: u64,
    timed: Cost,
    totals: [u64; layout::COUNTERS],
}

impl Class {
    pub fn uncontended(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.totals[counter as usize]
    }

    /// Returns the start of the build id in hex, as profiles and plans give it, if it is known.
    pub fn build_id(&self) -> Option<String> {
        (self.build != 0).then(|| format!("{:016x}", self.build))
    }

    /// Returns how many waits are under way, and how long they have lasted in all at the time
    /// `monotonic_clock`. The library tracks this only while measuring.
    pub fn unfinished(&self, monotonic_clock: Duration) -> (u64, Duration) {
        let count = self.unfinished & 0xffff;
        // The sum of the starts has lost its top bits, and so must the sum of the ends.
        let ends = (monotonic_clock.as_micros() as u64).wrapping_mul(count) << 16;
        let micros = ends.wrapping_sub(self.unfinished - count) as i64 >> 16;
        (count, Duration::from_micros(micros.max(0) as u64))
    }

    pub fn queue(&self) -> QueueCounters {
        QueueCounters {
            handovers: self.total(Counter::Handovers),
            ordered: self.total(Counter::Ordered),
            local: self.total(Counter::Local),
            combined: self.total(Counter::Combined),
            sent_home: self.total(Counter::SentHome),
            parks: self.total(Counter::Parks),
            batches: std::array::from_fn(|size| self.totals[Counter::BatchSizes as usize + size]),
            timed: self.timed,
            // The library does not count why it left a wait to glibc.
            fallbacks: [("glibc", self.total(Counter::FellBack))].into_iter().collect(),
        }
    }

    /// Returns the present mode. `adapts` says whether the locks have `auto`; without it, only
    /// readers that are spread count as a mode.
    pub fn adaptation(&self, adapts: bool) -> Option<Adaptation> {
        let is_spread = self.total(Counter::ReadersSpread) > self.total(Counter::ReadersWithdrawn);
        let spread = is_spread.then_some((Mode::Readers, Reason::SeldomWritten));
        let (mode, reason) = spread.or(self.choice.filter(|_| adapts))?;
        let not_combining = self.not_combining.as_deref().filter(|_| adapts).map(format::printable);
        Some(Adaptation {
            mode,
            why: reason.to_string(),
            changes: self.mode_changes,
            not_combining,
        })
    }

    /// Returns the names of the rules that would select this class, in order of precedence.
    pub fn selected_by(&self) -> impl Iterator<Item = &str> {
        self.rule.as_deref().into_iter().chain(names_for(&self.name))
    }

    fn add(&mut self, other: Self) {
        let is_busier = other.total(Counter::WaitNs) > self.total(Counter::WaitNs);
        // Overloads can share a readable name, and one symbol would then select only one of them.
        self.symbol = self.symbol.take().filter(|ours| Some(ours) == other.symbol.as_ref());
        self.addresses.extend(other.addresses);
        self.rule = self.rule.take().or(other.rule);
        self.fallback_reason = self.fallback_reason.take().or(other.fallback_reason);
        self.choice =
            if is_busier { other.choice.or(self.choice) } else { self.choice.or(other.choice) };
        self.mode_changes.merge(&other.mode_changes);
        self.not_combining = self.not_combining.take().or(other.not_combining);
        self.max_wait_ns = self.max_wait_ns.max(other.max_wait_ns);
        self.max_hold_ns = self.max_hold_ns.max(other.max_hold_ns);
        self.max_depth = self.max_depth.max(other.max_depth);
        self.waits.iter_mut().zip(other.waits).for_each(|(ours, theirs)| ours.merge(&theirs));
        self.unfinished = self.unfinished.wrapping_add(other.unfinished);
        self.timed.merge(&other.timed);
        self.totals.merge(&other.totals);
    }

    /// `rules` has the names of the segment's rules, in order.
    pub(super) fn decode(
        index: usize,
        raw: &LockClass,
        generation: u32,
        rules: &[String],
    ) -> Option<Self> {
        let sum = |i: usize| raw.counters.iter().map(|shard| shard[i]).fold(0, u64::saturating_add);
        let (name, kind): (String, _) = match index {
            // A class is also made just to look up its rule.
            _ if sum(Counter::Contended as usize) | sum(Counter::ReadersSpread as usize) == 0 => {
                return None;
            }
            // Class 0 holds unnamed locks of all kinds.
            0 => (UNNAMED.into(), None),
            1.. if raw.ready != 0 => {
                (format::from_field(&raw.name), layout::KINDS.get(raw.kind as usize))
            }
            _ => return None,
        };
        let (readable, is_current) = (names::readable(&name), raw.choice >> 8 == generation);
        let rule =
            (raw.rule as usize).checked_sub(1).filter(|_| is_current).and_then(|at| rules.get(at));
        Some(Self {
            symbol: (readable != name).then_some(name),
            name: readable,
            rule: rule.cloned(),
            addresses: raw.recent_locks.into_iter().filter(|&address| address != 0).collect(),
            kind: kind.copied().unwrap_or(Kind::Unknown),
            fallback_reason: (raw.fallen_back == generation)
                .then(|| format::from_field(&raw.fallback_reason)),
            choice: decode_choice(raw.shown.choice),
            mode_changes: raw.mode_changes,
            not_combining: (raw.forwent_delegation == generation)
                .then(|| format::from_field(&raw.fallback_reason)),
            max_wait_ns: raw.max_wait_ns,
            max_hold_ns: raw.max_hold_ns,
            max_depth: raw.max_depth,
            waits: raw.waits.to_vec(),
            build: raw.build,
            unfinished: (raw.counters.iter().map(|shard| shard[Counter::Unfinished as usize]))
                .fold(0, u64::wrapping_add),
            timed: Cost { samples: raw.timed_handovers, total_ns: raw.timed_handover_ns },
            totals: std::array::from_fn(sum),
        })
    }
}

fn decode_choice(raw: layout::Choice) -> Option<(Mode, Reason)> {
    let mode = |number: u8| layout::MODES.get(usize::from(number)).copied();
    let reason = match raw.reason {
        _ if raw.is_set == 0 => return None,
        layout::CHOSEN_AS_QUIET => Reason::Quiet,
        layout::CHOSEN_AS_UNBEATEN => Reason::Unbeaten,
        layout::CHOSEN_AS_CROWDED => Reason::Crowded,
        layout::CHOSEN_AS_FASTER => {
            Reason::Faster { than: mode(raw.beaten)?, percent: raw.gain_percent }
        }
        _ => return None,
    };
    Some((mode(raw.mode)?, reason))
}

/// Returns the classes as users see them. Those of one readable name and kind are summed. So are
/// the locks of one site, unless they are told apart by a rule or by having several contended
/// callers while measuring.
pub(super) fn as_seen(classes: Vec<Class>, is_measuring: bool) -> Vec<Class> {
    let site_of = |name: &str| name.split(FROM).next().unwrap_or(name).to_owned();
    let mut callers = BTreeMap::<_, Vec<String>>::new();
    for class in &classes {
        callers.entry((site_of(&class.name), class.kind)).or_default().push(class.name.clone());
    }
    let mut seen = BTreeMap::<(String, Kind), Class>::new();
    for mut class in classes {
        let site = site_of(&class.name);
        let has_sibling =
            callers[&(site.clone(), class.kind)].iter().any(|name| *name != class.name);
        let is_named_apart = class.rule.as_ref().is_some_and(|rule| rule.contains(FROM));
        if !(is_named_apart || is_measuring && has_sibling) {
            class.symbol = class.symbol.as_deref().map(site_of).filter(|symbol| *symbol != site);
            class.name = site;
        }
        match seen.get_mut(&(class.name.clone(), class.kind)) {
            Some(sum) => sum.add(class),
            None => drop(seen.insert((class.name.clone(), class.kind), class)),
        }
    }
    seen.into_values().collect()
}
