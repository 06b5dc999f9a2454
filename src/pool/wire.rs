//! What crosses the wire, and under which subjects. All of it is JSON, and is checked as it is read.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hopt_passes::machine::Machine;
use serde::{Deserialize, Serialize};

use crate::codegen::{MAX_THREADS, target};
use crate::diagnostic::one_line;
use crate::system::process;
use crate::tune::{Measurement, Outcome, Purpose, Status, Trial, TrialId, Verdict};

/// Only the same release makes the same code of a schedule.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// These two subjects, and a heartbeat's fields, must stay as they are in later releases. That is how
/// a worker of another version is told from none.
pub const HEARTBEATS: &str = "hopt.workers";
pub const ROLL_CALL: &str = "hopt.roll-call";

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// A job that so many workers have taken, and none has finished, has crashed.
pub const MAX_DELIVERIES: i64 = 3;

const MAX_NAME_CHARS: usize = 64;
const MAX_REASON_CHARS: usize = 1000;
const MAX_ROUNDS: u32 = 100;
const MAX_LIMIT: Duration = Duration::from_secs(100_000_000);

/// A work queue, whose subjects are `PREFIX.READER.*`.
#[derive(Clone, Copy)]
pub struct Queue {
    pub stream: &'static str,
    pub prefix: &'static str,
    /// The server drops a message that nobody has taken for so long.
    pub max_age: Duration,
}

const DAY: u64 = 24 * 3600;
/// The workers of one CPU and version read it together. Its subjects end in `SEARCH.TRIAL`.
pub const JOBS: Queue =
    Queue { stream: "HOPT_JOBS", prefix: "hopt.jobs", max_age: Duration::from_secs(DAY) };
/// Each search reads its own. Its subjects end in `TRIAL`.
pub const RESULTS: Queue =
    Queue { stream: "HOPT_RESULTS", prefix: "hopt.results", max_age: Duration::from_secs(7 * DAY) };

/// The name under which the workers of one CPU and version read their jobs.
pub fn crew(cpu: &str, version: &str) -> String {
    format!("{cpu}_{version}").replace(['.', '+'], "-")
}

/// Where the outcome of the job with this subject goes.
pub fn result_subject(job: &str) -> Option<String> {
    let [_, _, _, search, trial] = Vec::from_iter(job.split('.'))[..] else { return None };
    let is_plain = [search, trial].iter().all(|it| it.bytes().all(|it| it.is_ascii_alphanumeric()));
    is_plain.then(|| format!("{}.{search}.{trial}", RESULTS.prefix))
}

pub fn trial_of(subject: &str) -> Option<TrialId> {
    subject.rsplit_once('.')?.1.parse().ok()
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("it has only plain fields")
}

/// Text from elsewhere, made fit for a terminal and a log.
pub fn plain(text: &str) -> String {
    one_line(&format!("{text:.MAX_REASON_CHARS$}"))
}

fn plain_name(text: &str) -> String {
    one_line(&format!("{text:.MAX_NAME_CHARS$}"))
}

/// What a worker says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub version: String,
    pub cpu: String,
    /// Its machine file.
    pub machine: String,
    pub cores: usize,
}

impl Profile {
    /// Of this process, as a worker for `machine`.
    pub fn new(name: Option<&str>, machine: &Machine) -> Profile {
        let own_name = || format!("{:.48}:{}", host_name(), std::process::id());
        Profile {
            name: plain_name(&name.map_or_else(own_name, String::from)),
            version: VERSION.into(),
            cpu: machine.name.into(),
            machine: target::file::line(machine),
            cores: process::cores(),
        }
    }

    pub fn is_of_this_version(&self) -> bool {
        self.version == VERSION
    }

    /// Whether it takes this version's jobs for a CPU.
    pub fn serves(&self, cpu: &str) -> bool {
        self.cpu == cpu && self.is_of_this_version()
    }
}

pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    name.as_deref().map_or("localhost", str::trim).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub trial: TrialId,
    /// How many workers have had it, this one included.
    pub delivery: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Names need not differ.
    pub id: u64,
    pub profile: Profile,
    /// Since it joined.
    pub trials: u64,
    pub holding: Option<Holding>,
    pub is_leaving: bool,
}

impl Heartbeat {
    pub fn decode(bytes: &[u8]) -> Option<Heartbeat> {
        let mut heartbeat: Heartbeat = serde_json::from_slice(bytes).ok()?;
        let profile = &mut heartbeat.profile;
        for text in [&mut profile.name, &mut profile.version, &mut profile.cpu] {
            *text = plain_name(text);
        }
        let is_described =
            || target::file::parse(&profile.machine).is_ok_and(|it| it.name == profile.cpu);
        (!profile.is_of_this_version() || is_described()).then_some(heartbeat)
    }
}

/// A job in its queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub trial: Trial,
    /// For one candidate.
    pub limit: Duration,
}

impl Order {
    /// Whether a worker of this CPU may run it.
    pub fn check(&self, cpu: &str) -> Result<()> {
        let Trial { job, default, .. } = &self.trial;
        let machine = target::file::parse(&job.cpu).context("its CPU is no machine file")?;
        ensure!(machine.name == cpu, "it is for {}, and the worker for {cpu}", machine.name);
        ensure!((1..=MAX_THREADS).contains(&job.threads), "it has {} threads", job.threads);
        ensure!(
            job.rounds <= MAX_ROUNDS && job.rivals.len() < 2 && self.limit < MAX_LIMIT,
            "its race is longer than any of a tuner's"
        );
        // A product's attributes become part of a module's text. With no brace, comment or line
        // break, they cannot end their list and go on with ops of their own.
        let is_listed = |it: char| it.is_ascii_alphanumeric() || " _.,:=\"<>()[]*+-".contains(it);
        let mut schedules = job.rivals.iter().chain(default).chain([&job.candidate]);
        ensure!(
            !job.is_product || schedules.all(|text| text.chars().all(is_listed)),
            "a product's schedule must be a list of its attributes"
        );
        Ok(())
    }
}

/// An outcome in its queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Its name, and the `id` of its heartbeats.
    pub worker: (String, u64),
    pub outcome: Outcome,
}

impl Report {
    pub fn new(worker: &Heartbeat, outcome: Outcome) -> Report {
        Report { worker: (worker.profile.name.clone(), worker.id), outcome }.with_plain_text()
    }

    fn with_plain_text(mut self) -> Report {
        self.worker.0 = plain_name(&self.worker.0);
        if let Verdict::Refused(reason)
        | Verdict::Raced(Measurement::Failed(_, reason))
        | Verdict::Confirmed(Measurement::Failed(_, reason)) = &mut self.outcome.verdict
        {
            *reason = plain(reason);
        }
        self
    }

    pub fn decode(bytes: &[u8]) -> Result<Report> {
        let report: Report = serde_json::from_slice(bytes)?;
        ensure!(is_plausible(&report.outcome), "no race ends in such numbers");
        Ok(report.with_plain_text())
    }
}

fn is_plausible(Outcome { ticket, verdict }: &Outcome) -> bool {
    let is_sane = |number: &f64| (1e-12..1e9).contains(number);
    let (Verdict::Raced(measurement) | Verdict::Confirmed(measurement)) = verdict else {
        return true;
    };
    match measurement {
        Measurement::Failed(status, _) => *status != Status::Ok,
        Measurement::Timed { seconds, ratios, rounds } => {
            let fits_purpose = match ticket.purpose {
                Purpose::Default => ratios.is_empty(),
                Purpose::Challenge { best } => !ratios.is_empty() && is_sane(&best),
                Purpose::Final => ratios.len() == 1,
            };
            fits_purpose && ratios.iter().chain([seconds]).all(is_sane) && *rounds <= MAX_ROUNDS
        }
    }
}

/// Of a job that was delivered [`MAX_DELIVERIES`] times in vain.
pub fn deadly() -> Verdict {
    let reason = format!("{MAX_DELIVERIES} workers of the pool died or froze while they had it");
    Verdict::Raced(Measurement::Failed(Status::Crashed, reason))
}
