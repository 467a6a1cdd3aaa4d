// SPDX-License-Identifier: MIT
//! Turns instructions, labels and fixups into an image.

use anyhow::{Context, Result};
use iced_x86::{ConditionCode, Encoder, IcedError, Instruction};

use crate::abi::{BYTES_PER_FIXUP, Fixup, HEADER_BYTES, HEADER_LEAVE, Image};

const INT3: u8 = 0xcc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(usize);

/// The label of the header's jump back to the runtime.
pub const LEAVE: Label = Label(0);

pub struct Assembler {
    encoder: Encoder,
    code: Vec<u8>,
    labels: Vec<Option<usize>>,
    /// The jump displacements that are still to be filled in: where each ends, its size and its
    /// target.
    displacements: Vec<(usize, usize, Label)>,
    fixups: Vec<(usize, Label)>,
    /// The first failure is kept for [`Self::finish`], which spares each caller a check.
    error: Option<IcedError>,
    count: u32,
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            code: vec![INT3; HEADER_BYTES],
            labels: vec![Some(HEADER_LEAVE as usize)],
            displacements: Vec::new(),
            fixups: Vec::new(),
            error: None,
            count: 0,
        }
    }

    /// How many instructions there are so far.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Creates a label, which [`Self::bind`] must give a position before anything can jump to it.
    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = Some(self.code.len());
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let offset = self.code.len() as u64;
        self.encoder.set_buffer(std::mem::take(&mut self.code));
        let encoded = instruction.and_then(|it| self.encoder.encode(&it, offset));
        self.code = self.encoder.take_buffer();
        self.error = self.error.take().or(encoded.err());
        self.count += 1;
    }

    /// Makes a fault in the next instruction continue at `handler`.
    pub fn on_fault(&mut self, handler: Label) {
        self.fixups.push((self.code.len(), handler));
    }

    pub fn jump(&mut self, target: Label) {
        self.branch(&[0xe9], 4, target);
        // Some CPUs speculate straight past a jump.
        self.code.push(INT3);
    }

    pub fn jump_if(&mut self, condition: ConditionCode, target: Label) {
        self.branch(&[0x0f, 0x80 + (condition as u8 - ConditionCode::o as u8)], 4, target);
    }

    /// Emits `jrcxz`, the one conditional jump that needs no flags. It reaches only 127 bytes.
    pub fn jump_if_rcx_is_zero(&mut self, target: Label) {
        self.branch(&[0xe3], 1, target);
    }

    fn branch(&mut self, opcode: &[u8], size: usize, target: Label) {
        self.code.extend(opcode);
        self.code.resize(self.code.len() + size, 0);
        self.displacements.push((self.code.len(), size, target));
        self.count += 1;
    }

    /// Resolves the labels, and returns the image with `entries` as its entry points.
    pub fn finish(mut self, entries: &[Label]) -> Result<Image> {
        self.error.map_or(Ok(()), Err)?;
        let offset = |label: Label| self.labels[label.0].context("a label has no place");
        for &(end, size, target) in &self.displacements {
            let distance = offset(target)? as i32 - end as i32;
            if size == 1 {
                i8::try_from(distance).context("a short jump is too long")?;
            }
            self.code[end - size..end].copy_from_slice(&distance.to_le_bytes()[..size]);
        }
        self.code.resize(self.code.len().max(self.fixups.len() * BYTES_PER_FIXUP), INT3);

        let fixup = |&(instruction, handler): &(usize, Label)| {
            Ok(Fixup { instruction: instruction as u32, handler: offset(handler)? as u32 })
        };
        Ok(Image {
            fixups: self.fixups.iter().map(fixup).collect::<Result<_>>()?,
            entries: entries.iter().map(|&it| Ok(offset(it)? as u32)).collect::<Result<_>>()?,
            code: self.code,
        })
    }
}
