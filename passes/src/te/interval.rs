//! Quick answers about indices whose variables each run from zero to below an extent.

use crate::ir::{Affine, Atom, Var, gcd};

/// No loop gets this far.
const ANY: i64 = 1 << 56;

/// Bounds on the values of `index`. `extents` are by the variables' numbers, and a variable past
/// their end may have any value.
pub fn range(index: &Affine, extents: &[i64]) -> (i64, i64) {
    let constant = index.constant_term();
    index.terms().fold((constant, constant), |(least, most), (atom, factor)| {
        let (low, high) = match atom {
            Atom::Var(var) => extents.get(var.0 as usize).map_or((-ANY, ANY), |end| (0, end - 1)),
            Atom::Floor(inner, divisor) => {
                let (low, high) = range(inner, extents);
                (low.div_euclid(*divisor), high.div_euclid(*divisor))
            }
        };
        let (low, high) = (low.saturating_mul(factor), high.saturating_mul(factor));
        (least.saturating_add(low.min(high)), most.saturating_add(low.max(high)))
    })
}

/// Drops the variables that are always zero, and from each division the terms that cannot change it.
pub fn simplify(index: &Affine, extents: &[i64]) -> Affine {
    let is_zero = |var: &Var| extents.get(var.0 as usize) == Some(&1);
    let is_plain = |(atom, _): (&Atom, i64)| matches!(atom, Atom::Var(var) if !is_zero(var));
    if index.terms().all(is_plain) {
        return index.clone();
    }
    index.map_atoms(|atom| match atom {
        Atom::Var(var) if is_zero(var) => Affine::default(),
        Atom::Var(var) => (*var).into(),
        Atom::Floor(inner, divisor) => divide(&simplify(inner, extents), *divisor, extents),
    })
}

/// If `index` is `g q + r` with r from 0 to below g, and g divides the divisor, then r has no effect.
fn divide(index: &Affine, divisor: i64, extents: &[i64]) -> Affine {
    let mut steps: Vec<i64> =
        index.terms().map(|(_, factor)| gcd(factor, divisor)).chain([divisor]).collect();
    steps.sort_unstable();
    for step in steps.into_iter().rev().filter(|step| *step > 1) {
        let small = index
            .filter(|atom| index.terms().any(|(own, factor)| own == atom && factor % step != 0));
        let (least, most) = range(&small, extents);
        if least.div_euclid(step) == most.div_euclid(step) {
            return (index - small + least.div_euclid(step) * step).floor_div(divisor);
        }
    }
    index.floor_div(divisor)
}

/// How many terms an index has, those under divisions included.
pub fn terms(index: &Affine) -> usize {
    index
        .terms()
        .map(|(atom, _)| if let Atom::Floor(inner, _) = atom { 1 + terms(inner) } else { 1 })
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simplifying_keeps_every_value() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let extents = [random.i64(1..6), random.i64(1..9)];
            let mut index = Affine::from(random.i64(-9..9));
            for _ in 0..2 {
                let sum = index + Var(0) * (4 * random.i64(-4..5)) + Var(1) * random.i64(-1..3);
                index = if random.bool() {
                    sum.floor_div(random.i64(1..17))
                } else {
                    sum.modulo(random.i64(1..17))
                };
            }
            let (simple, (least, most)) = (simplify(&index, &extents), range(&index, &extents));
            for at in 0..extents[0] * extents[1] {
                let value = |var: Var| [at / extents[1], at % extents[1]][var.0 as usize];
                assert_eq!(
                    simple.evaluate(&value),
                    index.evaluate(&value),
                    "{index} in {extents:?}"
                );
                assert!((least..=most).contains(&index.evaluate(&value)));
            }
        }
        assert_eq!(simplify(&(Var(0) * 8 + Var(1)).modulo(8), &[5, 8]), Var(1).into());
    }
}
