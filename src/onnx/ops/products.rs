//! Matrix products.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Reduction};
use hopt_passes::te::Expr;

use crate::onnx::context::{Context, axes, broadcast};

pub fn gemm(node: &mut Context<'_, '_>) -> Result<()> {
    let a = node.input(0)?;
    let (b, c) = (node.required_like(1, &a)?, node.like(2, &a)?);
    ensure!(
        a.rank() == 2 && b.rank() == 2,
        "it takes matrices, not {:?} and {:?}",
        a.shape,
        b.shape
    );
    fn turned<T>([rows, columns]: [T; 2], flag: i64) -> [T; 2] {
        if flag == 0 { [rows, columns] } else { [columns, rows] }
    }
    let (turns_a, turns_b) = (node.integer("transA", 0), node.integer("transB", 0));
    let ([m, k], [depth, n]) =
        (turned([a.shape[0], a.shape[1]], turns_a), turned([b.shape[0], b.shape[1]], turns_b));
    ensure!(k == depth, "A has {k} columns, but B has {depth} rows");
    let index = |rows: usize, columns: usize, flag| {
        turned([rows, columns].map(|axis| axes(axis..axis + 1).remove(0)), flag)
    };
    let sum = node.reduce(
        &[m, n],
        Reduction::Add,
        &[k],
        a.at(&index(0, 2, turns_a)) * b.at(&index(2, 1, turns_b)),
    )?;
    let scaled = |term: Expr, factor: f64| if factor == 1.0 { term } else { term * factor };
    let (mut formula, beta) =
        (scaled(sum.cell(2), node.float("alpha", 1.0)), node.float("beta", 1.0));
    if let Some(c) = c.filter(|_| beta != 0.0) {
        ensure!(
            broadcast(&[&c.shape, &[m, n]])? == [m, n],
            "C of shape {:?} does not broadcast to [{m}, {n}]",
            c.shape
        );
        formula = formula + scaled(c.cell(2), beta);
    }
    node.output(0, a.kind, &[m, n], formula)
}

/// As NumPy's: a vector on either side loses its axis, and the leading axes broadcast.
pub fn matmul(node: &mut Context<'_, '_>) -> Result<()> {
    let a = node.input(0)?;
    let b = node.required_like(1, &a)?;
    ensure!(a.rank() > 0 && b.rank() > 0, "it takes no scalars");
    let ((batch_a, left), (batch_b, right)) = (
        a.shape.split_at(a.rank().saturating_sub(2)),
        b.shape.split_at(b.rank().saturating_sub(2)),
    );
    let (rows, columns) = (&left[..left.len() - 1], &right[1..]);
    ensure!(left[rows.len()] == right[0], "{:?} cannot be multiplied by {:?}", a.shape, b.shape);
    let batch = broadcast(&[batch_a, batch_b])?;
    let shape = [&batch[..], rows, columns].concat();
    let (i, j, k) = (batch.len(), batch.len() + rows.len(), shape.len());
    let (left, right): (Vec<Affine>, Vec<Affine>) =
        ([axes(0..j), axes(k..k + 1)].concat(), [axes(0..i), axes(k..k + 1), axes(j..k)].concat());
    let sum =
        node.reduce(&shape, Reduction::Add, &[b.shape[batch_b.len()]], a.at(&left) * b.at(&right))?;
    node.output(0, a.kind, &shape, sum.cell(k))
}
