// SPDX-License-Identifier: MIT
//! The text of a stack's frames, as profiles and recordings store it.
//!
//! A frame is a function, with its line if that is known, and with its library unless it is in the
//! executable: `main at main.c:12`, `malloc [libc.so.6]`, `pipe_write [kernel]`. Without a symbol it
//! is a file and an address in that: `libc.so.6+0x1a2b`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What stands for the library in a frame of the kernel.
pub const KERNEL: &str = "kernel";
const AT: &str = " at ";
/// The frame that stands for code in no known file, or for the rest of a stack that was cut short.
pub const UNKNOWN: &str = "(unknown)";

/// An executable or a library that the stacks pass through.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Binary {
    /// The name that its frames have where they lack a symbol.
    pub name: String,
    /// The file's path, as its process saw it.
    pub path: String,
    /// The GNU build id, by which its debug file can be found later.
    pub build_id: Option<String>,
}

pub fn bare_frame(binary: &str, address: u64) -> String {
    format!("{binary}+{address:#x}")
}

/// Returns the binary and the address of a frame that has no symbol.
pub fn address(frame: &str) -> Option<(&str, u64)> {
    let (binary, address) = frame.rsplit_once("+0x")?;
    Some((binary, u64::from_str_radix(address, 16).ok()?))
}

pub fn frame(function: &str, line: Option<(&str, u32)>, library: Option<&str>) -> String {
    let line = line.map(|(file, line)| format!("{AT}{file}:{line}")).unwrap_or_default();
    let library = library.map(|name| format!(" [{name}]")).unwrap_or_default();
    format!("{function}{line}{library}")
}

/// Splits a frame into its function with the line, and the library that it names.
fn split_library(frame: &str) -> (&str, Option<&str>) {
    let parts = frame.strip_suffix(']').and_then(|rest| rest.rsplit_once(" ["));
    parts.map_or((frame, None), |(place, library)| (place, Some(library)))
}

pub fn function(frame: &str) -> &str {
    let place = split_library(frame).0;
    place.split_once(AT).map_or(place, |(function, _)| function)
}

/// Returns a frame's source file and line, if it has them.
pub fn line(frame: &str) -> Option<(&str, u32)> {
    let (file, line) = split_library(frame).0.split_once(AT)?.1.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}

/// Returns the library that a frame is in. A frame without a symbol gives its file, whatever that is.
pub fn library(frame: &str) -> Option<&str> {
    split_library(frame).1.or_else(|| Some(address(frame)?.0))
}

/// Whether a file's name is that of a shared library.
pub fn is_library(file: &str) -> bool {
    file.contains(".so.") || file.ends_with(".so")
}

/// Returns `name` in the form in which a plan names a lock after it. A library goes in front,
/// without its version, so that an upgrade keeps the name.
pub fn qualified(name: &str, library: Option<&str>) -> String {
    let unversioned = |file: &str| file.find(".so.").map_or(file, |at| &file[..at + 3]).to_owned();
    match (address(name), library) {
        (Some((file, address)), None) => bare_frame(&unversioned(file), address),
        (_, Some(library)) => format!("{}:{name}", unversioned(library)),
        (None, None) => name.into(),
    }
}

/// Returns the name of a lock that is called after this frame.
pub fn lock_name(frame: &str) -> String {
    qualified(function(frame), split_library(frame).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_comes_apart_as_it_was_made() {
        let frames = [
            frame("a::operator[]", Some(("x at y.cc", 7)), Some("liba.so.1")),
            frame("ext4:f", None, Some(KERNEL)),
            bare_frame("libstdc++.so.6", 0x1f),
        ];
        let frames = frames.each_ref().map(String::as_str);
        assert_eq!(frames.map(function), ["a::operator[]", "ext4:f", "libstdc++.so.6+0x1f"]);
        assert_eq!(frames.map(line), [Some(("x at y.cc", 7)), None, None]);
        assert_eq!(frames.map(address), [None, None, Some(("libstdc++.so.6", 0x1f))]);
        assert_eq!(frames.map(library), ["liba.so.1", KERNEL, "libstdc++.so.6"].map(Some));
        assert_eq!(
            [frames[0], frames[2]].map(lock_name),
            ["liba.so:a::operator[]", "libstdc++.so+0x1f"]
        );
    }
}
