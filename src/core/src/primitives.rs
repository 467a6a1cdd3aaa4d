// SPDX-License-Identifier: MIT
//! Tells what a thread in user space is waiting for, by the rules in `profiles/primitives.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::lock::Kind;
use crate::pattern::Patterns;
use crate::stack;

/// The number of innermost frames in which a primitive's functions are looked for.
pub const FRAMES_SEARCHED: usize = 14;

/// The name of the primitive for the waits in the preload library's own queues.
pub const LIBRARY_QUEUE: &str = "locktune-queue";

/// Something that a futex call shows of its primitive. The order is that of the probe's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FutexTrait {
    Plain,
    Two,
    TopBit,
    PriorityInheriting,
    Repeated,
}

/// A way of waiting, and the conditions by which it is recognised. The file explains the fields.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Primitive {
    pub name: String,
    frames: Patterns,
    caller: Patterns,
    variable: Patterns,
    library: Patterns,
    program: Patterns,
    futex: Vec<FutexTrait>,
    spins: bool,
    /// The kind of lock, or `None` if this is a wait for work or for an event.
    pub kind: Option<Kind>,
    pub unclear: bool,
    pub is: String,
    pub lock_name: Option<String>,
    pub parks: bool,
}

/// A sort of waiting that a program does out of the tracers' sight.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlindSpot {
    pub what: String,
    pub program: Patterns,
    pub section: Option<String>,
    pub library: Patterns,
    pub why: String,
    /// The tool that can see this waiting.
    pub tool: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Knowledge {
    runtime_libraries: Patterns,
    waiting_code: Patterns,
    lock_code: Patterns,
    primitive: Vec<Primitive>,
    blind_spot: Vec<BlindSpot>,
}

static KNOWLEDGE: LazyLock<Knowledge> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../profiles/primitives.toml")).expect("it is tested")
});
static UNRECOGNISED: LazyLock<Primitive> = LazyLock::new(|| Primitive {
    name: "unrecognised".into(),
    unclear: true,
    ..Primitive::default()
});

/// What was seen of one wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait<'a> {
    /// The thread's stack, innermost first.
    pub frames: &'a [&'a str],
    /// The file name of the executable.
    pub program: &'a str,
    /// The variable that the awaited word lies in.
    pub variable: Option<&'a str>,
    /// The probe's bits for the [`FutexTrait`]s, or `None` if the thread was running in user mode.
    pub futex: Option<u32>,
}

impl Primitive {
    fn describes(&self, wait: &Wait) -> bool {
        let has = |traits: u32| self.futex.iter().all(|&wanted| traits >> wanted as u32 & 1 == 1);
        let frames = wait.frames.iter().copied().take(FRAMES_SEARCHED);
        let caller = || frames.clone().find(|frame| !only_waits(frame)).map(stack::function);
        wait.futex.map_or(self.spins, has)
            && self.program.admits([wait.program])
            && self.variable.admits(wait.variable)
            && self.library.admits(frames.clone().take(1).filter_map(stack::library))
            && self.frames.admits(frames.clone().map(stack::function))
            && (self.caller.is_empty() || self.caller.admits(caller()))
    }
}

/// Returns the primitive that a wait is in.
pub fn classify(wait: &Wait) -> &'static Primitive {
    KNOWLEDGE.primitive.iter().find(|primitive| primitive.describes(wait)).unwrap_or(&UNRECOGNISED)
}

pub fn all() -> &'static [Primitive] {
    &KNOWLEDGE.primitive
}

pub fn named(name: &str) -> Option<&'static Primitive> {
    KNOWLEDGE.primitive.iter().find(|primitive| primitive.name == name)
}

pub fn blind_spots() -> &'static [BlindSpot] {
    &KNOWLEDGE.blind_spot
}

/// Whether a frame is in the C library, or in another that every program has.
pub fn is_runtime(frame: &str) -> bool {
    stack::library(frame).is_some_and(|name| KNOWLEDGE.runtime_libraries.matches(name))
}

fn only_waits(frame: &str) -> bool {
    let is_user = stack::library(frame) != Some(stack::KERNEL);
    is_runtime(frame) || is_user && KNOWLEDGE.waiting_code.matches(stack::function(frame))
}

/// Whether a frame only waits, locks or unlocks for its caller, or is not known at all.
pub fn is_plumbing(frame: &str) -> bool {
    frame == stack::UNKNOWN
        || only_waits(frame)
        || KNOWLEDGE.lock_code.matches(stack::function(frame))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: u32 = 1 << FutexTrait::Plain as u32;
    const TWO: u32 = 1 << FutexTrait::Two as u32;
    const REPEATED: u32 = 1 << FutexTrait::Repeated as u32;

    #[test]
    fn contention_is_told_from_idleness() {
        let (bare, wait) = ("libc.so.6+0x85f16", "pthread_cond_wait");
        for (frames, futex, name, is_lock) in [
            (&[bare, wait, "worker"][..], Some(0), "condition", false),
            (&[bare, wait, "worker"], Some(TWO | REPEATED), "condition", false),
            (&[bare, bare, wait, "worker"], Some(PLAIN | TWO), "condition-mutex", true),
            (&[bare, wait, "Table::lock", "insert"], Some(0), "condition-lock", true),
            (&[bare, wait, "wait_for_work", "Table::lock"], Some(0), "condition", false),
            (&[bare, "pthread_join", "main"], Some(TWO), "thread-wait", false),
            (&["__lll_lock_wait_private", "malloc"], Some(PLAIN | TWO), "malloc-arena", true),
            (
                &[bare, wait, "os::PlatformEvent::park", "ObjectMonitor::wait"],
                Some(0),
                "java-vm-wait",
                false,
            ),
            (
                &[bare, wait, "os::PlatformEvent::park", "ObjectMonitor::EnterI"],
                Some(0),
                "java-monitor",
                true,
            ),
            (&[bare, "pthread_mutex_lock", "log_printf"], Some(PLAIN | TWO), "pthread-mutex", true),
            (&["stripped+0x10"], Some(PLAIN | TWO), "futex-mutex", true),
            // A counter that happens to be 2 is not a mutex.
            (&["syscall", "stripped+0x10"], Some(TWO), "unrecognised", false),
            (&["syscall", "stripped+0x10"], Some(TWO | REPEATED), "futex-mutex", true),
            (&["pthread_spin_lock", "f"], None, "pthread-spinlock", true),
            (&["poll_queue", "main"], None, "unrecognised", false),
        ] {
            let found = classify(&Wait { frames, futex, ..Wait::default() });
            assert_eq!((&*found.name, found.kind.is_some()), (name, is_lock), "{frames:?}");
        }
    }

    #[test]
    fn a_bare_futex_call_is_a_latch_only_in_mariadb() {
        let frames = &["syscall [libc.so.6]", "mariadbd+0xde2b6d"];
        let in_program =
            |program| classify(&Wait { frames, program, futex: Some(PLAIN), variable: None }).kind;
        assert_eq!(["mariadbd", "other"].map(in_program), [Some(Kind::Rwlock), None]);
    }

    #[test]
    fn every_lock_is_described_and_every_rule_has_a_condition() {
        for primitive in &KNOWLEDGE.primitive {
            assert_eq!(primitive.kind.is_some(), !primitive.is.is_empty(), "{}", primitive.name);
            assert!(
                !(primitive.frames.is_empty()
                    && primitive.futex.is_empty()
                    && primitive.library.is_empty()),
                "{primitive:?}"
            );
        }
    }
}
