//! One stage's loops: its terms, its sums in registers, and the stores of its results.

use super::operand::Operand;
use super::tensor_core::TensorTile;
use super::{Emitter, Span, digits, product, repeat};
use crate::Refusal;
use crate::analysis::{Dependence, Effect};
use crate::gpu::Binding;
use crate::ir::{Access, Affine, Binary, Block, Branch, Reduction, Stmt, Value};
use crate::schedule::{Level, Nest, Writer};
use crate::te::{Dag, Expr, Tensor, TensorId};

/// The most additions to one register, past which a sum goes in two levels; and the same for a
/// product, whose tile leaves no registers for that.
const MAX_CHAIN: i64 = 512;
const MAX_PRODUCT_CHAIN: i64 = 8192;

pub struct Stage<'a> {
    pub id: TensorId,
    pub tensor: &'a Tensor,
    pub nest: &'a Nest,
    /// Its loops, but for those that an instruction replaces.
    pub loops: Vec<Level>,
    pub tile: Option<TensorTile>,
    /// A point counts where these are at least zero.
    pub constraints: Vec<Affine>,
    /// What its thread's number is made of.
    pub team: Vec<Span>,
    pub operands: Vec<Operand>,
    /// The formula, which reads each operand as a tensor that this DAG has for it.
    pub formula: Expr,
    pub dag: Dag,
}

impl Stage<'_> {
    /// With those of the instruction.
    pub fn all_loops(&self) -> impl Iterator<Item = &Level> {
        self.loops.iter().chain(self.tile.iter().flat_map(|tile| &tile.loops))
    }

    fn bounds_terms(&self, constraint: &Affine) -> bool {
        self.nest.domain.contains(constraint)
            || self.all_loops().any(|level| level.is_reduction && constraint.uses(level.var))
    }

    /// Whether it sums the product of two operands.
    pub fn is_shared_product(&self) -> bool {
        let is_operand = |factor: &Expr| {
            self.operands.iter().any(|operand| *factor == Expr::Load(operand.stand_in, Vec::new()))
        };
        self.tensor.reduction() == Some(Reduction::Add)
            && matches!(&self.formula, Expr::Binary(Binary::Mul, pair) if pair.iter().all(is_operand))
    }

    /// Shared operands are zero past their edges. Cells that are computed from those alone are never
    /// stored, and a product of two adds nothing to its sum.
    pub fn term_guards(&self) -> Vec<Affine> {
        let is_shared = |read: TensorId| self.operands.iter().any(|each| each.stand_in == read);
        let is_safe = self.formula.reads().iter().all(|(read, _)| is_shared(*read));
        let is_needed = |constraint: &&Affine| match self.bounds_terms(constraint) {
            false => !is_safe,
            true => {
                !self.is_shared_product()
                    || !self.operands.iter().all(|operand| operand.guards.contains(constraint))
            }
        };
        self.constraints.iter().filter(is_needed).cloned().collect()
    }
}

/// The registers that a thread sums in.
pub struct Sums {
    pub kind: Reduction,
    pub cell: Access,
    pub cells: Vec<Span>,
    /// The position of the first loop that they outlive.
    start: usize,
}

/// Where a long sum moves what it has so far to a second register, and starts anew.
struct Relay {
    position: usize,
    period: i64,
    total: Access,
}

impl<'a> Emitter<'a> {
    pub(super) fn stage(&mut self, id: TensorId) -> Result<Block, Refusal> {
        let stage = self.prepare(id)?;
        let sums = stage.tensor.reduction().map(|kind| self.sums(&stage, kind));
        let relay = sums.as_ref().and_then(|sums| self.relay(&stage, sums));
        let mut body = self.term(&stage, sums.as_ref())?;

        // Virtual threads take turns as far inside as they can, so that they share their loads.
        let holds_them = |level: &Level| {
            let is_rolled = Span::of(level).marks.unroll != Some(level.extent);
            self.binding(level).is_none()
                && level.extent > 1
                && (is_rolled || level.is_reduction && !level.is_vectorized)
                || !self.hosted(level).is_empty()
                || stage.operands.iter().any(|operand| operand.place == level.var)
        };
        let turns = stage.loops.iter().rposition(holds_them).map_or(0, |at| at + 1);
        let turns = turns.max(sums.as_ref().map_or(0, |sums| sums.start));
        let virtual_threads = self.virtual_threads(&stage);
        let last_fetch = stage.last_fetch();

        for at in (0..=stage.loops.len()).rev() {
            if let Some(level) = stage.loops.get(at) {
                let hosted = self.hosted(level).into_iter().map(|id| self.stage(id));
                body = [hosted.collect::<Result<Vec<Block>, _>>()?.concat(), body].concat();
                let overlapped = sums.as_ref().filter(|sums| at >= sums.start);
                let overlapped = overlapped.filter(|_| Some(at) == last_fetch);
                let prologue;
                (prologue, body) = self.fetch_around(&stage, level, body, overlapped);
                if let Some((relay, sums)) = relay.as_ref().zip(sums.as_ref())
                    && relay.position == at
                {
                    let is_due = -Affine::from(level.var).modulo(relay.period);
                    let hand_over =
                        [self.add_to(sums, &sums.cell, &relay.total), self.clear(sums, &sums.cell)];
                    body = [Branch::guarded(vec![is_due], hand_over.concat()), body].concat();
                }
                if self.binding(level).is_none() {
                    body = repeat(&[Span::of(level)], body);
                }
                body = [prologue, body].concat();
            }
            if at == turns {
                body = repeat(&virtual_threads, body);
            }
            if let Some(sums) = sums.as_ref().filter(|sums| sums.start == at) {
                if last_fetch < Some(at) {
                    body = self.overlap(&stage, Some(sums), body);
                }
                if let Some(Relay { total, .. }) = &relay {
                    body = [self.clear(sums, total), body, self.add_to(sums, total, &sums.cell)]
                        .concat();
                }
                body = [self.clear(sums, &sums.cell), body, self.results(&stage, sums)].concat();
            }
        }
        Ok(body)
    }

    fn prepare(&mut self, id: TensorId) -> Result<Stage<'a>, Refusal> {
        let (state, nest) = (&self.mapping.state, self.nest(id));
        self.check_bindings(id)?;
        let mut stage = Stage {
            id,
            tensor: &state.dag[id],
            nest,
            loops: nest.loops.clone(),
            tile: None,
            constraints: [&nest.constraints[..], &nest.domain].concat(),
            team: self.bound_to(Binding::Thread, &nest.loops),
            operands: Vec::new(),
            formula: state.compute(id).body.clone(),
            dag: state.dag.clone(),
        };
        self.take_tile(&mut stage)?;
        self.bound.extend(digits(&stage.team, &self.thread.var.into(), self.thread.extent));
        for share in &self.mapping.of(id).shares {
            self.share(&mut stage, share)?;
        }
        if stage.is_asynchronous() {
            stage.pin_sums();
        }
        Ok(stage)
    }

    fn check_bindings(&self, id: TensorId) -> Result<(), Refusal> {
        let (nest, tensor) = (self.nest(id), &self.mapping.state.dag[id]);
        for (level, binding) in nest.loops.iter().filter_map(|it| Some(it).zip(self.binding(it))) {
            let (stage, name) = (&tensor.name, self.name(level));
            let reason = match binding {
                Binding::Block if level.is_reduction && level.extent > 1 => {
                    let effect = Effect::Update(tensor.reduction().expect("it has a reduction"));
                    return Err(Refusal::Illegal(Dependence {
                        buffer: format!("{stage}, since blocks cannot wait for each other"),
                        first: effect,
                        second: effect,
                        distance: Vec::new(),
                    }));
                }
                Binding::Block if !nest.around.is_empty() => {
                    format!("{stage} is computed within one block, so '{name}' cannot have blocks")
                }
                Binding::Thread if self.is_in_thread(nest) => {
                    format!("{stage} is computed by one thread, so '{name}' cannot have threads")
                }
                _ if level.is_vectorized => format!("'{name}' is both bound and vectorized"),
                _ => continue,
            };
            return Err(Refusal::Invalid(reason));
        }
        Ok(())
    }

    fn hosted(&self, level: &Level) -> Vec<TensorId> {
        let is_here = |id: &TensorId| {
            self.nest(*id).around.last().is_some_and(|innermost| innermost.var == level.var)
        };
        self.stages.iter().copied().filter(is_here).collect()
    }

    fn virtual_threads(&self, stage: &Stage<'_>) -> Vec<Span> {
        [&stage.nest.around, &stage.loops].map(|all| self.bound_to(Binding::Virtual, all)).concat()
    }

    fn sums(&mut self, stage: &Stage<'_>, kind: Reduction) -> Sums {
        let is_sum = |level: &Level| level.is_reduction && level.extent > 1;
        let start = stage.loops.iter().position(is_sum).unwrap_or(stage.loops.len());
        let mut cells = self.bound_to(Binding::Virtual, &stage.nest.around);
        for (at, level) in stage.loops.iter().enumerate().filter(|(_, it)| !it.is_reduction) {
            let is_own = self.binding(level).map_or(at >= start, |by| by == Binding::Virtual);
            cells.extend(is_own.then(|| Span::of(level).unrolled()));
        }
        cells.sort_by_key(|span| span.marks.vectorize);
        cells.extend(stage.tile.iter().flat_map(|tile| tile.cells));
        let cell = self.registers(&stage.tensor.name, stage.tensor.element, &cells);
        Sums { kind, cell, cells, start }
    }

    /// An addition rounds to the last place of the total so far, so two short chains lose far less
    /// than a long one.
    fn relay(&mut self, stage: &Stage<'_>, sums: &Sums) -> Option<Relay> {
        let steps = |level: &Level| {
            let is_own = level.is_reduction && self.binding(level) != Some(Binding::Thread);
            if is_own { level.extent } else { 1 }
        };
        let chain = |from: usize| stage.all_loops().skip(from).map(steps).product::<i64>();
        let most = if stage.operands.is_empty() { MAX_CHAIN } else { MAX_PRODUCT_CHAIN };
        if sums.kind != Reduction::Add || !stage.tensor.element.is_float() || chain(0) <= most {
            return None;
        }
        let run = chain(0).isqrt().max(MAX_CHAIN / 2);
        let is_free = |at: &usize| {
            let level = &stage.loops[*at];
            (level.is_reduction && self.binding(level).is_none())
                && (stage.tile.is_none() || Some(*at) <= stage.last_fetch())
        };
        let position =
            (sums.start..stage.loops.len()).filter(is_free).rfind(|at| chain(*at) > run)?;
        let period = (run / chain(position + 1)).max(1);
        let total = self.registers("total", stage.tensor.element, &sums.cells);
        Some(Relay { position, period, total })
    }

    fn clear(&self, sums: &Sums, cell: &Access) -> Block {
        let element = self.kernel.buffer(cell.buffer).element;
        repeat(&sums.cells, self.fill(cell, sums.kind.identity(element)))
    }

    fn add_to(&self, sums: &Sums, from: &Access, to: &Access) -> Block {
        let mut block = Block::new();
        let value = self.load(&mut block, from);
        block.push(Stmt::Update(to.clone(), sums.kind, value));
        repeat(&sums.cells, block)
    }

    /// The statements for `formula` at `point`. `local` has the tensors that stand for one cell.
    pub(super) fn compute(
        &self,
        dag: &Dag,
        formula: &Expr,
        point: &[Affine],
        local: &[(TensorId, Access)],
        (target, kind): (&Access, Option<Reduction>),
    ) -> Block {
        let access = |tensor: TensorId, index: &[Affine]| {
            let known = local.iter().find(|(own, _)| *own == tensor);
            known.map_or_else(|| self.access(tensor, index), |(_, cell)| cell.clone())
        };
        let writer = Writer {
            kernel: &self.kernel,
            dag,
            extents: self.ranges.extents(),
            access: &access,
            is_term: kind == Some(Reduction::Add),
        };
        let write = |value: Value| match kind {
            Some(kind) => Stmt::Update(target.clone(), kind, value),
            None => Stmt::Store(target.clone(), value),
        };
        let formula = formula.at(point).map_indices(|index| self.ranges.simplify(index));
        writer.block(&formula, self.kernel.buffer(target.buffer).element, &write)
    }

    fn term(&mut self, stage: &Stage<'_>, sums: Option<&Sums>) -> Result<Block, Refusal> {
        let local = Vec::from_iter(stage.operands.iter().map(|it| (it.stand_in, it.read())));
        let point = &stage.nest.point;
        let Some(sums) = sums else {
            let target = self.access(stage.id, point);
            let store = self.compute(&stage.dag, &stage.formula, point, &local, (&target, None));
            return Ok(Branch::guarded(self.store_guards(stage), store));
        };
        let target = (&sums.cell, Some(sums.kind));
        let update = self.compute(&stage.dag, &stage.formula, point, &local, target);
        match &stage.tile {
            Some(tile) => self.multiply(stage, tile, sums, update),
            None => Ok(Branch::guarded(stage.term_guards(), update)),
        }
    }

    fn store_guards(&self, stage: &Stage<'_>) -> Vec<Affine> {
        let mut guards = stage.constraints.clone();
        guards.retain(|constraint| !stage.bounds_terms(constraint));
        if !self.is_in_thread(stage.nest) {
            guards.push(Affine::from(product(&stage.team) - 1) - self.thread.var);
        }
        guards
    }

    /// Stores each sum, or what the epilogue makes of it.
    fn results(&mut self, stage: &Stage<'_>, sums: &Sums) -> Block {
        let (state, cell) = (&self.mapping.state, &stage.nest.point[..stage.tensor.shape.len()]);
        let combined = self.combine(stage, sums);
        let store = match self.mapping.of(stage.id).epilogue {
            None => self.copy(&sums.cell, &self.access(stage.id, cell)),
            Some(reader) => {
                let (formula, local) =
                    (&state.compute(reader).body, [(stage.id, sums.cell.clone())]);
                self.compute(&state.dag, formula, cell, &local, (&self.access(reader, cell), None))
            }
        };
        let guards = [self.store_guards(stage), combined.is_leader].concat();
        let mut each = Branch::guarded(guards, [combined.by_leader, store].concat());
        stage.tile.iter().for_each(|tile| tile.place(&mut each));
        [combined.by_all, repeat(&sums.cells, each)].concat()
    }
}
