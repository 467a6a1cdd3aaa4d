// SPDX-License-Identifier: MIT
//! `locktune top` and `locktune stat`, which watch the same machine or recording.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use locktune_core::order::Matrix;
use locktune_core::plan::{Choice, Plan};
use locktune_core::planner;
use locktune_core::profile::Profile;
use locktune_core::sample::{Metadata, Period};
use locktune_core::topology::Topology;
use locktune_system::latest::Latest;
use locktune_system::machine::Machine;
use locktune_system::machine::selection::Selection;
use locktune_system::trace::Route;
use locktune_system::{daemon, files};

use super::args::{Selected, seconds, within};
use super::output::{check_output, note, try_print, warn};
use super::{latest, values};
use crate::export::{self, Dialect, Format, Listener, Registry, Stream};
use crate::monitor::live::{Choices, Live};
use crate::monitor::metric::Metric;
use crate::monitor::recording::{Recorder, Recording};
use crate::score::Pattern;
use crate::tui;

/// The longest sleep between samples, which bounds how late a signal is noticed.
const MAX_SLEEP: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Source {
    #[command(flatten)]
    selected: Selected,
    /// The loader for the eBPF probes
    #[arg(long, default_value = "auto", ignore_case = true)]
    #[arg(value_parser = values::route())]
    tracer: Route,
    /// Seconds between samples
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// This machine's profile, for the heat map, the modelled handover cost and the IPC curve
    /// [default: the latest]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Show this plan's reasons too, beside those of the one that is applied [default: the plan
    /// that follows from the latest profile]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Run this shell command at each sample, and show the number that it prints, such as the
    /// load's throughput
    #[arg(long, value_name = "COMMAND")]
    metric: Option<String>,
    /// The metric is a running total: show its rate
    #[arg(long, requires = "metric")]
    counter: bool,
    /// Take the metric from the last match of this regular expression's group
    #[arg(long, value_name = "PATTERN", requires = "metric", value_parser = Pattern::new)]
    score: Option<Pattern>,
    /// Also write every sample to this new file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Read the samples from a recording
    #[arg(long, value_name = "FILE", conflicts_with_all = ["selected", "tracer", "interval", "profile", "plan", "metric", "record"])]
    replay: Option<PathBuf>,
}

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    source: Source,
    /// Start the replay at this many times the recorded speed
    #[arg(long, value_name = "X", default_value = "1", requires = "replay", value_parser = speed)]
    speed: f64,
}

#[derive(Args)]
pub struct Stat {
    #[command(flatten)]
    source: Source,
    /// What to print [default: text, or nothing with --textfile or --listen]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Stop after this many samples [default: at Ctrl-C; 1 for live openmetrics]
    #[arg(short = 'n', long, value_name = "N", value_parser = within(1, u32::MAX.into()))]
    count: Option<usize>,
    /// Keep the metrics in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    textfile: Option<PathBuf>,
    /// Serve the metrics at /metrics, on this port or address [default: 127.0.0.1:9469]
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "localhost")]
    #[arg(value_parser = export::address, conflicts_with = "replay")]
    listen: Option<SocketAddr>,
    /// The most series of one metric; the rest are summed as "(other)"
    #[arg(long, value_name = "N", default_value = "50", value_parser = within(10, 10_000))]
    max_series: usize,
}

fn speed(text: &str) -> Result<f64, String> {
    let speed = text.trim_end_matches('x').parse().ok().filter(|speed| tui::SPEEDS.contains(speed));
    speed.ok_or(format!("expected a factor from {} to {}", tui::SPEEDS.start(), tui::SPEEDS.end()))
}

/// Everything that `top` and `stat` set up to watch the running machine.
struct Watched {
    live: Live,
    metadata: Metadata,
    plan: Plan,
    recorder: Option<Recorder>,
}

/// What `top` and `stat` use of a profile.
#[derive(Default)]
struct Profiled {
    metadata: Metadata,
    matrix: Option<Matrix>,
    /// The choices of the plan that follows from it, if it is the latest one.
    choices: Vec<Choice>,
}

impl Profiled {
    fn of(profile: &Profile, topology: &Topology) -> Result<Self> {
        ensure!(
            profile
                .machine
                .as_ref()
                .is_none_or(|made_on| made_on.topology == topology.fingerprint()),
            "it is another machine's profile; this one has {}",
            topology.describe()
        );
        let metadata = Metadata::of_profile(profile)?;
        let latency = profile.latency.as_ref().filter(|_| metadata.latency.is_some());
        let matrix = latency.map(|latency| latency.matrix()).transpose()?;
        Ok(Self { metadata, matrix, choices: Vec::new() })
    }
}

impl Source {
    /// Reads `--profile` or the latest one. Most of it is dropped at once, since a large machine's
    /// profile takes much memory.
    fn profile(&self, machine: &Machine, topology: &Topology) -> Result<Profiled> {
        let Some(path) = &self.profile else {
            let Some(Latest { profile, .. }) = latest::find(machine) else {
                return Ok(Profiled::default());
            };
            let plan = self.plan.is_none().then(|| planner::plan(&profile).ok()).flatten();
            let choices = plan.map(|plan| plan.choices()).unwrap_or_default();
            let profiled = Profiled::of(&profile, topology)
                .inspect_err(|why| warn(&format!("the latest profile is not used: {why:#}")));
            return Ok(Profiled { choices, ..profiled.unwrap_or_default() });
        };
        let profile = files::read_profile(path)?;
        Profiled::of(&profile, topology).with_context(|| path.display().to_string())
    }

    fn watch(&self, machine: &Machine) -> Result<Watched> {
        let (selection, topology) = (self.selected.find(machine)?, machine.topology()?);
        let pid = selection.as_ref().and_then(Selection::only_process);
        let selected = selection.as_ref().filter(|_| pid.is_none()).map(Selection::to_string);
        let mut plan = self.plan.as_deref().map(files::read_plan).transpose()?.unwrap_or_default();
        let Profiled { metadata: profiled, matrix, choices } = self.profile(machine, &topology)?;
        let trusted = profiled.latency.as_ref().filter(|latency| latency.stable);
        let ring = trusted
            .map(|latency| &latency.ring)
            .filter(|ring| ring.len() == topology.online().len());
        plan.order = plan.order.or(ring.cloned());

        let (pattern, is_counter) = (self.score.clone(), self.counter);
        let metric = self.metric.clone().map(|command| Metric { command, pattern, is_counter });
        let choices = Choices { given: plan.choices(), latest: choices };
        let live =
            Live::start(machine, selection, self.tracer, metric, self.interval, matrix, choices);
        let metadata = Metadata {
            machine: topology.describe(),
            kernel: machine.kernel().release,
            origin: machine.clock_origin,
            started_unix_s: SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64(),
            pid,
            selected,
            ..profiled
        };
        let recorder =
            self.record.as_ref().map(|path| Recorder::create(path, &metadata)).transpose()?;
        Ok(Watched { live, metadata, plan, recorder })
    }
}

pub fn top(machine: &Machine, args: &Top) -> Result<()> {
    tui::check_terminal()?;
    match &args.source.replay {
        Some(path) => tui::run(tui::Replay::new(Recording::open(path)?, args.speed)),
        None => {
            let Watched { live, metadata, plan, recorder } = args.source.watch(machine)?;
            tui::run(tui::Watch::new(machine.clone(), live, metadata, plan, recorder))
        }
    }
}

impl Stat {
    fn format(&self) -> Option<Format> {
        let is_exporter = self.textfile.is_some() || self.listen.is_some();
        self.format.or(self.json.then_some(Format::Json)).or((!is_exporter).then_some(Format::Text))
    }

    fn write_textfile(&self, registry: &Registry) -> Result<()> {
        let write =
            |path: &PathBuf| files::write(path, registry.text(Dialect::Prometheus).as_bytes());
        self.textfile.as_ref().map_or(Ok(()), write)
    }

    /// Writes each period from `next` to the chosen outputs, until there are no more, `--count` is
    /// reached, or stdout has no reader.
    fn emit(
        &self,
        metadata: &Metadata,
        mut next: impl FnMut() -> Result<Option<Period>>,
    ) -> Result<()> {
        let (format, is_live) = (self.format(), self.source.replay.is_none());
        let wants_totals = format == Some(Format::Openmetrics);
        let is_exporter = self.textfile.is_some() || self.listen.is_some();
        let mut registry = Registry::new(self.max_series);
        let mut stream = format.map(|format| Stream::new(format, metadata));
        let listener =
            self.listen.map(|address| Listener::start(address, &registry)).transpose()?;
        listener.iter().for_each(|listener| note(&format!("Serving {}", listener.url())));

        let once = wants_totals && is_live && !is_exporter;
        for _ in 0..self.count.unwrap_or(if once { 1 } else { usize::MAX }) {
            let Some(period) = next()? else { break };
            if wants_totals || is_exporter {
                registry.add(&period);
            }
            listener.iter().for_each(|listener| listener.publish(&registry));
            if is_live {
                self.write_textfile(&registry)?;
            }
            if let Some(stream) = &mut stream
                && !try_print(&stream.text(&period)?)?
            {
                break;
            }
        }
        if wants_totals {
            try_print(&registry.text(Dialect::OpenMetrics))?;
        }
        if is_live { Ok(()) } else { self.write_textfile(&registry) }
    }
}

pub fn stat(machine: &Machine, args: &Stat) -> Result<()> {
    let Source { replay, profile, plan, .. } = &args.source;
    check_output(args.textfile.as_deref(), [replay, profile, plan].into_iter().flatten())?;
    if let Some(path) = replay {
        let mut recording = Recording::open(path)?;
        args.emit(&recording.metadata.clone(), || recording.read())?;
        recording.warning().iter().for_each(|warning| warn(warning));
        return Ok(());
    }
    let stop = daemon::catch_signals()?;
    let Watched { mut live, metadata, mut recorder, .. } = args.source.watch(machine)?;
    args.emit(&metadata, || {
        while !live.time_left().is_zero() && !stop.load(Relaxed) {
            std::thread::sleep(live.time_left().min(MAX_SLEEP));
        }
        let period = (!stop.load(Relaxed)).then(|| live.take());
        recorder
            .as_mut()
            .zip(period.as_ref())
            .map_or(Ok(()), |(file, period)| file.write(period))?;
        Ok(period)
    })
}
