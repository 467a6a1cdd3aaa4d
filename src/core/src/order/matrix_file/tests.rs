// SPDX-License-Identifier: MIT

use super::*;

/// Reads a matrix, and drops the notes.
fn parse(text: &str) -> Result<Matrix> {
    read(text).map(|reading| reading.matrix)
}

fn lower_triangle(text: &str) -> (Vec<u32>, Vec<f64>) {
    let matrix = parse(text).unwrap_or_else(|error| panic!("{text:?}: {error:#}"));
    let ns = crate::order::matrix::pairs(matrix.size()).map(|(i, j)| matrix.ns(i, j));
    (matrix.cpus().iter().map(|cpu| cpu.0).collect(), ns.collect())
}

#[test]
fn every_spelling_gives_the_same_matrix() {
    for text in [
        ",,\n10,,\n20,30.5,\n",
        "10\n20,30.5\n",
        "10,,\n20,30.5,\n",
        "0\n10 0\n20 30.5 0\n",
        ",10,20\n,,30.5\n,,\n",
        ",10,20\n,,30.5\n",
        "0,10,20\n,0,30.5\n,,0\n",
        "0,10,20\n10,0,30.5\n20,30.5,0\n",
        "0,10,20,\n10,0,30.5,\n20,30.5,0,\n",
        "1,9,20\n11,1,30.5\n20,30.5,1\n",
        "0\t10\t20\n10\t0\t30.5\n20\t30.5\t0\n",
        "Latency of host 2;;\r\n;;\r\n;;\r\n10;;\r\n\r\n20;30,5;\r\n;;\r\n",
        ",,\r10,,\r20,30.5,\r",
        "\"\",\"\",\"\"\n\"10\",,\n\"20\",\"30,5\",\n",
        ",0,1,2\n0,,,\n1,10,,\n2,20,30.5,\n",
        ",,,\n,0,10,20\n,10,0,30.5\n,20,30.5,0\n",
        "0,1,2\n,,\n10,,\n20,30.5,\n",
        "0,1,2\n0,10,20\n10,0,30.5\n20,30.5,0\n",
        "0,0,10,20\n1,10,0,30.5\n2,20,30.5,0\n",
        "from/to,CPU0,CPU1,CPU2\nCPU0,-,10,20\nCPU1,10,-,30.5\nCPU2,20,30.5,-\n",
        "x,10,20\n10,x,30.5\n20,30.5,x\n",
        "x,0,1,2\n0,x,10,20\n1,10,x,30.5\n2,20,30.5,x\n",
        "Core to core latency on NUMA node 0\n0 10 20\n10 0 30.5\n20 30.5 0\n",
        "  0  1  2\n0\n1 10+-1\n2 20 +/- 0 30.5 ± 2\n",
        "  0  1  2\n0   9±0 20±0\n1 11±1   30±0\n2 20±0 31±2\n",
        "0,1,10\n0,2,20\n1,2,30.5\n",
        "2 1 30.5\n2 0 20\n1 0 10\n",
        "0;1;10\n0;2;20\n1;2;30,5\n",
        ",,,\n,0,1,10\n,0,2,20\n,1,2,30.5\n",
        "CPU0,CPU1,10ns\nCPU0,CPU2,20ns\nCPU1,CPU2,30.5ns\n",
        "i,j,ns\n0,0,0\n0,1,9\n0,2,20\n1,0,11\n1,1,0\n1,2,30.5\n2,2,0\n",
        "cpu1,cpu2,latency\n0,1,10\n0,2,20\n1,2,30.5\n",
        "latency_ns,src,dst\n10,0,1\n20,0,2\n30.5,1,2\n",
        "ping_core,pong_core,ping_numa,mean_latency,median_latency\n1,0,0,9,10\n2,0,0,9,20\n2,1,0,9,30.5\n",
        "Num cores: 3\n\n  0  1  2\n0\n1 10±1\n2 20±0 30.5±2\n\nMin latency: 10ns cores: (1,0)\n",
    ] {
        assert_eq!(lower_triangle(text), (vec![0, 1, 2], vec![10.0, 20.0, 30.5]), "{text:?}");
    }
}

#[test]
fn ids_are_kept() {
    assert_eq!(lower_triangle("CPU 10 64\n10 0 52\n64 52 0\n"), (vec![10, 64], vec![52.0]));
}

/// What core-to-core-latency prints for one benchmark on CPUs 4, 2 and 9.
fn terminal_table(heading: &str, [a, b, c]: [u32; 3]) -> String {
    let cell = |ns: u32| format!(" \x1b[1;37m{ns:>4}\x1b[0m\x1b[2;37m±1 \x1b[0m");
    format!(
        "\n{heading}\n\n           4       2       9   \n      4\n      2{}\n      9{}{}\n\n    \
         Min  latency: \x1b[1;37m{a}.0\x1b[0mns ±0.0 cores: (2,4)\n    Mean latency: {b}.0ns\n",
        cell(a),
        cell(b),
        cell(c)
    )
}

#[track_caller]
fn assert_read(text: &str, cpus: &[u32], ns: &[f64], notes: &[&str]) {
    assert_eq!(lower_triangle(text), (cpus.to_vec(), ns.to_vec()));
    let said = read(text).unwrap().notes;
    let are_alike = said.iter().zip(notes).all(|(said, part)| said.contains(part));
    assert!(said.len() == notes.len() && are_alike, "{said:?}");
}

#[test]
fn all_that_core_to_core_latency_prints_is_read() {
    let start =
        "CPU: 0x41 0xd0c\nNum cores: 3\nNum iterations per samples: 1000\nNum samples: 300\n";
    let cas = |ns| terminal_table("1) CAS latency on a single shared cache line", ns);
    let second = "2) Single-writer single-reader latency on two shared cache lines";
    let (first, second) = (cas([10, 20, 30]), terminal_table(second, [70, 80, 90]));
    let (csv, other_csv) = (",,\n10.25,,\n19.75,30,\n", ",,\n70,,\n80,90,\n");
    let without_summary = &first[..first.find("    Min").unwrap()];
    for (text, ns, notes) in [
        (format!("{start}{first}"), [10.0, 20.0, 30.0], &[][..]),
        (format!("{start}{first}").replace('±', "+-"), [10.0, 20.0, 30.0], &[]),
        (format!("{start}{first}").replace(' ', "\u{a0}"), [10.0, 20.0, 30.0], &[]),
        (format!("{start}{first}{csv}"), [10.25, 19.75, 30.0], &[]),
        (format!("{without_summary}{csv}"), [10.25, 19.75, 30.0], &[]),
        (format!("{first}{other_csv}"), [10.0, 20.0, 30.0], &["line 11: this CSV differs"]),
        (format!("{second}{other_csv}{first}{csv}"), [10.25, 19.75, 30.0], &["only number 1"]),
        (
            format!("{start}{first}{start}{}", cas([12, 22, 32])),
            [11.0, 21.0, 31.0],
            &["2 matrices"],
        ),
    ] {
        assert_read(&text, &[4, 2, 9], &ns, notes);
    }
}

#[test]
fn clamchowders_offsets_are_averaged_and_its_progress_lines_are_round_trips() {
    let progress = "Number of CPUs: 3\n0 to 1: 20.000000 ns\n0 to 2: 40.000000 ns\n\
                    1 to 0: 24.000000 ns\n1 to 2: 60.000000 ns\n";
    let block = |offset, ns: u32| {
        format!(
            "Cache line offset: {offset}\nx,{ns}.000000,20.0\n{ns}.000000,x,30.0\n20.0,30.0,x\n"
        )
    };
    let (one, two) = (block(0, 10), block(0, 10) + &block(1, 14));
    assert_read(&format!("{progress}{one}"), &[0, 1, 2], &[10.0, 20.0, 30.0], &[]);
    assert_read(&format!("{progress}{two}"), &[0, 1, 2], &[12.0, 20.0, 30.0], &["2 matrices"]);
    assert_read(progress, &[0, 1, 2], &[11.0, 20.0, 30.0], &["halved"]);
}

#[test]
fn repeated_tables_with_the_same_ids_are_averaged() {
    for text in [
        " CPU 3 5\n 3 0 10\n 5 10 0\n CPU 3 5\n 3 0 20\n 5 20 0\n",
        "from,to,ns\n3,5,10\nfrom,to,ns\n3,5,20\n",
    ] {
        assert_read(text, &[3, 5], &[15.0], &["2 matrices"]);
    }
}

#[test]
fn a_list_keeps_its_ids_and_its_gaps_are_failed_pairs() {
    assert_read("64,65,20\n64,66,21\n65,66,22\n", &[64, 65, 66], &[20.0, 21.0, 22.0], &[]);
    let matrix = parse("0,1,5\n0,2,5\n0,3,5\n1,2,5\n1,3,9\n").unwrap();
    assert_eq!((matrix.failed_pairs(), matrix.ns(3, 2)), (1, 9.0));
    assert_read("1,5,5\n5,1,5\n5,5,1\n", &[0, 1, 2], &[5.0; 3], &["diagonal"]);
}

#[test]
fn tables_of_nodes_are_named() {
    const NODES: &str = "is of NUMA nodes";
    const DISTANCES: &str = "are NUMA node distances";
    for (text, what) in [
        ("Measuring idle latencies (in ns)...\n\t\tNuma node\nNuma node\t0\n0\t80.5\n", NODES),
        ("Numa node\t0\t1\t\n0\t80.5\t110.2\t\n1\t110.2\t80.5\t\n", NODES),
        ("Writer Socket\t0\t1\n0\t-\t133.4\n1\t133.7\t-\n", NODES),
        (",node0,node1\nnode0,80,130\nnode1,130,80\n", NODES),
        ("src_node,dst_node,ns\n0,1,130\n", NODES),
        ("node 0 cpus: 0 1 2 3 4\nnode 0 size: 9 MB\nnode distances:\nnode 0\n0: 10\n", DISTANCES),
        ("10 21\n21 10\n", DISTANCES),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.contains(what), "{text:?}: {error}");
    }
}

#[test]
fn a_failed_cell_costs_as_much_as_the_worst() {
    for text in
        [",,\n0,,\n20,30,\n", ",,\n,,\n20,30,\n", ",,\nNaN,,\n20,30,\n", "0\n0,0\n20,30,0\n"]
    {
        assert_eq!(lower_triangle(text).1, [30.0, 20.0, 30.0], "{text:?}");
        assert_eq!(parse(text).unwrap().failed_pairs(), 1);
    }
}

#[test]
fn doubtful_files_are_refused_with_the_cause() {
    for (text, cause) in [
        ("", "no latency matrix"),
        (",\n0,\n", "no measured pair"),
        (",,\n10,,\n20,3O,\n", "line 3"),
        (",,\n10,,\n20,-3,\n", "line 3, value 2: '-3.0'"),
        (",,\n10,,\n20,inf,\n", "line 3, value 2"),
        (",,,,\n10,,,,\n20,30,,,\n", "5 columns but 3 rows"),
        ("0,1,2,3\n1,0,4,5\n", "4 columns but 2 rows"),
        ("10 20 30\n40 50\n60\n", "line 1: value 1 is on the diagonal"),
        (",,\n10,,\nsecond socket\n20,30,\n", "line 3: text in the middle"),
        (",92,66\n92,,50\n66,50,\n", "ids or latencies"),
        (",,\n\"1,234\",,\n20,30,\n", "decimals or thousands"),
        ("CPU 0 1\n0 0 5\n2 5 0\n", "the same CPU ids"),
        (&"1,".repeat(9000), "limit of 8192"),
        (&"1\n".repeat(9000), "limit of 8192"),
        (&"1,1,1,1\n".repeat(50), "50 rows but fewer columns"),
        (&"title\n1\n".repeat(2000), "limit of 1024 tables"),
        ("  0 1 2 3\n0\n1 30±0\n2 90±0 90±0\n", "only 3 rows; was it cut short?"),
        ("10 20\n10 30\n20 30\n", "ids or latencies"),
        ("socket 0\n0,5\n5,0\nsocket 1\n0,7\n7,0\n", "line 4: text in the middle"),
        ("Run 1\n0,5\n5,0\nRun 2\n0,7,7\n7,0,7\n7,7,0\n", "line 5: a second matrix, of other"),
        ("0,1,41\n0,2,42\n0,3,43\n", "only 3 of the 6 pairs"),
        (&("0,1,5\n".repeat(30) + "0,1\u{bd},5\n"), "line 31: expected two CPU ids"),
        ("0,9000,5\n", "line 1: CPU 9000 is beyond"),
        ("LocalCore,RemoteCore,AverageCycles\n0,1,150\n", "in cycles"),
        ("i,j,rtt_ns\n0,1,150\n", "round trips"),
        ("Latency (us)\n0,5\n5,0\n", "line 1: the latencies are in us"),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.contains(cause), "{text:.40?}: {error}");
    }
}

/// What random texts are made of. Digits, commas and line breaks are listed twice to be likelier.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "0", "1", "2", "3", "1", "2", ",", ",", "\n", "\n", ";", "\t", " ", "\"",
    "CPU", "nan", "x", "-", "±", "i,j,ns", "Run ", " to ", ": ", " ns", "\x1b[1m",
];

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..proptest::test_runner::Config::with_cases(10_000)
    })]

    /// Small whole numbers are the latencies most easily taken for ids.
    #[test]
    fn a_matrix_is_read_as_written_or_refused(
        size in 2..5usize,
        values in proptest::collection::vec(2..7u32, 16),
        (lower, upper) in proptest::sample::select(vec![(true, false), (false, true), (true, true)]),
        diagonal in "0?",
        (header, column) in (proptest::bool::ANY, proptest::bool::ANY),
    ) {
        let ns = |i: usize, j: usize| values[4 * i.max(j) + i.min(j)];
        let cell = |i: usize, j: usize| match i.cmp(&j) {
            std::cmp::Ordering::Equal => diagonal.clone(),
            side if side.is_gt() && lower || side.is_lt() && upper => ns(i, j).to_string(),
            _ => String::new(),
        };
        let line = |label: String, cells: Vec<String>| {
            column.then_some(label).into_iter().chain(cells).collect::<Vec<_>>().join(",") + "\n"
        };
        let ids = header.then(|| line(String::new(), (0..size).map(|id| id.to_string()).collect()));
        let rows = (0..size).map(|i| line(i.to_string(), (0..size).map(|j| cell(i, j)).collect()));
        let text: String = ids.into_iter().chain(rows).collect();

        match parse(&text) {
            Err(error) => assert!(error.to_string().contains("ids or latencies"), "{text}: {error}"),
            Ok(_) => {
                let written = crate::order::matrix::pairs(size).map(|(i, j)| ns(i, j).into());
                assert_eq!(lower_triangle(&text), ((0..size as u32).collect(), written.collect()), "{text}");
            }
        }
    }

    #[test]
    fn a_list_is_read_as_written(
        ids in proptest::collection::btree_set(0..12u32, 2..5),
        values in proptest::collection::vec(1..14u32, 16),
        directions in proptest::sample::select(vec![(true, false), (false, true), (true, true)]),
    ) {
        let ids = Vec::from_iter(ids);
        let (mut text, mut written) = (String::new(), Vec::new());
        for (i, j) in crate::order::matrix::pairs(ids.len()) {
            let ns = values[4 * i + j];
            for (is_listed, a, b) in [(directions.0, i, j), (directions.1, j, i)] {
                text.extend(is_listed.then(|| format!("{},{},{ns}\n", ids[a], ids[b])));
            }
            written.push(f64::from(ns));
        }
        assert_eq!(lower_triangle(&text), (ids, written), "{text}");
    }

    #[test]
    fn no_text_panics(pieces in proptest::collection::vec(proptest::sample::select(PIECES), 0..=24)) {
        if let Ok(matrix) = parse(&pieces.concat()) {
            assert!(matrix.size() == 1 || matrix.ns(1, 0) > 0.0);
        }
    }
}
