//! One trial, from the search to a runner and back. Both ways it is plain data.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use hopt_passes::space::Config;
use serde::{Deserialize, Serialize};

use super::{Job, Measurement, Runner};
use crate::codegen::log::CONFIRMING_ROUNDS;

/// Tells a trial from all others, those of earlier runs included.
pub(crate) type TrialId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Times the default.
    Default,
    /// Races the best so far, which then had this speedup.
    Challenge { best: f64 },
    /// Races the default at the end.
    Final,
}

/// What a record needs beside the measurement. It comes back with that, so that a search can log a
/// trial which an earlier run began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub id: TrialId,
    /// The workload's key.
    pub workload: String,
    pub purpose: Purpose,
    pub schedule: String,
    pub config: Option<(usize, Config)>,
    pub predicted: Option<f64>,
}

/// The races behind one record of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub(crate) ticket: Ticket,
    pub(crate) job: Job,
    /// The default, for a challenger that wins: it then runs a longer race, with that too.
    pub(crate) default: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Raced(Measurement),
    /// Of the longer race.
    Confirmed(Measurement),
    /// It was never run, for a reason that says nothing of its schedule.
    Refused(String),
}

/// How a [`Trial`] went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub(crate) ticket: Ticket,
    pub(crate) verdict: Verdict,
}

impl Ticket {
    pub fn new(workload: &str, purpose: Purpose, schedule: &str) -> Ticket {
        let (workload, schedule) = (workload.into(), schedule.into());
        Ticket { id: unique_number(), workload, purpose, schedule, config: None, predicted: None }
    }
}

/// One that no other process, here or elsewhere, comes up with.
pub(crate) fn unique_number() -> u64 {
    // Its keys come from the system, whereas `fastrand` starts from the time since the last boot.
    RandomState::new().hash_one(())
}

impl Trial {
    /// For a race that belongs to no search.
    pub(crate) fn of_one_race(job: Job) -> Trial {
        let purpose = match job.rivals.is_empty() {
            true => Purpose::Default,
            false => Purpose::Challenge { best: 1.0 },
        };
        Trial { ticket: Ticket::new("", purpose, &job.candidate), job, default: None }
    }

    /// Runs its races one after the other.
    pub fn run(&self, runner: &mut (impl Runner + ?Sized)) -> Result<Outcome> {
        let first = runner.run(&self.job)?;
        let has_won =
            matches!(&first, Measurement::Timed { ratios, .. } if ratios.first() > Some(&1.0));
        let Some(default) = self.default.as_ref().filter(|_| has_won) else {
            return Ok(self.ending_in(Verdict::Raced(first)));
        };
        let mut longer = Job { rounds: CONFIRMING_ROUNDS, ..self.job.clone() };
        longer.rivals.push(default.clone());
        longer.rivals.dedup();
        Ok(self.ending_in(Verdict::Confirmed(runner.run(&longer)?)))
    }

    pub(crate) fn ending_in(&self, verdict: Verdict) -> Outcome {
        Outcome { ticket: self.ticket.clone(), verdict }
    }
}
