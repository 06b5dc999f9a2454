//! Simplifies a thread's program by the ranges of its variables, and moves guards out of loops.
//!
//! Every loop here runs from 0 to a constant, so intervals answer what would otherwise take ISL.

use std::collections::HashMap;

use crate::ir::{Affine, Block, Branch, Kernel, Loop, Stmt, Var, gcd};
use crate::te::interval;

/// The extent of each variable, by its number.
#[derive(Clone)]
pub struct Ranges(Vec<i64>);

impl Ranges {
    pub fn new(extents: &[i64]) -> Ranges {
        Ranges(extents.into())
    }

    pub fn extents(&self) -> &[i64] {
        &self.0
    }

    pub fn set(&mut self, var: Var, extent: i64) {
        let at = var.0 as usize;
        self.0.resize(self.0.len().max(at + 1), 1);
        self.0[at] = extent;
    }

    pub fn simplify(&self, index: &Affine) -> Affine {
        interval::simplify(index, &self.0)
    }

    /// The conditions that may fail, in their simplest form.
    pub fn open(&self, conditions: &[Affine]) -> Vec<Affine> {
        let mut open: Vec<Affine> = conditions.iter().map(|each| self.simplify(each)).collect();
        open.retain(|condition| interval::range(condition, &self.0).0 < 0);
        open.sort();
        open.dedup();
        open
    }

    /// The same condition without `var`, if it holds for all of its values or for none: as when
    /// the cells of a vector lie inside a row whose length is a multiple of theirs.
    pub fn without(&self, condition: &Affine, var: Var) -> Option<Affine> {
        if !condition.uses(var) {
            return Some(condition.clone());
        }
        let others = condition.with(var, 0);
        let step = others.terms().fold(0, |step, (_, factor)| gcd(step, factor));
        let coarse = self.simplify(&condition.floor_div(step.max(1)));
        (!coarse.uses(var)).then_some(coarse)
    }
}

/// Also gives each loop a variable of its own.
pub fn run(kernel: &Kernel, block: Block, ranges: &mut Ranges) -> Block {
    Tidier { kernel, ranges, names: HashMap::new() }.block(block)
}

struct Tidier<'a> {
    kernel: &'a Kernel,
    ranges: &'a mut Ranges,
    names: HashMap<Var, Var>,
}

impl Tidier<'_> {
    fn block(&mut self, block: Block) -> Block {
        block.into_iter().flat_map(|stmt| self.stmt(stmt)).collect()
    }

    fn stmt(&mut self, mut stmt: Stmt) -> Block {
        for expr in stmt.exprs_mut() {
            let renamed = expr.substitute(&|var| self.names.get(&var).copied().map(Affine::from));
            *expr = self.ranges.simplify(&renamed);
        }
        match stmt {
            Stmt::For(inner) => self.repeat(inner),
            Stmt::If(Branch { conditions, then, otherwise }) => {
                let conditions = self.ranges.open(&conditions);
                if conditions.is_empty() {
                    return self.block(then);
                }
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                vec![Stmt::If(Branch { conditions, then, otherwise })]
            }
            _ => {
                for nested in stmt.blocks_mut() {
                    *nested = self.block(std::mem::take(nested));
                }
                vec![stmt]
            }
        }
    }

    fn repeat(&mut self, mut inner: Loop) -> Block {
        let var = self.kernel.fresh_var();
        self.ranges.set(var, inner.constant_trips().expect("its bounds are constants"));
        self.names.insert(std::mem::replace(&mut inner.var, var), var);
        inner.body = self.block(std::mem::take(&mut inner.body));
        let [Stmt::If(branch)] = &mut inner.body[..] else { return vec![Stmt::For(inner)] };
        for condition in &mut branch.conditions {
            *condition = self.ranges.without(condition, var).unwrap_or(condition.clone());
        }
        if !branch.otherwise.is_empty() {
            return vec![Stmt::For(inner)];
        }
        let (kept, outside): (Vec<Affine>, _) =
            branch.conditions.drain(..).partition(|condition| condition.uses(var));
        inner.body = Branch::guarded(kept, std::mem::take(&mut branch.then));
        Branch::guarded(outside, vec![Stmt::For(inner)])
    }
}
