//! Keeps the cells that a loop writes again and again in registers.

use std::collections::{HashMap, HashSet, VecDeque};

use super::remove_dead_values;
use crate::Refusal;
use crate::analysis::{Facts, Site, may_overlap, sites};
use crate::ir::{Access, Block, Branch, Carried, Kernel, Loop, Op, Reduction, Stmt, Type};
use crate::ir::{Value, Var, rename_values, visit};

/// What a register that only accumulates starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The reduction's identity. The cell is updated at the end, so the loop never waits for it.
    Identity,
    /// The cell's value, where that saves the last update.
    Memory,
}

/// Promotes cells across `run`, a sequence of neighbouring loops, and returns how many.
///
/// A cell qualifies if the loops write it in every iteration, outside any inner loop or branch,
/// and no other access in them can touch it.
///
/// A sum that an iteration adds to several times is split over more registers, up to
/// `chains` in all, so that no addition waits for the one before it.
pub fn promote(
    kernel: &mut Kernel,
    run: &[Var],
    start: Start,
    chains: usize,
) -> Result<usize, Refusal> {
    let Some(first) = run.first() else { return Ok(0) };
    let place = kernel.place(*first);
    let range = place.position..place.position + run.len();
    let original = kernel.block(&place).get(range.clone()).unwrap_or_default();
    let loops: Vec<&Loop> = original.iter().filter_map(Stmt::as_loop).collect();
    if !loops.iter().map(|each| each.var).eq(run.iter().copied())
        || loops.iter().any(|each| each.marks.parallel)
    {
        return Err(Refusal::unsupported("the loops are not sequential neighbours"));
    }
    let facts = Facts::at(kernel, &place);
    let cells = promotable(kernel, &loops, &sites(kernel, original, &facts))?;
    // The cells may be touched only if the loops would have touched them.
    let guard = match loops.as_slice() {
        _ if facts.one_runs(&loops) => None,
        [only] if only.carried.is_empty() => {
            Some(only.spans().iter().map(|span| span - 1).collect())
        }
        _ => return Err(Refusal::unsupported("the loops may not run at all")),
    };

    let mut promoter = Promoter::new(kernel, original);
    let mut registers: Vec<Register> =
        cells.iter().map(|cell| promoter.open(cell, &loops, start, chains / cells.len())).collect();
    let mut block = std::mem::take(&mut promoter.before);
    block.extend(loops.iter().map(|each| Stmt::For(promoter.rewrite(each, &mut registers))));
    registers.iter().for_each(|register| register.close(kernel, &mut block));
    rename_values(&mut block, &promoter.renames);
    if let Some(conditions) = guard {
        block = vec![Branch::guard(conditions, block)];
    }
    let promoted = cells.len();
    kernel.block_mut(&place).splice(range, block);
    remove_dead_values(kernel);
    Ok(promoted)
}

fn promotable(kernel: &Kernel, loops: &[&Loop], all: &[Site<'_>]) -> Result<Vec<Access>, Refusal> {
    let direct: HashSet<*const Stmt> =
        loops.iter().flat_map(|each| &each.body).map(std::ptr::from_ref).collect();
    let is_direct = |site: &Site<'_>| {
        direct.contains(&std::ptr::from_ref(site.stmt)) && !matches!(site.stmt, Stmt::Call(_))
    };
    let is_fixed = |site: &Site<'_>| is_direct(site) && !site.access.uses(site.loops[0].var);
    // One site stands for all that repeat its access, in whichever of the loops runs.
    let around = Facts::around(kernel, loops[0].var);
    let mut seen = HashSet::new();
    let mut distinct: Vec<Site<'_>> =
        all.iter().filter(|site| !is_fixed(site) || seen.insert(site.access)).cloned().collect();
    for site in distinct.iter_mut().filter(|site| is_fixed(site)) {
        site.facts = around.with_clauses(site.spread_clauses());
    }

    let written: Vec<HashSet<&Access>> =
        loops.iter().map(|each| each.body.iter().filter_map(Stmt::written).collect()).collect();
    let mut obstacle = "no cell is written in every iteration".to_owned();
    let mut cells = Vec::new();
    for (at, site) in distinct.iter().enumerate() {
        if !is_fixed(site) || !written.iter().all(|written| written.contains(site.access)) {
            continue;
        }
        let meets = |(other_at, other): (usize, &Site<'_>)| {
            other_at != at && may_overlap(kernel, site, other)
        };
        // A register cannot stand in for the zeros that a masked load gives.
        let is_reloaded =
            |other: &Site<'_>| other.access == site.access && other.stmt.written().is_none();
        if distinct.iter().enumerate().any(meets)
            || (!site.access.mask().is_empty() && all.iter().any(is_reloaded))
        {
            obstacle = format!(
                "another access to {} may touch the same cell",
                kernel.buffer(site.buffer()).name
            );
        } else {
            cells.push(site.access.clone());
        }
    }
    if cells.is_empty() { Err(Refusal::Unsupported(obstacle)) } else { Ok(cells) }
}

/// An update's value as `scale * fold_lanes(term)`. Only the term has to be summed in the loop.
#[derive(Clone, Copy, PartialEq)]
struct Form {
    kind: Reduction,
    scale: Option<Value>,
    folds_lanes: bool,
    term_type: Type,
}

struct Register {
    cell: Access,
    /// The parts of a sum, or else one value.
    values: Vec<Value>,
    /// `None` if the register holds the cell's own value.
    sum: Option<Form>,
}

impl Register {
    fn close(&self, kernel: &Kernel, block: &mut Block) {
        let Some(form) = self.sum else {
            return block.push(Stmt::Store(self.cell.clone(), self.values[0]));
        };
        let mut parts = VecDeque::from(self.values.clone());
        let mut value = parts.pop_front().expect("a register has a value");
        while let Some(other) = parts.pop_front() {
            parts.push_back(kernel.define(
                block,
                value.ty,
                Op::Binary(form.kind.binary(), value, other),
            ));
            value = parts.pop_front().expect("one was just added");
        }
        if form.folds_lanes {
            value = kernel.define(block, value.ty.element, Op::Reduce(form.kind, value));
        }
        if let Some(scale) = form.scale {
            value = kernel.define(block, value.ty, Op::FusableMul(scale, value));
        }
        block.push(Stmt::Update(self.cell.clone(), form.kind, value));
    }
}

struct Promoter<'a> {
    kernel: &'a Kernel,
    /// What the loops define, with the operation where there is one.
    inner: HashMap<Value, Option<&'a Op>>,
    before: Block,
    renames: HashMap<Value, Value>,
}

impl<'a> Promoter<'a> {
    fn new(kernel: &'a Kernel, original: &'a [Stmt]) -> Self {
        let mut inner = HashMap::new();
        visit(original, &mut |stmt| {
            let op = if let Stmt::Let(_, op) = stmt { Some(op) } else { None };
            inner.extend(stmt.defined().into_iter().map(|value| (value, op)));
        });
        Promoter { kernel, inner, before: Block::new(), renames: HashMap::new() }
    }

    fn decompose(&self, kind: Reduction, mut term: Value) -> (Form, Value) {
        let op = |value: Value| self.inner.get(&value).copied().flatten();
        let (mut scale, mut folds_lanes) = (None, false);
        if let (Reduction::Add, Some(Op::FusableMul(factor, rest))) = (kind, op(term))
            && matches!(op(*rest), Some(Op::FusableMul(..) | Op::Dot(..) | Op::Reduce(..)))
            && !self.inner.contains_key(factor)
        {
            (scale, term) = (Some(*factor), *rest);
        }
        if let Some(Op::Reduce(inner_kind, vector)) = op(term)
            && *inner_kind == kind
        {
            (folds_lanes, term) = (true, *vector);
        }
        (Form { kind, scale, folds_lanes, term_type: term.ty }, term)
    }

    fn open(&mut self, cell: &Access, loops: &[&Loop], start: Start, chains: usize) -> Register {
        let touches =
            loops.iter().flat_map(|each| &each.body).filter(|stmt| stmt.access() == Some(cell));
        let forms: Vec<Option<Form>> = touches
            .map(|stmt| {
                if let Stmt::Update(_, kind, value) = stmt {
                    Some(self.decompose(*kind, *value).0)
                } else {
                    None
                }
            })
            .collect();
        let repeats = loops[0].body.iter().filter(|stmt| stmt.access() == Some(cell)).count();
        let parts = chains.clamp(1, repeats);
        let saves_work =
            |form: &Form| form.scale.is_some() || form.folds_lanes || !cell.mask().is_empty();
        let sum = forms[0]
            .filter(|_| forms.iter().all(|form| *form == forms[0]))
            .filter(|form| start == Start::Identity || parts > 1 || saves_work(form));
        let element = self.kernel.buffer(cell.buffer).element;
        let (ty, op) = match sum {
            Some(form) => (form.term_type, Op::Constant(form.kind.identity(element))),
            None => (Type { element, lanes: cell.width() }, Op::Load(cell.clone())),
        };
        let first = self.kernel.define(&mut self.before, ty, op);
        Register {
            cell: cell.clone(),
            values: vec![first; if sum.is_some() { parts } else { 1 }],
            sum,
        }
    }

    fn rewrite(&mut self, original: &Loop, registers: &mut [Register]) -> Loop {
        let slots: HashMap<Access, usize> = registers
            .iter()
            .enumerate()
            .map(|(slot, register)| (register.cell.clone(), slot))
            .collect();
        let fresh = |value: &Value| self.kernel.fresh_value(value.ty);
        let current: Vec<Vec<Value>> =
            registers.iter().map(|register| register.values.iter().map(fresh).collect()).collect();
        let (mut held, mut turns) = (current.clone(), vec![0; current.len()]);
        let mut body = Block::new();
        for stmt in &original.body {
            let Some(&slot) = stmt.access().and_then(|access| slots.get(access)) else {
                body.push(stmt.clone());
                continue;
            };
            match stmt {
                Stmt::Let(value, _) => _ = self.renames.insert(*value, held[slot][0]),
                Stmt::Store(_, value) => {
                    held[slot][0] = self.renames.get(value).copied().unwrap_or(*value)
                }
                Stmt::Update(_, kind, value) => {
                    let term = if registers[slot].sum.is_some() {
                        self.decompose(*kind, *value).1
                    } else {
                        *value
                    };
                    held[slot][0] = self.kernel.define(
                        &mut body,
                        term.ty,
                        Op::Binary(kind.binary(), held[slot][0], term),
                    );
                    held[slot].rotate_left(1);
                    turns[slot] += 1;
                }
                _ => unreachable!("only loads, stores and updates have an access"),
            }
        }
        let mut rewritten = Loop { body, ..original.clone() };
        for (slot, register) in registers.iter_mut().enumerate() {
            held[slot].rotate_right(turns[slot] % register.values.len());
            for (value, (&current, &next)) in
                register.values.iter_mut().zip(current[slot].iter().zip(&held[slot]))
            {
                let result = self.kernel.fresh_value(current.ty);
                rewritten.carried.push(Carried {
                    initial: std::mem::replace(value, result),
                    current,
                    next,
                    result,
                });
            }
        }
        rewritten
    }
}
