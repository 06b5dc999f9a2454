//! One run of the tuner: its rounds, its budget, and its end.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hopt_passes::machine::Machine;

use super::predictor::{MAX_SAMPLES, Predictor, rank_correlation};
use super::scheduler::{self, Standing};
use super::task::{MAX_FINALISTS, Task};
use super::trial::{Outcome, Purpose, Trial, TrialId, Verdict};
use super::{
    Assignment, LogFile, Measurement, Processor, Record, Request, Runner, Status, Strategy,
};

/// The trials between one training of the predictor and the next, unless more can run at once.
const ROUND: usize = 8;
/// One evolution has no more good candidates to give than this.
const MAX_ROUND: usize = 64;
/// How long a wait for an outcome lasts before the clock and the runner's room are looked at again.
const PATIENCE: Duration = Duration::from_millis(100);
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
        let (what, blame) = match status {
            Status::Wrong => ("gave a wrong result", "That is"),
            Status::Crashed => ("crashed", "Unless its machine failed, that is"),
            _ => return None,
        };
        Some(format!(
            "trial {trials} of {name} {what}, and is never used: {message}\n{blame} a bug in hopt; please report it with that line of the log."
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
    runner: &'a mut dyn Runner,
    log: &'a mut LogFile,
    progress: &'a mut dyn FnMut(&Progress<'_>),
    tasks: Vec<Task>,
    predictor: Predictor,
    started: Instant,
    /// When the first trial after the defaults began, and how many came before it.
    searching_since: (Instant, usize),
    /// The trials in flight, and the task of each.
    running: HashMap<TrialId, usize>,
    /// Whether the finals have begun. A log that goes on past them would make them void.
    is_ending: bool,
    /// Why the runner would not take a workload's default.
    refusal: Option<String>,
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
    fn at_once(&self) -> usize {
        self.runner.trials_at_once().max(1)
    }

    fn has_room(&self) -> bool {
        self.running.len() < 2 * self.at_once()
    }

    /// The time from one outcome to the next.
    fn each_trial(&self) -> Duration {
        let (since, before) = self.searching_since;
        let trials = (self.curve.len() - before).max(self.at_once());
        (since.elapsed() / trials as u32).max(Duration::from_micros(100))
    }

    fn is_out_of_time(&self) -> bool {
        self.settings.budget.time.is_some_and(|time| self.started.elapsed() >= time)
    }

    /// Whether the budget's count of trials allows for one more, beside those in flight.
    fn has_trial(&self) -> bool {
        self.settings.budget.trials.is_none_or(|most| self.curve.len() + self.running.len() < most)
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

    /// Whether there is room for a trial, beside those in flight and the finals that are due.
    fn may_search(&self) -> bool {
        // A trial in flight may yet make a finalist.
        let mut due = Vec::from_iter(self.tasks.iter().map(|task| task.finalists().len()));
        self.running.values().for_each(|at| due[*at] = MAX_FINALISTS.min(due[*at] + 1));
        let side_by_side = due.iter().sum::<usize>().clamp(1, self.at_once()) as f64;
        let each_trial = self.each_trial().as_secs_f64();
        let trials_for_a_final = |task: &Task| match self.settings.budget.time {
            Some(_) => 1.5 + task.final_seconds() / side_by_side / each_trial,
            None => 1.0,
        };
        let finals = self.tasks.iter().zip(due);
        let reserved: f64 = finals.map(|(task, due)| due as f64 * trials_for_a_final(task)).sum();
        let begun = self.curve.len() + self.running.len();
        self.left() >= (1 + self.running.len()) as f64 + reserved.min((begun / 4) as f64)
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

    fn start(&mut self, at: usize, trial: Trial) -> Result<()> {
        self.running.insert(trial.ticket.id, at);
        self.runner.start_trial(trial)?.map_or(Ok(()), |outcome| self.take_in(outcome))
    }

    /// Says whether a trial ended within that time.
    fn collect(&mut self, patience: Duration) -> Result<bool> {
        let Some(outcome) = self.runner.next_outcome(patience)? else { return Ok(false) };
        let taken = self.take_in(outcome);
        // If the log could not be written, the runner keeps the outcome for the next run.
        taken.inspect(|()| self.runner.outcome_is_logged()).map(|()| true)
    }

    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        while !self.running.is_empty() && !is_done(self) {
            self.collect(PATIENCE)?;
        }
        Ok(())
    }

    fn wait_for_all(&mut self) -> Result<()> {
        self.wait_until(|_| false)
    }

    /// The task for an outcome that nothing waits for, such as one that an earlier run left.
    fn adopter(&self, Outcome { ticket, verdict }: &Outcome) -> Option<usize> {
        let has_failed = !matches!(verdict, Verdict::Raced(Measurement::Timed { .. }));
        // This run tries those itself.
        let is_useless = matches!(verdict, Verdict::Refused(_))
            || has_failed && ticket.purpose == Purpose::Default;
        let at = self.tasks.iter().position(|task| task.key() == ticket.workload);
        // A race against a default that the log lacks is of a log that has since been removed.
        let follows_log = |at: &usize| {
            ticket.purpose == Purpose::Default || self.tasks[*at].default_seconds.is_some()
        };
        at.filter(follows_log).filter(|_| !is_useless && !self.is_ending && self.has_trial())
    }

    fn take_in(&mut self, outcome: Outcome) -> Result<()> {
        let at = self.running.remove(&outcome.ticket.id).or_else(|| self.adopter(&outcome));
        let Outcome { ticket, verdict } = outcome;
        let Some(at) = at.filter(|at| !self.tasks[*at].has_logged(&ticket)) else { return Ok(()) };
        let (task, is_default) = (&mut self.tasks[at], ticket.purpose == Purpose::Default);
        let record = match verdict {
            Verdict::Raced(race) => task.conclude(ticket, race, false),
            Verdict::Confirmed(race) => task.conclude(ticket, race, true),
            Verdict::Refused(reason) if is_default => {
                self.refusal = Some(format!("{}: {reason}", task.name()));
                return Ok(());
            }
            Verdict::Refused(reason) => {
                task.conclude(ticket, Measurement::Failed(Status::Invalid, reason), false)
            }
        };
        let (status, message) = (record.status, record.message.clone());
        self.record(at, record)?;
        ensure!(
            status == Status::Ok || !is_default,
            "{}: the default schedule failed: {message}\nUnless its machine failed, that is a bug in hopt.",
            self.tasks[at].name()
        );
        Ok(())
    }

    /// A workload whose default the runner refuses is left out.
    fn time_defaults(&mut self) -> Result<()> {
        for at in 0..self.tasks.len() {
            self.wait_until(Self::has_room)?;
            if self.tasks[at].default_seconds.is_none() && self.has_trial() && self.left() > 0.0 {
                self.start(at, self.tasks[at].default_trial())?;
            }
        }
        self.wait_for_all()?;
        match &self.refusal {
            Some(refusal) if self.tasks.iter().all(|task| task.default_seconds.is_none()) => {
                bail!("{refusal}")
            }
            _ => Ok(()),
        }
    }

    /// Chooses each round while the end of the last one is still measured.
    fn search(&mut self) -> Result<()> {
        self.searching_since = (Instant::now(), self.curve.len());
        let standing = |task: &Task| Standing {
            weight: task.weight,
            operations: task.operations,
            history: vec![task.seconds(); 1 + task.records.len() / ROUND],
            family: task.search.family(),
            is_exhausted: task.default_seconds.is_none(),
        };
        let mut standings: Vec<Standing> = self.tasks.iter().map(standing).collect();
        let mut random = fastrand::Rng::with_seed(self.settings.seed);
        let earlier_records = Vec::from_iter(self.tasks.iter().map(|task| task.records.len()));
        let has_failed = |at: usize, task: &Task| {
            task.records.len() > earlier_records[at] && task.failures() >= MAX_FAILURES
        };
        let mut round = VecDeque::new();
        loop {
            while self.collect(Duration::ZERO)? {}
            if self.has_room() && self.may_search() {
                if let Some((at, candidate)) = round.pop_front() {
                    self.start(at, self.tasks[at].challenge(&candidate, &self.predictor))?;
                    continue;
                }
                for (at, (standing, task)) in standings.iter_mut().zip(&self.tasks).enumerate() {
                    standing.is_exhausted |= has_failed(at, task);
                    standing.update(task.seconds());
                }
                if let Some(at) = scheduler::next(&standings, &mut random) {
                    let count = self.at_once().clamp(ROUND, MAX_ROUND);
                    self.predictor.train();
                    let candidates = self.tasks[at].propose(self.settings, count, &self.predictor);
                    standings[at].is_exhausted = candidates.is_empty();
                    standings[at].begin_rounds(count / ROUND);
                    round.extend(candidates.into_iter().map(|candidate| (at, candidate)));
                    continue;
                }
            }
            if self.running.is_empty() {
                break;
            }
            // Workers have left, or are shared, since these were started.
            if self.is_out_of_time() {
                self.runner.withdraw_trials();
                self.running.clear();
                break;
            }
            self.collect(PATIENCE)?;
        }
        match &self.tasks[..] {
            [only] if standings[0].is_exhausted || has_failed(0, only) => check_has_tried(only),
            _ => Ok(()),
        }
    }

    fn run_finals(&mut self) -> Result<()> {
        self.is_ending = true;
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
            self.wait_until(Self::has_room)?;
            if rank > 0 && self.is_out_of_time() {
                self.wait_until(|session| session.running.values().all(|other| *other != at))?;
            }
            // Only finals count from here on, so one unlucky race must not be the last.
            let has_winner = rank > 0 && self.tasks[at].speedup() > 1.0;
            if self.has_trial() && !(has_winner && self.is_out_of_time()) {
                self.start(at, self.tasks[at].final_trial(&finalist))?;
            }
        }
        self.wait_for_all()
    }

    fn run(&mut self) -> Result<()> {
        // What ended after an earlier run was killed.
        while self.collect(Duration::ZERO)? {}
        self.time_defaults()?;
        self.search()?;
        self.run_finals()
    }
}

/// For a task that has nothing left to try. It is an error if nothing but its default has worked.
fn check_has_tried(task: &Task) -> Result<()> {
    let has_worked =
        |record: &Record| record.status == Status::Ok && record.schedule != task.default.text;
    let last_failure =
        task.records.last().map(|last| &last.message).filter(|_| task.failures() > 0);
    let has_tried = task.search.has_valid && task.records.iter().any(has_worked);
    match last_failure.or(task.search.complaint.as_ref()) {
        Some(reason) if !has_tried && task.default_seconds.is_some() => bail!(
            "{}: every candidate that was sampled is invalid; of the last, {reason}",
            task.name()
        ),
        _ => Ok(()),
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
        runner,
        log,
        progress,
        tasks,
        predictor,
        started,
        searching_since: (started, 0),
        running: HashMap::new(),
        is_ending: false,
        refusal: None,
        own: Vec::new(),
        curve,
    };
    session.run()?;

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
