//! `-hopt-all` on plain loops: finds the sums and sweeps in any affine nest, and plans them.
//!
//! 1. `flatten` takes a nest apart into statements. `homes` and `expand` remove the dependences that
//!    come only from reusing a temporary.
//! 2. `arrange` gives each statement as many loops of its own as the dependences allow. `blocking`,
//!    `skewing` and `strips` cut loops into blocks where that frees a product or saves a trip to memory.
//! 3. `emit` lifts each statement that sums or transposes to a tensor expression (`stage`), which the
//!    planner treats like any other, and puts the loops that come of it back (`splice`).
//!
//! Every step rests on accesses and dependences alone. A nest that would gain nothing stays as it is.

mod arrange;
mod blocking;
mod confine;
mod cost;
mod domain;
mod emit;
mod expand;
mod flatten;
mod formula;
mod homes;
mod levels;
mod loops;
mod order;
mod rows;
mod skewing;
mod splice;
mod stage;
mod statement;
mod strips;
mod twins;
mod window;

use self::arrange::{Arranged, Node};
use self::statement::Statement;
use crate::Refusal;
use crate::analysis::{Facts, Reordering, find_dependence};
use crate::ir::{BufferId, Kernel, Op, Stmt, Storage, count};
use crate::machine::Machine;
use crate::pass::Remarks;
use crate::primitives::remove_dead_values;

/// A nest of fewer iterations is left to LLVM, which unrolls it.
const MIN_RUNS: f64 = 512.0;

#[derive(Clone, Copy)]
pub struct Settings {
    pub machine: Machine,
    pub threads: i64,
    pub is_explaining: bool,
}

/// Runs one step, and says whether that ended in time.
pub type Timer<'a> = &'a dyn Fn(&mut dyn FnMut()) -> bool;

fn timed<T>(timer: Timer<'_>, mut step: impl FnMut() -> T) -> Option<T> {
    let mut result = None;
    let is_in_time = timer(&mut || result = Some(step()));
    result.filter(|_| is_in_time)
}

/// A kernel whose loops a user wrote.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub kernel: &'a Kernel,
    /// Its arguments of one cell in which no value enters a nest or leaves it.
    pub scratch: &'a [BufferId],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prospect {
    Gains,
    /// It only fills cells with a constant, which a sum after it may do instead.
    Fills,
}

/// Whether [`run`] has a use for the kernel, or else why it should stay as it is.
pub fn survey(source: Source<'_>, settings: &Settings) -> Result<Prospect, Refusal> {
    let mut kernel = source.kernel.clone();
    let mut verdict = Err(Refusal::unsupported("it has no loop"));
    for nest in Nest::all(source, settings) {
        match nest.arrange(&mut kernel) {
            Ok((Prospect::Gains, _)) => return Ok(Prospect::Gains),
            other => verdict = other.map(|(prospect, _)| prospect),
        }
    }
    verdict
}

/// The new kernel, and what `--explain` says of it.
pub fn run(
    source: Source<'_>,
    settings: &Settings,
    timer: Timer<'_>,
) -> Result<(Kernel, Remarks), Refusal> {
    let (mut kernel, mut nests) = (source.kernel.clone(), Nest::all(source, settings).into_iter());
    let mut all = Arranged::default();
    for stmt in std::mem::take(&mut kernel.body) {
        let nest = if stmt.blocks().is_empty() { None } else { nests.next() };
        match (nest.and_then(|nest| timed(timer, || nest.arrange(&mut kernel).ok())?), &stmt) {
            (Some((_, arranged)), _) => all.append(arranged),
            // It would keep the nests around it from being neighbours.
            (None, Stmt::Let(_, Op::Constant(_))) => all.nodes.insert(0, Node::Kept(stmt)),
            (None, _) => all.nodes.push(Node::Kept(stmt)),
        }
    }
    all.notes.extend(strips::fuse(&kernel, &mut all.nodes, settings));
    let facts = Facts::of(source.kernel);
    let mut emitter = emit::Emitter::new(&mut kernel, settings, timer);
    let body = emitter.block(&all.nodes, &facts).ok_or_else(unbounded)?;
    all.notes.extend(emitter.notes);
    kernel.body = body;
    remove_dead_values(&mut kernel);
    Ok((kernel, all.notes))
}

fn unbounded() -> Refusal {
    Refusal::unsupported("the bounds of its loops are too complex to reorder them")
}

/// A loop or a branch at the top of a kernel.
struct Nest<'a> {
    source: Source<'a>,
    /// Its position in the kernel.
    number: usize,
    settings: &'a Settings,
}

impl<'a> Nest<'a> {
    fn all(source: Source<'a>, settings: &'a Settings) -> Vec<Nest<'a>> {
        let numbers =
            (0..source.kernel.body.len()).filter(|at| !source.kernel.body[*at].blocks().is_empty());
        numbers.map(|number| Nest { source, number, settings }).collect()
    }

    fn stmt(&self) -> &'a Stmt {
        &self.source.kernel.body[self.number]
    }

    /// `kernel` gets the buffers that the result needs.
    fn arrange(&self, kernel: &mut Kernel) -> Result<(Prospect, Arranged), Refusal> {
        let (mut statements, temporaries) = self.statements(kernel)?;
        if statements.iter().any(Statement::is_tiled) {
            return Err(Refusal::unsupported("its loops are tiled already"));
        }
        let mut expanded = statements.clone();
        expand::scratch_buffers(kernel, self.stmt(), &mut expanded, &temporaries);
        let is_expanded = expanded != statements;
        [&mut statements, &mut expanded].into_iter().for_each(|all| weigh(kernel, all));

        let is_tiny = statements.iter().map(|it| it.runs).sum::<f64>() < MIN_RUNS;
        let arrange = |all| (!is_tiny).then(|| arrange::run(kernel, all, self.settings))?;
        let mut best = arrange(&statements);
        if let Some(mut other) = is_expanded.then(|| arrange(&expanded)).flatten()
            && best.as_ref().is_none_or(|best| other.cycles < best.cycles * 0.9)
        {
            other.notes.push("each iteration gets its own copy of a temporary".into());
            best = Some(other);
        }
        match (best, &statements[..]) {
            (Some(best), _) if best.gains_on(&statements) => Ok((Prospect::Gains, best)),
            (_, [only]) if only.formula.as_constant().is_some() && only.reduction.is_none() => {
                let nodes = vec![Node::Free(only.clone())];
                Ok((Prospect::Fills, Arranged { nodes, ..Arranged::default() }))
            }
            _ if is_tiny => Err(Refusal::unsupported("it is too small to gain from another order")),
            (Some(_), _) => Err(self.why_no_gain()),
            (None, _) => Err(unbounded()),
        }
    }

    /// Also gives the cells that each use sets before it reads them, and that nothing reads later.
    fn statements(&self, kernel: &mut Kernel) -> Result<(Vec<Statement>, Vec<BufferId>), Refusal> {
        if !self.stmt().defined().is_empty() {
            return Err(Refusal::unsupported("its outermost loop has a result"));
        }
        let (known, facts) = (kernel.buffers.len(), Facts::of(kernel));
        let mut all =
            flatten::statements(kernel, self.stmt(), &self.source.kernel.body[..self.number])?;
        let mut temporaries = Vec::new();
        for id in (0..kernel.buffers.len()).rev().map(BufferId) {
            if id.0 >= known
                || id.0 < self.source.kernel.buffers.len()
                    && self.is_private_cell(id)
                    && homes::is_set_first(&all, id)
            {
                homes::settle(kernel, &mut all, id);
                temporaries.push(id);
            }
        }
        all.retain(|statement| facts.allows(&statement.domain));
        all.iter_mut().for_each(|it| it.time[0] = &it.time[0] + ((self.number as i64) << 32));
        Ok((all, temporaries))
    }

    /// Whether a buffer is one cell, which nothing outside the nest reads.
    fn is_private_cell(&self, id: BufferId) -> bool {
        let Source { kernel, scratch } = self.source;
        let (buffer, touches) =
            (kernel.buffer(id), |it: &Stmt| it.access().is_some_and(|it| it.buffer == id));
        scratch.contains(&id)
            || buffer.storage == Storage::Local
                && buffer.bytes() == Some(buffer.element.bytes())
                && count(&kernel.body, touches) == count(std::slice::from_ref(self.stmt()), touches)
    }

    fn why_no_gain(&self) -> Refusal {
        let first = self.stmt().as_loop().map(|each| each.var);
        match first.and_then(|var| find_dependence(self.source.kernel, var, Reordering::Arbitrary))
        {
            Some(found) => Refusal::Unsupported(format!("no order that keeps {found} is faster")),
            None => Refusal::unsupported("its loops are in the best order already"),
        }
    }
}

/// Finds the reductions among the statements, and estimates what each costs as it is.
fn weigh(kernel: &Kernel, all: &mut [Statement]) {
    let facts = Facts::of(kernel);
    for statement in all {
        let element = statement.formula.element();
        if let Some((kind, term)) = statement.as_update()
            && kernel.may_reorder(element)
            && element.arithmetic() == element
        {
            (statement.reduction, statement.formula) = (Some(kind), term);
        }
        statement.runs = cost::points(statement, &facts);
        statement.written_cycles = cost::as_written(kernel, statement, &facts);
    }
}
