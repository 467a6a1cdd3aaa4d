// SPDX-License-Identifier: MIT
//! Loads a probe on a kernel without BTF. BCC compiles the probe's source against the kernel's
//! headers, in a Python subprocess that ends once the probe is attached.

use std::collections::HashMap;
use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use libbpf_rs::libbpf_sys::bpf_map_create_opts;
use libbpf_rs::{MapCore, MapFlags, MapHandle, OpenObject};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::attached::{Attached, FIRST, Probe, short_name};
use crate::trust;

/// The distribution's Python interpreter, for which the distribution installs BCC's bindings.
const PYTHON: &str = "/usr/bin/python3";
const SCRIPT: &str = checkout_file!("scripts/load_with_bcc.py");
const HEADERS: [(&str, &str); 7] = [
    ("bcc.h", checkout_file!("probes/bcc.h")),
    ("hashing.h", checkout_file!("probes/hashing.h")),
    ("lock_identity.h", checkout_file!("probes/lock_identity.h")),
    ("lock_waits.h", checkout_file!("probes/lock_waits.h")),
    ("libbpf.h", checkout_file!("probes/libbpf.h")),
    ("page_use.h", checkout_file!("probes/page_use.h")),
    ("workload.h", checkout_file!("probes/workload.h")),
];

pub const INSTALL_HINT: &str = "apt install python3-bpfcc linux-headers-$(uname -r)";

fn python(script: &str) -> Command {
    let mut command = Command::new(PYTHON);
    // Use isolated mode, or root would import from the working folder.
    command.args(["-I", "-c", script]);
    command
}

pub fn is_installed() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let mut find = python("import importlib.util as it; exit(not it.find_spec('bcc'))");
    *ANSWER.get_or_init(|| find.output().is_ok_and(|output| output.status.success()))
}

pub(super) fn attach(probe: &Probe, open: &OpenObject) -> Result<Attached> {
    let mut attached = Attached::default();
    let (mut inherited, mut text) = (Vec::new(), String::from("#include \"bcc.h\"\n"));
    for map in open.maps() {
        let name = short_name(map.name());
        let options =
            bpf_map_create_opts { sz: size_of::<bpf_map_create_opts>() as _, ..Default::default() };
        let sizes = (map.key_size(), map.value_size(), map.max_entries());
        let made =
            MapHandle::create(map.map_type(), Some(&name), sizes.0, sizes.1, sizes.2, &options)?;
        // Unlike the original, the copy stays open in the child.
        let copy = rustix::io::dup(&made)?;
        let fd = copy.as_raw_fd();
        match map.initial_value() {
            Some(value) => {
                made.update(FIRST, value, MapFlags::ANY)?;
                writeln!(text, "#define {name} VALUE_AT({fd}, {name}_type)")?;
            }
            None => writeln!(text, "#define {name} MAP_AT({fd})")?,
        }
        inherited.push(copy);
        attached.maps.insert(name, made);
    }

    let folder = trust::scratch_in(&env::temp_dir())?;
    for (name, text) in HEADERS.into_iter().chain([("probe.h", &*(text + probe.source))]) {
        fs::write(folder.path().join(name), text)?;
    }
    for (name, [program, link]) in compile_and_attach(folder.path(), probe.tracepoints)? {
        attached.programs.insert(name, program);
        attached.links.push(Box::new(link));
    }
    Ok(attached)
}

/// Runs BCC on the source in `folder`, and returns each tracepoint with the descriptors of its
/// program and its link.
fn compile_and_attach(folder: &Path, tracepoints: &[&str]) -> Result<Vec<(String, [OwnedFd; 2])>> {
    let log = folder.join("log");
    let mut command = python(SCRIPT);
    command.arg(folder).args(tracepoints).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = (command.stderr(fs::File::create(&log)?).spawn())
        .with_context(|| format!("cannot run {PYTHON} (fix: {INSTALL_HINT})"))?;
    let taken = take_descriptors(&mut child, tracepoints);
    // Waiting closes the child's stdin, which lets it exit.
    if child.wait()?.success() {
        return taken;
    }
    let said = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    if super::is_debugging() {
        bail!("BCC failed:\n{said}");
    }
    let cause = said.lines().find(|line| line.contains("error:")).or(said.lines().last());
    bail!("BCC failed: {}; LOCKTUNE_DEBUG=1 shows all that it said", cause.unwrap_or_default())
}

fn take_descriptors(child: &mut Child, order: &[&str]) -> Result<Vec<(String, [OwnedFd; 2])>> {
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("it has no stdout")?).read_line(&mut line)?;
    let theirs: HashMap<String, [RawFd; 2]> = serde_json::from_str(&line)?;
    let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let take = |&name: &&str| {
        let [program, link] = (theirs.get(name).context("BCC left out a tracepoint")?)
            .map(|fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()));
        Ok((name.into(), [program?, link?]))
    };
    order.iter().map(take).collect()
}
