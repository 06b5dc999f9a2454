//! Records what calls have to satisfy, and draws from it what makes sizes simpler.

use std::collections::HashSet;

use hopt_passes::ir::{Affine, Var, gcd};

use super::bounds::{combined, interval};
use super::table::{Symbol, Table, terms};

/// A condition that is made of more symbols than this bounds none of them.
const MAX_PARTS: usize = 64;

/// An end of a range that lies further out says nothing, and a sum with it might overflow.
const MAX_END: i64 = 1 << 62;

impl Table {
    pub fn record(&mut self, conditions: Vec<Affine>, message: String) {
        if self.recorded.insert(conditions.clone()) {
            self.requirements.push((conditions, message));
        }
    }

    pub fn require_at_most(&mut self, low: &Affine, high: &Affine, purpose: &str) -> bool {
        let (low, high) = (self.resolve(low), self.resolve(high));
        let room = &high - &low;
        match self.range(&room) {
            [(0..), _] => return true,
            [_, ..0] => return false,
            _ => {}
        }
        let [small, large] = [&low, &high].map(|sum| self.spell(sum, true));
        let message = match low.as_constant() {
            Some(_) => format!("{large} must be at least {small}, {purpose}"),
            None => format!("{small} must be at most {large}, {purpose}"),
        };
        self.record(vec![room.clone()], message);
        if terms(&room).count() > 1 {
            self.facts.push(room.clone());
        }
        self.narrow(&room) && self.refresh()
    }

    pub fn require_equal(&mut self, a: &Affine, b: &Affine, purpose: &str) -> bool {
        let mut pair = [self.resolve(a), self.resolve(b)];
        pair.sort_by_key(|sum| sum.as_constant().is_some());
        let gap = &pair[0] - &pair[1];
        let common = terms(&gap).map(|(_, factor)| factor).fold(0, gcd).max(1);
        match self.range(&gap) {
            _ if gap == Affine::default() => return true,
            [(1..), _] | [_, ..0] => return false,
            _ if gap.constant_term() % common != 0 => return false,
            _ => {}
        }
        let [a, b] = pair.map(|sum| self.spell(&sum, true));
        self.record(vec![gap.clone(), -gap.clone()], format!("{a} must equal {b}, {purpose}"));
        let gap = gap.floor_div(common);
        if !(self.narrow(&gap) && self.narrow(&-gap.clone())) {
            return false;
        }
        // A sum of sizes says more than a difference, and a newer symbol less than an older.
        let solved = terms(&gap).filter(|(_, factor)| factor.abs() == 1);
        let solved = solved.map(|(var, factor)| (var, gap.with(var, 0) * -factor));
        let solved = solved.filter(|(var, alias)| !self.is_multiplied_in(*var, alias));
        let is_sum = |alias: &Affine| terms(alias).all(|(_, factor)| factor > 0);
        if let Some((var, alias)) = solved.max_by_key(|(var, alias)| (is_sum(alias), *var)) {
            let [least, most] = self.entry(var).range;
            let ends = [(alias.clone(), least.saturating_neg()), (-alias.clone(), most)];
            let mut near = ends.into_iter().filter(|(_, end)| end.abs() <= MAX_END);
            if !near.all(|(side, end)| self.narrow(&(side + end))) {
                return false;
            }
            self.entry_mut(var).alias = Some(alias);
        }
        self.refresh()
    }

    /// Whether a product in `sum` depends on `wanted`. As its alias, that sum would grow without end.
    fn is_multiplied_in(&self, wanted: Var, sum: &Affine) -> bool {
        let mut pending = Vec::from_iter(terms(sum).map(|(var, _)| (var, false)));
        let mut seen = HashSet::new();
        while let Some((var, is_in_product)) = pending.pop() {
            if var > wanted && seen.insert((var, is_in_product)) {
                let symbol = &self.entry(var).symbol;
                let is_in_product = is_in_product || matches!(symbol, Symbol::Product(_));
                for operand in symbol.operands() {
                    pending.extend(terms(&operand).map(|(var, _)| (var, is_in_product)));
                }
            } else if var == wanted && is_in_product {
                return true;
            }
        }
        false
    }

    /// Takes what has been learned to every symbol. False if one is left without a value.
    fn refresh(&mut self) -> bool {
        self.version += 1;
        self.resolved.clear();
        (0..self.entries.len()).all(|at| {
            let [low, high] = self.range_of(&self.entries[at].symbol);
            let [least, most] = &mut self.entries[at].range;
            (*least, *most) = (low.max(*least), high.min(*most));
            least <= most
        })
    }

    /// The symbols that a sum is made of, at any depth and with repeats. `None` if they are many.
    fn parts(&self, sum: &Affine) -> Option<Vec<Var>> {
        let mut parts = Vec::from_iter(terms(sum).map(|(var, _)| var));
        for at in 0..MAX_PARTS {
            let Some(var) = parts.get(at) else { return Some(parts) };
            for operand in self.entry(*var).symbol.operands() {
                parts.extend(terms(&operand).map(|(var, _)| var));
            }
        }
        None
    }

    /// The range of `sum` in the calls in which `chosen` is `within` these bounds.
    fn range_where(&self, sum: &Affine, chosen: Var, within: [i64; 2]) -> [i64; 2] {
        interval(sum, |var| match &self.entry(var) {
            _ if var == chosen => within,
            entry if matches!(entry.symbol, Symbol::Axis(_)) => entry.range,
            entry => {
                let [low, high] =
                    combined(&entry.symbol, |sum| self.range_where(sum, chosen, within));
                [low.max(entry.range[0]), high.min(entry.range[1])]
            }
        })
    }

    /// Cuts from each symbol's range the ends at which `condition` is surely negative. False if
    /// that leaves nothing.
    fn narrow(&mut self, condition: &Affine) -> bool {
        self.parts(condition).unwrap_or_default().into_iter().all(|var| {
            let fails = |within| self.range_where(condition, var, within)[1] < 0;
            let [least, most] = self.entry(var).range;
            if fails([least, most]) {
                return false;
            }
            // The first value from `end` on that may pass.
            let first = |end: i64, mut passing: i64| {
                let mut failing = end;
                if !fails([end, end]) {
                    return end;
                }
                while failing.abs_diff(passing) > 1 {
                    let middle = failing.midpoint(passing);
                    let is_failing = fails([end.min(middle), end.max(middle)]);
                    *(if is_failing { &mut failing } else { &mut passing }) = middle;
                }
                passing
            };
            let range = [first(least, most), first(most, least)];
            self.entry_mut(var).range = range;
            range[0] <= range[1]
        })
    }
}
