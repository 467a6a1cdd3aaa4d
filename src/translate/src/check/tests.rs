// SPDX-License-Identifier: MIT
//! Tests each rule with an image that keeps it and one that does not.

use super::*;
use crate::abi::{Fixup, HEADER_BYTES};

/// Assembles an image from hexadecimal bytes and these words:
///
/// - `mask` is `and rax, [mask]`, and `mask11` the same for r11;
/// - `!` gives the next instruction a fixup;
/// - `head` marks a place, and `back` jumps there;
/// - `charge` charges the budget, and `cheat` does but goes on when it is spent.
fn image(text: &str) -> Image {
    let mut code = vec![0xcc; HEADER_BYTES];
    let (mut faulting, mut to_exit, mut head) = (Vec::new(), Vec::new(), 0);
    let refer = |code: &mut Vec<u8>, opcode: &[u8], target: usize| {
        code.extend(opcode);
        code.extend((target as i32 - code.len() as i32 - 4).to_le_bytes());
    };
    for word in text.split_whitespace() {
        match word {
            "mask" => code.extend([0x48, 0x23, 0x44, 0x24, abi::FRAME_MASK as u8]),
            "mask11" => code.extend([0x4c, 0x23, 0x5c, 0x24, abi::FRAME_MASK as u8]),
            "!" => faulting.push(code.len() as u32),
            "head" => head = code.len(),
            "back" => refer(&mut code, &[0x0f, 0x85], head),
            "charge" | "cheat" => {
                code.extend([0x48, 0x83, 0x6c, 0x24, 0x50, 0x01, 0x0f, 0x88, 0, 0, 0, 0]);
                to_exit.extend((word == "charge").then_some(code.len()));
            }
            hex => code.extend(
                (0..hex.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
            ),
        }
    }
    let exit = code.len();
    for end in to_exit {
        code[end - 4..end].copy_from_slice(&((exit - end) as u32).to_le_bytes());
    }
    refer(&mut code, &[0xe9], abi::HEADER_LEAVE as usize);
    code.push(0xcc);
    let fixup = |instruction| Fixup { instruction, handler: exit as u32 };
    Image {
        code,
        constant_bytes: 0,
        fixups: faulting.into_iter().map(fixup).collect(),
        entries: vec![HEADER_BYTES as u32],
    }
}

fn complaint(image: Image) -> String {
    check(image).err().map(|error| format!("{error:#}")).unwrap_or_default()
}

#[test]
fn each_planted_fault_is_caught_and_its_twin_passes() {
    let long = |count| "ffc0 ".repeat(count);
    #[rustfmt::skip]
    let cases: &[(&str, &str, &str)] = &[
        // mov rbx, [rax]
        ("mask ! 488b18", "! 488b18", "not masked"),
        ("mask ! 488b18", "mask 488b18", "no fixup"),
        ("mask 48ffc1 ! 488b18", "mask 48f7d8 ! 488b18", "not masked"),
        ("mask 48f7e9 mask ! 488b18", "mask 48f7e9 ! 488b18", "not masked"),
        ("mask 0f8400000000 ! 488b18", "0f8405000000 mask ! 488b18", "not masked"),
        ("head charge mask ! 488b18 back", "mask head charge ! 488b18 back", "not masked"),
        // A displacement, an index, a constant address, and steps from a masked one.
        ("mask ! 488b980000ffff", "mask ! 488b980000c0ff", "not masked"),
        ("mask 89c9 ! 488b1cc8", "mask 4863c9 ! 488b1cc8", "index is unbounded"),
        ("mask 4883e17f ! 488b1cc8", "mask 4883e180 ! 488b1cc8", "index is unbounded"),
        ("mask f7d1 ! 488b1cc8", "mask 0fbcca ! 488b1cc8", "index is unbounded"),
        ("48b80000000000400000 ! 488b18", "48b80000000000c0ffff ! 488b18", "not masked"),
        ("! 488b1c2500000040", "! 488b1c2500000081", "not masked"),
        ("mask 482d00800000 ! 488b18", "mask 482d00000100 4883e801 ! 488b18", "not masked"),
        ("mask ! 488b18", "mask ! 67488b18", "not of 64 bits"),
        // Segments.
        ("! 64488b1c2528000000", "! 65488b1c2528000000", "kernel's segment"),
        ("! 64488b1c2528000000", "mask ! 64488b18", "FS base"),
        // The kernel's stack, the budget and the image's own address.
        ("488b442440", "488b442458", "kernel address"),
        ("4803442440", "4803442458", "kernel address"),
        ("4889442438", "4889442440", "kernel address"),
        ("4889442438", "4889442448", "kernel address"),
        ("4889442438", "4889442450", "kernel address"),
        ("mask ! 488b18", "4823442438 ! 488b18", "kernel address"),
        ("4889d8", "4889e0", "kernel address"),
        ("4889d8", "4889c4", "kernel address"),
        ("488d4308", "488d0500000000", "kernel address"),
        // The program's stack pointer, which a loop must not walk below zero.
        ("head charge ! 498942f8 4d8d52f8 back", "head charge 4d8d52f8 back", "stack pointer"),
        ("! 498b02", "4989c2 ! 498b02", "not masked"),
        // lock inc qword [r11], xchg [r11], rax and rep stosq.
        ("mask11 4983e3f8 ! f049ff03", "mask11 4983e3fc ! f049ff03", "misaligned"),
        ("mask11 4983e3f8 ! 498703", "mask11 ! 498703", "misaligned"),
        ("89ff 81e1ff030000 ! f348ab", "89ff 89c9 ! f348ab", "count is unbounded"),
        ("89ff 81e1ff030000 ! f348ab", "81e1ff030000 ! f348ab", "not masked"),
        // div rbx and addps can fault without touching memory.
        ("! 48f7f3", "48f7f3", "no fixup"),
        ("! 0f58c1", "0f58c1", "no fixup"),
        ("ffc0", "! ffc0", "no instruction that can fault"),
        // Loops and long runs.
        ("head charge back", "head back", "without charging"),
        ("head charge back", "head cheat back", "budget is spent"),
        ("head charge back", "head 0f840c000000 charge back", "without charging"),
        (&format!("{} charge {}", long(900), long(900)), &long(1800), "too long"),
        // Jumps into an instruction, and an endbr64 inside one.
        ("0f8405000000 b8fa000000", "0f8401000000 b8fa000000", "no instruction follows"),
        ("head charge back", "b8 head fa000000 charge back", "back to no instruction"),
        ("e901000000 cc ffc0", "e900000000 ffc0", "not followed by a trap"),
        ("b8f30f1efb", "b8f30f1efa", "endbr64"),
    ];
    for (good, bad, cause) in cases {
        assert_eq!(complaint(image(good)), "", "{good}");
        let said = complaint(image(bad));
        assert!(said.contains(cause), "{bad:.80}: {said}");
    }
}

#[test]
fn nothing_off_the_list_passes() {
    #[rustfmt::skip]
    let refused = [
        ("cli", "fa"), ("hlt", "f4"), ("std", "fd"), ("popf", "9d"), ("stac", "0f01cb"),
        ("mov cr3", "0f22d8"), ("mov dr7", "0f23f8"), ("mov fs", "8ee0"), ("swapgs", "0f01f8"),
        ("rdgsbase", "f3480faec8"), ("wrpkru", "0f01ef"), ("xrstor", "0fae28"), ("wrmsr", "0f30"),
        ("out", "ee"), ("syscall", "0f05"), ("int 0x80", "cd80"), ("int3", "cc"), ("ret", "c3"),
        ("call", "e800000000"), ("jmp rax", "ffe0"), ("jmp short", "eb00"), ("push", "50"),
        ("sgdt", "0f0100"), ("bt [rax], rbx", "480fa318"), ("vpgatherdd", "c4e269900c98"),
        ("maskmovdqu", "660ff7c1"), ("xlat", "d7"), ("fld", "d900"), ("MMX paddb", "0ffcc1"),
        ("prefetch", "0f1800"), ("repe cmpsb", "f3a6"), ("xbegin", "c7f800000000"),
        ("pause with REX", "f34190"),
    ];
    for (name, hex) in refused {
        let said = complaint(image(&format!("mask ! {hex}")));
        assert!(said.contains("allow-list"), "{name}: {said}");
    }
}

#[test]
fn entries_and_handlers_are_starts_of_instructions() {
    let good = image("mask ! 488b18");
    for entry in [0, 8, 17, 4096] {
        assert_ne!(complaint(Image { entries: vec![16, entry], ..good.clone() }), "", "{entry}");
    }
    for handler in [0, 8, 16, 21, 22, 4096] {
        let fixups = vec![Fixup { instruction: 21, handler }];
        assert_ne!(complaint(Image { fixups, ..good.clone() }), "", "{handler}");
    }
}

#[test]
fn only_constants_are_compared_with_and_they_never_run() {
    // `cmp r11, [rip + distance]`, whose next instruction is 6 bytes before the one constant.
    let comparing = |distance: i32| {
        let mut image = image(&format!("4c3b1d{:08x}", distance.swap_bytes()));
        image.code.extend([0x90; 8]);
        Image { constant_bytes: 8, ..image }
    };
    assert_eq!(complaint(comparing(6)), "");
    for distance in [-23, 5, 7, 4096] {
        assert!(complaint(comparing(distance)).contains("kernel address"), "{distance}");
    }
    assert!(complaint(Image { entries: vec![16, 29], ..comparing(6) }).contains("no instruction"));
    assert!(complaint(Image { constant_bytes: 4096, ..comparing(6) }).contains("no code"));
}
