// SPDX-License-Identifier: MIT
//! The Rust side of `kernel/bypass/abi.h`, which explains each item.

use bytemuck::{Pod, Zeroable};

pub const FRAME_R10: i64 = 0;
pub const FRAME_R11: i64 = 8;
pub const FRAME_SCRATCH: i64 = 16;
pub const FRAME_FLAGS: i64 = 48;
pub const FRAME_TARGET: i64 = 56;
pub const FRAME_FS_BASE: i64 = 64;
pub const FRAME_MASK: i64 = 72;
pub const FRAME_BUDGET: i64 = 80;
pub const FRAME_BYTES: usize = 88;
pub const BUDGET: u64 = 256;

pub const HEADER_LEAVE: u64 = 0;
pub const HEADER_BYTES: usize = 16;
pub const EXIT_SHIFT: u32 = 56;

pub const MAX_IMAGE_BYTES: usize = 2 << 20;
pub const BYTES_PER_FIXUP: usize = 16;
pub const MAX_EXECUTABLES: usize = 32;
pub const MAX_USERS: usize = 32;
pub const CGROUP_BYTES: usize = 1024;
pub const SITES: usize = 64;
pub const LESSONS: usize = 64;
pub const SITE_NAME_BYTES: usize = 64;
pub const PAGE_BYTES: usize = 4096;

/// Why a path ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The path reached code that has not been translated yet.
    Untranslated,
    /// An indirect jump, call or return went to a target that is not known yet.
    Target,
    /// The path reached an instruction that cannot be translated.
    Instruction,
    /// The path reached generated code, or a file that is not translated.
    Code,
    /// An instruction faulted, or would have used a kernel address or a misaligned atomic access.
    Fault,
    /// The path used up its budget, or reached a block move that is too long.
    Budget,
    /// The path reached a system call. It is a miss only if that call cannot be chained.
    Syscall,
    /// The kernel had work to do on the return to user mode, or the chain reached its limit.
    Pending,
}

impl Cause {
    pub const ALL: [Self; 8] = [
        Self::Untranslated,
        Self::Target,
        Self::Instruction,
        Self::Code,
        Self::Fault,
        Self::Budget,
        Self::Syscall,
        Self::Pending,
    ];
}

/// The end of a path. The program continues at `address`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exit {
    pub cause: Cause,
    pub address: u64,
}

impl Exit {
    /// Packs the exit as translated code leaves it in r11, with the cause in the top byte.
    pub fn word(self) -> u64 {
        (self.cause as u64) << EXIT_SHIFT | self.address
    }

    pub fn from_word(word: u64) -> Self {
        let cause = Cause::ALL[(word >> EXIT_SHIFT) as usize % Cause::ALL.len()];
        Self { cause, address: word & ((1 << EXIT_SHIFT) - 1) }
    }
}

/// Translated code. The first [`HEADER_BYTES`] are left for the runtime to fill.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub code: Vec<u8>,
    /// The number of bytes at the end of `code` that are no instructions, but the addresses with
    /// which indirect branches compare their targets.
    pub constant_bytes: usize,
    pub fixups: Vec<Fixup>,
    /// The offset in `code` at which each site's path starts.
    pub entries: Vec<u32>,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Fixup {
    pub instruction: u32,
    pub handler: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Add {
    pub descriptor: i32,
    pub seccomp: u32,
    pub nr_users: u32,
    pub users: [u32; MAX_USERS],
    pub cgroup: [u8; CGROUP_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SiteReport {
    pub address: u64,
    pub heat: u64,
    pub hits: u64,
    pub exits: [u64; Cause::ALL.len()],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Lesson {
    pub exit: u64,
    pub target: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Report {
    pub id: u32,
    pub pid: u32,
    pub drops: u32,
    pub exited: u8,
    pub executable: u8,
    pub native: u16,
    pub user: u64,
    pub sites: [SiteReport; SITES],
    pub lessons: [Lesson; LESSONS],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Read {
    pub id: u64,
    pub address: u64,
    pub fault_in: u64,
    pub page: [u8; PAGE_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SiteOrder {
    pub entry: u32,
    pub retired: u32,
    pub name: [u8; SITE_NAME_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Load {
    pub id: u64,
    pub code: u64,
    pub fixups: u64,
    pub code_bytes: u32,
    pub nr_fixups: u32,
    pub sites: [SiteOrder; SITES],
}

#[cfg(test)]
mod tests {
    #![expect(clippy::disallowed_types, reason = "it runs the C compiler")]

    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_header_agrees() {
        macro_rules! constants {
            ($($name:ident)*) => { [$(format!("UB_{} == {}", stringify!($name), $name)),*] };
        }
        macro_rules! sizes {
            ($($c:ident $rust:ty),*) => {
                [$(format!("sizeof(struct {}) == {}", stringify!($c), size_of::<$rust>())),*]
            };
        }
        let constants = constants!(
            FRAME_R10 FRAME_R11 FRAME_SCRATCH FRAME_FLAGS FRAME_TARGET FRAME_FS_BASE FRAME_MASK
            FRAME_BUDGET FRAME_BYTES BUDGET HEADER_LEAVE HEADER_BYTES EXIT_SHIFT MAX_IMAGE_BYTES
            BYTES_PER_FIXUP MAX_EXECUTABLES MAX_USERS CGROUP_BYTES SITES LESSONS SITE_NAME_BYTES
        );
        let sizes = sizes!(ub_add Add, ub_report Report, ub_read Read, ub_load Load);
        let causes = Cause::ALL.map(|it| format!("UB_EXIT_{it:?} == {}", it as u8).to_uppercase());

        let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernel/bypass/abi.h");
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-include", header, "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        for claim in constants.iter().chain(&sizes).chain(&causes) {
            writeln!(compiler.stdin.as_ref().unwrap(), "_Static_assert({claim}, \"{claim}\");")
                .unwrap();
        }
        assert!(compiler.wait().unwrap().success());
    }
}
