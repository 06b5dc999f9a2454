//! Writes a schedule's nests as scalar loops, marked with what is still to be done to each.

mod running;

use std::collections::HashMap;
use std::ops::Range;

use super::bounds::{Constraints, everywhere, outside, repeat, somewhere};
use super::formula::Writer;
use super::nests::Detail;
use super::state::Sweep;
use super::{Level, Nest, Nests, State, diagonal};
use crate::ir::{Access, Affine, Block, Branch, BufferId, Kernel, Marks, Op, Param, Reduction};
use crate::ir::{Binary, Role, Scalar, Stmt, Value, Var, rename_values, visit, visit_mut};
use crate::machine::Machine;
use crate::primitives::remove_dead_values;
use crate::te::{Expr, MAX_CELLS, Strides, Tensor, TensorId};

/// A running sum of more terms of `f32` than this is kept in `f64`, since it cannot be cut into parts.
const MAX_NARROW_SCAN: i64 = 256;

pub struct Emitted {
    pub kernel: Kernel,
    /// Of each tensor that has one.
    pub buffers: Vec<Option<BufferId>>,
}

/// The kernel takes the sizes, then the inputs, and then the outputs.
pub fn run(state: &State, nests: &Nests, machine: &Machine) -> Emitted {
    let (dag, overlay, mut kernel) = (&state.dag, &state.overlay, Kernel::default());
    let vars = Vec::from_iter(nests.extents.iter().map(|_| kernel.fresh_var()));
    kernel.params.extend(vars[..overlay.sizes.len()].iter().copied().map(Param::Index));
    let (mut buffers, mut scalars) = (vec![None; dag.tensors.len()], Vec::new());
    for id in dag.inputs().into_iter().chain(dag.outputs()) {
        let (Tensor { name, element, .. }, passing) = (&dag[id], overlay.passing(id));
        if passing.is_scalar {
            scalars.push((id, kernel.add_scalar(*element)));
        } else {
            let buffer = kernel.add_argument(name, *element, &[], passing.strides != Strides::All);
            kernel.buffers[buffer.0].shape = overlay.shape(dag, id);
            buffers[id.0] = Some(buffer);
        }
    }
    let mut running = HashMap::new();
    for id in &state.order {
        let loops = &nests.get(*id).expect("it is a stage").loops;
        for (at, level) in loops.iter().enumerate().filter(|(_, level)| level.starts_partial_sum) {
            running.insert(level.var, partial_sum(&mut kernel, &dag[*id], loops, at));
        }
        if let Some(sweep) = state.stages[id.0].sweep {
            running.insert(loops[sweep.axis].var, carry(&mut kernel, &dag[*id], loops, sweep));
        }
    }
    for id in state.order.iter().filter(|id| !dag[**id].is_output) {
        let (nest, sizes) = (nests.get(*id).expect("it is a stage"), &nests.detail(*id).sizes);
        let shape = nest.storage.iter().map(|axis| sizes[*axis].clone()).collect();
        buffers[id.0] = Some(add_local(&mut kernel, &dag[*id].name, dag[*id].element, shape));
    }
    let mut factors = HashMap::new();
    for id in &state.order {
        if let Some((maximum, _)) = state.runs_with(*id).next() {
            let shape = kernel.buffer(buffers[maximum.0].expect("it is a stage")).shape.clone();
            let name = format!("{}_factor", dag[maximum].name);
            factors.insert(maximum, add_local(&mut kernel, &name, dag[maximum].element, shape));
        }
    }
    // A scalar is read as any tensor is, until `pass_by_value` replaces those loads.
    for (id, _) in &scalars {
        buffers[id.0] = Some(kernel.add_local(&dag[*id].name, dag[*id].element, &[]));
    }
    let emitter =
        Emitter { kernel: &kernel, state, nests, machine, buffers: &buffers, running, factors };
    kernel.body = emitter.stages_in(None);
    scalars.into_iter().for_each(|(id, value)| pass_by_value(&mut kernel, buffers[id.0], value));
    Emitted { kernel, buffers }
}

fn add_local(kernel: &mut Kernel, name: &str, element: Scalar, shape: Vec<Affine>) -> BufferId {
    let buffer = kernel.add_local(name, element, &[]);
    kernel.buffers[buffer.0].shape = shape;
    buffer
}

/// A cell for each iteration of `loops`, in a new buffer.
fn cell_for_each(
    kernel: &mut Kernel,
    name: &str,
    element: Scalar,
    mut loops: Vec<&Level>,
) -> Access {
    loops.retain(|level| level.extent > 1);
    loops.sort_by_key(|level| level.is_vectorized);
    let shape = loops.iter().map(|level| level.size.clone()).collect();
    let index = loops.iter().map(|level| level.var.into()).collect();
    Access::new(add_local(kernel, name, element, shape), index)
}

/// The cell that the loops from `first` on sum into. Each lane has its own.
fn partial_sum(kernel: &mut Kernel, tensor: &Tensor, loops: &[Level], first: usize) -> Access {
    let mut axes = Vec::from_iter(loops[first..].iter().filter(|level| !level.is_reduction));
    axes.extend(loops[..first].iter().filter(|level| level.is_vectorized));
    cell_for_each(kernel, &format!("{}_sum", tensor.name), tensor.element, axes)
}

/// The cell that holds a scan's result so far.
fn carry(kernel: &mut Kernel, tensor: &Tensor, loops: &[Level], sweep: Sweep) -> Access {
    let is_long_sum = sweep.kind == Reduction::Add && loops[sweep.axis].extent > MAX_NARROW_SCAN;
    let element =
        if is_long_sum && tensor.element.is_float() { Scalar::F64 } else { tensor.element };
    let inner = loops[sweep.axis + 1..].iter().collect();
    cell_for_each(kernel, &format!("{}_carry", tensor.name), element, inner)
}

fn pass_by_value(kernel: &mut Kernel, buffer: Option<BufferId>, scalar: Value) {
    let mut renames = HashMap::new();
    visit(&kernel.body, &mut |stmt| match stmt {
        Stmt::Let(value, Op::Load(access)) if Some(access.buffer) == buffer => {
            renames.insert(*value, scalar);
        }
        _ => {}
    });
    rename_values(&mut kernel.body, &renames);
    remove_dead_values(kernel);
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    state: &'a State,
    nests: &'a Nests,
    machine: &'a Machine,
    buffers: &'a [Option<BufferId>],
    /// For each loop that starts a partial sum or runs a scan, the cell that holds it.
    running: HashMap<Var, Access>,
    /// For each running maximum, what the sums that follow it are multiplied by after a block.
    factors: HashMap<TensorId, BufferId>,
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
            (nest.around.last().map(|level| level.var) == host.map(|level| level.var)).then(|| {
                let bounds = if host.is_none() { self.bounds() } else { Vec::new() };
                let guards = [bounds, outside(&nest.constraints, &nest.loops)].concat();
                Branch::guarded(guards, Stage::new(self, *id, nest).with_running_maximum())
            })
        };
        self.state.order.iter().filter_map(here).flatten().collect()
    }

    /// The passes learn the bounds of the sizes from a test of these.
    fn bounds(&self) -> Vec<Affine> {
        let bounds = self.state.overlay.sizes.iter().zip(0..).flat_map(|(size, number)| {
            let least = (size.least > 0).then(|| Var(number) - size.least);
            least.into_iter().chain((size.most < MAX_CELLS).then(|| Var(number) * -1 + size.most))
        });
        bounds.collect()
    }

    fn hosts(&self, level: &Level) -> bool {
        let mut nests = self.state.order.iter().filter_map(|id| self.nests.get(*id));
        nests.any(|nest| nest.around.iter().any(|other| other.var == level.var))
    }
}

/// One stage, and the places among its loops at which something starts.
struct Stage<'a> {
    emitter: &'a Emitter<'a>,
    id: TensorId,
    tensor: &'a Tensor,
    nest: &'a Nest,
    detail: &'a Detail,
    target: Access,
    /// The register tile.
    tile: usize,
    /// The run of the reduction's loops that the tile's registers last through.
    run: usize,
    /// The loops before which the target is cleared. `None` if it is not.
    start: Option<usize>,
}

fn sums(level: &Level) -> bool {
    level.is_reduction && level.extent > 1
}

impl<'a> Stage<'a> {
    fn new(emitter: &'a Emitter<'a>, id: TensorId, nest: &'a Nest) -> Stage<'a> {
        let (tensor, detail, loops) =
            (&emitter.state.dag[id], emitter.nests.detail(id), &nest.loops);
        let after = |found: Option<usize>| found.map_or(0, |at| at + 1);
        let hosted =
            after(loops.iter().rposition(|level| level.extent > 1 && emitter.hosts(level)));
        let tile = nest.tile_start(emitter.machine.lanes(tensor.element.arithmetic())).max(hosted);
        // Sums start before the innermost run of their loops, so that registers can last through it.
        let first = loops.iter().position(sums);
        let last = loops[..tile].iter().rposition(sums).or(first).map_or(loops.len(), |at| at + 1);
        let run =
            after(loops[..last].iter().rposition(|level| !level.is_reduction && level.extent > 1));
        let is_cut = |level: &Level| level.starts_partial_sum;
        // Inside a loop of the sum, a cell is cleared with its first term, so it must have that one.
        let before_all = first.filter(|_| !detail.late.is_empty());
        let before_all = emitter.state.runs_with(id).next().map(|_| 0).or(before_all);
        let start =
            [loops.iter().position(is_cut), before_all].into_iter().flatten().fold(run, usize::min);
        let is_cleared = tensor.reduction().is_some()
            && !emitter.state.overlay.passing(id).accumulates
            && !emitter.state.is_running(id);
        Stage {
            emitter,
            id,
            tensor,
            nest,
            detail,
            target: emitter.access(id, &nest.point[..tensor.shape.len()]),
            tile,
            run: run.max(loops.iter().rposition(is_cut).unwrap_or(run)),
            start: is_cleared.then_some(start),
        }
    }

    fn block(&self) -> Block {
        if let Some(sweep) = self.emitter.state.stages[self.id.0].sweep {
            return self.scan(sweep);
        }
        let (loops, kind) = (&self.nest.loops, self.tensor.reduction());
        let write = |value| match kind {
            Some(kind) => Stmt::Update(self.total(loops.len()), kind, value),
            None => self.store(value),
        };
        let term = self.formula(&self.nest.body, self.tensor.element, &write);
        let start = self.start.unwrap_or(0);
        let Detail { conditions, late, .. } = self.detail;
        let inner = match self.crossed_depth() {
            Some((depth, inside)) => {
                self.wrap(start..depth, self.split(depth, &inside, term), conditions)
            }
            None => self.wrap(start..loops.len(), term, conditions),
        };
        let always = outside(&[&self.nest.domain[..], conditions].concat(), loops);
        let reached =
            late.iter().filter(|_| start > 0).filter_map(|it| somewhere(it, &loops[start..]));
        let inner = Branch::guarded(always.into_iter().chain(reached).collect(), inner);
        let Some(kind) = kind.filter(|_| self.start.is_some()) else { return inner };

        let earlier = loops[..start].iter().filter(|level| sums(level));
        let is_first = Vec::from_iter(earlier.map(|level| level.var * -1));
        let may_skip_clearing = !is_first.is_empty() && !self.detail.has_terms.is_empty();
        let clear = Branch::guarded(is_first, self.clear(start, &self.target, kind));
        let then = self.wrap(0..start, [clear, inner].concat(), conditions);
        if !may_skip_clearing {
            return then;
        }
        let identity = Op::Constant(kind.identity(self.tensor.element));
        let cell = self.with_value(self.tensor.element, identity, |value| self.store(value));
        let otherwise = self.for_each_cell(0, cell, |_| Marks::default());
        vec![Stmt::If(Branch { conditions: self.detail.has_terms.clone(), then, otherwise })]
    }

    fn store(&self, value: Value) -> Stmt {
        match self.emitter.state.overlay.passing(self.id).accumulates {
            true => Stmt::Update(self.target.clone(), Reduction::Add, value),
            false => Stmt::Store(self.target.clone(), value),
        }
    }

    fn formula(&self, formula: &Expr, element: Scalar, finish: &dyn Fn(Value) -> Stmt) -> Block {
        let writer = Writer {
            kernel: self.emitter.kernel,
            dag: &self.emitter.state.dag,
            extents: &self.emitter.nests.extents,
            access: &|tensor, index| self.emitter.access(tensor, index),
            is_term: self.tensor.reduction() == Some(Reduction::Add),
        };
        let mut block = writer.block(formula, element, finish);
        if self.emitter.state.overlay.passing(self.id).is_scaled {
            visit_mut(&mut block, &mut |stmt| {
                if let Stmt::Let(_, op) = stmt
                    && let Op::Binary(Binary::Mul, a, b) = *op
                {
                    *op = Op::FusableMul(a, b);
                }
            });
        }
        block
    }

    /// Where the terms go that come from inside the first `depth` loops.
    fn total(&self, depth: usize) -> Access {
        let mut around = self.nest.loops[..depth].iter().rev();
        around
            .find_map(|level| self.emitter.running.get(&level.var))
            .unwrap_or(&self.target)
            .clone()
    }

    fn marks(&self, at: usize) -> Marks {
        let level = &self.nest.loops[at];
        let role = match () {
            () if at >= self.tile => Role::Register,
            () if !level.is_reduction => Role::Tile,
            () if at >= self.run => Role::Depth,
            () => Role::Block,
        };
        let unroll = Some(level.unroll).filter(|factor| *factor > 1 && at < self.tile);
        Marks { vectorize: level.is_vectorized, unroll, ..role.into() }
    }

    /// Puts the loops at `places` around `body`, with the stages that stand in them.
    fn wrap(&self, places: Range<usize>, mut body: Block, conditions: &[Affine]) -> Block {
        for at in places.rev() {
            let hosted = self.emitter.stages_in(Some(&self.nest.loops[at]));
            body = self.as_partial_sum(at, self.repeat(at, [hosted, body].concat(), conditions));
        }
        body
    }

    fn repeat(&self, at: usize, body: Block, conditions: &[Affine]) -> Block {
        let Nest { loops, constraints, domain, .. } = self.nest;
        // The loops around the clearing must visit the cells that have no term too.
        let applies = |it: &&Affine| Some(at) >= self.start || !self.detail.late.contains(it);
        let edges =
            Vec::from_iter(constraints.iter().chain(domain.iter().filter(applies)).cloned());
        let needed = self.detail.needed.iter().filter(|_| at < self.tile);
        let conditions = Vec::from_iter(conditions.iter().filter(applies).chain(needed).cloned());
        let constraints = Constraints { edges: &edges, conditions: &conditions };
        repeat(&loops[at], &loops[at + 1..], constraints, self.marks(at), body)
    }

    /// `body` is the loop at this place, which may sum from zero.
    fn as_partial_sum(&self, at: usize, body: Block) -> Block {
        let Some(partial) = self.emitter.running.get(&self.nest.loops[at].var) else { return body };
        let add = |value| Stmt::Update(self.total(at), Reduction::Add, value);
        let add = self.with_value(self.tensor.element, Op::Load(partial.clone()), add);
        let add = self.for_each_cell(at, add, |at| self.marks(at));
        [self.clear(at, partial, Reduction::Add), body, add].concat()
    }

    fn with_value(&self, element: Scalar, op: Op, stmt: impl Fn(Value) -> Stmt) -> Block {
        let mut block = Block::new();
        let value = self.emitter.kernel.define(&mut block, element, op);
        block.push(stmt(value));
        block
    }

    /// `block` for each cell of the loops from `first` on.
    fn for_each_cell(
        &self,
        first: usize,
        mut block: Block,
        marks: impl Fn(usize) -> Marks,
    ) -> Block {
        let loops = &self.nest.loops;
        let constraints = Constraints { edges: &self.nest.constraints, conditions: &[] };
        for at in (first..loops.len()).rev().filter(|at| !loops[*at].is_reduction) {
            let marks = Marks { unroll: None, ..marks(at) };
            block = repeat(&loops[at], &loops[at + 1..], constraints, marks, block);
        }
        self.emitter.kernel.duplicate(&block).0
    }

    fn clear(&self, first: usize, cell: &Access, kind: Reduction) -> Block {
        let element = self.emitter.kernel.buffer(cell.buffer).element;
        let identity = Op::Constant(kind.identity(element));
        let store = self.with_value(element, identity, |value| Stmt::Store(cell.clone(), value));
        self.for_each_cell(first, store, |at| self.marks(at))
    }

    /// If a condition crosses register tiles: the place of the loop that sums them, and what is at
    /// least zero where no condition does.
    fn crossed_depth(&self) -> Option<(usize, Vec<Affine>)> {
        let (around, tile) = self.nest.loops.split_at(self.tile);
        let depth = around.iter().rposition(|level| level.extent > 1)?;
        let is_plain = around[depth].is_reduction
            && Some(depth) >= self.start
            && !self.nest.loops[depth..].iter().any(|level| self.emitter.hosts(level));
        let mut crossing = self.crossing().peekable();
        crossing.peek().filter(|_| is_plain)?;
        let inside: Vec<Affine> = crossing.map(|it| everywhere(it, tile)).collect::<Option<_>>()?;
        let is_linear = |it: &Affine| it.coefficient(around[depth].var).is_some();
        self.detail.conditions.iter().all(is_linear).then_some((depth, inside))
    }

    /// The conditions that differ within a register tile.
    fn crossing(&self) -> impl Iterator<Item = &Affine> {
        let tile = &self.nest.loops[self.tile..];
        self.detail.conditions.iter().filter(|it| tile.iter().any(|level| it.uses(level.var)))
    }

    /// The loops from `depth` on, around `term`.
    fn split(&self, depth: usize, inside: &[Affine], term: Block) -> Block {
        let (kernel, conditions) = (self.emitter.kernel, &self.detail.conditions);
        let tile = depth + 1..self.nest.loops.len();
        let crossing = if self.emitter.state.stages[self.id.0].guard.may_overrun {
            let masks = Vec::from_iter(self.crossing().cloned());
            self.wrap(tile.clone(), diagonal::masked(kernel, term.clone(), &masks), &[])
        } else {
            self.wrap(tile.clone(), term.clone(), conditions)
        };
        let Some(Stmt::For(mut whole)) = self.repeat(depth, Block::new(), conditions).pop() else {
            unreachable!("it runs more than once")
        };
        // What the loop holds so far is the test of the constraints that are not linear in it, if any.
        let guards = match whole.body.pop() {
            Some(Stmt::If(branch)) => branch.conditions,
            _ => Vec::new(),
        };
        whole.body = Branch::guarded(guards.clone(), self.wrap(tile, term, &[]));
        let crossing = Branch::guarded(guards, crossing);
        self.as_partial_sum(depth, diagonal::split(kernel, whole, inside, &crossing))
    }

    fn scan(&self, Sweep { kind, axis, .. }: Sweep) -> Block {
        let (loops, kernel) = (&self.nest.loops, self.emitter.kernel);
        let carry = &self.emitter.running[&loops[axis].var];
        let (element, wide) = (self.tensor.element, kernel.buffer(carry.buffer).element);
        let term = self.nest.body.clone().typed(element, &self.emitter.state.dag).cast(wide);
        let mut body = self.formula(&term, wide, &|value| Stmt::Update(carry.clone(), kind, value));
        let mut total = kernel.define(&mut body, wide, Op::Load(carry.clone()));
        if wide != element {
            total = kernel.define(&mut body, element, Op::Convert(total));
        }
        body.push(self.store(total));
        let constraints = Constraints { edges: &self.nest.constraints, conditions: &[] };
        for at in (0..loops.len()).rev() {
            let marks = if at == axis { Role::Depth.into() } else { self.marks(at) };
            body = repeat(&loops[at], &loops[at + 1..], constraints, marks, body);
            if at == axis {
                body = [self.clear(axis + 1, carry, kind), body].concat();
            }
        }
        body
    }
}
