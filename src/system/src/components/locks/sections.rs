// SPDX-License-Identifier: MIT
//! Finds a lock's audited functions in the running kernel. A function that cannot be identified for
//! certain is skipped, so its critical sections are not delegated.

use std::collections::BTreeSet;
use std::ops::Range;

use locktune_core::catalogue::{Delegation, Identity};

use crate::machine::kallsyms::Symbols;

/// An audited function that was found in the running kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    /// The address ranges of the function and of the compiler's clones of it.
    pub code: Vec<Range<u64>>,
    pub out_of_order: bool,
}

/// The audited functions of one lock, whose critical sections TCLocks may delegate.
#[derive(Clone, Debug, PartialEq)]
pub struct Sections {
    pub shares: Vec<Identity>,
    pub found: Vec<Function>,
    /// The audited functions that were skipped, each followed by the reason in parentheses.
    pub skipped: Vec<String>,
}

impl Sections {
    /// Finds the functions that `delegation` lists. `refusal` says why one may not be delegated on
    /// this kernel, if it may not.
    pub fn find(
        delegation: &Delegation,
        symbols: &Symbols,
        refusal: impl Fn(&Function) -> Option<String>,
    ) -> Self {
        let (mut found, mut skipped) = (Vec::new(), Vec::new());
        for (name, section) in delegation.functions() {
            let parts = symbols.function(delegation.module.as_deref(), name);
            let suffixes: BTreeSet<_> = parts.iter().map(|part| &part.suffix).collect();
            if parts.is_empty() {
                skipped.push(format!("{name} (not in this build)"));
            } else if suffixes.len() < parts.len() {
                // Only one of them was audited, and nothing says which.
                skipped.push(format!("{name} (several functions have this name)"));
            } else {
                let code = parts.iter().map(|part| part.addresses.clone()).collect();
                let function =
                    Function { name: name.into(), code, out_of_order: section.out_of_order };
                match refusal(&function) {
                    Some(why) => skipped.push(format!("{name} ({why})")),
                    None => found.push(function),
                }
            }
        }
        Self { shares: delegation.shares.clone(), found, skipped }
    }

    /// Returns the address ranges of all the functions that were found.
    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.found.iter().flat_map(|function| function.code.clone())
    }
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::audit;

    use super::*;
    use crate::testing::entry;

    #[test]
    fn only_the_audited_function_and_its_clones_are_found() {
        let symbols = Symbols::parse(
            "ffffffff81000000 t cloned.constprop.0.isra.0
             ffffffff81000100 t cloned.part.0.cold
             ffffffff81000200 t twice
             ffffffff81000300 t twice
             ffffffff81000400 t renamed.lto_priv.1
             ffffffff81000500 d variable
             ffffffffc0000000 t cloned\t[ext4]
             ffffffffc0000100 t elsewhere\t[ext4]",
        );
        let listed = audit("['cloned', 'twice', 'renamed', 'variable', 'elsewhere']");
        let sections =
            Sections::find(entry("['a']", &listed).audit().unwrap(), &symbols.unwrap(), |_| None);
        assert_eq!(sections.code().map(|at| at.end & 0xfff).collect::<Vec<_>>(), [0x100, 0x200]);
        assert_eq!(
            sections.skipped,
            [
                "twice (several functions have this name)",
                "renamed (not in this build)",
                "variable (not in this build)",
                "elsewhere (not in this build)"
            ]
        );
    }
}
