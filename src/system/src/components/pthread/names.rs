// SPDX-License-Identifier: MIT
//! Translates between the names that users read and write, and those in the library, which has
//! symbols as the program's files spell them. `preload/selectors.h` describes its side.

use locktune_core::lock::{FROM, names_for};

use super::layout::NAME_BYTES;
use crate::symbols::demangle::demangle;

/// Applies `convert` to the symbol in each place of a name. A place is
/// `[library:]symbol[+offset]`, or a file with an offset.
fn map_symbols(name: &str, convert: impl Fn(&str) -> String) -> String {
    let place = |place: &str| {
        let (stem, offset) = place.split_at(place.rfind("+0x").unwrap_or(place.len()));
        let is_lone_colon =
            |&(at, _): &(usize, _)| !stem[..at].ends_with(':') && !stem[at + 1..].starts_with(':');
        let library_end = stem
            .match_indices(':')
            .find(is_lone_colon)
            .filter(|&(at, _)| !stem[..at].contains('['));
        let (library, symbol) = stem.split_at(library_end.map_or(0, |(at, _)| at + 1));
        format!("{library}{}{offset}", convert(symbol))
    };
    Vec::from_iter(name.split(FROM).map(place)).join(FROM)
}

/// Returns a name from the library as users read it.
pub fn readable(raw: &str) -> String {
    let is_mangled = |symbol: &str| symbol.starts_with("_Z") || symbol.starts_with("_R");
    map_symbols(raw, |symbol| if is_mangled(symbol) { demangle(symbol) } else { symbol.into() })
}

/// Returns the selector for a name that a user gave. Only scopes can be put into one, so a name
/// with template arguments or an operator is left as it is.
pub fn selector(name: &str) -> String {
    map_symbols(name, |symbol| {
        let symbol = symbol.replace("(anonymous namespace)", "_GLOBAL__N_1");
        let mut scopes = Vec::from_iter(symbol.split("::"));
        let is_identifier = |word: &&str| {
            word.starts_with(|first: char| !first.is_ascii_digit())
                && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '$')
        };
        if !scopes.iter().all(is_identifier) || symbol.starts_with("_Z") {
            return symbol;
        }
        let is_constructor = matches!(scopes[..], [.., class, function] if class == function);
        scopes.truncate(scopes.len() - usize::from(is_constructor));
        let scopes: String = scopes.iter().map(|scope| format!("{}{scope}", scope.len())).collect();
        format!("~{scopes}{}~", if is_constructor { "!" } else { "" })
    })
}

/// Returns the part of the library's name `raw` that `name` stands for, if it stands for one that
/// no [`selector`] can.
pub fn part_for(name: &str, raw: &str) -> Option<String> {
    let part = names_for(raw).find(|part| readable(part) == name)?;
    // Scopes are better where they will do, since they outlast a change of parameters.
    let are_plain = selector(name).matches('~').count() == 2 * name.split(FROM).count();
    (!are_plain && part.len() < NAME_BYTES).then(|| part.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_symbols_of_a_name_are_translated() {
        for (raw, name, selects) in [
            ("cache_lock", "cache_lock", "~10cache_lock~"),
            ("a.out+0x1c", "a.out+0x1c", "a.out+0x1c"),
            (
                "libx.so:_ZN2db5MutexC1Eb+0x2d from _ZL4openv+0x9",
                "libx.so:db::Mutex::Mutex+0x2d from open+0x9",
                "libx.so:~2db5Mutex!~+0x2d from ~4open~+0x9",
            ),
            ("_ZN12_GLOBAL__N_14lockE", "(anonymous namespace)::lock", "~12_GLOBAL__N_14lock~"),
            ("_ZN5CacheIiE3getEi+0x4", "Cache<int>::get+0x4", "Cache<int>::get+0x4"),
        ] {
            assert_eq!((readable(raw), selector(name)), (name.into(), selects.into()));
        }
    }
}
