//! onnxruntime's MatMulNBits: a product whose weights have a few bits each, and a scale for each block.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Binary, Reduction, Scalar, Var};
use hopt_passes::te::{Expr, axes};

use super::byte_rows::{self, ByteRows, padded};
use super::numbers::convert;
use super::quantized::BYTE;
use crate::narrow::{Blocks, Bytes, Site, Sum};
use crate::onnx::context::{Context, Operand, within_limit};
use crate::onnx::importer::Named;
use crate::onnx::tensors::MAX_RANK;
use crate::{dims, fixed};

/// The `accuracy_level` that allows the input to be rounded to bytes.
const IN_BYTES: i64 = 4;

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

/// A node that multiplies the rows of `input` by constant weights. `write` gives the sum.
fn summing(
    node: &mut Context<'_, '_>,
    input: Named,
    columns: i64,
    write: impl FnOnce(&mut Context<'_, '_>, Affine, usize) -> Result<Sum>,
) -> Result<Named> {
    let mut shape = node.shape(input);
    let rank = shape.len();
    shape[rank - 1] = columns.into();
    node.compute(&[], (input.kind, &shape), |node, _| {
        let (extents, term) = write(node, Var(rank as u32 - 1).into(), rank)?;
        Ok(node.reduce(&shape, Reduction::Add, &dims(&extents), term)?.cell(rank))
    })
}

/// The weights are widened as they are read.
pub fn product(node: &mut Context<'_, '_>, input: Named, weights: &Blocks) -> Result<Named> {
    let (mut shape, length) = (node.shape(input), weights.count * weights.size);
    let (last, mut whole) = (shape.len() - 1, input);
    if std::mem::replace(&mut shape[last], length.into()) != length {
        let cell = |given: &Operand| padded(given, Var(last as u32).into(), length);
        whole = node.compute(&[input], (input.kind, &shape), |_, given| Ok(cell(&given[0])))?;
    }
    summing(node, input, weights.columns, |node, column, first| {
        let whole = node.operand(whole);
        let site = Site { column, first, declare: &mut |data| node.table(data).id };
        Ok(weights.sum(site, |place| padded(&whole, place, length)))
    })
}

/// The input is rounded to bytes, and each block's products are summed as integers.
fn product_of_bytes(node: &mut Context<'_, '_>, input: Named, weights: &Blocks) -> Result<Named> {
    let ByteRows { words, totals, scales } =
        ByteRows::new(node, input, [weights.count, weights.size])?;
    summing(node, input, weights.columns, |node, column, first| {
        let [words, totals, scales] = [words, totals, scales].map(|named| node.operand(named));
        let in_row =
            |tensor: &Operand, own: &[Affine]| tensor.at(&[&axes(0..first - 1), own].concat());
        let input = Bytes {
            word: &|chunk, place| in_row(&words, &[chunk, place.into()]),
            total: &|chunk| in_row(&totals, &[chunk]),
            scale: &|block| in_row(&scales, &[block]),
        };
        Ok(weights
            .sum_of_bytes(Site { column, first, declare: &mut |data| node.table(data).id }, &input))
    })
}

/// `given` has the weights, the scales and perhaps the zero points, each with a row for each column.
/// `None` unless they are constants, and the zero points whole numbers.
fn constant_blocks(
    node: &Context<'_, '_>,
    given: &[Named],
    bits: i64,
    [count, size]: [i64; 2],
) -> Option<Blocks> {
    let columns = node.shape(given[0])[0].fixed()?;
    let fields = |named: Named, each_row: i64| {
        let (bytes, mask) =
            (&node.data(named).filter(|_| named.kind == BYTE)?.bytes, u8::MAX >> (8 - bits));
        let mut all = Vec::with_capacity((columns * each_row) as usize);
        for row in bytes.chunks(bytes.len() / columns as usize) {
            all.extend(
                (0..each_row).map(|at| row[(at * bits / 8) as usize] >> (at * bits % 8) & mask),
            );
        }
        Some(all)
    };
    let zeros = match given.get(2) {
        Some(zeros) => fields(*zeros, count)?,
        None => vec![1 << (bits - 1); (columns * count) as usize],
    };
    let scales = node.data(given[1])?.floats().into_iter().map(|scale| scale as f32).collect();
    Some(Blocks { columns, count, size, numbers: fields(given[0], count * size)?, zeros, scales })
}

/// The weights as floats. `given` is as for [`constant_blocks`].
fn dequantized(
    node: &mut Context<'_, '_>,
    given: &[Named],
    bits: i64,
    [depth, block]: [i64; 2],
) -> Result<Named> {
    let (mut inputs, kind, [columns, blocks]) =
        (given.to_vec(), given[1].kind, [0, 1].map(|axis| node.shape(given[1])[axis].typical()));
    inputs[0] = unpacked(node, given[0], bits, depth)?;
    if let Some(zeros) = given.get(2).filter(|zeros| zeros.kind == BYTE) {
        inputs[2] = unpacked(node, *zeros, bits, blocks)?;
    }
    node.compute(&inputs, (kind, &dims(&[depth, columns])), |_, given| {
        let cell = |at: usize, step: i64| {
            let cell = given[at].id.at([Var(1).into(), Affine::from(Var(0)).floor_div(step)]);
            convert(cell, given[at].kind, kind)
        };
        let zero = if given.len() > 2 { cell(2, block) } else { f64::from(1 << (bits - 1)).into() };
        Ok((cell(0, 1) - zero) * cell(1, block))
    })
}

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
    let mut given =
        vec![packed, matrix(node, node.named_like(2, kind)?, "scales", [columns, blocks])?];
    if let Some(zeros) = node.given(3) {
        given.push(match zeros.kind {
            BYTE => matrix(node, zeros, "zero points", [columns, (blocks * bits + 7) / 8])?,
            _ => matrix(node, node.named_like(3, kind)?, "zero points", [columns, blocks])?,
        });
    }
    let shape = node.shape(input);
    ensure!(
        shape.last().is_some_and(|own| node.same(own, depth)),
        "its input {shape:?} must end in K, which is {depth}"
    );
    // As in onnxruntime, floats for zero points rule that out. So do weights of 8 bits, for which nothing would be gained.
    let in_bytes = node.integer("accuracy_level", 0) == IN_BYTES
        && bits <= 4
        && given.get(2).is_none_or(|zeros| zeros.kind == BYTE);
    let suits = node.cpu().is_some()
        && kind.storage().arithmetic() == Scalar::F32
        && shape.len() < MAX_RANK;
    let mut result =
        match suits.then(|| constant_blocks(node, &given, bits, [blocks, block])).flatten() {
            Some(weights) if in_bytes => product_of_bytes(node, input, &weights)?,
            Some(weights) => product(node, input, &weights)?,
            None => {
                let rounds = in_bytes && kind.storage().arithmetic() == Scalar::F32;
                let input = if rounds {
                    Named { kind, ..byte_rows::rounded(node, input, [blocks, block])? }
                } else {
                    input
                };
                let weights = dequantized(node, &given, bits, [depth, block])?;
                node.call("MatMul", &[input, weights], Vec::new())?
            }
        };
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
