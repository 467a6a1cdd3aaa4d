// SPDX-License-Identifier: MIT
//! Writes and reads the file of `--record`: a header, and then a line of JSON for each period.
//! Lines are only ever appended, so a file that is cut short loses no more than its last line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use locktune_core::document::{self, shape};
use locktune_core::sample::{Metadata, Period, Tuning};
use locktune_system::files;
use serde::{Deserialize, Serialize};

pub const SCHEMA_VERSION: u32 = 1;
const MAX_LINE_MIB: u64 = 64;
/// The number of periods between checkpoints. A seek goes to a checkpoint, and reads on from there.
const CHECKPOINT_EVERY: usize = 64;
/// The valid lengths of a period in seconds, from a microsecond to about a year.
const PERIOD_S: std::ops::RangeInclusive<f64> = 1e-6..=3e7;

#[derive(Serialize, Deserialize)]
struct Header<B> {
    schema_version: u32,
    recording: B,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line<P, T> {
    Sample(P),
    /// The ring and the plan's choices, which hold for the samples that follow.
    Tuning(T),
}

/// The writer of a recording.
pub struct Recorder {
    file: File,
    path: PathBuf,
    tuning: Rc<Tuning>,
}

impl Recorder {
    /// Creates the file, and writes its header. It refuses to overwrite a file that is not empty.
    pub fn create(path: &Path, metadata: &Metadata) -> Result<Self> {
        let open = || {
            let file = File::options().append(true).create(true).open(path)?;
            ensure!(file.metadata()?.len() == 0, "it exists; remove it, or choose another name");
            // Without a handler, reaching the limit on file size would kill the process. With one,
            // the write fails.
            signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
            Ok(Self { file, path: path.into(), tuning: Rc::default() })
        };
        let mut recorder =
            open().with_context(|| format!("cannot record to {}", path.display()))?;
        recorder.append(&Header { schema_version: SCHEMA_VERSION, recording: metadata })?;
        Ok(recorder)
    }

    fn append(&mut self, line: &impl Serialize) -> Result<()> {
        let written = self.file.write_all((serde_json::to_string(line)? + "\n").as_bytes());
        written.with_context(|| format!("cannot record to {}", self.path.display()))
    }

    /// Appends a period, preceded by its tuning if that has changed.
    pub fn write(&mut self, period: &Period) -> Result<()> {
        if !Rc::ptr_eq(&self.tuning, &period.tuning) && self.tuning != period.tuning {
            self.tuning = period.tuning.clone();
            self.append(&Line::<(), _>::Tuning(&*period.tuning))?;
        }
        self.append(&Line::<_, ()>::Sample(period))
    }
}

/// A position in a recording, with all that is needed to read on from there.
#[derive(Clone, Default)]
struct Place {
    /// The byte offset in the decoded text.
    offset: u64,
    line: u64,
    /// The index of the next period.
    index: usize,
    tuning: Rc<Tuning>,
}

/// The reader of a recording.
pub struct Recording {
    pub metadata: Metadata,
    path: PathBuf,
    file: File,
    reader: BufReader<Box<dyn Read>>,
    /// Whether offsets in the decoded text are also offsets in the file. It is set once the end has
    /// been reached, if the two were equally long.
    is_verbatim: bool,
    place: Place,
    checkpoints: Vec<Place>,
    /// The numbers of the first and the last line that could not be read, and the count of such
    /// lines.
    damage: Option<(u64, u64, u64)>,
}

fn text_of(file: &File) -> io::Result<BufReader<Box<dyn Read>>> {
    Ok(BufReader::new(Box::new(files::decoded(file.try_clone()?))))
}

fn read_line(reader: &mut impl BufRead) -> Result<Vec<u8>> {
    let (mut line, limit) = (Vec::new(), MAX_LINE_MIB << 20);
    let length = reader.take(limit + 1).read_until(b'\n', &mut line)?;
    ensure!(length as u64 <= limit, "a line is longer than the limit of {MAX_LINE_MIB} MiB");
    Ok(line)
}

/// Whether a file starts as a recording does, of whatever version.
pub fn is_one(path: &Path) -> bool {
    // Reading from a pipe would consume data that the next reader needs.
    if !path.is_file() {
        return false;
    }
    let mut start = Vec::new();
    let read =
        File::open(path).and_then(|file| files::decoded(file).take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let after_key = start.split_once("\"recording\"").map(|(_, rest)| rest.trim_start());
    read.is_ok() && after_key.is_some_and(|rest| rest.starts_with(':'))
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let file = File::open(path)?;
            let (mut reader, mut place) = (text_of(&file)?, Place::default());
            let mut first = Vec::new();
            while first.trim_ascii().is_empty() {
                first = read_line(&mut reader)?;
                ensure!(!first.is_empty(), "it is empty");
                (place.offset, place.line) = (place.offset + first.len() as u64, place.line + 1);
            }
            let text = str::from_utf8(&first).context("it is not UTF-8 text")?;
            shape::check_json(&first)?;
            let header: Header<_> = document::parse_json(text, SCHEMA_VERSION)
                .context("it does not start with the header that --record writes")?;
            let (metadata, path, checkpoints) = (header.recording, path.into(), Vec::new());
            Ok(Self {
                metadata,
                path,
                file,
                reader,
                is_verbatim: false,
                place,
                checkpoints,
                damage: None,
            })
        };
        open().with_context(|| path.display().to_string())
    }

    /// Returns the next whole period, or `None` at the end. A line that cannot be read is skipped,
    /// and [`Self::warning`] reports it.
    pub fn read(&mut self) -> Result<Option<Period>> {
        if self.place.index == self.checkpoints.len() * CHECKPOINT_EVERY {
            self.checkpoints.push(self.place.clone());
        }
        loop {
            self.place.line += 1;
            let at = || format!("{}: line {}", self.path.display(), self.place.line);
            let line = read_line(&mut self.reader).with_context(at)?;
            self.place.offset += line.len() as u64;
            let parsed = shape::check_json(&line)
                .and_then(|()| Ok(serde_json::from_slice::<Line<Period, Tuning>>(&line)?));
            match parsed {
                Ok(Line::Sample(period)) if PERIOD_S.contains(&period.seconds) => {
                    self.place.index += 1;
                    return Ok(Some(Period { tuning: self.place.tuning.clone(), ..period }));
                }
                Ok(Line::Tuning(tuning)) => self.place.tuning = Rc::new(tuning),
                _ if line.is_empty() => {
                    ensure!(
                        self.place.index > 0,
                        "{}: it has no whole sample",
                        self.path.display()
                    );
                    self.is_verbatim = self.file.stream_position().ok() == Some(self.place.offset);
                    return Ok(None);
                }
                _ if line.trim_ascii().is_empty() => {}
                _ => self.note_damage(),
            }
        }
    }

    fn note_damage(&mut self) {
        let (_, last, count) = self.damage.get_or_insert((self.place.line, 0, 0));
        if self.place.line > *last {
            (*last, *count) = (self.place.line, *count + 1);
        }
    }

    /// Calls `each` with every remaining period.
    pub fn read_all(&mut self, mut each: impl FnMut(Period) -> Result<()>) -> Result<()> {
        while let Some(period) = self.read()? {
            each(period)?;
        }
        Ok(())
    }

    /// Seeks to the last known checkpoint at or before period `index`, and returns the index of the
    /// period that will be read next.
    pub fn rewind_near(&mut self, index: usize) -> Result<usize> {
        let mut known = self.checkpoints.iter().take(index / CHECKPOINT_EVERY + 1);
        if let Some(place) = known.next_back().cloned() {
            let sought = self.seek(place.offset);
            sought.with_context(|| format!("cannot seek in {}", self.path.display()))?;
            self.place = place;
        }
        Ok(self.place.index)
    }

    fn seek(&mut self, offset: u64) -> io::Result<()> {
        let start = self.file.seek(SeekFrom::Start(if self.is_verbatim { offset } else { 0 }))?;
        self.reader = text_of(&self.file)?;
        io::copy(&mut self.reader.by_ref().take(offset - start), &mut io::sink()).map(drop)
    }

    /// Describes the damaged lines among those read so far, if there were any.
    pub fn warning(&self) -> Option<String> {
        let what = match self.damage? {
            (line, _, 1) => format!("line {line} is cut off or damaged, and was skipped"),
            (line, _, count) => format!("{count} damaged lines were skipped, from line {line} on"),
        };
        Some(format!("{}: {what}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::monitor::examples::{bare, busy, metadata};

    fn recorded(periods: &[Period]) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut recorder = Recorder::create(file.path(), &metadata()).unwrap();
        periods.iter().for_each(|period| recorder.write(period).unwrap());
        file
    }

    fn read(bytes: &[u8]) -> Result<(Vec<Period>, Option<String>)> {
        let (file, mut periods) = (tempfile::NamedTempFile::new()?, Vec::new());
        fs::write(&file, bytes)?;
        let mut recording = Recording::open(file.path())?;
        recording.read_all(|period| {
            periods.push(period);
            Ok(())
        })?;
        Ok((periods, recording.warning()))
    }

    #[test]
    fn a_recording_that_is_cut_anywhere_opens_up_to_its_last_whole_sample() {
        let periods = [bare(1), busy(2), busy(3)];
        let whole = fs::read(recorded(&periods)).unwrap();
        let ends: Vec<_> = (0..whole.len()).filter(|&at| whole[at] == b'\n').collect();
        // The lines are the header, a sample, a tuning and two more samples.
        let samples_end = [ends[1], ends[3], ends[4]];
        for cut in (0..whole.len()).step_by(37).chain(ends.iter().flat_map(|&end| [end, end + 1])) {
            let complete = samples_end.iter().filter(|&&end| end <= cut).count();
            let is_clean = ends.iter().any(|&end| cut == end || cut == end + 1);
            let found = read(&whole[..cut]).ok().map(|(found, said)| (found, said.is_none()));
            assert_eq!(found, (complete > 0).then(|| (periods[..complete].to_vec(), is_clean)));
        }
        // A file system can leave zeros where a crash lost the data.
        assert_eq!(read(&[&whole[..], &[0; 4096]].concat()).unwrap().0, periods);
    }

    #[test]
    fn damage_costs_only_its_line_and_editors_cost_nothing() {
        let text = fs::read_to_string(recorded(&[busy(1), busy(2), busy(3)])).unwrap();
        let edited = format!("\u{feff}{}", text.replace('\n', " \r\n\r\n"));
        assert_eq!(read(edited.as_bytes()).unwrap(), read(text.as_bytes()).unwrap());
        for fault in [r#""end_s":2.0,"seconds":0"#, r#""end_s":2.0,"seconds":1e300"#, "\0"] {
            let damaged = text.replace(r#""end_s":2.0,"seconds":1.0"#, fault);
            let (periods, warning) = read(damaged.as_bytes()).unwrap();
            assert_eq!(periods, [busy(1), busy(3)]);
            assert!(warning.unwrap().contains("line 4 is cut off or damaged"));
        }
        let later = read(text.replacen(":1,", ":2,", 1).as_bytes()).unwrap_err();
        assert!(format!("{later:#}").contains("needs a later locktune"));
    }

    #[test]
    fn a_seek_brings_the_tuning_of_its_time() {
        let period =
            |second| if (100..150).contains(&second) { busy(second) } else { bare(second) };
        let file = recorded(&Vec::from_iter((1..=200).map(period)));
        let text = fs::read_to_string(&file).unwrap();
        let utf_16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();

        for saved in [text.into_bytes(), utf_16] {
            fs::write(&file, saved).unwrap();
            assert!(is_one(file.path()));
            let mut recording = Recording::open(file.path()).unwrap();
            recording.read_all(|_| Ok(())).unwrap();
            for (wanted, found) in [(130, 128), (5, 0), (9999, 192), (64, 64)] {
                assert_eq!(recording.rewind_near(wanted).unwrap(), found);
                assert_eq!(recording.read().unwrap(), Some(period(found as u64 + 1)));
            }
        }
        assert!(Recorder::create(file.path(), &metadata()).is_err());
    }
}
