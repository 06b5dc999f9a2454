//! The price of a stage's innermost loops.

use super::{Operand, Stage};
use crate::ceil_div;
use crate::ir::Affine;
use crate::plan::prices::{MAX_SHORT_SUM, NO_SLACK, TileStep};
use crate::primitives::SEGMENT_BYTES;
use crate::schedule::Level;
use crate::space::register_tiles::pieces;

/// A vector that is transposed in registers, in loads: two of its own, and two shuffles.
const TURNED: f64 = 4.0;

impl Stage<'_> {
    /// The cycles for each point with all operands in L1, and the features of the register tile.
    pub(super) fn arithmetic(&self, operands: &[Operand], result: &Operand) -> (f64, [f64; 10]) {
        let (tensor, machine, own) = (&self.state.dag[self.id], self.machine, &self.nest.loops);
        let lanes = machine.lanes(tensor.element.arithmetic());
        let start = self.nest.tile_start(lanes);
        let tile: Vec<&Level> = own
            .iter()
            .enumerate()
            .filter(|(at, level)| level.extent > 1 && (*at >= start || level.is_vectorized))
            .map(|(_, level)| level)
            .collect();
        let outside: Vec<&Level> = own[..start].iter().filter(|level| level.extent > 1).collect();
        let run = &outside
            [outside.iter().rposition(|level| !level.is_reduction).map_or(0, |at| at + 1)..];
        let vector = tile.iter().copied().find(|level| level.is_vectorized);
        let is_long = |level: &Level| outside.iter().any(|other| other.var == level.var);
        let steps = |level: &&Level| {
            if level.is_vectorized { (level.trips / lanes as f64).ceil() } else { level.trips }
        };
        let (length, inner) =
            (run.iter().map(steps).product::<f64>(), outside.last().map_or(1.0, steps));
        let unroll = outside.last().map_or(1, |level| level.unroll) as f64;

        let pieces = pieces(tile.iter().map(|level| {
            let axis =
                self.nest.point.iter().position(|index| index.coefficient(level.var) == Some(1));
            match axis.map(|axis| tensor.extents()[axis]) {
                _ if is_long(level) => (lanes, level.extent),
                size => (level.extent, size.unwrap_or(level.extent)),
            }
        }));
        let count = |piece: &[i64], counts: &dyn Fn(&Level) -> bool| {
            let each = |(level, side): (&&Level, &i64)| {
                if !counts(level) {
                    1
                } else if level.is_vectorized {
                    ceil_div(*side, lanes)
                } else {
                    *side
                }
            };
            tile.iter().zip(piece).map(each).product::<i64>() as f64
        };
        let is_turned = |operand: &Operand| {
            let is_row = |level: &&Level| {
                operand.runs_along(level) && level.extent * operand.bytes >= SEGMENT_BYTES
            };
            tensor.reduction().is_none() && tile.iter().any(is_row)
        };
        let price = |operand: &Operand| match vector.filter(|level| operand.uses(level)) {
            Some(level)
                if !operand.is_packed && !operand.runs_along(level) && is_turned(operand) =>
            {
                TURNED
            }
            Some(level) if !operand.is_packed && !operand.runs_along(level) => 1.5 * lanes as f64,
            Some(level) if !operand.is_packed && operand.straddles(level, lanes) => {
                1.0 + 1.5 * lanes as f64 * operand.bytes as f64 / 64.0
            }
            _ => 1.0,
        };
        let (work, has_sum) = (self.nest.body.work().max(1.0), tensor.reduction().is_some());
        let mut features = [0.0; 10];
        let (mut cycles, mut cells) = (0.0, 0.0);
        for (piece, times) in pieces.iter().rev() {
            let (vectors, sums) =
                (count(piece, &|_| true), count(piece, &|level| !level.is_reduction));
            let each: Vec<f64> =
                operands.iter().map(|operand| count(piece, &|level| operand.uses(level))).collect();
            let is_masked = tile
                .iter()
                .zip(piece)
                .any(|(level, side)| level.is_vectorized && side % lanes != 0 && *side > 1);
            let masks = f64::from(is_masked && !machine.isa.has_mask_registers());
            let loads = operands
                .iter()
                .zip(&each)
                .map(|(operand, count)| count * price(operand))
                .sum::<f64>()
                + masks;
            let held =
                each.iter().copied().filter(|count| *count < sums).reduce(f64::min).unwrap_or(1.0);
            // Unrolled steps of a window load the same cells, which LLVM then keeps in registers.
            let slides = |index: &Affine| {
                let moves = |level: &&Level| index.uses(level.var);
                unroll > 1.0 && outside.last().is_some_and(moves) && tile.iter().any(moves)
            };
            let kept =
                operands.iter().zip(&each).filter(|(operand, _)| operand.index.iter().any(slides));
            let held = held + kept.map(|(_, count)| count).sum::<f64>();
            let spills = if run.is_empty() {
                0.0
            } else {
                (sums + held + 1.0 + masks - machine.isa.registers() as f64).max(0.0)
            };
            let chains = sums
                * ((machine.fma_latency * machine.fma_ports) as f64 / sums)
                    .floor()
                    .clamp(1.0, unroll);
            let is_short = run.is_empty() || length <= MAX_SHORT_SUM as f64;
            let chained = if is_short { 0.0 } else { NO_SLACK * vectors / chains };
            let busy = TileStep { arithmetic: work * vectors, loads, chained }.cycles(machine);
            let folding =
                if vector.is_some_and(|level| level.is_reduction) { lanes as f64 } else { 0.0 };
            let stores = sums * (price(result) * if has_sum { 1.5 } else { 0.5 } + folding)
                + 3.0 * masks * sums.sqrt();
            let entry = if run.is_empty() { stores } else { (stores + 12.0) / length };
            let remainder = if inner % unroll == 0.0 { 0.0 } else { 1.0 };
            cycles += times * (busy + 0.1 / unroll + spills + entry + (1.5 + remainder) / inner);
            cells += times * piece.iter().product::<i64>() as f64;
            features = [
                sums,
                loads,
                held,
                spills,
                masks,
                length,
                inner,
                unroll,
                pieces.len() as f64,
                piece.last().map_or(1.0, |side| *side as f64),
            ];
        }
        // Code takes time to compile, and room in the instruction caches.
        let code = 1.0 + 2e-5 * pieces.len() as f64 * features[0] * unroll;
        // In a very long block, LLVM's scheduler sometimes hoists loads until it has to spill.
        let risk =
            if features[0] * unroll > 4.0 * machine.isa.registers() as f64 { 1.03 } else { 1.0 };
        (code * risk * cycles / cells, features)
    }
}
