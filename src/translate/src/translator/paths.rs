// SPDX-License-Identifier: MIT
//! The part of a program that is known so far. It grows from the places where paths ended.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};

use super::step::{LOW_ADDRESSES, Node, Step};
use crate::abi::{Cause, Exit, PAGE_BYTES};

/// The number of instructions that are decoded after one miss. Looking further ahead saves rounds
/// of translation, but takes in code that never runs.
const LOOK_AHEAD: usize = 128;
/// The most instructions that are kept for a program, which keeps an image well under the module's
/// limit.
const MAX_INSTRUCTIONS: usize = 32_000;
/// The most targets that are kept for one indirect branch.
pub const MAX_TARGETS: usize = 32;
/// The number of a return's targets beyond which no more are predicted, since a predicted target
/// may never be used.
const MAX_PREDICTED_TARGETS: usize = 12;
const MAX_INSTRUCTION_BYTES: usize = 15;

pub type Page = [u8; PAGE_BYTES];

/// Why a page of a program could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// The page is not code, or could change without being noticed.
    Refused,
    /// The page could not be read this time, and may be tried again.
    NotNow,
}

/// A source of a program's code, which is read by the address of each page.
pub trait Program {
    fn page(&mut self, address: u64) -> Result<Box<Page>, Unreadable>;
}

/// The control-flow graph of the part of a program that has been decoded.
#[derive(Default)]
pub struct Paths {
    pages: HashMap<u64, Box<Page>>,
    nodes: HashMap<u64, Node>,
    /// Where each indirect jump, indirect call and return is known to go.
    targets: HashMap<u64, Vec<u64>>,
}

impl Paths {
    /// Adds the code or the branch target whose absence caused `exit`. `target` is where an
    /// indirect branch would have gone. Returns whether anything was new.
    pub fn learn(&mut self, program: &mut dyn Program, exit: Exit, target: u64) -> bool {
        match exit.cause {
            Cause::Untranslated => self.explore(program, exit.address),
            Cause::Target => {
                let is_new = self.add_target(exit.address, target);
                if is_new {
                    let Node { instruction, step } = self.nodes[&exit.address];
                    let caller = (step == Step::IndirectCall).then(|| instruction.next_ip());
                    self.explore_from(program, target, caller.into_iter().collect());
                }
                is_new
            }
            _ => false,
        }
    }

    /// Decodes the code nearest to `start`. Returns whether anything was new.
    pub fn explore(&mut self, program: &mut dyn Program, start: u64) -> bool {
        self.explore_from(program, start, Vec::new())
    }

    /// Decodes code from `start`. Each address to visit comes with the return addresses of the
    /// calls that led to it, so that a return's target can be predicted.
    fn explore_from(&mut self, program: &mut dyn Program, start: u64, callers: Vec<u64>) -> bool {
        let before = self.nodes.len();
        let limit = MAX_INSTRUCTIONS.min(before + LOOK_AHEAD);
        let mut places = VecDeque::from([(start, callers)]);
        while let Some((address, mut callers)) = places.pop_front() {
            if self.nodes.contains_key(&address) {
                if let Some(caller) = callers.pop().filter(|&it| self.predict_return(address, it)) {
                    places.push_front((caller, callers));
                }
                continue;
            }
            if self.nodes.len() >= limit {
                continue;
            }
            let node = match self.decode(program, address) {
                Ok(node) => node,
                Err(Unreadable::Refused) => Node::exit(Cause::Code),
                Err(Unreadable::NotNow) => continue,
            };
            self.nodes.insert(address, node);

            let next = node.instruction.next_ip();
            match node.step {
                Step::Nothing | Step::Plain | Step::Push | Step::Pop | Step::Leave => {
                    places.push_front((next, callers));
                }
                Step::Jump(target) => places.push_front((target, callers)),
                Step::Branch(target) => places.extend([(next, callers.clone()), (target, callers)]),
                Step::Call(target) => {
                    callers.push(next);
                    places.push_front((target, callers));
                }
                Step::Return => {
                    if let Some(caller) = callers.pop() {
                        self.add_target(address, caller);
                        places.push_front((caller, callers));
                    }
                }
                Step::IndirectJump | Step::IndirectCall | Step::Exit(_) => {}
            }
        }
        self.nodes.len() > before
    }

    /// Adds `caller` as a target of the returns in the already decoded function that contains
    /// `start`. Returns whether that is new.
    fn predict_return(&mut self, start: u64, caller: u64) -> bool {
        let (mut ahead, mut seen, mut is_new) = (vec![start], HashSet::new(), false);
        while let Some(address) = ahead.pop().filter(|_| seen.len() < LOOK_AHEAD) {
            let Some(node) = self.node(address).filter(|_| seen.insert(address)) else { continue };
            match node.step {
                Step::Return if self.targets(address).len() < MAX_PREDICTED_TARGETS => {
                    is_new |= self.add_target(address, caller);
                }
                Step::Return => {}
                Step::Call(_) | Step::IndirectCall => ahead.push(node.instruction.next_ip()),
                _ => ahead.extend(self.successors(address)),
            }
        }
        is_new
    }

    /// Forgets whatever cannot be reached from `sites`.
    pub fn keep_only(&mut self, sites: &[u64]) {
        let reached: HashSet<u64> = self.in_order(sites).into_iter().collect();
        self.nodes.retain(|address, _| reached.contains(address));
        self.targets.retain(|address, _| reached.contains(address));
    }

    pub(super) fn node(&self, address: u64) -> Option<&Node> {
        self.nodes.get(&address)
    }

    pub(super) fn targets(&self, address: u64) -> &[u64] {
        self.targets.get(&address).map_or(&[], Vec::as_slice)
    }

    /// Returns the addresses that can follow the instruction at `address`. The best one to fall
    /// through to comes first.
    pub(super) fn successors(&self, address: u64) -> impl DoubleEndedIterator<Item = u64> {
        let node = &self.nodes[&address];
        let next = Some(node.instruction.next_ip());
        let (direct, learned) = match node.step {
            Step::Nothing | Step::Plain | Step::Push | Step::Pop | Step::Leave => {
                ([next, None], &[][..])
            }
            Step::Jump(target) | Step::Call(target) => ([Some(target), None], &[][..]),
            Step::Branch(target) => ([next, Some(target)], &[][..]),
            Step::IndirectJump | Step::IndirectCall | Step::Return => {
                ([None; 2], self.targets(address))
            }
            Step::Exit(_) => ([None; 2], &[][..]),
        };
        direct.into_iter().flatten().chain(learned.iter().copied())
    }

    /// Returns the known instructions that `sites` reach, in reverse postorder, so that only a
    /// cycle jumps backwards.
    pub(super) fn in_order(&self, sites: &[u64]) -> Vec<u64> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        let mut stack: Vec<_> = sites.iter().map(|&site| (site, false)).collect();
        while let Some((address, is_done)) = stack.pop() {
            if is_done {
                order.push(address);
            } else if self.nodes.contains_key(&address) && seen.insert(address) {
                stack.push((address, true));
                stack.extend(self.successors(address).map(|next| (next, false)));
            }
        }
        order.reverse();
        order
    }

    fn add_target(&mut self, branch: u64, target: u64) -> bool {
        let is_indirect = self.node(branch).is_some_and(|node| {
            matches!(node.step, Step::IndirectJump | Step::IndirectCall | Step::Return)
        });
        let known = self.targets(branch);
        let is_wanted = is_indirect
            && target < LOW_ADDRESSES
            && known.len() < MAX_TARGETS
            && !known.contains(&target);
        if is_wanted {
            self.targets.entry(branch).or_default().push(target);
        }
        is_wanted
    }

    fn decode(&mut self, program: &mut dyn Program, address: u64) -> Result<Node, Unreadable> {
        let offset = address as usize % PAGE_BYTES;
        let start = address - offset as u64;
        let on_this_page = &self.page(program, start)?[offset..];
        if let Some(node) = Node::decode(on_this_page, address) {
            return Ok(node);
        }
        let mut bytes = on_this_page.to_vec();
        bytes.extend(&self.page(program, start + PAGE_BYTES as u64)?[..MAX_INSTRUCTION_BYTES]);
        Node::decode(&bytes, address).ok_or(Unreadable::Refused)
    }

    fn page(&mut self, program: &mut dyn Program, start: u64) -> Result<&Page, Unreadable> {
        Ok(match self.pages.entry(start) {
            Entry::Occupied(page) => page.into_mut(),
            Entry::Vacant(place) => place.insert(program.page(start)?),
        })
    }
}
