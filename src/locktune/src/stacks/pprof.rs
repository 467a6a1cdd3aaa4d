// SPDX-License-Identifier: MIT
//! Writes pprof's format: the messages of its `profile.proto`, compressed with gzip.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use locktune_core::{profile, stack};
use prost::Message;

use super::{Side, parties};

#[derive(Clone, PartialEq, Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    /// Every other string is an index into this.
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Clone, PartialEq, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    value: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    path: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Builder<'a> {
    profile: Profile,
    strings: HashMap<&'a str, i64>,
    /// The id of each frame's location, which is also that of its function.
    ids: HashMap<&'a str, u64>,
}

impl<'a> Builder<'a> {
    fn string(&mut self, text: &'a str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as i64 - 1
        })
    }

    fn location(&mut self, frame: &'a str, binaries: &[stack::Binary]) -> u64 {
        if let Some(&id) = self.ids.get(frame) {
            return id;
        }
        let (id, (file, line)) =
            (self.ids.len() as u64 + 1, stack::line(frame).unwrap_or_default());
        let function =
            Function { id, name: self.string(stack::function(frame)), file: self.string(file) };
        let mapping =
            binaries.iter().position(|binary| Some(&*binary.name) == stack::library(frame));
        self.profile.functions.push(function);
        self.profile.locations.push(Location {
            id,
            mapping: mapping.map_or(0, |index| index as u64 + 1),
            address: stack::address(frame).map_or(0, |(_, address)| address),
            lines: vec![Line { function: id, line: line.into() }],
        });
        self.ids.insert(frame, id);
        id
    }
}

/// Returns a profile with two values: `wait` for the waiters' stacks and `blame` for the holders'.
pub fn pprof(source: &profile::Profile) -> Result<Vec<u8>> {
    let mut builder = Builder::default();
    // The first string must be the empty one.
    let [_, wait, blame, unit] =
        ["", "wait", "blame", "nanoseconds"].map(|text| builder.string(text));
    for (id, binary) in (1..).zip(&source.binaries) {
        let [path, build_id] = [&binary.path, binary.build_id.as_deref().unwrap_or_default()]
            .map(|it| builder.string(it));
        builder.profile.mappings.push(Mapping { id, path, build_id, has_functions: true });
    }
    for (side, lock, party) in parties(source) {
        let labels = [
            ("lock", Some(lock)),
            ("process", Some(&*party.process)),
            ("cgroup", party.cgroup.as_deref()),
        ];
        let label = |(key, value): (_, Option<_>)| {
            Some(Label { value: builder.string(value?), key: builder.string(key) })
        };
        let labels = labels.into_iter().filter_map(label).collect();
        let unknown = party.stack.is_empty().then_some(stack::UNKNOWN);
        let frames = party.stack.iter().map(String::as_str).chain(unknown);
        let locations = frames.map(|frame| builder.location(frame, &source.binaries)).collect();
        let values =
            [Side::Waiters, Side::Holders].map(|it| if it == side { party.ns as i64 } else { 0 });
        builder.profile.samples.push(Sample { locations, values: values.into(), labels });
    }
    let profile = Profile {
        sample_types: [wait, blame].map(|name| ValueType { name, unit }).into(),
        duration_ns: (source.duration_s().unwrap_or_default() * 1e9) as i64,
        default_sample_type: wait,
        ..builder.profile
    };
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    compressed.write_all(&profile.encode_to_vec())?;
    Ok(compressed.finish()?)
}
