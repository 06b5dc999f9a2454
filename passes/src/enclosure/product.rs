//! What `hop.matmul` may leave in C.
//!
//! It is freer than any formula: the old cell is one more term of the sum, and alpha may be applied
//! to each term, to some partial sums, or to the whole.

use std::borrow::Cow;

use ndarray::{ArrayView2, ArrayView3, Axis};

use super::contraction::sums;
use super::range::{Format, Range};
use super::reduce::{Sum, Total};
use super::{Enclosure, Processor, Values};
use crate::ir::Binary;
use crate::te::{Dag, Data};

/// The roundings of a cell besides those of its terms: alpha's, beta's, and the old cell's addition.
const FURTHER_ROUNDINGS: usize = 3;

/// The matrix of an operand that a batch has. An operand with only one has it for all.
fn matrix<'a>(all: &'a ArrayView3<'_, f64>, batch: usize) -> ArrayView2<'a, f64> {
    all.index_axis(Axis(0), batch % all.len_of(Axis(0)))
}

fn batched<'a>(shape: &[i64], cells: &'a [f64]) -> ArrayView3<'a, f64> {
    let (batch, &[rows, columns]) = shape.split_last_chunk().expect("it has matrices");
    let shape = [batch.iter().product(), rows, columns].map(|size| size as usize);
    ArrayView3::from_shape(shape, cells).expect("it has a cell for each index")
}

impl Enclosure<'static> {
    /// Its one output is `C = alpha A B + beta C`, for matrices or batches of them, with C as it is
    /// before. An operand whose factor is 0 is not read.
    pub fn of_product(operands: [&Data; 3], alpha: f64, beta: f64) -> Self {
        let cells = operands.map(Data::floats);
        let [a, b, c] = [0, 1, 2].map(|at| batched(&operands[at].shape, &cells[at]));
        let mut dag = Dag::default();
        let output = dag.input("C", operands[2].element, &operands[2].shape);
        dag.output(output);
        let mut this =
            Enclosure { dag: Cow::Owned(dag), processor: Processor::Cpu, tensors: Vec::new() };
        let format = this.format(operands[2].element);
        let batches = (0..c.len_of(Axis(0))).map(|at| [&a, &b, &c].map(|all| matrix(all, at)));
        this.tensors.push(match format.element.is_float() {
            true => {
                Values::Floats(batches.flat_map(|it| floats(it, alpha, beta, format)).collect())
            }
            false => Values::Integers(batches.flat_map(|it| integers(it, alpha, beta)).collect()),
        });
        this
    }
}

fn floats(
    [a, b, c]: [ArrayView2<'_, f64>; 3],
    alpha: f64,
    beta: f64,
    format: Format,
) -> Vec<Range> {
    let [scale, share] = [alpha, beta].map(|factor| format.round(Range::point(factor)));
    let finish = |mut sum: Sum, before: f64| {
        if beta != 0.0 {
            sum.add(format.binary(Binary::Mul, share, Range::point(before)));
        }
        Total::Sum(sum).finish((a.ncols() + FURTHER_ROUNDINGS) as f64, format)
    };
    if alpha == 0.0 || a.ncols() == 0 {
        return c.iter().map(|before| finish(Sum::default(), *before)).collect();
    }
    // Under a factor that C's type has no number for, each order of the terms has its own result.
    let mut cells = vec![if alpha.is_nan() { Range::NAN } else { Range::ANY }; c.len()];
    if scale.least.is_finite() && scale.least != 0.0 {
        sums(a, b, format, |[i, j], sum| {
            cells[i * c.ncols() + j] = finish(sum.times(scale.least, format), c[[i, j]]);
        });
    }
    cells
}

/// They wrap in 32 bits, so every order gives the same.
fn integers([a, b, c]: [ArrayView2<'_, f64>; 3], alpha: f64, beta: f64) -> Vec<Option<i64>> {
    let b = b.mapv(|cell| cell as i32);
    let mut cells = c.mapv(|before| (beta as i32).wrapping_mul(before as i32));
    for (row, mut sums) in a.outer_iter().zip(cells.outer_iter_mut()) {
        for (a, b) in row.iter().zip(b.outer_iter()) {
            let factor = (alpha as i32).wrapping_mul(*a as i32);
            sums.zip_mut_with(&b, |sum, b| *sum = sum.wrapping_add(factor.wrapping_mul(*b)));
        }
    }
    cells.iter().map(|cell| Some((*cell).into())).collect()
}
