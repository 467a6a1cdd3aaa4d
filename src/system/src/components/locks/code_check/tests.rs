// SPDX-License-Identifier: MIT
//! Checks small kernels that are written in assembly, most with a planted fault.
#![cfg(target_arch = "x86_64")]

use std::fs::{self, File};
use std::process::Command;

use super::image::Layout;
use super::*;

/// What every kernel here has. `LOCK` and `UNLOCK` are for the lock in the object in `%rbx`.
const KERNEL: &str = r"
    .set PID, 0x10; .set FILES, 0x20
    .macro CURRENT register; mov %gs:0x1234, \register; .endm
    .macro LOCK; lea 0x80(%rbx), %rdi; call _raw_spin_lock; .endm
    .macro UNLOCK; lea 0x80(%rbx), %rdi; call _raw_spin_unlock; .endm
    .macro STATIC_BRANCH target, key
    1:  nopl 0(%rax, %rax)
        .pushsection .rodata, 1; .long 1b - ., \target - .; .quad \key - .; .popsection
    .endm
    .macro TRAP flags
    1:  ud2
        .pushsection .rodata, 3; .long 1b - ., \flags; .popsection
    .endm
    .section .rodata
    .subsection 0; __start___jump_table:
    .subsection 2; __stop___jump_table: __start___bug_table:
    .subsection 4; __stop___bug_table: key: .quad 0; __tracepoint_x: .quad 0; end: .quad 0
    .text
    _start: __x64_sys_gettid: CURRENT %rdi; ret
    _raw_spin_lock: CURRENT %rax; incl PID(%rax); ret
    _raw_spin_unlock: ret
    _copy_to_user: ret
    __x86_return_thunk: int3
    __x86_indirect_thunk_rsi: int3
    __pfx_reads_pid: nop; nop
    reads_pid: CURRENT %rax; mov PID(%rax), %eax; jmp __x86_return_thunk
    returns_current: CURRENT %rax; ret
    calls_back: call __x86_indirect_thunk_rsi; ret
    unlocks: sub $-0x80, %rdi; call _raw_spin_unlock; call reads_pid; ret
    locks: jmp _raw_spin_lock
    recurses: test %edi, %edi; jz 1f; call recurses; 1: ret
    audited: mov %rdi, %rbx
";

fn verdict(code: &str) -> Result<(), Doubt> {
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{code}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    fs::write(folder.path().join("kernel.s"), format!("{KERNEL}\n{code}\nlast: ret\n")).unwrap();
    run("as", &["kernel.s", "-o", "kernel.o"]);
    run("ld", &["kernel.o", "-Ttext=0xffffffff81000000", "-e0", "-o", "kernel"]);
    let symbols = Symbols::parse(&run("nm", &["kernel"])).unwrap();
    let task_fields = [(0x10, "pid"), (0x20, "files")].map(|(at, name)| (at, name.into())).into();
    let file = File::open(folder.path().join("kernel")).unwrap();
    let image =
        Image::new(file, &symbols, Layout { task_fields, bug_entry: Some((8, 4)) }).unwrap();
    let code = symbols.function(None, "audited").into_iter().map(|it| it.addresses.clone());
    check(&image, &symbols, Kind::Spinlock, &[Identity::Files], &Vec::from_iter(code))
}

#[test]
fn a_section_that_reads_only_what_is_shared_is_cleared() {
    for code in [
        "LOCK; CURRENT %rax; mov FILES(%rax), %rax; mov PID(%rax), %eax; UNLOCK; ret",
        "call reads_pid; LOCK; UNLOCK; call reads_pid; ret",
        "CURRENT %r12; LOCK; mov PID(%r12), %eax; UNLOCK; incl PID(%r12); ret",
        "LOCK; lea 0x80(%rbx), %rdi; jmp _raw_spin_unlock",
        "LOCK; mov %rbx, %rdi; call unlocks; ret",
        "sub $16, %rsp; mov %rbx, 8(%rsp); LOCK; push %rax; mov 16(%rsp), %rbx; UNLOCK; ret",
        "1: mov (%rbx), %rbx; LOCK; UNLOCK; test %eax, %eax; jnz 1b; ret",
        "LOCK; mov (%rbx), %rdi; call _raw_spin_lock; mov (%rbx), %rdi; call _raw_spin_unlock; UNLOCK; ret",
        "LOCK; lea _start(%rip), %rsi; call calls_back; UNLOCK; ret",
        "LOCK; STATIC_BRANCH 2f, __tracepoint_x; 3: UNLOCK; ret; 2: call reads_pid; jmp 3b",
        "LOCK; jz 2f; UNLOCK; ret; 2: TRAP 0; call reads_pid; ret",
    ] {
        assert_eq!(verdict(code), Ok(()), "{code}");
    }
}

#[test]
fn a_planted_use_of_current_is_caught() {
    let in_callee = "reads_pid reads current->pid";
    for (section, misuse) in [
        ("CURRENT %rax; mov PID(%rax), %eax", "audited reads current->pid"),
        (
            "CURRENT %rax; lea FILES(%rax), %rcx; mov -0x10(%rcx), %eax",
            "audited reads current->pid",
        ),
        ("CURRENT %rax; movq $0, FILES(%rax)", "audited writes current->files"),
        ("CURRENT %rax; mov %rax, (%rbx)", "stores, compares"),
        ("cmp %gs:0x1234, %rax", "stores, compares"),
        ("call reads_pid", in_callee),
        ("call reads_pid - 1", in_callee),
        ("call returns_current; mov PID(%rax), %eax", "audited reads current->pid"),
        ("lea reads_pid(%rip), %rsi; call calls_back", in_callee),
        ("jz 2f; CURRENT %r12; 2: mov PID(%r12), %eax", "audited reads current->pid"),
        ("jz audited.cold; .subsection 1; audited.cold: call reads_pid; ret; .previous", in_callee),
        ("STATIC_BRANCH 2f, key; jmp 3f; 2: call reads_pid; 3:", in_callee),
        ("TRAP 1; call reads_pid", in_callee),
        ("mov (%rbx), %rdi; call _raw_spin_unlock; call reads_pid", in_callee),
        ("call *(%rbx); call reads_pid", in_callee),
        ("call _copy_to_user", "touches user memory"),
        ("stac", "touches user memory"),
        ("CURRENT %r12; UNLOCK; mov FILES(%r12), %rax; ret", "after the unlock"),
        ("UNLOCK; CURRENT %r12; LOCK; incl PID(%r12)", "writes to current"),
    ] {
        let found = verdict(&format!("LOCK; {section}; UNLOCK; ret"));
        assert!(
            matches!(&found, Err(Doubt::Unsafe(why)) if why.contains(misuse)),
            "{section}: {found:?}"
        );
    }
}

#[test]
fn what_cannot_be_followed_is_not_cleared() {
    for (code, cause) in [
        ("LOCK; call *(%rbx); UNLOCK; ret", "indirect call"),
        ("LOCK; call calls_back; UNLOCK; ret", "indirect call"),
        ("LOCK; UNLOCK; jmp *%rax", "indirect jump"),
        ("LOCK; ret", "not seen to release"),
        ("LOCK; mov (%rbx), %rbx; UNLOCK; ret", "not seen to release"),
        (
            "push %rax; mov %rbx, (%rsp); LOCK; incl 4(%rsp); mov (%rsp), %rbx; UNLOCK; ret",
            "not seen",
        ),
        (
            "push %rax; mov %rbx, (%rsp); LOCK; mov %rsp, %rsi; mov (%rsp), %rbx; UNLOCK; ret",
            "not seen",
        ),
        ("LOCK; int3; UNLOCK; ret", "breakpoint"),
        ("LOCK; call recurses; UNLOCK; ret", "recurses"),
        ("LOCK; UNLOCK; call locks; call reads_pid; ret", "through another function"),
        ("ret", "no lock function"),
    ] {
        let found = verdict(code);
        assert!(
            matches!(&found, Err(Doubt::Undecided(why)) if why.contains(cause)),
            "{code}: {found:?}"
        );
    }
}
