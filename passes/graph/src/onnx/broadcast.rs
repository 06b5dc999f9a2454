//! NumPy's broadcasting, on sizes that may be symbolic.
//!
//! Two sizes combine if they are equal, or if one is 1. Code that served both cases would be slow,
//! and so would all after it. So it is made only for axes of inputs that the model does not call
//! equal. Any others are required to be.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::axes;

use super::context::{Context, Operand};
use crate::sizes::{Dim, MAX_SIZE};

fn may_differ(a: &Dim, b: &Dim) -> bool {
    let may_be_one = |size: &Dim| size.axis().is_some() && size.range()[0] <= 1;
    let is_free = match [a, b].map(Dim::axis) {
        [Some(a), Some(b)] => a.name.is_empty() || a.name != b.name,
        _ => a.fixed().or(b.fixed()).is_some(),
    };
    is_free && (may_be_one(a) || may_be_one(b))
}

impl Context<'_, '_> {
    /// What two sizes that may differ come to.
    fn either(&self, a: &Dim, b: &Dim) -> Dim {
        let result = match a.fixed().or(b.fixed()) {
            Some(size) => size.into(),
            None => a.max(b).min(a.min(b) * MAX_SIZE),
        };
        let fits = |size: &Dim| -(size - &result).abs().min((size - 1).abs());
        let [first, second] = [a, b].map(Dim::by_inputs);
        let message =
            format!("{first} and {second} must be equal, or one must be 1, {}", self.purpose());
        self.importer.graph.sizes.demand(&[fits(a), fits(b)], message);
        result
    }

    fn combine(&self, shapes: &[&[Dim]], may_stretch: bool) -> Result<Vec<Dim>> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let mut result = vec![Dim::from(1); rank];
        // For each axis, the sizes that it has combined so far.
        let mut sources = vec![Vec::new(); rank];
        for shape in shapes {
            let axes = result.iter_mut().zip(&mut sources).rev();
            for ((all, sources), own) in axes.zip(shape.iter().rev()) {
                let (a, b) = (all.resolved(), own.resolved());
                let is_free = may_stretch
                    && a.fixed().and(b.fixed()).is_none()
                    && sources.iter().any(|source| may_differ(source, &b));
                let is_repeated = sources.contains(&b);
                sources.extend((b != 1).then(|| b.clone()));
                *all = match () {
                    () if a == 1 => b,
                    () if b == 1 || a == b || is_repeated => a,
                    () if is_free => self.either(&a, &b),
                    () if self.same(&a, &b) => a.resolved(),
                    () if b.fixed().is_none() && self.same(&b, 1) => a,
                    () => {
                        ensure!(
                            a.fixed().is_none() && self.same(&a, 1),
                            "the shapes {shapes:?} do not broadcast"
                        );
                        b
                    }
                };
            }
        }
        Ok(result)
    }

    /// The shape to which all of `shapes` broadcast, where only a size that is always 1 is stretched.
    pub fn common_shape(&self, shapes: &[&[Dim]]) -> Result<Vec<Dim>> {
        self.combine(shapes, false)
    }

    /// Whether `shape` broadcasts to `target`, in the same way.
    pub fn stretches_to(&self, shape: &[Dim], target: &[Dim]) -> bool {
        let mut pairs = shape.iter().rev().zip(target.iter().rev());
        shape.len() <= target.len()
            && pairs.all(|(own, all)| own.resolved() == 1 || self.same(own, all))
    }

    /// The shape to which the operands and `also` broadcast. Each operand can then be read in that.
    pub fn broadcast(&mut self, operands: &mut [Operand], also: &[Dim]) -> Result<Vec<Dim>> {
        let shapes = operands.iter().map(|operand| &operand.shape[..]);
        let shape =
            self.combine(&Vec::from_iter(shapes.chain((!also.is_empty()).then_some(also))), true)?;
        for operand in operands {
            for (axis, size) in shape[shape.len() - operand.rank()..].iter().enumerate() {
                let (own, mut wider) = (operand.shape[axis].clone(), operand.shape.clone());
                if own == 1 || own.resolved() == size.resolved() {
                    continue;
                }
                let mut index = axes(0..wider.len());
                let (cell, is_inside) =
                    (operand.at(&index), Affine::from(own - 1) - Var(axis as u32));
                (index[axis], wider[axis]) = (Affine::default(), size.clone());
                let formula = cell.where_inside(vec![is_inside], operand.at(&index));
                *operand = Operand { kind: operand.kind, ..self.map(&wider, formula)? };
            }
        }
        Ok(shape)
    }
}
