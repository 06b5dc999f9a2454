//! Statements, and the accesses and operations in them.

use super::{
    Affine, Binary, BufferId, Comparison, Dot, Intrinsic, Number, Reduction, Unary, Value, Var,
};

pub type Block = Vec<Stmt>;

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    For(Loop),
    If(Branch),
    Let(Value, Op),
    Store(Access, Value),
    /// `memory = memory <reduction> value`. Updates of one kind may run in any order.
    Update(Access, Reduction, Value),
    /// A hint, which may point outside its buffer.
    Prefetch(Access, Locality),
    Call(Box<Call>),
    Intrinsic(Box<Intrinsic>),
}

/// `for var in max(lower)..min(upper)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub var: Var,
    pub lower: Vec<Affine>,
    pub upper: Vec<Affine>,
    pub marks: Marks,
    pub carried: Vec<Carried>,
    pub body: Block,
}

impl Loop {
    /// `for var in 0..min(upper)`.
    pub fn new(var: Var, upper: Vec<Affine>, marks: Marks, body: Block) -> Loop {
        let lower = vec![Affine::default()];
        Loop { var, lower, upper, marks, carried: Vec::new(), body }
    }

    /// The expressions whose minimum is the trip count.
    pub fn spans(&self) -> Vec<Affine> {
        let span = |upper| self.lower.iter().map(move |lower| Affine::from(upper) - lower);
        self.upper.iter().flat_map(span).collect()
    }

    pub fn constant_trips(&self) -> Option<i64> {
        let spans: Option<Vec<i64>> = self.spans().iter().map(Affine::as_constant).collect();
        spans?.into_iter().min().map(|trips| trips.max(0))
    }

    pub fn bounds_use(&self, var: Var) -> bool {
        self.lower.iter().chain(&self.upper).any(|bound| bound.uses(var))
    }

    pub fn is(&self, role: Role) -> bool {
        self.marks.role == Some(role)
    }
}

/// What later passes should know about a loop. Only `parallel` bears on its meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    pub role: Option<Role>,
    /// This is the loop to vectorize.
    pub vectorize: bool,
    /// The factor to unroll by.
    pub unroll: Option<i64>,
    /// The iterations run on threads of their own.
    pub parallel: bool,
}

impl From<Role> for Marks {
    fn from(role: Role) -> Self {
        Marks { role: Some(role), ..Marks::default() }
    }
}

/// A loop's place in a tiled nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Steps from one cache block to the next.
    Block,
    /// Steps from one register tile to the next.
    Tile,
    /// The reduction across which a register tile stays in registers.
    Depth,
    /// Steps within a register tile.
    Register,
    /// Moves or initializes data.
    Copy,
}

impl Role {
    pub const ALL: [Role; 5] = [Self::Block, Self::Tile, Self::Depth, Self::Register, Self::Copy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Tile => "tile",
            Self::Depth => "depth",
            Self::Register => "register",
            Self::Copy => "copy",
        }
    }
}

/// A value that goes from one iteration to the next: one of MLIR's `iter_args`.
#[derive(Clone, Debug, PartialEq)]
pub struct Carried {
    /// Its value before the first iteration.
    pub initial: Value,
    /// Its name in the body.
    pub current: Value,
    /// What the body hands on.
    pub next: Value,
    /// Its name after the loop.
    pub result: Value,
}

/// Runs `then` if every condition is at least zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    pub conditions: Vec<Affine>,
    pub then: Block,
    pub otherwise: Block,
}

impl Branch {
    pub fn guard(conditions: Vec<Affine>, then: Block) -> Stmt {
        Stmt::If(Branch { conditions, then, otherwise: Block::new() })
    }

    /// The same, for conditions of which there may be none.
    pub fn guarded(conditions: Vec<Affine>, block: Block) -> Block {
        if conditions.is_empty() { block } else { vec![Branch::guard(conditions, block)] }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The same number in every lane.
    Constant(Number),
    /// Lanes that are not active read as zero.
    Load(Access),
    /// A load at `axis` of which stands a value, clamped to the buffer. The kernel never writes that.
    Lookup {
        access: Access,
        axis: usize,
        position: Value,
    },
    /// The value of an index, as an `i64`.
    Index(Affine),
    Unary(Unary, Value),
    /// The result is rounded, so that it is the same in every copy of the formula.
    Binary(Binary, Value, Value),
    /// A product that is only ever a term of a sum, and so may join its addition in an FMA. Where
    /// the second factor is another such term, the first may be applied to the whole sum instead.
    FusableMul(Value, Value),
    /// Of two words of type `i32`, in each lane. It is only ever a term of a sum if its cells are floats.
    Dot(Dot, Value, Value),
    /// The same bytes as another type, with any number of lanes.
    Bitcast(Value),
    /// The third value if the first two compare so, and else the fourth.
    Choose(Comparison, [Value; 4]),
    /// Any change of type but widening. A float must fit the integer that it becomes.
    Convert(Value),
    /// A vector of these scalars.
    Assemble(Vec<Value>),
    /// Widens to the result's element type. Integers are signed.
    Widen(Value),
    Broadcast(Value),
    /// Folds a vector's lanes into a scalar.
    Reduce(Reduction, Value),
    /// The value in the thread of the same warp whose number differs in the bits of the mask.
    Exchange(Value, i64),
    /// Picks lanes out of two vectors laid end to end.
    Shuffle(Value, Value, Vec<i64>),
    /// The first `min(active)` lanes of one vector, and the rest of another. A scalar has one lane.
    Select {
        active: Vec<Affine>,
        first: Value,
        rest: Value,
    },
}

/// One element of a buffer, or a run of them that starts there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    pub index: Vec<Affine>,
    pub lanes: Option<Lanes>,
}

impl Access {
    pub fn new(buffer: BufferId, index: Vec<Affine>) -> Access {
        Access { buffer, index, lanes: None }
    }

    pub fn width(&self) -> i64 {
        self.lanes.as_ref().map_or(1, |lanes| lanes.width)
    }

    /// The expressions whose minimum is the number of active lanes; none if all are.
    pub fn mask(&self) -> &[Affine] {
        self.lanes.as_ref().map_or(&[], |lanes| &lanes.active)
    }

    pub fn uses(&self, var: Var) -> bool {
        self.index.iter().chain(self.mask()).any(|expr| expr.uses(var))
    }

    /// Whether a constant distance keeps the two from sharing a cell, in one iteration.
    pub fn lies_apart_from(&self, other: &Access) -> bool {
        let extent = |access: &Access, axis| {
            access.lanes.as_ref().filter(|lanes| lanes.axis == axis).map_or(1, |lanes| lanes.width)
        };
        let is_apart = |axis: usize| {
            let gap = (&other.index[axis] - &self.index[axis]).as_constant();
            gap.is_some_and(|gap| gap >= extent(self, axis) || -gap >= extent(other, axis))
        };
        self.buffer != other.buffer || (0..self.index.len()).any(is_apart)
    }

    /// The axis along which one step of `var` is one step in the buffer, if it moves no other.
    pub fn axis_stepped_by(&self, var: Var) -> Option<usize> {
        let mut moved = (0..self.index.len()).filter(|axis| self.index[*axis].uses(var));
        let axis = moved.next()?;
        (moved.next().is_none() && self.index[axis].coefficient(var) == Some(1)).then_some(axis)
    }
}

/// `width` consecutive elements along `axis`, of which the first `min(active)` are touched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lanes {
    pub axis: usize,
    pub width: i64,
    pub active: Vec<Affine>,
}

/// The nearest cache that a prefetch fills, and what for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    ReadL1,
    ReadL2,
    WriteL1,
}

/// A call to a micro-kernel that computes `output += scale * left^T * right`.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub callee: String,
    pub scale: Value,
    pub left: Window,
    pub right: Window,
    pub output: Window,
}

impl Call {
    pub fn windows(&self) -> [&Window; 3] {
        [&self.left, &self.right, &self.output]
    }
}

/// A rectangle in a buffer's last two axes. Each size is the minimum of its expressions.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub corner: Access,
    pub sizes: [Vec<Affine>; 2],
}
