//! Shares a budget among workloads by Ansor's gradient rule: the next round goes to the one where it
//! is expected to take the most off the total time.

/// How far the last rounds' progress is trusted, as against what could still be gained.
const ALPHA: f64 = 0.2;
/// How many times as fast as a similar workload one may hope to be.
const BETA: f64 = 2.0;
/// The rounds over which progress is taken.
const WINDOW: usize = 3;
/// The share of rounds that go to any workload.
const EPSILON: f64 = 0.05;

pub struct Standing {
    pub weight: f64,
    pub operations: f64,
    /// The best time before any round, and after each.
    pub history: Vec<f64>,
    /// Workloads with the same one are similar.
    pub family: Vec<usize>,
    pub is_exhausted: bool,
}

impl Standing {
    fn seconds(&self) -> f64 {
        self.history[self.history.len() - 1]
    }

    /// Their gain is not known yet, so it is none until [`Standing::update`] says otherwise.
    pub fn begin_rounds(&mut self, count: usize) {
        self.history.extend(vec![self.seconds(); count]);
    }

    /// Sets the best time after its latest round.
    pub fn update(&mut self, seconds: f64) {
        self.history.pop();
        self.history.push(seconds);
    }

    /// The change in the total time that one more round is expected to bring.
    fn gradient(&self, all: &[Standing]) -> f64 {
        let (rounds, now) = (self.history.len(), self.seconds());
        let window = WINDOW.min(rounds - 1);
        let backward = (now - self.history[rounds - 1 - window]) / window.max(1) as f64;
        let similar =
            all.iter().filter(|other| other.family == self.family && !std::ptr::eq(*other, self));
        let fastest = similar.map(|other| other.operations / other.seconds()).fold(0.0, f64::max);
        let forward = (-now / rounds as f64).min(BETA * self.operations / fastest - now);
        self.weight * (ALPHA * backward + (1.0 - ALPHA) * forward)
    }
}

/// `None` if all are exhausted.
pub fn next(all: &[Standing], random: &mut fastrand::Rng) -> Option<usize> {
    let open: Vec<usize> = (0..all.len()).filter(|at| !all[*at].is_exhausted).collect();
    if random.f64() < EPSILON {
        return random.choice(open);
    }
    open.into_iter().min_by(|a, b| all[*a].gradient(all).total_cmp(&all[*b].gradient(all)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(weight: f64, history: &[f64], family: usize) -> Standing {
        Standing {
            weight,
            operations: 1.0,
            history: history.into(),
            family: vec![family],
            is_exhausted: false,
        }
    }

    #[test]
    fn a_round_goes_to_weight_to_progress_and_to_a_straggler() {
        let winner = |all: &[Standing]| next(all, &mut fastrand::Rng::with_seed(1));
        assert_eq!(winner(&[standing(1.0, &[2.0], 0), standing(3.0, &[1.0], 1)]), Some(1));
        assert_eq!(
            winner(&[standing(1.0, &[1.0, 1.0], 0), standing(1.0, &[2.0, 1.0], 1)]),
            Some(1)
        );
        let stuck = |family| standing(1.0, &[5.0; 9], family);
        assert_eq!(winner(&[stuck(0), stuck(1), standing(1.0, &[1.0], 1)]), Some(1));
        assert_eq!(winner(&[Standing { is_exhausted: true, ..stuck(0) }]), None);
    }
}
