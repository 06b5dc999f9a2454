//! The reference for matrix products.

use std::num::Wrapping;

use anyhow::Result;
use ndarray::{Array3, ArrayD, Axis, LinalgScalar};

use super::einsum::einsum;
use super::tensor::{ADD, MUL, Tensor, common_shape, number, stretched};
use super::{Call, Outcome};

pub fn run(call: &Call<'_>) -> Outcome {
    Ok(Some(vec![match call.node.operator.as_str() {
        "MatMul" => product(call.input(0)?, call.input(1)?)?,
        "Gemm" => gemm(call)?,
        "Einsum" => einsum(call)?,
        _ => return Ok(None),
    }]))
}

fn gemm(call: &Call<'_>) -> Result<Tensor> {
    let operand = |at: usize, flag: &str| -> Result<Tensor> {
        let mut matrix = call.input(at)?.clone();
        if let Some(rows) = matrix.rank().checked_sub(2).filter(|_| call.is_set(flag)) {
            matrix.bits.swap_axes(rows, rows + 1);
        }
        Ok(matrix)
    };
    let scaled = |x: &Tensor, name: &str| MUL.apply(x, &number(x.kind, call.float(name, 1.0)));
    let result = scaled(&product(&operand(0, "transA")?, &operand(1, "transB")?)?, "alpha")?;
    match call.optional(2).filter(|_| call.float("beta", 1.0) != 0.0) {
        Some(c) => ADD.apply(&result, &scaled(c, "beta")?),
        None => Ok(result),
    }
}

fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.is_float() {
        return Ok(Tensor::of_floats(a.kind, matmul(a.floats(), b.floats())?));
    }
    let sums = matmul(a.integers().mapv(Wrapping), b.integers().mapv(Wrapping))?;
    Ok(Tensor::of_integers(a.kind, sums.mapv(|sum| sum.0)))
}

/// NumPy's.
pub fn matmul<T: LinalgScalar>(a: ArrayD<T>, b: ArrayD<T>) -> Result<ArrayD<T>> {
    if b.ndim() == 1 {
        let column = matmul(a, b.insert_axis(Axis(1)))?;
        let last = Axis(column.ndim() - 1);
        return Ok(column.remove_axis(last));
    }
    if a.ndim() == 1 {
        let rows = Axis(b.ndim() - 2);
        return Ok(matmul(a.insert_axis(Axis(0)), b)?.remove_axis(rows));
    }
    let (batch_a, matrix_a) = a.shape().split_at(a.ndim() - 2);
    let (batch_b, matrix_b) = b.shape().split_at(b.ndim() - 2);
    let batch = common_shape(batch_a, batch_b);
    let count = batch.iter().product();
    let stack = |cells: &ArrayD<T>, matrix: &[usize]| -> Result<Array3<T>> {
        let all = stretched(cells, &[&batch, matrix].concat())?;
        Ok(all.to_shape((count, matrix[0], matrix[1]))?.into_owned())
    };
    let (left, right) = (stack(&a, matrix_a)?, stack(&b, matrix_b)?);
    let mut result = Array3::zeros((count, matrix_a[0], matrix_b[1]));
    for (at, mut matrix) in result.outer_iter_mut().enumerate() {
        matrix.assign(&left.index_axis(Axis(0), at).dot(&right.index_axis(Axis(0), at)));
    }
    Ok(result.into_shape_with_order([batch, vec![matrix_a[0], matrix_b[1]]].concat())?)
}
