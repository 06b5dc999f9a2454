//! Sums of products of two known tensors, at the speed of a matrix product.
//!
//! A [`Sum`] needs only the total of its terms, the total of their sizes, and a power of two that
//! divides them all. The first two are products of matrices in `f64`. Only a cell that meets an
//! infinity or a NaN, or may overflow, takes its terms one at a time.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis};

use super::range::{Format, Range};
use super::reduce::{Sum, Total, lowest_bit};
use super::{Enclosure, Values};
use crate::ir::{Affine, Binary, Reduction, Var};
use crate::te::{Expr, Tensor};

/// The rows of the result that are held at once.
const STRIP: usize = 256;

/// The most cells of an operand once it is a matrix. A convolution's input grows by its window.
const MAX_MATRIX_CELLS: usize = 1 << 26;

/// The exponent of the greatest power of two that divides every cell.
fn unit(line: ArrayView1<'_, f64>) -> i32 {
    line.iter().filter(|cell| **cell != 0.0).map(|cell| lowest_bit(*cell)).min().unwrap_or(0)
}

/// Gives `take` each cell of `a b`, with its row and its column.
pub fn sums(
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
    format: Format,
    mut take: impl FnMut([usize; 2], Sum),
) {
    let (sizes_of_b, units) = (b.mapv(f64::abs), b.map_axis(Axis(0), unit));
    let term_by_term = |row: ArrayView1<'_, f64>, column: ArrayView1<'_, f64>| {
        let mut sum = Sum::default();
        for (a, b) in row.iter().zip(column) {
            sum.add(format.binary(Binary::Mul, Range::point(*a), Range::point(*b)));
            if sum.is_nan() {
                break;
            }
        }
        sum
    };
    for (strip, first) in a.axis_chunks_iter(Axis(0), STRIP).zip((0..).step_by(STRIP)) {
        let (totals, sizes) = (strip.dot(&b), strip.mapv(f64::abs).dot(&sizes_of_b));
        for (i, row) in strip.outer_iter().enumerate() {
            let own_unit = unit(row);
            for j in 0..b.ncols() {
                let sum = match sizes[[i, j]] < format.largest() / 2.0 {
                    true => Sum::of_totals(totals[[i, j]], sizes[[i, j]], own_unit + units[j]),
                    false => term_by_term(row, b.column(j)),
                };
                take([first + i, j], sum);
            }
        }
    }
}

/// Where each point of some axes lies in one tensor, from its first cell.
fn offsets(offset: &Affine, axes: &[usize], extents: &[i64]) -> Option<Vec<i64>> {
    axes.iter().try_fold(vec![0], |outer, axis| {
        let stride = offset.coefficient(Var(*axis as u32))?;
        let along = |start: i64| (0..extents[*axis]).map(move |step| start + stride * step);
        Some(outer.into_iter().flat_map(along).collect())
    })
}

/// A tensor as a batch of matrices.
struct Matrices {
    batches: Vec<i64>,
    rows: Vec<i64>,
    columns: Vec<i64>,
}

impl Matrices {
    fn new(index: &[Affine], shape: &[i64], axes: [&[usize]; 3], extents: &[i64]) -> Option<Self> {
        let offset = (index.iter().zip(shape))
            .fold(Affine::default(), |offset, (index, size)| offset * *size + index);
        let [batches, rows, columns] = axes.map(|axes| offsets(&offset, axes, extents));
        let first = offset.evaluate(&|_| 0);
        let batches = batches?.into_iter().map(|start| first + start).collect();
        Some(Matrices { batches, rows: rows?, columns: columns? })
    }

    fn place(&self, batch: usize, [row, column]: [usize; 2]) -> usize {
        (self.batches[batch] + self.rows[row] + self.columns[column]) as usize
    }

    /// `None` unless each cell is one number, or is NaN.
    fn gather(&self, batch: usize, values: &Values) -> Option<Array2<f64>> {
        let Values::Floats(ranges) = values else { return None };
        let mut matrix = Array2::zeros((self.rows.len(), self.columns.len()));
        for ((row, column), cell) in matrix.indexed_iter_mut() {
            let range = ranges[self.place(batch, [row, column])];
            *cell = match range.has_numbers() {
                true => (range.is_point() && !range.is_rounded_product).then_some(range.least)?,
                false => f64::NAN,
            };
        }
        Some(matrix)
    }
}

impl Enclosure<'_> {
    /// The cells of `tensor`, if it is such a sum.
    pub(super) fn contracted(&self, tensor: &Tensor, body: &Expr) -> Option<Values> {
        let Expr::Binary(Binary::Mul, factors) = body else { return None };
        let [Expr::Load(a, in_a), Expr::Load(b, in_b)] = &**factors else { return None };
        let (extents, rank) = (tensor.extents(), tensor.shape.len());
        let axes_in = |wanted: fn([bool; 2]) -> bool| {
            let uses = |index: &[Affine], axis| index.iter().any(|it| it.uses(Var(axis as u32)));
            Vec::from_iter((0..rank).filter(|axis| wanted([uses(in_a, *axis), uses(in_b, *axis)])))
        };
        let batch = axes_in(|[in_a, in_b]| in_a == in_b);
        let rows = axes_in(|[in_a, in_b]| in_a && !in_b);
        let columns = axes_in(|[in_a, in_b]| in_b && !in_a);
        let terms = Vec::from_iter(rank..extents.len());
        let [m, n, k] = [&rows, &columns, &terms]
            .map(|axes| axes.iter().map(|axis| extents[*axis] as usize).product::<usize>());
        let pays = m.min(n) > 1 && m.max(n).saturating_mul(k) <= MAX_MATRIX_CELLS;
        if tensor.reduction() != Some(Reduction::Add) || !tensor.element.is_float() || !pays {
            return None;
        }

        let left = Matrices::new(in_a, &self.dag[*a].shape, [&batch, &rows, &terms], &extents)?;
        let right = Matrices::new(in_b, &self.dag[*b].shape, [&batch, &terms, &columns], &extents)?;
        let own = [&batch[..], &rows, &columns];
        let result = Matrices::new(&tensor.identity(), &tensor.shape, own, &extents)?;
        let format = self.format(tensor.element);
        let mut cells = vec![Range::EMPTY; tensor.cells() as usize];
        for batch in 0..result.batches.len() {
            let a = left.gather(batch, &self.tensors[a.0])?;
            let b = right.gather(batch, &self.tensors[b.0])?;
            sums(a.view(), b.view(), format, |cell, sum| {
                cells[result.place(batch, cell)] = Total::Sum(sum).finish(k as f64, format);
            });
        }
        Some(Values::Floats(cells))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Processor;
    use super::*;
    use crate::te::{Cells, Dag, Data};

    #[test]
    fn matrices_give_the_ranges_that_single_terms_do() {
        let ranges = |factor: &str, inputs: &[Data]| {
            let text = format!(
                "input A: f32[2, 9, 3] input B: f32[3, 3, 5, 2]
                 C[j: 5, b: 2, i: 4] = sum[w: 3, k: 3] {factor} * B[k, w, j, b]"
            );
            let dag: Dag = text.parse().unwrap();
            let mut enclosure = Enclosure::new(&dag, &Vec::from_iter(inputs), Processor::Cpu);
            let output = &dag.tensors[2];
            let is_fast = enclosure.contracted(output, &output.compute().unwrap().body).is_some();
            let Some(Values::Floats(ranges)) = enclosure.tensors.pop() else { unreachable!() };
            (is_fast, ranges)
        };
        for seed in 0..12 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut cell = || match (seed % 3, random.u8(..40)) {
                (2, 0) => random.choice([f64::INFINITY, f64::NAN, 3e38, -3e38]).unwrap(),
                (0, _) => f64::from(random.i8(-16..=16)) / 16.0,
                _ => random.f64() - 0.5,
            };
            let inputs = [&[2, 9, 3][..], &[3, 3, 5, 2]].map(|shape| {
                let cells = (0..shape.iter().product()).map(|_: i64| cell()).collect();
                Data::new(crate::ir::Scalar::F32, shape, Cells::Floats(cells))
            });
            let (is_fast, fast) = ranges("A[b, 8 - 2 * i - w, k]", &inputs);
            let (is_also_fast, plain) = ranges("(1 * A[b, 8 - 2 * i - w, k])", &inputs);
            assert!(is_fast && !is_also_fast);
            for (fast, plain) in fast.into_iter().zip(plain) {
                let slack = if plain.is_point() { 0.0 } else { (plain.most - plain.least) / 4.0 };
                let is_near = |a: f64, b: f64| a == b || (a - b).abs() <= slack;
                let is_same = is_near(fast.least, plain.least) && is_near(fast.most, plain.most);
                assert!(is_same && fast.may_be_nan == plain.may_be_nan, "{fast:?} {plain:?}");
            }
        }
    }
}
