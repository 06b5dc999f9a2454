//! The plain product that compiled code is checked against. It shares nothing with the compiler.

use hopt_passes::ir::Scalar;

use super::memory::View;

/// What C should hold after `C = alpha A B + beta C`.
pub struct Expected {
    cells: Vec<f64>,
    tolerances: Vec<f64>,
    /// Where some order of the terms would overflow.
    may_overflow: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "{wrong} of {total} elements of C differ from the reference; the first is C{index:?} = {found}, not {expected}"
)]
pub struct Mismatch {
    pub wrong: usize,
    pub total: usize,
    pub index: Vec<i64>,
    pub found: f64,
    pub expected: f64,
}

/// The greatest power of two, up to 1, that divides all of `values`.
fn granularity(values: &[f64]) -> f64 {
    let mut unit = 1.0;
    for value in values.iter().filter(|value| value.is_finite()) {
        while (value / unit).fract() != 0.0 {
            unit /= 2.0;
            if unit < 1e-18 {
                return 0.0;
            }
        }
    }
    unit
}

/// `sums += a b` for row-major matrices, in strips of B that stay in cache.
fn multiply([a, b]: [&[f64]; 2], sums: &mut [f64], k: usize, add: impl Fn(f64, f64, f64) -> f64) {
    let n = b.len() / k;
    let strip = (1 << 16) / n + 1;
    for (first, rows) in (0..k).step_by(strip).zip(b.chunks(strip * n)) {
        for (a, sums) in a.chunks(k).zip(sums.chunks_mut(n)) {
            for (a, b) in a[first..].iter().zip(rows.chunks(n)) {
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum = add(*sum, *a, *b));
            }
        }
    }
}

/// `sum + a b` in 32 bits, which an `f64` could not hold without the wrap.
fn add_wrapping(sum: f64, a: f64, b: f64) -> f64 {
    (sum as i32).wrapping_add((a as i32).wrapping_mul(b as i32)).into()
}

/// An infinity or a NaN decides its cell in any order, so it has no part in the rounding.
fn size(value: &f64) -> f64 {
    if value.is_finite() { value.abs() } else { 0.0 }
}

impl Expected {
    /// Takes C as it is before the product.
    ///
    /// Where every partial sum is exact in C's type, in any order, no error is tolerated. Elsewhere
    /// the tolerance is the worst case of rounding, so a right result is never called wrong.
    /// An infinity must have its sign, and a NaN its cause, unless finite terms could overflow.
    pub fn of([a, b, c]: [&View; 3], alpha: f64, beta: f64) -> Expected {
        let last_two = |view: &View| {
            view.sizes.last_chunk().expect("it is a matrix").map(|size| size as usize)
        };
        let ([m, n], [_, k]) = (last_two(c), last_two(a));
        let total = c.sizes.iter().product::<i64>() as usize;
        let before = if beta == 0.0 { vec![0.0; total] } else { c.read() };
        let (mut sums, mut bounds, mut unit) =
            (vec![0.0; total], vec![0.0; total], granularity(&before) * granularity(&[beta]));
        if alpha != 0.0 && k > 0 && total > 0 {
            let (a, b) = (a.read(), b.read());
            unit = unit.min(granularity(&a) * granularity(&b) * granularity(&[alpha]));
            let inputs = a.chunks(m * k).cycle().zip(b.chunks(k * n).cycle());
            for ((a, b), (sums, bounds)) in
                inputs.zip(sums.chunks_mut(m * n).zip(bounds.chunks_mut(m * n)))
            {
                match c.element {
                    Scalar::I32 => multiply([a, b], sums, k, add_wrapping),
                    _ => multiply([a, b], sums, k, |sum, a, b| sum + a * b),
                }
                let mut largest = vec![0.0_f64; n];
                b.chunks(n).for_each(|row| {
                    largest.iter_mut().zip(row).for_each(|(most, b)| *most = most.max(size(b)))
                });
                for (row, bounds) in a.chunks(k).zip(bounds.chunks_mut(n)) {
                    let norm: f64 = row.iter().map(size).sum();
                    bounds.iter_mut().zip(&largest).for_each(|(bound, most)| {
                        *bound = if *most > 0.0 { norm * most } else { 0.0 }
                    });
                }
            }
        }

        let [epsilon, tiny, largest] = match c.element {
            Scalar::F64 => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
            _ => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
        };
        // Alpha may be applied to each term, or only to their sum.
        let (share, gain) = ((k + 4) as f64 * epsilon, alpha.abs().max(1.0));
        let cell = |((sum, bound), before): ((f64, f64), f64)| {
            if c.element == Scalar::I32 {
                return (add_wrapping(add_wrapping(0.0, alpha, sum), beta, before), 0.0, false);
            }
            let scaled = size(&beta) * size(&before);
            let total = size(&alpha) * bound + scaled;
            let is_exact = total * epsilon <= unit && unit >= tiny;
            let tolerance = if is_exact { 0.0 } else { share * (total + gain * tiny) };
            let may_overflow =
                alpha.is_infinite() || (gain * bound + scaled) * (1.0 + share) >= largest;
            let value = if k == 0 { beta * before } else { alpha * sum + beta * before };
            (value, tolerance, may_overflow)
        };
        let (cells, tolerances, may_overflow) =
            sums.into_iter().zip(bounds).zip(before).map(cell).collect();
        Expected { cells, tolerances, may_overflow }
    }

    pub fn check(&self, c: &View) -> Result<(), Mismatch> {
        let found = c.read();
        let is_wrong = |at: &usize| {
            let (found, expected) = (found[*at], self.cells[*at]);
            let is_same = found == expected || found.is_nan() && expected.is_nan();
            let is_close = (found - expected).abs() <= self.tolerances[*at];
            // In f64, it may be the reference that overflows.
            let has_overflow =
                !found.is_finite() || c.element == Scalar::F64 && !expected.is_finite();
            !(is_same || is_close || self.may_overflow[*at] && has_overflow)
        };
        let mut wrong = (0..found.len()).filter(is_wrong);
        let Some(first) = wrong.next() else { return Ok(()) };
        let position = |axis: usize| {
            first as i64 / c.sizes[axis + 1..].iter().product::<i64>() % c.sizes[axis]
        };
        let index = (0..c.sizes.len()).map(position).collect();
        Err(Mismatch {
            wrong: 1 + wrong.count(),
            total: found.len(),
            index,
            found: found[first],
            expected: self.cells[first],
        })
    }
}
