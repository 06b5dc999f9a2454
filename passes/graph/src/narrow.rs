//! Weights that stay in a few bits, and the terms of the sums that widen them in registers.

use hopt_passes::ir::{Affine, Binary, Scalar, Var};
use hopt_passes::te::{Data, Expr, TensorId};

/// The most terms that one step of a sum takes from bytes.
const MAX_CHUNK: i64 = 32;
/// The low half of each byte of a word.
const LOW_HALVES: f64 = 0x0f0f_0f0f as f64;

/// A matrix whose cell is `(number - zero point) * scale`. Along the axis that is summed, each block of
/// cells has a scale and a zero point of its own. Each list has one column after the other.
pub struct Blocks {
    pub columns: i64,
    pub count: i64,
    pub size: i64,
    /// For whole blocks. Past the end of a column, they may be anything.
    pub numbers: Vec<u8>,
    pub zeros: Vec<u8>,
    pub scales: Vec<f32>,
}

/// A sum's extents, and its term. The formula's axes from `first` on are the sum's.
pub type Sum = (Vec<i64>, Expr);

/// Where a term stands, and how it gets its constants.
pub struct Site<'a> {
    pub column: Affine,
    pub first: usize,
    pub declare: &'a mut dyn FnMut(Data) -> TensorId,
}

/// One row of an input in bytes, as [`Blocks::sum_of_bytes`] reads it.
pub struct Bytes<'a> {
    /// Of a chunk, and a place in it. Word `w` of `n` has the chunk's cells `w`, `w + n` and so on.
    pub word: &'a dyn Fn(Affine, i64) -> Expr,
    /// The sum of a chunk's bytes.
    pub total: &'a dyn Fn(Affine) -> Expr,
    /// Of a block.
    pub scale: &'a dyn Fn(Affine) -> Expr,
}

/// A table whose last axis has the columns. `cell` takes the number of a row and a column.
fn table<const N: usize>(
    element: Scalar,
    shape: Vec<i64>,
    cell: impl Fn(usize, usize) -> [u8; N],
) -> Data {
    /// So many columns are read side by side.
    const STRIP: usize = 64;
    let (cells, columns) =
        (shape.iter().product::<i64>() as usize, shape[shape.len() - 1] as usize);
    let mut all = vec![[0; N]; cells];
    for first in (0..columns).step_by(STRIP) {
        for (row, own) in all.chunks_mut(columns).enumerate() {
            (first..columns.min(first + STRIP)).for_each(|column| own[column] = cell(row, column));
        }
    }
    Data { element, shape, bytes: all.into_flattened() }
}

impl Blocks {
    /// The nearest to `cell(row, column)` in four bits. Each block spans its own least and greatest, and 0.
    pub fn nearest(shape: [i64; 2], size: i64, cell: impl Fn(usize, usize) -> f32) -> Blocks {
        let ([rows, columns], mut numbers) = (shape, Vec::new());
        let (mut zeros, mut scales) = (Vec::new(), Vec::new());
        for column in 0..columns as usize {
            for first in (0..rows as usize).step_by(size as usize) {
                let cells =
                    Vec::from_iter((first..first + size as usize).map(|row| cell(row, column)));
                let [least, most] =
                    [f32::min, f32::max].map(|it| cells.iter().copied().fold(0.0, it));
                let scale = most / 15.0 - least / 15.0;
                let steps = |cell: f32| if scale == 0.0 { 0.0 } else { (cell / scale).round() };
                let zero = steps(-least).min(15.0);
                numbers.extend(cells.iter().map(|cell| (steps(*cell) + zero).min(15.0) as u8));
                zeros.push(zero as u8);
                scales.push(scale);
            }
        }
        Blocks { columns, count: rows / size, size, numbers, zeros, scales }
    }

    pub fn has_four_bits(&self) -> bool {
        self.size % 8 == 0 && self.numbers.iter().fold(0, |all, number| all | number) < 16
    }

    /// The terms that each step of [`Blocks::sum_of_bytes`] takes.
    pub fn chunk(size: i64) -> i64 {
        size.min(MAX_CHUNK)
    }

    fn number(&self, row: usize, column: usize) -> u8 {
        self.numbers[column * (self.count * self.size) as usize + row]
    }

    /// The zero point less 128 as an `i32`, and the scale, of the block that the sum's first axis counts.
    fn parameters(&self, site: &mut Site<'_>) -> [Expr; 2] {
        let (shape, count) = (vec![self.count, self.columns], self.count as usize);
        let index = [Var(site.first as u32).into(), site.column.clone()];
        let zero = match self.zeros.iter().all(|zero| *zero == self.zeros[0]) {
            true => Expr::from(f64::from(self.zeros[0]) - 128.0),
            false => {
                let cell = |block, column| [self.zeros[column * count + block] ^ 128];
                (site.declare)(table(Scalar::I8, shape.clone(), cell)).at(index.clone())
            }
        };
        let cell = |block, column| f32::to_le_bytes(self.scales[column * count + block]);
        [zero.cast(Scalar::I32), (site.declare)(table(Scalar::F32, shape, cell)).at(index)]
    }

    /// The product of a column with floats. `input` gives the one for a row, up to the end of the last block.
    pub fn sum(&self, mut site: Site<'_>, input: impl Fn(Affine) -> Expr) -> Sum {
        let [block, place, bits] = [0, 1, 2].map(|at| Var((site.first + at) as u32));
        let ([zero, scale], index) =
            (self.parameters(&mut site), [block.into(), place.into(), site.column]);
        if !self.has_four_bits() {
            let cell = |row, column| [self.number(row, column) ^ 128];
            let numbers =
                (site.declare)(table(Scalar::I8, vec![self.count, self.size, self.columns], cell));
            let weight = less(numbers.at(index).cast(Scalar::I32), zero).cast(Scalar::F32) * scale;
            return (vec![self.count, self.size], input(block * self.size + place) * weight);
        }
        let cell = |word: usize, column| {
            let pair = |at: usize| {
                self.number(8 * word + at, column) | self.number(8 * word + at + 1, column) << 4
            };
            [0, 2, 4, 6].map(pair)
        };
        let words =
            (site.declare)(table(Scalar::I32, vec![self.count, self.size / 8, self.columns], cell));
        let shifted =
            words.at(index).combine(Binary::ShiftRight, Expr::Index(bits * 4).cast(Scalar::I32));
        let weight =
            (shifted.combine(Binary::And, 15.0) - (zero + 128.0)).cast(Scalar::F32) * scale;
        (vec![self.count, self.size / 8, 8], input(block * self.size + place * 8 + bits) * weight)
    }

    /// The product of a column with bytes that have the same blocks. It must have four bits, and blocks of
    /// a power of two from 16 on. Within a chunk it is exact.
    pub fn sum_of_bytes(&self, mut site: Site<'_>, input: &Bytes<'_>) -> Sum {
        let (size, [block, part]) =
            (Blocks::chunk(self.size), [0, 1].map(|at| Var((site.first + at) as u32)));
        let (parts, pairs) = (self.size / size, size / 8);
        // The low halves of a word's bytes go with one word of the input, and the high ones with the next.
        let cell = |row: usize, column| {
            let first = row / pairs as usize * size as usize + row % pairs as usize * 2;
            let byte = |at: usize| self.number(at, column) | self.number(at + 1, column) << 4;
            [0, 1, 2, 3].map(|place| byte(first + place * size as usize / 4))
        };
        let words =
            (site.declare)(table(Scalar::I32, vec![self.count * parts, pairs, self.columns], cell));
        let ([zero, scale], chunk) = (self.parameters(&mut site), block * parts + part);
        let dot = |place: i64| {
            let both = words.at([chunk.clone(), (place / 2).into(), site.column.clone()]);
            let own = if place % 2 == 0 { both } else { both.combine(Binary::ShiftRight, 4.0) };
            own.combine(Binary::And, LOW_HALVES)
                .combine(Binary::Dot4, (input.word)(chunk.clone(), place))
        };
        let start = (Expr::from(-128.0) - zero) * (input.total)(chunk.clone());
        let steps = (0..2 * pairs).map(dot).fold(start, |sum, dot| sum + dot);
        (vec![self.count, parts], steps.cast(Scalar::F32) * ((input.scale)(block.into()) * scale))
    }
}

fn less(number: Expr, zero: Expr) -> Expr {
    if zero == Expr::from(0.0).cast(Scalar::I32) { number } else { number - zero }
}
