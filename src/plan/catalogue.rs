// SPDX-License-Identifier: MIT
//! The locks that `profiles/catalogue.toml` knows.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::lock::Kind;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    names: Vec<String>,
    pub kind: Kind,
    pub guards: String,
    /// Why `plan` leaves it alone, even though tuning it is safe.
    pub avoid: Option<String>,
}

#[derive(Deserialize)]
struct Catalogue {
    lock: Vec<Entry>,
}

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    toml::from_str(include_str!("../../profiles/catalogue.toml")).expect("the catalogue is tested")
});

pub fn find(name: &str) -> Option<&'static Entry> {
    CATALOGUE.lock.iter().find(|entry| entry.names.iter().any(|known| known == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_task_lock_and_no_misspelt_kind() {
        assert!(crate::lock::TASK_LOCKS.iter().all(|name| find(name).is_some()));
        assert!(CATALOGUE.lock.iter().all(|entry| entry.kind != Kind::Unknown));
    }
}
