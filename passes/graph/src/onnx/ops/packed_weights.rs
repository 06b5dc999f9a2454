//! onnxruntime's MatMulNBits: a product whose weights have a few bits each, and a scale for each block.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Binary, Scalar, Var};
use hopt_passes::te::Expr;

use super::numbers::convert;
use crate::onnx::context::{Context, within_limit};
use crate::onnx::importer::Named;
use crate::{Kind, dims, fixed};

const BYTE: Kind = Kind::Unsigned(Scalar::I8);

/// An input of so many rows and columns, whatever axes it has for those.
fn matrix(node: &mut Context<'_, '_>, named: Named, what: &str, shape: [i64; 2]) -> Result<Named> {
    let own = node.shape(named);
    let cells = fixed(&own).map(|sizes| sizes.iter().product::<i64>());
    ensure!(
        cells == Some(shape[0] * shape[1]),
        "its {what} must have the cells of {shape:?}, but are {own:?}"
    );
    node.reshaped(named, &dims(&shape))
}

/// A byte for each of the first `count` numbers in each row. A byte's lowest bits are its first.
fn unpacked(node: &mut Context<'_, '_>, rows: Named, bits: i64, count: i64) -> Result<Named> {
    let shape = [node.shape(rows)[0].clone(), count.into()];
    node.compute(&[rows], (BYTE, &shape), |_, given| {
        let (place, each) = (Affine::from(Var(1)), 8 / bits);
        let byte = given[0].id.at([Var(0).into(), place.floor_div(each)]).cast(Scalar::I32);
        let shift = Expr::Index(place.modulo(each) * bits).cast(Scalar::I32);
        let mask = f64::from((1 << bits) - 1);
        Ok(byte.combine(Binary::ShiftRight, shift).combine(Binary::And, mask).cast(Scalar::I8))
    })
}

/// `accuracy_level` only allows less precision than this has.
pub fn matmul(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, kind) = (node.named(0)?, node.input(0)?.require_float()?.kind);
    let sizes = within_limit(
        "K, N and block_size",
        Vec::from(["K", "N", "block_size"].map(|it| node.integer(it, 0))),
        1,
    )?;
    let (depth, columns, block, bits) = (sizes[0], sizes[1], sizes[2], node.integer("bits", 4));
    ensure!([2, 4, 8].contains(&bits), "its weights must have 2, 4 or 8 bits, not {bits}");
    ensure!(
        block >= 16 && block.count_ones() == 1,
        "its block_size must be a power of two from 16 on"
    );
    ensure!(node.given(4).is_none(), "its input g_idx is not supported");
    ensure!(!node.is_set("weight_prepacked"), "its weights are packed for another runtime");
    let blocks = (depth + block - 1) / block;
    let packed =
        matrix(node, node.named_like(1, BYTE)?, "weights", [columns, blocks * block * bits / 8])?;
    let mut inputs = vec![
        unpacked(node, packed, bits, depth)?,
        matrix(node, node.named_like(2, kind)?, "scales", [columns, blocks])?,
    ];
    if let Some(zeros) = node.given(3) {
        inputs.push(if zeros.kind == BYTE {
            let packed = matrix(node, zeros, "zero points", [columns, (blocks * bits + 7) / 8])?;
            unpacked(node, packed, bits, blocks)?
        } else {
            matrix(node, node.named_like(3, kind)?, "zero points", [columns, blocks])?
        });
    }
    let weights = node.compute(&inputs, (kind, &dims(&[depth, columns])), |_, given| {
        let cell = |at: usize, step: i64| {
            let cell = given[at].id.at([Var(1).into(), Affine::from(Var(0)).floor_div(step)]);
            convert(cell, given[at].kind, kind)
        };
        let zero = if given.len() > 2 { cell(2, block) } else { f64::from(1 << (bits - 1)).into() };
        Ok((cell(0, 1) - zero) * cell(1, block))
    })?;
    let mut result = node.call("MatMul", &[input, weights], Vec::new())?;
    if let Some(bias) = node.given_like(5, kind)? {
        ensure!(
            node.same_shape(&node.shape(bias), &dims(&[columns])),
            "its bias must have the shape [{columns}]"
        );
        result = node.call("Add", &[result, bias], Vec::new())?;
    }
    node.give(0, result);
    Ok(())
}
