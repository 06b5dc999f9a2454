//! GridSample.

use anyhow::{Result, bail, ensure};
use hopt_passes::ir::Comparison::{AtMost, Less};
use hopt_passes::ir::Scalar::{F64, I64};
use hopt_passes::ir::{Binary, Reduction, Unary, Var};
use hopt_passes::te::{Expr, axes};

use super::indexing::{flat, lookup, place};
use super::resize::cubic_weight;
use crate::Dim;
use crate::onnx::context::{Context, Operand};

#[derive(Clone, Copy)]
struct Sampler<'a> {
    /// The cells along one axis that a point reads.
    taps: i64,
    padding: &'a str,
    aligns_corners: bool,
}

impl Sampler<'_> {
    /// For each image, tap and point: the place along an axis, or -1 in the padding; and its weight.
    fn along(
        self,
        node: &mut Context<'_, '_>,
        grid: &Operand,
        coordinate: i64,
        size: &Dim,
    ) -> Result<[Operand; 2]> {
        let given = grid.at(&[Var(0).into(), Var(2).into(), coordinate.into()]) + 1.0;
        let (element, last) = (grid.kind.storage().arithmetic(), (size - 1).number(F64));
        let x = match self.aligns_corners {
            true => given / 2.0 * (size - 1).number(element),
            false => (given * size.number(element) - 1.0) / 2.0,
        };
        // Further out nothing changes, and an infinity would leave no fraction.
        let x = if self.padding == "reflection" {
            x.cast(F64)
        } else {
            x.cast(F64).max(-3.0).min(last.clone() + 3.0)
        };
        let x = node.map(&[grid.shape[0].clone(), 1.into(), grid.shape[1].clone()], x)?.cell(3);
        let table = [grid.shape[0].clone(), self.taps.into(), grid.shape[1].clone()];
        let tap = match self.taps {
            1 => x.clone().round(),
            taps => x.clone().apply(Unary::Floor) + (place(1) - (taps / 2 - 1) as f64).cast(F64),
        };
        let weight = match self.taps {
            1 => Expr::from(1.0).cast(F64),
            2 => Expr::from(1.0) - (tap.clone() - x).apply(Unary::Abs),
            _ => cubic_weight(tap.clone() - x, -0.75),
        };
        let inside = |place: Expr| place.cast(I64).min((size - 1).number(I64)).max(0.0);
        let place = match self.padding {
            "zeros" => Expr::from(0.0).select(
                AtMost,
                tap.clone(),
                tap.clone().select(AtMost, last, tap.cast(I64), -1.0),
                -1.0,
            ),
            "border" => inside(tap),
            "reflection" => {
                // There and back, without the ends twice if those are on the mirrors.
                let period = (size * 2 - 2 * i64::from(self.aligns_corners)).number(F64).cast(F64);
                let turn = tap.combine(Binary::Mod, period.clone());
                inside(turn.clone().min(period - turn - f64::from(!self.aligns_corners)))
            }
            other => bail!("there is no padding_mode '{other}'"),
        };
        Ok([node.map(&table, place)?, node.map(&table, weight)?])
    }
}

pub fn grid_sample(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, grid) = (node.input(0)?.require_float()?, node.input(1)?.require_float()?);
    let (rank, count) = (input.rank(), input.rank().saturating_sub(2));
    let fits = count > 0
        && grid.rank() == rank
        && node.same(&grid.shape[0], &input.shape[0])
        && node.same(&grid.shape[rank - 1], count as i64);
    ensure!(fits, "a grid of shape {:?} does not fit {:?}", grid.shape, input.shape);
    let ((leading, sizes), sampled) = (input.shape.split_at(2), &grid.shape[1..rank - 1]);
    ensure!(sizes.iter().all(|size| node.at_most(1, size)), "it has no cells to sample");
    let taps = match node.text("mode", "linear") {
        "nearest" => 1,
        "linear" | "bilinear" => 2,
        "cubic" | "bicubic" => 4,
        other => bail!("there is no mode '{other}'"),
    };
    let sampler = Sampler {
        taps,
        padding: node.text("padding_mode", "zeros"),
        aligns_corners: node.is_set("align_corners"),
    };
    let points: Dim = sampled.iter().product();
    let inputs = [
        node.reshaped(node.named(0)?, &[leading, &[sizes.iter().product()]].concat())?,
        node.reshaped(
            node.named(1)?,
            &[leading[0].clone(), points.clone(), (count as i64).into()],
        )?,
    ];
    let (shape, element) = ([leading, &[points]].concat(), input.kind.storage().arithmetic());
    let result = node.compute(&inputs, (input.kind, &shape), |node, given| {
        let (mut places, mut weight) = (Vec::new(), Expr::from(1.0));
        for (axis, size) in sizes.iter().enumerate() {
            // A point's coordinates go from the last axis to the first.
            let [own, share] = sampler.along(node, &given[1], (count - 1 - axis) as i64, size)?;
            let index = [Var(0), Var(3 + axis as u32), Var(2)].map(Into::into);
            places.push(own.at(&index));
            weight = weight * share.at(&index);
        }
        let term = lookup(&given[0], axes(0..3), 2, flat(places.iter().cloned(), sizes))
            * weight.cast(element);
        let term = places.into_iter().fold(term, |term, place| place.select(Less, 0.0, 0.0, term));
        Ok(node.reduce(&shape, Reduction::Add, &vec![taps.into(); count], term)?.cell(3))
    })?;
    node.reshaped(result, &[leading, sampled].concat()).map(|result| node.give(0, result))
}
