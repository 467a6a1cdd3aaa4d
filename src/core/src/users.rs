// SPDX-License-Identifier: MIT
//! Users as plans and profiles name them.

use std::fmt;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::c_constants::UB_MAX_USERS;

/// A user's name, or a uid. A string of digits is a uid too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a user's name, or a uid from 0 to 4294967294")]
pub enum User {
    Id(u32),
    Name(String),
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(uid) => write!(f, "uid {uid}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

impl User {
    /// Returns the uid if the user is written as one, or `None` for a name. Fails if it is valid as
    /// neither.
    pub fn number(&self) -> Result<Option<u32>> {
        let uid = match self {
            Self::Id(uid) => Some(*uid),
            Self::Name(name) => {
                ensure!(!name.is_empty() && !name.contains('\0'), "{name:.40?} is no user's name");
                if !name.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Ok(None);
                }
                name.parse().ok()
            }
        };
        // To the kernel, the largest uid means no user.
        let uid = uid.filter(|&uid| uid != u32::MAX);
        uid.map(Some).with_context(|| format!("a uid is at most {}", u32::MAX - 1))
    }
}

/// Fails unless `users` is a valid list for a plan. It does not check that the users exist.
pub fn check(users: &[User]) -> Result<()> {
    ensure!(!users.is_empty(), "users is empty; name one, or leave the key out");
    ensure!(
        users.len() <= UB_MAX_USERS as usize,
        "{} users exceed the limit of {UB_MAX_USERS}",
        users.len()
    );
    users.iter().try_for_each(|user| user.number().map(drop))
}

/// Formats users as a comma-separated list, for people to read.
pub fn list(users: &[User]) -> String {
    users.iter().map(User::to_string).collect::<Vec<_>>().join(", ")
}
