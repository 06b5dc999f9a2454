//! Which of one workload's records to trust. A log may be long, so each is looked at once.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::{Record, Status};

/// A schedule is used only on the strength of a race against the default of this many rounds.
pub const CONFIRMING_ROUNDS: u32 = 11;

/// A gain under this could be noise, and so the default stays.
const MIN_SPEEDUP: f64 = 1.01;

/// A race that a schedule has won. The fastest sorts first, and of equals the latest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Win {
    /// The bits of a positive number sort as it does.
    speedup: Reverse<u64>,
    record: Reverse<usize>,
}

enum Verdict {
    Won(Win),
    /// It has given a wrong result or crashed, which no later race makes good.
    Unsound,
}

/// Records are known by the order in which they were added, from 0.
#[derive(Default)]
pub struct Ranking {
    count: usize,
    /// By each schedule's latest race against the default.
    verdicts: HashMap<String, Verdict>,
    wins: BTreeSet<Win>,
    final_wins: BTreeSet<Win>,
    has_ended: bool,
}

impl Ranking {
    pub fn add(&mut self, record: &Record) {
        let number = Reverse(self.count);
        self.count += 1;
        self.has_ended = record.is_final;
        let verdict = match record.status {
            Status::Wrong | Status::Crashed => Some(Verdict::Unsound),
            Status::Ok if record.rounds >= CONFIRMING_ROUNDS => {
                let speedup = record.speedup.filter(|speedup| *speedup > MIN_SPEEDUP);
                speedup
                    .map(|it| Verdict::Won(Win { speedup: Reverse(it.to_bits()), record: number }))
            }
            Status::Ok | Status::Invalid | Status::TimedOut => return,
        };
        match self.verdicts.get(&record.schedule) {
            Some(Verdict::Unsound) => return,
            Some(Verdict::Won(earlier)) => {
                self.wins.remove(earlier);
                self.final_wins.remove(earlier);
            }
            None => {}
        }
        if let Some(Verdict::Won(win)) = verdict {
            self.wins.insert(win);
            self.final_wins.extend(record.is_final.then_some(win));
        }
        match verdict {
            Some(verdict) => self.verdicts.insert(record.schedule.clone(), verdict),
            None => self.verdicts.remove(&record.schedule),
        };
    }

    /// The record to compile with, unless the default is as good. The luckiest of many
    /// measurements flatters, so a search that ended is judged by its finals alone.
    pub fn best(&self) -> Option<usize> {
        let wins = if self.has_ended { &self.final_wins } else { &self.wins };
        wins.first().map(|win| win.record.0)
    }

    /// The winners that still await their finals, fastest first.
    pub fn contenders(&self) -> impl Iterator<Item = usize> {
        let wins = (!self.has_ended).then_some(&self.wins);
        wins.into_iter().flatten().map(|win| win.record.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule in its plain form, which takes quadratic time.
    fn winners(records: &[Record]) -> Vec<usize> {
        let is_race = |it: &Record| it.status == Status::Ok && it.rounds >= CONFIRMING_ROUNDS;
        let is_unsound = |it: &Record| matches!(it.status, Status::Wrong | Status::Crashed);
        let stands = |at: &usize| {
            let is_same = |other: &&Record| other.schedule == records[*at].schedule;
            is_race(&records[*at])
                && records[*at].speedup > Some(MIN_SPEEDUP)
                && !records[at + 1..].iter().filter(is_same).any(is_race)
                && !records.iter().filter(is_same).any(is_unsound)
        };
        let mut found = Vec::from_iter((0..records.len()).rev().filter(stands));
        found.sort_by(|a, b| records[*b].speedup.partial_cmp(&records[*a].speedup).unwrap());
        found
    }

    #[test]
    fn the_latest_race_of_a_sound_schedule_counts() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut records, mut ranking) = (Vec::new(), Ranking::default());
            for _ in 0..40 {
                let failures = [Status::Wrong, Status::Crashed, Status::Invalid, Status::TimedOut];
                let record = Record {
                    schedule: random.u8(..8).to_string(),
                    status: failures.get(random.usize(..30)).copied().unwrap_or(Status::Ok),
                    speedup: [-1.0, 0.5, 1.0, 1.5, 2.0, 3.0].get(random.usize(..7)).copied(),
                    rounds: [3, 11, 31][random.usize(..3)],
                    is_final: random.u8(..3) == 0,
                    ..Record::default()
                };
                let has_ended = record.is_final;
                ranking.add(&record);
                records.push(record);
                let winners = winners(&records);
                let best = winners.iter().copied().find(|at| records[*at].is_final || !has_ended);
                assert_eq!(ranking.best(), best, "seed {seed}");
                let contenders = if has_ended { Vec::new() } else { winners };
                assert_eq!(Vec::from_iter(ranking.contenders()), contenders, "seed {seed}");
            }
        }
    }
}
