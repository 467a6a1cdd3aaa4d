// SPDX-License-Identifier: MIT
//! What lies at the addresses of one process: a binary's code or variable, generated code, or
//! memory that other processes share.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use procfs_core::process::Stat;

use super::binary::Binary;
use super::debug_files::{open_in, open_regular};
use super::demangle::demangle;
use super::hotspot::{self, Jvm};
use super::perf_map::PerfMap;
use crate::machine::maps::{FileId, FileMapping, Maps};
use crate::machine::{Sysroot, processes};

/// The least time between two readings of a process's mappings. Each takes its `mmap_lock`.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The binaries that have been read. Processes that map the same file share one.
#[derive(Default)]
pub struct Binaries {
    /// A file that could not be parsed has `None`.
    by_file: HashMap<FileId, Option<Arc<Binary>>>,
}

impl Binaries {
    /// Closes the files that no process or stack refers to, so that they can be deleted or their
    /// file system unmounted.
    pub fn release_unused(&mut self) {
        self.by_file
            .retain(|_, binary| binary.as_ref().is_some_and(|it| Arc::strong_count(it) > 1));
    }

    /// Returns a name for frames that no other build has, as two containers' C libraries would.
    fn name_for(&self, file_name: &str, build_id: Option<&str>) -> String {
        let mut known = self.by_file.values().flatten().map(|binary| &binary.identity);
        let clashes = known.any(|it| it.name == file_name && it.build_id.as_deref() != build_id);
        build_id.filter(|_| clashes).map_or(file_name.into(), |id| format!("{file_name}@{id:.8}"))
    }
}

/// A static variable, and a place in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub library: Option<String>,
    pub offset: u64,
    pub size: u64,
}

struct Code {
    mapping: FileMapping,
    /// The binary with its bias, once an address has led here. It is `Some(None)` if the file
    /// cannot be read.
    loaded: Option<Option<(Arc<Binary>, u64)>>,
}

/// The mappings of one process, as it was between two calls of `exec`.
pub struct AddressSpace {
    root: Sysroot,
    pid: u32,
    /// The address of its first stack, which `exec` changes.
    image: u64,
    code: Vec<Code>,
    shared: Vec<FileMapping>,
    generated: PerfMap,
    /// The process's JVM, once an address has led to generated code.
    jvm: Option<Jvm>,
    next_jvm_search: Instant,
    next_reading: Instant,
    pause: Duration,
}

impl AddressSpace {
    pub fn new(root: &Sysroot, pid: u32, image: u64) -> Self {
        let (code, shared, generated) = Default::default();
        let (root, next_reading) = (root.clone(), Instant::now());
        let mut space = Self {
            root,
            pid,
            image,
            code,
            shared,
            generated,
            jvm: None,
            next_jvm_search: next_reading,
            next_reading,
            pause: FIRST_PAUSE,
        };
        space.refresh();
        space
    }

    /// Whether the process still runs the same program.
    pub fn is_current(&self) -> bool {
        let stat = self.root.parse::<Stat>(format!("proc/{}/stat", self.pid));
        stat.is_ok_and(|stat| stat.startstack == self.image && self.image != 0)
    }

    fn own_root(&self) -> PathBuf {
        self.root.path(format!("proc/{}/root", self.pid))
    }

    /// Reads the mappings again, unless that was done too recently. A process that has ended keeps
    /// its last ones.
    fn refresh(&mut self) {
        if Instant::now() < self.next_reading {
            return;
        }
        self.next_reading = Instant::now() + self.pause;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        let Some(maps) = Maps::read(&self.root, self.pid).ok().filter(|_| self.is_current()) else {
            return;
        };
        let mut earlier = std::mem::take(&mut self.code);
        let carried_over = |mapping: FileMapping| {
            let same = earlier.iter_mut().find(|code| code.mapping == mapping);
            Code { loaded: same.and_then(|code| code.loaded.take()), mapping }
        };
        self.code = maps.files().filter(|it| it.is_executable).map(carried_over).collect();
        self.shared = maps.files().filter(|it| it.is_shared).collect();

        // In a container the file is named after the process's id there.
        let inner = processes::status(&self.root, self.pid).and_then(|it| it.nspid?.pop());
        let path = format!("/tmp/perf-{}.map", inner.map_or(self.pid, |pid| pid as u32));
        if let Some(file) = open_in(&self.own_root(), path.as_ref()) {
            self.generated.refresh(file);
        }
    }

    fn open(&self, FileMapping { addresses, path, file, .. }: &FileMapping) -> Option<File> {
        // This link leads even to a file that an upgrade has replaced, but it needs privilege.
        let link = format!("proc/{}/map_files/{:x}-{:x}", self.pid, addresses.start, addresses.end);
        let mapped = open_regular(&self.root.path(link)).filter(|_| self.is_current());
        let by_path = |root: &Path| {
            open_in(root, path).filter(|it| it.metadata().is_ok_and(|it| it.ino() == file.inode))
        };
        mapped.or_else(|| by_path(&self.own_root())).or_else(|| by_path(&self.root.path("")))
    }

    fn load(&mut self, index: usize, binaries: &mut Binaries) -> Option<(Arc<Binary>, u64)> {
        let Code { mapping, loaded } = &self.code[index];
        if let Some(known) = loaded {
            return known.clone();
        }
        let binary = binaries.by_file.get(&mapping.file).cloned().unwrap_or_else(|| {
            let (file, roots) = (self.open(mapping)?, [self.own_root(), self.root.path("")]);
            let name_for = |name: &str, id: Option<&str>| binaries.name_for(name, id);
            let binary = Binary::read(file, &mapping.path, &roots, name_for).map(Arc::new);
            binaries.by_file.entry(mapping.file).or_insert(binary).clone()
        });
        let bias = binary.as_ref().and_then(|it| it.bias(mapping.addresses.start, mapping.offset));
        self.code[index].loaded.insert(binary.zip(bias)).clone()
    }

    /// Returns the index of the last mapping of code that starts at or before `address`.
    fn code_before(&self, address: u64) -> Option<usize> {
        self.code.partition_point(|code| code.mapping.addresses.start <= address).checked_sub(1)
    }

    fn code_around(&self, address: u64) -> Option<usize> {
        self.code_before(address).filter(|&at| self.code[at].mapping.addresses.contains(&address))
    }

    /// Returns the binary whose code is at `address`, and the address in it.
    pub fn code_at(&mut self, address: u64, binaries: &mut Binaries) -> Option<(Arc<Binary>, u64)> {
        if self.code_around(address).is_none()
            && !self.jvm.as_ref().is_some_and(|it| it.owns(address))
        {
            self.refresh();
        }
        let (binary, bias) = self.load(self.code_around(address)?, binaries)?;
        Some((binary, address.wrapping_sub(bias)))
    }

    fn find_jvm(&mut self, binaries: &mut Binaries) -> Option<Jvm> {
        let index =
            self.code.iter().position(|code| code.mapping.path.ends_with(hotspot::LIBRARY))?;
        let (library, bias) = self.load(index, binaries)?;
        let memory = File::open(self.root.path(format!("proc/{}/mem", self.pid))).ok()?;
        Jvm::attach(memory, |name| Some(library.symbols.address_of(name)?.wrapping_add(bias)))
    }

    /// Returns the JVM that has generated the code at `address`, if one has.
    pub(super) fn jvm_at(&mut self, address: u64, binaries: &mut Binaries) -> Option<&mut Jvm> {
        if self.jvm.is_none() && Instant::now() >= self.next_jvm_search {
            self.jvm = self.find_jvm(binaries);
            self.next_jvm_search = Instant::now() + self.pause;
        }
        self.jvm.as_mut().filter(|jvm| jvm.owns(address))
    }

    pub(super) fn java_method(&self, method: u64) -> Option<String> {
        self.jvm.as_ref()?.method_name(method)
    }

    pub(super) fn generated_function(&self, address: u64) -> Option<Arc<str>> {
        self.generated.function(address)
    }

    /// Returns the static variable at `address`. A binary's variables lie after its code.
    pub fn variable_at(&mut self, address: u64, binaries: &mut Binaries) -> Option<Variable> {
        let (binary, bias) = self.load(self.code_before(address)?, binaries)?;
        let address = Some(address.wrapping_sub(bias)).filter(|&it| binary.covers(it))?;
        let symbol = binary.symbol(address)?;
        Some(Variable {
            name: demangle(symbol.name),
            library: binary.library().map(String::from),
            offset: address - symbol.address,
            size: symbol.size,
        })
    }

    /// Returns the file and the offset in it, if `address` is in shared memory. They are the same
    /// in every process that maps it.
    pub fn shared_at(&self, address: u64) -> Option<(FileId, u64)> {
        let after = self.shared.partition_point(|it| it.addresses.end <= address);
        let mapping = self.shared.get(after).filter(|it| it.addresses.contains(&address))?;
        Some((mapping.file, address - mapping.addresses.start + mapping.offset))
    }

    /// Returns the binaries that addresses have led to so far.
    pub fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        self.code.iter().filter_map(|code| Some(&code.loaded.as_ref()?.as_ref()?.0))
    }
}
