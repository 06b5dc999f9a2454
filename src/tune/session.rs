//! One run of the tuner: its rounds, its budget, and its end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hopt_passes::machine::Machine;

use super::predictor::{MAX_SAMPLES, Predictor, rank_correlation};
use super::scheduler::{self, Standing};
use super::task::Task;
use super::{Assignment, LogFile, Processor, Record, Request, Runner, Status, Strategy};

/// The trials between one training of the predictor and the next.
const ROUND: usize = 8;
/// A workload is given up after this many trials in a row that fail.
const MAX_FAILURES: usize = 24;

/// For a search whose user states no budget.
const DEFAULT_TIME: Duration = Duration::from_secs(60);

/// The search ends at whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Those that the log has already count, so that a run which was killed does only the rest.
    pub trials: Option<usize>,
    pub time: Option<Duration>,
}

impl Budget {
    pub(crate) fn time_or_default(&self) -> Option<Duration> {
        self.time.or(self.trials.is_none().then_some(DEFAULT_TIME))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub machine: Machine,
    pub threads: i64,
    pub budget: Budget,
    pub strategy: Strategy,
    pub seed: u64,
}

/// Where a run stands after a trial.
pub struct Progress<'a> {
    pub record: &'a Record,
    pub trials: usize,
    /// The time of all workloads, each times its weight, and the speedup of that over their defaults.
    pub seconds: f64,
    pub speedup: f64,
    pub time_left: Duration,
}

impl Progress<'_> {
    pub(crate) fn message(&self) -> String {
        let Progress { trials, seconds, speedup, time_left, .. } = self;
        format!(
            "trial {trials}: best {:.4} ms, {speedup:.3} times the default's speed; {:.0} s left",
            1e3 * seconds,
            time_left.as_secs_f64()
        )
    }

    /// For a trial that has shown a fault of the compiler.
    pub(crate) fn warning(&self) -> Option<String> {
        let Progress { record: Record { name, message, status, .. }, trials, .. } = self;
        let what = match status {
            Status::Wrong => "gave a wrong result",
            Status::Crashed => "crashed",
            _ => return None,
        };
        Some(format!(
            "trial {trials} of {name} {what}, and is never used: {message}\nThat is a bug in hopt; please report it with that line of the log."
        ))
    }
}

pub struct Summary {
    /// Each workload's name, operations, time by default, speedup and trials.
    pub workloads: Vec<(String, f64, f64, f64, usize)>,
    /// The trials of this run.
    pub records: Vec<Record>,
    /// The total speedup after each trial, those of earlier runs included.
    pub curve: Vec<f64>,
    /// Between the predicted speedups and the measured ones.
    pub rank_correlation: Option<f64>,
    pub elapsed: Duration,
}

struct Session<'a> {
    settings: &'a Settings,
    log: &'a mut LogFile,
    progress: &'a mut dyn FnMut(&Progress<'_>),
    tasks: Vec<Task>,
    predictor: Predictor,
    started: Instant,
    /// When the first trial after the defaults began, and how many came before it.
    searching_since: (Instant, usize),
    own: Vec<Record>,
    curve: Vec<f64>,
}

/// The time of all workloads, each times its weight, and the speedup of that over their defaults.
fn total(tasks: &[Task]) -> (f64, f64) {
    let sum = |seconds: fn(&Task) -> f64| {
        tasks.iter().map(|task| task.weight * seconds(task)).sum::<f64>()
    };
    let now = sum(Task::seconds);
    (now, if now > 0.0 { sum(|task| task.default_seconds.unwrap_or(0.0)) / now } else { 1.0 })
}

/// Gives the tasks their records of earlier runs. Returns the total speedup after each.
fn resume(tasks: &mut [Task], earlier: &[&Record], predictor: &mut Predictor) -> Vec<f64> {
    let owners: HashMap<String, usize> =
        tasks.iter().enumerate().rev().map(|(at, task)| (task.key().into(), at)).collect();
    let own = earlier.iter().filter_map(|record| Some((*owners.get(&record.workload)?, *record)));
    let (own, mut curve) = (Vec::from_iter(own), Vec::new());
    let state = |task: &Task| (task.default_seconds, task.speedup());
    for (at, record) in &own {
        let before = state(&tasks[*at]);
        tasks[*at].add(record);
        let unchanged = curve.last().copied().filter(|_| state(&tasks[*at]) == before);
        curve.push(unchanged.unwrap_or_else(|| total(tasks).1));
    }
    // The others would be forgotten before the first training.
    let recent = &own[own.len().saturating_sub(MAX_SAMPLES)..];
    for (at, task) in tasks.iter_mut().enumerate() {
        task.resume(recent.iter().filter(|(owner, _)| *owner == at).count(), predictor);
    }
    recent.iter().for_each(|(at, record)| tasks[*at].study(record, predictor));
    curve
}

impl Session<'_> {
    fn each_trial(&self) -> Duration {
        let (since, before) = self.searching_since;
        (since.elapsed() / (self.curve.len() - before).max(1) as u32).max(Duration::from_millis(1))
    }

    /// The trials that are left, as far as can be told.
    fn left(&self) -> f64 {
        let Budget { trials, time } = self.settings.budget;
        let by_time = time.map(|time| {
            time.saturating_sub(self.started.elapsed()).div_duration_f64(self.each_trial())
        });
        by_time
            .into_iter()
            .chain(trials.map(|trials| trials.saturating_sub(self.curve.len()) as f64))
            .fold(f64::INFINITY, f64::min)
    }

    /// Whether there is room for a trial, beside the finals that are due.
    fn may_search(&self) -> bool {
        let trials_for_a_final = |task: &Task| match self.settings.budget.time {
            Some(_) => 1.5 + task.final_seconds() / self.each_trial().as_secs_f64(),
            None => 1.0,
        };
        let due = |task: &Task| task.finalists().len() as f64 * trials_for_a_final(task);
        let reserved: f64 = self.tasks.iter().map(due).sum();
        self.left() >= 1.0 + reserved.min((self.curve.len() / 4) as f64)
    }

    fn record(&mut self, at: usize, record: Record) -> Result<()> {
        self.log.append(record.clone())?;
        self.tasks[at].add(&record);
        self.tasks[at].study(&record, &mut self.predictor);
        let (seconds, speedup) = total(&self.tasks);
        self.curve.push(speedup);
        let by_trials = self.each_trial().mul_f64(self.left().min(1e9));
        let time_left =
            self.settings.budget.time.map_or(by_trials, |time| {
                time.saturating_sub(self.started.elapsed()).min(by_trials)
            });
        (self.progress)(&Progress {
            record: &record,
            trials: self.curve.len(),
            seconds,
            speedup,
            time_left,
        });
        self.own.push(record);
        Ok(())
    }

    /// Says whether the workload has more to try.
    fn round(&mut self, at: usize, runner: &mut dyn Runner) -> Result<bool> {
        self.predictor.train();
        let candidates = self.tasks[at].propose(self.settings, ROUND, &self.predictor);
        for candidate in &candidates {
            if !self.may_search() {
                break;
            }
            let record = self.tasks[at].measure(runner, candidate, &self.predictor)?;
            self.record(at, record)?;
        }
        let task = &self.tasks[at];
        let failures =
            task.records.iter().rev().take_while(|record| record.status != Status::Ok).count();
        let is_exhausted = candidates.is_empty() || failures >= MAX_FAILURES;
        let has_tried =
            |record: &Record| record.status == Status::Ok && record.schedule != task.default.text;
        let reason = task
            .records
            .last()
            .map(|last| &last.message)
            .filter(|_| failures > 0)
            .or(task.search.complaint.as_ref());
        if let Some(reason) = reason.filter(|_| {
            is_exhausted
                && self.tasks.len() == 1
                && !(task.search.has_valid && task.records.iter().any(has_tried))
        }) {
            bail!(
                "{}: every candidate that was sampled is invalid; of the last, {reason}",
                task.name()
            );
        }
        Ok(!is_exhausted)
    }

    fn search(&mut self, runner: &mut dyn Runner) -> Result<()> {
        for at in 0..self.tasks.len() {
            if self.tasks[at].default_seconds.is_none() && self.left() > 0.0 {
                let record = self.tasks[at].measure_default(runner)?;
                let (status, message) = (record.status, record.message.clone());
                self.record(at, record)?;
                ensure!(
                    status == Status::Ok,
                    "{}: the default schedule failed, which is a bug in hopt: {message}",
                    self.tasks[at].name()
                );
            }
        }
        self.searching_since = (Instant::now(), self.curve.len());
        let standing = |task: &Task| Standing {
            weight: task.weight,
            operations: task.operations,
            history: vec![task.seconds(); 1 + task.records.len() / ROUND],
            family: task.search.family(),
            is_exhausted: task.default_seconds.is_none(),
        };
        let (mut standings, mut random): (Vec<Standing>, _) = (
            self.tasks.iter().map(standing).collect(),
            fastrand::Rng::with_seed(self.settings.seed),
        );
        while let Some(at) = scheduler::next(&standings, &mut random).filter(|_| self.may_search())
        {
            standings[at].is_exhausted = !self.round(at, runner)?;
            standings[at].history.push(self.tasks[at].seconds());
        }
        // Each workload's best goes first, so that a short budget still covers them all.
        let finalists = self.tasks.iter().enumerate().flat_map(|(at, task)| {
            task.finalists()
                .into_iter()
                .cloned()
                .enumerate()
                .map(move |(rank, record)| (rank, at, record))
        });
        let mut finalists: Vec<(usize, usize, Record)> = finalists.collect();
        finalists.sort_by_key(|(rank, ..)| *rank);
        for (rank, at, finalist) in finalists {
            let has_trial =
                self.settings.budget.trials.is_none_or(|trials| self.curve.len() < trials);
            // Only finals count from here on, so one unlucky race must not be the last.
            let has_winner = rank > 0 && self.tasks[at].speedup() > 1.0;
            if has_trial && (!has_winner || self.left() > 0.0) {
                let record = self.tasks[at].measure_finalist(runner, &finalist)?;
                self.record(at, record)?;
            }
        }
        Ok(())
    }
}

/// Tunes the workloads under one budget, going on from what the log has for them.
pub fn tune(
    requests: Vec<Request>,
    settings: &Settings,
    runner: &mut dyn Runner,
    log: &mut LogFile,
    progress: &mut dyn FnMut(&Progress<'_>),
) -> Result<Summary> {
    let processor = Processor::Cpu(settings.machine, settings.threads);
    let assign = |Request { name, workload, weight, templates }| Assignment {
        name,
        subject: workload.into(),
        weight,
        templates,
    };
    tune_on(processor, requests.into_iter().map(assign).collect(), settings, runner, log, progress)
}

/// The same, for a processor that takes the place of the settings' CPU.
pub(crate) fn tune_on(
    processor: Processor,
    requests: Vec<Assignment>,
    settings: &Settings,
    runner: &mut dyn Runner,
    log: &mut LogFile,
    progress: &mut dyn FnMut(&Progress<'_>),
) -> Result<Summary> {
    let (started, (name, threads)) = (Instant::now(), processor.in_logs());
    let tasks = requests
        .into_iter()
        .zip(0..)
        .map(|(request, at)| Task::new(request, processor, settings.seed.wrapping_add(at)));
    let mut tasks: Vec<Task> = tasks.collect::<Result<_>>()?;
    let mut predictor = Predictor::default();
    let curve = resume(&mut tasks, &log.log.on(&name, threads).0, &mut predictor);
    let mut session = Session {
        settings,
        log,
        progress,
        tasks,
        predictor,
        started,
        searching_since: (started, 0),
        own: Vec::new(),
        curve,
    };
    session.search(runner)?;

    let Session { tasks, own: records, curve, .. } = session;
    let pairs: Vec<(f64, f64)> =
        records.iter().filter_map(|record| record.predicted.zip(record.speedup)).collect();
    let row = |task: &Task| {
        (
            task.name().into(),
            task.operations,
            task.default_seconds.unwrap_or(f64::NAN),
            task.speedup(),
            task.records.len(),
        )
    };
    Ok(Summary {
        workloads: tasks.iter().map(row).collect(),
        records,
        curve,
        rank_correlation: rank_correlation(&pairs),
        elapsed: started.elapsed(),
    })
}
