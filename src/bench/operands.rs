//! The matrices that contenders share, and the check of what each makes of them.

use std::cell::Cell;

use anyhow::{Result, ensure};
use hopt_passes::ir::Scalar;

use super::race::{Check, Work};
use super::shape::Shape;
use crate::execute::memory::{Array, Placement};

pub struct Operands {
    pub element: Scalar,
    pub shape: Shape,
    /// Whether A, and B, are column-major.
    pub transposed: [bool; 2],
    /// A, B and C.
    pub arrays: [Array; 3],
    /// How often they have been given new values.
    pub fills: Cell<u32>,
}

impl Operands {
    pub fn new(element: Scalar, shape: Shape, transposed: [bool; 2]) -> Result<Operands> {
        let [a, b, c] = [0, 1, 2].map(|at| {
            let [rows, columns] = shape.matrices()[at];
            let strides = if transposed.get(at) == Some(&true) { [1, rows] } else { [columns, 1] };
            Array::strided(element, &[rows, columns], &strides, 0, Placement::Lines(at * 21))
        });
        Ok(Operands { element, shape, transposed, arrays: [a?, b?, c?], fills: Cell::new(0) })
    }
}

impl Work for Operands {
    fn name(&self) -> String {
        self.shape.to_string()
    }

    fn element(&self) -> Scalar {
        self.element
    }

    fn operations(&self) -> f64 {
        self.shape.operations()
    }

    /// Fills the matrices with numbers that use all their bits, as real data does.
    fn prepare_timing(&self) {
        let mut random = fastrand::Rng::with_seed(1);
        self.fills.update(|fills| fills + 1);
        self.arrays.iter().for_each(|array| array.view.fill(|| random.f64() - 0.5));
    }

    /// Fills the matrices with small integers, on which every product is exact, and returns a
    /// check of one `C += A B`.
    ///
    /// It compares `C x` with `C x + A (B x)` for a random `x` of positive integers, which is
    /// Freivalds' test. Any one wrong element fails it, at a small part of a product's cost.
    fn prepare_check(&self) -> Check<'_> {
        let mut random = fastrand::Rng::with_seed(2);
        self.fills.update(|fills| fills + 1);
        self.arrays.iter().for_each(|array| array.view.fill(|| random.i8(-3..=3).into()));
        let probe: Vec<f64> = (0..self.shape.n).map(|_| random.u16(1..).into()).collect();
        let [a, b, before] = self.arrays.each_ref().map(|array| array.view.read());
        let added = apply(&a, &apply(&b, &probe));
        let expected: Vec<f64> =
            apply(&before, &probe).iter().zip(added).map(|(c, ab)| c + ab).collect();
        let c = &self.arrays[2].view;
        Box::new(move |name, product| {
            let mut cells = before.iter();
            c.fill(|| cells.next().copied().unwrap_or_default());
            let seconds = product()?;
            let found = apply(&c.read(), &probe);
            let wrong = found.iter().zip(&expected).filter(|(a, b)| a != b).count();
            ensure!(wrong == 0, "{name} gave a wrong result in {wrong} of {} rows", found.len());
            Ok(seconds)
        })
    }
}

fn apply(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    matrix
        .chunks(vector.len())
        .map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_fails_the_check() {
        let operands = Operands::new(Scalar::F32, Shape::new(3, 5, 7), [true, false]).unwrap();
        let check = operands.prepare_check();
        let product = |error: f64| {
            let [a, b, c] = operands.arrays.each_ref().map(|array| array.view.read());
            let cell = |at: usize| {
                c[at] + (0..7).map(|k| a[at / 5 * 7 + k] * b[k * 5 + at % 5]).sum::<f64>()
            };
            let mut cells = (0..15).map(|at| cell(at) + if at == 8 { error } else { 0.0 });
            operands.arrays[2].view.fill(|| cells.next().unwrap());
            Ok(1.0)
        };
        check("it", &mut || product(0.0)).unwrap();
        let error = check("it", &mut || product(1.0)).unwrap_err();
        assert_eq!(error.to_string(), "it gave a wrong result in 1 of 3 rows");
    }
}
