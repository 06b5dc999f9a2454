//! How small and how large a size can be. Every answer errs on the wide side.

use hopt_passes::ir::{Affine, Var};

use super::table::{Symbol, Table, terms};

/// A call in which a symbol would pass this fails, since its arithmetic is checked.
const FAR: i128 = i64::MAX as i128;

/// How many symbols a proof replaces by what they are made of.
const DEPTH: usize = 4;

fn narrowed(range: [i128; 2]) -> [i64; 2] {
    range.map(|end| end.clamp(-FAR, FAR) as i64)
}

fn corners(a: [i64; 2], b: [i64; 2], combine: fn(i128, i128) -> i128) -> [i64; 2] {
    let all = [[0, 0], [0, 1], [1, 0], [1, 1]].map(|[x, y]| combine(a[x].into(), b[y].into()));
    narrowed([all.into_iter().fold(i128::MAX, i128::min), all.into_iter().fold(-FAR, i128::max)])
}

/// The range of a sum, from those of its symbols.
pub fn interval(sum: &Affine, of_symbol: impl Fn(Var) -> [i64; 2]) -> [i64; 2] {
    let start = [i128::from(sum.constant_term()); 2];
    narrowed(terms(sum).fold(start, |[least, most], (var, factor)| {
        let [a, b] = of_symbol(var).map(|end| i128::from(end) * i128::from(factor));
        [least.saturating_add(a.min(b)), most.saturating_add(a.max(b))]
    }))
}

/// The range of a symbol, from those of its operands.
pub fn combined(symbol: &Symbol, of_sum: impl Fn(&Affine) -> [i64; 2]) -> [i64; 2] {
    match symbol {
        Symbol::Axis(_) | Symbol::Capacity { .. } => [0, super::MAX_SIZE],
        Symbol::Product(factors) => factors
            .iter()
            .fold([1, 1], |all, var| corners(all, of_sum(&(*var).into()), |a, b| a * b)),
        Symbol::Quotient([a, b]) => {
            let divisor = of_sum(b);
            let [least, most] = corners(of_sum(a), divisor.map(|it| it.max(1)), i128::div_euclid);
            if divisor[0] > 0 { [least, most] } else { [least.min(0), most.max(0)] }
        }
        Symbol::Min([a, b]) => corners(of_sum(a), of_sum(b), i128::min),
        Symbol::Max([a, b]) => corners(of_sum(a), of_sum(b), i128::max),
    }
}

impl Table {
    pub fn range(&self, sum: &Affine) -> [i64; 2] {
        if let Some(constant) = sum.as_constant() {
            return [constant; 2];
        }
        [self.least(sum), -self.least(&-sum.clone())]
    }

    pub fn range_of(&self, symbol: &Symbol) -> [i64; 2] {
        combined(symbol, |sum| self.range(sum))
    }

    pub fn least(&self, sum: &Affine) -> i64 {
        self.least_within(sum, DEPTH)
    }

    fn least_within(&self, sum: &Affine, depth: usize) -> i64 {
        let plain = |sum: &Affine| interval(sum, |var| self.entry(var).range)[0];
        let mut best = plain(sum);
        if terms(sum).count() < 2 || !is_moderate(sum) {
            return best;
        }
        let bears = |fact: &&Affine| terms(fact).all(|(var, _)| sum.uses(var));
        best =
            self.facts.iter().filter(bears).map(|fact| plain(&(sum - fact))).fold(best, i64::max);
        let last = terms(sum).filter(|(var, _)| {
            matches!(self.entry(*var).symbol, Symbol::Min(_) | Symbol::Max(_) | Symbol::Quotient(_))
        });
        let Some((var, factor)) = last.last().filter(|_| depth > 0) else { return best };
        let (symbol, rest) = (&self.entry(var).symbol, sum.with(var, 0));
        if !symbol.operands().iter().all(is_moderate) {
            return best;
        }
        let within = |sum: Affine| self.least_within(&sum, depth - 1);
        best.max(match symbol {
            Symbol::Min(pair) | Symbol::Max(pair) => {
                let [a, b] = pair.clone().map(|side| within(side * factor + &rest));
                if matches!(symbol, Symbol::Min(_)) == (factor > 0) { a.min(b) } else { a.max(b) }
            }
            Symbol::Quotient([a, b]) => b.as_constant().map_or(best, |divisor| {
                let dividend = if factor > 0 { a - (divisor - 1) } else { a.clone() };
                match within(dividend * factor + rest * divisor) {
                    least if i128::from(least) == -FAR => best,
                    least => -(-least).div_euclid(divisor),
                }
            }),
            _ => best,
        })
    }
}

/// Whether its numbers are so small that a product of two cannot overflow.
fn is_moderate(sum: &Affine) -> bool {
    let numbers = terms(sum).map(|(_, factor)| factor).chain([sum.constant_term()]);
    numbers.into_iter().all(|number| number.unsigned_abs() < 1 << 30)
}
