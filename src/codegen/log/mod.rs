//! The tuning log: one line of JSON for each trial, appended as the trial ends.

pub mod key;
mod ranking;

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hopt_passes::machine::Machine;
use serde::{Deserialize, Serialize};
use serde_path_to_error::Segment;

use crate::diagnostic::{Diagnostic, Position, Reporter, Severity, one_line};

pub use ranking::{CONFIRMING_ROUNDS, Ranking};

pub const VERSION: u32 = 1;

const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// The compiler refused it.
    #[default]
    Invalid,
    /// Its result differs from the reference.
    Wrong,
    Crashed,
    TimedOut,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// See `Workload::key`.
    pub workload: String,
    pub cpu: String,
    pub threads: i64,
    #[serde(default)]
    pub name: String,
    pub status: Status,
    /// The steps, or a product's attributes.
    pub schedule: String,
    /// The median time of a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// Over the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speedup: Option<f64>,
    /// What the tuner expected of that, before it was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted: Option<f64>,
    #[serde(default)]
    pub rounds: u32,
    /// Whether it measures one of the best again, at the end of a search.
    #[serde(default)]
    pub is_final: bool,
    /// The number of its template, and its choice for each knob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<(usize, Vec<usize>)>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Records, in the order in which they were written.
#[derive(Clone, Debug, Default)]
pub struct Log {
    pub records: Vec<Record>,
    /// The numbers of the lines that could not be read.
    pub damaged: Vec<usize>,
}

/// Why a line of a log is no record.
pub(crate) struct Damage {
    pub line: usize,
    pub column: usize,
    pub reason: String,
    is_in_field: bool,
}

impl Damage {
    pub fn torn(line: usize) -> Damage {
        Damage {
            line,
            column: 1,
            reason: "the line is not a whole record".into(),
            is_in_field: false,
        }
    }
}

pub(crate) fn report_damage(path: &Path, damage: &[Damage], reporter: &Reporter) {
    for Damage { line, column, reason, .. } in damage.iter().take(8) {
        let position = Position { file: path.display().to_string(), line: *line, column: *column };
        let message = format!("{}; it is skipped", one_line(reason));
        reporter.report(Diagnostic::new(Severity::Warning, Some(position), message));
    }
}

/// How each record that hopt writes begins.
const START: &[u8] = b"{\"version\":";

/// Reads the line of this number, which is a JSON object.
fn parse_record(text: &[u8], line: usize) -> Result<Record, Damage> {
    let mut json = serde_json::Deserializer::from_slice(text);
    serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let message = error.inner().to_string();
        let fault = message.rsplit_once(" at line ").map_or(&*message, |(fault, _)| fault);
        let reason = match error.path().iter().next() {
            Some(_) => format!("the record has a bad field `{}`: {fault:.200}", error.path()),
            None => format!("the record has a {fault:.200}"),
        };
        let is_in_field = matches!(error.path().iter().next(), Some(Segment::Map { .. }))
            && !error.inner().is_eof();
        Damage { line, column: error.inner().column().max(1), reason, is_in_field }
    })
}

impl Log {
    pub fn read(path: &Path) -> Result<Log> {
        Log::read_with_damage(path).map(|(log, _)| log)
    }

    pub(crate) fn read_with_damage(path: &Path) -> Result<(Log, Vec<Damage>)> {
        let name = path.display();
        let mut records = Vec::new();
        let mut damage = Vec::new();
        let mut reader =
            BufReader::new(File::open(path).with_context(|| format!("cannot open '{name}'"))?);
        for number in 1.. {
            let mut line = Vec::new();
            let length = reader
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .with_context(|| format!("cannot read '{name}'"))?;
            if length == 0 {
                break;
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let record = line.starts_with(b"{").then(|| serde_json::from_slice::<Record>(line));
            if let Some(Ok(record)) = record
                && record.version <= VERSION
                && length < MAX_LINE_BYTES as usize
            {
                records.push(record);
                continue;
            }
            // Only a line that has failed is worth the time to find out why.
            let value = serde_json::from_slice::<serde_json::Value>(line);
            let version = value.as_ref().ok().and_then(|value| value["version"].as_u64());
            if let Some(version) = version.filter(|version| *version > VERSION.into()) {
                bail!(
                    "{name}:{number}: the record has version {version}, and this hopt reads version {VERSION}"
                );
            }
            let is_object = value.is_ok_and(|value| value.is_object());
            // A whole record is no JSON if a value is NaN, as Python writes it. A torn one may have
            // the next log's first record on its line.
            let is_braced = line.starts_with(b"{\"")
                && line.ends_with(b"}")
                && !line[1..].windows(START.len()).any(|part| part == START);
            let fault = match (is_object || is_braced).then(|| parse_record(line, number)) {
                Some(Ok(record)) if is_object => {
                    records.push(record);
                    continue;
                }
                Some(Err(fault)) if is_object || fault.is_in_field => fault,
                None if line.is_empty() => continue,
                _ => Damage::torn(number),
            };
            // A file is appended to only if it starts as a log does.
            let is_torn = !is_object && (line.starts_with(START) || START.starts_with(line));
            if !is_torn && records.is_empty() || length == MAX_LINE_BYTES as usize {
                let reason =
                    if is_object { &fault.reason } else { "this is not a record of a tuning log" };
                bail!("{name}:{number}: {reason}");
            }
            damage.push(fault);
        }
        let damaged = damage.iter().map(|fault| fault.line).collect();
        Ok((Log { records, damaged }, damage))
    }

    pub fn of<'a>(&'a self, workload: &str, machine: &Machine, threads: i64) -> Vec<&'a Record> {
        self.on(machine.name, threads).of(workload)
    }

    pub fn has_target(&self, machine: &Machine, threads: i64) -> bool {
        !self.on(machine.name, threads).is_empty()
    }

    /// The record to compile with, unless the default is as good.
    pub fn best(&self, workload: &str, machine: &Machine, threads: i64) -> Option<&Record> {
        self.on(machine.name, threads).best(workload)
    }

    /// `processor` is the name of a CPU or a GPU.
    pub(crate) fn on(&self, processor: &str, threads: i64) -> Records<'_> {
        let is_own = |record: &&Record| record.cpu == processor && record.threads == threads;
        Records(self.records.iter().filter(is_own).collect())
    }
}

/// Those of one processor.
pub(crate) struct Records<'a>(pub Vec<&'a Record>);

impl<'a> Records<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, workload: &str) -> Vec<&'a Record> {
        self.0.iter().copied().filter(|record| record.workload == workload).collect()
    }

    pub fn best(&self, workload: &str) -> Option<&'a Record> {
        let (records, mut ranking) = (self.of(workload), Ranking::default());
        records.iter().for_each(|record| ranking.add(record));
        ranking.best().map(|at| records[at])
    }
}

/// A log, and the file that keeps it if there is one.
#[derive(Default)]
pub struct LogFile {
    pub log: Log,
    pub(crate) damage: Vec<Damage>,
    file: Option<(PathBuf, File)>,
}

impl LogFile {
    /// Reads what the file has, and makes it if it is not there.
    pub fn open(path: &Path) -> Result<LogFile> {
        let (log, damage) =
            if path.is_file() { Log::read_with_damage(path)? } else { Default::default() };
        let open = || {
            let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
            let (mut last, length) = ([b'\n'], file.metadata()?.len());
            if length > 0 {
                std::os::unix::fs::FileExt::read_at(&file, &mut last, length - 1)?;
            }
            // A torn line must not take the next one with it.
            file.write_all(if last == [b'\n'] { b"" } else { b"\n" }).map(|()| file)
        };
        let file = open().with_context(|| format!("cannot write '{}'", path.display()))?;
        Ok(LogFile { log, damage, file: Some((path.into(), file)) })
    }

    pub(crate) fn append(&mut self, record: Record) -> Result<()> {
        if let Some((path, file)) = &mut self.file {
            let line = serde_json::to_string(&record)? + "\n";
            file.write_all(line.as_bytes())
                .with_context(|| format!("cannot write '{}'", path.display()))?;
        }
        self.log.records.push(record);
        Ok(())
    }
}
