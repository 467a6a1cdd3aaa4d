// SPDX-License-Identifier: MIT
//! Cargo forbids a cycle among crates. This forbids one among the modules inside a crate.
//!
//! Each module's children must be in an order in which none uses a later one, counting all the code
//! below each child. A child may use what its parent defines. Tests may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex_lite::Regex;

use crate::in_checkout;

/// The path of a module or of an item, from the root of its crate.
type Name = Vec<String>;

/// Adds the code of each module in `folder`, without its tests and comments.
fn read_modules(folder: &Path, parent: &Name, modules: &mut BTreeMap<Name, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let own = (!["mod", "lib", "main"].contains(&stem)).then(|| stem.to_owned());
        let name: Name = parent.iter().cloned().chain(own).collect();
        if ["tests", "testing", "examples"].contains(&stem) {
            continue;
        } else if path.is_dir() {
            read_modules(&path, &name, modules);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("mod tests {").next().unwrap().lines();
            let code: Vec<_> = code.map(|line| line.split("//").next().unwrap()).collect();
            *modules.entry(name).or_default() += &code.join("\n");
        }
    }
}

/// The paths that a `use` tree such as `a::{b, c::{d, e}}` stands for.
fn expand(tree: &str) -> Vec<Name> {
    let (mut paths, mut path, mut branch_points) = (Vec::new(), Name::new(), vec![0]);
    let tokens = Regex::new(r"\bas \w+|\w+|[{},]").unwrap();
    for token in tokens.find_iter(&format!("{tree},")).map(|found| found.as_str()) {
        match token {
            "{" => branch_points.push(path.len()),
            "," | "}" => {
                let start = *branch_points.last().unwrap();
                paths.extend((path.len() > start).then(|| path.clone()));
                if token == "}" {
                    branch_points.pop();
                }
                path.truncate(*branch_points.last().unwrap());
            }
            _ if token.starts_with("as ") => {}
            _ => path.push(token.into()),
        }
    }
    paths
}

/// Resolves the paths that `pattern` captures in a module's code, from the root of its crate.
fn targets(pattern: &str, module: &Name, code: &str) -> Vec<Name> {
    let resolve = |path: Name| {
        let mut name = module.clone();
        for word in path {
            match &*word {
                "crate" => name.clear(),
                "super" => drop(name.pop()),
                "self" => {}
                _ => name.push(word),
            }
        }
        name
    };
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(code).flat_map(|found| expand(&found[1])).map(resolve).collect()
}

/// Returns the modules that are part of a cycle, or lie between two cycles.
fn modules_in_cycles(modules: &BTreeMap<Name, String>) -> BTreeSet<String> {
    let mut reexports = BTreeMap::new();
    for (module, code) in modules {
        for item in targets(r"pub use (self::[^;]+);", module, code) {
            reexports.insert([&module[..], &item[item.len() - 1..]].concat(), item);
        }
    }

    let mut edges = BTreeSet::new();
    for (module, code) in modules {
        let imported = targets(r"use ((?:crate|super)::[^;]+);", module, code);
        for target in [imported, targets(r"\b((?:crate|super)(?:::\w+)+)", module, code)].concat() {
            let target = reexports.get(&target).unwrap_or(&target);
            let fork = module.iter().zip(target).position(|(ours, theirs)| ours != theirs);
            if let Some(fork) = fork.filter(|&fork| modules.contains_key(&target[..=fork])) {
                edges.insert((module[..=fork].join("::"), target[..=fork].join("::")));
            }
        }
    }

    // An edge can be in a cycle only if another edge leads to it, and another follows it.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        if edges.len() == count {
            return users;
        }
    }
}

#[test]
fn no_crate_has_a_cycle_among_its_modules() {
    let mut found = Vec::new();
    for member in fs::read_dir(in_checkout("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut modules = BTreeMap::new();
        read_modules(&member.join("src"), &Name::new(), &mut modules);
        assert!(modules.len() > 1, "{} was not read", member.display());
        found.extend(modules_in_cycles(&modules));
    }
    assert!(found.is_empty(), "these modules use each other: {found:?}");
}

#[test]
fn a_planted_cycle_is_found_however_it_is_written() {
    let cycle = |last: &str| {
        let modules = [
            ("a", "pub use self::x::{Other as Renamed, Thing};"),
            ("a::x", "use super::{Own, y::{self, z}};"),
            ("a::y", last),
            ("b", "use crate::{a::Thing, c};"),
            ("c", ""),
        ];
        let module = |(name, code): (&str, &str)| (expand(name).remove(0), code.to_owned());
        Vec::from_iter(modules_in_cycles(&modules.map(module).into()))
    };
    assert!(cycle("use super::Own; use crate::c;").is_empty());
    assert_eq!(cycle("use super::x::Thing;"), ["a::x", "a::y"]);
    assert_eq!(cycle("use super::Thing;"), ["a::x", "a::y"]);
    assert_eq!(cycle("fn f() { crate::b::g() }"), ["a", "b"]);
}
