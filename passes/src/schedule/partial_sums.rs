//! Cuts each long sum into partial sums, whatever the order of its loops.
//!
//! An addition rounds to the last place of the total so far, so the error of a chain grows with its
//! length: a quarter of a million equal terms lose three digits. Short chains that each start from
//! zero make it grow with the logarithm instead.

use super::state::{Axis, Relation};
use super::{Level, Location, Nests, State};
use crate::ceil_div;
use crate::ir::Reduction;
use crate::machine::Machine;
use crate::plan::has_reuse;
use crate::te::{Dag, TensorId};

/// The additions in a chain that is cut. One of up to twice as many is left whole.
const CHAIN: i64 = 128;

/// The same for the innermost chain of a product, whose whole tile pays for each cut.
const TILE_CHAIN: i64 = 256;

/// The tiles of a product with up to this many terms are left as they were tuned, as in any BLAS.
const MAX_PLAIN_DEPTH: i64 = 8192;

/// A sum of a symbolic length is cut as one of this many terms is, unless it is typically longer.
const MAX_FORESEEN: i64 = 1 << 22;

/// A loop is split only into runs of at least this many steps.
const MIN_RUN: i64 = 4;

impl State {
    /// `written` is the DAG before any step, so that inlining has no say in a sum's accuracy.
    /// Returns whether any sum was cut.
    pub(super) fn cut_long_sums(
        &mut self,
        written: &Dag,
        nests: &Nests,
        machine: &Machine,
    ) -> bool {
        for id in self.order.clone() {
            let (tensor, stage) = (&self.dag[id], &self.stages[id.0]);
            let extents = self.overlay.extents(&self.dag, id).into_iter().skip(tensor.shape.len());
            let terms: f64 = extents.map(|extent| self.overlay.typical(&extent) as f64).product();
            let is_product = has_reuse(&written[stage.origin]);
            let is_short_product = is_product && terms <= MAX_PLAIN_DEPTH as f64;
            // A micro-kernel needs its loops as they are, and starts from zero in each call.
            if tensor.reduction() == Some(Reduction::Add)
                && tensor.element.is_float()
                && !is_short_product
                && stage.routine.is_none()
            {
                let nest = nests.get(id).expect("it is a stage");
                // A partial sum would miss the rescaling, so none outlasts a block of a running maximum.
                let block = self.runs_with(id).next().and_then(|(maximum, _)| nests.get(maximum));
                let loops =
                    &nest.loops[block.map_or(0, |it| it.around.len() - nest.around.len())..];
                let first = if is_product { TILE_CHAIN } else { CHAIN };
                let follows_maximum = block.is_some() || stage.running.is_some();
                self.cut(id, loops, machine.lanes(tensor.element), first);
                if follows_maximum && terms > MAX_PLAIN_DEPTH as f64 {
                    let stage = &mut self.stages[id.0];
                    let inner = &stage.order[nest.loops.len() - loops.len()..];
                    let outermost = inner.iter().find(|number| stage.axes[**number].is_reduction);
                    outermost
                        .copied()
                        .inspect(|number| stage.axes[*number].starts_partial_sum = true);
                }
            }
        }
        self.stages.iter().flat_map(|stage| &stage.axes).any(|axis| axis.starts_partial_sum)
    }

    /// Goes from the inside out, and counts the additions to one cell since the last cut. The
    /// first chain is `length` long.
    fn cut(&mut self, id: TensorId, loops: &[Level], lanes: i64, mut length: i64) {
        let (mut chain, mut outermost) = (1_i64, 0);
        let mut fixed_terms = 1_i64;
        for level in loops.iter().rev().filter(|level| level.is_reduction && level.extent > 1) {
            let mut stride = if level.is_vectorized { lanes } else { 1 };
            let mut extent = level.extent;
            if level.is_symbolic() {
                extent = extent.min((MAX_FORESEEN / fixed_terms).max(level.trips.ceil() as i64));
            } else {
                fixed_terms = fixed_terms.saturating_mul(extent);
            }
            let (mut number, mut steps) = (level.number, ceil_div(extent, stride));
            while chain.saturating_mul(steps) > 2 * length {
                let run = length / chain;
                if run >= MIN_RUN {
                    [number, outermost] = self.split_in_use(id, number, run * stride);
                    (steps, stride) = (ceil_div(steps, run), 1);
                }
                self.stages[id.0].axes[outermost].starts_partial_sum = true;
                (chain, length) = (1, CHAIN);
            }
            (chain, outermost) = (chain * steps, number);
        }
    }

    /// Returns the outer part and the inner, which takes over the loop's marks and all that is in it.
    fn split_in_use(&mut self, id: TensorId, whole: usize, factor: i64) -> [usize; 2] {
        let stage = &mut self.stages[id.0];
        let [outer, inner] = [stage.axes.len(), stage.axes.len() + 1];
        let marked = stage.axes[whole].clone();
        stage.axes.extend([Axis { is_reduction: true, ..Axis::default() }, marked]);
        stage.relations.push(Relation::Split { whole, first: outer, factors: vec![factor] });
        let position = stage.order.iter().position(|axis| *axis == whole).expect("it is a loop");
        stage.order.splice(position..=position, [outer, inner]);
        for (_, number, _) in stage.prefetches.iter_mut().filter(|(_, at, _)| *at == whole) {
            *number = inner;
        }
        for stage in &mut self.stages {
            let packed = stage.caches.iter_mut().map(|cache| &mut cache.location);
            (packed.chain([&mut stage.location]))
                .filter(|location| **location == Location::At(id, whole))
                .for_each(|location| *location = Location::At(id, inner));
        }
        [outer, inner]
    }
}
