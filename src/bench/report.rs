//! The results of a run, as its JSON has them.

use std::collections::BTreeMap;

use anyhow::Result;
use hopt_passes::ir::Scalar;
use serde::Serialize;

use super::race::{Kind, Race, Rates};
use super::{Bench, peak};
use crate::execute::{median, quantile};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The host's name for itself.
    pub processor: String,
    /// The CPU that kernels were compiled for.
    pub cpu: &'static str,
    pub threads: i64,
    /// Each library that was found, and its version.
    pub libraries: BTreeMap<&'static str, String>,
    /// For each type, the measured FMA rate of one core times the threads.
    pub peak_gflops: BTreeMap<&'static str, f64>,
    pub races: Vec<Outcome>,
    /// For each of hopt's rows, the geometric mean of its ratios in each group and in `all`.
    pub geometric_means: BTreeMap<String, BTreeMap<&'static str, f64>>,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub shape: String,
    #[serde(rename = "type")]
    pub element: &'static str,
    pub group: &'static str,
    /// The row that ratios are taken against.
    pub baseline: Option<String>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub kind: Kind,
    /// The median over the rounds.
    pub gflops: f64,
    pub share_of_peak: f64,
    pub rounds: usize,
    pub compile_seconds: Option<f64>,
    /// Its speed over the baseline's in the same round.
    pub ratio: Option<Spread>,
    /// The same, over the fastest contender that is not hopt's.
    pub ratio_to_best: Option<Spread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub lower_quartile: f64,
    pub upper_quartile: f64,
}

impl Spread {
    fn of_ratios(rates: &[f64], baseline: &[f64]) -> Spread {
        let ratios: Vec<f64> =
            rates.iter().zip(baseline).map(|(rate, baseline)| rate / baseline).collect();
        let [lower_quartile, median, upper_quartile] =
            [0.25, 0.5, 0.75].map(|at| quantile(&ratios, at));
        Spread { median, lower_quartile, upper_quartile }
    }
}

impl Outcome {
    pub fn ours(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.kind == Kind::Hopt)
    }
}

fn processor() -> Option<String> {
    let text = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    Some(text.lines().find(|line| line.starts_with("model name"))?.split_once(':')?.1.trim().into())
}

impl Report {
    pub(super) fn new(bench: &Bench<'_>) -> Report {
        let peers = bench.peers.blas.iter().chain(&bench.peers.xsmm);
        Report {
            processor: processor().unwrap_or_else(|| crate::codegen::target::host().name.into()),
            cpu: bench.machine().name,
            threads: bench.options.threads,
            libraries: peers.map(|peer| (peer.name, peer.version.clone())).collect(),
            peak_gflops: BTreeMap::new(),
            races: Vec::new(),
            geometric_means: BTreeMap::new(),
        }
    }

    /// Runs the race, and adds its outcome.
    pub(super) fn add(
        &mut self,
        bench: &Bench<'_>,
        group: &'static str,
        race: &Race<'_>,
    ) -> Result<()> {
        let work = race.contenders[0].work;
        let peak = self.peak(bench, work.element())?;
        let all = race.run(bench)?;
        let fastest = |counts: fn(Kind) -> bool| {
            let those = all.iter().filter(|rates| counts(rates.kind));
            those.max_by(|a, b| median(&a.by_round).total_cmp(&median(&b.by_round)))
        };
        let baseline = fastest(|kind| kind == Kind::Baseline);
        let best_peer = fastest(|kind| kind != Kind::Hopt);
        let row = |rates: &Rates| Row {
            name: rates.name.clone(),
            kind: rates.kind,
            gflops: median(&rates.by_round) / 1e9,
            share_of_peak: median(&rates.by_round) / 1e9 / peak,
            rounds: rates.by_round.len(),
            compile_seconds: rates.compile_seconds,
            ratio: baseline.map(|baseline| Spread::of_ratios(&rates.by_round, &baseline.by_round)),
            ratio_to_best: best_peer.map(|best| Spread::of_ratios(&rates.by_round, &best.by_round)),
        };
        self.races.push(Outcome {
            shape: work.name(),
            element: work.element().name(),
            group,
            baseline: baseline.map(|baseline| baseline.name.clone()),
            rows: all.iter().map(row).collect(),
        });
        Ok(())
    }

    fn peak(&mut self, bench: &Bench<'_>, element: Scalar) -> Result<f64> {
        if !self.peak_gflops.contains_key(element.name()) {
            self.peak_gflops.insert(
                element.name(),
                peak::measure(&bench.options, element)? * self.threads as f64 / 1e9,
            );
        }
        Ok(self.peak_gflops[element.name()])
    }

    pub(super) fn summarize(&mut self) {
        let mut ratios: BTreeMap<(&str, &'static str), Vec<f64>> = BTreeMap::new();
        for (outcome, row) in
            self.races.iter().flat_map(|outcome| outcome.ours().map(move |row| (outcome, row)))
        {
            for (ratio, group) in
                row.ratio.iter().flat_map(|ratio| [(ratio, outcome.group), (ratio, "all")])
            {
                if group != "given" {
                    ratios.entry((&row.name, group)).or_default().push(ratio.median);
                }
            }
        }
        for ((name, group), ratios) in ratios {
            let mean = geometric_mean(&ratios);
            self.geometric_means.entry(name.into()).or_default().insert(group, mean);
        }
    }
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drift_that_slows_both_sides_leaves_the_ratio_alone() {
        let spread =
            Spread::of_ratios(&[20.0, 10.0, 5.0, 9.0, 1.0], &[10.0, 5.0, 2.5, 3.0, 1.0, 7.0]);
        assert_eq!(spread, Spread { median: 2.0, lower_quartile: 2.0, upper_quartile: 2.0 });
    }
}
