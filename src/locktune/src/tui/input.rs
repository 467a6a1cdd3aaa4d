// SPDX-License-Identifier: MIT
//! Translates keys and clicks into actions.

use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEventKind,
};
use ratatui::layout::Position;

use super::action::{Action, View};
use super::screen::{Dialog, Screen};

const PAGE: isize = 10;

/// The rows of the help that `?` shows: a key or a term, and what it does or means.
pub const HELP: [(&str, &str); 17] = [
    ("1-7  Tab  ← →  h l", "change the view"),
    ("↑ ↓  j k  wheel", "move; also PgUp, PgDn, g and G"),
    ("Enter  click twice", "a lock's finding, waits and call sites"),
    ("Enter  w", "then its waiters' and its holders' stacks"),
    ("c", "group by process, by cgroup, or not"),
    ("/", "filter by name, kind, policy or pid"),
    ("o  r  click heading", "sort by the next column; reverse"),
    ("s", "switch the lock's policy, after asking"),
    ("b", "set the baseline for view 7"),
    ("p  Space", "pause"),
    (", .   [ ]   { }", "replay: by 1 sample, 10, or a tenth"),
    ("+ -  0  click chart", "replay: speed; start; seek"),
    ("Esc  q", "go back; quit"),
    ("WAITING", "tasks that it kept waiting, on average"),
    ("DEPTH", "the queue that a newcomer found"),
    ("-", "not known, as opposed to zero"),
    ("▲", "on the time line, a change"),
];

fn of_key(key: KeyEvent, dialog: Option<&Dialog>) -> Option<Action> {
    use Action::*;
    let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
    Some(match (key.code, dialog) {
        (KeyCode::Char('c'), _) if has_control => Quit,
        (KeyCode::Char('d' | 'f'), _) if has_control => Move(PAGE),
        (KeyCode::Char('u' | 'b'), _) if has_control => Move(-PAGE),
        (KeyCode::Char('h'), _) if has_control => Erase,
        (KeyCode::Char(_), _) if has_control => return None,
        (KeyCode::Char(typed), Some(Dialog::Filter)) => Type(typed),
        (KeyCode::Backspace, _) => Erase,
        (KeyCode::Char('y' | 'Y'), Some(Dialog::Confirm { .. })) => Confirm,
        (_, Some(Dialog::Confirm { .. })) | (KeyCode::Esc, _) | (KeyCode::Char('q'), Some(_)) => {
            Back
        }
        (KeyCode::Enter, _) => Open,
        (KeyCode::Down | KeyCode::Char('j'), _) => Move(1),
        (KeyCode::Up | KeyCode::Char('k'), _) => Move(-1),
        (KeyCode::PageDown, _) => Move(PAGE),
        (KeyCode::PageUp, _) => Move(-PAGE),
        (KeyCode::End | KeyCode::Char('G'), _) => Move(isize::MAX),
        (KeyCode::Home | KeyCode::Char('g'), _) => Move(isize::MIN),
        (_, Some(Dialog::Filter)) => return None,
        (_, Some(_)) => Back,
        (KeyCode::Right | KeyCode::Tab | KeyCode::Char('l'), _) => NextView(1),
        (KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h'), _) => NextView(-1),
        (KeyCode::F(1), _) => Help,
        (KeyCode::Char(letter), _) => match letter {
            'q' => Quit,
            '?' => Help,
            '/' => Filter,
            'o' => NextSort,
            'r' => Reverse,
            'w' => NextPage,
            'c' => NextGrouping,
            's' => Switch,
            'b' => SetBaseline,
            'y' => Confirm,
            'p' | ' ' => Pause,
            ',' => Skip(-1),
            '.' => Skip(1),
            '[' => Skip(-PAGE),
            ']' => Skip(PAGE),
            '{' => SkipTenths(-1),
            '}' => SkipTenths(1),
            '0' => SeekTo(0),
            '+' | '=' => Speed(2.0),
            '-' => Speed(0.5),
            _ => Show(*View::ALL.get(letter.to_digit(10)? as usize - 1)?),
        },
        _ => return None,
    })
}

pub fn action(event: &Event, screen: &Screen) -> Option<Action> {
    match event {
        Event::Key(key) if key.is_press() => of_key(*key, screen.dialog.as_ref()),
        Event::Mouse(mouse) => match mouse.kind {
            MouseEventKind::ScrollDown => Some(Action::Move(1)),
            MouseEventKind::ScrollUp => Some(Action::Move(-1)),
            MouseEventKind::Down(MouseButton::Left) => {
                let at = Position::new(mouse.column, mouse.row);
                screen
                    .click_areas
                    .iter()
                    .rfind(|(area, _)| area.contains(at))
                    .map(|target| target.1)
            }
            _ => None,
        },
        Event::Resize(..) => Some(Action::Redraw),
        _ => None,
    }
}
