// SPDX-License-Identifier: MIT
//! Turns instructions, labels and fixups into an image.

use std::collections::BTreeMap;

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
    /// The displacements that are still to be filled in: where each ends, and its target.
    displacements: Vec<(usize, Label)>,
    constants: BTreeMap<u64, Label>,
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
            constants: BTreeMap::new(),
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
        self.refer(&[0xe9], target);
        // Some CPUs speculate straight past a jump.
        self.code.push(INT3);
    }

    pub fn jump_if(&mut self, condition: ConditionCode, target: Label) {
        self.refer(&[0x0f, 0x80 + (condition as u8 - ConditionCode::o as u8)], target);
    }

    /// Emits a comparison of r11 with `value`. No instruction can hold so large an operand, so it
    /// goes at the end of the image.
    pub fn compare_r11(&mut self, value: u64) {
        let label = self.constants.get(&value).copied().unwrap_or_else(|| self.label());
        self.constants.insert(value, label);
        self.refer(&[0x4c, 0x3b, 0x1d], label);
    }

    /// Emits an instruction that ends in the distance to `target`.
    fn refer(&mut self, opcode: &[u8], target: Label) {
        self.code.extend(opcode);
        self.code.extend([0; 4]);
        self.displacements.push((self.code.len(), target));
        self.count += 1;
    }

    /// Resolves the labels, and returns the image with `entries` as its entry points.
    pub fn finish(mut self, entries: &[Label]) -> Result<Image> {
        self.error.take().map_or(Ok(()), Err)?;
        let code_bytes = self.code.len().max(self.fixups.len() * BYTES_PER_FIXUP);
        let code_bytes = code_bytes.next_multiple_of(size_of::<u64>());
        self.code.resize(code_bytes, INT3);
        for (value, label) in std::mem::take(&mut self.constants) {
            self.bind(label);
            self.code.extend(value.to_le_bytes());
        }

        let offset = |label: Label| self.labels[label.0].context("a label has no place");
        for &(end, target) in &self.displacements {
            let distance = offset(target)? as i32 - end as i32;
            self.code[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        let fixup = |&(instruction, handler): &(usize, Label)| {
            Ok(Fixup { instruction: instruction as u32, handler: offset(handler)? as u32 })
        };
        Ok(Image {
            fixups: self.fixups.iter().map(fixup).collect::<Result<_>>()?,
            entries: entries.iter().map(|&it| Ok(offset(it)? as u32)).collect::<Result<_>>()?,
            constant_bytes: self.code.len() - code_bytes,
            code: self.code,
        })
    }
}
