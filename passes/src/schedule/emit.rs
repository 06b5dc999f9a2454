//! Writes a schedule's nests as scalar loops, marked with what is still to be done to each.

use std::collections::HashMap;

use super::formula::Writer;
use super::{Level, Nest, Nests, State};
use crate::ir::{
    Access, Affine, Block, Branch, BufferId, Kernel, Loop, Marks, Op, Reduction, Role, Stmt, Value,
    Var,
};
use crate::machine::Machine;
use crate::te::{Tensor, TensorId};

pub struct Emitted {
    pub kernel: Kernel,
    /// Of each tensor that has one.
    pub buffers: Vec<Option<BufferId>>,
}

pub fn run(state: &State, nests: &Nests, machine: &Machine) -> Emitted {
    let (dag, mut kernel) = (&state.dag, Kernel::default());
    nests.extents.iter().for_each(|_| _ = kernel.fresh_var());
    let mut buffers = vec![None; dag.tensors.len()];
    for id in dag.inputs().into_iter().chain(dag.outputs()) {
        let shape: Vec<_> = dag[id].shape.iter().copied().map(Some).collect();
        buffers[id.0] = Some(kernel.add_argument(&dag[id].name, dag[id].element, &shape, true));
    }
    let mut partial_sums = HashMap::new();
    for id in &state.order {
        let loops = &nests.get(*id).expect("it is a stage").loops;
        for (at, level) in loops.iter().enumerate().filter(|(_, level)| level.starts_partial_sum) {
            partial_sums.insert(level.var, partial_sum(&mut kernel, &dag[*id], loops, at));
        }
    }
    for id in state.order.iter().filter(|id| !dag[**id].is_output) {
        let nest = nests.get(*id).expect("it is a stage");
        let shape: Vec<i64> = nest.storage.iter().map(|axis| nest.extents[*axis]).collect();
        buffers[id.0] = Some(kernel.add_local(&dag[*id].name, dag[*id].element, &shape));
    }
    kernel.body =
        Emitter { kernel: &kernel, state, nests, machine, buffers: &buffers, partial_sums }
            .stages_in(None);
    Emitted { kernel, buffers }
}

/// The cell that the loops from `first` on sum into, in a new buffer. Each lane has its own.
fn partial_sum(kernel: &mut Kernel, tensor: &Tensor, loops: &[Level], first: usize) -> Access {
    let mut axes = Vec::from_iter(loops[first..].iter().filter(|level| !level.is_reduction));
    axes.extend(loops[..first].iter().filter(|level| level.is_vectorized));
    axes.retain(|level| level.extent > 1);
    axes.sort_by_key(|level| level.is_vectorized);
    let shape = Vec::from_iter(axes.iter().map(|level| level.extent));
    let buffer = kernel.add_local(&format!("{}_sum", tensor.name), tensor.element, &shape);
    Access::new(buffer, axes.iter().map(|level| level.var.into()).collect())
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    state: &'a State,
    nests: &'a Nests,
    machine: &'a Machine,
    buffers: &'a [Option<BufferId>],
    /// For each loop that starts one.
    partial_sums: HashMap<Var, Access>,
}

/// The loop of `level` around `body`, as tight as the constraints make it. `inner` are the loops
/// between it and the formula, which answer for the constraints that they are in.
fn repeat(
    level: &Level,
    inner: &[Level],
    constraints: &[Affine],
    marks: Marks,
    body: Block,
) -> Block {
    if level.extent == 1 {
        return body;
    }
    let (mut each, mut guards) =
        (Loop::new(level.var, vec![level.extent.into()], marks, Block::new()), Vec::new());
    for constraint in constraints.iter().filter(|constraint| constraint.uses(level.var)) {
        let inner = Vec::from_iter(inner.iter().filter(|level| constraint.uses(level.var)));
        // An inner loop that can only tighten a constraint leaves it loosest in its first iteration.
        let is_projectable = inner
            .iter()
            .all(|level| constraint.coefficient(level.var).is_some_and(|slope| slope < 0));
        let rest =
            inner.iter().fold(constraint.with(level.var, 0), |rest, level| rest.with(level.var, 0));
        match constraint.coefficient(level.var) {
            Some(slope @ ..=-1) if is_projectable => each.upper.push(rest.floor_div(-slope) + 1),
            Some(slope @ 1..) if inner.is_empty() => each.lower.push((-rest).ceil_div(slope)),
            _ => guards.extend(inner.is_empty().then(|| constraint.clone())),
        }
    }
    vec![Stmt::For(Loop { body: Branch::guarded(guards, body), ..each })]
}

/// The constraints that none of `loops` is in.
fn outside(constraints: &[Affine], loops: &[Level]) -> Vec<Affine> {
    constraints
        .iter()
        .filter(|constraint| !loops.iter().any(|level| constraint.uses(level.var)))
        .cloned()
        .collect()
}

impl Emitter<'_> {
    fn access(&self, tensor: TensorId, index: &[Affine]) -> Access {
        Access::new(
            self.buffers[tensor.0].expect("it is read or written"),
            self.nests.local_index(tensor, index),
        )
    }

    /// The stages that stand in a loop, or at the root.
    fn stages_in(&self, host: Option<&Level>) -> Block {
        let here = |id: &TensorId| {
            let nest = self.nests.get(*id)?;
            (nest.around.last().map(|level| level.var) == host.map(|level| level.var))
                .then(|| self.stage(*id, nest))
        };
        self.state.order.iter().filter_map(here).flatten().collect()
    }

    fn stage(&self, id: TensorId, nest: &Nest) -> Block {
        let (tensor, loops) = (&self.state.dag[id], &nest.loops);
        let (target, kind) =
            (self.access(id, &nest.point[..tensor.shape.len()]), tensor.reduction());
        let writer = Writer {
            kernel: self.kernel,
            dag: &self.state.dag,
            extents: &self.nests.extents,
            access: &|tensor, index| self.access(tensor, index),
            is_term: kind == Some(Reduction::Add),
        };
        // Where the terms go that come from inside the first `depth` loops.
        let total = |depth: usize| {
            let mut partial = loops[..depth].iter().rev();
            partial.find_map(|level| self.partial_sums.get(&level.var)).unwrap_or(&target).clone()
        };
        let write = |value| {
            kind.map_or(Stmt::Store(target.clone(), value), |kind| {
                Stmt::Update(total(loops.len()), kind, value)
            })
        };
        let constraints = [&nest.constraints[..], &nest.domain].concat();
        let mut body = Branch::guarded(
            outside(&nest.domain, loops),
            writer.block(&nest.body, tensor.element, &write),
        );

        // Sums start before the innermost run of their loops, so that registers can last through it.
        let hosted = loops
            .iter()
            .rposition(|level| level.extent > 1 && self.hosts(level))
            .map_or(0, |at| at + 1);
        let tile = nest.tile_start(self.machine.lanes(tensor.element.arithmetic())).max(hosted);
        let sums = |level: &Level| level.is_reduction && level.extent > 1;
        let last = loops[..tile]
            .iter()
            .rposition(sums)
            .or(loops.iter().position(sums))
            .map_or(loops.len(), |at| at + 1);
        let run = loops[..last]
            .iter()
            .rposition(|level| !level.is_reduction && level.extent > 1)
            .map_or(0, |at| at + 1);
        let is_cut = |level: &Level| level.starts_partial_sum;
        let start = run.min(loops.iter().position(is_cut).unwrap_or(run));
        let run = run.max(loops.iter().rposition(is_cut).unwrap_or(run));
        let marks = |at: usize| {
            let role = match &loops[at] {
                _ if at >= tile => Role::Register,
                level if !level.is_reduction => Role::Tile,
                _ if at >= run => Role::Depth,
                _ => Role::Block,
            };
            let unroll = Some(loops[at].unroll).filter(|factor| *factor > 1 && at < tile);
            Marks { vectorize: loops[at].is_vectorized, unroll, ..role.into() }
        };
        // `stmt` for each cell of the loops from `first` on, with the value of `op`.
        let for_each_cell = |first: usize, op: Op, stmt: &dyn Fn(Value) -> Stmt| {
            let mut block = Block::new();
            let value = self.kernel.define(&mut block, tensor.element, op);
            block.push(stmt(value));
            for at in (first..loops.len()).rev().filter(|at| !loops[*at].is_reduction) {
                let marks = Marks { unroll: None, ..marks(at) };
                block = repeat(&loops[at], &loops[at + 1..], &nest.constraints, marks, block);
            }
            self.kernel.duplicate(&block).0
        };
        let clear = |first: usize, cell: &Access, kind: Reduction| {
            let identity = Op::Constant(kind.identity(tensor.element));
            for_each_cell(first, identity, &|value| Stmt::Store(cell.clone(), value))
        };
        for at in (0..=loops.len()).rev() {
            if let Some(level) = loops.get(at) {
                body = repeat(
                    level,
                    &loops[at + 1..],
                    &constraints,
                    marks(at),
                    [self.stages_in(Some(level)), body].concat(),
                );
                if let Some(partial) = self.partial_sums.get(&level.var) {
                    let add = for_each_cell(at, Op::Load(partial.clone()), &|value| {
                        Stmt::Update(total(at), Reduction::Add, value)
                    });
                    body = [clear(at, partial, Reduction::Add), body, add].concat();
                }
            }
            if let Some(kind) = kind.filter(|_| at == start) {
                let earlier = loops[..start].iter().filter(|level| sums(level));
                let is_first = earlier.map(|level| level.var * -1).collect();
                body = [Branch::guarded(is_first, clear(start, &target, kind)), body].concat();
            }
        }
        Branch::guarded(outside(&nest.constraints, loops), body)
    }

    fn hosts(&self, level: &Level) -> bool {
        let mut nests = self.state.order.iter().filter_map(|id| self.nests.get(*id));
        nests.any(|nest| nest.around.iter().any(|other| other.var == level.var))
    }
}
