//! Lays out an operand in shared memory.
//!
//! The copy is a matrix. One side counts the iterations of the reduction's loops that move the
//! operand, and the other those of the other loops. It follows the loops and not the tensor, so a
//! convolution's input arrives as the matrix of a product, whatever its strides and its padding.

use super::stage::Stage;
use super::{Emitter, Span, digits, joined, product, replaced};
use crate::gpu;
use crate::gpu::{Binding, Share};
use crate::ir::{Access, Affine, BufferId, Scalar, Storage, Var};
use crate::schedule::Level;
use crate::te::{Dag, Expr, TensorId};
use crate::{Refusal, ceil_div};

/// The cells of a row that a warp loads for the tensor cores at once.
const FRAGMENT_ROW: i64 = 8;

pub struct Operand {
    /// The part of the stage's formula that it holds, and the tensor that stands for that.
    pub formula: Expr,
    pub stand_in: TensorId,
    /// Elsewhere it holds zeros.
    pub guards: Vec<Affine>,
    /// The loop at which it is fetched, and how many iterations of that it has room for.
    pub place: Var,
    pub copies: i64,
    /// Neighbouring threads fetch neighbours along the second side.
    pub sides: [Vec<Span>; 2],
    pub vector: i64,
    pub buffer: BufferId,
    pub is_depth_contiguous: bool,
    is_transposed: bool,
    panel: Option<i64>,
}

impl Operand {
    /// The copy that serves an iteration of its loop.
    pub fn copy_for(&self, iteration: &Affine) -> Affine {
        iteration.modulo(self.copies)
    }

    pub fn cell(&self, iteration: &Affine, mut position: [Affine; 2]) -> Access {
        if self.is_transposed {
            position.reverse();
        }
        let (copy, [row, column]) = (self.copy_for(iteration), position);
        let index = match self.panel {
            Some(width) => vec![copy, column.floor_div(width), row, column.modulo(width)],
            None => vec![copy, row, column],
        };
        Access::new(self.buffer, index)
    }

    /// The cell for the current iteration of all the stage's loops.
    pub fn read(&self) -> Access {
        self.cell(&self.place.into(), self.sides.each_ref().map(|side| joined(side)))
    }

    pub fn moves_with(&self, level: &Level) -> bool {
        self.sides.iter().flatten().any(|span| span.var == level.var)
    }
}

/// A formula that is one cell of a tensor where some conditions hold, and zero elsewhere.
pub struct Copy<'a> {
    pub tensor: TensorId,
    pub index: &'a [Affine],
    pub conditions: Vec<Affine>,
}

fn is_zero(formula: &Expr) -> bool {
    match formula {
        Expr::Cast(_, inner) => is_zero(inner),
        _ => *formula == Expr::from(0.0),
    }
}

pub fn as_copy<'a>(formula: &'a Expr, dag: &Dag) -> Option<Copy<'a>> {
    match formula {
        Expr::Load(tensor, index) => Some(Copy { tensor: *tensor, index, conditions: Vec::new() }),
        Expr::Cast(target, inner) => as_copy(inner, dag).filter(|copy| {
            let own = dag[copy.tensor].element;
            [own, own.arithmetic()].contains(target)
        }),
        Expr::If(conditions, sides) if is_zero(&sides[1]) => {
            let mut copy = as_copy(&sides[0], dag)?;
            copy.conditions.extend_from_slice(conditions);
            Some(copy)
        }
        _ => None,
    }
}

/// The narrowest type that holds the formula's values.
fn element_of(formula: &Expr, dag: &Dag) -> Scalar {
    match (as_copy(formula, dag), formula) {
        (Some(copy), _) => dag[copy.tensor].element,
        (_, Expr::Cast(target, _)) => *target,
        _ => formula.element(dag).expect("it reads a tensor"),
    }
}

/// The axes that a formula depends on, in order.
fn axes_of(formula: &Expr) -> Vec<Var> {
    let mut axes = Vec::new();
    formula.clone().rewrite(&mut |part| {
        part.indices_mut().iter().for_each(|index| index.collect_vars(&mut axes))
    });
    axes.sort();
    axes
}

/// Whether a formula reads `tensor`, and depends on no more axes than one such read. It may not
/// hold an operand that is `taken` already.
fn is_operand(formula: &Expr, tensor: TensorId, taken: &[TensorId]) -> bool {
    let spans_it = |part: &&Expr| {
        matches!(part, Expr::Load(read, _) | Expr::Lookup { tensor: read, .. } if *read == tensor)
            && axes_of(part) == axes_of(formula)
    };
    formula.parts().iter().any(spans_it)
        && formula.reads().iter().all(|(read, _)| !taken.contains(read))
}

/// The first of the largest parts that are operands. A condition around one may be all that keeps
/// its reads inside their tensors, so those are not entered.
fn next_operand<'a>(
    formula: &'a mut Expr,
    tensor: TensorId,
    taken: &[TensorId],
) -> Option<&'a mut Expr> {
    if is_operand(formula, tensor, taken) {
        return Some(formula);
    }
    if let Expr::If(..) = formula {
        return None;
    }
    formula.operands_mut().iter_mut().find_map(|part| next_operand(part, tensor, taken))
}

impl Stage<'_> {
    /// The position of the innermost loop at which something is fetched.
    pub fn last_fetch(&self) -> Option<usize> {
        let fetches = |level: &Level| self.operands.iter().any(|each| each.place == level.var);
        self.loops.iter().rposition(fetches)
    }
}

impl Emitter<'_> {
    /// Gives the stage an operand for each part of its formula that reads the tensor.
    pub(super) fn share(&mut self, stage: &mut Stage<'_>, share: &Share) -> Result<(), Refusal> {
        let (name, known) = (&share.tensor, stage.operands.len());
        let position = stage.loops.iter().position(|level| self.name(level) == share.axis);
        let position = position.ok_or_else(|| {
            Refusal::Invalid(format!("an instruction replaces the loop that {name} is shared at"))
        })?;
        let tensor = stage.dag.named(name).expect("the stage has read it");
        loop {
            let stand_in = TensorId(stage.dag.tensors.len());
            let taken = Vec::from_iter(stage.operands.iter().map(|operand| operand.stand_in));
            let Some(part) = next_operand(&mut stage.formula, tensor, &taken) else { break };
            let formula = std::mem::replace(part, Expr::Load(stand_in, Vec::new()));
            let reads = formula.reads();
            if let Some((read, _)) = reads.iter().find(|(read, _)| !self.is_global(*read)) {
                return Err(Refusal::Invalid(format!(
                    "{} is computed in this kernel, and only global memory is fetched",
                    stage.dag[*read].name
                )));
            }
            let element = element_of(&formula, &stage.dag);
            stage.dag.input(name, element, &[]);
            let operand = self.lay_out(stage, share, position, formula, stand_in);
            stage.operands.push(operand);
        }
        if stage.operands.len() == known {
            return Err(Refusal::Invalid(format!(
                "{name} is part of an operand that is shared already, or is read under a condition on other axes"
            )));
        }
        Ok(())
    }

    fn is_global(&self, tensor: TensorId) -> bool {
        let buffer = self.buffers.get(&tensor);
        buffer.is_some_and(|id| self.kernel.buffer(*id).storage == Storage::Argument)
    }

    fn lay_out(
        &mut self,
        stage: &Stage<'_>,
        share: &Share,
        position: usize,
        formula: Expr,
        stand_in: TensorId,
    ) -> Operand {
        let (point, extents) = (&stage.nest.point, stage.tensor.extents());
        let axes = Vec::from_iter(axes_of(&formula).into_iter().map(|var| var.0 as usize));
        let outside = stage.nest.around.len() + position;
        let varies = |(at, level): &(usize, &Level)| {
            self.binding(level).map_or(*at > outside, |binding| binding != Binding::Block)
        };
        let chain = stage.nest.around.iter().chain(stage.all_loops()).enumerate();
        let (moving, idle): (Vec<&Level>, Vec<&Level>) = (chain.filter(varies))
            .map(|(_, level)| level)
            .partition(|level| axes.iter().any(|axis| point[*axis].uses(level.var)));

        let mut guards = stage.constraints.clone();
        guards.retain(|constraint| !idle.iter().any(|level| constraint.uses(level.var)));
        let inside = axes.iter().flat_map(|axis| {
            [point[*axis].clone(), Affine::from(extents[*axis] - 1) - &point[*axis]]
        });
        guards.extend(self.ranges.open(&Vec::from_iter(inside)));

        let reads = formula.reads();
        let (read, index) = (reads.iter().find(|(read, _)| stage.dag[*read].name == share.tensor))
            .expect("it is an operand");
        let address = gpu::offset(index, &stage.dag[*read].shape)
            .substitute(&|axis| Some(point[axis.0 as usize].clone()));
        let [mut others, mut depth] = [false, true].map(|is_depth| {
            let is_own =
                |level: &&&Level| (level.stage == stage.id && level.is_reduction) == is_depth;
            let mut side = Vec::from_iter(moving.iter().filter(is_own).map(|it| Span::of(it)));
            // An instruction's tile must be a rectangle of the matrix.
            let is_serial =
                |span: &Span| stage.tile.as_ref().is_none_or(|it| !it.replaces(span.var));
            side.sort_by_key(|span| (!is_serial(span), -distance(&address, &[*span], 1)));
            side
        });
        let spread = |side: &[Span]| match product(side).min(FRAGMENT_ROW) - 1 {
            0 => i64::MAX,
            steps => distance(&address, side, steps) / steps,
        };
        let fetches_along_depth = spread(&depth) < spread(&others);
        if !fetches_along_depth {
            std::mem::swap(&mut others, &mut depth);
        }
        let sides = [others, depth];

        let place = &stage.loops[position];
        let wanted = self.mapping.of(stage.id).pipelines.get(&share.axis);
        let is_serial = self.binding(place).is_none();
        let copies = wanted.filter(|_| is_serial).map_or(1, |copies| place.extent.min(*copies));
        let [mut rows, mut columns] = sides.each_ref().map(|side| product(side).min(1 << 24));
        if share.is_transposed {
            std::mem::swap(&mut rows, &mut columns);
        }
        let (pitch, tile) = (columns + share.pad.min(1 << 24), stage.tile.as_ref());
        let panel = tile.and_then(|tile| tile.instruction.panel);
        let shape = match (panel, tile) {
            (Some(width), _) => vec![copies, ceil_div(columns, width), rows, width],
            (_, Some(_)) => vec![copies, rows, ceil_div(pitch, FRAGMENT_ROW) * FRAGMENT_ROW],
            _ => vec![copies, rows, pitch],
        };
        let name = format!("the shared copy of {}", share.tensor);
        let buffer = self.add(&name, stage.dag[stand_in].element, &shape, Storage::Shared);
        self.panelled.extend(panel.map(|_| buffer));
        Operand {
            formula,
            stand_in,
            guards,
            place: place.var,
            copies,
            vector: crate::ir::gcd(share.vector, product(&sides[1])),
            sides,
            buffer,
            is_depth_contiguous: fetches_along_depth != share.is_transposed,
            is_transposed: share.is_transposed,
            panel,
        }
    }
}

/// How far `address` moves from the first iteration of some loops to the one of this number.
fn distance(address: &Affine, loops: &[Span], number: i64) -> i64 {
    let moved = replaced(address, &digits(loops, &number.into(), number + 1));
    (moved.evaluate(&|_| 0) - address.evaluate(&|_| 0)).abs()
}
