//! Where candidates are compiled, checked and timed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Outcome, Status, Trial};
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

/// One that runs a race at a time needs only [`Runner::run`]. The other methods are for one that has
/// several trials in flight.
pub trait Runner {
    /// What goes wrong with the candidate is a [`Measurement`]. An error ends the search.
    fn run(&mut self, job: &Job) -> Result<Measurement>;

    /// How many it can run side by side, which may change. The search starts as many again, so that
    /// there is work while it chooses more.
    fn trials_at_once(&self) -> usize {
        1
    }

    /// Returns its outcome, or `None` if [`Runner::next_outcome`] will.
    fn start_trial(&mut self, trial: Trial) -> Result<Option<Outcome>> {
        trial.run(self).map(Some)
    }

    /// That of any trial, or `None` if none ends in this time. It may have come before, or be of a
    /// trial that an earlier run began: the search logs each once.
    fn next_outcome(&mut self, _patience: Duration) -> Result<Option<Outcome>> {
        Ok(None)
    }

    /// The last outcome is safe in the log, or is not wanted.
    fn outcome_is_logged(&mut self) {}

    /// The search no longer waits for the trials that it has started.
    fn withdraw_trials(&mut self) {}
}

/// The one error of a [`WorkerProcess`] that no job is to blame for.
#[derive(Debug, thiserror::Error)]
#[error("cannot start a worker")]
pub(crate) struct CannotStart(#[source] std::io::Error);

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
    /// For all that comes before a race with rivals, and for a race without.
    preparation: Option<Duration>,
    live: Option<(Child, Receiver<String>)>,
    reporter: Reporter,
}

impl WorkerProcess {
    /// `command` is `hopt worker`, here or through something like ssh. `limit` is for one candidate.
    pub fn new(mut command: Command, limit: Duration) -> WorkerProcess {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let reporter = Reporter::default();
        WorkerProcess { command, limit, preparation: None, live: None, reporter }
    }

    pub(crate) fn set_limits(&mut self, candidate: Duration, preparation: Duration) {
        self.limit = candidate;
        self.preparation = Some(preparation);
    }

    /// One whose job fails once `reporter` is stopped.
    pub(crate) fn stopped_with(mut self, reporter: &Reporter) -> WorkerProcess {
        self.reporter = reporter.clone();
        self
    }

    fn start(&mut self) -> Result<(Child, Receiver<String>)> {
        let mut child = self.command.spawn().map_err(CannotStart)?;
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
    pub(crate) fn stop(&mut self) -> String {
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
        // The reference and the default do not count against the candidate. A longer race gets longer.
        let (mut limit, mut since) = (self.preparation, Instant::now());
        let mut is_racing = false;
        loop {
            let left = |limit: Duration| limit.saturating_sub(since.elapsed());
            let line = lines.recv_timeout(limit.map_or(PATIENCE, left).min(PATIENCE));
            self.reporter.check()?;
            match line.map(|line| serde_json::from_str(&line)) {
                Ok(Ok(Reply::Ready)) if job.rivals.is_empty() => {}
                Ok(Ok(Reply::Ready)) => {
                    limit = Some(self.limit * (1 + job.rounds / 4));
                    is_racing = true;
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
                    ensure!(is_racing, "it was not ready in {:?}", limit.unwrap_or_default());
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
