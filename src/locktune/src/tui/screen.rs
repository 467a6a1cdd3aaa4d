// SPDX-License-Identifier: MIT
//! What `top` remembers between frames, and what each action does to that.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;

use locktune_core::lock::{Observer, Scope, check_user_name};
use locktune_core::policy::Policy;
use locktune_core::sample::{Lock, LockId, Metadata, Period};
use locktune_system::transaction::amend::Amendment;
use ratatui::layout::Rect;

use super::action::{Action, Grouping, Page, View};
use super::baseline::{self, Baseline};
use super::list::{BY_NAME, LockList};
use super::theme::Theme;
use crate::monitor::timeline::{Point, Timeline};

/// The number of recent periods that are kept for the views' charts.
pub const RECENT: usize = 240;
/// The range of a replay's speed, as a multiple of the recorded speed.
pub const SPEEDS: RangeInclusive<f64> = 0.125..=16384.0;
const MAX_FILTER_CHARS: usize = 40;

pub enum Dialog {
    Help,
    Alert(String),
    Filter,
    Choose { lock: LockId, policies: Vec<Policy>, cursor: usize },
    Confirm { lock: LockId, policy: Policy },
}

/// The result of an action that the screen cannot carry out itself, for the event loop or the feed.
#[derive(Debug, PartialEq)]
pub enum Request {
    Quit,
    Seek(usize),
    Switch(LockId, Policy),
    Mark(String),
    /// Keep the plan that the guard would undo.
    KeepPlan,
}

/// The position and speed of a replay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Playback {
    /// The number of periods up to and including the one in view.
    pub shown: usize,
    pub speed: f64,
}

/// Everything that `top` keeps between frames.
pub struct Screen {
    pub metadata: Metadata,
    pub theme: Theme,
    pub period: Option<Rc<Period>>,
    pub recent: VecDeque<Point>,
    pub timeline: Timeline,
    pub baseline: Baseline,
    /// The position and speed of the replay, or `None` when watching live.
    pub playback: Option<Playback>,
    /// Whether `--record` is still writing, or `None` if it was not given.
    pub recording: Option<bool>,
    pub is_paused: bool,
    /// The seconds that are left to confirm the applied plan, if it is waiting for that.
    pub confirm_within_s: Option<f64>,

    pub view: View,
    pub list: LockList,
    /// The lock whose details are open.
    pub detail: Option<LockId>,
    pub page: Page,
    pub grouping: Option<Grouping>,
    /// The first visible row of a view that has no cursor. Drawing clamps it to the view's length.
    pub scroll: usize,
    pub dialog: Option<Dialog>,
    /// A message that stays in the bottom line until the next key.
    pub notice: Option<String>,
    /// The clickable areas of the last frame, each with its action.
    pub click_areas: Vec<(Rect, Action)>,
}

impl Screen {
    pub fn new(metadata: Metadata, theme: Theme) -> Self {
        Self {
            metadata,
            theme,
            period: None,
            recent: VecDeque::new(),
            timeline: Timeline::default(),
            baseline: Baseline::default(),
            playback: None,
            recording: None,
            is_paused: false,
            confirm_within_s: None,
            view: View::Overview,
            list: LockList::default(),
            detail: None,
            page: Page::Waits,
            grouping: None,
            scroll: 0,
            dialog: None,
            notice: None,
            click_areas: Vec::new(),
        }
    }

    /// Takes in a live period. A pause freezes only the display, so a change made during one still
    /// restarts the comparison.
    pub fn receive(&mut self, period: Period) {
        if !self.is_paused {
            self.put_in_view(period);
        } else if period.marks.iter().any(|mark| mark != baseline::MARK) {
            self.baseline.discard_recent();
        }
    }

    /// Takes in the next period of a replay.
    pub fn replayed(&mut self, period: Period) {
        self.playback.iter_mut().for_each(|playback| playback.shown += 1);
        if period.marks.iter().any(|mark| mark == baseline::MARK) {
            self.baseline.set();
        }
        self.put_in_view(period);
    }

    /// Clears the recent history after a seek. The next period to be replayed has this index.
    pub fn restart_at(&mut self, index: usize) {
        self.playback.iter_mut().for_each(|playback| playback.shown = index);
        self.recent.clear();
        self.baseline.discard_recent();
    }

    fn put_in_view(&mut self, period: Period) {
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(Point::of(&period));
        self.baseline.receive(self.period.insert(Rc::new(period)));
        self.arrange();
    }

    fn arrange(&mut self) {
        if let Some(period) = &self.period {
            self.list.arrange(period, self.view);
        }
    }

    pub fn alert(&mut self, message: &str) {
        (self.dialog, self.notice) = (Some(Dialog::Alert(message.into())), None);
    }

    /// Returns the lock that a key would act on: the one whose details are open, or the selected
    /// one.
    fn current_lock(&self) -> Option<&Lock> {
        let period = self.period.as_ref()?;
        let selected = self.list.selected(period).filter(|_| self.has_cursor());
        self.detail.as_ref().map_or(selected, |id| period.lock(id))
    }

    /// Whether the view is a table of locks, one of which is selected.
    fn has_cursor(&self) -> bool {
        self.view == View::Batches || self.view.lists_locks() && self.grouping.is_none()
    }

    /// Carries out an action, and returns any part of it that the caller must do.
    pub fn act(&mut self, action: Action) -> Option<Request> {
        match action {
            Action::Quit => return Some(Request::Quit),
            Action::Redraw => return None,
            _ => self.notice = None,
        }
        let request = match self.dialog.take() {
            Some(dialog) => self.answer(dialog, action),
            None => self.command(action),
        };
        if !matches!(action, Action::Move(_) | Action::Select(_)) {
            self.arrange();
        }
        request
    }

    /// Applies an action to the open dialog, which the caller has taken. The dialog stays closed
    /// unless this puts it back.
    fn answer(&mut self, dialog: Dialog, action: Action) -> Option<Request> {
        self.dialog = match (dialog, action) {
            (Dialog::Filter, Action::Open) => None,
            (Dialog::Filter, Action::Back) => {
                self.list.filter.clear();
                None
            }
            (Dialog::Filter, _) => {
                match action {
                    Action::Erase => drop(self.list.filter.pop()),
                    Action::Type(_) if self.list.filter.chars().count() >= MAX_FILTER_CHARS => {}
                    Action::Type(typed) => self.list.filter.push(typed),
                    _ => {}
                }
                Some(Dialog::Filter)
            }
            (Dialog::Help, Action::Move(rows)) => {
                self.scroll = self.scroll.saturating_add_signed(rows);
                Some(Dialog::Help)
            }
            (Dialog::Choose { lock, policies, cursor }, Action::Move(rows)) => {
                let cursor = cursor.saturating_add_signed(rows).min(policies.len() - 1);
                Some(Dialog::Choose { lock, policies, cursor })
            }
            (Dialog::Choose { lock, policies, cursor }, Action::Open)
            | (Dialog::Choose { lock, policies, .. }, Action::Select(cursor)) => {
                policies.get(cursor).map(|&policy| Dialog::Confirm { lock, policy })
            }
            (Dialog::Confirm { lock, policy }, Action::Confirm) => {
                return Some(Request::Switch(lock, policy));
            }
            _ => None,
        };
        None
    }

    fn command(&mut self, action: Action) -> Option<Request> {
        match action {
            Action::Show(view) => (self.view, self.detail, self.scroll) = (view, None, 0),
            Action::NextView(by) => {
                let index = (self.view as isize + by).rem_euclid(View::ALL.len() as isize);
                return self.command(Action::Show(View::ALL[index as usize]));
            }
            Action::Move(rows) if self.detail.is_some() || !self.has_cursor() => {
                self.scroll = self.scroll.saturating_add_signed(rows);
            }
            Action::Move(rows) => {
                return self.command(Action::Select(self.list.cursor.saturating_add_signed(rows)));
            }
            Action::Select(row) => self.list.select(row, self.period.as_ref()?),
            Action::Open | Action::NextPage if self.detail.is_some() => {
                (self.page, self.scroll) = (self.page.next(), 0)
            }
            Action::NextGrouping if self.view.lists_locks() => {
                (self.grouping, self.scroll) = (Grouping::after(self.grouping), 0);
                if self.page == Page::Waits {
                    self.page = Page::Waiters;
                }
            }
            Action::Open | Action::NextPage => {
                (self.detail, self.scroll) = (Some(self.current_lock()?.id.clone()), 0);
                self.page = if action == Action::Open { Page::Waits } else { Page::Waiters };
                self.list.followed = self.detail.clone();
            }
            Action::Back if self.detail.is_some() => (self.detail, self.grouping) = (None, None),
            Action::Back if self.grouping.is_some() => self.grouping = None,
            Action::Back => (self.list.filter, self.list.followed) = (String::new(), None),
            Action::Help => (self.dialog, self.scroll) = (Some(Dialog::Help), 0),
            Action::Filter => {
                self.view = if self.view.lists_locks() { self.view } else { View::Locks };
                (self.dialog, self.detail) = (Some(Dialog::Filter), None);
            }
            Action::SortBy(column) => self.list.sort_by(column),
            Action::NextSort => self.list.sort_by((self.list.sort + 1) % (BY_NAME + 1)),
            Action::Reverse => self.list.sort_by(self.list.sort),
            Action::Switch => match self.offer() {
                Ok(dialog) => self.dialog = Some(dialog),
                Err(why) => self.notice = Some(why),
            },
            Action::SetBaseline => {
                let is_set = self.baseline.set();
                let news = if is_set {
                    "The baseline is set; 7 compares."
                } else {
                    "There is no steady sample yet."
                };
                self.notice = Some(news.into());
                return is_set.then(|| Request::Mark(baseline::MARK.into()));
            }
            Action::Confirm => return self.confirm_within_s.map(|_| Request::KeepPlan),
            Action::Pause => self.is_paused = !self.is_paused,
            _ => return self.steer_replay(action),
        }
        None
    }

    fn steer_replay(&mut self, action: Action) -> Option<Request> {
        let (playback, periods) = (self.playback.as_mut()?, self.timeline.periods());
        let moved = |by| playback.shown.saturating_sub(1).saturating_add_signed(by);
        let index = match action {
            Action::Skip(by) => moved(by),
            Action::SkipTenths(by) => moved(by * periods.div_ceil(10) as isize),
            Action::SeekTo(index) => index,
            Action::Speed(factor) => {
                playback.speed = (playback.speed * factor).clamp(*SPEEDS.start(), *SPEEDS.end());
                return None;
            }
            _ => return None,
        };
        Some(Request::Seek(index.min(periods.saturating_sub(1))))
    }

    /// Returns a dialog with the policies that the current lock can have, or a message that says
    /// why there is no choice.
    fn offer(&self) -> Result<Dialog, String> {
        if self.playback.is_some() {
            return Err("A replay cannot change the machine.".into());
        }
        let lock @ Lock { id, policy, .. } =
            self.current_lock().ok_or("Select a lock in view 1, 2 or 3.")?;
        let fits = |&policy: &Policy| match id.scope {
            // Only the preload library can give a user lock a policy.
            Scope::User => {
                lock.observer() == Observer::Preload && check_user_name(&id.name).is_ok()
            }
            Scope::Kernel => Amendment { name: &id.name, kind: id.kind, policy }.fits(),
        };
        let policies: Vec<_> = Policy::ALL.into_iter().filter(fits).collect();
        if policies.len() < 2 {
            return Err(format!("No policy can be given to the {} {}.", id.kind, id.name));
        }
        let cursor = policies.iter().position(|offered| offered == policy).unwrap_or(0);
        Ok(Dialog::Choose { lock: id.clone(), policies, cursor })
    }
}
