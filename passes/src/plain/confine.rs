//! Keeps a stage from writing outside a triangle.
//!
//! A register tile that the triangle's edge crosses is computed whole, with zeros beyond the edge. To
//! add those would still be a write, to cells that another thread may own, and would turn -0 into 0.

use super::stage::Stage;
use crate::analysis::Facts;
use crate::ir::{Access, Affine, Block, Branch, BufferId, Kernel, Loop, Marks, Op, Param};
use crate::ir::{Reduction, Stmt, Value, Var};
use crate::schedule::restrict;
use crate::te::Size;

/// `kernel` is one that the stage's function was lowered to.
pub fn writes(kernel: &mut Kernel, stage: &Stage) {
    if let (Some(&Param::Buffer(output)), [_, ..]) = (kernel.params.last(), &stage.written[..]) {
        let body = std::mem::take(&mut kernel.body);
        let confiner = Confiner { kernel, output, written: &stage.written };
        kernel.body = confiner.block(body, &Facts::of(kernel));
    }
}

struct Confiner<'a> {
    kernel: &'a Kernel,
    output: BufferId,
    written: &'a [Affine],
}

impl Confiner<'_> {
    fn block(&self, mut block: Block, facts: &Facts) -> Block {
        for stmt in &mut block {
            let inner = Vec::from_iter((0..stmt.blocks().len()).map(|it| facts.entering(stmt, it)));
            for (nested, facts) in stmt.blocks_mut().into_iter().zip(&inner) {
                *nested = self.block(std::mem::take(nested), facts);
            }
            if let Some(access) = stmt.written().filter(|access| access.buffer == self.output) {
                let mut conditions = self.conditions(access, 0.into());
                conditions.extend(self.conditions(access, (access.width() - 1).into()));
                conditions.sort();
                conditions.dedup();
                conditions.retain(|condition| !facts.implies(condition));
                if !conditions.is_empty() {
                    let otherwise = self.lane_by_lane(stmt, access);
                    *stmt = Stmt::If(Branch { conditions, then: vec![stmt.clone()], otherwise });
                }
            }
        }
        block
    }

    /// The cell of one lane.
    fn cell(access: &Access, lane: Affine) -> Access {
        let mut index = access.index.clone();
        access.lanes.iter().for_each(|lanes| index[lanes.axis] = &index[lanes.axis] + &lane);
        Access::new(access.buffer, index)
    }

    fn conditions(&self, access: &Access, lane: Affine) -> Vec<Affine> {
        let cell = Confiner::cell(access, lane);
        let value = |var: Var| match Size::named_by(var) {
            Some(number) => Some(Var(number as u32).into()),
            None => Some(cell.index[var.0 as usize].clone()),
        };
        self.written.iter().map(|condition| condition.substitute(&value)).collect()
    }

    /// The lanes of a write that are inside. A scalar has none, since it is known to be outside.
    fn lane_by_lane(&self, write: &Stmt, access: &Access) -> Block {
        if access.lanes.is_none() {
            return Block::new();
        }
        let (lane, vector) = (self.kernel.fresh_var(), write.operands()[0]);
        let upper = [access.mask(), &[access.width().into()]].concat();
        let mut each = Loop::new(lane, upper, Marks::default(), Block::new());
        let mut guards = self.conditions(access, lane.into());
        guards.retain(|condition| !restrict(&mut each, condition));
        let (value, cell) =
            (self.lane_of(vector, lane, &mut each.body), Confiner::cell(access, lane.into()));
        each.body.push(match write {
            Stmt::Update(_, kind, _) => Stmt::Update(cell, *kind, value),
            _ => Stmt::Store(cell, value),
        });
        Branch::guarded(guards, vec![Stmt::For(each)])
    }

    /// The sum of that lane and of -0 in place of each other one, which changes no number.
    fn lane_of(&self, vector: Value, lane: Var, out: &mut Block) -> Value {
        let mut define = |op| self.kernel.define(out, vector.ty, op);
        let zero = define(Op::Constant((-0.0).into()));
        let early = define(Op::Select { active: vec![lane + 1], first: vector, rest: zero });
        let only = define(Op::Select { active: vec![lane.into()], first: zero, rest: early });
        self.kernel.define(out, vector.ty.element, Op::Reduce(Reduction::Add, only))
    }
}
