// SPDX-License-Identifier: MIT
//! Futex waits, and the stacks of waiters, holders and running threads, from `probes/waits.bpf.c`.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, bytes_of_mut};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Iter, IterOpts, Link, MapCore, MapFlags, MapHandle};
use locktune_core::cpu::CpuSet;
use perf_event::events::Software;
use perf_event::{Builder, Counter, SampleFlag, Sampler};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

pub use self::skeleton::types::{
    blame_record as BlameRecord, futex_wait as FutexWait, hold as Hold,
    stack_record as StackRecord, wait_record as WaitRecord, who as Who,
};
use self::skeleton::{WaitsSkel, WaitsSkelBuilder, types};
use super::attached::FIRST;
use super::filter::Marking;
use super::kernel_map::KernelMap;
use super::{Filter, decode, preset, recursion_misses};
use crate::machine::{Sysroot, open_files};

#[allow(unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/waits.skel.rs"));

    // SAFETY: they consist of integers alone, and the skeleton spells out any padding.
    crate::trace::any_bit_pattern!(types::cpu_state, types::wait_record, types::blame_record);
    unsafe impl bytemuck::Zeroable for types::stack_record {}
    unsafe impl bytemuck::Pod for types::stack_record {}
}

/// The size of all the CPUs' buffers together, and the bounds on that of one.
const ALL_BUFFERS_BYTES: usize = 32 << 20;
const BUFFER_BYTES: [usize; 2] = [256 << 10, 8 << 20];
/// The samples a second of all the CPUs together, and the bounds on those of one.
const ALL_SAMPLES_PER_S: u64 = 800;
const SAMPLES_PER_S: [u64; 2] = [11, 199];
/// The most stacks of sleeping threads that are copied in one pass over them.
const SLEEPERS_STACKS: i32 = 1000;

/// What a [`StackRecord`] is of, in the order of the probe's `enum record_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    FutexWaiter,
    FutexHolder,
    KernelWaiter,
    KernelHolder,
    CpuSample,
    HolderSample,
}

/// One of the probe's records. `probes/wait_records.h` describes their fields.
pub enum Record<'a> {
    Wait(WaitRecord),
    Blame(BlameRecord),
    Stack(Subject, &'a StackRecord),
}

/// The attached probe.
pub struct WaitTracer {
    root: Sysroot,
    /// The tracepoints' links, in the order in which to detach them.
    _links: Vec<Link>,
    _timers: Vec<Counter>,
    /// The CPU time that one [`Subject::CpuSample`] stands for.
    pub sample_ns: u64,
    sleepers: Link,
    buffers: Vec<Sampler>,
    _marking: Marking,
    skeleton: WaitsSkel<'static>,
    stack: Box<StackRecord>,
}

fn read_into<T: Pod>(
    input: &mut impl Read,
    value: &mut T,
    bytes: std::ops::Range<usize>,
) -> Result<()> {
    Ok(input.read_exact(bytes_of_mut(value).get_mut(bytes).context("a record is too long")?)?)
}

fn read_whole<T: bytemuck::AnyBitPattern>(input: &mut impl Read) -> Result<T> {
    let mut bytes = [0; size_of::<WaitRecord>()];
    input.read_exact(&mut bytes[..size_of::<T>()])?;
    decode(&bytes)
}

/// Reads one record. A stack goes into `stack`, which is too large to move about.
fn read_record<'a>(input: &mut impl Read, stack: &'a mut StackRecord) -> Result<Record<'a>> {
    use Subject::{CpuSample, FutexHolder, FutexWaiter, HolderSample, KernelHolder, KernelWaiter};
    let mut head = [0; 4];
    input.read_exact(&mut head)?;
    let mut whole = head.chain(input);
    let subject = match u32::from_ne_bytes(head) as usize {
        0 => return Ok(Record::Wait(read_whole(&mut whole)?)),
        1 => return Ok(Record::Blame(read_whole(&mut whole)?)),
        later @ ..=7 => {
            [FutexWaiter, FutexHolder, KernelWaiter, KernelHolder, CpuSample, HolderSample]
                [later - 2]
        }
        other => bail!("the wait probe sent a record of the type {other}"),
    };
    let header = std::mem::offset_of!(StackRecord, stack);
    read_into(&mut whole, stack, 0..header)?;
    read_into(&mut whole, stack, header..header + stack.stack_bytes as usize)?;
    Ok(Record::Stack(subject, stack))
}

fn open_buffer(cpu: u32, cpus: usize) -> Result<Sampler> {
    let bytes = (ALL_BUFFERS_BYTES / cpus).clamp(BUFFER_BYTES[0], BUFFER_BYTES[1]);
    let mut output = Builder::new(Software::BPF_OUTPUT);
    output.one_cpu(cpu as usize).any_pid().exclude_kernel(false).enabled(true);
    // The buffers are polled. Asking for wake-ups would cost an interrupt for each record.
    Ok(output.sample(SampleFlag::RAW).sample_period(1).build()?.sampled(1 << bytes.ilog2())?)
}

fn open_timer(cpu: u32, period_ns: u64, program: &impl AsFd) -> Result<Counter> {
    let mut timer = Builder::new(Software::CPU_CLOCK);
    timer.one_cpu(cpu as usize).any_pid().exclude_kernel(false).exclude_idle(true);
    let mut timer = timer.sample_period(period_ns).build()?;
    timer.set_bpf(program.as_fd().as_raw_fd())?;
    timer.enable()?;
    Ok(timer)
}

impl WaitTracer {
    pub fn start(
        root: &Sysroot,
        filter: &Filter,
        kernel: &KernelMap,
        online: &CpuSet,
    ) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "futexes and stacks are traced only on x86-64");
        super::silence_libbpf();
        open_files::raise_limit();
        // The skeleton borrows this for as long as it lives. Its programs and maps are still
        // released on drop.
        let mut open = WaitsSkelBuilder::default().open(Box::leak(Box::new_uninit()))?;
        filter.preset(root, open.open_object_mut())?;
        for (name, value) in kernel.settings() {
            preset(open.open_object_mut(), name, &value)?;
        }
        let skeleton = open
            .load()
            .context("the wait probe, which needs Linux 5.19 or later, was not loaded")?;

        let rate =
            (ALL_SAMPLES_PER_S / online.len() as u64).clamp(SAMPLES_PER_S[0], SAMPLES_PER_S[1]);
        let (programs, sample_ns) = (&skeleton.progs, 1_000_000_000 / rate);
        let (mut buffers, mut timers) = (Vec::new(), Vec::new());
        for cpu in online {
            let buffer = open_buffer(cpu.0, online.len()).context("cannot open a perf buffer")?;
            let descriptor = buffer.as_raw_fd().to_ne_bytes();
            skeleton.maps.buffers.update(&cpu.0.to_ne_bytes(), &descriptor, MapFlags::ANY)?;
            buffers.push(buffer);
            timers
                .push(open_timer(cpu.0, sample_ns, &programs.sample_cpu).context("cannot sample")?);
        }

        // In this order no wait can begin whose end would be missed.
        let mut links = vec![
            programs.sched_process_fork.attach()?,
            programs.contention_end.attach()?,
            programs.contention_begin.attach()?,
            programs.sched_waking.attach()?,
            programs.sched_switch.attach()?,
        ];
        links.reverse();
        Ok(Self {
            root: root.clone(),
            _links: links,
            _timers: timers,
            sample_ns,
            sleepers: programs.report_sleepers.attach_iter_with_opts(IterOpts::None)?,
            buffers,
            _marking: filter.mark(root, MapHandle::try_from(&skeleton.maps.marked)?)?,
            skeleton,
            stack: bytemuck::zeroed_box(),
        })
    }

    fn variables<'a>(skeleton: &'a mut WaitsSkel) -> Result<&'a mut types::bss> {
        skeleton.maps.bss_data.as_deref_mut().context("the probe has no variables")
    }

    /// Passes each record that the CPUs have sent to `take`. Each CPU's come in order.
    pub fn drain(&mut self, mut take: impl FnMut(Record, &mut Controls)) -> Result<()> {
        let mut controls = Controls(Self::variables(&mut self.skeleton)?);
        for buffer in &mut self.buffers {
            // A busy CPU must not keep the others from being read.
            let mut room = BUFFER_BYTES[1];
            while room > 0
                && let Some(record) = buffer.next_record()
            {
                room = room.saturating_sub(record.len());
                if record.ty() == PERF_RECORD_SAMPLE {
                    // A raw sample starts with its length.
                    let bytes = record.to_contiguous();
                    take(read_record(&mut &bytes[4..], &mut self.stack)?, &mut controls);
                }
            }
        }
        Ok(())
    }

    /// Passes `take` a record of each wait that is under way. The first call also starts the
    /// timing of those that began before the probe was attached.
    pub fn visit_sleepers(&mut self, mut take: impl FnMut(Record, &mut Controls)) -> Result<()> {
        let mut controls = Controls(Self::variables(&mut self.skeleton)?);
        controls.0.iterator_stacks = SLEEPERS_STACKS;
        let mut records = BufReader::with_capacity(1 << 16, Iter::new(&self.sleepers)?);
        loop {
            match records.fill_buf() {
                Ok([]) => return Ok(()),
                // The kernel breaks off after a million tasks that gave nothing.
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                other => other?,
            };
            take(read_record(&mut records, &mut self.stack)?, &mut controls);
        }
    }

    pub fn controls(&mut self) -> Result<Controls<'_>> {
        Ok(Controls(Self::variables(&mut self.skeleton)?))
    }

    /// Returns what has been missed so far.
    pub fn missed(&self) -> Result<Missed> {
        let programs = &self.skeleton.progs;
        let lost = recursion_misses(&self.root, &programs.sched_switch)?
            + recursion_misses(&self.root, &programs.sched_waking)?;
        let mut missed = Missed { lost, unexamined: 0 };
        for bytes in
            self.skeleton.maps.cpu_states.lookup_percpu(FIRST, MapFlags::ANY)?.iter().flatten()
        {
            let cpu = decode::<types::cpu_state>(bytes)?;
            missed.lost += cpu.lost;
            missed.unexamined += cpu.unexamined;
        }
        Ok(missed)
    }
}

/// The counts of what the probe could not report.
#[derive(Clone, Copy, Default)]
pub struct Missed {
    /// The events for which there was no room.
    pub lost: u64,
    /// The waits that were taken for idle without a look at their stacks.
    pub unexamined: u64,
}

impl Missed {
    pub fn since(self, earlier: Self) -> Self {
        Self { lost: self.lost - earlier.lost, unexamined: self.unexamined - earlier.unexamined }
    }
}

/// The probe's variables by which user space steers it.
pub struct Controls<'a>(&'a mut types::bss);

impl Controls<'_> {
    fn index_of(&self, path: u64) -> usize {
        (path >> (u64::BITS - self.0.idle_paths.len().ilog2())) as usize
    }

    pub fn is_idle(&self, path: u64) -> bool {
        self.0.idle_paths[self.index_of(path)] == path as u32
    }

    /// Says whether the threads on a path wait only for work. If so, little of it is reported.
    pub fn set_idle(&mut self, path: u64, is_idle: bool) {
        if is_idle != self.is_idle(path) {
            self.0.idle_paths[self.index_of(path)] = if is_idle { path as u32 } else { 0 };
        }
    }

    /// Has the waits that are shorter than 2^shift ns sampled, and no longer reported one by one.
    /// The second shift is for idle paths.
    pub fn set_shifts(&mut self, [wait_shift, idle_shift]: [u32; 2]) {
        (self.0.wait_shift, self.0.idle_shift) = (wait_shift, idle_shift);
    }
}

#[cfg(test)]
mod tests {
    use libbpf_rs::{MapType, ObjectBuilder};

    /// Any other map takes a spinlock or allocates, from inside the scheduler or a spinlock.
    #[test]
    fn the_probe_has_only_arrays_and_traces_no_system_call() {
        let object = include_bytes!(concat!(env!("OUT_DIR"), "/waits.bpf.o"));
        let open = ObjectBuilder::default().open_memory(object).unwrap();
        let harmless = [MapType::Array, MapType::PercpuArray, MapType::PerfEventArray];
        assert!(open.maps().all(|map| harmless.contains(&map.map_type())));
        assert!(open.progs().all(|it| !it.section().to_string_lossy().contains("sys_")));
    }
}
