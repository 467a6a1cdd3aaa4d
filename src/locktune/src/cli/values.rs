// SPDX-License-Identifier: MIT
//! Parsers for the arguments whose types belong to the lower crates, which know nothing of clap.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use locktune_core::policy::Policy;
use locktune_system::components::abis;
use locktune_system::probe::Part;
use locktune_system::trace::Route;

/// Makes a parser that accepts the name of any of the `choices`, and gives its value.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(PossibleValue, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.clone().map(|(name, _)| name)).map(move |typed| {
        let chosen = choices.iter().find(|(name, _)| name.matches(&typed, true));
        chosen.expect("clap has checked the name").1
    })
}

pub fn policy() -> impl TypedValueParser<Value = Policy> {
    one_of(Policy::ALL.map(|policy| (policy.name().into(), policy)))
}

pub fn part() -> impl TypedValueParser<Value = Part> {
    one_of([
        ("latency".into(), Part::Latency),
        ("syscall".into(), Part::Syscall),
        ("tlb".into(), Part::Tlb),
        ("locks".into(), Part::Locks),
    ])
}

pub fn route() -> impl TypedValueParser<Value = Route> {
    let routes = [
        ("auto", Route::Auto, "libbpf, or BCC if the kernel has no BTF"),
        ("libbpf", Route::Libbpf, "The probes in the binary, fitted to the kernel by its BTF"),
        (
            "bcc",
            Route::Bcc,
            "The same probes, compiled against the kernel's headers. It traces no system calls",
        ),
    ];
    one_of(routes.map(|(name, route, help)| (PossibleValue::new(name).help(help), route)))
}

pub fn abis_choice() -> impl TypedValueParser<Value = abis::Choice> {
    use abis::Choice::{Default, Off, On};
    one_of([
        (On.word().into(), On),
        (Off.word().into(), Off),
        (PossibleValue::new(Default.word()).help("As the plan says"), Default),
    ])
}
