// SPDX-License-Identifier: MIT
//! A family is a set of one user's processes that have the same code at the same addresses, as the
//! workers of a forking server do. They learn together and are given the same image, of which the
//! module keeps one copy.
//!
//! No process is given an image before each page behind it has been read from that process and
//! found equal. The module watches those pages from then on, so a member whose code changes loses
//! the image while the others keep it.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, anyhow};
use locktune_translate::abi::{Exit, Lesson, Report};
use locktune_translate::check::{Checked, check};
use locktune_translate::translator::{Outline, Page, Paths, Program, Unreadable, translate};

use super::control::{Absent, Runtime};

/// A process's place in a family.
pub struct Member {
    /// The module's id for the process.
    id: u32,
    /// The pages in which the process is known to have the family's bytes.
    compared: HashSet<u64>,
    /// The [`Family::version`] whose image the process was last given.
    version: u64,
}

impl Member {
    pub fn new(id: u32) -> Self {
        Self { id, compared: HashSet::new(), version: 0 }
    }
}

/// A member's code, read through the module.
struct Code<'a>(&'a dyn Runtime, &'a mut Member);

impl Program for Code<'_> {
    fn page(&mut self, address: u64) -> Result<Box<Page>, Unreadable> {
        let page = self.0.page(self.1.id, address, Absent::Skip)?;
        self.1.compared.insert(address);
        Ok(page)
    }
}

pub struct Family {
    /// The executable's index in the module.
    pub executable: u8,
    /// The process id of the member that was heard from last.
    pub pid: u32,
    pub user: u64,
    paths: Paths,
    has_grown: bool,
    /// The sites that members have asked for since the last call of [`Self::rebuild`].
    wanted: BTreeSet<u64>,
    /// The sites that the image has entries for, in the same order.
    sites: Vec<u64>,
    image: Result<Checked>,
    /// The number of images that have been built.
    version: u64,
}

impl Family {
    /// Founds a family for the process in `report`, which is expected to run the code of `outline`.
    pub fn new(report: &Report, outline: Outline) -> Self {
        Self {
            executable: report.executable,
            pid: report.pid,
            user: report.user,
            paths: Paths::expecting(outline),
            has_grown: false,
            wanted: BTreeSet::new(),
            sites: Vec::new(),
            image: Err(anyhow!("nothing has been translated")),
            version: 0,
        }
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    /// Returns a membership for the process in `report`, if it has this family's code.
    pub fn admit(&self, runtime: &dyn Runtime, report: &Report) -> Option<Member> {
        // Unrelated processes have their libraries at other addresses, and are not read at all.
        let is_ours = |site| self.sites.contains(site) || self.wanted.contains(site);
        let is_related = (report.executable, report.user) == (self.executable, self.user)
            && report.sites.iter().any(|site| is_ours(&site.address));
        let mut member = Member::new(report.id);
        (is_related && self.has_same_code(runtime, &mut member)).then_some(member)
    }

    /// Compares with the family's pages those of `member` that have not been compared yet.
    pub fn has_same_code(&self, runtime: &dyn Runtime, member: &mut Member) -> bool {
        self.paths.pages().all(|(address, page)| {
            // A fork has no page of a file mapped until it has used that page itself.
            let is_equal = member.compared.contains(&address)
                || runtime.page(member.id, address, Absent::Map).is_ok_and(|own| *own == *page);
            member.compared.extend(is_equal.then_some(address));
            is_equal
        })
    }

    /// Takes in the code after a member's active `sites`, and that which its `lessons` lacked.
    pub fn learn(
        &mut self,
        runtime: &dyn Runtime,
        member: &mut Member,
        sites: &[u64],
        lessons: &[Lesson],
    ) {
        let mut code = Code(runtime, member);
        self.wanted.extend(sites);
        for &site in sites {
            self.has_grown |= self.paths.explore(&mut code, site);
        }
        for lesson in lessons {
            self.has_grown |=
                self.paths.learn(&mut code, Exit::from_word(lesson.exit), lesson.target);
        }
    }

    /// Whether any member has asked for a site since the last call of [`Self::rebuild`].
    pub fn is_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Builds a new image if there is more code or other sites are wanted. Returns whether it did.
    pub fn rebuild(&mut self) -> bool {
        let wanted = Vec::from_iter(std::mem::take(&mut self.wanted));
        if wanted != self.sites {
            self.paths.keep_only(&wanted);
        } else if !self.has_grown {
            return false;
        }
        self.image = translate(&self.paths, &wanted)
            .context("cannot translate its code")
            .and_then(|image| check(image).context("the checker refused its translation"));
        (self.sites, self.has_grown, self.version) = (wanted, false, self.version + 1);
        true
    }

    /// Returns whether the image is new to `member`, which is taken to get it now.
    pub fn renew(&self, member: &mut Member) -> bool {
        std::mem::replace(&mut member.version, self.version) != self.version
    }

    /// Returns the image, and a function that gives a site's offset in it.
    pub fn image(&self) -> Result<(&Checked, impl Fn(u64) -> u32)> {
        let image = self.image.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let entry = |site| self.sites.binary_search(&site).map_or(0, |i| image.image().entries[i]);
        Ok((image, entry))
    }
}
