// SPDX-License-Identifier: MIT
//! What the user can ask of the screen, by key or by mouse.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Quit,
    Redraw,
    Show(View),
    NextView(isize),
    /// The cursor or the page, by so many rows.
    Move(isize),
    Select(usize),
    Open,
    Back,
    Help,
    Filter,
    Type(char),
    Erase,
    SortBy(usize),
    NextSort,
    Reverse,
    Switch,
    Confirm,
    SetBaseline,
    Pause,
    /// By so many periods.
    Skip(isize),
    SkipTenths(isize),
    SeekTo(usize),
    /// By this factor.
    Speed(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Overview,
    Locks,
    Batches,
    Handovers,
    Bypass,
    Tlb,
    Compare,
}

impl View {
    pub const ALL: [Self; 7] = [
        Self::Overview,
        Self::Locks,
        Self::Batches,
        Self::Handovers,
        Self::Bypass,
        Self::Tlb,
        Self::Compare,
    ];

    pub fn lists_locks(self) -> bool {
        matches!(self, Self::Overview | Self::Locks | Self::Batches)
    }
}
