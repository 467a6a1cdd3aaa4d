// SPDX-License-Identifier: MIT
//! Follows every path through an audited function, and through what its sections call.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use locktune_core::catalogue;
use locktune_core::lock::Kind;

use super::Doubt;
use super::effects::Context;
use super::image::Image;
use super::registers::{self, Registers, Task};
use crate::machine::kallsyms::{Symbol, Symbols};

/// The most instructions that are followed for one function, and the deepest that calls may nest.
const MAX_STEPS: usize = 200_000;
const MAX_DEPTH: usize = 24;
/// The furthest into a function that its ftrace site lies, which is after an `endbr64`.
const FTRACE_SITE: u64 = 4;

/// Returns the functions that begin a section on a kind of lock, and those that end one.
fn lock_functions(kind: Kind) -> [&'static [&'static str]; 2] {
    match kind {
        Kind::Mutex => {
            [&["mutex_lock", "mutex_lock_killable", "mutex_lock_interruptible"], &["mutex_unlock"]]
        }
        Kind::Rwsem => [&["down_write", "down_write_killable"], &["up_write", "downgrade_write"]],
        _ => [&["_raw_spin_lock"], &["_raw_spin_unlock"]],
    }
}

/// One point of a walk. `section` is the address of the call that took the lock, while it is held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    address: u64,
    section: Option<u64>,
}

/// The ways in which a function can return.
#[derive(Clone, Copy, Default)]
struct Returns {
    /// With the lock still held, and its result pointing into this task.
    inside: Option<Task>,
    outside: bool,
}

/// The points of one function that are still to be visited, and what is known at all that were.
#[derive(Default)]
struct Frame {
    known: HashMap<Point, Registers>,
    pending: Vec<Point>,
    returns: Returns,
}

impl Frame {
    fn reach(&mut self, point: Point, registers: &Registers) {
        let before = self.known.get(&point);
        let after = before.unwrap_or(registers).either(registers);
        if before != Some(&after) {
            self.known.insert(point, after);
            self.pending.push(point);
        }
    }

    fn leave(&mut self, section: Option<u64>, registers: &Registers) {
        match section {
            Some(_) => {
                self.returns.inside = self.returns.inside.max(Some(registers.task(Register::RAX)))
            }
            None => self.returns.outside = true,
        }
    }
}

pub struct Walk<'a> {
    image: &'a Image,
    symbols: &'a Symbols,
    shared: &'a [&'a str],
    audited: &'a [Range<u64>],
    takes: &'static [&'static str],
    releases: &'static [&'static str],
    /// What each callee does with the arguments that it was given, or `None` while it is followed.
    callees: HashMap<(u64, Registers), Option<Returns>>,
    depth: usize,
    steps: usize,
    has_section: bool,
    /// The first place that could not be followed. The walk goes on, since a misuse says more.
    lost_at: Option<String>,
}

impl<'a> Walk<'a> {
    pub fn new(
        image: &'a Image,
        symbols: &'a Symbols,
        kind: Kind,
        shared: &'a [&'a str],
        audited: &'a [Range<u64>],
    ) -> Self {
        let ([takes, releases], callees) = (lock_functions(kind), HashMap::new());
        let (depth, steps, has_section, lost_at) = (0, 0, false, None);
        Self {
            image,
            symbols,
            shared,
            audited,
            takes,
            releases,
            callees,
            depth,
            steps,
            has_section,
            lost_at,
        }
    }

    pub fn run(mut self) -> Result<(), Doubt> {
        for code in self.audited {
            if self.symbols.containing(code.start).is_some_and(Symbol::is_fragment) {
                continue;
            }
            let entry = Point { address: code.start, section: None };
            if self.follow(entry, &Registers::unknown()).map_err(Doubt::Unsafe)?.inside.is_some() {
                self.lose(code.start, "is not seen to release its lock on every path");
            }
        }
        match self.lost_at {
            Some(why) => Err(Doubt::Undecided(why)),
            None if self.has_section => Ok(()),
            None => Err(Doubt::Undecided("it calls no lock function itself".into())),
        }
    }

    fn place(&self, address: u64) -> String {
        self.symbols.containing(address).map_or("code without a name".into(), Symbol::to_string)
    }

    fn lose(&mut self, address: u64, why: &str) {
        self.lost_at =
            self.lost_at.take().or_else(|| Some(format!("{} {why}", self.place(address))));
    }

    /// Whether a function that begins at `address` has a name that passes `test`.
    fn begins(&self, address: u64, test: impl Fn(&str) -> bool) -> bool {
        self.symbols
            .all_containing(address)
            .any(|it| it.addresses.start == address && test(it.name()))
    }

    /// Returns the function that a branch leads to. Under call depth tracking, a call goes to some
    /// instructions in the padding before it.
    fn past_padding(&self, target: u64) -> u64 {
        let padding =
            self.symbols.all_containing(target).find(|it| it.name().starts_with("__pfx_"));
        padding.map_or(target, |it| it.addresses.end)
    }

    /// Returns where a jump or call leads, if that is known.
    fn target(&self, branch: &Instruction, registers: &Registers) -> Option<u64> {
        if branch.op0_kind() != OpKind::NearBranch64 {
            return registers.value(branch.op0_register()).as_constant();
        }
        let target = branch.near_branch_target();
        // A retpoline is named after the register that it branches through.
        let through = self.symbols.all_containing(target).find_map(|symbol| {
            let (_, name) = symbol.name().strip_prefix("__x86_indirect_")?.split_once("thunk_")?;
            registers::all().find(|register| format!("{register:?}").eq_ignore_ascii_case(name))
        });
        match through {
            Some(register) => registers.value(register).as_constant(),
            None => Some(self.past_padding(target)),
        }
    }

    /// Whether a call is a tracer's, at the start of the function that it traces.
    fn is_ftrace_site(&self, call: &Instruction) -> bool {
        let is_tracer = |symbol: &Symbol| {
            let name = symbol.name();
            name == "__fentry__"
                || name.starts_with("ftrace_")
                || name.starts_with("bpf_trampoline")
        };
        self.symbols
            .containing(call.ip())
            .is_some_and(|it| call.ip() - it.addresses.start <= FTRACE_SITE)
            && self.symbols.all_containing(call.near_branch_target()).any(is_tracer)
    }

    /// Whether only padding follows an instruction in its function, so that it cannot return.
    fn is_last(&self, instruction: &Instruction) -> bool {
        self.symbols.containing(instruction.ip()).is_some_and(|function| {
            let mut rest = self.image.instructions(instruction.next_ip()..function.addresses.end);
            rest.all(|it| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
        })
    }

    /// Whether the function at `address` may end by jumping to a lock function. Its caller would then
    /// seem to have taken the lock.
    fn jumps_to_lock(&self, address: u64, depth: usize) -> bool {
        let Some(function) = self.symbols.containing(address) else { return false };
        let jumps = self.image.instructions(function.addresses.clone()).filter(|it| {
            it.op0_kind() == OpKind::NearBranch64 && it.flow_control() != FlowControl::Call
        });
        let mut targets = jumps.map(|it| self.past_padding(it.near_branch_target()));
        targets.any(|target| {
            self.begins(target, |name| self.takes.contains(&name))
                || depth > 0
                    && self.begins(target, |name| name != function.name())
                    && self.jumps_to_lock(target, depth - 1)
        })
    }

    /// Follows one function from `entry`, or says how it misuses `current`.
    fn follow(&mut self, entry: Point, registers: &Registers) -> Result<Returns, String> {
        let (mut frame, mut factory) = (Frame::default(), InstructionInfoFactory::new());
        frame.reach(entry, registers);
        while let Some(point) = frame.pending.pop() {
            self.steps += 1;
            let instruction =
                self.image.instruction(point.address).filter(|_| self.steps < MAX_STEPS);
            let Some(instruction) = instruction else {
                self.lose(point.address, "cannot be followed to its end");
                break;
            };
            let mut registers = frame.known[&point].clone();
            let Self { image, shared, .. } = *self;
            (Context { image, shared, is_inside: point.section.is_some() })
                .apply(&instruction, factory.info(&instruction), &mut registers)
                .map_err(|misuse| format!("{} {misuse}", self.place(point.address)))?;
            self.go_on(&mut frame, &instruction, point.section, registers)?;
        }
        Ok(frame.returns)
    }

    /// Adds whatever can come after an instruction to `frame`.
    fn go_on(
        &mut self,
        frame: &mut Frame,
        instruction: &Instruction,
        section: Option<u64>,
        registers: Registers,
    ) -> Result<(), String> {
        let (address, next) = (instruction.ip(), Point { address: instruction.next_ip(), section });
        if let Some(target) = self.image.static_branch(address) {
            frame.reach(next, &registers);
            target
                .into_iter()
                .for_each(|address| frame.reach(Point { address, section }, &registers));
            return Ok(());
        }
        match instruction.flow_control() {
            FlowControl::Next => frame.reach(next, &registers),
            FlowControl::Return => frame.leave(section, &registers),
            FlowControl::ConditionalBranch => {
                frame.reach(next, &registers);
                self.jump(frame, instruction, section, registers)?;
            }
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                self.jump(frame, instruction, section, registers)?;
            }
            FlowControl::Call if self.is_ftrace_site(instruction) => frame.reach(next, &registers),
            FlowControl::Call | FlowControl::IndirectCall => {
                let outcomes = self.call(instruction, section, registers)?;
                for (section, registers) in
                    outcomes.into_iter().filter(|_| !self.is_last(instruction))
                {
                    frame.reach(Point { section, ..next }, &registers);
                }
            }
            FlowControl::Exception
                if self.image.is_fatal_trap(address) || self.is_last(instruction) => {}
            FlowControl::Exception => frame.reach(next, &registers),
            _ => self.lose(address, "has a breakpoint, such as a kprobe's"),
        }
        Ok(())
    }

    fn jump(
        &mut self,
        frame: &mut Frame,
        jump: &Instruction,
        section: Option<u64>,
        registers: Registers,
    ) -> Result<(), String> {
        let Some(address) = self.target(jump, &registers) else {
            // It may be a switch, and so lead to any part of the function.
            self.lose(jump.ip(), "makes an indirect jump");
            return Ok(());
        };
        let is_tail_call = self.symbols.containing(address).is_some_and(|to| {
            to.addresses.start == address && !to.is_fragment() && !to.addresses.contains(&jump.ip())
        });
        if self.begins(address, |name| name.ends_with("_return_thunk")) {
            frame.leave(section, &registers);
        } else if is_tail_call && section.is_none() {
            // A lock that is taken by a jump seems to be the caller's, and is not delegated here.
            frame.leave(section, &registers);
        } else if is_tail_call {
            for (section, registers) in self.call(jump, section, registers)? {
                frame.leave(section, &registers);
            }
        } else {
            frame.reach(Point { address, section }, &registers);
        }
        Ok(())
    }

    /// Returns the section and the registers after a call, for each way in which it can return.
    fn call(
        &mut self,
        call: &Instruction,
        section: Option<u64>,
        mut registers: Registers,
    ) -> Result<Vec<(Option<u64>, Registers)>, String> {
        let (address, target, known) =
            (call.ip(), self.target(call, &registers), catalogue::callees());
        let is = |test: &dyn Fn(&str) -> bool| target.is_some_and(|it| self.begins(it, test));
        let untouched = Returns { inside: Some(Task::None), outside: false };

        let returns = if is(&|name| known.never_return.matches(name)) {
            Returns::default()
        } else if section.is_none() {
            // The module delegates only a wait whose return address is in the audited function.
            let may_begin = self.audited.iter().any(|code| code.contains(&address));
            let begins = may_begin && is(&|name| self.takes.contains(&name));
            if begins {
                registers.take_lock();
                self.has_section = true;
            } else if may_begin && target.is_some_and(|it| self.jumps_to_lock(it, 2)) {
                self.lose(address, "takes a lock through another function");
            }
            registers.finish_call(Task::None);
            return Ok(vec![(begins.then_some(address), registers)]);
        } else if is(&|name| self.releases.contains(&name)) && registers.names_lock() {
            Returns { inside: None, outside: true }
        } else if is(&|name| known.harmless.matches(name)) {
            untouched
        } else if is(&|name| known.user_memory.matches(name)) {
            return Err(format!("{} touches user memory", self.place(address)));
        } else if let Some(target) = target {
            self.enter(Point { address: target, section }, registers.for_callee())?
        } else {
            self.lose(address, "makes an indirect call");
            untouched
        };

        let mut outcomes = Vec::new();
        if let Some(result) = returns.inside {
            let mut registers = registers.clone();
            registers.finish_call(result);
            outcomes.push((section, registers));
        }
        if returns.outside {
            registers.leave_section();
            outcomes.push((None, registers));
        }
        Ok(outcomes)
    }

    /// Follows a function that a section calls, unless it has been followed with these arguments.
    fn enter(&mut self, entry: Point, arguments: Registers) -> Result<Returns, String> {
        let key = (entry.address, arguments);
        match self.callees.get(&key) {
            Some(&Some(returns)) => return Ok(returns),
            None if self.depth < MAX_DEPTH => {}
            _ => {
                self.lose(entry.address, "recurses, or is called too deeply");
                return Ok(Returns::default());
            }
        }
        self.callees.insert(key.clone(), None);
        self.depth += 1;
        let returns = self.follow(entry, &key.1)?;
        self.depth -= 1;
        self.callees.insert(key, Some(returns));
        Ok(returns)
    }
}
