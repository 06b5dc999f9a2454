//! The statements with which sums follow a running maximum; see `state::running`.

use super::{Emitter, Stage};
use crate::ir::{Access, Affine, Binary, Block, Comparison, Kernel, Loop, Op, Role, Scalar, Stmt};
use crate::ir::{Unary, Value};
use crate::te::TensorId;

/// In place of a factor: all terms so far were `exp(-inf - -inf)`, and are now known to be zero.
const RESTART: f64 = -1.0;

struct Lines<'a> {
    kernel: &'a Kernel,
    element: Scalar,
    block: Block,
}

impl Lines<'_> {
    fn new<'a>(kernel: &'a Kernel, cell: &Access) -> Lines<'a> {
        Lines { kernel, element: kernel.buffer(cell.buffer).element, block: Block::new() }
    }

    fn define(&mut self, op: Op) -> Value {
        self.kernel.define(&mut self.block, self.element, op)
    }

    fn constants<const N: usize>(&mut self, numbers: [f64; N]) -> [Value; N] {
        numbers.map(|number| self.define(Op::Constant(number.into())))
    }

    fn store(mut self, cell: &Access, op: Op) -> Block {
        let value = self.define(op);
        self.block.push(Stmt::Store(cell.clone(), value));
        self.block
    }
}

/// Before a block of terms: keeps the maximum so far in the cell for its factor.
fn remember(kernel: &Kernel, maximum: &Access, factor: &Access) -> Block {
    Lines::new(kernel, maximum).store(factor, Op::Load(maximum.clone()))
}

/// After the block: what the sums so far are to be multiplied by.
fn find_factor(kernel: &Kernel, maximum: &Access, factor: &Access) -> Block {
    let mut lines = Lines::new(kernel, maximum);
    let [old, new] = [factor, maximum].map(|cell| lines.define(Op::Load(cell.clone())));
    let [lowest, restart, one] = lines.constants([f64::NEG_INFINITY, RESTART, 1.0]);
    let fall = lines.define(Op::Binary(Binary::Sub, old, new));
    let power = lines.define(Op::Unary(Unary::Exp, fall));
    let risen = lines.define(Op::Choose(Comparison::Equal, [old, lowest, restart, power]));
    lines.store(factor, Op::Choose(Comparison::Equal, [old, new, one, risen]))
}

fn apply(kernel: &Kernel, sum: &Access, factor: &Access) -> Block {
    let mut lines = Lines::new(kernel, sum);
    let [total, factor] = [sum, factor].map(|cell| lines.define(Op::Load(cell.clone())));
    let ([zero], scaled) =
        (lines.constants([0.0]), lines.define(Op::Binary(Binary::Mul, total, factor)));
    lines.store(sum, Op::Choose(Comparison::Less, [factor, zero, zero, scaled]))
}

impl Stage<'_> {
    /// Its block, with what a running maximum adds: a start before its host, and after each of its
    /// own blocks the rescaling of the sums that follow it.
    pub(super) fn with_running_maximum(&self) -> Block {
        let Emitter { kernel, state, nests, .. } = self.emitter;
        let stage = |id| Stage::new(self.emitter, id, nests.get(id).expect("it is a stage"));
        let starts = state.runs_with(self.id).flat_map(|(id, _)| stage(id).clear_region());
        let Some(&buffer) = self.emitter.factors.get(&self.id) else {
            return starts.chain(self.block()).collect();
        };
        let running = state.stages[self.id.0].running.as_ref().expect("it has factors");
        let own = Access::new(buffer, self.target.index.clone());
        let rescaled = |id: TensorId, axes: Option<&[Option<usize>]>| {
            let sum = stage(id);
            let in_sum = |axis: usize| {
                axes.map_or(Some(axis), |all| all.iter().position(|it| *it == Some(axis)))
            };
            let place =
                |axis: &Option<usize>| axis.and_then(in_sum).map(|at| sum.nest.point[at].clone());
            let row = Vec::from_iter(running.axes.iter().map(|it| place(it).unwrap_or_default()));
            let factor = Access::new(buffer, nests.local_index(self.id, &row));
            let first = self.nest.around.len() - sum.nest.around.len();
            sum.for_each_cell(first, apply(kernel, &sum.target, &factor), |at| sum.marks(at))
        };
        let sums = state.runs_with(running.host).skip(1).map(|(id, it)| (id, Some(&it.axes[..])));
        let for_each_row = |block| self.for_each_cell(0, block, |at| self.marks(at));
        let blocks = [
            for_each_row(remember(kernel, &self.target, &own)),
            self.block(),
            for_each_row(find_factor(kernel, &self.target, &own)),
        ];
        let sums = sums.chain([(running.host, None)]).map(|(id, axes)| rescaled(id, axes));
        blocks.into_iter().chain(sums).flatten().collect()
    }

    /// Gives each cell of its buffer the identity.
    fn clear_region(&self) -> Block {
        let (kernel, element) = (self.emitter.kernel, self.tensor.element);
        let shape = &kernel.buffer(self.target.buffer).shape;
        let vars = Vec::from_iter(
            shape.iter().map(|size| (*size != 1.into()).then(|| kernel.fresh_var())),
        );
        let index = vars.iter().map(|var| var.map(Affine::from).unwrap_or_default()).collect();
        let identity = self.tensor.reduction().expect("it runs").identity(element);
        let store = |value| Stmt::Store(Access::new(self.target.buffer, Vec::clone(&index)), value);
        let cell = self.with_value(element, Op::Constant(identity), store);
        let loops = vars.iter().zip(shape).rev().filter_map(|(var, size)| Some(((*var)?, size)));
        loops.fold(cell, |body, (var, size)| {
            vec![Stmt::For(Loop::new(var, vec![size.clone()], Role::Tile.into(), body))]
        })
    }
}
