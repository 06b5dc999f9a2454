//! What a `hop.matmul` computes, and how its attributes ask for it to be computed.

use crate::ir::{Affine, Binary, Cell, Kernel, Packing, Scalar, Span, Var, substitute};

/// A size or a stride; `None` if it is known only at run time.
pub type Extent = Option<i64>;

/// `C = alpha A B + beta C`, for each matrix of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Product {
    /// `None` if C is one matrix.
    pub batch: Option<Extent>,
    pub m: Extent,
    pub n: Extent,
    pub k: Extent,
    pub a: Operand,
    pub b: Operand,
    pub c: Operand,
    pub alpha: Factor,
    pub beta: Factor,
    pub nesting: Nesting,
}

/// What sets a contraction apart from a product of plain matrices. Only the planner reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Nesting {
    /// Where the rows, or the columns, span several axes: the extents of the two innermost.
    pub sides: [Option<[i64; 2]>; 2],
    /// Where the sum spans several axes: the extent of the innermost.
    pub depth: Option<i64>,
    /// Whether steps along that axis read what the tile's other rows have read, as a window's do.
    pub slides: bool,
    /// Whether a formula finishes each cell, and so has to wait for all of its sum.
    pub has_epilogue: bool,
    /// Whether a condition on its indices leaves out some terms.
    pub is_guarded: bool,
    /// What a dynamic M, N or K usually is.
    pub typical: [Extent; 3],
    pub decoding: Decoding,
}

/// What a step of a register tile takes beyond a product's, in vector instructions, where its term makes
/// numbers of a constant's bits. Whatever comes in pairs is for A and for B.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Decoding {
    pub each_sum: f64,
    pub each_operand: [f64; 2],
    pub loads: [f64; 2],
    /// What a step reads of the constants for one cell of the result, if it takes many terms.
    pub bytes: Option<i64>,
    /// What such a step keeps from one row of the tile to the next.
    pub registers: i64,
}

impl Decoding {
    pub fn transposed(mut self) -> Decoding {
        self.each_operand.reverse();
        self.loads.reverse();
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub element: Scalar,
    pub batching: Batching,
    pub major: Major,
    /// Elements from one contiguous run to the next.
    pub leading: Extent,
    pub cells: Cells,
    /// What its numbers are as factors, if an instruction could take them in words.
    pub factor: Option<Cell>,
    pub reading: Reading,
}

/// How a byte of A or B becomes a factor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub is_unsigned: bool,
    /// It is taken off each byte.
    pub zero_point: i64,
}

impl Reading {
    /// Of the bytes themselves.
    pub fn span(self) -> Span {
        if self.is_unsigned { Span { least: 0, most: 255 } } else { Span::of(Scalar::I8) }
    }

    /// What is done in turn to a byte that is widened with its sign.
    pub fn steps(self) -> impl Iterator<Item = (Binary, f64)> {
        let zero = (self.zero_point != 0).then_some((Binary::Sub, self.zero_point as f64));
        self.is_unsigned.then_some((Binary::And, 255.0)).into_iter().chain(zero)
    }
}

/// How an operand's runs are made up. In a matrix, a run has one element of each row or column. With
/// channels in blocks of 8, it has 8 for each pixel, which serve 8 steps of the sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cells {
    /// The elements from one row or column of a run to the next.
    pub span: i64,
    /// How many steps across the runs one of them serves.
    pub steps: i64,
    /// Whether its cells can be copied into panels. Those of windows overlap, and cannot.
    pub is_packable: bool,
}

impl Cells {
    pub const PLAIN: Cells = Cells { span: 1, steps: 1, is_packable: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// It has no batch dimension.
    Absent,
    /// Its batch dimension is 1, and every product uses that matrix.
    Broadcast,
    Each,
}

/// Gives the sizes that must agree one symbol, in a kernel whose first buffers are A, B and C. Its
/// caller checks that they do, and no analysis could otherwise tell that a copy of B covers all of k.
pub fn share_sizes(kernel: &mut Kernel, transposed: [bool; 3]) {
    // Each is an operand, and an axis counted from its last.
    let [rows, columns] =
        [1, 0].map(|axis| move |at: usize| (at, axis ^ usize::from(transposed[at])));
    let agreements = [
        (rows(2), rows(0)),
        (columns(2), columns(1)),
        (columns(0), rows(1)),
        ((2, 2), (0, 2)),
        ((2, 2), (1, 2)),
    ];
    for (kept, replaced) in agreements {
        let symbol = |(operand, axis): (usize, usize)| {
            let mut symbols = Vec::new();
            kernel.buffers.get(operand)?.shape.iter().nth_back(axis)?.collect_vars(&mut symbols);
            symbols.pop()
        };
        let Some((kept, replaced)) = symbol(kept).zip(symbol(replaced)) else { continue };
        let sizes = kernel.buffers.iter_mut().flat_map(|buffer| &mut buffer.shape);
        sizes.for_each(|size| *size = size.with(replaced, kept));
        substitute(&mut kernel.body, &|var| (var == replaced).then(|| kept.into()));
    }
}

/// Which neighbours are known to be neighbours in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Major {
    Row,
    /// The kernel takes such an operand transposed, so that its last axis is contiguous.
    Column,
    Neither,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Factor {
    Constant(f64),
    RunTime,
}

impl Operand {
    /// Classifies a matrix by its sizes and strides.
    pub fn new(
        element: Scalar,
        batching: Batching,
        sizes: [Extent; 2],
        strides: [Extent; 2],
    ) -> Operand {
        let is_column = sizes[1] == Some(1) && sizes[0] != Some(1);
        let (major, leading) = match strides {
            [Some(1), Some(1)] if is_column => (Major::Column, strides[1]),
            [leading, Some(1)] => (Major::Row, leading),
            [Some(1), leading] => (Major::Column, leading),
            [leading, _] => (Major::Neither, leading),
        };
        let factor = (element == Scalar::I8).then_some(Cell::I8);
        Operand {
            element,
            batching,
            major,
            leading,
            cells: Cells::PLAIN,
            factor,
            reading: Reading::default(),
        }
    }

    /// For one of `i8`.
    pub fn read_as(self, reading: Reading) -> Operand {
        let span = reading.span().combine(
            Binary::Sub,
            Span::point(reading.zero_point as f64),
            Scalar::I32,
        );
        Operand { factor: Cell::holding(span, Scalar::I8), reading, ..self }
    }

    pub fn transposed(self) -> Operand {
        let major = match self.major {
            Major::Row => Major::Column,
            Major::Column => Major::Row,
            Major::Neither => Major::Neither,
        };
        Operand { major, ..self }
    }
}

impl Product {
    /// `C += A B` on dense row-major matrices.
    pub fn dense(element: Scalar, [m, n, k]: [Extent; 3]) -> Product {
        let operand = |element, rows, columns| {
            Operand::new(element, Batching::Absent, [rows, columns], [columns, Some(1)])
        };
        let (a, b, c) =
            (operand(element, m, k), operand(element, k, n), operand(element.accumulator(), m, n));
        Product {
            batch: None,
            m,
            n,
            k,
            a,
            b,
            c,
            alpha: Factor::Constant(1.0),
            beta: Factor::Constant(1.0),
            nesting: Nesting::default(),
        }
    }

    /// A dense product whose A, B or C is column-major where `is_column_major` says so.
    pub fn with_layouts(
        element: Scalar,
        sizes: [Extent; 3],
        is_column_major: [bool; 3],
    ) -> Product {
        let (product, [m, n, k]) = (Product::dense(element, sizes), sizes);
        let lay = |at: usize, operand: Operand, sizes: [Extent; 2]| match is_column_major[at] {
            true => Operand::new(operand.element, Batching::Absent, sizes, [Some(1), sizes[0]]),
            false => operand,
        };
        let (a, b, c) =
            (lay(0, product.a, [m, k]), lay(1, product.b, [k, n]), lay(2, product.c, [m, n]));
        Product { a, b, c, ..product }
    }

    /// The same work, written as `C' = B' A'`.
    pub fn transposed(&self) -> Product {
        let (a, b, c) = (self.b.transposed(), self.a.transposed(), self.c.transposed());
        let [rows, columns] = self.nesting.sides;
        let [m, n, k] = self.nesting.typical;
        let (sides, decoding) = ([columns, rows], self.nesting.decoding.transposed());
        let nesting = Nesting { sides, typical: [n, m, k], decoding, ..self.nesting };
        Product { m: self.n, n: self.m, a, b, c, nesting, ..*self }
    }

    /// The number of multiplications and additions, where the sizes are static.
    pub fn operations(&self) -> Option<i64> {
        let sizes = [self.batch.unwrap_or(Some(1))?, self.m?, self.n?, self.k?];
        Some(sizes.into_iter().fold(2, i64::saturating_mul))
    }
}

/// One of the product's three loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    I,
    J,
    K,
}

impl Axis {
    pub const ALL: [Axis; 3] = [Self::I, Self::J, Self::K];

    pub fn name(self) -> &'static str {
        ["i", "j", "k"][self as usize]
    }

    /// The variable that stands for it in a [`Request::schedule`].
    pub fn var(self) -> Var {
        Var(self as u32)
    }

    pub fn transposed(self) -> Axis {
        [Self::J, Self::I, Self::K][self as usize]
    }
}

/// The operand whose block stays in L2 while panels of the other pass by. BLIS keeps A there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resident {
    A,
    B,
}

impl Resident {
    pub const ALL: [Resident; 2] = [Self::A, Self::B];

    pub fn name(self) -> &'static str {
        ["A", "B"][self as usize]
    }

    pub fn other(self) -> Resident {
        [Self::B, Self::A][self as usize]
    }
}

/// The six tile sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tiles<T> {
    pub mc: T,
    pub kc: T,
    pub nc: T,
    pub mr: T,
    pub nr: T,
    pub ku: T,
}

/// Their names as attributes, in the order of [`Tiles::to_array`].
pub const TILE_NAMES: [&str; 6] = ["M_C", "K_C", "N_C", "M_R", "N_R", "K_U"];

impl<T: Copy> Tiles<T> {
    pub fn from_array([mc, kc, nc, mr, nr, ku]: [T; 6]) -> Self {
        Tiles { mc, kc, nc, mr, nr, ku }
    }

    pub fn to_array(self) -> [T; 6] {
        [self.mc, self.kc, self.nc, self.mr, self.nr, self.ku]
    }

    pub fn transposed(self) -> Self {
        Tiles { mc: self.nc, nc: self.mc, mr: self.nr, nr: self.mr, ..self }
    }
}

/// The choices that an op's attributes make.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub tiles: Tiles<Option<i64>>,
    /// A map of [`Axis::var`], which stands in for the tiles but for K_U.
    pub schedule: Option<Vec<Affine>>,
    pub resident: Option<Resident>,
    pub vectorize: Option<Axis>,
    /// For A and for B.
    pub packing: [Option<Packing>; 2],
    /// The greatest M, N and K that the kernel is called with.
    pub up_to: [Extent; 3],
    /// Whether this variant also takes the calls for which another cannot allocate its buffers.
    pub is_fallback: bool,
}

impl Request {
    pub fn transposed(&self) -> Request {
        Request {
            tiles: self.tiles.transposed(),
            schedule: None,
            resident: self.resident.map(Resident::other),
            vectorize: self.vectorize.map(Axis::transposed),
            packing: [self.packing[1], self.packing[0]],
            up_to: [self.up_to[1], self.up_to[0], self.up_to[2]],
            is_fallback: self.is_fallback,
        }
    }
}
