//! Predicts a candidate's speed, by gradient-boosted trees that correct the analytic estimate.
//!
//! They learn only how far off the estimate is, so they are sensible before they have seen anything.

use forust_ml::objective::ObjectiveType;
use forust_ml::{GradientBooster, Matrix};
use hopt_passes::space::Estimate;

/// A workload's features are padded to this many.
const FEATURES: usize = 56;
const MIN_SAMPLES: usize = 8;
/// Older samples than these are forgotten, which bounds the time to train.
pub const MAX_SAMPLES: usize = 1500;

#[derive(Default)]
pub struct Predictor {
    /// An estimate, the logarithm of its error, and its weight.
    samples: Vec<(Estimate, f64, f64)>,
    trees: Option<GradientBooster>,
    trained_on: usize,
}

/// Column by column.
fn columns(estimates: &[&Estimate]) -> Vec<f64> {
    (0..FEATURES)
        .flat_map(|at| {
            estimates.iter().map(move |estimate| estimate.features.get(at).copied().unwrap_or(0.0))
        })
        .collect()
}

impl Predictor {
    /// `default` is the estimate for the workload's default, over which it was measured to have `speedup`.
    pub fn add(&mut self, estimate: &Estimate, default: &Estimate, speedup: f64) {
        let error = (default.cycles / speedup / estimate.cycles).ln();
        // Telling the fast from the fastest matters more than telling the slow from the slowest.
        self.samples
            .extend(error.is_finite().then(|| (estimate.clone(), error, speedup.clamp(0.2, 1.0))));
    }

    pub fn train(&mut self) {
        if self.samples.len() < MIN_SAMPLES
            || std::mem::replace(&mut self.trained_on, self.samples.len()) == self.samples.len()
        {
            return;
        }
        let recent = &self.samples[self.samples.len().saturating_sub(MAX_SAMPLES)..];
        let features = columns(&recent.iter().map(|(estimate, ..)| estimate).collect::<Vec<_>>());
        let (errors, weights): (Vec<f64>, Vec<f64>) =
            recent.iter().map(|(_, error, weight)| (error, weight)).unzip();
        let mut trees = GradientBooster::default()
            .set_objective_type(ObjectiveType::SquaredLoss)
            .set_iterations(50)
            .set_learning_rate(0.12)
            .set_max_depth(4)
            .set_nbins(32)
            .set_min_leaf_weight(1.5)
            .set_parallel(false);
        if trees
            .fit(&Matrix::new(&features, recent.len(), FEATURES), &errors, &weights, None)
            .is_ok()
        {
            self.trees = Some(trees);
        }
    }

    /// The cycles that each is expected to take, up to a factor that a workload's candidates share.
    pub fn predict(&self, estimates: &[&Estimate]) -> Vec<f64> {
        let errors = match self.trees.as_ref().filter(|_| !estimates.is_empty()) {
            Some(trees) => {
                trees.predict(&Matrix::new(&columns(estimates), estimates.len(), FEATURES), false)
            }
            None => vec![0.0; estimates.len()],
        };
        estimates
            .iter()
            .zip(errors)
            .map(|(estimate, error)| estimate.cycles * error.exp())
            .collect()
    }
}

/// Spearman's coefficient; `None` if either side has no spread.
pub fn rank_correlation(pairs: &[(f64, f64)]) -> Option<f64> {
    let ranks = |values: Vec<f64>| {
        let rank = |value: &f64| {
            values.iter().map(|other| other.total_cmp(value) as i8 as f64).sum::<f64>()
        };
        values.iter().map(rank).collect::<Vec<f64>>()
    };
    let (first, second) = pairs.iter().copied().unzip();
    let (first, second) = (ranks(first), ranks(second));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    Some(dot(&first, &second) / (dot(&first, &first) * dot(&second, &second)).sqrt())
        .filter(|rho| rho.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_a_cost_that_the_estimate_misses() {
        let estimate =
            |hidden: f64| Estimate { cycles: 100.0, features: vec![1.0, hidden], fingerprint: 0 };
        let mut predictor = Predictor::default();
        (0..40).for_each(|at| {
            predictor.add(
                &estimate(f64::from(at % 2)),
                &estimate(0.0),
                if at % 2 == 0 { 1.0 } else { 0.5 },
            )
        });
        predictor.train();
        let predicted = predictor.predict(&[&estimate(0.0), &estimate(1.0)]);
        assert!((predicted[1] / predicted[0] - 2.0).abs() < 0.1, "{predicted:?}");
    }

    #[test]
    fn correlation_is_of_ranks() {
        assert_eq!(rank_correlation(&[(1.0, 1.0), (2.0, 10.0), (3.0, 1000.0)]), Some(1.0));
        assert_eq!(rank_correlation(&[(1.0, 2.0), (2.0, 1.0), (3.0, 3.0)]), Some(0.5));
        assert_eq!(rank_correlation(&[(1.0, 1.0), (2.0, 1.0)]), None);
    }
}
