//! The statements with which sums follow a running maximum; see `state::running`.

use crate::ir::{Access, Binary, Block, Comparison, Kernel, Op, Scalar, Stmt, Unary, Value};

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
pub fn remember(kernel: &Kernel, maximum: &Access, factor: &Access) -> Block {
    Lines::new(kernel, maximum).store(factor, Op::Load(maximum.clone()))
}

/// After the block: what the sums so far are to be multiplied by.
pub fn find_factor(kernel: &Kernel, maximum: &Access, factor: &Access) -> Block {
    let mut lines = Lines::new(kernel, maximum);
    let [old, new] = [factor, maximum].map(|cell| lines.define(Op::Load(cell.clone())));
    let [lowest, restart, one] = lines.constants([f64::NEG_INFINITY, RESTART, 1.0]);
    let fall = lines.define(Op::Binary(Binary::Sub, old, new));
    let power = lines.define(Op::Unary(Unary::Exp, fall));
    let risen = lines.define(Op::Choose(Comparison::Equal, [old, lowest, restart, power]));
    lines.store(factor, Op::Choose(Comparison::Equal, [old, new, one, risen]))
}

pub fn apply(kernel: &Kernel, sum: &Access, factor: &Access) -> Block {
    let mut lines = Lines::new(kernel, sum);
    let [total, factor] = [sum, factor].map(|cell| lines.define(Op::Load(cell.clone())));
    let ([zero], scaled) =
        (lines.constants([0.0]), lines.define(Op::Binary(Binary::Mul, total, factor)));
    lines.store(sum, Op::Choose(Comparison::Less, [factor, zero, zero, scaled]))
}
