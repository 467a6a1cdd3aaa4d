// SPDX-License-Identifier: MIT
//! The bypass component: a module that is set by running the service for some executables.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::component::Change;
use super::executables::identity;
use super::service;
use crate::bypass::counters::{Hooked, Users};
use crate::bypass::coverage::Planned;
use crate::machine::Sysroot;

/// What is hooked now, and could be hooked again.
pub fn in_force(root: &Sysroot) -> Result<Vec<Planned>> {
    let hooked = Users::read(root)?.executables;
    Ok(hooked.values().filter(|file| file.path.exists()).map(Hooked::planned).collect())
}

/// What it takes to make the loaded module serve `wanted`.
pub fn change(root: &Sysroot, wanted: &[Planned]) -> Result<Change> {
    let users = Users::read(root)?;
    let Some(pid) = users.service else { return Ok(Change::Restart("its service had died")) };
    let hooked = || users.executables.values();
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

/// With no executables, nothing is hooked and there is no service.
pub fn set(root: &Sysroot, executables: &[Planned]) -> Result<()> {
    service::stop(root)?;
    if executables.is_empty() { Ok(()) } else { service::start(executables) }
}

/// Unloading would wait without limit for a task that is blocked in the module.
pub fn check_empty(root: &Sysroot) -> Result<()> {
    let inside = || Users::read(root).map(|users| users.inside);
    ensure!(
        service::soon(|| Ok(inside()? == 0))?,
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
    use crate::machine::fake;

    #[test]
    fn the_service_is_kept_only_if_it_serves_these_very_files_for_these_users() {
        let stats = "proc/locktune_bypass/stats";
        let (dir, root) = fake(&[
            ("a", ""),
            ("b", ""),
            (stats, ""),
            ("proc/self/exe", ""),
            ("proc/8/exe", ""),
            ("proc/9/status", "State:\tT (stopped)"),
        ]);
        std::os::unix::fs::symlink(root.path("a"), root.path("link")).unwrap();
        let both = "executable index=0 users=0 path=~/a\nexecutable index=1 users=0 path=~/b";
        let served = |pid| format!("service pid={pid}\n{both}");
        for (text, wanted, expected) in [
            (served(7), "b link", "Keep"),
            (served(7), "a", "Reconfigure"),
            (served(7).replace("users=0", "users=0,1"), "a b", "Reconfigure"),
            (served(7).replace("users=0", "users=0 cgroup=/a"), "a b", "Reconfigure"),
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
