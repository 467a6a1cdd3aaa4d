// SPDX-License-Identifier: MIT
//! The types and fields by which kernel locks are named, from `profiles/lock-types.toml`, which
//! explains the entries.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::lock::Kind;

/// A kernel structure that can be recognised by its memory.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Object {
    #[serde(rename = "type")]
    pub type_name: String,
    pub proof: [String; 2],
    pub instance: Option<Instance>,
    #[serde(rename = "lock")]
    pub locks: Vec<Field>,
}

/// Where to find what tells one object of a type from another.
#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Instance {
    Number {
        number: String,
        label: String,
    },
    Text {
        text: String,
        label: String,
    },
    File {
        dentry: String,
        #[serde(default)]
        link: Vec<String>,
    },
}

/// A lock inside an [`Object`].
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub field: String,
    pub name: String,
    guards: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TakenIn {
    name: String,
    kind: Kind,
    guards: String,
    functions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Types {
    object: Vec<Object>,
    taken_in: Vec<TakenIn>,
}

static TYPES: LazyLock<Types> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../profiles/lock-types.toml")).expect("it is tested")
});

pub fn objects() -> &'static [Object] {
    &TYPES.object
}

/// Returns the name of the lock of this kind that `function` takes, if it takes only one.
pub fn taken_in(function: &str, kind: Kind) -> Option<&'static str> {
    let takes = |lock: &&TakenIn| lock.kind == kind && lock.functions.iter().any(|f| f == function);
    TYPES.taken_in.iter().find(takes).map(|lock| &*lock.name)
}

/// Returns what the lock of this name protects, or `None` if the name is not one of these.
pub fn guards(name: &str) -> Option<&'static str> {
    let fields = objects().iter().flat_map(|object| &object.locks).map(|it| (&it.name, &it.guards));
    let others = TYPES.taken_in.iter().map(|lock| (&lock.name, &lock.guards));
    fields.chain(others).find(|(known, _)| *known == name).map(|(_, guards)| &**guards)
}

/// Returns the functions that take no other lock of its kind than the one of this name.
pub fn takers(name: &str) -> impl Iterator<Item = &'static str> {
    let known = TYPES.taken_in.iter().filter(move |lock| lock.name == name);
    known.flat_map(|lock| &lock.functions).map(String::as_str)
}

/// Whether a lock of this name stands for instances that a plan can also select by their callers.
pub fn has_callers(name: &str) -> bool {
    guards(name).is_some() && super::find(name).is_none_or(super::Entry::is_anonymous)
}
