//! Computes scans in linear time: in one pass on a CPU, and block by block on a GPU.

use super::{Location, Stage, State};
use crate::ir::{Affine, Reduction, Var};
use crate::te::{Compute, Definition, Expr, Scan, TensorId};

/// A scan of fewer cells is not worth waking threads for.
const MIN_SHARED_CELLS: i64 = 1 << 15;

/// The most terms of its own that a cell takes on a GPU.
const BLOCK: i64 = 16;

/// A shorter scan is not worth the two launches that blocks add.
const MIN_BLOCKED: i64 = 4 * BLOCK;

/// Each cell is the one before it along `axis`, combined with the stage's formula.
#[derive(Clone, Copy, Debug)]
pub(in crate::schedule) struct Sweep {
    pub kind: Reduction,
    pub axis: usize,
    pub is_reversed: bool,
}

impl State {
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

    /// Makes each cell of a long scan take the terms of its own block, and one result for all the
    /// blocks before it. That is a scan of their totals. No cell then waits for its neighbour.
    pub(crate) fn with_scans_in_blocks(mut self) -> State {
        let mut pending = self.order.clone();
        while let Some(id) = pending.pop() {
            let scan = Scan::of(&self.dag, id);
            let long = scan.filter(|scan| self.dag[id].shape[scan.axis] > MIN_BLOCKED);
            pending.extend(long.map(|scan| self.cut_into_blocks(id, &scan)));
        }
        self
    }

    /// Returns the scan of the totals.
    fn cut_into_blocks(&mut self, id: TensorId, scan: &Scan) -> TensorId {
        let (tensor, axis) = (self.dag[id].clone(), scan.axis);
        let kind = tensor.reduction().expect("a scan is a reduction");
        let identity = Expr::Constant(kind.identity(tensor.element));
        let (own, k) = (Var(axis as u32), Var(tensor.shape.len() as u32));
        let last = tensor.shape[axis] - 1;
        let moved =
            |to: Affine| Vec::from_iter(tensor.identity().iter().map(|it| it.with(own, &to)));
        // This takes a cell to its place in the order of the scan, and back.
        let ordered = |at: Affine| if scan.is_reversed { -at + last } else { at };
        let step = |place: Affine| scan.step.at(&moved(ordered(place)));
        let compute = |terms: i64, body| Compute {
            axes: tensor.compute().expect("a scan is computed").axes.clone(),
            reduction: Some((kind, vec![terms])),
            body,
        };
        let (blocks, mut shape) = (last / BLOCK, tensor.shape.clone());
        shape[axis] = blocks;
        let totals = self.add_before(id, "totals", &shape, compute(BLOCK, step(own * BLOCK + k)));
        shape[axis] = blocks + 1;
        let earlier = totals.at(moved(k.into())).where_inside(vec![own - k - 1], identity.clone());
        let before = self.add_before(id, "before", &shape, compute(blocks, earlier));

        let place = ordered(own.into());
        let (block, term) = (place.floor_div(BLOCK), place.floor_div(BLOCK) * BLOCK + k);
        let others = before.at(moved(block)).where_inside(vec![k - BLOCK], identity);
        let body = step(term.clone()).where_inside(vec![place - term], others);
        self.dag[id].definition = Definition::Computed(compute(BLOCK + 1, body));
        before
    }
}
