//! Runs a GPU's launch: the blocks one after another, and the threads of each side by side.
//!
//! The threads go in step through whatever holds a barrier, an exchange or a matrix instruction, and take turns through
//! all else. A fetch lands as late as it may, and until then its cells are NaN.

use std::collections::{HashMap, VecDeque};

use super::shadow::{Thread, Touch};
use super::{Argument, Array, Fault, State, run_with, tensor_cores};
use crate::gpu::{Launch, WARP};
use crate::ir::{
    Access, Affine, Intrinsic, IntrinsicKind, MatrixUnit, Multiply, Op, Stmt, Storage, Value, Var,
    count,
};

/// Copies that have started: where each goes, and its cells.
type Group = Vec<(Access, Vec<f64>)>;

/// What one thread has fetched and not yet awaited.
#[derive(Default)]
pub(super) struct InFlight {
    committed: VecDeque<Group>,
    open: Group,
}

/// All that a thread has to itself, while another runs.
#[derive(Default)]
struct Suspended {
    thread: Thread,
    vars: HashMap<Var, i64>,
    values: HashMap<Value, Vec<f64>>,
    in_flight: InFlight,
    /// Its private buffers, each with its number.
    memory: Vec<(usize, Array)>,
}

/// Runs a launch, and leaves its results in `arguments`.
pub fn run_launch(launch: &Launch, arguments: &mut [Argument]) -> Result<(), Fault> {
    run_with(&launch.kernel, arguments, |state| {
        let (grid, blank) = (state.shadow.new_team(), state.memory.clone());
        let of = |storage| {
            (0..blank.len()).filter(move |at| launch.kernel.buffers[*at].storage == storage)
        };
        for block in 0..launch.blocks {
            of(Storage::Shared).for_each(|at| state.memory[at] = blank[at].clone());
            state.block_number = block;
            let (parent, team) = (Thread::default().member(grid, block), state.shadow.new_team());
            let start = |thread| Suspended {
                thread: parent.member(team, thread),
                vars: HashMap::from([(launch.block, block), (launch.thread, thread)]),
                memory: of(Storage::Private).map(|at| (at, blank[at].clone())).collect(),
                ..Suspended::default()
            };
            let threads = (0..launch.threads).map(start).collect();
            let all = Vec::from_iter(0..launch.threads as usize);
            Team { state, threads }.block(launch.body(), &all)?;
        }
        Ok(())
    })
}

struct Team<'s, 'k> {
    state: &'s mut State<'k>,
    threads: Vec<Suspended>,
}

fn needs_others(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Let(_, Op::Exchange(..)))
        || matches!(stmt.as_intrinsic(), Some(IntrinsicKind::Barrier | IntrinsicKind::Multiply(_)))
}

impl<'k> Team<'_, 'k> {
    fn on<T>(&mut self, number: usize, action: impl FnOnce(&mut State<'k>) -> T) -> T {
        let swap = |state: &mut State<'_>, own: &mut Suspended| {
            std::mem::swap(&mut state.thread, &mut own.thread);
            std::mem::swap(&mut state.vars, &mut own.vars);
            std::mem::swap(&mut state.values, &mut own.values);
            std::mem::swap(&mut state.in_flight, &mut own.in_flight);
            own.memory
                .iter_mut()
                .for_each(|(at, array)| std::mem::swap(&mut state.memory[*at], array));
        };
        swap(self.state, &mut self.threads[number]);
        let outcome = action(self.state);
        swap(self.state, &mut self.threads[number]);
        outcome
    }

    /// Those of `active` for which all of `conditions` are at least zero, and the others.
    fn split(&mut self, active: &[usize], conditions: &[Affine]) -> (Vec<usize>, Vec<usize>) {
        active.iter().partition(|number| self.on(**number, |state| state.least(conditions) >= 0))
    }

    /// `active` are the threads that have come here.
    fn block(&mut self, block: &[Stmt], active: &[usize]) -> Result<(), Fault> {
        for stmt in block.iter().filter(|_| !active.is_empty()) {
            match stmt {
                _ if count(std::slice::from_ref(stmt), needs_others) == 0 => {
                    active.iter().try_for_each(|it| self.on(*it, |state| state.stmt(stmt)))?
                }
                Stmt::For(inner) => {
                    let ends =
                        active.iter().map(|it| self.on(*it, |state| state.least(&inner.upper)));
                    for at in 0..ends.max().unwrap_or(0) {
                        active
                            .iter()
                            .for_each(|it| _ = self.threads[*it].vars.insert(inner.var, at));
                        let (inside, _) =
                            self.split(active, &crate::analysis::Facts::bounds(inner));
                        self.block(&inner.body, &inside)?;
                    }
                }
                Stmt::If(branch) => {
                    let (then, otherwise) = self.split(active, &branch.conditions);
                    self.block(&branch.then, &then)?;
                    self.block(&branch.otherwise, &otherwise)?;
                }
                Stmt::Let(result, Op::Exchange(value, mask)) => {
                    self.exchange(*result, *value, *mask as usize, active)?
                }
                Stmt::Intrinsic(intrinsic) => match &intrinsic.kind {
                    IntrinsicKind::Barrier => self.barrier(active)?,
                    IntrinsicKind::Multiply(multiply) => self.multiply(multiply, active)?,
                    _ => self.block(&intrinsic.meaning, active)?,
                },
                _ => unreachable!("nothing else needs other threads"),
            }
        }
        Ok(())
    }

    fn barrier(&mut self, active: &[usize]) -> Result<(), Fault> {
        if active.len() < self.threads.len() {
            return Err(Fault::Divergent("a barrier"));
        }
        self.threads.iter_mut().for_each(|each| each.thread = each.thread.past_barrier());
        Ok(())
    }

    fn multiply(&mut self, multiply: &Multiply, active: &[usize]) -> Result<(), Fault> {
        let size = if multiply.unit == MatrixUnit::Warp { WARP } else { 4 * WARP } as usize;
        for group in active.chunk_by(|a, b| a / size == b / size) {
            if group.len() < size {
                return Err(Fault::Divergent("a matrix instruction"));
            }
            let named = multiply.tiles.each_ref().map(|tile| {
                let cell = |it: &usize| self.on(*it, |state| state.least(&tile.cell.index));
                Vec::from_iter(group.iter().map(cell))
            });
            for (tile, named) in multiply.tiles.iter().zip(&named) {
                if !tensor_cores::can_be_named(multiply.unit, tile, named) {
                    return Err(Fault::Misplaced(
                        self.state.kernel.buffer(tile.cell.buffer).name.clone(),
                    ));
                }
            }
            for (member, number) in (0..).zip(group) {
                self.on(*number, |state| state.multiply(multiply, &named, member))?;
            }
        }
        Ok(())
    }

    fn exchange(
        &mut self,
        result: Value,
        value: Value,
        mask: usize,
        active: &[usize],
    ) -> Result<(), Fault> {
        for warp in active.chunk_by(|a, b| a / WARP as usize == b / WARP as usize) {
            if warp.len() < WARP as usize || mask >= WARP as usize {
                return Err(Fault::Divergent("an exchange in a warp"));
            }
            for number in warp {
                let theirs = self.on(number ^ mask, |state| state.get(value))?;
                self.on(*number, |state| state.set(result, theirs))?;
            }
        }
        Ok(())
    }
}

impl State<'_> {
    /// One that concerns no other thread.
    pub(super) fn intrinsic(&mut self, intrinsic: &Intrinsic) -> Result<(), Fault> {
        match &intrinsic.kind {
            IntrinsicKind::Barrier => return Err(Fault::Divergent("a barrier")),
            IntrinsicKind::Fetch { from, to, conditions } => {
                let mut cells = vec![0.0; from.width() as usize];
                if self.least(conditions) >= 0 {
                    self.each_lane(from, Touch::Read, |lane, cell| cells[lane] = *cell)?;
                }
                self.each_lane(to, Touch::Write, |_, cell| *cell = f64::NAN)?;
                let index = self.all(&to.index).into_iter().map(Affine::from).collect();
                self.in_flight.open.push((Access { index, ..to.clone() }, cells));
            }
            IntrinsicKind::Commit => {
                let group = std::mem::take(&mut self.in_flight.open);
                self.in_flight.committed.push_back(group);
            }
            IntrinsicKind::Await { pending, .. } => {
                let due = self.in_flight.committed.len().saturating_sub(*pending as usize);
                for (to, cells) in Vec::from_iter(self.in_flight.committed.drain(..due).flatten()) {
                    self.each_lane(&to, Touch::Write, |lane, cell| *cell = cells[lane])?;
                }
            }
            IntrinsicKind::Multiply(_) => return Err(Fault::Divergent("a matrix instruction")),
            IntrinsicKind::Overlap { .. } => _ = self.block(&intrinsic.meaning, &[])?,
        }
        Ok(())
    }
}
