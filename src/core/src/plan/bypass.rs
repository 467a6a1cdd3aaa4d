// SPDX-License-Identifier: MIT
//! The `[[bypass]]` table of a plan.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::Trial;
use crate::cgroup;
use crate::users::{self, User};

/// A program whose short paths between system calls run in the kernel. Without `users` or `cgroup`,
/// only root's processes are covered. With both, a process must match both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bypass {
    /// The absolute path of the program's executable.
    pub exe: String,
    /// Covers the processes that run as these users and no other.
    #[serde(deserialize_with = "read_users")]
    pub users: Option<Vec<User>>,
    /// Covers the processes in this cgroup or below it, such as `/system.slice/redis.service`.
    #[serde(deserialize_with = "read_cgroup")]
    pub cgroup: Option<String>,
    /// Covers those processes under a seccomp filter too, which then sees each chained call. It
    /// needs `users` or `cgroup`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub seccomp: bool,
    /// Why the program is or is not bypassed. It is only for the reader.
    pub reason: Option<String>,
    pub trial: Option<Trial>,
}

impl Bypass {
    /// Fails unless `exe` is a valid executable path for a plan.
    pub fn check_path(exe: &str) -> Result<()> {
        ensure!(Path::new(exe).is_absolute(), "the exe {exe:?} is not an absolute path");
        ensure!(!exe.contains('\0'), "the exe {exe:?} has a NUL in it");
        Ok(())
    }

    /// Fails unless the table is valid in a plan.
    pub fn check(&self) -> Result<()> {
        Self::check_path(&self.exe)?;
        ensure!(
            !self.seccomp || self.users.is_some() || self.cgroup.is_some(),
            "seccomp = true lets sandboxed code run in the kernel, so the table must say whose: \
             add `users` or `cgroup`"
        );
        Ok(())
    }
}

impl fmt::Display for Bypass {
    /// Writes the program's path, and the users and the cgroup that the table covers.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.exe)?;
        self.users.iter().try_for_each(|users| write!(f, " as {}", users::list(users)))?;
        self.cgroup.iter().try_for_each(|cgroup| write!(f, " in {cgroup}"))?;
        f.write_str(if self.seccomp { ", also under seccomp" } else { "" })
    }
}

fn read_users<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<User>>, D::Error> {
    let users = Vec::deserialize(input)?;
    users::check(&users).map(|()| Some(users)).map_err(D::Error::custom)
}

fn read_cgroup<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let path = String::deserialize(input)?;
    cgroup::check_path(&path).map(|()| Some(path)).map_err(D::Error::custom)
}
