//! Takes a nest apart into statements, between which only memory passes.
//!
//! A value becomes part of the formula of each statement that uses it. One that cannot, since its
//! cells change meanwhile or it is too costly to repeat, is *held* in a buffer of one cell. So is
//! each value that a loop carries.

use std::collections::{HashMap, HashSet};

use super::formula::{Formula, Operation};
use super::order::Pair;
use super::statement::Statement;
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Access, Affine, Kernel, Loop, Op, Stmt, Value, Var, visit_mut};

/// Each pair of statements takes some questions to ISL, at each depth.
const MAX_STATEMENTS: usize = 48;
const MAX_DEPTH: usize = 10;
/// A formula with more parts is held.
const MAX_PARTS: usize = 160;
/// Products and sums of numbers up to these cannot overflow.
const MAX_COEFFICIENT: i64 = 1 << 26;
const MAX_CONSTANT: i64 = 1 << 32;
/// Positions in the text are this far apart, which leaves room for statements between them.
pub const SPACING: i64 = 1 << 10;

/// `before` is the part of the kernel that may define constants for the nest.
pub fn statements(
    kernel: &mut Kernel,
    nest: &Stmt,
    before: &[Stmt],
) -> Result<Vec<Statement>, Refusal> {
    check_numbers(nest)?;
    let (mut held, buffers) = (HashSet::new(), kernel.buffers.len());
    loop {
        let known = before.iter().filter_map(|stmt| match stmt {
            Stmt::Let(value, Op::Constant(it)) => {
                Some((*value, Known::fixed(Formula::Constant(value.ty.element, *it))))
            }
            _ => None,
        });
        let mut flattener = Flattener {
            kernel,
            held: held.clone(),
            known: known.collect(),
            place: Place::default(),
            position: 0,
            found: Vec::new(),
        };
        flattener.block(std::slice::from_ref(nest))?;
        flattener.hold_stale_loads();
        if flattener.held == held {
            return Ok(flattener.found.into_iter().map(|(statement, _)| statement).collect());
        }
        held = flattener.held;
        kernel.buffers.truncate(buffers);
    }
}

fn check_numbers(nest: &Stmt) -> Result<(), Refusal> {
    let mut are_small = true;
    visit_mut(&mut [nest.clone()], &mut |stmt| {
        are_small &= stmt.exprs_mut().iter().all(|expr| {
            expr.constant_term().abs() <= MAX_CONSTANT
                && expr.terms().all(|(_, factor)| factor.abs() <= MAX_COEFFICIENT)
        });
    });
    are_small.then_some(()).ok_or(Refusal::unsupported("a number in an index is too large"))
}

/// A load as it was written.
#[derive(Clone)]
struct Load {
    value: Value,
    access: Access,
    time: Vec<Affine>,
}

#[derive(Clone)]
struct Known {
    formula: Formula,
    loads: Vec<Load>,
    /// The number of loops around it.
    depth: usize,
}

impl Known {
    fn fixed(formula: Formula) -> Known {
        Known { formula, loads: Vec::new(), depth: 0 }
    }
}

/// The loops and conditions around a statement.
#[derive(Clone, Default)]
struct Place {
    vars: Vec<Var>,
    domain: Vec<Affine>,
    time: Vec<Affine>,
}

struct Flattener<'a> {
    kernel: &'a mut Kernel,
    held: HashSet<Value>,
    known: HashMap<Value, Known>,
    place: Place,
    position: i64,
    found: Vec<(Statement, Vec<Load>)>,
}

impl Flattener<'_> {
    fn now(&mut self) -> Vec<Affine> {
        self.position += SPACING;
        [self.place.time.as_slice(), &[self.position.into()]].concat()
    }

    fn get(&mut self, value: Value) -> Known {
        let known = self.known.get(&value).cloned().unwrap_or(Known::fixed(Formula::Given(value)));
        if known.depth < self.place.vars.len() && known.formula.is_slow() {
            self.held.insert(value);
        }
        known
    }

    fn load(&mut self, value: Value, access: &Access) -> Known {
        let loads = vec![Load { value, access: access.clone(), time: self.now() }];
        let formula = Formula::Load(value.ty.element, access.clone());
        Known { formula, loads, depth: self.place.vars.len() }
    }

    fn store(&mut self, target: &Access, known: Known) -> Result<(), Refusal> {
        if self.found.len() == MAX_STATEMENTS {
            return Err(Refusal::Limit(format!(
                "it has more than the limit of {MAX_STATEMENTS} statements"
            )));
        }
        let statement = Statement {
            vars: self.place.vars.clone(),
            domain: self.place.domain.clone(),
            time: self.now(),
            target: target.clone(),
            reduction: None,
            formula: known.formula,
            runs: 0.0,
            written_cycles: 0.0,
        };
        self.found.push((statement, known.loads));
        Ok(())
    }

    /// A new cell, which is given the value of `known`.
    fn hold(&mut self, known: Known) -> Result<Access, Refusal> {
        let buffer = self.kernel.add_local("temporary", known.formula.element(), &[]);
        let cell = Access::new(buffer, Vec::new());
        self.store(&cell, known).map(|()| cell)
    }

    fn define(&mut self, value: Value, mut known: Known) -> Result<(), Refusal> {
        if self.held.contains(&value) || known.formula.parts().len() > MAX_PARTS {
            let cell = self.hold(known)?;
            known = self.load(value, &cell);
        }
        self.known.insert(value, known);
        Ok(())
    }

    fn apply(&mut self, value: Value, operation: Operation, operands: &[Value]) -> Known {
        let (mut formulas, mut loads) = (Vec::new(), Vec::new());
        for operand in operands {
            let known = self.get(*operand);
            formulas.push(known.formula);
            loads.extend(known.loads);
        }
        let formula = Formula::Apply(value.ty.element, operation, formulas);
        Known { formula, loads, depth: self.place.vars.len() }
    }

    fn block(&mut self, block: &[Stmt]) -> Result<(), Refusal> {
        block.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), Refusal> {
        if stmt.defined().iter().chain(&stmt.operands()).any(|value| value.ty.is_vector()) {
            return Err(Refusal::unsupported("it is vector code already"));
        }
        match stmt {
            Stmt::For(inner) => self.repeat(inner),
            Stmt::If(branch) => {
                self.guarded(branch.conditions.clone(), &branch.then)?;
                (0..branch.conditions.len()).try_for_each(|at| {
                    let fails = -(&branch.conditions[at] + 1);
                    self.guarded([&branch.conditions[..at], &[fails]].concat(), &branch.otherwise)
                })
            }
            Stmt::Let(value, op) => {
                let known = self.op(*value, op, &stmt.operands())?;
                self.define(*value, known)
            }
            Stmt::Store(target, value) => {
                let known = self.get(*value);
                self.store(target, known)
            }
            Stmt::Update(target, kind, value) => {
                let (cell, term) =
                    (Formula::Load(value.ty.element, target.clone()), self.get(*value));
                let formula = cell.combine(kind.binary(), term.formula);
                self.store(target, Known { formula, ..term })
            }
            Stmt::Prefetch(..) => Err(Refusal::unsupported("it has prefetches of its own")),
            Stmt::Call(_) | Stmt::Intrinsic(_) => Err(Refusal::unsupported("it holds a call")),
        }
    }

    fn op(&mut self, value: Value, op: &Op, operands: &[Value]) -> Result<Known, Refusal> {
        let operation = match op {
            Op::Load(access) => return Ok(self.load(value, access)),
            Op::Constant(it) => return Ok(Known::fixed(Formula::Constant(value.ty.element, *it))),
            Op::Index(index) => return Ok(Known::fixed(Formula::Index(index.clone()))),
            Op::Unary(function, _) => Operation::Unary(*function),
            Op::Binary(kind, ..) => Operation::Binary(*kind),
            Op::FusableMul(..) => Operation::Binary(crate::ir::Binary::Mul),
            Op::Choose(test, _) => Operation::Choose(*test),
            Op::Widen(_) => Operation::Widen,
            Op::Convert(_) => Operation::Convert,
            _ => return Err(Refusal::unsupported("it selects a value or a cell by an index")),
        };
        Ok(self.apply(value, operation, operands))
    }

    fn guarded(&mut self, conditions: Vec<Affine>, block: &[Stmt]) -> Result<(), Refusal> {
        let outside = self.place.clone();
        self.place.domain.extend(conditions);
        self.block(block)?;
        self.place = outside;
        Ok(())
    }

    fn repeat(&mut self, inner: &Loop) -> Result<(), Refusal> {
        if inner.marks.parallel {
            return Err(Refusal::unsupported("it runs on threads already"));
        }
        if self.place.vars.len() == MAX_DEPTH {
            return Err(Refusal::Limit(format!("it is past the limit of {MAX_DEPTH} loops deep")));
        }
        let mut cells = Vec::new();
        for carried in &inner.carried {
            let initial = self.get(carried.initial);
            cells.push((carried, self.hold(initial)?));
        }
        let outside = self.place.clone();
        self.place.time = [self.now(), vec![inner.var.into()]].concat();
        self.place.vars.push(inner.var);
        self.place.domain.extend(Facts::bounds(inner));
        for (carried, cell) in &cells {
            let current = self.load(carried.current, cell);
            self.define(carried.current, current)?;
        }
        self.block(&inner.body)?;
        for (carried, cell) in &cells {
            let next = self.get(carried.next);
            self.store(cell, next)?;
        }
        self.place = outside;
        for (carried, cell) in &cells {
            let result = self.load(carried.result, cell);
            self.define(carried.result, result)?;
        }
        Ok(())
    }

    /// Finds the loads whose cell may be written before a statement uses their value.
    fn hold_stale_loads(&mut self) {
        let facts = Facts::of(self.kernel);
        for (user, loads) in &self.found {
            for load in loads {
                let depth = load.time.len() / 2;
                let intervenes = |(writer, _): &(Statement, _)| {
                    let follows = writer.target.buffer == load.access.buffer
                        && writer.time.starts_with(&load.time[..2 * depth])
                        && writer.positions()[depth] > load.time[2 * depth].constant_term();
                    follows && {
                        let reader = Statement { target: load.access.clone(), ..user.clone() };
                        let pair = Pair::new(self.kernel, writer, &reader, &facts);
                        pair.meet_in_order(
                            &writer.target,
                            &pair.second.target,
                            &pair.together(depth),
                        )
                    }
                };
                if self.found.iter().any(intervenes) {
                    self.held.insert(load.value);
                }
            }
        }
    }
}
