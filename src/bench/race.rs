//! Times contenders in interleaved rounds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Bench;
use super::operands::Operands;

/// One sample repeats a call until it has taken this long.
const SAMPLE_SECONDS: f64 = 0.002;
/// A slow contender drops out once it has taken this long in all.
const CONTENDER_SECONDS: f64 = 60.0;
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

/// Computes `C += A B` as many times as it is told.
pub type Repeat<'a> = Box<dyn Fn(u64) + 'a>;

pub struct Contender<'a> {
    pub name: String,
    pub kind: Kind,
    pub operands: &'a Operands,
    pub compile_seconds: Option<f64>,
    /// Ways to compute the product. The fastest one runs.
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

fn seconds(repeat: &Repeat<'_>, calls: u64) -> f64 {
    let started = Instant::now();
    repeat(calls);
    started.elapsed().as_secs_f64().max(1e-9)
}

struct Runner<'a> {
    contender: &'a Contender<'a>,
    repeat: &'a Repeat<'a>,
    calls: u64,
    /// The time of one call, as last seen.
    latest: f64,
    by_round: Vec<f64>,
}

impl<'a> Runner<'a> {
    fn new(contender: &'a Contender<'a>, repeat: &'a Repeat<'a>, first_call: f64) -> Runner<'a> {
        let mut runner =
            Runner { contender, repeat, calls: 1, latest: first_call, by_round: Vec::new() };
        if runner.is_slow() {
            runner.record();
        } else if first_call < 100.0 * SAMPLE_SECONDS || contender.ways.len() > 1 {
            while seconds(repeat, runner.calls) < SAMPLE_SECONDS {
                runner.calls *= 2;
            }
            let samples = (0..3).map(|_| seconds(repeat, runner.calls));
            runner.latest = samples.fold(f64::INFINITY, f64::min) / runner.calls as f64;
        }
        runner
    }

    fn is_slow(&self) -> bool {
        self.latest > CONTENDER_SECONDS / 12.0
    }

    fn record(&mut self) {
        self.by_round.push(self.contender.operands.shape.operations() / self.latest);
    }

    fn sample(&mut self, is_threaded: bool) {
        if self.is_slow() && self.latest * self.by_round.len() as f64 > CONTENDER_SECONDS / 4.0 {
            return;
        }
        if is_threaded {
            std::thread::sleep(SETTLING_TIME);
        }
        // A short call is timed warm: it would otherwise pay for what ran before it.
        if self.latest < 10.0 * SAMPLE_SECONDS {
            (self.repeat)(self.calls.div_ceil(4));
        }
        self.latest = seconds(self.repeat, self.calls) / self.calls as f64;
        self.record();
    }
}

impl Race<'_> {
    pub fn run(&self, bench: &Bench<'_>) -> Result<Vec<Rates>> {
        let mut runners = Vec::new();
        for group in self.contenders.chunk_by(|a, b| std::ptr::eq(a.operands, b.operands)) {
            let check = group[0].operands.prepare_check();
            for contender in group {
                (bench.progress)(&format!("{}: checking {}", self.title, contender.name));
                let mut ways = Vec::new();
                for way in &contender.ways {
                    let first_call = check.run(&contender.name, || seconds(way, 1));
                    ways.push(Runner::new(
                        contender,
                        way,
                        first_call.with_context(|| self.title.clone())?,
                    ));
                }
                runners.extend(ways.into_iter().min_by(|a, b| a.latest.total_cmp(&b.latest)));
            }
            group[0].operands.randomize();
        }

        let (started, mut random) = (Instant::now(), fastrand::Rng::with_seed(3));
        let mut order: Vec<usize> = (0..runners.len()).collect();
        for round in 0..bench.rounds.max(MAX_ROUNDS) {
            if round >= bench.rounds && started.elapsed().as_secs_f64() > RACE_SECONDS {
                break;
            }
            (bench.progress)(&format!("{}: round {}", self.title, round + 1));
            random.shuffle(&mut order);
            order.iter().for_each(|at| runners[*at].sample(bench.options.threads > 1));
        }
        let rates = |runner: Runner<'_>| {
            let Contender { name, kind, compile_seconds, .. } = runner.contender;
            Rates {
                name: name.clone(),
                kind: *kind,
                compile_seconds: *compile_seconds,
                by_round: runner.by_round,
            }
        };
        Ok(runners.into_iter().map(rates).collect())
    }
}
