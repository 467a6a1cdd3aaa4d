// SPDX-License-Identifier: MIT
//! Users as plans and profiles name them, and their uids.
//!
//! `unsafe` is needed to ask the C library, which also knows the users of LDAP and systemd.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::{fmt, io, mem, ptr};

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::abi::MAX_USERS;

/// Room for the text of one entry in the user database.
const ENTRY_BYTES: usize = 64 << 10;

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
    /// By name, if this machine has one that leads back to `uid`.
    pub fn of(uid: u32) -> Self {
        // SAFETY: `look_up` passes pointers that are valid for this call.
        let found = look_up(|entry, text, found| unsafe {
            libc::getpwuid_r(uid, entry, text.as_mut_ptr(), text.len(), found)
        });
        let named = found.ok().flatten().map(|(name, _)| Self::Name(name));
        named.filter(|user| user.uid().ok() == Some(uid)).unwrap_or(Self::Id(uid))
    }

    /// The uid, if it is written as one. This asks nothing of the machine.
    fn number(&self) -> Result<Option<u32>> {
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
        // To the kernel, the last number means no user.
        let uid = uid.filter(|&uid| uid != u32::MAX);
        uid.map(Some).with_context(|| format!("a uid is at most {}", u32::MAX - 1))
    }

    pub fn uid(&self) -> Result<u32> {
        if let Some(uid) = self.number()? {
            return Ok(uid);
        }
        let name = CString::new(self.to_string())?;
        // SAFETY: `look_up` passes pointers that are valid for this call, and so is `name`.
        let found = look_up(|entry, text, found| unsafe {
            libc::getpwnam_r(name.as_ptr(), entry, text.as_mut_ptr(), text.len(), found)
        });
        let found = found.with_context(|| format!("cannot look up the user {self}"))?;
        found.map(|(_, uid)| uid).with_context(|| format!("there is no user called {self}"))
    }
}

/// The name and uid of the entry that `query` finds. It is called as `getpwnam_r` is.
fn look_up(
    query: impl FnOnce(&mut libc::passwd, &mut [c_char], &mut *mut libc::passwd) -> c_int,
) -> io::Result<Option<(String, u32)>> {
    // SAFETY: it consists of integers and pointers, for which zero is valid.
    let mut entry: libc::passwd = unsafe { mem::zeroed() };
    let (mut text, mut found) = (vec![0; ENTRY_BYTES], ptr::null_mut());
    match query(&mut entry, &mut text, &mut found) {
        0 if !found.is_null() => {
            // SAFETY: the name of an entry that was found is a string in `text`.
            let name = unsafe { CStr::from_ptr(entry.pw_name) };
            Ok(Some((name.to_string_lossy().into_owned(), entry.pw_uid)))
        }
        0 | libc::ENOENT => Ok(None),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

/// Fails unless a plan can have this list. Whether the users exist is up to the machine.
pub fn check(users: &[User]) -> Result<()> {
    ensure!(!users.is_empty(), "users is empty; name one, or leave the key out");
    ensure!(users.len() <= MAX_USERS, "{} users exceed the limit of {MAX_USERS}", users.len());
    users.iter().try_for_each(|user| user.number().map(drop))
}

/// The names in a row, for people.
pub fn list(users: &[User]) -> String {
    users.iter().map(User::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_lead_to_uids_and_back() {
        let named = |name: &str| User::Name(name.into());
        assert_eq!([User::of(0), User::of(3_999_999)], [named("root"), User::Id(3_999_999)]);
        let uids = [named("root"), named("1000"), User::Id(7)].map(|user| user.uid().unwrap());
        assert_eq!(uids, [0, 1000, 7]);
        for (user, cause) in [
            (named("no such user"), "there is no user called no such user"),
            (named("-1"), "there is no user called -1"),
            (named("4294967296"), "at most 4294967294"),
            (User::Id(u32::MAX), "at most 4294967294"),
            (named("root\0x"), "is no user's name"),
        ] {
            assert!(user.uid().unwrap_err().to_string().contains(cause), "{user}");
        }
    }
}
