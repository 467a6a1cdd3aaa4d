// SPDX-License-Identifier: MIT
//! Formats findings, with the stacks that are their evidence.

use locktune_core::attribution::Parties;
use locktune_core::format::{percent, printable};
use locktune_core::primitives::{is_plumbing, is_runtime};
use locktune_core::profile::Finding;
use locktune_core::sample::{Lock, Period};
use locktune_core::{findings, stack};

const WIDTH: usize = 100;
const FRAMES_SHOWN: usize = 4;

pub fn paragraph(first_indent: &str, text: &str) -> String {
    let indent = " ".repeat(first_indent.len());
    let options =
        textwrap::Options::new(WIDTH).initial_indent(first_indent).subsequent_indent(&indent);
    // A path or a setting that is broken across lines could not be copied.
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

/// Returns the few functions that say most of a stack, innermost first: the first in the kernel,
/// and then the program's own.
fn outline(frames: &[String]) -> String {
    let own = frames.iter().filter(|frame| !is_plumbing(frame));
    let (kernel, user): (Vec<_>, Vec<_>) =
        own.partition(|it| stack::library(it) == Some(stack::KERNEL));
    let in_kernel = if user.is_empty() { FRAMES_SHOWN } else { 1 };
    // Of the frames without a symbol, one is enough.
    let has_symbol =
        |&(rank, frame): &(usize, &String)| rank == 0 || stack::address(frame).is_none();
    let user = user.into_iter().enumerate().filter(has_symbol).map(|(_, frame)| frame);
    let mut shown =
        Vec::from_iter(kernel.into_iter().take(in_kernel).chain(user).take(FRAMES_SHOWN));
    if shown.is_empty() {
        shown.extend(frames.iter().filter(|frame| !is_runtime(frame)).take(FRAMES_SHOWN));
    }
    let functions = Vec::from_iter(shown.into_iter().map(|frame| stack::function(frame)));
    if functions.is_empty() { "(stack not seen)".into() } else { functions.join(" < ") }
}

fn busiest(label: &str, parties: &Parties, wait_ns: u64) -> Option<String> {
    let with_stack =
        parties.grouped(|it| (!it.stack.is_empty()).then(|| (&it.process, outline(&it.stack))));
    let ((process, outline), ns, _) = with_stack.first()?;
    let share = percent((*ns as f64 / wait_ns as f64).min(1.0));
    Some(paragraph(label, &format!("{share} in {process}: {outline}")))
}

/// Formats a period's findings in full.
pub fn findings(found: &[Finding], period: &Period) -> String {
    let mut text = String::from("Findings\n");
    if found.is_empty() {
        text += &paragraph("  ", &findings::none_found());
    }
    for (rank, finding) in (1..).zip(found) {
        text += &paragraph(&format!("  {rank}. "), &finding.summary);
        text += &paragraph("     Why:     ", &finding.cause);
        let is_its = |it: &&Lock| (&it.id.name, it.wait_ns()) == (&finding.lock, finding.wait_ns);
        if let Some(lock) = period.locks.iter().find(is_its) {
            text.extend(busiest("     Waiters: ", &lock.waiters, finding.wait_ns));
            text.extend(busiest("     Holders: ", &lock.holders, finding.wait_ns));
        }
        text += &paragraph("     Remedy:  ", &finding.advice);
    }
    for gap in &period.blind_spots {
        text += &paragraph("  ", &format!("Not seen: {}; {}.", gap.what, gap.reason));
    }
    text
}
