//! Finds two products and the row-wise stages between them, by their reads alone.

use std::collections::{BTreeSet, HashMap};

use crate::ir::{Affine, Reduction, Var};
use crate::plan::moves;
use crate::schedule::State;
use crate::te::TensorId;

/// For each axis of a stage's result, the axis of the last stage that it is, if any.
type Labels = Vec<Option<usize>>;

/// Stages that each compute a row from the same row of those before.
#[derive(Clone)]
pub struct Chain {
    pub first: TensorId,
    pub second: TensorId,
    pub(super) last: TensorId,
    /// All stages but the last, in order.
    pub(super) members: Vec<TensorId>,
    labels: HashMap<TensorId, Labels>,
    /// The axes of the last stage that all have.
    pub(super) shared: BTreeSet<usize>,
    /// The one of those along which the products reuse their other operands.
    pub(super) rows: Option<usize>,
}

/// Of each stage that only leads to `last`. An axis has a label if all reads agree on it.
fn labels(state: &State, last: TensorId) -> HashMap<TensorId, Labels> {
    let dag = &state.dag;
    let mut all = HashMap::from([(last, Labels::from_iter((0..dag[last].shape.len()).map(Some)))]);
    for &id in state.order.iter().rev().filter(|id| !dag[**id].is_output && **id != last) {
        let of_reader = |reader: &TensorId| {
            let theirs = all.get(reader)?;
            let reads = dag[*reader].reads().into_iter().filter(|(read, _)| *read == id);
            Some(Vec::from_iter(reads.map(|(_, index)| {
                let label = |index: &Affine| {
                    (0..theirs.len()).find(|axis| *index == Var(*axis as u32).into())
                };
                Labels::from_iter(index.iter().map(|index| theirs[label(index)?]))
            })))
        };
        let Some(reads) = state.readers(id).iter().map(of_reader).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let agree =
            |a: Labels, b: Labels| a.iter().zip(b).map(|(a, b)| a.filter(|_| *a == b)).collect();
        all.extend(reads.into_iter().flatten().reduce(agree).map(|own| (id, own)));
    }
    all
}

/// A float sum along one axis, of two different reads that both move along it.
fn is_product(state: &State, id: TensorId) -> bool {
    let (tensor, rank) = (&state.dag[id], state.dag[id].shape.len());
    let reads = tensor.reads();
    tensor.reduction() == Some(Reduction::Add)
        && tensor.element.is_float()
        && tensor.extents().len() == rank + 1
        && reads.len() == 2
        && reads[0] != reads[1]
        && reads.iter().all(|(_, index)| moves(index, rank))
}

impl Chain {
    pub(super) fn of(state: &State, second: TensorId) -> Option<Chain> {
        let (dag, mut last) = (&state.dag, second);
        is_product(state, second).then_some(())?;
        while let ([reader], false) = (&state.readers(last)[..], dag[last].is_output)
            && dag[*reader].reduction().is_none()
            && dag[*reader].cells() == dag[last].cells()
        {
            last = *reader;
        }
        let labels = labels(state, last);
        let of = |id: &TensorId| {
            labels.get(id).map(|own| BTreeSet::from_iter(own.iter().flatten().copied()))
        };
        let before = state.order.iter().copied().take_while(|id| *id != second);
        let first = before.filter(|id| labels.contains_key(id) && is_product(state, *id)).last()?;
        let shared = of(&first)?;
        let has_rows = |id: &TensorId| of(id).is_some_and(|own| own.is_superset(&shared));
        let mut members = vec![first];
        for id in state.order.iter().filter(|id| **id != last || last == second) {
            let follows = dag[*id].reads().iter().any(|(read, _)| members.contains(read));
            (!follows || has_rows(id)).then_some(())?;
            members.extend(follows.then_some(*id));
        }
        let reduces =
            |id: &TensorId| dag[*id].reduction().is_some() && ![first, second].contains(id);
        let is_alone =
            |id: &TensorId| state.readers(*id).iter().all(|it| *it == last || members.contains(it));
        let reads_once =
            dag[second].reads().iter().filter(|(read, _)| members.contains(read)).count() == 1;
        let is_chain = members.contains(&second)
            && reads_once
            && members.iter().any(reduces)
            && members.iter().filter(|id| **id != last).all(is_alone);
        let mut chain = Chain { first, second, last, members, labels, shared, rows: None };
        let is_reused = |label: &usize| {
            [first, second].iter().all(|id| {
                let axis = chain.axis(*id, *label);
                dag[*id].reads().iter().any(|(_, index)| !moves(index, axis))
            })
        };
        is_chain.then_some(())?;
        chain.rows =
            chain.shared.iter().copied().filter(is_reused).max_by_key(|it| dag[last].shape[*it]);
        [first, second].iter().all(|id| chain.columns(state, *id).is_some()).then_some(chain)
    }

    pub(super) fn axis(&self, id: TensorId, label: usize) -> usize {
        self.labels[&id].iter().position(|it| *it == Some(label)).expect("all members have it")
    }

    /// The axes of a stage, those of its reduction too, that lie within one row.
    pub(super) fn within_row(&self, state: &State, id: TensorId) -> Vec<usize> {
        let is_shared = |axis: &usize| {
            self.labels[&id]
                .get(*axis)
                .copied()
                .flatten()
                .is_some_and(|it| self.shared.contains(&it))
        };
        (0..state.dag[id].extents().len()).filter(|axis| !is_shared(axis)).collect()
    }

    /// The axis of a product's result that its other operand has.
    pub(super) fn columns(&self, state: &State, id: TensorId) -> Option<usize> {
        let (tensor, mut axes) = (&state.dag[id], self.within_row(state, id));
        axes.pop();
        let long = Vec::from_iter(axes.iter().copied().filter(|axis| tensor.shape[*axis] > 1));
        if long.len() > 1 { None } else { long.last().or(axes.last()).copied() }
    }

    /// The first product's axis of rows.
    pub fn row_axis(&self) -> Option<usize> {
        self.rows.map(|label| self.axis(self.first, label))
    }
}
