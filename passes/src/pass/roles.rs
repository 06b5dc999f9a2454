//! Finds the blocks, the register tile and the reduction in loops that a user wrote, and marks them as
//! `-hopt` marks its own. Marks only steer the passes, so a wrong guess costs speed and nothing else.
//!
//! It works outward from each sum. The depth is the loop that stays on one cell of the result. The
//! short loops beside it are the register tile, the next two step from tile to tile, and the rest
//! from block to block.

use std::cmp::Reverse;

use super::schedule::demote_long_register_loops;
use super::{loops_around, loops_with};
use crate::analysis::Facts;
use crate::ceil_div;
use crate::ir::{Access, Kernel, Loop, Op, Role, Scalar, Stmt, Var, loops, visit};
use crate::machine::Machine;
use crate::plan::ENOUGH_STEPS;

/// A reduction this short, inside a longer one, is a window or a step that was unrolled by hand.
const MAX_WINDOW: i64 = 8;

/// The registers that a tile needs for its operands, at the least.
const OPERAND_REGISTERS: i64 = 2;

/// A user's own roles are left as they are.
pub fn mark(kernel: &mut Kernel, machine: &Machine) {
    if !kernel.loops_where(|each| each.marks.role.is_some()).is_empty() {
        return;
    }
    let mut sums =
        Vec::from_iter(loops(&kernel.body).into_iter().filter_map(|it| Sum::in_loop(kernel, it)));
    sums.sort_by_key(|sum| Reverse(sum.nest.len()));
    let mut marked = Vec::new();
    for sum in &sums {
        if kernel.get(sum.nest[sum.depth]).marks.role.is_none() {
            sum.mark_outward(kernel, machine);
            marked.push(sum);
        }
    }
    // What is left in a tile sums into it, clears it or finishes it.
    let is_in_tile = |each: &Loop| {
        let around = loops_around(kernel, each.var);
        each.marks.role.is_none() && around.iter().any(|it| it.is(Role::Depth) || it.is(Role::Tile))
    };
    for var in kernel.loops_where(is_in_tile) {
        kernel.get_mut(var).marks.role = Some(Role::Register);
    }
    demote_long_register_loops(kernel);
    let has_vector_marks = !kernel.loops_where(|each| each.marks.vectorize).is_empty();
    for sum in marked {
        if let Some(side) = sum.vector_side(kernel, machine).filter(|_| !has_vector_marks) {
            kernel.get_mut(side).marks.vectorize = true;
        }
        sum.mark_unrolling(kernel, machine);
    }
}

fn trips(kernel: &Kernel, var: Var) -> Option<i64> {
    Facts::around(kernel, var).max_trips(kernel.get(var))
}

struct Sum {
    /// The loops around it, from the outside in.
    nest: Vec<Var>,
    /// The position of the depth loop among them.
    depth: usize,
    /// Where it ends, if that is in one cell.
    cell: Option<Access>,
    /// The reductions that lie in `nest`.
    reductions: Vec<Var>,
    element: Scalar,
}

impl Sum {
    /// The first that stands directly in `innermost`.
    fn in_loop(kernel: &Kernel, innermost: &Loop) -> Option<Sum> {
        let mut nest = loops_around(kernel, innermost.var);
        nest.push(innermost);
        let (cell, element) = match (accumulated(&innermost.body), innermost.carried.first()) {
            (Some(cell), _) => (Some(cell), kernel.buffer(cell.buffer).element),
            (None, carried) => {
                let place = kernel.place(innermost.var);
                let later = &kernel.block(&place)[place.position..];
                (later.iter().find_map(Stmt::written), carried?.result.ty.element)
            }
        };
        let reduces = |each: &&&Loop| {
            !each.carried.is_empty() || cell.is_some_and(|cell| !cell.uses(each.var))
        };
        let reductions = Vec::from_iter(nest.iter().filter(reduces).map(|each| each.var));
        let is_long = |var: &&Var| trips(kernel, **var).is_none_or(|trips| trips > MAX_WINDOW);
        let nest = Vec::from_iter(nest.iter().map(|each| each.var));
        let position = |var: &Var| nest.iter().position(|other| other == var);
        // A long reduction further out than a long side of the result steps from block to block.
        let last = position(reductions.last()?)?;
        let long = nest[..=last].iter().rfind(is_long).filter(|var| reductions.contains(var));
        let depth = long.and_then(position).unwrap_or(last);
        Some(Sum { nest, depth, cell: cell.cloned(), reductions, element })
    }

    fn mark_outward(&self, kernel: &mut Kernel, machine: &Machine) {
        let mut outward = self.nest[..self.depth].iter().rev().copied().peekable();
        let mut roles = vec![(self.nest[self.depth], Role::Depth)];
        let reduces = |var: &Var| self.reductions.contains(var);
        let is_alone = |var: &Var| {
            loops(&kernel.get(*var).body).iter().all(|inner| self.nest.contains(&inner.var))
        };
        while let Some(var) = outward.next_if(|var| reduces(var) && is_alone(var)) {
            roles.push((var, Role::Depth));
        }
        let mut sides = self.nest[self.depth + 1..].to_vec();
        sides.retain(|var| !reduces(var));
        let room = machine.isa.registers() - OPERAND_REGISTERS;
        let fits = |sides: &[Var]| {
            let counts =
                sides.iter().filter_map(|side| self.vectors(kernel, machine, sides, *side));
            sides.len() <= 2 && counts.min().is_some_and(|count| count <= room)
        };
        while let Some(var) = outward
            .next_if(|var| !reduces(var) && is_alone(var) && fits(&[&sides[..], &[*var]].concat()))
        {
            sides.push(var);
            roles.push((var, Role::Register));
        }
        if self.is_tiled(kernel) {
            for _ in 0..2 {
                roles.extend(outward.next_if(|var| !reduces(var)).map(|var| (var, Role::Tile)));
            }
            roles.extend(outward.map(|var| (var, Role::Block)));
        }
        for (var, role) in roles {
            kernel.get_mut(var).marks.role.get_or_insert(role);
        }
    }

    /// Whether two of its loops move along one axis in steps of different lengths.
    fn is_tiled(&self, kernel: &Kernel) -> bool {
        let mut indices = Vec::from_iter(self.cell.iter().flat_map(|cell| &cell.index));
        visit(&kernel.get(self.nest[self.depth]).body, &mut |stmt| {
            indices.extend(stmt.access().iter().flat_map(|access| &access.index));
        });
        indices.into_iter().any(|index| {
            let steps = self.nest.iter().filter_map(|var| index.coefficient(*var)).map(i64::abs);
            let steps = Vec::from_iter(steps.filter(|step| *step > 0));
            steps.iter().any(|step| *step != steps[0])
        })
    }

    /// The registers that a tile with these sides takes, with vectors along one of them.
    fn vectors(
        &self,
        kernel: &Kernel,
        machine: &Machine,
        sides: &[Var],
        along: Var,
    ) -> Option<i64> {
        sides.iter().try_fold(1_i64, |count, side| {
            let lanes = if *side == along { machine.lanes(self.element) } else { 1 };
            count.checked_mul(ceil_div(trips(kernel, *side)?, lanes))
        })
    }

    fn sides(&self, kernel: &Kernel) -> Vec<Var> {
        let mut sides = loops_with(kernel, Role::Register);
        sides.retain(|var| self.nest.contains(var) && !self.reductions.contains(var));
        sides
    }

    /// The side that takes the fewest vectors and, of equals, the one along the result's rows.
    fn vector_side(&self, kernel: &Kernel, machine: &Machine) -> Option<Var> {
        let (sides, cell) = (self.sides(kernel), self.cell.as_ref()?);
        let is_tile = |var: &Var| sides.contains(var) || self.reductions.contains(var);
        if !self.nest[self.depth..].iter().all(is_tile) {
            return None;
        }
        // Without tiles nothing is packed, and the operands decide.
        let is_packed = self.is_tiled(kernel);
        let rank = |side: &Var| {
            let is_strided =
                !kernel.buffer(cell.buffer).is_contiguous_along(cell.axis_stepped_by(*side)?);
            let is_useful = trips(kernel, *side)? > 1 && is_packed;
            is_useful.then_some((self.vectors(kernel, machine, &sides, *side)?, is_strided, *side))
        };
        sides.iter().filter_map(rank).min().map(|(.., side)| side)
    }

    /// As the planner does: enough steps to hide the loop, and to split a small tile's sums.
    fn mark_unrolling(&self, kernel: &mut Kernel, machine: &Machine) {
        let (var, sides) = (self.nest[self.depth], self.sides(kernel));
        if loops(&kernel.get(var).body).iter().any(|inner| !sides.contains(&inner.var)) {
            return;
        }
        let sums = sides.iter().filter_map(|side| self.vectors(kernel, machine, &sides, *side));
        let chains = machine.fma_latency * machine.fma_ports / sums.min().unwrap_or(1).max(1);
        let least = chains.max(ENOUGH_STEPS);
        let length = trips(kernel, var);
        let leaves_no_rest = |factor: &i64| length.is_some_and(|length| length % factor == 0);
        let factor = [least, least + 1].into_iter().find(leaves_no_rest).unwrap_or(least);
        kernel.get_mut(var).marks.unroll.get_or_insert(factor);
    }
}

/// The first cell that `block` updates, or reads and writes, outside its inner loops.
fn accumulated(block: &[Stmt]) -> Option<&Access> {
    let is_read = |cell: &Access| {
        block.iter().any(|stmt| matches!(stmt, Stmt::Let(_, Op::Load(read)) if read == cell))
    };
    block.iter().find_map(|stmt| match stmt {
        Stmt::Update(cell, ..) => Some(cell),
        Stmt::Store(cell, _) => is_read(cell).then_some(cell),
        Stmt::If(branch) => accumulated(&branch.then).or_else(|| accumulated(&branch.otherwise)),
        _ => None,
    })
}
