//! The search for one workload: what has been measured, and what is best so far.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::predictor::Predictor;
use super::search::{Candidate, ELITE, Search};
use super::trial::{Purpose, Ticket, Trial};
use super::{Assignment, Job, Measurement, Processor, Record, Settings, Status, Workload};
use crate::codegen::log::{CONFIRMING_ROUNDS, Ranking, VERSION};

/// The rounds of a first race, against the best so far.
const FIRST_ROUNDS: u32 = 3;
const FINAL_ROUNDS: u32 = 31;
pub const MAX_FINALISTS: usize = 3;

pub struct Task {
    pub search: Search,
    pub weight: f64,
    pub operations: f64,
    pub default: Candidate,
    /// The time of the default, once it is known.
    pub default_seconds: Option<f64>,
    /// The best so far, and its speedup over the default.
    best: (String, f64),
    measured: Vec<(Candidate, f64)>,
    pub records: Vec<Record>,
    ranking: Ranking,
    /// What its records and its jobs have in common.
    blank: Record,
    job: Job,
}

impl Task {
    pub fn new(request: Assignment, processor: Processor, seed: u64) -> Result<Task> {
        let Assignment { name, subject, weight, templates } = request;
        let (key, (cpu, threads)) = (subject.key(), processor.in_logs());
        let (measured, text) = processor.by_default(&subject)?;
        let workload = subject.workload;
        let blank =
            Record { version: VERSION, workload: key, cpu, threads, name, ..Record::default() };
        let is_product = matches!(workload, Workload::Product(_));
        let job = Job {
            workload: measured,
            is_product,
            cpu: processor.in_jobs(),
            threads,
            candidate: String::new(),
            rivals: Vec::new(),
            rounds: 0,
        };
        let (operations, mut search) =
            (workload.operations(), Search::new(workload, templates, processor, seed));
        let Some(default) = search.of_text(&text) else {
            bail!("{}: the default schedule has no estimate", blank.name)
        };
        search.seen.insert(default.estimate.fingerprint);
        let (measured, records) = (Vec::new(), Vec::new());
        Ok(Task {
            search,
            weight,
            operations,
            best: (default.text.clone(), 1.0),
            default,
            default_seconds: None,
            measured,
            records,
            ranking: Ranking::default(),
            blank,
            job,
        })
    }

    pub fn name(&self) -> &str {
        &self.blank.name
    }

    pub fn key(&self) -> &str {
        &self.blank.workload
    }

    /// Of the schedule that the records so far would have it compiled with.
    pub fn speedup(&self) -> f64 {
        self.ranking.best().and_then(|best| self.records[best].speedup).unwrap_or(1.0)
    }

    pub fn seconds(&self) -> f64 {
        self.default_seconds.unwrap_or(0.0) / self.speedup()
    }

    /// Takes in a record, of this run or of an earlier one.
    pub fn add(&mut self, record: &Record) {
        let speedup = record.speedup.filter(|speedup| *speedup > 0.0);
        let default_seconds = speedup.zip(record.seconds).map(|(speedup, own)| own * speedup);
        self.default_seconds = self.default_seconds.or(default_seconds);
        self.search.tried.insert(record.schedule.clone());
        self.ranking.add(record);
        self.records.push(record.clone());
    }

    /// Estimates a record's schedule, so that it can be learned from and bred.
    pub fn study(&mut self, record: &Record, predictor: &mut Predictor) {
        let rebuilt = record
            .config
            .clone()
            .and_then(|(number, config)| self.search.of_config(number, config));
        let candidate = rebuilt
            .filter(|candidate| candidate.text == record.schedule)
            .or_else(|| self.search.of_text(&record.schedule));
        let Some(candidate) = candidate else { return };
        self.search.seen.insert(candidate.estimate.fingerprint);
        if let Some(speedup) = record.speedup.filter(|speedup| *speedup > 0.0) {
            predictor.add(&candidate.estimate, &self.default.estimate, speedup);
            self.measured.retain(|(other, _)| other.text != candidate.text);
            self.measured.push((candidate, speedup));
        }
    }

    /// Goes on from the records that it has taken in, of which the last `recent` will be studied.
    /// Of the others only the fastest are, since an estimate takes far longer than reading a record.
    pub fn resume(&mut self, recent: usize, predictor: &mut Predictor) {
        if let Some(best) = self.ranking.best().map(|best| &self.records[best]) {
            self.best = (best.schedule.clone(), best.speedup.unwrap_or(1.0));
        }
        let mut schedules = HashSet::new();
        let timed = self.records.iter().enumerate().filter(|(_, record)| record.speedup.is_some());
        let latest = timed.rev().filter(|(_, record)| schedules.insert(&record.schedule));
        let older = latest.filter(|(at, _)| at + recent < self.records.len());
        let mut parents = Vec::from_iter(older.map(|(_, it)| it).filter(|it| it.config.is_some()));
        parents.sort_by(|a, b| b.speedup.unwrap_or(0.0).total_cmp(&a.speedup.unwrap_or(0.0)));
        for parent in Vec::from_iter(parents.into_iter().take(ELITE).cloned()) {
            self.study(&parent, predictor);
        }
    }

    pub fn propose(
        &mut self,
        settings: &Settings,
        count: usize,
        predictor: &Predictor,
    ) -> Vec<Candidate> {
        self.measured.sort_by(|a, b| b.1.total_cmp(&a.1));
        let fastest: Vec<&Candidate> =
            self.measured.iter().map(|(candidate, _)| candidate).collect();
        self.search.propose(settings.strategy, count, &fastest, predictor)
    }

    /// The schedules to measure again at the end.
    pub fn finalists(&self) -> Vec<&Record> {
        self.ranking.contenders().take(MAX_FINALISTS).map(|at| &self.records[at]).collect()
    }

    /// How long the calls of one final take, at most.
    pub fn final_seconds(&self) -> f64 {
        2.0 * f64::from(FINAL_ROUNDS) * self.default_seconds.unwrap_or(0.0)
    }

    /// The trials that have failed since the last that did not.
    pub fn failures(&self) -> usize {
        self.records.iter().rev().take_while(|record| record.status != Status::Ok).count()
    }

    fn trial(&self, purpose: Purpose, schedule: &str, rivals: &[&str], rounds: u32) -> Trial {
        let rivals = rivals.iter().copied().map(String::from).collect();
        let job = Job { candidate: schedule.into(), rivals, rounds, ..self.job.clone() };
        Trial { ticket: Ticket::new(self.key(), purpose, schedule), job, default: None }
    }

    pub fn default_trial(&self) -> Trial {
        self.trial(Purpose::Default, &self.default.text, &[], CONFIRMING_ROUNDS)
    }

    pub fn final_trial(&self, finalist: &Record) -> Trial {
        let mut trial =
            self.trial(Purpose::Final, &finalist.schedule, &[&self.default.text], FINAL_ROUNDS);
        trial.ticket.config.clone_from(&finalist.config);
        trial
    }

    /// A short race against the best so far. One that wins that runs a longer one, with the default too.
    pub fn challenge(&self, candidate: &Candidate, predictor: &Predictor) -> Trial {
        let purpose = Purpose::Challenge { best: self.best.1 };
        let mut trial = self.trial(purpose, &candidate.text, &[&self.best.0], FIRST_ROUNDS);
        let costs = predictor.predict(&[&self.default.estimate, &candidate.estimate]);
        trial.ticket.predicted = Some(costs[0] / costs[1]).filter(|ratio| ratio.is_finite());
        trial.ticket.config.clone_from(&candidate.config);
        Trial { default: Some(self.default.text.clone()), ..trial }
    }

    /// Whether a record already says what this trial would.
    pub fn has_logged(&self, ticket: &Ticket) -> bool {
        match ticket.purpose {
            Purpose::Default => self.default_seconds.is_some(),
            Purpose::Challenge { .. } => self.search.tried.contains(&ticket.schedule),
            Purpose::Final => {
                let mut finals = self.records.iter().rev().take_while(|record| record.is_final);
                finals.any(|record| record.schedule == ticket.schedule)
            }
        }
    }

    /// The record of a trial. A challenger that has won the longer race becomes the one to beat.
    pub fn conclude(&mut self, ticket: Ticket, last_race: Measurement, is_longer: bool) -> Record {
        let Ticket { purpose, schedule, config, predicted, .. } = ticket;
        let is_final = purpose == Purpose::Final;
        let record = Record { schedule, config, predicted, is_final, ..self.blank.clone() };
        let (seconds, ratios, rounds) = match last_race {
            Measurement::Failed(status, message) => return Record { status, message, ..record },
            Measurement::Timed { seconds, ratios, rounds } => (seconds, ratios, rounds),
        };
        let [to_first, mut speedup] =
            [ratios.first(), ratios.last()].map(|ratio| ratio.copied().unwrap_or(1.0));
        match purpose {
            Purpose::Challenge { best } if is_longer => {
                // Another may have beaten its rival meanwhile, and then only the speedups can tell.
                let leads = best == self.best.1 || speedup > self.best.1;
                if to_first > 1.003 && speedup > 1.0 && leads {
                    self.best = (record.schedule.clone(), speedup);
                }
            }
            Purpose::Challenge { best } => speedup *= best,
            Purpose::Default | Purpose::Final => {}
        }
        let (seconds, speedup) = (Some(seconds), Some(speedup));
        Record { status: Status::Ok, seconds, speedup, rounds, ..record }
    }
}
