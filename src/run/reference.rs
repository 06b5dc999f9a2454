//! The plain product that compiled code is checked against. It shares nothing with the compiler.

use hopt_passes::ir::Scalar;

use super::memory::View;

/// What C should hold after `C = alpha A B + beta C`.
pub struct Expected {
    cells: Vec<f64>,
    tolerances: Vec<f64>,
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
fn multiply(a: &[f64], b: &[f64], sums: &mut [f64], n: usize, k: usize) {
    let strip = (1 << 16) / n + 1;
    for (first, rows) in (0..k).step_by(strip).zip(b.chunks(strip * n)) {
        for (a, sums) in a.chunks(k).zip(sums.chunks_mut(n)) {
            for (a, b) in a[first..].iter().zip(rows.chunks(n)) {
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
            }
        }
    }
}

impl Expected {
    /// Takes C as it is before the product.
    ///
    /// Where every partial sum is exact in C's type, in any order, no error is tolerated. Elsewhere
    /// the tolerance is the worst case of rounding, so a right result is never called wrong.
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
                multiply(a, b, sums, n, k);
                let mut largest = vec![0.0_f64; n];
                b.chunks(n).for_each(|row| {
                    largest.iter_mut().zip(row).for_each(|(most, b)| *most = most.max(b.abs()))
                });
                for (row, bounds) in a.chunks(k).zip(bounds.chunks_mut(n)) {
                    let norm: f64 = row.iter().map(|a| a.abs()).sum();
                    bounds.iter_mut().zip(&largest).for_each(|(bound, most)| *bound = norm * most);
                }
            }
        }

        let (epsilon, tiny) = match c.element {
            Scalar::F64 => (f64::EPSILON, f64::MIN_POSITIVE),
            _ => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        };
        let cell = |((sum, bound), before): ((f64, f64), f64)| {
            if c.element == Scalar::I32 {
                let term =
                    |factor: f64, value: f64| (factor as i32).wrapping_mul(value as i64 as i32);
                return (term(alpha, sum).wrapping_add(term(beta, before)).into(), 0.0);
            }
            let size = alpha.abs() * bound + (beta * before).abs();
            let tolerance =
                if size * epsilon <= unit { 0.0 } else { (k + 4) as f64 * epsilon * (size + tiny) };
            (if k == 0 { beta * before } else { alpha * sum + beta * before }, tolerance)
        };
        let (cells, tolerances) = sums.into_iter().zip(bounds).zip(before).map(cell).unzip();
        Expected { cells, tolerances }
    }

    pub fn check(&self, c: &View) -> Result<(), Mismatch> {
        let found = c.read();
        let is_wrong = |at: &usize| {
            let (found, expected) = (found[*at], self.cells[*at]);
            let overflows = !expected.is_finite()
                || (c.element == Scalar::F32 && (expected as f32).is_infinite());
            let is_close = (found - expected).abs() <= self.tolerances[*at];
            if overflows { found.is_finite() } else { !is_close }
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
