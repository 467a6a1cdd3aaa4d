// SPDX-License-Identifier: MIT
//! The client of Userspace Bypass. Its kernel module is configured by running the translator
//! service for a set of executables. [`service`] starts and stops that process, and [`learning`] is
//! what it runs.

mod cgroup_path;
pub mod counters;
pub mod coverage;
pub mod executables;
pub mod learning;
pub mod requirements;
pub mod service;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use self::counters::{Clients, Hooked};
use self::coverage::Planned;
use self::executables::identity;
use super::Change;
use crate::machine::{Machine, Sysroot};

/// Returns the executables that are hooked now and still exist, so that they could be hooked again.
pub fn in_force(root: &Sysroot) -> Result<Vec<Planned>> {
    let hooked = Clients::read(root)?.executables;
    Ok(hooked.values().filter(|file| file.path.exists()).map(Hooked::planned).collect())
}

/// Returns the change that is needed to make the loaded module bypass exactly `wanted`.
pub fn change(root: &Sysroot, wanted: &[Planned]) -> Result<Change> {
    let clients = Clients::read(root)?;
    let Some(pid) = clients.service else { return Ok(Change::Restart("its service had died")) };
    let hooked = || clients.executables.values();
    let files: BTreeSet<_> = hooked().map(|file| (identity(&file.path), &file.coverage)).collect();
    let program = identity(root.path(format!("proc/{pid}/exe")));
    Ok(if files != wanted.iter().map(|file| (identity(&file.path), &file.coverage)).collect() {
        Change::Reconfigure
    } else if hooked().any(|file| file.replaced) {
        Change::Restart("an executable had been replaced")
    } else if program.is_some() && program != identity(root.path("proc/self/exe")) {
        Change::Restart("its service was another locktune")
    } else if service::is_stopped(root, pid) {
        Change::Restart("its service had been stopped")
    } else {
        Change::Keep
    })
}

/// Restarts the translator service for `executables`. If there are none, the service is only
/// stopped, which removes the hooks.
pub fn set(machine: &Machine, executables: &[Planned]) -> Result<()> {
    service::stop(machine)?;
    if executables.is_empty() { Ok(()) } else { service::start(machine, executables) }
}

/// Fails if tasks are still in the module after a short wait. Unloading would wait without limit
/// for a task that is blocked there.
pub fn check_empty(root: &Sysroot) -> Result<()> {
    let inside = || Clients::read(root).map(|clients| clients.inside);
    ensure!(
        service::poll_until(|| Ok(inside()? == 0))?,
        "every program is native already, but the bypass module cannot go while tasks are blocked \
         in a call that it made ({} now)",
        inside()?
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::fake;

    #[test]
    fn the_service_is_kept_only_if_it_serves_these_very_files_for_these_users() {
        let stats = "proc/locktune_bypass/stats";
        let (dir, root) = fake(&[
            ("a", ""),
            ("b", ""),
            (stats, ""),
            ("proc/self/exe", ""),
            ("proc/8/exe", ""),
            ("proc/9/status", &locktune_fixtures::process_status(9, "State:\tT (stopped)")),
        ]);
        std::os::unix::fs::symlink(root.path("a"), root.path("link")).unwrap();
        let both = "executable index=0 users=0 path=~/a\nexecutable index=1 users=0 path=~/b";
        let served = |pid| format!("service pid={pid}\n{both}");
        for (text, wanted, expected) in [
            (served(7), "b link", "Keep"),
            (served(7), "a", "Reconfigure"),
            (served(7).replace("users=0", "users=0,1"), "a b", "Reconfigure"),
            (served(7).replace("users=0", "users=0 cgroup=/a"), "a b", "Reconfigure"),
            (served(7).replace("users=0", "users=0 seccomp=1"), "a b", "Reconfigure"),
            (served(7).replace("users=0 ", ""), "a b", "Reconfigure"),
            (served(7) + r"\040(deleted)", "a b", "replaced"),
            (served(8), "a b", "another locktune"),
            (served(9), "a b", "stopped"),
            ("inside tasks=0".into(), "a b", "died"),
        ] {
            fs::write(root.path(stats), text.replace('~', dir.path().to_str().unwrap())).unwrap();
            let wanted: Vec<_> =
                wanted.split(' ').map(|name| Planned::for_root(root.path(name))).collect();
            let found = format!("{:?}", change(&root, &wanted).unwrap());
            assert!(found.contains(expected), "{text}: {found}");
        }
    }
}
