// SPDX-License-Identifier: MIT
//! Looks users up by name and by uid.
//!
//! `unsafe` is needed to ask the C library, which also knows the users of LDAP and systemd.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::{io, mem, ptr};

use anyhow::{Context, Result};
use locktune_core::users::User;

/// The size of the buffer for the strings of one entry in the user database.
const ENTRY_BYTES: usize = 64 << 10;

/// Returns the user with this uid. The user is given by name if this machine has a name that
/// resolves back to `uid`, and otherwise by number.
pub fn user_of(uid: u32) -> User {
    // SAFETY: `look_up` passes pointers that are valid for this call.
    let found = look_up(|entry, text, found| unsafe {
        libc::getpwuid_r(uid, entry, text.as_mut_ptr(), text.len(), found)
    });
    let named = found.ok().flatten().map(|(name, _)| User::Name(name));
    named.filter(|user| uid_of(user).ok() == Some(uid)).unwrap_or(User::Id(uid))
}

pub fn uid_of(user: &User) -> Result<u32> {
    if let Some(uid) = user.number()? {
        return Ok(uid);
    }
    let name = CString::new(user.to_string())?;
    // SAFETY: `look_up` passes pointers that are valid for this call, and so is `name`.
    let found = look_up(|entry, text, found| unsafe {
        libc::getpwnam_r(name.as_ptr(), entry, text.as_mut_ptr(), text.len(), found)
    });
    let found = found.with_context(|| format!("cannot look up the user {user}"))?;
    found.map(|(_, uid)| uid).with_context(|| format!("there is no user called {user}"))
}

/// Returns the name and uid of the entry that `query` finds. `query` gets the entry, buffer and
/// result arguments of `getpwnam_r`.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_lead_to_uids_and_back() {
        let named = |name: &str| User::Name(name.into());
        assert_eq!([user_of(0), user_of(3_999_999)], [named("root"), User::Id(3_999_999)]);
        let uids = [named("root"), named("1000"), User::Id(7)].map(|user| uid_of(&user).unwrap());
        assert_eq!(uids, [0, 1000, 7]);
        for (user, cause) in [
            (named("no such user"), "there is no user called no such user"),
            (named("-1"), "there is no user called -1"),
            (named("4294967296"), "at most 4294967294"),
            (User::Id(u32::MAX), "at most 4294967294"),
            (named("root\0x"), "is no user's name"),
        ] {
            assert!(uid_of(&user).unwrap_err().to_string().contains(cause), "{user}");
        }
    }
}
