// SPDX-License-Identifier: MIT
//! Adds source files, lines and inlined functions to frames, from DWARF.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use gimli::{Dwarf, EndianArcSlice, LittleEndian};
use locktune_core::stack;

use super::binary::Binary;
use super::debug_files::{self, Download};
use super::demangle::demangle;
use super::elf::{self, Elf};
use super::table::Table;
use super::unwind::Frame;
use crate::machine::Sysroot;

/// The longest that `probe` and `report` wait for debuginfod.
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// What a debug file, or a binary that was not stripped, says of its code.
#[derive(Default)]
struct DebugInfo {
    lines: Option<addr2line::Context<EndianArcSlice<LittleEndian>>>,
    /// The file's symbols, if they were not at hand when the frames were first named.
    symbols: Table,
    download: Option<Download>,
}

fn lines(elf: &Elf) -> Option<addr2line::Context<EndianArcSlice<LittleEndian>>> {
    let section = |id: gimli::SectionId| {
        // Location lists are the largest sections after the main one, and describe only variables.
        let bytes = (!id.name().starts_with(".debug_loc")).then(|| elf::section(elf, id.name()));
        Ok::<_, ()>(EndianArcSlice::new(bytes.flatten().unwrap_or_default(), LittleEndian))
    };
    object::Object::section_by_name(elf, ".debug_info")?;
    addr2line::Context::from_dwarf(Dwarf::load(section).ok()?).ok()
}

impl DebugInfo {
    fn with_symbols(file: &File) -> Self {
        let symbols = elf::with(file, |elf| Some(Table::read(elf))).unwrap_or_default();
        Self { lines: elf::with(file, lines), symbols, download: None }
    }

    fn of(binary: &Binary) -> Self {
        let lines = elf::with(binary.debug_file.as_ref().unwrap_or(&binary.file), lines);
        let wanted = binary.identity.build_id.as_deref().filter(|_| lines.is_none());
        Self { download: wanted.and_then(Download::start), lines, ..Self::default() }
    }

    /// Takes in the download if that is over. Returns whether it is still under way.
    fn is_waiting(&mut self) -> bool {
        if let Some(file) = self.download.take_if(Download::is_over).and_then(Download::file) {
            *self = Self::with_symbols(&file);
        }
        self.download.is_some()
    }

    fn wait_until(&mut self, deadline: Instant) {
        while self.is_waiting() && Instant::now() < deadline {
            thread::sleep(POLL);
        }
    }

    /// Returns the frames at `address`: the inlined functions, and then the one that holds them.
    /// That is called `known` if the symbol table has named it already.
    fn frames(
        &self,
        address: u64,
        known: Option<&str>,
        library: Option<&str>,
    ) -> Option<Vec<String>> {
        let mut found = Vec::new();
        elf::guarded(|| {
            let mut frames = self.lines.as_ref()?.find_frames(address).skip_all_loads().ok()?;
            while let Some(frame) = frames.next().ok()? {
                let name = frame.function.and_then(|it| Some(demangle(&it.raw_name().ok()?)));
                let line = frame.location.and_then(|it| Some((file_name(it.file?), it.line?)));
                found.push((name, line));
            }
            Some(())
        });
        let (described, line) = found.pop().unwrap_or_default();
        let by_symbol = || self.symbols.covering(address).next().map(|it| demangle(it.name));
        found.push((Some(known.map(String::from).or_else(by_symbol).or(described)?), line));
        Some(
            found
                .into_iter()
                .filter_map(|(name, line)| Some(stack::frame(&name?, line, library)))
                .collect(),
        )
    }
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

/// The debug information of the binaries whose frames have been asked for.
#[derive(Default)]
pub struct Sources {
    /// The weak pointer keeps the key from being reused.
    by_binary: HashMap<*const Binary, (Weak<Binary>, DebugInfo)>,
}

impl Sources {
    fn of(&mut self, binary: &Arc<Binary>) -> &mut DebugInfo {
        let read = || (Arc::downgrade(binary), DebugInfo::of(binary));
        &mut self.by_binary.entry(Arc::as_ptr(binary)).or_insert_with(read).1
    }

    /// Asks debuginfod for what `binaries` lack, if the user has configured it, and waits for that.
    pub fn fetch<'a>(&mut self, binaries: impl Iterator<Item = &'a Arc<Binary>>) {
        binaries.for_each(|binary| _ = self.of(binary));
        let deadline = Instant::now() + DOWNLOAD_PATIENCE;
        self.by_binary.values_mut().for_each(|(_, info)| info.wait_until(deadline));
    }

    /// Takes in finished downloads, and forgets the binaries that nothing uses any more.
    pub fn refresh(&mut self) {
        self.by_binary.retain(|_, (binary, _)| binary.strong_count() > 0);
        self.by_binary.values_mut().for_each(|(_, info)| _ = info.is_waiting());
    }

    /// Returns a frame's full text. Inlining can make it several frames.
    pub fn describe(&mut self, frame: &Frame) -> Vec<String> {
        let known = stack::address(&frame.text).is_none().then(|| stack::function(&frame.text));
        let code = frame.code.as_ref();
        let found =
            code.and_then(|(binary, at)| self.of(binary).frames(*at, known, binary.library()));
        found.unwrap_or_else(|| vec![frame.text.to_string()])
    }
}

/// Names the frames of a stored profile that had no symbol, from debug files that are here now.
pub struct Resolver<'a> {
    root: &'a Sysroot,
    binaries: &'a [stack::Binary],
    by_name: HashMap<&'a str, DebugInfo>,
    deadline: Instant,
}

impl<'a> Resolver<'a> {
    pub fn new(root: &'a Sysroot, binaries: &'a [stack::Binary]) -> Self {
        Self {
            root,
            binaries,
            by_name: HashMap::new(),
            deadline: Instant::now() + DOWNLOAD_PATIENCE,
        }
    }

    /// Returns the frames that replace `frame`, if it lacks a symbol and one is found.
    pub fn resolve(&mut self, frame: &str) -> Option<Vec<String>> {
        let (name, address) = stack::address(frame)?;
        let binary = self.binaries.iter().find(|binary| binary.name == name)?;
        let id = binary.build_id.as_deref()?;
        let info = self.by_name.entry(&binary.name).or_insert_with(|| {
            let installed = debug_files::by_build_id(&self.root.path(""), id);
            let download = || DebugInfo { download: Download::start(id), ..DebugInfo::default() };
            installed.as_ref().map_or_else(download, DebugInfo::with_symbols)
        });
        info.wait_until(self.deadline);
        info.frames(address.saturating_sub(1), None, stack::is_library(name).then_some(name))
    }
}
