//! The steps that add or remove a stage, and so change formulas.

use super::{Location, Stage, State, invalid};
use crate::ir::{Affine, Binary, Scalar, Var};
use crate::te::{Compute, Definition, Expr, Function, TensorId, interval};
use crate::{Refusal, ceil_div};

fn may_end_in_product(formula: &Expr) -> bool {
    match formula {
        Expr::If(_, sides) => sides.iter().any(may_end_in_product),
        _ => matches!(formula, Expr::Binary(Binary::Mul | Binary::Pow, _)),
    }
}

/// Casts the reads of `id` that are the whole of `formula`, or of one side of its conditions.
fn round_whole_reads(formula: &mut Expr, id: TensorId, element: Scalar) {
    match formula {
        Expr::If(_, sides) => {
            sides.iter_mut().for_each(|side| round_whole_reads(side, id, element))
        }
        Expr::Load(read, _) if *read == id => *formula = formula.clone().cast(element),
        _ => {}
    }
}

impl State {
    pub(super) fn inline(&mut self, name: &str) -> Result<(), Refusal> {
        let (id, _) = (self.intermediate(name)?, self.untouched(name)?);
        if self.dag[id].reduction().is_some() {
            return invalid(format!("{name} is a reduction, which has no formula for one cell"));
        }
        let formula = self.compute(id).body.clone();
        let reads = self.order.iter().flat_map(|reader| self.dag[*reader].reads());
        let is_shared = reads.filter(|(read, _)| *read == id).count() > 1;
        for reader in self.readers(id) {
            let (stage, extents) = (&self.stages[reader.0], self.overlay.limits(&self.dag, reader));
            if stage.caches.iter().any(|cache| cache.tensor == id)
                || stage.prefetches.iter().any(|(tensor, ..)| *tensor == id)
            {
                return invalid(format!("an earlier step packs or prefetches {name}"));
            }
            let element = self.dag[id].element;
            let typed = formula.clone().typed(element, &self.dag);
            let body = &mut self.dag[reader].compute_mut().expect("it is a stage").body;
            // A sum would fuse a product into an FMA, and so see another value than the other readers.
            if is_shared && element.is_float() && may_end_in_product(&formula) {
                round_whole_reads(body, id, element);
            }
            body.rewrite(&mut |part| match part {
                Expr::Load(tensor, index) if *tensor == id => {
                    *part = typed.at(index).map_indices(|index| interval::simplify(index, &extents))
                }
                _ => {}
            });
            body.check_size().map_err(Refusal::Limit)?;
        }
        self.stages[id.0].location = Location::Nowhere;
        self.order.retain(|other| *other != id);
        Ok(())
    }

    /// Adds a stage that computes a part of `id`, just before it.
    pub(super) fn add_before(
        &mut self,
        id: TensorId,
        suffix: &str,
        shape: &[i64],
        compute: Compute,
    ) -> TensorId {
        let name = self.dag.fresh_name(&format!("{}_{suffix}", self.dag[id].name));
        let added = self.dag.add(&name, self.dag[id].element, shape, Definition::Computed(compute));
        let origin = self.stages[id.0].origin;
        self.stages.push(Stage { origin, ..Stage::new(&self.dag, added, Location::Root) });
        self.order.insert(
            self.order.iter().position(|other| *other == id).expect("it is a stage"),
            added,
        );
        added
    }

    /// Puts a new stage before `id`, and gives `id` a new formula that reads it.
    fn precede(
        &mut self,
        id: TensorId,
        suffix: &str,
        shape: &[i64],
        first: Compute,
        second: impl FnOnce(TensorId) -> Compute,
    ) -> TensorId {
        let added = self.add_before(id, suffix, shape, first);
        self.dag[id].definition = Definition::Computed(second(added));
        let Stage { origin, location, .. } = self.stages[id.0];
        let renewed = Stage { origin, ..Stage::new(&self.dag, id, location) };
        self.stages[added.0].domain = std::mem::replace(&mut self.stages[id.0], renewed).domain;
        added
    }

    pub(super) fn cache_write(&mut self, name: &str) -> Result<(), Refusal> {
        let id = self.untouched(name)?;
        let (tensor, compute) = (self.dag[id].clone(), self.compute(id).clone());
        let axes = compute.axes[..tensor.shape.len()].into();
        let extents = self.overlay.extents(&self.dag, id);
        let local = self.precede(id, "local", &tensor.shape, compute, |local| Compute {
            axes,
            reduction: None,
            body: local.at(tensor.identity()),
        });
        self.overlay.set_extents(id, extents[..tensor.shape.len()].into());
        self.overlay.set_extents(local, extents);
        Ok(())
    }

    pub(super) fn rfactor(
        &mut self,
        name: &str,
        axis: &str,
        parts: i64,
        is_outer: bool,
    ) -> Result<(), Refusal> {
        let id = self.untouched(name)?;
        let (tensor, compute) = (self.dag[id].clone(), self.compute(id).clone());
        let (at, rank) = (self.stages[id.0].find(axis)?, tensor.shape.len());
        let Some(kind) = tensor.reduction().filter(|_| at >= rank && parts > 0) else {
            return invalid(format!("'{axis}' is not a loop of a reduction"));
        };
        if !self.stages[id.0].domain.is_empty() {
            return Err(Refusal::unsupported("the reduction is a part of another already"));
        }
        let mut extents = self.overlay.extents(&self.dag, id);
        let whole = extents[at].clone();
        // An index is affine, so of the two factors the inner one is fixed, and the outer may be symbolic.
        let inner = match is_outer {
            true => ceil_div(self.overlay.typical(&whole), parts.min(self.overlay.typical(&whole))),
            false => parts.min(tensor.extents()[at]),
        };
        let outer = whole.ceil_div(inner);
        let [parts, terms] = if is_outer { [outer, inner.into()] } else { [inner.into(), outer] };
        extents[at] = terms;
        extents.insert(rank, parts);
        let typical = extents[..=rank].iter().map(|extent| self.overlay.typical(extent));
        if typical.fold(1, i64::saturating_mul) > crate::te::MAX_CELLS {
            return Err(Refusal::Limit(format!(
                "the partial results are past the limit of {} cells",
                crate::te::MAX_CELLS
            )));
        }
        let (part, term) = (Var(rank as u32), Var(at as u32 + 1));
        let mut point: Vec<Affine> = (0..compute.axes.len())
            .map(|axis| Var((axis + usize::from(axis >= rank)) as u32).into())
            .collect();
        point[at] = if is_outer { part * inner + term } else { term * inner + part };

        let mut axes = compute.axes.clone();
        let mut names = (1..).map(|marks| format!("{axis}{}part", "_".repeat(marks)));
        axes.insert(
            rank,
            names.find(|name| !compute.axes.contains(name)).expect("the names do not end"),
        );
        let widest = Vec::from_iter(extents.iter().map(|extent| self.overlay.widest(extent)));
        let (shape, terms) = widest.split_at(rank + 1);
        let outer_axes = axes[..=rank].into();
        let first =
            Compute { axes, reduction: Some((kind, terms.into())), body: compute.body.at(&point) };
        let second = |partial: TensorId| Compute {
            axes: outer_axes,
            reduction: Some((kind, vec![shape[rank]])),
            body: partial.at((0..=rank as u32).map(Var)),
        };
        let partial = self.precede(id, "partial", shape, first, second);
        self.stages[partial.0].domain.push(Function::in_formula(&whole) - &point[at] - 1);
        self.overlay.set_extents(id, extents[..=rank].into());
        self.overlay.set_extents(partial, extents);
        Ok(())
    }
}
