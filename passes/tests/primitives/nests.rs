//! Random nests that are no matrix products: stencils, reductions and copies, under triangular
//! bounds and guards.

use fastrand::Rng;
use hopt_passes::ir::{Access, Affine, Binary, Block, Branch, BufferId, Kernel, Loop, Marks, Op};
use hopt_passes::ir::{Reduction, Scalar, Stmt, Value, Var};

/// The one index parameter is at most this.
pub const MAX_SYMBOL: i64 = 7;
/// Every index lies in a buffer whose sizes are this.
const SIDE: i64 = 53;

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

struct Generator<'a> {
    kernel: Kernel,
    random: &'a mut Rng,
    symbol: Var,
    scale: Value,
    loops: Vec<Var>,
    /// How each of the two outputs is mostly written.
    kinds: [Option<Reduction>; 2],
}

/// The first two buffers are only read.
pub fn random_kernel(random: &mut Rng) -> Kernel {
    let mut kernel = Kernel::default();
    for (name, element, rank) in
        [("X", Scalar::F64, 2), ("Y", Scalar::F32, 1), ("P", Scalar::F64, 2), ("Q", Scalar::F64, 1)]
    {
        kernel.add_argument(name, element, &vec![Some(SIDE); rank], true);
    }
    let (symbol, scale) = (kernel.add_index(), kernel.add_scalar(Scalar::F64));
    let kinds = [(); 2].map(|()| {
        pick(random, &[None, Some(Reduction::Add), Some(Reduction::Add), Some(Reduction::Max)])
    });
    let mut generator = Generator { kernel, random, symbol, scale, loops: Vec::new(), kinds };
    let depth = generator.random.usize(1..=3);
    generator.kernel.body = vec![generator.nest(depth)];
    generator.kernel
}

impl Generator<'_> {
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    /// Loop variables lie in `0..13`.
    fn nest(&mut self, depth: usize) -> Stmt {
        let var = self.kernel.fresh_var();
        let (mut lower, mut upper) = (
            vec![Affine::from(pick(self.random, &[0, 0, 0, 1]))],
            vec![pick(self.random, &[1, 2, 5, 7, 8, 11, 13]).into()],
        );
        let outer = self.loops.last().copied();
        match (self.random.u8(..10), outer) {
            (0 | 1, _) => upper.push(self.symbol.into()),
            (2, Some(outer)) => upper.push(Affine::from(outer) + 1),
            (3, Some(outer)) => lower.push(Affine::from(outer) - 2),
            (4, Some(outer)) => upper.push(Affine::from(17) - outer * 3),
            _ => {}
        }
        self.loops.push(var);
        let mut body = Block::new();
        for _ in 0..if self.one_in(4) { 2 } else { 1 } {
            if depth > 1 && (body.is_empty() || self.random.bool()) {
                body.push(self.nest(depth - 1));
            } else {
                self.statement(&mut body);
            }
        }
        self.loops.pop();
        Stmt::For(Loop { lower, ..Loop::new(var, upper, Marks::default(), body) })
    }

    fn index(&mut self) -> Affine {
        let [first, second] = [(); 2].map(|()| pick(self.random, &self.loops));
        let index = match self.random.u8(..16) {
            0 => Affine::default(),
            1 => Affine::from(first) + second,
            2 => first * 3,
            3 => Affine::from(12) - first,
            4 => Affine::from(first).floor_div(2),
            5 => first * 2 + second,
            _ => first.into(),
        };
        index + pick(self.random, &[1, 1, 1, 0, 2])
    }

    fn access(&mut self, buffer: usize) -> Access {
        let rank = self.kernel.buffers[buffer].shape.len();
        Access::new(BufferId(buffer), (0..rank).map(|_| self.index()).collect())
    }

    fn input(&mut self, out: &mut Block) -> Value {
        let buffer = self.random.usize(..2);
        let (element, access) = (self.kernel.buffers[buffer].element, self.access(buffer));
        let value = self.kernel.define(out, element, Op::Load(access));
        if element == Scalar::F64 {
            value
        } else {
            self.kernel.define(out, Scalar::F64, Op::Widen(value))
        }
    }

    /// Outputs are only added to what is computed from inputs, so every number stays exact.
    fn statement(&mut self, out: &mut Block) {
        let mut body = Block::new();
        let mut value = self.input(&mut body);
        let mut combine = |this: &mut Self, body: &mut Block, kind, other| {
            let op = match kind {
                Binary::Mul => Op::FusableMul(other, value),
                _ => Op::Binary(kind, other, value),
            };
            value = this.kernel.define(body, Scalar::F64, op);
        };
        if self.random.bool() {
            let (kind, other) = (
                pick(self.random, &[Binary::Mul, Binary::Mul, Binary::Sub, Binary::Min]),
                self.input(&mut body),
            );
            combine(self, &mut body, kind, other);
        }
        if self.one_in(4) {
            combine(self, &mut body, Binary::Mul, self.scale);
        }
        let output = self.random.usize(..2);
        let target = self.access(2 + output);
        let mut kind = if self.one_in(8) { None } else { self.kinds[output] };
        if self.one_in(4) {
            let source = if self.random.bool() { target.clone() } else { self.access(2 + output) };
            let earlier = self.kernel.define(&mut body, Scalar::F64, Op::Load(source));
            combine(self, &mut body, Binary::Add, earlier);
            kind = None;
        }
        body.push(
            kind.map_or(Stmt::Store(target.clone(), value), |kind| {
                Stmt::Update(target, kind, value)
            }),
        );
        if self.one_in(6) {
            body = vec![Branch::guard(vec![self.index() - 4], body)];
        }
        out.extend(body);
    }
}
