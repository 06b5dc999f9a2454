//! Takes the conditions on indices out of reductions, so that they bound the loops instead.

use super::{Location, Stage, State};
use crate::ir::{Affine, Reduction, Var};
use crate::te::{Guarded, Scan, TensorId, reads_stay_inside};

/// A window this short is unrolled, and its conditions cut the vectors around it.
const MAX_WINDOW: i64 = 16;

/// A scan of fewer cells is not worth waking threads for.
const MIN_SHARED_CELLS: i64 = 1 << 15;

/// The conditions that were around a reduction's term.
#[derive(Clone, Debug, Default)]
pub(in crate::schedule) struct Guard {
    pub conditions: Vec<Affine>,
    /// Whether the term can also be computed where they fail, and then be dropped.
    pub may_overrun: bool,
}

/// Each cell is the one before it along `axis`, combined with the stage's formula.
#[derive(Clone, Copy, Debug)]
pub(in crate::schedule) struct Sweep {
    pub kind: Reduction,
    pub axis: usize,
    pub is_reversed: bool,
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

    /// Gives each scan one pass over its cells, in place of the loops that the schedule has for it.
    pub(in crate::schedule) fn sweep_scans(&mut self) {
        for id in self.order.clone() {
            let scan = Scan::at_all_sizes(&self.dag, &self.overlay, id);
            if let Some(scan) = scan.filter(|_| self.stages[id.0].domain.is_empty()) {
                self.take_to_root(id);
                self.sweep(id, &scan);
            }
        }
    }

    /// A scan is computed whole, so what it reads cannot stay in its loops or in its readers'.
    fn take_to_root(&mut self, scan: TensorId) {
        let mut is_before = vec![false; self.stages.len()];
        is_before[scan.0] = true;
        for id in self.order.iter().rev() {
            if is_before[id.0] {
                self.dag[*id].reads().iter().for_each(|(read, _)| is_before[read.0] = true);
            }
        }
        let is_left = |location: Location| matches!(location, Location::At(host, _) if host == scan || !is_before[host.0]);
        for (stage, _) in
            self.stages.iter_mut().zip(&is_before).filter(|(_, is_before)| **is_before)
        {
            if is_left(stage.location) {
                stage.location = Location::Root;
            }
            stage.retain_caches(|cache| !is_left(cache.location));
        }
    }

    fn sweep(&mut self, id: TensorId, scan: &Scan) {
        let Scan { axis, is_reversed, .. } = *scan;
        let kind = self.dag[id].reduction().expect("a scan is a reduction");
        let shape = self.overlay.shape(&self.dag, id);
        let typical = Vec::from_iter(shape.iter().map(|extent| self.overlay.typical(extent)));
        self.dag[id] = scan.steps(&self.dag[id]);
        self.overlay.set_extents(id, shape);
        let mut stage = Stage::new(&self.dag, id, Location::Root);
        stage.origin = self.stages[id.0].origin;
        stage.sweep = Some(Sweep { kind, axis, is_reversed });
        if let Some(last) = (axis + 1..typical.len()).rfind(|inner| self.dag[id].shape[*inner] > 1)
        {
            stage.axes[last].is_vectorized = true;
        }
        let is_large = typical.iter().copied().fold(1, i64::saturating_mul) >= MIN_SHARED_CELLS;
        if let Some(first) = (0..axis).find(|outer| is_large && typical[*outer] > 1) {
            stage.axes[first].is_parallel = true;
        }
        self.stages[id.0] = stage;
    }
}
