//! Random nests: stencils, reductions and copies, under triangular bounds and guards. Some go through
//! a local buffer, and some are all but a transposition or a sum of outer products.

use fastrand::Rng;
use hopt_passes::ir::{Access, Affine, Binary, Block, Branch, BufferId, Kernel, Loop, Marks, Op};
use hopt_passes::ir::{Reduction, Scalar, Stmt, Value, Var};

/// The one index parameter is at most this.
pub const MAX_SYMBOL: i64 = 7;
/// Every index lies in a buffer whose sizes are this.
const SIDE: i64 = 53;

/// The two matrices that are only read, the one that is written, and the local buffer.
pub const X: BufferId = BufferId(0);
pub const Z: BufferId = BufferId(4);
const P: BufferId = BufferId(2);
const T: BufferId = BufferId(5);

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

pub fn random_kernel(random: &mut Rng) -> Kernel {
    let mut kernel = Kernel::default();
    for (name, element, rank) in [
        ("X", Scalar::F64, 2),
        ("Y", Scalar::F32, 1),
        ("P", Scalar::F64, 2),
        ("Q", Scalar::F64, 1),
        ("Z", Scalar::F64, 2),
    ] {
        kernel.add_argument(name, element, &vec![Some(SIDE); rank], true);
    }
    kernel.add_local("T", Scalar::F64, &[SIDE]);
    let (symbol, scale) = (kernel.add_index(), kernel.add_scalar(Scalar::F64));
    let kinds = [(); 2].map(|()| {
        pick(random, &[None, Some(Reduction::Add), Some(Reduction::Add), Some(Reduction::Max)])
    });
    let mut generator = Generator { kernel, random, symbol, scale, loops: Vec::new(), kinds };
    let depth = generator.random.usize(1..=3);
    let nest = match generator.random.u8(..10) {
        0 => generator.perfect(3, Generator::outer_product),
        1 => generator.perfect(2, Generator::transposition),
        2 | 3 => generator.perfect(depth.min(2), Generator::staging),
        _ => generator.nest(depth),
    };
    generator.kernel.body = vec![nest];
    generator.kernel
}

impl Generator<'_> {
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    /// Loop variables lie in `0..13`.
    fn repeat(&mut self, body: impl FnOnce(&mut Self) -> Block) -> Stmt {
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
        let body = body(self);
        self.loops.pop();
        Stmt::For(Loop { lower, ..Loop::new(var, upper, Marks::default(), body) })
    }

    fn nest(&mut self, depth: usize) -> Stmt {
        self.repeat(|this| {
            let mut body = Block::new();
            for _ in 0..if this.one_in(4) { 2 } else { 1 } {
                if depth > 1 && (body.is_empty() || this.random.bool()) {
                    body.push(this.nest(depth - 1));
                } else {
                    this.statement(&mut body);
                }
            }
            body
        })
    }

    fn perfect(&mut self, depth: usize, body: fn(&mut Self) -> Block) -> Stmt {
        self.repeat(|this| if depth > 1 { vec![this.perfect(depth - 1, body)] } else { body(this) })
    }

    /// The cell at these loops' variables, but for a few indices that are anything.
    fn nearly(&mut self, buffer: BufferId, levels: &[usize]) -> Access {
        let index =
            |level: &usize| if self.one_in(12) { self.index() } else { self.loops[*level].into() };
        Access::new(buffer, levels.iter().map(index).collect())
    }

    fn load(&mut self, out: &mut Block, buffer: BufferId, levels: &[usize]) -> Value {
        let access = self.nearly(buffer, levels);
        self.kernel.define(out, Scalar::F64, Op::Load(access))
    }

    fn outer_product(&mut self) -> Block {
        let (mut body, [row, column]) = (Block::new(), pick(self.random, &[[1, 2], [2, 1]]));
        let (left, right) =
            (self.load(&mut body, X, &[0, row]), self.load(&mut body, Z, &[0, column]));
        let mut term = self.kernel.define(&mut body, Scalar::F64, Op::FusableMul(left, right));
        if self.random.bool() {
            term = self.kernel.define(&mut body, Scalar::F64, Op::FusableMul(self.scale, term));
        }
        let kind = if self.one_in(12) { Reduction::Max } else { Reduction::Add };
        body.push(Stmt::Update(self.nearly(P, &[row, column]), kind, term));
        body
    }

    fn transposition(&mut self) -> Block {
        let (mut body, source) = (Block::new(), pick(self.random, &[X, X, X, P]));
        let value = self.load(&mut body, source, &[1, 0]);
        body.push(Stmt::Store(self.nearly(P, &[0, 1]), value));
        body
    }

    /// Fills some of T, and reads some. That may include what an earlier iteration left there.
    fn staging(&mut self) -> Block {
        let inner = self.loops.len();
        let mut fill = self.repeat(|this| {
            let mut body = Block::new();
            let value = this.load(&mut body, X, &[inner - 1, inner]);
            body.push(Stmt::Store(this.nearly(T, &[inner]), value));
            body
        });
        if self.one_in(4) {
            fill = Branch::guard(vec![Affine::from(3) - self.index()], vec![fill]);
        }
        let uses = self.repeat(|this| {
            let mut body = Block::new();
            let value = this.load(&mut body, T, &[inner]);
            body.push(Stmt::Update(this.nearly(P, &[0, inner]), Reduction::Add, value));
            body
        });
        if self.one_in(6) { vec![uses, fill] } else { vec![fill, uses] }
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
