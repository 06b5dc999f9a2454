//! Checks the contenders for one piece of work, and races them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hopt_passes::ir::Scalar;

use super::Bench;
use crate::execute::race::{self, Pace, Runner};

/// One sample repeats a call until it has taken this long.
const SAMPLE_SECONDS: f64 = 0.002;
/// A call that takes this long is slow: its check is its first round, and it has only a few more.
const SLOW_SECONDS: f64 = 5.0;
/// Rounds past the least number go on for this long, up to [`MAX_ROUNDS`].
const RACE_SECONDS: f64 = 1.0;
const MAX_ROUNDS: usize = 101;
/// Idle threads spin for less than this before they sleep; see [`super::peers`].
const SETTLING_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Hopt,
    /// The fastest of these is what all ratios are taken against.
    Baseline,
    Other,
}

/// Does the work as many times as it is told.
pub type Repeat<'a> = Box<dyn Fn(u64) + 'a>;

/// Makes one call of the named contender, and passes on its seconds if its result is right.
pub type Check<'a> = Box<dyn Fn(&str, &mut dyn FnMut() -> Result<f64>) -> Result<f64> + 'a>;

/// What contenders compute, with the arrays that they share.
pub trait Work {
    fn name(&self) -> String;

    fn element(&self) -> Scalar;

    /// In one call.
    fn operations(&self) -> f64;

    fn prepare_check(&self) -> Check<'_>;

    /// Follows the checks.
    fn prepare_timing(&self) {}

    fn timed<'a>(&'a self, way: &'a Repeat<'a>) -> race::Repeat<'a> {
        race::timed(|calls| {
            way(calls);
            Ok(())
        })
    }
}

pub struct Contender<'a> {
    pub name: String,
    pub kind: Kind,
    pub work: &'a dyn Work,
    pub compile_seconds: Option<f64>,
    /// Ways to do the work. The fastest one runs.
    pub ways: Vec<Repeat<'a>>,
}

/// A contender's operations per second in each round that it ran.
pub struct Rates {
    pub name: String,
    pub kind: Kind,
    pub compile_seconds: Option<f64>,
    pub by_round: Vec<f64>,
}

pub struct Race<'a> {
    pub title: String,
    pub contenders: Vec<Contender<'a>>,
}

impl Race<'_> {
    /// The fastest of a contender's ways, each of which must pass the check.
    fn qualify<'a>(
        &self,
        contender: &'a Contender<'a>,
        check: &Check<'_>,
        pace: Pace,
    ) -> Result<Runner<'a>> {
        let mut runners = Vec::new();
        for way in &contender.ways {
            let mut repeat = contender.work.timed(way);
            let first_call = check(&contender.name, &mut || repeat(1));
            let mut runner = Runner::new(repeat, first_call.with_context(|| self.title.clone())?);
            if runner.latest > SLOW_SECONDS {
                runner.by_round.push(runner.latest);
            } else if runner.latest < 100.0 * SAMPLE_SECONDS {
                let samples =
                    (0..4).map(|_| runner.sample(Pace { settling: Duration::ZERO, ..pace }));
                runner.latest =
                    samples.collect::<Result<Vec<_>>>()?.into_iter().fold(f64::INFINITY, f64::min);
            }
            runners.push(runner);
        }
        runners
            .into_iter()
            .min_by(|a, b| a.latest.total_cmp(&b.latest))
            .context("a contender has no way")
    }

    pub fn run(&self, bench: &Bench<'_>) -> Result<Vec<Rates>> {
        let pace = Pace {
            sample_seconds: SAMPLE_SECONDS,
            warm_seconds: 10.0 * SAMPLE_SECONDS,
            settling: if bench.options.threads > 1 { SETTLING_TIME } else { Duration::ZERO },
            slow_seconds: SLOW_SECONDS,
        };
        let mut runners = Vec::new();
        for group in self.contenders.chunk_by(|a, b| std::ptr::addr_eq(a.work, b.work)) {
            let check = group[0].work.prepare_check();
            for contender in group {
                (bench.progress)(&format!("{}: checking {}", self.title, contender.name));
                runners.push(self.qualify(contender, &check, pace)?);
            }
            group[0].work.prepare_timing();
        }

        let started = Instant::now();
        race::run(&mut runners, pace, |round, _| {
            let has_time = round < MAX_ROUNDS && started.elapsed().as_secs_f64() <= RACE_SECONDS;
            let goes_on = round < bench.rounds || has_time;
            goes_on.then(|| (bench.progress)(&format!("{}: round {}", self.title, round + 1)));
            goes_on
        })?;
        let rates = |(contender, runner): (&Contender<'_>, Runner<'_>)| {
            let operations = contender.work.operations();
            Rates {
                name: contender.name.clone(),
                kind: contender.kind,
                compile_seconds: contender.compile_seconds,
                by_round: runner.by_round.iter().map(|seconds| operations / seconds).collect(),
            }
        };
        Ok(self.contenders.iter().zip(runners).map(rates).collect())
    }
}
