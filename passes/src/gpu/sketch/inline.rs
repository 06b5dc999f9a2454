//! Chooses the stages to compute in their readers. On a GPU, arithmetic is cheap beside a launch
//! and a trip through memory, so far more is inlined than on a CPU.

use super::Draft;
use super::contraction::Contraction;
use crate::ir::Atom;
use crate::schedule::Step;
use crate::space::{MAX_INLINED_PARTS, evaluations, rereads};
use crate::te::{Expr, TensorId, interval};

/// The most work in a formula that a reader evaluates again and again: for each term of a sum or
/// each block of a product, and for each cell of a row.
const MAX_WORK_IN_A_SUM: f64 = 2.0;
const MAX_WORK_IN_A_ROW: f64 = 32.0;
/// Up to this many evaluations for each cell cost less than another launch.
const MAX_REPEATS: f64 = 2.0;
/// Views of views would otherwise nest their divisions without bound.
const MAX_INDEX_TERMS: usize = 24;

impl Draft<'_> {
    pub(super) fn inline_stages(&mut self) {
        for id in self.state.order.clone() {
            let (step, mut next) =
                (Step::ComputeInline { stage: self.name(id) }, self.state.clone());
            if !self.inlining_pays(id) || next.apply(&step).is_err() {
                continue;
            }
            let is_small = |reader: &TensorId| {
                let body = &next.compute(*reader).body;
                let mut indices = body.reads().into_iter().flat_map(|(_, index)| index);
                body.parts().len() <= MAX_INLINED_PARTS
                    && body.cases() <= 8
                    && indices.all(|index| interval::terms(index) <= MAX_INDEX_TERMS)
            };
            if self.state.readers(id).iter().all(is_small) {
                self.state = next;
                self.line(step.to_string());
            }
        }
    }

    fn inlining_pays(&self, id: TensorId) -> bool {
        let (dag, body) = (&self.state.dag, &self.state.compute(id).body);
        let is_product = |id: TensorId| Contraction::of(&dag[id]).is_some();
        let could_be_epilogue = body
            .reads()
            .into_iter()
            .any(|(read, _)| is_product(read) && self.state.elementwise_reader(read) == Some(id));
        if could_be_epilogue {
            return self.state.elementwise_reader(id).is_some();
        }
        // An index that is divided costs its instructions in every term.
        let divides = body.parts().iter().any(|part| {
            matches!(part, Expr::Load(_, index) if index.iter().flat_map(|it| it.terms()).any(|(atom, _)| matches!(atom, Atom::Floor(..))))
        });
        let work = body.work() + if divides { 1.0 } else { 0.0 };
        self.state.readers(id).into_iter().all(|reader| {
            let mut reads = dag[reader].reads().into_iter();
            let is_repeated = reads.any(|(read, at)| read == id && rereads(&dag[reader], at))
                || evaluations(&dag[reader], id) > MAX_REPEATS * dag[id].cells() as f64;
            match dag[reader].reduction() {
                _ if !is_repeated => true,
                Some(_) => work <= MAX_WORK_IN_A_SUM && body.reads().len() <= 1,
                None => work <= MAX_WORK_IN_A_ROW,
            }
        })
    }
}
