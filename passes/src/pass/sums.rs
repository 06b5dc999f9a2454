//! Finds the sums in loops that a user wrote, and says so in the loop IR's own terms: an `Update`
//! may be reordered, and a `FusableMul` need not be rounded.
//!
//! That is all the freedom which the passes take. So a strict kernel, whose floats get neither, keeps
//! its bits under every primitive.

use std::collections::{HashMap, HashSet};

use crate::ir::{Access, Binary, Block, Kernel, Loop, Op, Param, Reduction, Stmt, Value};
use crate::ir::{count, visit};
use crate::primitives::{Home, demote, remove_dead_values};

pub fn find(kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    let mut finder = Finder { kernel, definitions: HashMap::new(), fixed: HashSet::new() };
    visit(&body, &mut |stmt| {
        if let Stmt::Let(value, op) = stmt {
            finder.definitions.insert(*value, op.clone());
            finder.fixed.extend(matches!(op, Op::Constant(_)).then_some(*value));
        }
    });
    finder.fixed.extend(kernel.params.iter().filter_map(|param| match param {
        Param::Scalar(value) => Some(*value),
        _ => None,
    }));
    finder.block(&mut body);
    kernel.body = body;
    remove_dead_values(kernel);
}

/// Whether the kernel is strict, and has a sum that would otherwise be free.
pub fn are_kept_in_order(kernel: &Kernel) -> bool {
    let updates = |is_strict: bool| {
        let mut trial = kernel.clone();
        trial.is_strict = is_strict;
        for var in kernel.loops_where(|each| !each.carried.is_empty()) {
            if trial.find(var).is_some() {
                demote(&mut trial, var, Home::Anywhere);
            }
        }
        find(&mut trial);
        count(&trial.body, |stmt| matches!(stmt, Stmt::Update(..)))
    };
    kernel.is_strict && updates(false) > updates(true)
}

struct Finder<'a> {
    kernel: &'a Kernel,
    definitions: HashMap<Value, Op>,
    /// The constants and the scalar parameters.
    fixed: HashSet<Value>,
}

/// What an operation does to a running total.
struct Step {
    kind: Reduction,
    term: Value,
    is_subtracted: bool,
}

impl Finder<'_> {
    fn block(&self, block: &mut Block) {
        for mut stmt in std::mem::take(block) {
            stmt.blocks_mut().into_iter().for_each(|nested| self.block(nested));
            match &mut stmt {
                Stmt::For(inner) => self.carried_sums(inner),
                Stmt::Store(cell, value) => {
                    if let Some(step) = self.step(*value, |total| holds(block, cell, total)) {
                        stmt = Stmt::Update(cell.clone(), step.kind, self.term(&step, block));
                    }
                }
                Stmt::Update(_, kind, term) if self.may_reorder(*term) => {
                    *term =
                        self.term(&Step { kind: *kind, term: *term, is_subtracted: false }, block);
                }
                _ => {}
            }
            block.push(stmt);
        }
    }

    fn carried_sums(&self, inner: &mut Loop) {
        for carried in &mut inner.carried {
            let step = self.step(carried.next, |total| total == carried.current);
            let Some(step) = step.filter(|step| step.kind == Reduction::Add) else { continue };
            let sum = Op::Binary(Binary::Add, carried.current, self.term(&step, &mut inner.body));
            carried.next = self.kernel.define(&mut inner.body, carried.next.ty, sum);
        }
    }

    fn may_reorder(&self, value: Value) -> bool {
        !value.ty.is_vector() && self.kernel.may_reorder(value.ty.element)
    }

    /// How `value` comes from a value that passes `is_total`.
    fn step(&self, value: Value, is_total: impl Fn(Value) -> bool) -> Option<Step> {
        let op = self.definitions.get(&value).filter(|_| self.may_reorder(value))?;
        let Op::Binary(operation, a, b) = *op else { return None };
        let kind = match operation {
            Binary::Add | Binary::Sub => Reduction::Add,
            Binary::Max => Reduction::Max,
            Binary::Min => Reduction::Min,
            _ => return None,
        };
        let is_subtracted = operation == Binary::Sub;
        let term = if is_total(a) { b } else { (is_total(b) && !is_subtracted).then_some(a)? };
        Some(Step { kind, term, is_subtracted })
    }

    /// The factors of a product that is still rounded. No product of integers is.
    fn factors(&self, value: Value) -> Option<[Value; 2]> {
        match *self.definitions.get(&value)? {
            Op::Binary(Binary::Mul, a, b) => Some([a, b]),
            Op::FusableMul(a, b) if !value.ty.element.is_float() => Some([a, b]),
            _ => None,
        }
    }

    /// Of a product of three, a fixed factor and the two others.
    fn scaled(&self, [a, b]: [Value; 2]) -> Option<[Value; 3]> {
        let triple = |(alone, pair)| self.factors(pair).map(|[x, y]| [alone, x, y]);
        [(a, b), (b, a)].into_iter().filter_map(triple).find_map(|mut all| {
            let fixed = all.iter().position(|factor| self.fixed.contains(factor))?;
            all[..=fixed].rotate_right(1);
            Some(all)
        })
    }

    /// What the step adds. A fixed factor goes outermost, from where it can leave the loop.
    fn term(&self, step: &Step, out: &mut Block) -> Value {
        let ty = step.term.ty;
        let mut define = |op| self.kernel.define(out, ty, op);
        let factors = self.factors(step.term).filter(|_| step.kind == Reduction::Add);
        let Some(factors) = factors else {
            if !step.is_subtracted {
                return step.term;
            }
            let zero = define(Op::Constant((-0.0).into()));
            return define(Op::Binary(Binary::Sub, zero, step.term));
        };
        let (mut scale, product) = match self.scaled(factors) {
            Some([scale, a, b]) => (Some(scale), define(Op::FusableMul(a, b))),
            None => (None, define(Op::FusableMul(factors[0], factors[1]))),
        };
        if step.is_subtracted {
            let sign = define(Op::Constant((-1.0).into()));
            scale = Some(scale.map_or(sign, |scale| define(Op::Binary(Binary::Mul, sign, scale))));
        }
        scale.map_or(product, |scale| define(Op::FusableMul(scale, product)))
    }
}

/// Whether `value` is what `cell` holds at the end of `block`.
fn holds(block: &Block, cell: &Access, value: Value) -> bool {
    let keeps = |stmt: &&Stmt| {
        matches!(stmt, Stmt::Let(..)) || stmt.written().is_some_and(|it| it.lies_apart_from(cell))
    };
    let load = Stmt::Let(value, Op::Load(cell.clone()));
    block.iter().rev().take_while(keeps).any(|stmt| *stmt == load)
}
