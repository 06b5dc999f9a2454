//! Products whose operands come from DequantizeLinear. They read the integers behind those.
//!
//! With both operands quantized, the sums are of integers, and are scaled afterwards. With constant
//! weights alone, those are widened as they are read.

use anyhow::Result;
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Data, axes};

use super::integer_products::{self, Factor, cannot_wrap};
use super::packed_weights;
use super::quantized::FLOAT;
use crate::narrow::Blocks;
use crate::onnx::context::Context;
use crate::onnx::importer::{Dequantized, Named};
use crate::{Kind, fixed};

impl Dequantized {
    fn factor(self) -> Factor {
        Factor { cells: self.cells, zero: self.zero }
    }

    /// Whether it has one scale, or else one for each place of this axis.
    fn is_shared_but_along(self, axis: Option<usize>) -> bool {
        self.block.is_none() && (self.axis.is_none() || self.axis == axis)
    }
}

fn source(node: &Context<'_, '_>, at: usize) -> Option<Dequantized> {
    node.importer.dequantized.get(&node.given(at)?.value).copied()
}

/// The second operand may have a scale for each place of the result's `axis`.
fn scaled(
    node: &mut Context<'_, '_>,
    sums: Named,
    [a, b]: [Dequantized; 2],
    axis: usize,
) -> Result<Named> {
    let shape = node.shape(sums);
    node.compute(&[sums, a.scale, b.scale], (FLOAT, &shape), |_, given| {
        let scale = given[1].cell(1) * given[2].at(&axes(axis..axis + 1));
        Ok(given[0].cell(shape.len()).cast(Scalar::F32) * scale)
    })
}

/// A Conv without its bias. `None` if its operands do not suit.
pub fn conv(node: &mut Context<'_, '_>) -> Result<Option<Named>> {
    let Some((image, weights)) = source(node, 0).zip(source(node, 1)) else { return Ok(None) };
    let fits = image.is_shared_but_along(None)
        && weights.is_shared_but_along(Some(0))
        && node
            .shape(weights.cells)
            .get(1..)
            .is_some_and(|terms| terms.len() > 1 && cannot_wrap(terms));
    if !fits {
        return Ok(None);
    }
    let sums = integer_products::conv(node, [image.factor(), weights.factor()], None)?;
    scaled(node, sums, [image, weights], 1).map(Some)
}

/// The product of the first two inputs, of which the second may be transposed. `None` if they do not suit.
pub fn matmul(node: &mut Context<'_, '_>, is_turned: bool) -> Result<Option<Named>> {
    let Some(mut right) = source(node, 1) else { return Ok(None) };
    let (input, shape) = (node.named(0)?, node.shape(right.cells));
    let (rank, own) = (shape.len(), node.shape(input));
    if rank < 2 || own.is_empty() || input.kind != FLOAT {
        return Ok(None);
    }
    let (summed, columns) = if is_turned { (rank - 1, rank - 2) } else { (rank - 2, rank - 1) };
    let left = source(node, 0).filter(|left| {
        own.len() > 1
            && left.is_shared_but_along(None)
            && right.is_shared_but_along(Some(columns))
            && cannot_wrap(&shape[summed..=summed])
    });
    let Some(left) = left else {
        let blocks = node
            .cpu()
            .and_then(|_| blocks(node, right, summed))
            .filter(|_| node.same(&own[own.len() - 1], &shape[summed]));
        return blocks.map(|blocks| packed_weights::product(node, input, &blocks)).transpose();
    };
    if is_turned {
        right.cells = node.transposed(right.cells, &[1, 0])?;
    }
    let sums = integer_products::matmul(node, [left.factor(), right.factor()])?;
    let last = node.shape(sums).len() - 1;
    scaled(node, sums, [left, right], last).map(Some)
}

/// `None` unless it is a constant matrix whose blocks, if it has any, lie along the axis that is `summed`.
fn blocks(node: &Context<'_, '_>, source: Dequantized, summed: usize) -> Option<Blocks> {
    let shape: [i64; 2] = fixed(&node.shape(source.cells))?.try_into().ok()?;
    let (rows, columns) = (shape[summed] as usize, shape[1 - summed] as usize);
    let size = match source.block {
        Some(size) if source.axis == Some(summed) => size.min(rows as i64) as usize,
        _ if source.is_shared_but_along(Some(1 - summed)) => rows,
        _ => return None,
    };
    let (cells, scales) =
        (node.data(source.cells).filter(|it| !it.bytes.is_empty())?, node.data(source.scale)?);
    let zeros = source.zero.map_or(Some(None), |zero| node.data(zero).map(Some))?;
    let count = rows.div_ceil(size);
    let place = |rows: usize, row: usize, column: usize| {
        if summed == 0 { row * columns + column } else { column * rows + row }
    };
    let parameter = |all: &Data, at: usize| match source.block {
        Some(_) => place(count, at % count, at / count),
        None => at % (all.bytes.len() / all.element.bytes() as usize),
    };
    // Signed numbers are moved up, by as little as leaves them their four bits.
    let has_four_bits = cells
        .bytes
        .iter()
        .chain(zeros.iter().flat_map(|it| &it.bytes))
        .all(|it| it.wrapping_add(8) < 16);
    let offset = if source.cells.kind != Kind::Plain(Scalar::I8) {
        0
    } else if has_four_bits {
        8
    } else {
        128
    };
    let number = |at: usize| {
        let (row, column) = ((at % (count * size)).min(rows - 1), at / (count * size));
        cells.bytes[place(rows, row, column)].wrapping_add(offset)
    };
    let zero = |at: usize| {
        zeros.as_ref().map_or(0, |all| all.bytes[parameter(all, at)]).wrapping_add(offset)
    };
    let floats = scales.floats();
    Some(Blocks {
        columns: columns as i64,
        count: count as i64,
        size: size as i64,
        numbers: (0..columns * count * size).map(number).collect(),
        zeros: (0..columns * count).map(zero).collect(),
        scales: (0..columns * count).map(|at| floats[parameter(&scales, at)] as f32).collect(),
    })
}
