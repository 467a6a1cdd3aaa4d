// SPDX-License-Identifier: MIT
//! Keeps the processes' images up to date with the module's reports. In each round every process
//! teaches its family, each family builds at most one image, and its members are given that.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use locktune_translate::abi::Report;

use super::control::Runtime;
use super::family::{Family, Member};
use super::inheritance::Inheritance;
use super::process::Process;
use crate::machine::Sysroot;
use crate::machine::maps::Maps;

/// How long `locktune status` can still show a process that has exited.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(10);

struct Followed {
    process: Process,
    /// The key of the process's family and its place there, for as long as it has an active site.
    membership: Option<(u64, Member)>,
    /// Whether a site has changed its state since the module was last told.
    has_new_orders: bool,
    last_alive: Instant,
}

pub struct Learner<'a> {
    root: &'a Sysroot,
    runtime: &'a dyn Runtime,
    /// The function that logs each reason why a process stays native.
    log: &'a dyn Fn(&str),
    processes: HashMap<u32, Followed>,
    families: BTreeMap<u64, Family>,
    inheritance: Inheritance,
}

/// Names a syscall site by the file and offset of `address`. The name is one word of ASCII, and is
/// the same in every process.
fn site_name(root: &Sysroot, pid: u32, address: u64) -> String {
    match Maps::read(root, pid).ok().and_then(|maps| maps.locate(address)) {
        Some((file, offset)) => {
            format!("{}+{offset:#x}", file.replace(|letter: char| !letter.is_ascii_graphic(), "_"))
        }
        None => format!("{address:#x}"),
    }
}

fn code_maps(root: &Sysroot, pid: u32) -> Option<Maps> {
    Maps::read(root, pid).ok().map(Maps::only_code).filter(|maps| !maps.is_empty())
}

impl Followed {
    fn new(now: Instant) -> Self {
        Self {
            process: Process::new(now),
            membership: None,
            has_new_orders: false,
            last_alive: now,
        }
    }

    /// Gives the module the process's orders, with the image of `family` if it has one.
    fn load(&self, runtime: &dyn Runtime, report: &Report, family: Option<&Family>) -> Result<()> {
        let (image, entry) = family.map(Family::image).transpose()?.unzip();
        let orders = self.process.orders(report, |site| entry.as_ref().map_or(0, |of| of(site)));
        match runtime.load(report.id, image, orders) {
            // The code has just changed, as the next report will say.
            Err(error) if error.raw_os_error() == Some(libc::ESTALE) => Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                bail!("the translation cache is full")
            }
            result => result.context("the module refused its translation"),
        }
    }
}

impl<'a> Learner<'a> {
    pub fn new(root: &'a Sysroot, runtime: &'a dyn Runtime, log: &'a dyn Fn(&str)) -> Self {
        let (processes, families, inheritance) = Default::default();
        Self { root, runtime, log, processes, families, inheritance }
    }

    /// Takes in a report on every process, and returns whether any of them got new orders.
    pub fn update(&mut self, reports: &[Report], now: Instant) -> Result<bool> {
        let (exited, alive): (Vec<_>, Vec<_>) = reports.iter().partition(|it| it.exited != 0);
        exited.iter().try_for_each(|report| self.note_exit(report, now))?;
        alive.iter().for_each(|report| self.learn_from(report, now));

        self.families.retain(|_, family| family.is_wanted());
        for family in self.families.values_mut() {
            if family.rebuild() {
                let maps = || code_maps(self.root, family.pid);
                self.inheritance.offer(family.executable, family.paths(), maps);
            }
        }
        Ok(alive.iter().fold(false, |any, report| any | self.give_orders(report, now)))
    }

    fn note_exit(&mut self, report: &Report, now: Instant) -> Result<()> {
        let followed = self.processes.entry(report.id).or_insert_with(|| Followed::new(now));
        let is_of_interest = followed.process.has_translated() || report.native != 0;
        if !is_of_interest || now - followed.last_alive > KEPT_AFTER_EXIT {
            self.processes.remove(&report.id);
            self.runtime.forget(report.id)?;
        }
        Ok(())
    }

    fn learn_from(&mut self, report: &Report, now: Instant) {
        let followed = self.processes.entry(report.id).or_insert_with(|| Followed::new(now));
        let name = |address| site_name(self.root, report.pid, address);
        followed.last_alive = now;
        followed.has_new_orders |= followed.process.observe(report, name, now);
        let lessons = followed.process.lessons(report);
        let sites = followed.process.active_sites(report);
        if sites.is_empty() {
            followed.membership = None;
            return;
        }

        followed.membership.take_if(|(key, _)| self.families[key].user != report.user);
        let (key, member) = followed.membership.get_or_insert_with(|| {
            let mut families = self.families.iter();
            let joined =
                families.find_map(|(&key, it)| Some((key, it.admit(self.runtime, report)?)));
            joined.unwrap_or_else(|| {
                let maps = || code_maps(self.root, report.pid);
                let outline = self.inheritance.outline_for(report.executable, maps);
                let key = self.families.last_key_value().map_or(0, |(last, _)| last + 1);
                self.families.insert(key, Family::new(report, outline));
                (key, Member::new(report.id))
            })
        });
        let family = self.families.get_mut(key).expect("a family lasts while it has members");
        family.pid = report.pid;
        family.learn(self.runtime, member, &sites, &lessons);
    }

    /// Loads the process's orders and image if either is new, and returns whether one was. If that
    /// fails, its sites are retired.
    fn give_orders(&mut self, report: &Report, now: Instant) -> bool {
        let followed = self.processes.get_mut(&report.id).expect("it has been learned from");
        let family = followed.membership.as_ref().map(|(key, _)| &self.families[key]);
        if let Some((family, (_, member))) = family.zip(followed.membership.as_mut())
            && family.renew(member)
        {
            (followed.has_new_orders, followed.process.learned) = (true, now);
            if !family.has_same_code(self.runtime, member) {
                // Its old image is still right, and serves until it has found another family.
                followed.membership = None;
                return true;
            }
        }
        if !std::mem::take(&mut followed.has_new_orders) {
            return false;
        }
        if let Err(error) = followed.load(self.runtime, report, family) {
            (self.log)(&format!("process {} stays native: {error:#}", report.pid));
            followed.process.retire(now);
            // The next round tells the module of the retirement, unless even a load without an
            // image has just failed.
            (followed.membership, followed.has_new_orders) = (None, family.is_some());
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashSet;
    use std::io;

    use bytemuck::Zeroable;
    use locktune_translate::abi::{Cause, Lesson, PAGE_BYTES, SITES, SiteOrder};
    use locktune_translate::check::Checked;
    use locktune_translate::translator::{Page, Unreadable};

    use super::super::control::Absent;
    use super::*;
    use crate::testing::fake;

    const SITE: u64 = 0x10_0000;
    /// A page that only a process which has run it has mapped.
    const FAR: u64 = 0x20_0000;
    const JUMP_TO_RAX: [u8; 2] = [0xff, 0xe0];

    /// A module whose processes have `jmp rax` at [`SITE`], and a system call at [`FAR`].
    #[derive(Default)]
    struct Module {
        /// The number of the call at [`FAR`], for the processes in which it is not 0.
        calls: RefCell<HashMap<u32, u8>>,
        has_run_far: RefCell<HashSet<u32>>,
        watched: RefCell<HashSet<(u32, u64)>>,
        images: RefCell<HashMap<u32, Option<Vec<u8>>>>,
        is_full: bool,
    }

    impl Runtime for Module {
        fn page(&self, id: u32, address: u64, absent: Absent) -> Result<Box<Page>, Unreadable> {
            let call = self.calls.borrow().get(&id).copied().unwrap_or_default();
            let code: &[u8] = match address {
                SITE => &JUMP_TO_RAX,
                FAR if absent == Absent::Map || self.has_run_far.borrow().contains(&id) => {
                    &[0xb8, call, 0, 0, 0, 0x0f, 0x05]
                }
                _ => return Err(Unreadable::NotNow),
            };
            self.watched.borrow_mut().insert((id, address));
            let mut page = Box::new([0xcc; PAGE_BYTES]);
            page[..code.len()].copy_from_slice(code);
            Ok(page)
        }

        fn load(&self, id: u32, image: Option<&Checked>, _: [SiteOrder; SITES]) -> io::Result<()> {
            if self.is_full && image.is_some() {
                return Err(io::Error::from_raw_os_error(libc::ENOSPC));
            }
            self.images.borrow_mut().insert(id, image.map(|it| it.image().code.clone()));
            Ok(())
        }

        fn forget(&self, _: u32) -> Result<()> {
            Ok(())
        }
    }

    impl Module {
        fn image(&self, id: u32) -> Option<Vec<u8>> {
            self.images.borrow()[&id].clone()
        }

        /// Returns the report on a process that has just missed on its way to [`FAR`].
        fn goes_far(&self, id: u32) -> Report {
            let mut report = hot(id);
            self.has_run_far.borrow_mut().insert(id);
            report.sites[0].exits[Cause::Target as usize] = 1;
            report.lessons[0] = Lesson { exit: (Cause::Target as u64) << 56 | SITE, target: FAR };
            report
        }
    }

    fn hot(id: u32) -> Report {
        let mut report = Report { id, pid: id, ..Report::zeroed() };
        (report.sites[0].address, report.sites[0].heat) = (SITE, 1000);
        report
    }

    /// Runs `test` with a function that makes one round of reports. Returns what was logged.
    fn rounds(module: &Module, test: impl FnOnce(&mut dyn FnMut(&[Report]) -> bool)) -> String {
        let ((_folder, root), logged) = (fake(&[]), RefCell::new(String::new()));
        let log = |line: &str| logged.borrow_mut().push_str(line);
        let mut learner = Learner::new(&root, module, &log);
        test(&mut |reports| learner.update(reports, Instant::now()).unwrap());
        logged.take()
    }

    #[test]
    fn what_one_fork_teaches_is_given_to_all_and_watched_in_all() {
        let module = Module::default();
        rounds(&module, |round| {
            round(&[hot(1), hot(2)]);
            let first = module.image(2);
            round(&[module.goes_far(1), hot(2)]);
            round(&[hot(1), hot(2), hot(3)]);
            assert!(module.image(1) != first);
            for id in [2, 3] {
                assert!(module.image(id) == module.image(1));
                assert!(module.watched.borrow().contains(&(id, FAR)));
            }
            assert!(!round(&[hot(1), hot(2), hot(3)]));
        });
    }

    #[test]
    fn a_fork_with_other_code_never_gets_the_image_of_its_family() {
        let module = Module::default();
        module.calls.borrow_mut().extend([(2, 7), (3, 9)]);
        rounds(&module, |round| {
            round(&[hot(1), hot(2)]);
            let first = module.image(2);
            round(&[module.goes_far(1), hot(2)]);
            assert!(module.image(2) == first);
            round(&[hot(1), module.goes_far(2), module.goes_far(3)]);
            round(&[hot(1), module.goes_far(2), module.goes_far(3)]);
            assert_eq!(HashSet::from([1, 2, 3].map(|id| module.image(id))).len(), 3);
        });
    }

    #[test]
    fn a_fork_that_becomes_another_user_no_longer_teaches_its_family() {
        let module = Module::default();
        rounds(&module, |round| {
            round(&[hot(1), hot(2)]);
            let first = module.image(1);
            round(&[hot(1), Report { user: 7, ..module.goes_far(2) }]);
            assert!(module.image(1) == first && module.image(2) != first);
        });
    }

    #[test]
    fn after_a_drop_a_fork_is_compared_afresh() {
        for (call, is_shared) in [(0, true), (7, false)] {
            let module = Module::default();
            rounds(&module, |round| {
                round(&[hot(1), hot(2)]);
                round(&[module.goes_far(1), hot(2)]);
                module.calls.borrow_mut().insert(2, call);
                module.watched.take();
                let reports = [hot(1), Report { drops: 1, ..hot(2) }];
                round(&reports);
                assert!(module.image(2).is_none());
                round(&reports);
                assert!(module.watched.borrow().contains(&(2, SITE)));
                assert_eq!(module.image(2) == module.image(1), is_shared);
            });
        }
    }

    #[test]
    fn a_process_for_which_there_is_no_room_is_retired_and_logged_once() {
        let module = Module { is_full: true, ..Module::default() };
        let logged = rounds(&module, |round| {
            assert_eq!([(); 3].map(|()| round(&[hot(1)])), [true, true, false]);
        });
        assert_eq!(logged, "process 1 stays native: the translation cache is full");
        assert!(module.image(1).is_none());
    }

    #[test]
    fn a_site_is_named_by_one_word() {
        let maps = "1000-2000 r-xp 00028000 fe:00 7  /opt/my app/lib é.so (deleted)\n";
        let (_folder, root) = fake(&[("proc/7/maps", maps)]);
        let names = [0x1010, 0x2000].map(|address| site_name(&root, 7, address));
        assert_eq!(names, ["lib__.so+0x28010", "0x2000"]);
    }
}
