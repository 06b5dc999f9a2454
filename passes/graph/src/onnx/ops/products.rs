//! Matrix products.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Reduction};
use hopt_passes::te::{Expr, axes};

use super::dequantized;
use crate::onnx::context::{Context, Operand};

/// From opset 29 on, A may have any number of leading axes.
pub fn gemm(node: &mut Context<'_, '_>) -> Result<()> {
    let a = node.input(0)?;
    let (b, c, rank) = (node.required_like(1, &a)?, node.like(2, &a)?, a.rank());
    let fits = b.rank() == 2 && (rank == 2 || rank > 0 && node.opset >= 29);
    ensure!(fits, "it takes matrices, not {:?} and {:?}", a.shape, b.shape);
    fn turned<T>(mut all: Vec<T>, flag: i64) -> Vec<T> {
        if let [.., rows, columns] = &mut all[..]
            && flag != 0
        {
            std::mem::swap(rows, columns);
        }
        all
    }
    let (turns_a, turns_b, last) = (node.integer("transA", 0), node.integer("transB", 0), rank - 1);
    let (mut shape, right) = (turned(a.shape.clone(), turns_a), turned(b.shape.clone(), turns_b));
    let depth = std::mem::replace(&mut shape[last], right[1].clone());
    ensure!(node.same(&depth, &right[0]), "A has {depth} columns, but B has {} rows", right[0]);
    let (rows, column, k) = (axes(0..last), axes(last..rank), axes(rank..rank + 1));
    let term = a.at(&turned([rows, k.clone()].concat(), turns_a))
        * b.at(&turned([k, column].concat(), turns_b));
    let quantized = if turns_a == 0 { dequantized::matmul(node, turns_b != 0)? } else { None };
    let sum = match quantized {
        Some(sum) => node.operand(sum),
        None => node.reduce(&shape, Reduction::Add, &[depth], term)?,
    };
    let scaled = |term: Expr, factor: f64| if factor == 1.0 { term } else { term * factor };
    let (mut formula, beta) =
        (scaled(sum.cell(rank), node.float("alpha", 1.0)), node.float("beta", 1.0));
    if let Some(c) = c.filter(|_| beta != 0.0) {
        ensure!(
            node.stretches_to(&c.shape, &shape),
            "C of shape {:?} does not broadcast to {shape:?}",
            c.shape
        );
        formula = formula + scaled(c.cell(rank), beta);
    }
    node.output(0, a.kind, &shape, formula)
}

pub fn matmul(node: &mut Context<'_, '_>) -> Result<()> {
    let a = node.input(0)?;
    let b = node.required_like(1, &a)?;
    if let Some(product) = dequantized::matmul(node, false)? {
        node.give(0, product);
        return Ok(());
    }
    let sums = sums(node, [&a, &b], |a, b| a * b)?;
    node.output(0, a.kind, &sums.shape, sums.cell(sums.rank()))
}

/// As NumPy's product: a vector on either side loses its axis, and the leading axes broadcast.
pub fn sums(
    node: &mut Context<'_, '_>,
    [a, b]: [&Operand; 2],
    term: impl Fn(Expr, Expr) -> Expr,
) -> Result<Operand> {
    ensure!(a.rank() > 0 && b.rank() > 0, "it takes no scalars");
    let ((batch_a, left), (batch_b, right)) = (
        a.shape.split_at(a.rank().saturating_sub(2)),
        b.shape.split_at(b.rank().saturating_sub(2)),
    );
    let (rows, columns) = (&left[..left.len() - 1], &right[1..]);
    ensure!(
        node.same(&left[rows.len()], &right[0]),
        "{:?} cannot be multiplied by {:?}",
        a.shape,
        b.shape
    );
    let batch = node.common_shape(&[batch_a, batch_b])?;
    let shape = [&batch[..], rows, columns].concat();
    let (i, j, k) = (batch.len(), batch.len() + rows.len(), shape.len());
    let (left, right): (Vec<Affine>, Vec<Affine>) =
        ([axes(0..j), axes(k..k + 1)].concat(), [axes(0..i), axes(k..k + 1), axes(j..k)].concat());
    node.reduce(
        &shape,
        Reduction::Add,
        &b.shape[batch_b.len()..][..1],
        term(a.at(&left), b.at(&right)),
    )
}
