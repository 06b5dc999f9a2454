//! Carries a schedule that was made for typical sizes over to all sizes.
//!
//! The DAG here has each extent at its upper bound, so nothing that holds of it rests on a size.

use super::{Relation, State};
use crate::te::{Function, TensorId};

impl State {
    pub(in crate::schedule) fn at_all_sizes(function: &Function) -> State {
        State { overlay: function.overlay.clone(), ..State::new(&function.widest) }
    }

    /// Whether a loop's extent has a size in it.
    pub(super) fn is_symbolic(&self, id: TensorId, number: usize) -> bool {
        let source = self.stages[id.0].relations.iter().find_map(|relation| match *relation {
            Relation::Split { whole, first, .. } => (first == number).then_some(whole),
            Relation::Fuse { outer, fused, .. } => (fused == number).then_some(outer),
        });
        match source {
            Some(source) => self.is_symbolic(id, source),
            None => self.overlay.is_symbolic(id, number),
        }
    }
}
