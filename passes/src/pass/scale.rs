//! The factors alpha and beta, and the loops that apply beta to C.

use super::{loops_around, loops_with};
use crate::ir::{Access, Affine, Binary, Block, Branch, BufferId, Kernel, Loop, Marks, Op, Role};
use crate::ir::{Scalar, Stmt, Value, Var, loops, visit};
use crate::product::Factor;

#[derive(Clone, Copy)]
pub enum Scaling {
    Zero,
    One,
    Constant(Value),
    /// `class` is 0 if the value is zero, 1 if it is one, and else 2.
    RunTime {
        value: Value,
        class: Var,
    },
}

impl Scaling {
    pub fn declare(
        kernel: &mut Kernel,
        factor: Factor,
        element: Scalar,
        prologue: &mut Block,
    ) -> Scaling {
        match factor {
            Factor::Constant(0.0) => Scaling::Zero,
            Factor::Constant(1.0) => Scaling::One,
            Factor::Constant(value) => {
                Scaling::Constant(kernel.define(prologue, element, Op::Constant(value.into())))
            }
            Factor::RunTime => {
                Scaling::RunTime { value: kernel.add_scalar(element), class: kernel.add_index() }
            }
        }
    }

    pub fn multiplier(self) -> Option<Value> {
        match self {
            Scaling::Zero | Scaling::One => None,
            Scaling::Constant(value) | Scaling::RunTime { value, .. } => Some(value),
        }
    }

    /// The condition under which a run-time factor is not zero.
    pub fn when_not_zero(self) -> Option<Affine> {
        match self {
            Scaling::RunTime { class, .. } => Some(Affine::from(class) - 1),
            _ => None,
        }
    }

    /// Scales the cell in each iteration of `nest`, whose bodies are ignored. Zero overwrites, so
    /// that a NaN does not survive it.
    fn nest(self, kernel: &Kernel, nest: &[Loop], cell: &Access) -> Block {
        let element = kernel.buffer(cell.buffer).element;
        let build = |factor: Option<Value>| {
            let mut body = Block::new();
            let op = match factor {
                None => Op::Constant(0.0.into()),
                Some(factor) => Op::Binary(
                    Binary::Mul,
                    factor,
                    kernel.define(&mut body, element, Op::Load(cell.clone())),
                ),
            };
            let value = kernel.define(&mut body, element, op);
            body.push(Stmt::Store(cell.clone(), value));
            let wrap = |body, each: &Loop| {
                vec![Stmt::For(Loop { body, marks: Role::Copy.into(), ..each.clone() })]
            };
            kernel.duplicate(&nest.iter().rev().fold(body, wrap)).0
        };
        match self {
            Scaling::One => Block::new(),
            Scaling::Zero | Scaling::Constant(_) => build(self.multiplier()),
            Scaling::RunTime { value, class } => {
                let otherwise =
                    vec![Branch::guard(vec![Affine::from(class) - 2], build(Some(value)))];
                vec![Stmt::If(Branch {
                    conditions: vec![class * -1],
                    then: build(None),
                    otherwise,
                })]
            }
        }
    }

    /// Scales all of `buffer`.
    pub fn whole(self, kernel: &Kernel, buffer: BufferId) -> Block {
        let axis = |size: &Affine| {
            Loop::new(kernel.fresh_var(), vec![size.clone()], Marks::default(), Block::new())
        };
        let nest: Vec<Loop> = kernel.buffer(buffer).shape.iter().map(axis).collect();
        self.nest(
            kernel,
            &nest,
            &Access::new(buffer, nest.iter().map(|each| each.var.into()).collect()),
        )
    }

    /// Scales each register tile just before its first update, which saves a pass over memory.
    /// Dynamic sizes give a tile many versions, so there a strip of tiles is scaled at once.
    /// k is the index along `axis` of `operand`.
    pub fn each_tile(self, kernel: &mut Kernel, operand: BufferId, axis: usize) {
        if matches!(self, Scaling::One) {
            return;
        }
        let is_dynamic = kernel.buffers.iter().any(|buffer| buffer.static_shape().is_none());
        for var in loops_with(kernel, Role::Depth) {
            let depth = kernel.get(var);
            let (mut k, mut cell) = (None, None);
            visit(&depth.body, &mut |stmt| {
                cell = stmt.written().or(cell);
                k = stmt.access().filter(|access| access.buffer == operand).or(k);
            });
            let (Some(k), Some(cell)) = (k, cell) else { continue };
            let mut nest: Vec<Loop> = loops(&depth.body).into_iter().cloned().collect();
            let is_strip = |each: &&Loop| each.is(Role::Tile) && each.body.len() == 1;
            let strip = loops_around(kernel, var).pop().filter(is_strip).filter(|each| {
                is_dynamic && each.body[0].as_loop().is_some() && cell.uses(each.var)
            });
            nest.splice(0..0, strip.cloned());
            nest.sort_by_key(|each| cell.index.iter().position(|index| index.uses(each.var)));
            let is_first = -k.index[axis].with(var, &depth.lower[0]);
            let scaling = Branch::guard(vec![is_first], self.nest(kernel, &nest, cell));
            let place = kernel.place(strip.map_or(var, |each| each.var));
            kernel.block_mut(&place).insert(place.position, scaling);
        }
    }
}
