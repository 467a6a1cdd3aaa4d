// SPDX-License-Identifier: MIT
//! Kernel symbols, under names that hold after a reboot or a rebuild.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::Sysroot;

const PAGE: u64 = 4096;

/// A function or variable of the kernel or of a module.
#[derive(Debug)]
pub struct Symbol {
    pub addresses: Range<u64>,
    pub is_code: bool,
    name: Box<str>,
    /// The suffix that the compiler added to the name, such as `isra.0`.
    pub suffix: Box<str>,
    module: Option<Box<str>>,
}

impl Symbol {
    /// Returns the name without its module and its suffix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the name as the kernel spells it, with its suffix.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.name, self.suffix).trim_end_matches('.').into()
    }

    /// Whether this is code that the compiler has moved out of a function, and that only a jump
    /// leads to.
    pub fn is_fragment(&self) -> bool {
        self.suffix.split('.').any(|word| word == "cold")
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.module {
            Some(module) => write!(f, "{module}:{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The symbols of `/proc/kallsyms`, sorted by address.
#[derive(Debug, Default)]
pub struct Symbols(Vec<Symbol>);

impl Symbols {
    pub fn read(root: &Sysroot) -> Result<Self> {
        Self::parse(&root.read("proc/kallsyms")?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut symbols: Vec<_> = text.lines().filter_map(parse_line).collect();
        ensure!(!symbols.is_empty(), "/proc/kallsyms hides the kernel's addresses");
        symbols.sort_by_key(|symbol| symbol.addresses.start);

        // Some builds list variables as text.
        let text_end = symbols.iter().position(|symbol| &*symbol.name == "_etext");
        for symbol in text_end.map_or(&mut [][..], |end| &mut symbols[end..]) {
            symbol.is_code &= symbol.module.is_some();
        }

        // The file has no sizes: a symbol runs up to the next, or to its module's last page.
        for i in (1..symbols.len()).rev() {
            let [symbol, next] = &mut symbols[i - 1..=i] else { unreachable!() };
            if next.addresses.start == symbol.addresses.start {
                symbol.addresses.end = next.addresses.end;
            } else if next.module == symbol.module || next.addresses.start < symbol.addresses.end {
                symbol.addresses.end = next.addresses.start;
            }
        }
        Ok(Self(symbols))
    }

    /// Returns the symbols that an address lies in. There are several if they are aliases.
    pub fn all_containing(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        let up_to = &self.0[..self.0.partition_point(|symbol| symbol.addresses.start <= address)];
        up_to.iter().rev().take_while(move |symbol| symbol.addresses.contains(&address))
    }

    pub fn containing(&self, address: u64) -> Option<&Symbol> {
        // Section markers such as `__start_x` share an address with a real symbol, which is
        // preferred.
        self.all_containing(address).min_by_key(|symbol| symbol.name.starts_with('_'))
    }

    /// Returns the address of the first symbol with this name.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.named(name).first()?.addresses.start)
    }

    /// Returns every symbol with this name. `module:name` is looked up in that module. A bare name
    /// is looked up in the kernel proper and, if it is not found there, in every module.
    pub fn named(&self, name: &str) -> Vec<&Symbol> {
        let (module, name) = name.split_once(':').map_or((None, name), |(m, n)| (Some(m), n));
        let mut found: Vec<_> = self.0.iter().filter(|symbol| &*symbol.name == name).collect();
        if module.is_some() || found.iter().any(|symbol| symbol.module.is_none()) {
            found.retain(|symbol| symbol.module.as_deref() == module);
        }
        found
    }

    /// Returns the function `name` and the compiler's clones of it. It looks only in `module`, or
    /// only in the kernel proper if that is `None`.
    pub fn function(&self, module: Option<&str>, name: &str) -> Vec<&Symbol> {
        let marks_clone = |word: &str| {
            matches!(word, "constprop" | "isra" | "part" | "cold")
                || word.bytes().all(|byte| byte.is_ascii_digit())
        };
        let code = self.0.iter().filter(|symbol| symbol.is_code && &*symbol.name == name);
        code.filter(|symbol| symbol.module.as_deref() == module)
            .filter(|symbol| symbol.suffix.split('.').all(marks_clone))
            .collect()
    }

    /// Returns the addresses from the marker `{section}_start` to `{section}_end`.
    pub fn section(&self, section: &str) -> Option<Range<u64>> {
        let marker = |end| self.address_of(&format!("{section}_{end}"));
        Some(marker("start")?..marker("end")?)
    }

    /// Returns the addresses from the start of a module's first function to the end of its last.
    pub fn module_text(&self, module: &str) -> Option<Range<u64>> {
        let is_its = |symbol: &&Symbol| symbol.is_code && symbol.module.as_deref() == Some(module);
        let (first, last) = (self.0.iter().find(is_its)?, self.0.iter().rfind(is_its)?);
        Some(first.addresses.start..last.addresses.end)
    }

    /// Returns the range in which the static variables of the kernel and its modules can lie, or
    /// `None` if `/proc/kallsyms` lists only code.
    pub fn static_data(&self) -> Option<Range<u64>> {
        self.named("_sdata").first()?;
        // Code reaches static variables with a 32-bit offset, so they lie within 2 GiB of the code.
        let first = self.0.first()?.addresses.start;
        Some(first..first.saturating_add(1 << 31))
    }
}

fn parse_line(line: &str) -> Option<Symbol> {
    let mut words = line.split_ascii_whitespace();
    // Hidden addresses are zero, and per-CPU offsets are small: neither has the top bit.
    let start = u64::from_str_radix(words.next()?, 16).ok().filter(|start| start >> 63 == 1)?;
    let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
    let name = words.next()?;
    let (name, suffix) = name.split_once('.').unwrap_or((name, ""));
    let module = words.next().map(|module| module.trim_matches(['[', ']']).into());
    let addresses = start..(start | (PAGE - 1)).saturating_add(1);
    Some(Symbol { addresses, is_code, name: name.into(), suffix: suffix.into(), module })
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const BASE: u64 = 0xffff_ffff_8100_0000;

    pub(crate) fn symbols() -> Symbols {
        let text = "\
            000000000002d000 A runqueues
            ffffffff81000000 T futex_wake
            ffffffff81000100 t get_partial.isra.0
            ffffffff81000200 t get_partial.cold
            ffffffff81000300 D _sdata
            ffffffff81000300 D rename_lock
            ffffffff81000340 b lock.3
            ffffffff81000380 b lock.7
            ffffffff810003c0 B _end
            ffffffffc0001000 d torture_spinlock\t[locktorture]
            ffffffffc0009000 t other\t[ext4]";
        Symbols::parse(text).unwrap()
    }

    #[test]
    fn addresses_get_durable_names() {
        let symbols = symbols();
        let name = |address| symbols.containing(address).map(Symbol::to_string);
        assert_eq!(name(BASE + 0x110).unwrap(), "get_partial");
        assert_eq!(name(BASE + 0x304).unwrap(), "rename_lock");
        assert_eq!(name(0xffff_ffff_c000_1008).unwrap(), "locktorture:torture_spinlock");
        assert_eq!(name(0xffff_ffff_c000_2000), None);
        assert_eq!(name(0x2d000), None);
    }

    #[test]
    fn names_find_every_clone_with_or_without_the_module() {
        let symbols = symbols();
        assert_eq!(symbols.named("get_partial").len(), 2);
        assert_eq!(symbols.named("torture_spinlock").len(), 1);
        assert_eq!(symbols.named("locktorture:torture_spinlock").len(), 1);
        assert!(symbols.named("ext4:torture_spinlock").is_empty());
    }

    #[test]
    fn a_modules_text_is_its_functions() {
        let symbols = symbols();
        assert_eq!(symbols.module_text("ext4"), Some(0xffff_ffff_c000_9000..0xffff_ffff_c000_a000));
        assert_eq!(symbols.module_text("locktorture"), None);
    }

    #[test]
    fn a_variable_that_is_listed_as_text_is_no_function() {
        let symbols = Symbols::parse(
            "ffffffff81000000 T d_move
             ffffffff81000100 T _etext
             ffffffff82000000 T rename_lock
             ffffffffc0000000 t other\t[ext4]",
        );
        let is_code = |name| symbols.as_ref().unwrap().named(name)[0].is_code;
        assert_eq!(["d_move", "rename_lock", "other"].map(is_code), [true, false, true]);
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        assert!(Symbols::parse("0000000000000000 T futex_wake").is_err());
    }
}
