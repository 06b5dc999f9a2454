//! The part of a tensor that a stage computes in one iteration of another's loop.

use super::{Length, Level, Nest, Nests, Span};
use crate::Refusal;
use crate::ir::{Affine, Var};
use crate::schedule::State;
use crate::schedule::state::{Running, read_too_soon};
use crate::te::{TensorId, interval};

impl Nests {
    /// Cuts each of `spans` down to the host's block. Returns the region that is kept from block to
    /// block, which is the host's.
    pub(super) fn follow(
        &self,
        state: &State,
        id: TensorId,
        running: &Running,
        around: &[Level],
        spans: &mut [Span],
    ) -> Result<Vec<Span>, Refusal> {
        let (host, detail) = self.nests[running.host.0].as_ref().expect("it comes later");
        let mut kept = spans[..state.dag[id].shape.len()].to_vec();
        if !host.around.is_empty() {
            // That refuses the readers outside the loop in which the host stands.
            self.narrow(state, id, &host.around, &mut [])?;
        }
        let (outside, inside) = host.loops.split_at(around.len() - host.around.len());
        for (own, axis) in running.axes.iter().enumerate() {
            let Some(axis) = *axis else { continue };
            if let Some(span) = kept.get_mut(own) {
                let (most, size) = (host.extents[axis], detail.sizes[axis].clone());
                let mean = span.length.mean.min(most as f64);
                *span =
                    Span { corner: host.corner[axis].clone(), length: Length { most, size, mean } };
                spans[own] = span.clone();
            }
            let point = &host.point[axis];
            let steps = outside.iter().filter_map(|level| point.coefficient(level.var));
            if let Some(block) = steps.filter(|step| *step > 0).min() {
                let corner = inside.iter().fold(point.clone(), |it, level| it.with(level.var, 0));
                let mean = spans[own].length.mean;
                let length = Length::fixed(block, mean / (mean / block as f64).ceil().max(1.0));
                spans[own] = Span { corner, length };
            }
        }
        Ok(kept)
    }

    /// Cuts each of `spans` down to what one iteration of the loops `around` reads.
    pub(super) fn narrow(
        &self,
        state: &State,
        id: TensorId,
        around: &[Level],
        spans: &mut [Span],
    ) -> Result<(), Refusal> {
        let mut reads = Vec::new();
        for reader in state.readers(id) {
            let nest = self.get(reader).expect("readers come later");
            if !nest
                .chain()
                .any(|level| Some(level.var) == around.last().map(|innermost| innermost.var))
            {
                return Err(read_too_soon(
                    &state.dag,
                    id,
                    &format!("{}, outside that loop,", state.dag[reader].name),
                ));
            }
            reads.extend(
                nest.body
                    .reads()
                    .into_iter()
                    .filter(|(read, _)| *read == id)
                    .map(|(_, index)| (nest, index)),
            );
        }
        let is_size = |var: Var| (var.0 as usize) < state.overlay.sizes.len();
        let is_inner = |var: Var| !is_size(var) && !around.iter().any(|level| level.var == var);
        for (axis, span) in spans.iter_mut().enumerate() {
            let (nest, first) = (reads[0].0, &reads[0].1[axis]);
            let base = first.filter(|atom| !atom.mentions(&is_inner));
            let offsets = reads.iter().map(|(nest, index)| (nest, &index[axis] - &base));
            let grows = |(nest, offset): (&&Nest, Affine)| {
                offset.mentions(&is_size)
                    || nest.chain().any(|level| level.is_symbolic() && offset.uses(level.var))
            };
            // The box would have to be as long as the bounds allow, where the axis is just long enough.
            if span.length.is_symbolic() && offsets.clone().any(grows) {
                continue;
            }
            let ranges = offsets.map(|(_, offset)| interval::range(&offset, &self.extents));
            let (least, most) =
                ranges.fold((i64::MAX, i64::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)));
            let extent = most - least + 1;
            if extent < span.length.most {
                let moving =
                    nest.chain().filter(|level| is_inner(level.var) && first.uses(level.var));
                let share: f64 = moving.map(|level| level.trips / level.extent as f64).product();
                *span = Span {
                    corner: base + least,
                    length: Length::fixed(extent, extent as f64 * share),
                };
            }
        }
        Ok(())
    }
}
