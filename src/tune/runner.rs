//! Where candidates are compiled, checked and timed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Status;
use crate::diagnostic::Reporter;

/// How often a wait for the worker asks whether the search is stopped.
const PATIENCE: Duration = Duration::from_millis(50);

/// One race. It is plain data, so that it can go to another process or machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// See [`super::Workload::text`].
    pub workload: String,
    pub is_product: bool,
    /// Its name, or a device as `--device` names it.
    pub cpu: String,
    pub threads: i64,
    pub candidate: String,
    /// Candidates that are known to work.
    pub rivals: Vec<String>,
    pub rounds: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Measurement {
    /// Its result matches the reference. Each ratio is the median of a rival's time over its own.
    Timed {
        seconds: f64,
        ratios: Vec<f64>,
        rounds: u32,
    },
    Failed(Status, String),
}

pub trait Runner {
    /// What goes wrong with the candidate is a [`Measurement`]. An error ends the search.
    fn run(&mut self, job: &Job) -> Result<Measurement>;
}

/// What a worker writes for each job, a line each: that it is ready, and then how it went.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Ready,
    Done(Measurement),
    Unable(String),
}

/// Runs jobs in a process of its own, and starts that anew after a crash or a timeout.
pub struct WorkerProcess {
    command: Command,
    limit: Duration,
    live: Option<(Child, Receiver<String>)>,
    reporter: Reporter,
}

impl WorkerProcess {
    /// `command` is `hopt worker`, here or through something like ssh. `limit` is for one candidate.
    pub fn new(mut command: Command, limit: Duration) -> WorkerProcess {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        WorkerProcess { command, limit, live: None, reporter: Reporter::default() }
    }

    /// One whose job fails once `reporter` is stopped.
    pub(crate) fn stopped_with(mut self, reporter: &Reporter) -> WorkerProcess {
        self.reporter = reporter.clone();
        self
    }

    fn start(&mut self) -> Result<(Child, Receiver<String>)> {
        let mut child = self.command.spawn().context("cannot start a worker")?;
        let (output, (sender, lines)) =
            (child.stdout.take().context("the worker has no output")?, mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok((child, lines))
    }

    /// Says how it ended.
    fn stop(&mut self) -> String {
        let Some((mut child, _)) = self.live.take() else { return String::new() };
        _ = child.kill();
        child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Runner for WorkerProcess {
    fn run(&mut self, job: &Job) -> Result<Measurement> {
        if self.live.as_mut().is_none_or(|(child, _)| !matches!(child.try_wait(), Ok(None))) {
            self.live = Some(self.start()?);
        }
        let (child, lines) = self.live.as_mut().expect("it was just started");
        let request = serde_json::to_string(job)? + "\n";
        _ = child.stdin.as_mut().map(|input| input.write_all(request.as_bytes()));
        // The reference and the default take what they take. A longer race gets longer.
        let (mut limit, mut since) = (None, Instant::now());
        loop {
            let left = |limit: Duration| limit.saturating_sub(since.elapsed());
            let line = lines.recv_timeout(limit.map_or(PATIENCE, left).min(PATIENCE));
            self.reporter.check()?;
            match line.map(|line| serde_json::from_str(&line)) {
                Ok(Ok(Reply::Ready)) => {
                    limit = (!job.rivals.is_empty()).then(|| self.limit * (1 + job.rounds / 4));
                    since = Instant::now();
                }
                Ok(Ok(Reply::Done(measurement))) => {
                    // A GPU refuses all further work from a process whose kernel has faulted.
                    if matches!(measurement, Measurement::Failed(Status::Crashed, _)) {
                        self.stop();
                    }
                    return Ok(measurement);
                }
                Ok(Ok(Reply::Unable(reason))) => bail!(reason),
                Err(RecvTimeoutError::Timeout) if limit.is_none_or(|it| since.elapsed() < it) => {}
                Err(RecvTimeoutError::Timeout) => {
                    self.stop();
                    return Ok(Measurement::Failed(
                        Status::TimedOut,
                        format!("it took more than {:?}", self.limit),
                    ));
                }
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => {
                    return Ok(Measurement::Failed(
                        Status::Crashed,
                        format!("the worker ended with {}", self.stop()),
                    ));
                }
            }
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.stop();
    }
}
