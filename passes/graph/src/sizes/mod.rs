//! Sizes that each call decides.
//!
//! A [`Dim`] is a sum of symbols with whole factors. A symbol is an axis of an input, or a product,
//! quotient, minimum or maximum of earlier ones. Equal terms get one symbol, so sizes that are equal
//! by arithmetic compare equal.
//!
//! What an operator needs of its sizes, and cannot prove, becomes a [`Requirement`]. A call checks
//! those in order before it does anything else, so from then on the compiler takes them as facts.

mod bounds;
mod dim;
mod learn;
mod spell;
mod table;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::MAX_CELLS;

pub use dim::{Dim, dims, fixed, has_no_cells};
pub use table::{Axis, Symbol};

use table::Table;

/// The longest that an axis can be. It fits an `i32`, to which exporters cast sizes.
pub const MAX_SIZE: i64 = MAX_CELLS - 1;

/// In a formula, the variables from this one on are symbols, and those before it are axes.
const FIRST_SYMBOL: u32 = 64;

/// The stand-ins of symbolic extents start here; see [`Dim::as_extent`].
const FIRST_STAND_IN: i64 = (1 << 32) + 1;

pub fn is_symbol(var: Var) -> bool {
    var.0 >= FIRST_SYMBOL
}

/// Whether an extent in a node's DAG stands for a symbolic size.
pub fn is_stand_in(extent: i64) -> bool {
    extent >= FIRST_STAND_IN
}

/// A call goes on only if each of `conditions` is at least zero.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub conditions: Vec<Dim>,
    pub message: String,
}

/// The symbols of one model. Its clones share them.
#[derive(Clone, Default)]
pub struct Sizes(Arc<Mutex<Table>>);

/// All that was known at one time.
pub struct Snapshot(Table);

impl Sizes {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `sum` is in this model's symbols.
    pub fn dim(&self, sum: Affine) -> Dim {
        Dim::new(sum, Some(self))
    }

    /// An axis of an input. It is the same symbol each time that it is asked for.
    pub fn axis(&self, axis: Axis, [least, most]: [i64; 2], typical: i64) -> Dim {
        let var = self.table().given(Symbol::Axis(axis), [least, most], typical);
        self.dim(var.into())
    }

    /// The room that the caller gives a port along the axis on which it grows, or 0.
    pub fn capacity(&self, port: usize, name: &str) -> Dim {
        let symbol = Symbol::Capacity { port, name: name.into() };
        let var = self.table().given(symbol, [0, MAX_SIZE], 0);
        self.dim(var.into())
    }

    pub fn symbol(&self, var: Var) -> Symbol {
        self.table().entry(var).symbol.clone()
    }

    /// The size that an extent of a node's DAG is, or stands for.
    pub fn of_extent(&self, extent: i64) -> Dim {
        if !is_stand_in(extent) {
            return extent.into();
        }
        let sum = self.table().extents[((extent - FIRST_STAND_IN) / 2) as usize].clone();
        self.dim(sum)
    }

    pub fn of_extents(&self, extents: &[i64]) -> Vec<Dim> {
        extents.iter().map(|extent| self.of_extent(*extent)).collect()
    }

    /// It grows whenever something is learned that may simplify a size.
    pub fn version(&self) -> usize {
        self.table().version
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.table().clone())
    }

    /// Forgets all since the snapshot. No size that was made since may be used again.
    pub fn restore(&self, snapshot: Snapshot) {
        *self.table() = snapshot.0;
    }

    /// Has each call check that `low <= high`, unless that is certain. False if it cannot be.
    pub fn require_at_most(&self, low: &Dim, high: &Dim, purpose: &str) -> bool {
        self.table().require_at_most(low.affine(), high.affine(), purpose)
    }

    /// The same for `a == b`.
    pub fn require_equal(&self, a: &Dim, b: &Dim, purpose: &str) -> bool {
        self.table().require_equal(a.affine(), b.affine(), purpose)
    }

    /// Has each call check that all of `conditions` are at least zero, and learns nothing from that.
    pub fn demand(&self, conditions: &[Dim], message: String) {
        self.table().record(conditions.iter().map(|it| it.affine().clone()).collect(), message);
    }

    /// In the order in which they have to be checked.
    pub fn requirements(&self) -> Vec<Requirement> {
        let all = self.table().requirements.clone();
        let requirement = |(conditions, message): (Vec<Affine>, String)| Requirement {
            conditions: conditions.into_iter().map(|sum| self.dim(sum)).collect(),
            message,
        };
        all.into_iter().map(requirement).collect()
    }
}

impl std::fmt::Debug for Sizes {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Sizes").finish_non_exhaustive()
    }
}
