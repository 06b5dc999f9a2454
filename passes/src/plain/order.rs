//! Which statements have to run before which, in one iteration of the loops that have their places.

use super::statement::Statement;
use crate::analysis::{Effect, Facts};
use crate::ir::{Access, Affine, Kernel};

/// Two statements, whose loops have different names, and what holds where both run.
pub struct Pair<'a> {
    pub first: &'a Statement,
    pub second: Statement,
    facts: &'a Facts,
}

impl<'a> Pair<'a> {
    pub fn new(
        kernel: &Kernel,
        first: &'a Statement,
        second: &Statement,
        facts: &'a Facts,
    ) -> Pair<'a> {
        let vars = Vec::from_iter(second.vars.iter().map(|_| kernel.fresh_var()));
        Pair { first, second: second.renamed(&vars), facts }
    }

    /// That both are in the same iteration of their first `depth` loops as written.
    pub fn together(&self, depth: usize) -> Vec<Affine> {
        let times = self.first.time.iter().zip(&self.second.time).take(2 * depth);
        times.flat_map(|(first, second)| [first - second, second - first]).collect()
    }

    /// The disjoint ways in which the first ran before the second.
    fn ways(&self) -> Vec<Vec<Affine>> {
        let (mut ways, mut equal) = (Vec::new(), Vec::new());
        for (first, second) in self.first.time.iter().zip(&self.second.time) {
            let gain = second - first;
            ways.push([equal.as_slice(), &[&gain - 1]].concat());
            if gain.as_constant().is_some_and(|gain| gain != 0) {
                break;
            }
            equal.extend([-gain.clone(), gain]);
        }
        ways
    }

    fn meeting(&self, here: &Access, there: &Access, given: &[Affine]) -> Vec<Affine> {
        let same = here.index.iter().zip(&there.index).flat_map(|(a, b)| [a - b, b - a]);
        let both = self.first.domain.iter().chain(&self.second.domain);
        same.chain(both.chain(given).cloned()).collect()
    }

    /// Whether an access of the first and one of the second may be to one cell, where `given` holds.
    pub fn meet(&self, here: &Access, there: &Access, given: &[Affine]) -> bool {
        here.buffer == there.buffer && self.facts.allows(&self.meeting(here, there, given))
    }

    /// The same, with the first running earlier.
    pub fn meet_in_order(&self, here: &Access, there: &Access, given: &[Affine]) -> bool {
        let allows = |way: Vec<Affine>| self.meet(here, there, &[given, &way].concat());
        self.meet(here, there, given) && self.ways().into_iter().any(allows)
    }

    /// Whether an iteration of the second has to follow one of the first, where `given` holds.
    pub fn is_ordered(&self, given: &[Affine]) -> bool {
        let later = self.second.accesses();
        self.first.accesses().into_iter().any(|(here, first)| {
            later.iter().any(|&(there, second)| {
                let commute = first == second && first != Effect::Write;
                !commute && self.meet_in_order(here, there, given)
            })
        })
    }
}

/// Statements that depend on each other, directly or not.
pub struct Component {
    pub statements: Vec<Statement>,
    /// It is one statement, whose iterations may run in any order.
    pub is_free: bool,
}

/// The strongly connected components of the dependences, in an order that keeps all of those. Where
/// that leaves a choice, they keep the order of `statements`.
pub fn components(kernel: &Kernel, statements: &[Statement], facts: &Facts) -> Vec<Component> {
    let all = 0..statements.len();
    let row = |first| {
        let precedes = |second| Pair::new(kernel, first, second, facts).is_ordered(&[]);
        Vec::from_iter(statements.iter().map(precedes))
    };
    let mut reaches = Vec::from_iter(statements.iter().map(row));
    for via in all.clone() {
        for (from, to) in all.clone().flat_map(|from| all.clone().map(move |to| (from, to))) {
            reaches[from][to] |= reaches[from][via] && reaches[via][to];
        }
    }
    let (mut left, mut found) = (Vec::from_iter(all), Vec::new());
    let is_ready = |at: usize, left: &[usize]| {
        left.iter().all(|other| !reaches[*other][at] || reaches[at][*other])
    };
    while let Some(&next) = left.iter().find(|at| is_ready(**at, &left)) {
        let members = left.extract_if(.., |at| *at == next || reaches[*at][next]);
        let statements = members.map(|at| statements[at].clone()).collect();
        found.push(Component { statements, is_free: !reaches[next][next] });
    }
    found
}
