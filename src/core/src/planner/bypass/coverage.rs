// SPDX-License-Identifier: MIT
//! Limits a proposed `[[bypass]]` table to the users and the cgroup of the process or command that
//! was probed.

use anyhow::Result;

use crate::plan::Bypass;
use crate::profile::{Executable, HotSyscalls};
use crate::{cgroup, users};

const HOW_TO_NAME: &str = "name it to probe or tune, with --pid PID or -- COMMAND";

/// Returns a table that covers the users who ran `program`. Fails, with the reason, if whoever ran
/// the probe cannot be said to have chosen them.
pub fn table_for(hot: &HotSyscalls, program: &Executable) -> Result<Bypass, String> {
    let objection = |why: &str| Err(format!("{why}; {HOW_TO_NAME}"));
    if hot.whole_machine {
        return objection("a probe of the whole machine sees whatever any user runs");
    }
    if program.users.is_empty() {
        return objection("this profile does not say who ran it");
    }
    users::check(&program.users).map_err(|error| error.to_string())?;
    let table = Bypass {
        exe: program.path.clone(),
        users: Some(program.users.clone()),
        ..Bypass::default()
    };
    // A command's cgroup is that of a login or a terminal, and would differ at its next run.
    let Some(named) = &hot.process else { return Ok(table) };

    // The descendants of sshd, cron or init are other people's programs.
    let has_its_users = program.users.iter().all(|user| named.users.contains(user));
    if !has_its_users && named.exe.as_ref() != Some(&program.path) {
        let users = users::list(&program.users);
        return objection(&format!("it ran as {users}, unlike the process that was named"));
    }
    if program.cgroup.as_ref().is_some_and(|seen| !cgroup::contains(&named.cgroup, seen)) {
        return objection("it ran outside the cgroup of the process that was named");
    }
    cgroup::check_path(&named.cgroup).map_err(|error| error.to_string())?;
    Ok(Bypass { cgroup: Some(named.cgroup.clone()).filter(|path| path != "/"), ..table })
}

#[cfg(test)]
mod tests {
    use super::super::tests::{server, traced};
    use super::*;
    use crate::plan::Plan;
    use crate::planner;
    use crate::profile::{NamedProcess, Profile};
    use crate::users::User;

    fn named(names: &str) -> Vec<User> {
        names.split(' ').map(|name| User::Name(name.into())).collect()
    }

    /// Plans for one program that gains, after `change`. Returns whether the program is bypassed,
    /// and its table.
    fn outcome(change: impl FnOnce(&mut HotSyscalls)) -> (bool, Bypass) {
        let mut profile = traced(vec![server("/bin/server")], 2e5);
        change(profile.syscall.as_mut().unwrap().hot.as_mut().unwrap());
        let plan = planner::plan(&profile).unwrap();
        assert_eq!(Plan::parse(&plan.to_toml().unwrap()).unwrap(), plan);
        let [table] = &[&plan.bypass[..], &plan.not_bypassed].concat()[..] else { panic!() };
        (!plan.bypass.is_empty(), table.clone())
    }

    fn assert_refused((is_chosen, table): (bool, Bypass), cause: &str) {
        let reason = table.reason.unwrap();
        assert!(!is_chosen && reason.contains(cause) && reason.contains("--pid PID"), "{reason}");
        // If someone renames the table to `[[bypass]]`, it must not cover whoever happened to run
        // the file.
        assert_eq!((table.users, table.cgroup), (None, None));
    }

    #[test]
    fn nothing_is_proposed_from_a_probe_of_the_whole_machine() {
        assert_refused(outcome(|hot| hot.whole_machine = true), "save 9.0% of one CPU (modelled)");
    }

    #[test]
    fn a_sandboxed_program_gets_a_forecast_and_a_table_to_rename() {
        let (is_chosen, table) =
            outcome(|hot| hot.executables[0].native = [("seccomp".into(), 1.0)].into());
        let reason = table.reason.as_ref().unwrap();
        assert!(reason.contains("save 9.0% of one CPU") && reason.contains("rename"), "{reason}");
        assert!(!is_chosen && table.seccomp && table.check().is_ok());
    }

    #[test]
    fn a_stored_profile_that_has_no_users_opens_and_proposes_nothing() {
        let stored = r#"{"schema_version": 1, "syscall": {"hot": {
            "whole_machine": false, "calls_per_s": 2e5,
            "executables": [{"path": "/bin/server", "calls_per_s": 2e5, "saved_ns_per_s": 9e7}]
        }}}"#;
        let stored: Profile = serde_json::from_str(stored).unwrap();
        let found = outcome(|hot| *hot = stored.hot_syscalls().unwrap().clone());
        assert_refused(found, "does not say who ran it");
    }

    #[test]
    fn a_process_is_covered_by_its_cgroup_and_users_and_other_users_below_it_are_not() {
        let below = |exe: &str, home: &str, users: &str, cgroup: &str| {
            outcome(|hot| {
                let (exe, home) = (Some(exe.into()), home.into());
                hot.process = Some(NamedProcess { exe, users: named("root"), cgroup: home });
                hot.executables[0].users = named(users);
                hot.executables[0].cgroup = Some(cgroup.into());
            })
        };
        let covered = |(is_chosen, table): (bool, Bypass)| (is_chosen, table.users, table.cgroup);
        assert_eq!(
            covered(below("/bin/server", "/a", "root www", "/a/workers")),
            (true, Some(named("root www")), Some("/a".into()))
        );
        assert_eq!(covered(below("/bin/sh", "/", "root", "/")), (true, Some(named("root")), None));
        assert_refused(below("/bin/cron", "/a", "nobody", "/a"), "it ran as nobody");
        assert_refused(below("/bin/server", "/a", "root", "/ab"), "outside the cgroup");
    }

    #[test]
    fn users_and_cgroups_are_read_as_people_write_them() {
        let parse =
            |keys| Plan::parse(&format!("schema_version = 1\n[[bypass]]\nexe = '/a'\n{keys}"));
        let plan = parse("users = ['redis', 1000, '7']\ncgroup = '/a b'").unwrap();
        let users = [User::Name("redis".into()), User::Id(1000), User::Name("7".into())];
        assert_eq!(plan.bypass[0].users.as_deref(), Some(&users[..]));
        assert_eq!(Plan::parse(&plan.to_toml().unwrap()).unwrap(), plan);

        let crowd = format!("users = {:?}", Vec::from_iter(0..33));
        let long = format!("cgroup = '/{}'", "a".repeat(1023));
        for (keys, cause) in [
            ("users = []", "line 4: users is empty"),
            ("users = 'redis'", "expected a sequence"),
            ("users = [-1]", "a user's name, or a uid"),
            ("users = [4294967296]", "a user's name, or a uid"),
            ("users = [4294967295]", "at most 4294967294"),
            ("users = ['']", "no user's name"),
            (&crowd, "33 users exceed the limit of 32"),
            ("user = ['redis']", "did you mean `users`?"),
            ("seccomp = true", "add `users` or `cgroup`"),
            ("cgroup = ''", "not a whole path"),
            (
                "cgroup = 'redis.service'",
                "line 4: the cgroup \"redis.service\" is not a whole path",
            ),
            ("cgroup = '/a/../b'", "has \"..\""),
            (&long, "at most 1023 bytes"),
        ] {
            let error = format!("{:#}", parse(keys).unwrap_err());
            assert!(error.contains(cause), "{keys}: {error}");
        }
    }
}
