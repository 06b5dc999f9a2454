//! The exact sums of products of bytes that have zero points.
//!
//! The bytes are multiplied as they are, so that they stay narrow and an instruction can take several.
//! What the zero points would have changed follows from the sums of rows and of columns.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Cell, Reduction, Scalar, Var};
use hopt_passes::machine::instruction::Instruction;
use hopt_passes::te::{Expr, axes};

use super::quantized::{BYTE, SUM, Sharing, centre, check_stored, widened};
use super::{products, windows};
use crate::onnx::context::{Context, Operand};
use crate::onnx::importer::Named;
use crate::{Dim, Kind};

const SIGNED: Kind = Kind::Plain(Scalar::I8);
const CENTRED: Kind = Kind::Plain(Scalar::I16);

#[derive(Clone, Copy)]
pub struct Factor {
    pub cells: Named,
    pub zero: Option<Named>,
}

impl Factor {
    /// Of the node's inputs with these numbers.
    pub fn given(node: &Context<'_, '_>, [at, zero]: [usize; 2]) -> Result<Factor> {
        let cells = node.named(at)?;
        check_stored(cells.kind, 1)?;
        Ok(Factor { cells, zero: node.given_like(zero, cells.kind)? })
    }

    fn inputs(self) -> Vec<Named> {
        [self.cells].into_iter().chain(self.zero).collect()
    }

    /// The same numbers without a zero point, where that is known to be 0, or 128 under constant bytes.
    fn simplest(self, node: &mut Context<'_, '_>, sharing: Sharing) -> Result<Factor> {
        let Some(zero) = self.zero else { return Ok(self) };
        let shape = node.shape(self.cells);
        sharing.index(node, &node.shape(zero), &shape)?;
        let is_all = |wanted: i64| {
            node.peek(zero).is_some_and(|it| it.into_integers().iter().all(|it| *it == wanted))
        };
        if is_all(0) {
            return Ok(Factor { zero: None, ..self });
        }
        if self.cells.kind != BYTE || !is_all(-128) || node.data(self.cells).is_none() {
            return Ok(self);
        }
        let moved =
            |_: &mut Context<'_, '_>, given: &[Operand]| Ok(given[0].cell(shape.len()) + -128.0);
        Ok(Factor { cells: node.compute(&[self.cells], (SIGNED, &shape), moved)?, zero: None })
    }

    /// Its numbers less the zero point, in 16 bits.
    fn centred(self, node: &mut Context<'_, '_>, sharing: Sharing) -> Result<Named> {
        let shape = node.shape(self.cells);
        match self.zero {
            None => Ok(self.cells),
            Some(_) => node.compute(&self.inputs(), (CENTRED, &shape), |node, given| {
                centre(node, given, sharing)
            }),
        }
    }

    /// The sums of its numbers along some axes, which stay with one cell each.
    fn totals(self, node: &mut Context<'_, '_>, summed: std::ops::Range<usize>) -> Result<Named> {
        let whole = node.shape(self.cells);
        let (rank, mut shape, mut index) = (whole.len(), whole.clone(), axes(0..whole.len()));
        for (axis, var) in summed.clone().zip(rank as u32..) {
            (shape[axis], index[axis]) = (1.into(), Var(var).into());
        }
        node.compute(&[self.cells], (SUM, &shape), |node, given| {
            let term = widened(given[0].at(&index), given[0].kind);
            Ok(node.reduce(&shape, Reduction::Add, &whole[summed], term)?.cell(rank))
        })
    }
}

/// As MatMul. A zero point may be one for each row of the first factor, or column of the second.
pub fn matmul(node: &mut Context<'_, '_>, factors: [Factor; 2]) -> Result<Named> {
    let sharing = [Sharing::Matrix(1), Sharing::Matrix(2)];
    let mut factors =
        [factors[0].simplest(node, sharing[0])?, factors[1].simplest(node, sharing[1])?];
    let shapes = factors.map(|factor| node.shape(factor.cells));
    if shapes.iter().any(|shape| shape.len() < 2) {
        for (factor, sharing) in factors.iter_mut().zip(sharing) {
            *factor = Factor { cells: factor.centred(node, sharing)?, zero: None };
        }
    }
    // Each zero point comes with the sums of the other factor.
    let mut corrections = [None; 2];
    for side in 0..2 {
        if let Some(zero) = factors[side].zero {
            let axis = shapes[1 - side].len() + side - 2;
            corrections[side] = Some([zero, factors[1 - side].totals(node, axis..axis + 1)?]);
        }
    }
    node.part((node.operator(), Vec::new()), &[], |node| {
        let [a, b] = factors.map(|factor| node.operand(factor.cells));
        let sums = products::sums(node, [&a, &b], |x, y| widened(x, a.kind) * widened(y, b.kind))?;
        let (rank, mut zeros) = (sums.rank(), Vec::new());
        let mut formula = sums.cell(rank);
        for (side, [zero, totals]) in (0..2).filter_map(|side| Some((side, corrections[side]?))) {
            let (zero, totals) = (node.operand(zero), node.operand(totals));
            let index = sharing[side].index(node, &zero.shape, &shapes[side])?;
            // Its index is in the factor's axes, which are the last of the result's.
            let own = zero.at(&index).at(&axes(rank - shapes[side].len()..rank));
            zeros.push(widened(own, zero.kind));
            formula = formula - zeros[zeros.len() - 1].clone() * totals.cell(rank);
        }
        if let [first, second] = &zeros[..] {
            let depth = Expr::Index(Affine::from(&a.shape[a.rank() - 1])).cast(Scalar::I32);
            formula = formula + first.clone() * second.clone() * depth;
        }
        node.output(0, SUM, &sums.shape, formula)
    })
}

/// Whether the CPU multiplies bytes faster than numbers of 16 bits.
fn prefers_bytes(node: &Context<'_, '_>) -> bool {
    let best = node.cpu().and_then(|isa| Instruction::best(isa, [Cell::U8, Cell::I8], None));
    best.is_some_and(|fit| fit.dot().terms() == 4)
}

/// An instruction takes neighbouring channels. Those that fill no blocks, as a photograph's three, are
/// brought side by side and made a multiple of four. This is how many there are then.
fn interleaved_channels(node: &Context<'_, '_>, image: Named, weights: Named) -> Option<i64> {
    let (own, block) =
        (node.shape(weights)[1].fixed()?, node.cpu()?.vector_bytes() / Scalar::I32.bytes());
    let is_one_group =
        node.integer("group", 1) == 1 && node.shape(image).get(1) == Some(&own.into());
    // An error should show the shapes that the model has.
    let fits = node.shape(image).len() == node.shape(weights).len() && node.shape(weights)[0] != 0;
    (is_one_group && fits && own % block != 0).then(|| (own + 3) / 4 * 4)
}

/// As Conv, with this node's attributes. The weights may have a zero point for each filter.
pub fn conv(
    node: &mut Context<'_, '_>,
    [image, weights]: [Factor; 2],
    bias: Option<Named>,
) -> Result<Named> {
    let (image, of_filters) = (image.simplest(node, Sharing::All)?, Sharing::Axis(0, None));
    let weights = weights.simplest(node, of_filters)?.centred(node, of_filters)?;
    let (in_bytes, rank) =
        (prefers_bytes(node) && weights.kind != CENTRED, node.shape(weights).len());
    ensure!(rank > 2, "its weights must have a window, but are {:?}", node.shape(weights));
    let totals = match image.zero.filter(|_| in_bytes) {
        Some(_) => Some(Factor { cells: weights, zero: None }.totals(node, 1..rank)?),
        None => None,
    };
    let (channels, mut weights) = (interleaved_channels(node, image.cells, weights), weights);
    if let Some(channels) = channels {
        let mut shape = node.shape(weights);
        let is_inside =
            Affine::from(std::mem::replace(&mut shape[1], channels.into()) - 1) - Var(1);
        weights = node.compute(&[weights], (weights.kind, &shape), |_, given| {
            Ok(given[0].cell(rank).where_inside(vec![is_inside], 0.0))
        })?;
    }
    node.part((node.operator(), node.node.attributes.clone()), &[], |node| {
        let (input, weights) = (node.operand(image.cells), node.operand(weights));
        let zero = image.zero.map(|zero| node.operand(zero));
        let zero = zero.map(|zero| zero.id.at(vec![Affine::default(); zero.rank()]));
        let wide_zero = zero.clone().map(|zero| widened(zero, input.kind));
        // What pads the image is its zero point.
        let copied = |cell: Expr| match &wide_zero {
            _ if in_bytes => cell,
            Some(zero) => (widened(cell, input.kind) - zero.clone()).cast(Scalar::I16),
            None => widened(cell, input.kind).cast(Scalar::I16),
        };
        let (kind, filling) = if in_bytes { (input.kind, zero) } else { (CENTRED, None) };
        let padding =
            windows::Padding { copied: &copied, filling: filling.unwrap_or(0.0.into()), channels };
        let term = |x, w| widened(x, kind) * widened(w, weights.kind);
        let sums = windows::convolve(node, [&input, &weights], &padding, term)?;
        let mut formula = sums.cell(rank);
        if let Some((zero, totals)) = wide_zero.clone().zip(totals) {
            let index = [axes(1..2), vec![Affine::default(); rank - 1]].concat();
            formula = formula - zero * node.operand(totals).at(&index);
        }
        let bias = bias.map(|bias| node.operand(bias));
        let formula = windows::with_bias(node, formula, bias, &sums.shape)?;
        node.output(0, SUM, &sums.shape, formula)
    })
}

/// Whether no sum of so many products of bytes, less their zero points, can pass an `i32`.
pub fn cannot_wrap(extents: &[Dim]) -> bool {
    extents.iter().product::<Dim>().range()[1] <= i64::from(i32::MAX) / (255 * 255)
}
