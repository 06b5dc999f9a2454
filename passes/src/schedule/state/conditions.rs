//! Takes the conditions on indices out of reductions, so that they bound the loops instead.

use super::{Location, State};
use crate::ir::{Affine, Var};
use crate::te::{Guarded, Size, TensorId, reads_stay_inside};

/// A window this short is unrolled, and its conditions cut the vectors around it.
const MAX_WINDOW: i64 = 16;

/// The conditions that were around a reduction's term.
#[derive(Clone, Debug, Default)]
pub(in crate::schedule) struct Guard {
    pub conditions: Vec<Affine>,
    /// Whether the term can also be computed where they fail, and then be dropped.
    pub may_overrun: bool,
    /// No term that counts reads a cell at which one of these is under zero.
    pub needed: Vec<Affine>,
}

impl State {
    /// Returns whether any stage had such conditions.
    pub(in crate::schedule) fn bound_by_conditions(&mut self) -> bool {
        let mut has_acted = false;
        for id in self.order.clone() {
            let Some(Guarded { conditions, term }) = Guarded::of(&self.dag, id) else { continue };
            let (rank, extents) = (self.dag[id].shape.len(), self.dag[id].extents());
            let terms = |condition: &Affine| {
                let all = rank..extents.len();
                let used = all.clone().filter(|axis| condition.uses(Var(*axis as u32)));
                let used = used.map(|axis| extents[axis]).max();
                used.unwrap_or(all.map(|axis| extents[axis]).fold(1, i64::saturating_mul))
            };
            if conditions.iter().all(|condition| terms(condition) <= MAX_WINDOW) {
                continue;
            }
            let may_overrun = reads_stay_inside(&self.dag, &self.overlay, id, &term);
            self.stages[id.0].guard = Guard { conditions, may_overrun, needed: Vec::new() };
            self.dag[id].compute_mut().expect("it is a stage").body = term;
            has_acted = true;
        }
        if has_acted {
            self.pass_conditions_on();
        }
        has_acted
    }

    /// A stage in another's loop need not compute what only the terms that do not count would read.
    fn pass_conditions_on(&mut self) {
        for id in self.order.clone().into_iter().rev() {
            let (stage, mut lists) = (&self.stages[id.0], Vec::new());
            if self.is_root(id)
                || stage.running.is_some()
                || self.hosts_any(id)
                || self.looks_up(id)
            {
                continue;
            }
            for reader in self.readers(id) {
                let Guard { conditions, needed, .. } = &self.stages[reader.0].guard;
                for (_, index) in self.dag[reader].reads().iter().filter(|(read, _)| *read == id) {
                    let own = |var: Var| index.iter().position(|it| *it == var.into());
                    let is_foreign = |var: Var| Size::named_by(var).is_none() && own(var).is_none();
                    let known =
                        conditions.iter().chain(needed).filter(|it| !it.mentions(&is_foreign));
                    let moved = |var: Var| own(var).map(|axis| Var(axis as u32).into());
                    lists.push(Vec::from_iter(known.map(|it| it.substitute(&moved))));
                }
            }
            let mut needed = lists.pop().unwrap_or_default();
            needed.retain(|condition| lists.iter().all(|list| list.contains(condition)));
            self.stages[id.0].guard.needed = needed;
        }
    }

    fn hosts_any(&self, id: TensorId) -> bool {
        self.stages
            .iter()
            .any(|stage| matches!(stage.location, Location::At(host, _) if host == id))
    }
}
