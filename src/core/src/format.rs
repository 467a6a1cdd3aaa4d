// SPDX-License-Identifier: MIT
//! Formatting of figures, tables and untrusted strings for people to read.

use unicode_width::UnicodeWidthStr;

/// Characters that show an intensity without colour, from lowest to highest.
pub const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];

/// Escapes the characters that a terminal would act on, so that a process or lock name is only ever
/// displayed.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Applies [`printable`] to each line of a message, and keeps its line breaks.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Returns the string in a C character array, which need not end in a NUL.
pub fn from_field(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or(field)).into_owned()
}

fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95 && (unit > 0 || value.fract() != 0.0));
    format!("{value:.decimals$}{}", units[unit])
}

pub fn duration(ns: f64) -> String {
    scaled(ns, [" ns", " µs", " ms", " s"])
}

pub fn count(value: f64) -> String {
    scaled(value, ["", "k", "M", "G"])
}

pub fn bytes(value: f64) -> String {
    scaled(value, [" B", " kB", " MB", " GB"])
}

/// Formats a share as a percentage with one decimal. It rounds down, so only the whole reads as
/// 100%.
pub fn fine_percent(share: f64) -> String {
    // A float can hold an exact share as slightly less. The small term keeps that from losing a
    // tenth.
    let tenths = (share * 1000.0 + 1e-9).floor();
    if tenths >= 1000.0 { "100%".into() } else { format!("{:.1}%", tenths / 10.0) }
}

pub fn percent(share: f64) -> String {
    let decimals = usize::from(share < 0.1);
    format!("{:.decimals$}%", share * 100.0)
}

/// Formats a rate. It rounds up, so that a rare event does not read as zero.
pub fn rate(per_s: f64) -> String {
    count(per_s.ceil())
}

/// Formats an elapsed time as `4:07` or `26:04:07`.
pub fn clock(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole / 3600 {
        0 => format!("{}:{:02}", whole / 60, whole % 60),
        hours => format!("{hours}:{:02}:{:02}", whole / 60 % 60, whole % 60),
    }
}

/// Formats nanoseconds of CPU time per second as, for example, `12% of one CPU`.
pub fn of_a_cpu(ns_per_s: f64) -> String {
    format!("{} of one CPU", percent(ns_per_s / 1e9))
}

/// Formats `value` with `show`, or as a dash if it is unknown. An unknown figure never reads as
/// zero.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), show)
}

/// Joins words in the form `a, b or c`.
pub fn alternatives(words: impl IntoIterator<Item = impl ToString>) -> String {
    let mut words: Vec<_> = words.into_iter().map(|word| word.to_string()).collect();
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} or {last}", words.join(", ")) }
}

/// Returns the candidate that `word` is most likely a misspelling of, if any is close enough.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        // This filter also avoids computing edit distances for an arbitrarily long word.
        .filter(|candidate| word.len() <= 2 * candidate.len() + 1)
        .map(|candidate| (strsim::damerau_levenshtein(word, candidate), candidate))
        .min()
        .filter(|&(distance, _)| distance <= 1 + word.len() / 8)
        .map(|(_, candidate)| candidate)
}

/// Aligns rows under a header. Columns whose heading starts with `>` are aligned right.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let headings = header.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = std::iter::once(headings)
        .chain(rows.into_iter().map(|row| row.map(|cell| printable(&cell))))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));

    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for ((cell, width), heading) in row.iter().zip(widths).zip(header) {
            let padding = " ".repeat(width - cell.width());
            line += &if heading.starts_with('>') {
                format!("  {padding}{cell}")
            } else {
                format!("  {cell}{padding}")
            };
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_round_into_the_next_unit() {
        let shown = [0.0, 12.34, 999.4, 999.6, 2.5e6, 4e12].map(duration);
        assert_eq!(shown, ["0 ns", "12.3 ns", "999 ns", "1.0 µs", "2.5 ms", "4000 s"]);
    }

    #[test]
    fn only_the_whole_is_100_percent() {
        let shown = [0.0, 0.57, 0.99999, 1.0].map(fine_percent);
        assert_eq!(shown, ["0.0%", "57.0%", "99.9%", "100%"]);
    }

    #[test]
    fn terminal_controls_in_a_cell_stay_text() {
        let shown = table(["NAME", ">N"], [["a\x1b[2J\nb".to_owned(), "10".to_owned()]]);
        assert_eq!(shown, "  NAME            N\n  a\\u{1b}[2J\\nb  10\n");
    }

    #[test]
    fn columns_line_up_around_wide_and_combining_characters() {
        let rows = [["数据库", "1"], ["cafe\u{301}", "22"]].map(|row| row.map(String::from));
        assert_eq!(
            table(["NAME", ">N"], rows),
            "  NAME     N\n  数据库   1\n  cafe\u{301}    22\n"
        );
    }
}
