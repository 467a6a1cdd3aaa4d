// SPDX-License-Identifier: MIT
//! The `[[service]]` table of a plan, and the part of a plan that is meant for one service.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{LockPlan, Plan};
use crate::lock::Scope;
use crate::policy::Policy;

const SUFFIX: &str = ".service";
/// The endings of systemd's other types of unit, which run no program that could be tuned.
const OTHER_TYPES: [&str; 10] = [
    ".automount",
    ".device",
    ".mount",
    ".path",
    ".scope",
    ".slice",
    ".socket",
    ".swap",
    ".target",
    ".timer",
];
/// The longest name of a unit. It becomes a part of longer names, which may have 255 bytes.
const MAX_NAME_BYTES: usize = 200;

/// A systemd service whose pthread locks get the plan's policies each time that it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// The unit's name, such as `mariadb.service`. The ending may be left out.
    #[serde(deserialize_with = "read_unit")]
    pub unit: String,
    /// The policy for the locks that no `[[lock]]` table names.
    #[serde(default)]
    pub policy: Policy,
}

/// Returns a service's name with its ending. Fails unless it is the name of one service.
pub fn unit_name(typed: &str) -> Result<String> {
    let stem = typed.strip_suffix(SUFFIX).unwrap_or(typed);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || r":-_.\@".contains(c);
    ensure!(
        !stem.is_empty() && !stem.starts_with(['-', '@']) && stem.chars().all(is_allowed),
        "{typed:.60?} is not the name of a systemd unit"
    );
    ensure!(stem.len() <= MAX_NAME_BYTES, "a unit's name may have {MAX_NAME_BYTES} bytes at most");
    ensure!(!OTHER_TYPES.iter().any(|other| typed.ends_with(other)), "{typed} is not a service");
    ensure!(!stem.ends_with('@'), "{typed} is a template; name an instance, as in {stem}NAME");
    Ok(format!("{stem}{SUFFIX}"))
}

fn read_unit<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    unit_name(&String::deserialize(input)?).map_err(D::Error::custom)
}

pub(super) fn read_optional_unit<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<String>, D::Error> {
    read_unit(input).map(Some)
}

impl Plan {
    /// Returns the services that the plan names, in a table of their own or in that of a lock.
    pub fn named_services(&self) -> Vec<Service> {
        let mut services = self.services.clone();
        for unit in self.locks.iter().filter_map(|lock| lock.unit.as_ref()) {
            if services.iter().all(|service| service.unit != *unit) {
                services.push(Service { unit: unit.clone(), policy: Policy::Stock });
            }
        }
        services
    }

    /// Returns the plan for one service: the user locks that name no unit, and then its own, which
    /// take precedence.
    pub fn for_service(&self, service: &Service) -> Self {
        let of_unit = |unit: Option<&String>| {
            let is_meant =
                |lock: &&LockPlan| lock.scope == Scope::User && lock.unit.as_ref() == unit;
            Vec::from_iter(self.locks.iter().filter(is_meant).cloned())
        };
        Self {
            schema_version: self.schema_version,
            order: self.order.clone(),
            machine: self.machine.clone(),
            locks: [of_unit(None), of_unit(Some(&service.unit))].concat(),
            services: vec![service.clone()],
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_gets_its_own_locks_and_those_of_no_unit() {
        let plan = Plan::parse(
            "schema_version = 1\nservice = [{ unit = 'a', policy = 'auto' }]\nlock = [\n\
             { scope = 'user', name = 'x', unit = 'b@1.service', policy = 'ron' },\n\
             { scope = 'user', name = 'x', policy = 'cst' },\n{ name = 'k', policy = 'ron' }]",
        )
        .unwrap();
        let parts = plan.named_services().into_iter().map(|service| {
            let part = Plan::parse(&plan.for_service(&service).to_toml().unwrap()).unwrap();
            (service.unit, service.policy, Vec::from_iter(part.locks.iter().map(|it| it.policy)))
        });
        assert_eq!(
            Vec::from_iter(parts),
            [
                ("a.service".into(), Policy::Auto, vec![Policy::Cst]),
                ("b@1.service".into(), Policy::Stock, vec![Policy::Cst, Policy::Ron]),
            ]
        );
    }

    #[test]
    fn only_one_service_is_a_unit_name() {
        for (typed, cause) in [
            ("", "not the name"),
            ("../a", "not the name"),
            ("a b", "not the name"),
            ("%n", "not the name"),
            ("--now", "not the name"),
            ("a\n[Service]", "not the name"),
            ("ssh.socket", "not a service"),
            ("postgresql@.service", "as in postgresql@NAME"),
            (&"a".repeat(201), "200 bytes at most"),
        ] {
            assert!(unit_name(typed).unwrap_err().to_string().contains(cause), "{typed}");
        }
        assert_eq!(unit_name("php8.2-fpm").unwrap(), "php8.2-fpm.service");
    }
}
