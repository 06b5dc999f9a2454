//! Writes a schedule's nests as scalar loops, marked with what is still to be done to each.

use super::formula::Writer;
use super::{Level, Nest, Nests, State};
use crate::ir::{
    Access, Affine, Block, Branch, BufferId, Kernel, Loop, Marks, Op, Reduction, Role, Stmt,
};
use crate::machine::Machine;
use crate::te::TensorId;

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
    for id in state.order.iter().filter(|id| !dag[**id].is_output) {
        let nest = nests.get(*id).expect("it is a stage");
        let shape: Vec<i64> = nest.storage.iter().map(|axis| nest.extents[*axis]).collect();
        buffers[id.0] = Some(kernel.add_local(&dag[*id].name, dag[*id].element, &shape));
    }
    kernel.body =
        Emitter { kernel: &kernel, state, nests, machine, buffers: &buffers }.stages_in(None);
    Emitted { kernel, buffers }
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    state: &'a State,
    nests: &'a Nests,
    machine: &'a Machine,
    buffers: &'a [Option<BufferId>],
}

fn guarded(conditions: Vec<Affine>, block: Block) -> Block {
    if conditions.is_empty() { block } else { vec![Branch::guard(conditions, block)] }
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
    vec![Stmt::For(Loop { body: guarded(guards, body), ..each })]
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
        let write = |value| {
            kind.map_or(Stmt::Store(target.clone(), value), |kind| {
                Stmt::Update(target.clone(), kind, value)
            })
        };
        let constraints = [&nest.constraints[..], &nest.domain].concat();
        let mut body =
            guarded(outside(&nest.domain, loops), writer.block(&nest.body, tensor.element, &write));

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
        for at in (0..=loops.len()).rev() {
            if let Some(level) = loops.get(at) {
                body = repeat(
                    level,
                    &loops[at + 1..],
                    &constraints,
                    marks(at),
                    [self.stages_in(Some(level)), body].concat(),
                );
            }
            if let Some(kind) = kind.filter(|_| at == run) {
                let mut start = Block::new();
                let identity = self.kernel.define(
                    &mut start,
                    tensor.element,
                    Op::Constant(kind.identity(tensor.element)),
                );
                start.push(Stmt::Store(target.clone(), identity));
                for at in (run..loops.len()).rev().filter(|at| !loops[*at].is_reduction) {
                    start = repeat(
                        &loops[at],
                        &loops[at + 1..],
                        &nest.constraints,
                        Marks { unroll: None, ..marks(at) },
                        start,
                    );
                }
                let is_first = loops[..run]
                    .iter()
                    .filter(|level| sums(level))
                    .map(|level| level.var * -1)
                    .collect();
                body = [guarded(is_first, self.kernel.duplicate(&start).0), body].concat();
            }
        }
        guarded(outside(&nest.constraints, loops), body)
    }

    fn hosts(&self, level: &Level) -> bool {
        let mut nests = self.state.order.iter().filter_map(|id| self.nests.get(*id));
        nests.any(|nest| nest.around.iter().any(|other| other.var == level.var))
    }
}
