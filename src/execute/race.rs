//! Times contenders against each other, for `hopt bench` and for the tuner.
//!
//! A machine's speed drifts, so only ratios within one round mean anything. Each round takes one
//! sample of every runner.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Makes so many calls, and gives the seconds that they took.
pub type Repeat<'a> = Box<dyn FnMut(u64) -> Result<f64> + 'a>;

/// For calls that end when they return, as those on a CPU do.
pub fn timed<'a>(mut repeat: impl FnMut(u64) -> Result<()> + 'a) -> Repeat<'a> {
    Box::new(move |calls| {
        let started = Instant::now();
        repeat(calls)?;
        Ok(started.elapsed().as_secs_f64())
    })
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// One sample repeats a call for about this long.
    pub sample_seconds: f64,
    /// A call shorter than this is timed warm: it would otherwise pay for what ran before it.
    pub warm_seconds: f64,
    /// The wait before a sample, in which the threads of the last runner go to sleep.
    pub settling: Duration,
    /// A runner whose call takes longer sits out the rounds once it has had three times as long.
    pub slow_seconds: f64,
}

pub struct Runner<'a> {
    repeat: Repeat<'a>,
    /// The time of one call, as last seen.
    pub latest: f64,
    /// That time in each round that it ran.
    pub by_round: Vec<f64>,
}

impl<'a> Runner<'a> {
    /// `first_call` is how long a call is thought to take.
    pub fn new(repeat: Repeat<'a>, first_call: f64) -> Runner<'a> {
        Runner { repeat, latest: first_call.max(1e-9), by_round: Vec::new() }
    }

    /// Times it outside any round. A first call is cold, so it takes some samples to learn its time.
    pub fn sample(&mut self, pace: Pace) -> Result<f64> {
        let calls = (pace.sample_seconds / self.latest).clamp(1.0, 1e6).round() as u64;
        std::thread::sleep(pace.settling);
        if self.latest < pace.warm_seconds {
            (self.repeat)(calls.div_ceil(4))?;
        }
        self.latest = (self.repeat)(calls)?.max(1e-9) / calls as f64;
        Ok(self.latest)
    }

    /// How many times as fast as `rival` it was, in each round that both ran.
    pub fn speedups(&self, rival: &Runner<'_>) -> Vec<f64> {
        self.by_round.iter().zip(&rival.by_round).map(|(own, rival)| rival / own).collect()
    }
}

/// Runs rounds for as long as `goes_on` says, which is told how many there have been.
pub fn run(
    runners: &mut [Runner<'_>],
    pace: Pace,
    mut goes_on: impl FnMut(usize, &[Runner<'_>]) -> bool,
) -> Result<()> {
    let (mut order, mut random) = (Vec::from_iter(0..runners.len()), fastrand::Rng::with_seed(3));
    for round in 0.. {
        if !goes_on(round, runners) {
            break;
        }
        // No runner always follows the same one, and a steady drift favours none over two rounds.
        if round % 2 == 0 {
            random.shuffle(&mut order)
        } else {
            order.reverse()
        }
        for at in &order {
            let runner = &mut runners[*at];
            let spent: f64 = runner.by_round.iter().sum();
            if runner.latest <= pace.slow_seconds || spent <= 3.0 * pace.slow_seconds {
                let seconds = runner.sample(pace)?;
                runner.by_round.push(seconds);
            }
        }
    }
    Ok(())
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Interpolates between neighbours. There must be at least one value.
pub fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_drift_cancels_and_a_slow_runner_sits_out() {
        let pace = Pace {
            sample_seconds: 1e-3,
            warm_seconds: 0.0,
            settling: Duration::ZERO,
            slow_seconds: 3.0,
        };
        let slowness = Cell::new(1.0);
        let mut runners = [1e-6, 2e-6, 4.0].map(|seconds| {
            let slowness = &slowness;
            let repeat = move |calls| {
                slowness.update(|slowness| slowness * 1.01);
                Ok(calls as f64 * seconds * slowness.get())
            };
            Runner::new(Box::new(repeat), 1.0)
        });
        run(&mut runners, pace, |round, _| round < 20).unwrap();
        assert_eq!(runners.each_ref().map(|runner| runner.by_round.len()), [20, 20, 3]);
        assert!((median(&runners[0].speedups(&runners[1])) - 2.0).abs() < 1e-3);
    }
}
