// SPDX-License-Identifier: MIT
//! Turns symbols into the names that a programmer wrote.

use cpp_demangle::{DemangleOptions, Symbol};

/// The longest name that is kept. Templates can expand to pages.
const MAX_CHARS: usize = 160;
/// What compilers add to the name of a copy or a part of a function. It varies between builds.
const CLONE_MARKS: [&str; 8] =
    ["cold", "isra", "part", "constprop", "lto_priv", "localalias", "llvm", "abi0"];

fn without_suffixes(symbol: &str) -> &str {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    // Go and Rust have dots in their names too.
    let is_suffix = |&(at, _): &(usize, &str)| {
        let word = symbol[at + 1..].split('.').next().unwrap_or_default();
        CLONE_MARKS.contains(&word) || word.parse::<u64>().is_ok()
    };
    symbol.match_indices('.').find(is_suffix).map_or(symbol, |(at, _)| &symbol[..at])
}

/// Returns the name of a C, C++, Rust or Go symbol, without its parameters or its hash.
pub fn demangle(symbol: &str) -> String {
    let symbol = without_suffixes(symbol);
    let rust = || Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?));
    let options = DemangleOptions::new().no_params().no_return_type();
    // A plain name such as `f` is also the mangling of a type.
    let cpp = || {
        // The preload library may have cut the parameters short.
        let (parsed, _) = Symbol::with_tail(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
        parsed.demangle_with_options(&options).ok()
    };
    let name = rust()
        .or_else(cpp)
        .map(|name| name.replace("_GLOBAL__N_1", "(anonymous namespace)"))
        .unwrap_or_else(|| symbol.into());
    match name.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_gets_its_own_spelling() {
        for (symbol, name) in [
            ("f", "f"),
            ("lock.0", "lock"),
            ("get.isra.0.cold", "get"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("runtime.lock2", "runtime.lock2"),
            ("_ZN7rocksdb4port5MutexC1Eb", "rocksdb::port::Mutex::Mutex"),
            ("_ZNSt5mutex4lockEv.cold", "std::mutex::lock"),
            ("_ZN5CacheIiE3getEi", "Cache<int>::get"),
            ("_ZN3app5Store3put17h0123456789abcdefE.llvm.123", "app::Store::put"),
            ("_RNvNtCs1234_3app5store3put", "app::store::put"),
            ("_ZN99cut", "_ZN99cut"),
            ("_ZN1a1bEiRKNSt7__cxx1112basic_str", "a::b"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
        assert_eq!(demangle(&"é".repeat(999)).chars().count(), MAX_CHARS + 1);
    }
}
