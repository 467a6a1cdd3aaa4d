// SPDX-License-Identifier: MIT
//! The part of a program that is known so far. It grows from the places where paths ended.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};

use super::postorder::reverse_postorder;
use super::step::{LOW_ADDRESSES, Node, Step};
use crate::abi::{Cause, Exit, PAGE_BYTES};

/// The number of instructions that are decoded after one miss. Looking further ahead saves rounds
/// of translation, but takes in code that never runs.
const LOOK_AHEAD: usize = 128;
/// The most instructions that are kept for a program, which keeps an image under the module's
/// limit. Four commands of redis-server run about 20,000.
const MAX_INSTRUCTIONS: usize = 64_000;
/// The most targets that are kept for one indirect branch.
const MAX_TARGETS: usize = 256;
/// The number of a return's targets beyond which no more are predicted, since a predicted target
/// may never be used.
const MAX_PREDICTED_TARGETS: usize = 32;
/// The most return addresses that are remembered for one place in the code.
const MAX_STACK_DEPTH: usize = 16;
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

/// Where a program's known instructions are, without their bytes. To a [`Paths`] it is only a hint
/// of what to decode, so a wrong one does no harm.
#[derive(Clone, Default)]
pub struct Outline {
    instructions: HashSet<u64>,
    targets: HashMap<u64, Vec<u64>>,
}

impl Outline {
    /// Returns the number of instructions.
    pub fn size(&self) -> usize {
        self.instructions.len()
    }

    /// Returns the outline for a process in which the code lies elsewhere. What `relocate` finds no
    /// address for is left out.
    pub fn moved(&self, relocate: impl Fn(u64) -> Option<u64>) -> Self {
        let all = |addresses: &[u64]| addresses.iter().filter_map(|&it| relocate(it)).collect();
        let targets =
            self.targets.iter().filter_map(|(&from, to)| Some((relocate(from)?, all(to))));
        Self {
            instructions: self.instructions.iter().filter_map(|&it| relocate(it)).collect(),
            targets: targets.collect(),
        }
    }
}

/// The control-flow graph of the part of a program that has been decoded.
#[derive(Default)]
pub struct Paths {
    pages: HashMap<u64, Box<Page>>,
    nodes: HashMap<u64, Node>,
    /// Where each indirect jump, indirect call and return is known to go.
    targets: HashMap<u64, Vec<u64>>,
    /// The return addresses of the calls that led to each place from which decoding may go on after
    /// a miss. Without them, each of those returns would take a miss of its own.
    stacks: HashMap<u64, Vec<u64>>,
    /// The code that is taken in as soon as it is reached, without waiting for a miss.
    expected: Outline,
}

impl Paths {
    /// Starts with no code, but expects the program to have that of `outline`.
    pub fn expecting(outline: Outline) -> Self {
        Self { expected: outline, ..Self::default() }
    }

    pub fn outline(&self) -> Outline {
        Outline {
            instructions: self.nodes.keys().copied().collect(),
            targets: self.targets.clone(),
        }
    }

    /// Returns every page that has been read, with its address. An image depends on nothing else in
    /// the program.
    pub fn pages(&self) -> impl Iterator<Item = (u64, &Page)> {
        self.pages.iter().map(|(&address, page)| (address, &**page))
    }

    /// Whether little more code can be taken in.
    pub fn is_nearly_full(&self) -> bool {
        self.nodes.len() > MAX_INSTRUCTIONS / 4 * 3
    }

    /// Returns the number of instructions that have been decoded.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Adds the code or the branch target whose absence caused `exit`. `target` is where an
    /// indirect branch would have gone. Returns whether anything was new.
    pub fn learn(&mut self, program: &mut dyn Program, exit: Exit, target: u64) -> bool {
        match exit.cause {
            Cause::Untranslated => {
                self.explore_from(program, exit.address, self.stack_at(exit.address))
            }
            Cause::Target => {
                let is_new = self.add_target(exit.address, target);
                if is_new {
                    let Node { instruction, step } = self.nodes[&exit.address];
                    let mut stack =
                        self.stack_at(if step == Step::Return { target } else { exit.address });
                    stack.extend((step == Step::IndirectCall).then(|| instruction.next_ip()));
                    self.explore_from(program, target, stack);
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

    fn stack_at(&self, address: u64) -> Vec<u64> {
        self.stacks.get(&address).cloned().unwrap_or_default()
    }

    fn remember_stack(&mut self, address: u64, stack: &[u64]) {
        let nearest = &stack[stack.len().saturating_sub(MAX_STACK_DEPTH)..];
        self.stacks.entry(address).or_insert_with(|| nearest.to_vec());
    }

    /// Decodes code from `start`. Each address to visit comes with the return addresses of the
    /// calls that led to it, so that a return's target can be predicted.
    fn explore_from(&mut self, program: &mut dyn Program, start: u64, stack: Vec<u64>) -> bool {
        let before = self.nodes.len();
        let mut look_ahead = LOOK_AHEAD;
        let mut places = VecDeque::from([(start, stack)]);
        while let Some((address, mut stack)) = places.pop_front() {
            if self.nodes.contains_key(&address) {
                if let Some(return_to) = stack.pop().filter(|&it| self.predict_return(address, it))
                {
                    places.push_front((return_to, stack));
                }
                continue;
            }
            let is_expected = self.expected.instructions.contains(&address);
            if self.nodes.len() >= MAX_INSTRUCTIONS || look_ahead == 0 && !is_expected {
                self.remember_stack(address, &stack);
                continue;
            }
            let node = match self.decode(program, address) {
                Ok(node) => node,
                Err(Unreadable::Refused) => Node::exit(Cause::Code),
                Err(Unreadable::NotNow) => continue,
            };
            self.nodes.insert(address, node);
            look_ahead -= usize::from(!is_expected);
            for target in self.expected.targets.remove(&address).into_iter().flatten() {
                if self.add_target(address, target) {
                    places.push_back((target, Vec::new()));
                }
            }

            let next = node.instruction.next_ip();
            match node.step {
                Step::Nothing | Step::Plain | Step::Push | Step::Pop | Step::Leave => {
                    places.push_front((next, stack));
                }
                Step::Jump(target) => places.push_front((target, stack)),
                Step::Branch(target) => {
                    // Compilers put the likelier way straight ahead.
                    places.push_back((target, stack.clone()));
                    places.push_front((next, stack));
                }
                Step::Call(target) => {
                    self.remember_stack(next, &stack);
                    stack.push(next);
                    places.push_front((target, stack));
                }
                Step::Return => {
                    if let Some(return_to) = stack.pop() {
                        self.add_target(address, return_to);
                        places.push_front((return_to, stack));
                    }
                }
                Step::IndirectJump => self.remember_stack(address, &stack),
                Step::IndirectCall => {
                    self.remember_stack(address, &stack);
                    self.remember_stack(next, &stack);
                }
                Step::Exit(_) => {}
            }
        }
        self.nodes.len() > before
    }

    /// Adds `return_to` as a target of the returns in the already decoded function that contains
    /// `start`. Returns whether that is new.
    fn predict_return(&mut self, start: u64, return_to: u64) -> bool {
        let (mut ahead, mut seen, mut is_new) = (vec![start], HashSet::default(), false);
        while let Some(address) = ahead.pop().filter(|_| seen.len() < LOOK_AHEAD) {
            let Some(node) = self.node(address).filter(|_| seen.insert(address)) else { continue };
            match node.step {
                Step::Return if self.targets(address).len() < MAX_PREDICTED_TARGETS => {
                    is_new |= self.add_target(address, return_to);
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
        if reached.is_empty() {
            self.stacks.clear();
        }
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
        let is_known = |address: &u64| self.nodes.contains_key(address);
        let known_successors = |address| self.successors(address).filter(is_known);
        reverse_postorder(sites.iter().copied().filter(is_known), known_successors)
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
