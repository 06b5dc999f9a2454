//! Has all threads of a block fetch its operands together, some iterations ahead of their use.

use std::collections::HashMap;

use super::operand::{Operand, as_copy};
use super::stage::{Stage, Sums};
use super::{Emitter, Span, digits, product, repeat, replaced};
use crate::ceil_div;
use crate::gpu;
use crate::ir::{Access, Affine, Block, Branch, IntrinsicKind, Lanes, Stmt, Var, substitute};
use crate::schedule::Level;

/// The sizes that one asynchronous copy may have.
const COPY_BYTES: [i64; 3] = [4, 8, 16];

/// A fetch in two halves, between which the thread can compute.
#[derive(Default)]
struct Halves {
    start: Block,
    /// Stores what the first half has left in registers.
    end: Block,
    /// The buffers that the first half copies to by itself.
    asynchronous: Vec<Access>,
}

/// One vector of an operand, in terms of the loops that step through its matrix.
struct Vector {
    lane: Span,
    point: Vec<Affine>,
    guards: Vec<Affine>,
    cell: Access,
}

impl Emitter<'_> {
    /// Returns what goes before the loop, and its new body. `overlapped` are the sums that `body`
    /// adds to, if it may do so beside the fetches.
    pub(super) fn fetch_around(
        &mut self,
        stage: &Stage<'_>,
        level: &Level,
        body: Block,
        overlapped: Option<&Sums>,
    ) -> (Block, Block) {
        let here = Vec::from_iter(stage.operands.iter().filter(|it| it.place == level.var));
        let Some(lead) = here.first().map(|operand| operand.copies - 1) else {
            return (Block::new(), body);
        };
        let first = self.fetch_all(stage, &here, &level.var.into());
        if lead == 0 {
            let body = self.overlap(stage, overlapped, body);
            return (Block::new(), [first.start, first.end, body].concat());
        }
        let commit =
            Block::from_iter(first.asynchronous.first().map(|_| IntrinsicKind::Commit.alone()));
        let wait = IntrinsicKind::Await { pending: lead - 1, landed: first.asynchronous }.alone();
        let wait = Block::from_iter(commit.first().map(|_| wait));
        let early = self.span(lead).unrolled();
        let mut prologue = repeat(&[early], [first.start, first.end, commit.clone()].concat());
        substitute(&mut prologue, &|var| (var == level.var).then(|| early.var.into()));

        let ahead = level.var + lead;
        let next = self.fetch_all(stage, &here, &ahead);
        let unless_done = |half: Block| match half.is_empty() {
            true => half,
            false => Branch::guarded(vec![Affine::from(level.extent - 1) - &ahead], half),
        };
        let start = [unless_done(next.start), commit].concat();
        // Tensor cores that run by themselves are started first.
        let work = match overlapped.filter(|_| stage.is_asynchronous()) {
            Some(_) => self.overlap(stage, overlapped, [body, start].concat()),
            None => [start, body].concat(),
        };
        (prologue, [wait, work, unless_done(next.end)].concat())
    }

    fn fetch_all(
        &mut self,
        stage: &Stage<'_>,
        operands: &[&Operand],
        iteration: &Affine,
    ) -> Halves {
        let mut halves = Halves::default();
        operands.iter().for_each(|operand| self.fetch(stage, operand, iteration, &mut halves));
        halves
    }

    fn fetch(
        &mut self,
        stage: &Stage<'_>,
        operand: &Operand,
        iteration: &Affine,
        out: &mut Halves,
    ) {
        let [slow, fast] = &operand.sides;
        let grid = [self.span(product(slow)), self.span(product(fast) / operand.vector)];
        let lane = self.span(operand.vector).vectorized();
        let position = [grid[0].var.into(), grid[1].var * operand.vector + lane.var];
        let mut values = HashMap::from([(operand.place, iteration.clone())]);
        for (side, position) in operand.sides.iter().zip(&position) {
            // A bound loop may be both the place and a digit.
            values.extend(digits(side, position, product(side)));
        }
        let at_cell = |all: &[Affine]| {
            Vec::from_iter(all.iter().map(|each| self.ranges.simplify(&replaced(each, &values))))
        };
        let mut cell = operand.cell(iteration, position);
        cell.index.iter_mut().for_each(|index| *index = self.ranges.simplify(index));
        let vector = Vector {
            lane,
            point: at_cell(&stage.nest.point),
            guards: at_cell(&operand.guards),
            cell,
        };

        let pass = self.span(ceil_div(product(&grid), self.thread.extent));
        // More than the registers hold would gain nothing, and take long to compile.
        let fits = pass.extent <= gpu::MAX_THREAD_REGISTERS / operand.vector.min(4);
        let pass = if fits { pass.unrolled() } else { pass };
        let number = self.ranges.simplify(&(pass.var * self.thread.extent + self.thread.var));
        let (own, is_due) =
            (digits(&grid, &number, product(&grid)), Affine::from(product(&grid) - 1) - number);
        let each_pass = |mut block: Block| {
            substitute(&mut block, &|var: Var| own.get(&var).cloned());
            repeat(&[pass], Branch::guarded(vec![is_due.clone()], block))
        };
        if let Some(copy) = self.copy_asynchronously(stage, operand, &vector) {
            out.start.extend(each_pass(vec![copy]));
            out.asynchronous.push(Access::new(operand.buffer, vec![operand.copy_for(iteration)]));
            return;
        }
        let element = self.kernel.buffer(operand.buffer).element;
        let held = self.registers("fetched", element, &[pass, lane]);
        out.start.extend(each_pass(self.evaluate(stage, operand, &vector, &held)));
        out.end.extend(each_pass(repeat(&[lane], self.copy(&held, &vector.cell))));
    }

    /// The cell that the operand is a copy of, and where it is that and not zero.
    fn source(
        &self,
        stage: &Stage<'_>,
        operand: &Operand,
        vector: &Vector,
    ) -> Option<(Access, Vec<Affine>)> {
        let formula = operand.formula.at(&vector.point);
        let copy = as_copy(&formula, &stage.dag)?;
        let mut from = self.access(copy.tensor, copy.index);
        from.index.iter_mut().for_each(|index| *index = self.ranges.simplify(index));
        Some((from, self.ranges.open(&[&vector.guards[..], &copy.conditions].concat())))
    }

    fn evaluate(
        &self,
        stage: &Stage<'_>,
        operand: &Operand,
        vector: &Vector,
        to: &Access,
    ) -> Block {
        let (then, conditions) = match self.source(stage, operand, vector) {
            Some((from, conditions)) => (self.copy(&from, to), conditions),
            None => (
                self.compute(&stage.dag, &operand.formula, &vector.point, &[], (to, None)),
                self.ranges.open(&vector.guards),
            ),
        };
        let otherwise = self.fill(to, 0.0.into());
        repeat(&[vector.lane], vec![Stmt::If(Branch { conditions, then, otherwise })])
    }

    /// It must be one aligned run of bytes on both sides, and wholly inside or outside its tensor.
    fn copy_asynchronously(
        &self,
        stage: &Stage<'_>,
        operand: &Operand,
        vector: &Vector,
    ) -> Option<Stmt> {
        let (lane, bytes) = (vector.lane, self.kernel.buffer(operand.buffer).element.bytes());
        if operand.copies == 1 || !COPY_BYTES.contains(&(bytes * lane.extent)) {
            return None;
        }
        let run = |cell: &Access| {
            let offset = gpu::offset(&cell.index, &self.kernel.buffer(cell.buffer).static_shape()?);
            let is_run = lane.extent == 1 || offset.coefficient(lane.var) == Some(1);
            let lanes =
                Lanes { axis: cell.index.len() - 1, width: lane.extent, active: Vec::new() };
            (is_run && offset.with(lane.var, 0).is_multiple_of(lane.extent)).then(|| Access {
                buffer: cell.buffer,
                index: cell.index.iter().map(|index| index.with(lane.var, 0)).collect(),
                lanes: Some(lanes),
            })
        };
        let (from, conditions) = self.source(stage, operand, vector)?;
        let conditions = conditions.iter().map(|each| self.ranges.without(each, lane.var));
        let fetch = IntrinsicKind::Fetch {
            from: run(&from).filter(|from| from.index.len() == 1)?,
            to: run(&vector.cell)?,
            conditions: conditions.collect::<Option<_>>()?,
        };
        Some(fetch.meaning(self.evaluate(stage, operand, vector, &vector.cell)))
    }
}
