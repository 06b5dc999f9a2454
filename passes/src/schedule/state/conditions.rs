//! Takes the conditions on indices out of reductions, so that they bound the loops instead.

use super::State;
use crate::ir::{Affine, Var};
use crate::te::{Guarded, reads_stay_inside};

/// A window this short is unrolled, and its conditions cut the vectors around it.
const MAX_WINDOW: i64 = 16;

/// The conditions that were around a reduction's term.
#[derive(Clone, Debug, Default)]
pub(in crate::schedule) struct Guard {
    pub conditions: Vec<Affine>,
    /// Whether the term can also be computed where they fail, and then be dropped.
    pub may_overrun: bool,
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
            self.stages[id.0].guard = Guard { conditions, may_overrun };
            self.dag[id].compute_mut().expect("it is a stage").body = term;
            has_acted = true;
        }
        has_acted
    }
}
