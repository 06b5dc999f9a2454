//! An input of floats as bytes, with a scale for each block of a row. MatMulNBits may take it so.

use anyhow::Result;
use hopt_passes::ir::{Affine, Binary, Reduction, Scalar, Unary, Var};
use hopt_passes::te::{Expr, axes};

use super::quantized::{FLOAT, SUM};
use crate::narrow::Blocks;
use crate::onnx::context::{Context, Operand};
use crate::onnx::importer::Named;
use crate::{Dim, dims};

/// Each has the input's axes but the last, and then its own.
pub struct ByteRows {
    /// By chunk and place, as [`crate::narrow::Bytes`] has them.
    pub words: Named,
    pub totals: Named,
    pub scales: Named,
}

/// The input's cell in this place of a row, which is 0 past the row's end.
pub fn padded(input: &Operand, place: Affine, length: i64) -> Expr {
    let last = input.rank() - 1;
    let inside =
        (input.shape[last] != length).then(|| Affine::from(&input.shape[last] - 1) - &place);
    input.at(&[axes(0..last), vec![place]].concat()).where_inside(Vec::from_iter(inside), 0.0)
}

/// The largest magnitude in each block, and the whole number that a cell becomes.
struct Rounding {
    rows: Vec<Dim>,
    cells: Operand,
    largest: Operand,
    size: i64,
}

impl Rounding {
    fn new(
        node: &mut Context<'_, '_>,
        input: Operand,
        [count, size]: [i64; 2],
    ) -> Result<Rounding> {
        let (last, length) = (input.rank() - 1, count * size);
        let (rows, [block, place]) =
            (input.shape[..last].to_vec(), [last, last + 1].map(|at| Var(at as u32)));
        let shape = |own: i64| [&rows[..], &dims(&[own])].concat();
        let cells = match input.shape[last] == length {
            true => input,
            false => node.map(&shape(length), padded(&input, block.into(), length))?,
        };
        let magnitude = padded(&cells, block * size + place, length).apply(Unary::Abs);
        let largest = node.reduce(&shape(count), Reduction::Max, &dims(&[size]), magnitude)?;
        Ok(Rounding { rows, cells, largest, size })
    }

    fn shape(&self, own: &[i64]) -> Vec<Dim> {
        [&self.rows[..], &dims(own)].concat()
    }

    fn in_row(&self, tensor: &Operand, own: &[Affine]) -> Expr {
        tensor.at(&[&axes(0..self.rows.len()), own].concat())
    }

    fn scale(&self, block: Affine) -> Expr {
        self.in_row(&self.largest, &[block]) / 127.0
    }

    /// The factor is bounded, for a block that has only zeros.
    fn steps(&self, block: Affine, place: Affine) -> Expr {
        let factor = (Expr::from(127.0) / self.in_row(&self.largest, std::slice::from_ref(&block)))
            .min(f64::from(f32::MAX));
        (self.in_row(&self.cells, &[block * self.size + place]) * factor).round()
    }
}

/// The floats that the bytes stand for.
pub fn rounded(node: &mut Context<'_, '_>, input: Named, blocks: [i64; 2]) -> Result<Named> {
    let shape = node.shape(input);
    node.compute(&[input], (FLOAT, &shape), |node, given| {
        let (rounding, place) = (
            Rounding::new(node, given[0].clone(), blocks)?,
            Affine::from(Var(shape.len() as u32 - 1)),
        );
        let block = place.floor_div(blocks[1]);
        Ok(rounding.steps(block.clone(), place.modulo(blocks[1])) * rounding.scale(block))
    })
}

impl ByteRows {
    pub fn new(
        node: &mut Context<'_, '_>,
        input: Named,
        [count, size]: [i64; 2],
    ) -> Result<ByteRows> {
        let (chunk, parts) = (Blocks::chunk(size), size / Blocks::chunk(size));
        let [words, totals, scales] =
            node.parts(("QuantizeRows", Vec::new()), &[input], |node| {
                let input = node.input(0)?;
                let rounding = Rounding::new(node, input, [count, size])?;
                let [first, second] =
                    [0, 1].map(|at| Affine::from(Var((rounding.rows.len() + at) as u32)));
                let steps =
                    rounding.steps(first.floor_div(parts), first.modulo(parts) * chunk + &second);
                let steps =
                    node.map(&rounding.shape(&[count * parts, chunk]), steps.cast(Scalar::I32))?;
                let byte = |at: i64| {
                    let cell = rounding.in_row(&steps, &[first.clone(), &second + at * chunk / 4]);
                    cell.combine(Binary::And, 255.0).combine(Binary::ShiftLeft, 8.0 * at as f64)
                };
                let word = byte(0) + byte(1) + byte(2) + byte(3);
                node.output(0, SUM, &rounding.shape(&[count * parts, chunk / 4]), word)?;
                let (shape, cell) = (
                    rounding.shape(&[count * parts]),
                    rounding.in_row(&steps, &[first.clone(), second]),
                );
                let totals = node.reduce(&shape, Reduction::Add, &dims(&[chunk]), cell)?;
                node.output(1, SUM, &shape, totals.cell(shape.len()))?;
                node.output(2, FLOAT, &rounding.shape(&[count]), rounding.scale(first))
            })?;
        Ok(ByteRows { words, totals, scales })
    }
}
