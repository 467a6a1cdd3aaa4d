// SPDX-License-Identifier: MIT
//! Finds a number in what a command printed.

use anyhow::{Context, Result, ensure};
use regex_lite::{Regex, RegexBuilder};

/// A regular expression whose first group, or else whole match, is a number.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, regex_lite::Error> {
        RegexBuilder::new(text).multi_line(true).crlf(true).build().map(Self)
    }

    /// Returns the number in the last match, since a program prints its summary after its progress.
    pub fn find(&self, output: &str) -> Result<f64> {
        let found = self.0.captures_iter(output).last();
        let found = found.and_then(|found| found.iter().skip(1).flatten().next().or(found.get(0)));
        let found = found.with_context(|| format!("nothing in its output matches {}", self.0))?;
        // A match must not be part of a longer number, or "1,234" would be read as 234 and "12.5"
        // as 5. If the pattern has a comma, commas are taken to separate fields.
        let marks = if self.0.as_str().contains(',') { &['.'][..] } else { &['.', ','] };
        let (before, after) = (&output[..found.start()], &output[found.end()..]);
        let is_digit = |c: char| c.is_ascii_digit();
        ensure!(
            !before.strip_suffix(marks).unwrap_or(before).ends_with(is_digit)
                && !after.strip_prefix(marks).unwrap_or(after).starts_with(is_digit),
            "{} matches {:?}, which is only a part of a number",
            self.0,
            found.as_str()
        );
        number(found.as_str())
    }
}

/// Reads what `--metric` printed: the match of `--score`, or else one number.
pub fn of_metric(pattern: Option<&Pattern>, output: &str) -> Result<f64> {
    match pattern {
        Some(pattern) => pattern.find(output).context("--score"),
        None => number(output).context("without --score, --metric must print one number"),
    }
}

/// Parses a finite number. A comma is refused, since it may mark thousands or decimals.
pub fn number(text: &str) -> Result<f64> {
    let text = text.trim();
    ensure!(
        !text.contains(','),
        "{text:.60?} has a comma, which may mark thousands or decimals; try LC_ALL=C"
    );
    let found = text.parse().ok().filter(|number: &f64| number.is_finite());
    found.with_context(|| format!("{text:.60?} is not a number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_match_is_read_whole_or_refused() {
        let find = |pattern, output| Pattern::new(pattern).unwrap().find(output);
        for (pattern, output, wanted) in [
            (r"(\d+) ops/sec", "10 ops/sec\rread: 1.5 us 2500 ops/sec\n", 2500.0),
            (r"^rate: (.*)$", "rate: 1.5e3 \r\nother\r\n", 1500.0),
            (r"[\d.]+", "p99 is 0.25, good", 0.25),
            (r"^GET,\d+,(\d+)", "GET,7,80,9", 80.0),
            (r"a=(\d+)|b=(\d+)", "b=4.", 4.0),
        ] {
            assert_eq!(find(pattern, output).unwrap(), wanted, "{pattern}");
        }
        for (pattern, output, cause) in [
            (r"(\d+) ops", "1,234 ops", "only a part"),
            (r"(\d+) ops", "12.5 ops", "only a part"),
            (r"rate (\d+)", "rate 12,5", "only a part"),
            (r".*(\d+) ops", "125 ops", "only a part"),
            (r"(\S+) ops", "1,234 ops", "has a comma"),
            (r"(\S+) ops", "12k ops", "not a number"),
            (r"(\S+) ops", "NaN ops", "not a number"),
            (r"(\S+) ops", "", "nothing in its output"),
        ] {
            let error = find(pattern, output).unwrap_err().to_string();
            assert!(error.contains(cause), "{output}: {error}");
        }
    }
}
