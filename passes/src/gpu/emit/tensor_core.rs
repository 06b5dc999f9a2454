//! Replaces a stage's three innermost loops by an instruction of the tensor cores.

use std::collections::HashMap;

use super::operand::Operand;
use super::stage::{Stage, Sums};
use super::{Emitter, Span, joined, repeat, replaced};
use crate::Refusal;
use crate::gpu::Instruction;
use crate::ir::{
    Access, Affine, Block, IntrinsicKind, Lanes, MatrixUnit, Multiply, Scalar, Tile, Var,
    substitute,
};
use crate::schedule::Level;

pub struct TensorTile {
    pub instruction: &'static Instruction,
    /// The depth, the rows and the columns, each as long as the instruction's.
    pub loops: [Level; 3],
    /// The loops over the sums that one thread holds.
    pub cells: [Span; 3],
    /// The row and the column of such a sum.
    places: HashMap<Var, Affine>,
}

impl TensorTile {
    pub fn replaces(&self, var: Var) -> bool {
        self.loops.iter().any(|level| level.var == var)
    }

    /// Makes statements about a row and a column ones about a thread's sums.
    pub fn place(&self, block: &mut Block) {
        substitute(block, &|var| self.places.get(&var).cloned());
    }
}

impl Stage<'_> {
    /// Whether its instruction runs beside the thread that started it.
    pub fn is_asynchronous(&self) -> bool {
        self.tile.as_ref().is_some_and(|tile| tile.instruction.unit == MatrixUnit::WarpGroup)
    }

    /// Sums may be neither stored nor moved while such an instruction is writing them. So each has
    /// a register, and the code is straight from the last fetch on.
    pub fn pin_sums(&mut self) {
        let first = self.loops.iter().position(|level| level.is_reduction && level.extent > 1);
        let last_fetch = self.last_fetch();
        for (at, level) in self.loops.iter_mut().enumerate().skip(first.unwrap_or(usize::MAX)) {
            if !level.is_reduction || last_fetch.is_some_and(|fetch| at > fetch) {
                level.unroll = level.extent;
            }
        }
    }
}

impl Emitter<'_> {
    /// Moves the loops that `tensorize` names to the stage's tile. Each bound thread becomes as
    /// many as run the instruction together.
    pub(super) fn take_tile(&mut self, stage: &mut Stage<'_>) -> Result<(), Refusal> {
        let Some((depth, instruction)) = &self.mapping.of(stage.id).instruction else {
            return Ok(());
        };
        let (name, count) = (instruction.name, stage.loops.len());
        if !instruction.can_run_on(self.gpu) {
            return Err(Refusal::Unsupported(format!("{} has no {name}", self.gpu.name())));
        }
        let innermost = <[Level; 3]>::try_from(stage.loops.split_off(count.saturating_sub(3)));
        let is_product = |loops: &[Level; 3]| {
            self.name(&loops[0]) == depth
                && loops.each_ref().map(|level| level.is_reduction) == [true, false, false]
                && loops.iter().all(|level| self.binding(level).is_none())
        };
        let alone = !self.is_in_thread(stage.nest) && !self.hosts_any(stage.id);
        let Some(mut loops) = innermost.ok().filter(|loops| alone && is_product(loops)) else {
            return Err(Refusal::unsupported(
                "the loop must hold two more and nothing else, over the rows and the columns of a product, in a stage that has its own threads",
            ));
        };
        let widths = instruction.columns;
        let columns = widths.iter().find(|width| **width >= loops[2].extent).or(widths.last());
        let sizes = [Instruction::DEPTH, instruction.rows, *columns.expect("it has a width")];
        for (level, size) in loops.iter_mut().zip(sizes) {
            if level.extent > size {
                return Err(Refusal::Invalid(format!(
                    "'{}' has {} iterations, and {name} takes at most {size}",
                    self.name(level),
                    level.extent
                )));
            }
            stage
                .constraints
                .extend((level.extent < size).then(|| level.var * -1 + level.extent - 1));
            level.extent = size;
            self.ranges.set(level.var, size);
        }

        // Four lanes in a row hold two neighbours each, of rows that are eight apart.
        let [warp, quad, lane] = [sizes[1] / 16, 8, 4].map(|extent| self.span(extent));
        let [group, half, pair] = [sizes[2] / 8, 2, 2].map(|extent| self.span(extent).unrolled());
        stage.team.extend([warp, quad, lane]);
        let places = HashMap::from([
            (loops[1].var, self.ranges.simplify(&joined(&[warp, half, quad]))),
            (loops[2].var, joined(&[group, lane, pair])),
        ]);
        let cells = [group, half, pair.vectorized()];
        stage.tile = Some(TensorTile { instruction, loops, cells, places });
        Ok(())
    }

    fn hosts_any(&self, id: crate::te::TensorId) -> bool {
        let mut around = self.stages.iter().flat_map(|other| &self.nest(*other).around);
        around.any(|level| level.stage == id)
    }

    /// `update` adds one term to one sum.
    pub(super) fn multiply(
        &self,
        stage: &Stage<'_>,
        tile: &TensorTile,
        sums: &Sums,
        mut update: Block,
    ) -> Result<Block, Refusal> {
        let ([depth, row, column], name) = (&tile.loops, tile.instruction.name);
        let along = |own: &Level, other: &Level| {
            stage.operands.iter().find(|operand| {
                operand.moves_with(depth) && operand.moves_with(own) && !operand.moves_with(other)
            })
        };
        let is_product = stage.is_shared_product() && stage.term_guards().is_empty();
        let Some((left, right)) = along(row, column).zip(along(column, row)).filter(|_| is_product)
        else {
            let mut own = stage.nest.loops.iter().filter(|level| tile.replaces(level.var));
            if let Some(level) = own.find(|level| is_product && level.extent == 1) {
                return Err(Refusal::Invalid(format!(
                    "'{}' has one iteration, and {name} needs at least two",
                    self.name(level)
                )));
            }
            return Err(Refusal::Invalid(format!(
                "{name} needs a sum of products of two shared operands: one that moves with the depth and the rows, and one with the depth and the columns"
            )));
        };
        let types = [left, right].map(|operand| self.kernel.buffer(operand.buffer).element);
        if types[0] != types[1]
            || !Instruction::OPERANDS.contains(&types[0])
            || stage.tensor.element != Scalar::F32
        {
            return Err(Refusal::Invalid(format!(
                "{name} multiplies two f16 or two bf16, but these are {} and {}",
                types[0], types[1]
            )));
        }

        // Each eighth of a warp names the rows of one quarter of a tile.
        let thread = Affine::from(self.thread.var);
        let [low, high] = [8, 16].map(|lanes| thread.floor_div(lanes).modulo(2) * 8);
        let named = |operand: &Operand, own: &Level, [across, deep]: [&Affine; 2]| {
            let mut offsets = [across.clone(), deep.clone()];
            let within = &mut offsets[usize::from(!operand.is_depth_contiguous)];
            *within = &*within + thread.modulo(8);
            if tile.instruction.unit == MatrixUnit::WarpGroup {
                offsets = Default::default();
            }
            let (values, mut cell) =
                ([own.var, depth.var].into_iter().zip(offsets), operand.read());
            let values = HashMap::from_iter(values);
            cell.index.iter_mut().for_each(|index| *index = replaced(index, &values));
            let shape = self.kernel.buffer(operand.buffer).static_shape().unwrap_or_default();
            let panel_cells = shape[2..].iter().product();
            Tile { cell, is_depth_contiguous: operand.is_depth_contiguous, panel_cells }
        };
        let mut first = sums.cell.index.clone();
        let rank = first.len();
        first[rank - 3..].fill(Affine::default());
        let lanes = Lanes { axis: rank - 1, width: column.extent / 2, active: Vec::new() };
        let multiply = Multiply {
            unit: tile.instruction.unit,
            sums: Access { buffer: sums.cell.buffer, index: first, lanes: Some(lanes) },
            tiles: [named(left, row, [&low, &high]), named(right, column, [&high, &low])],
        };
        tile.place(&mut update);
        let plain = |span: Span| Span { marks: Default::default(), ..span };
        let meaning = repeat(&[Span::of(depth)].map(plain), repeat(&tile.cells.map(plain), update));
        Ok(vec![IntrinsicKind::Multiply(multiply).meaning(meaning)])
    }

    /// Lets the multiplications in `body` run until its end, if the stage's instruction can.
    pub(super) fn overlap(&self, stage: &Stage<'_>, sums: Option<&Sums>, body: Block) -> Block {
        match sums.filter(|_| stage.is_asynchronous()) {
            Some(sums) => vec![IntrinsicKind::Overlap { sums: sums.cell.buffer }.meaning(body)],
            None => body,
        }
    }
}
