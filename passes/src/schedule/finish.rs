//! Hands the marked loops of a schedule to the passes that finish `hop.matmul`'s too.
//!
//! Each stage at the root goes through them alone, with the stages inside it. So the time that a
//! DAG takes to lower grows with its stages, and not with their square.

use std::collections::HashSet;

use super::constants::pack_once;
use super::emit::Emitted;
use super::instructions::{self, Operand};
use super::{Level, Location, Lowered, Nest, Nests, State, Target, copies, micro_kernel};
use crate::Refusal;
use crate::analysis::{Facts, sites};
use crate::ir::{Affine, Block, BufferId, Kernel, Param, Stmt, Storage, visit};
use crate::pass::{self, Remarks};
use crate::primitives::{self, Words};
use crate::te::TensorId;

pub fn run(
    emitted: Emitted,
    state: &State,
    nests: &Nests,
    target: &Target<'_>,
) -> Result<Lowered, Refusal> {
    let Emitted { mut kernel, buffers } = emitted;
    check_regions(&kernel, state, &buffers)?;
    let buffer = |id: TensorId| buffers[id.0].expect("it is read or written");
    let stages = Vec::from_iter(state.order.iter().filter_map(|id| Some((*id, nests.get(*id)?))));
    let mut words = instructions::group_all(&mut kernel, state, nests, target.machine.isa)?;
    let mut packed = Vec::new();
    for (id, nest) in &stages {
        for cache in state.caches(*id).iter().filter(|cache| cache.location == Location::Nowhere) {
            let source = buffer(cache.tensor);
            let mut all = Vec::from_iter(words.iter_mut().map(|(_, it)| it));
            if all.iter().filter(|it| it.source == source).count() > 1 {
                return Err(Refusal::unsupported("a constant is packed for one instruction only"));
            }
            let layout = Words::with_formulas(&mut kernel, &mut all, |kernel, all| {
                let own = all.iter_mut().map(|it| &mut **it).find(|it| it.source == source);
                pack_once(kernel, (source, own), nest, cache, nests)
            });
            packed.extend(layout.map(|layout| (cache.tensor, layout)));
        }
    }

    // What one part leaves for the next must not pass for that part's scratch memory.
    let roots = stages.iter().filter(|(_, nest)| nest.around.is_empty());
    let roots = Vec::from_iter(roots.map(|(id, _)| buffer(*id)));
    let to_argument =
        |id: &BufferId| std::mem::replace(&mut kernel.buffers[id.0].storage, Storage::Argument);
    let storages = Vec::from_iter(roots.iter().map(to_argument));
    let (mut body, mut remarks) = (Block::new(), Remarks::new());
    for part in split_after_writes(std::mem::take(&mut kernel.body), &roots, &kernel.params) {
        let written = written_buffers(&part);
        let own = stages.iter().copied().filter(|(id, _)| written.contains(&buffer(*id)));
        kernel.body = part;
        let part =
            Part { state, nests, target, buffers: &buffers, words: &words, stages: own.collect() };
        remarks.extend(part.finish(&mut kernel)?);
        body.append(&mut kernel.body);
    }
    for (id, storage) in roots.iter().zip(storages).rev() {
        kernel.buffers[id.0].storage = storage;
    }
    words.iter().for_each(|(_, words)| words.retire(&mut kernel));
    kernel.body = body;
    remarks.dedup();
    Ok(Lowered { kernel, packed, remarks })
}

/// Has ISL confirm that each read lies in the region that its stage computes.
fn check_regions(
    kernel: &Kernel,
    state: &State,
    buffers: &[Option<BufferId>],
) -> Result<(), Refusal> {
    let all = sites(kernel, &kernel.body, &Facts::of(kernel));
    for id in state.order.iter().filter(|id| state.stages[id.0].location != Location::Root) {
        for site in all.iter().filter(|site| Some(site.buffer()) == buffers[id.0]) {
            let is_inside = |(index, size): (&Affine, &Affine)| {
                site.facts.implies(index) && site.facts.implies(&(size - index - 1))
            };
            if !site.cell.iter().zip(&kernel.buffer(site.buffer()).shape).all(is_inside) {
                return Err(super::state::read_too_soon(&state.dag, *id, "a later stage"));
            }
        }
    }
    Ok(())
}

fn written_buffers(block: &[Stmt]) -> HashSet<BufferId> {
    let mut written = HashSet::new();
    visit(block, &mut |stmt| written.extend(stmt.written().map(|access| access.buffer)));
    written
}

/// Cuts `body` after the last write to each of `buffers`, unless a value is used across the cut.
fn split_after_writes(body: Block, buffers: &[BufferId], params: &[Param]) -> Vec<Block> {
    let mut unseen: HashSet<BufferId> = buffers.iter().copied().collect();
    let (mut parts, mut live) = (Vec::<Block>::new(), HashSet::new());
    for stmt in body.into_iter().rev() {
        let alone = std::slice::from_ref(&stmt);
        let last_writes = written_buffers(alone).iter().filter(|id| unseen.remove(id)).count();
        if parts.is_empty() || last_writes > 0 && live.is_empty() {
            parts.push(Block::new());
        }
        visit(alone, &mut |stmt| live.extend(stmt.operands()));
        visit(alone, &mut |stmt| stmt.defined().iter().for_each(|value| _ = live.remove(value)));
        live.retain(|value| !params.contains(&Param::Scalar(*value)));
        parts.last_mut().expect("there is a part").push(stmt);
    }
    parts.into_iter().rev().map(|part| part.into_iter().rev().collect()).collect()
}

/// The stages that are finished together.
pub(super) struct Part<'a> {
    pub state: &'a State,
    pub nests: &'a Nests,
    target: &'a Target<'a>,
    buffers: &'a [Option<BufferId>],
    pub words: &'a [Operand],
    pub stages: Vec<(TensorId, &'a Nest)>,
}

impl Part<'_> {
    pub fn buffer(&self, id: TensorId) -> BufferId {
        self.buffers[id.0].expect("it is read or written")
    }

    /// The order is that of [`pass::ALL`]. What names a loop comes before the passes rename it.
    fn finish(&self, kernel: &mut Kernel) -> Result<Remarks, Refusal> {
        let (machine, threads) = (&self.target.machine, self.target.threads);
        let mut remarks = copies::pack(kernel, self)?;
        for (id, nest) in &self.stages {
            self.take_steps_on_loops(kernel, *id, nest)?;
        }
        primitives::simplify(kernel);
        remarks.extend(pass::vect::run_on_marks(kernel, machine)?);
        self.words.iter().for_each(|(_, words)| words.form(kernel));
        pass::unroll::run(kernel, machine)?;
        pass::scalrep::run(kernel, machine)?;
        let stages = || self.stages.iter().map(|(id, _)| &self.state.stages[id.0]);
        if stages().any(|stage| stage.prefetches_all) {
            pass::prefetch::run(kernel, machine)?;
        }
        if stages().any(|stage| stage.chooses_threads) {
            pass::parallel::run(kernel, threads)?;
        }
        Ok(remarks)
    }

    fn take_steps_on_loops(
        &self,
        kernel: &mut Kernel,
        id: TensorId,
        nest: &Nest,
    ) -> Result<(), Refusal> {
        let stage = &self.state.stages[id.0];
        let var = |kernel: &Kernel, number: usize| {
            let level = nest.loops.iter().find(|level| level.number == number)?;
            kernel.find(level.var).map(|_| level.var)
        };
        for (tensor, number, distance) in &stage.prefetches {
            if let Some(var) = var(kernel, *number) {
                pass::prefetch::at_distance(kernel, self.buffer(*tensor), var, *distance);
            }
        }
        if let Some((number, name)) =
            stage.routine.as_ref().filter(|it| !instructions::is_known(&it.1))
        {
            let routine = self.target.routines().iter().find(|routine| routine.name() == name);
            let routine = routine.ok_or_else(|| {
                Refusal::Invalid(format!(
                    "no micro-kernel is registered as '{name}', nor is it an instruction"
                ))
            })?;
            let depth = var(kernel, *number)
                .ok_or_else(|| Refusal::unsupported("the loop runs only once"))?;
            micro_kernel::call(kernel, depth, *routine, &self.target.machine)?;
        }
        let mut shared = nest.loops.iter().filter(|level| level.is_parallel);
        shared.try_for_each(|level| self.share(kernel, nest, level))
    }

    fn share(&self, kernel: &mut Kernel, nest: &Nest, level: &Level) -> Result<(), Refusal> {
        if level.is_vectorized || nest.chain().filter(|other| other.is_parallel).count() > 1 {
            return Err(Refusal::unsupported(
                "a parallel loop can be neither vectorized nor inside another",
            ));
        }
        match (kernel.find(level.var), self.target.threads.min(level.extent)) {
            (None, _) => Ok(()),
            // A schedule is as legal on one thread as it is on several.
            (_, 1) => pass::parallel::share(&mut kernel.clone(), level.var, 2),
            (_, team) => pass::parallel::share(kernel, level.var, team),
        }
    }
}
