// SPDX-License-Identifier: MIT
//! Damages real inputs at random, and takes whatever still opens as far as a command would. Nothing
//! may panic. `FUZZ_CASES` multiplies the number of cases, and `FUZZ_SEED` is the first one's seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::Result;
use fastrand::Rng;
use locktune::export::{Dialect, Format, Registry, Stream};
use locktune::html::{self, Subject};
use locktune::monitor::recording::Recording;
use locktune::text;
use locktune_core::order::Search;
use locktune_core::plan::{Plan, request};
use locktune_core::profile::Profile;
use locktune_core::{cpu, planner};
use locktune_system::components::pthread::library;
use locktune_system::components::pthread::rules::Rules;
use locktune_system::machine::interrupts::Shootdowns;
use locktune_system::machine::kallsyms::Symbols;
use locktune_translate::check::check;
use locktune_translate::translator::{Page, Paths, Program, Unreadable, translate};
use regex_lite::Regex;
use tempfile::NamedTempFile;

use crate::{RECORDING, in_checkout};

const NUMBERS: &str = "0 1 2 -1 0.0 -0.0 1e-300 1e300 0.5 63 64 8191 8192 4294967295 4294967296 \
    9223372036854775807 18446744073709551615 null";
const SCRAPS: [&str; 16] = [
    "", "\n", "\r\n", ",", ";", "\t", "\"", "[", "]", "{}", "-", "nan", "é", "\u{1b}", "\u{feff}",
    "\0",
];
static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d[\d.]*|\w+|(?s:.)").unwrap());

pub fn number_from_env(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn seeds(cases: u64) -> std::ops::Range<u64> {
    let first = number_from_env("FUZZ_SEED", 0);
    first..first + cases * number_from_env("FUZZ_CASES", 1)
}

/// Joins the tokens with some random changes. Most changes keep the syntax, so that they get past
/// the parser.
fn damage(tokens: &[&str], rng: &mut Rng) -> String {
    let mut tokens = tokens.to_vec();
    let is_number = |token: &str| token.starts_with(|c: char| c.is_ascii_digit());
    let numbers: Vec<_> = (0..tokens.len()).filter(|&at| is_number(tokens[at])).collect();
    let values: Vec<_> = NUMBERS.split(' ').collect();
    let favourite = values[rng.usize(..values.len())];
    for _ in 0..1 << rng.u8(..5) {
        tokens[numbers[rng.usize(..numbers.len())]] =
            if rng.bool() { favourite } else { values[rng.usize(..values.len())] };
    }
    let at = rng.usize(..tokens.len());
    let end = tokens.len().min(at + rng.usize(1..40));
    match rng.u8(..10) {
        0 => tokens[at] = SCRAPS[rng.usize(..SCRAPS.len())],
        1 => tokens[at] = tokens[rng.usize(..tokens.len())],
        2 => drop(tokens.drain(at..end)),
        3 => drop(tokens.splice(at..at, tokens[at..end].to_vec())),
        4 => tokens.truncate(at),
        _ => {}
    }
    tokens.concat()
}

/// Opens damaged copies of `sample`, and returns the seeds that panicked. The sample itself must
/// open, and so must some damaged copies.
fn panics(sample: &str, cases: u64, open: impl Fn(&str) -> Result<()>) -> Vec<u64> {
    open(sample).unwrap();
    let tokens: Vec<_> = TOKEN.find_iter(sample).map(|token| token.as_str()).collect();
    let (mut opened, mut panicked) = (0, Vec::new());
    for seed in seeds(cases) {
        let text = damage(&tokens, &mut Rng::with_seed(seed));
        match catch_unwind(AssertUnwindSafe(|| open(&text))) {
            Ok(result) => opened += u64::from(result.is_ok()),
            Err(_) => panicked.push(seed),
        }
    }
    assert!(opened > 0);
    panicked
}

#[track_caller]
fn survives(sample: &str, cases: u64, open: impl Fn(&str) -> Result<()>) {
    assert_eq!(panics(sample, cases, open), [0u64; 0], "these seeds panicked");
}

fn saved(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

/// Renders a report that compares the file with itself, which also draws each side's own sections.
fn report_on(text: &str) -> Result<()> {
    let file = saved(text);
    html::page(&[Subject::load(file.path())?, Subject::load(file.path())?]);
    Ok(())
}

fn profile() -> String {
    fs::read_to_string(in_checkout("profiles/measured/xeon-2-vcpu-sysbench.json")).unwrap()
}

#[test]
fn a_planted_overflow_is_found() {
    let sum = |text: &str| {
        let numbers = text.split(',').map(str::parse::<u64>).collect::<Result<Vec<_>, _>>()?;
        std::hint::black_box(numbers.iter().sum::<u64>());
        Ok(())
    };
    assert!(!panics("1,2,3", 100, sum).is_empty());
}

#[test]
fn profiles() {
    survives(&profile(), 300, |text| {
        report_on(text)?;
        let plan = planner::plan(&Profile::parse(text)?)?;
        text::forecasts(&plan);
        Plan::parse(&plan.to_toml()?).expect("a plan that locktune wrote opens");
        Ok(())
    });
}

#[test]
fn plans() {
    let plan = planner::plan(&Profile::parse(&profile()).unwrap()).unwrap().to_toml().unwrap();
    survives(&plan.replace("\"stock\"", "\"cst\""), 500, |text| {
        let plan = Plan::parse(text)?;
        let _ = request::of_plan(&plan);
        let _ = Rules::of_plan(&plan);
        report_on(text)
    });
}

#[test]
fn matrices() {
    for sample in [
        "CPU,4,5,8,9\n4,,,,\n5,90.5,,,\n8,10,80,,\n9,80,10,90,\n",
        "Latency (ns)\r\n0;90,5;10;80\r\n90,5;0;80;10\r\n10;80;0;90\r\n80;10;90;0\r\n",
    ] {
        survives(sample, 1000, |text| {
            let matrix = crate::matrix_in(text)?;
            let search = Search::builtin(&matrix);
            let mut ring = search.ring();
            text::order(&matrix, &ring, &search.quality());
            ring.sort();
            ring.dedup();
            assert_eq!(ring.len(), matrix.size());
            Ok(())
        });
    }
}

#[test]
fn recordings() {
    let stored = fs::read_to_string(in_checkout(RECORDING)).unwrap();
    let busy = stored.lines().filter(|line| line.contains("\"handovers\":{")).take(3);
    let sample: Vec<_> = stored.lines().take(2).chain(busy).collect();
    survives(&sample.join("\n"), 300, |text| {
        let file = saved(text);
        let (mut recording, mut registry) = (Recording::open(file.path())?, Registry::new(10));
        let metadata = recording.metadata.clone();
        recording.read_all(|period| {
            registry.add(&period);
            ([Format::Text, Format::Json, Format::Csv].into_iter())
                .try_for_each(|format| Stream::new(format, &metadata).text(&period).map(drop))
        })?;
        registry.text(Dialect::OpenMetrics);
        report_on(text)
    });
}

#[test]
fn the_kernels_files() {
    survives("0-3,8,10-11", 1000, |text| cpu::parse_list(text).map(drop));
    survives("00000000,0000000f", 1000, |text| cpu::parse_mask(text).map(drop));
    survives("  CPU0 CPU2\n  0: 4 5 IO-APIC\nTLB: 10 20 TLB shootdowns\n", 1000, |text| {
        let counts = Shootdowns::parse(text)?;
        assert_eq!(counts.since(&counts), 0);
        Ok(())
    });
    let symbols =
        ["1000 T _stext", "1100 t f.part.0", "1200 D _sdata", "1300 B _end", "2000 t f\t[m]"];
    survives(&symbols.map(|line| format!("900000000000{line}\n")).concat(), 1000, |text| {
        let symbols = Symbols::parse(text)?;
        std::hint::black_box((symbols.function(None, "f"), symbols.module_text("m")));
        std::hint::black_box(symbols.static_data());
        Ok(())
    });
}

struct OnePage(Box<Page>);

impl Program for OnePage {
    fn page(&mut self, _: u64) -> Result<Box<Page>, Unreadable> {
        Ok(self.0.clone())
    }
}

/// The inputs are random bytes, and real code entered at any offset. The `translation` tests check
/// what allowed code computes.
#[test]
fn whatever_the_translator_is_given_its_output_passes_the_checker() {
    let real = library::BYTES;
    for seed in seeds(1000) {
        let (mut rng, mut page) = (Rng::with_seed(seed), Box::new([0; size_of::<Page>()]));
        match rng.usize(..real.len()).checked_sub(page.len()).filter(|_| seed % 4 > 0) {
            Some(start) => page.copy_from_slice(&real[start..][..size_of::<Page>()]),
            None => rng.fill(&mut *page),
        }
        let (mut paths, mut program) = (Paths::default(), OnePage(page));
        let sites = [0x1000, 0x40_0000, 0x7fff_ffff_e000].map(|base| base + rng.u64(..4096));
        for site in sites {
            paths.explore(&mut program, site);
        }
        if let Err(error) = translate(&paths, &sites).and_then(check) {
            panic!("seed {seed}: {error:#}");
        }
    }
}
