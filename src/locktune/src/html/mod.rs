// SPDX-License-Identifier: MIT
//! `locktune report`: one HTML page, with no script and nothing to fetch. `maud` escapes all the
//! text that is put into it.

mod charts;
mod comparison;
mod flames;
mod locks;
mod sections;
mod subject;

use locktune_core::format::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::subject::Subject;

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

type Section = fn(&Subject) -> Option<Markup>;

const SECTIONS: [(&str, Section); 9] = [
    ("Findings", sections::findings),
    ("Summary", sections::summary),
    ("Time line", sections::timeline),
    ("Locks", locks::measured),
    ("Waiters and holders", flames::graphs),
    ("The plan's reasons", locks::planned),
    ("Core latency and the ring", sections::latency),
    ("Instructions per cycle after a system call", sections::decay),
    ("TLB shootdowns", sections::shootdowns),
];

/// Draws a name with the places marked at which a line may break: after the punctuation between
/// its parts. A short name stays whole.
fn breakable(name: &str) -> Markup {
    const MAX_WHOLE_CHARS: usize = 32;
    let name = printable(name);
    let is_boundary = |c| name.chars().count() > MAX_WHOLE_CHARS && ":.,<(+/".contains(c);
    html! { @for (index, part) in name.split_inclusive(is_boundary).enumerate() {
        // The two colons of a scope stay together.
        @if index > 0 && !part.starts_with(':') { wbr; }
        (part)
    } }
}

/// Draws a table. A heading that starts with `>` marks a column of figures, and a row of one cell
/// is a subheading.
fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Markup {
    let is_figure = |column: usize| header.get(column).is_some_and(|name| name.starts_with('>'));
    html! {
        .scrolls { table {
            tr { @for (column, name) in header.iter().enumerate() {
                th.figure[is_figure(column)] scope="col" { (name.trim_start_matches('>')) }
            } }
            @for row in rows { tr {
                @if let [subheading] = &row[..] {
                    th colspan=(header.len()) scope="colgroup" { (printable(subheading)) }
                } @else {
                    @for (column, cell) in row.iter().enumerate() {
                        td.figure[is_figure(column)] { @if column == 0 { (breakable(cell)) } @else { (printable(cell)) } }
                    }
                }
            } }
        } }
    }
}

fn section(title: &str, draw: Section, subjects: &[Subject]) -> Option<Markup> {
    let drawn: Vec<_> = subjects.iter().map(draw).collect();
    drawn.iter().any(Option::is_some).then(|| {
        html! { section {
            h2 { (title) }
            .sides { @for (subject, part) in subjects.iter().zip(drawn) { div {
                @if subjects.len() > 1 { h3 { (printable(&subject.name)) } }
                (part.unwrap_or_else(|| html! { p.note { "This file has none." } }))
            } } }
        } }
    })
}

/// Renders the whole page. Two subjects are shown side by side, below their differences.
pub fn page(subjects: &[Subject]) -> String {
    let names: Vec<_> = subjects.iter().map(|subject| printable(&subject.name)).collect();
    let title = format!("locktune: {}", names.join(" against "));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body.pair[subjects.len() > 1] {
                h1 { (title) }
                @if let [before, after] = subjects { (comparison::differences(before, after)) }
                @for (title, draw) in SECTIONS { (section(title, draw, subjects).unwrap_or_default()) }
                footer { "Made by locktune " (env!("CARGO_PKG_VERSION")) ". A dash is unknown, not zero." }
            }
        }
    };
    page.into_string() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_breaks_only_between_its_parts() {
        assert_eq!(breakable("files_struct.file_lock").0, "files_struct.file_lock");
        assert_eq!(
            breakable("librocksdb.so:rocksdb::port::Mutex<int>+0x1c").0,
            "librocksdb.<wbr>so:<wbr>rocksdb::<wbr>port::<wbr>Mutex&lt;<wbr>int&gt;+<wbr>0x1c"
        );
    }
}
