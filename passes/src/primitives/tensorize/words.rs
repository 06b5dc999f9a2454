//! An operand as an instruction reads it: in words of neighbouring terms.
//!
//! For a while the kernel has a buffer of those words, though no memory holds it. A step of an
//! instruction then looks like any other product, so the passes pack and vectorize it as they do
//! those. At last each load that is left of that buffer is made from the operand's own cells.

use std::collections::HashMap;
use std::mem::take;

use super::factor::Factor;
use crate::analysis::{Digit, Layout};
use crate::ir::{
    Access, Affine, Binary, Block, Branch, Buffer, BufferId, Cell, Kernel, Lanes, Op, Packing,
};
use crate::ir::{Scalar, Stmt, Storage, Type, Value};

pub struct Words {
    pub buffer: BufferId,
    pub source: BufferId,
    /// The one along which a word's cells lie.
    axis: usize,
    factor: Factor,
    cell: Cell,
    is_flipped: bool,
    /// Whether the source has an element for each word, at the same index.
    is_stored: bool,
}

/// Replaces each load of `buffer` by what `make` writes. That must define the load's value.
fn replace_loads(block: &mut Block, buffer: BufferId, make: &impl Fn(Value, &Access, &mut Block)) {
    for mut stmt in take(block) {
        stmt.blocks_mut().into_iter().for_each(|nested| replace_loads(nested, buffer, make));
        match &stmt {
            Stmt::Let(value, Op::Load(access)) if access.buffer == buffer => {
                make(*value, access, block)
            }
            _ => block.push(stmt),
        }
    }
}

impl Words {
    pub(super) fn declare(
        kernel: &mut Kernel,
        factor: Factor,
        axis: usize,
        cell: Cell,
        is_flipped: bool,
    ) -> Words {
        let (source, buffer) = (factor.access.buffer, BufferId(kernel.buffers.len()));
        let words = Words { buffer, source, axis, factor, cell, is_flipped, is_stored: false };
        let mut own = kernel.buffer(source).clone();
        own.shape[axis] = own.shape[axis].floor_div(words.terms());
        kernel.buffers.push(Buffer { element: Scalar::I32, storage: Storage::Argument, ..own });
        words
    }

    fn terms(&self) -> i64 {
        4 / self.cell.element().bytes()
    }

    /// The index of the source at which the loops read it, before they took words.
    pub fn index(&self) -> &[Affine] {
        &self.factor.access.index
    }

    /// The extents in words of a source of these. The last word may be cut short.
    pub fn extents(&self, mut of_source: Vec<i64>) -> Vec<i64> {
        of_source[self.axis] = crate::ceil_div(of_source[self.axis], self.terms());
        of_source
    }

    /// The layout of the source's cells in which its words have `layout`.
    pub fn layout_of_cells(&self, layout: &Layout) -> Layout {
        let scaled = |&Digit { axis, stride }: &Digit| Digit {
            axis,
            stride: if axis == self.axis { stride * self.terms() } else { stride },
        };
        Layout(layout.0.iter().map(scaled).chain([Digit { axis: self.axis, stride: 1 }]).collect())
    }

    /// Makes the kernel take its source with an element for each word. The cells stay as narrow as they
    /// were. Both buffers then have the same indices, and may be given one layout.
    pub fn store(&mut self, kernel: &mut Kernel) {
        let (cell, terms) = (kernel.buffer(self.source).element, self.terms());
        let word = if cell.bytes() * terms == 2 { Scalar::I16 } else { Scalar::I32 };
        let mut body = take(&mut kernel.body);
        replace_loads(&mut body, self.source, &|value, access, out| {
            let mut whole = access.clone();
            whole.index[self.axis] = access.index[self.axis].floor_div(terms);
            let place = access.index[self.axis].modulo(terms) * (8 * cell.bytes());
            let (loaded, place) = (
                kernel.define(out, word, Op::Load(whole)),
                kernel.define(out, Scalar::I64, Op::Index(place)),
            );
            let count = kernel.define(out, word, Op::Convert(place));
            let lowest = kernel.define(out, word, Op::Binary(Binary::ShiftRight, loaded, count));
            let op = match cell {
                Scalar::BF16 => Op::Bitcast(kernel.define(out, Scalar::I16, Op::Convert(lowest))),
                _ => Op::Convert(lowest),
            };
            out.push(Stmt::Let(value, op));
        });
        kernel.body = body;
        let extents =
            self.extents(kernel.buffer(self.source).static_shape().expect("it is a constant"));
        for id in [self.source, self.buffer] {
            kernel.buffers[id.0].shape = extents.iter().copied().map(Affine::from).collect();
        }
        (kernel.buffers[self.source.0].element, self.is_stored) = (word, true);
    }

    /// Runs `change` with the factors' formulas at the end of the kernel. They wait outside it until
    /// [`Words::form`], and their loads have to follow a buffer whose layout changes.
    pub fn with_formulas<T>(
        kernel: &mut Kernel,
        all: &mut [&mut Words],
        change: impl FnOnce(&mut Kernel, &mut [&mut Words]) -> T,
    ) -> T {
        let lend = |it: &mut &mut Words| Branch::guard(vec![], take(&mut it.factor.formula));
        kernel.body.extend(all.iter_mut().map(lend));
        let result = change(kernel, all);
        for words in all.iter_mut().rev() {
            let Some(Stmt::If(lent)) = kernel.body.pop() else { unreachable!("it was put there") };
            words.factor.formula = lent.then;
        }
        result
    }

    /// Makes each word that is still loaded from its cells. Nothing can be vectorized around it then.
    pub fn form(&self, kernel: &mut Kernel) {
        let mut body = take(&mut kernel.body);
        replace_loads(&mut body, self.buffer, &|value, access, out| {
            let is_in_line =
                self.is_stored || kernel.buffer(self.source).is_contiguous_along(self.axis);
            let op = if is_in_line || access.lanes.is_some() {
                let cells = self.cells(kernel, access, out);
                Op::Bitcast(self.factors(kernel, cells, out))
            } else {
                self.gathered(kernel, access, out)
            };
            out.push(Stmt::Let(value, op));
        });
        kernel.body = body;
    }

    /// Once no part of the kernel reads it.
    pub fn retire(&self, kernel: &mut Kernel) {
        let buffer = &mut kernel.buffers[self.buffer.0];
        (buffer.storage, buffer.packing, buffer.shape) =
            (Storage::Local, Packing::Never, Vec::new());
    }

    /// One word of cells that lie apart. It is made in a general register, since filling a vector a byte at
    /// a time is many times slower.
    fn gathered(&self, kernel: &Kernel, word: &Access, out: &mut Block) -> Op {
        let bits = 32 / self.terms();
        let mut placed = |term: i64| {
            let mut access = Access { buffer: self.source, ..word.clone() };
            access.index[self.axis] = access.index[self.axis].clone() * self.terms() + term;
            let cell = kernel.define(out, self.factor.loaded.ty, Op::Load(access));
            let mut value = self.factors(kernel, cell, out);
            if value.ty.element.is_float() {
                value = kernel.define(out, Scalar::I16, Op::Bitcast(value));
            }
            let steps = [(Binary::And, (1 << bits) - 1), (Binary::ShiftLeft, bits * term)];
            steps.into_iter().fold(
                kernel.define(out, Scalar::I32, Op::Widen(value)),
                |value, (kind, by)| {
                    let by = kernel.define(out, Scalar::I32, Op::Constant((by as f64).into()));
                    kernel.define(out, Scalar::I32, Op::Binary(kind, value, by))
                },
            )
        };
        let parts = Vec::from_iter((0..self.terms()).map(&mut placed));
        let add = |sum, part: &Value| {
            kernel.define(out, Scalar::I32, Op::Binary(Binary::Add, sum, *part))
        };
        Op::Binary(Binary::Add, parts[2..].iter().fold(parts[1], add), parts[0])
    }

    /// A vector of the cells of each word in turn.
    fn cells(&self, kernel: &Kernel, words: &Access, out: &mut Block) -> Value {
        let (terms, element) = (self.terms(), self.factor.loaded.ty.element);
        let all = Type { element, lanes: terms * words.width() };
        let mut first = Access { buffer: self.source, ..words.clone() };
        if self.is_stored {
            let stored = Type { element: kernel.buffer(self.source).element, lanes: words.width() };
            let loaded = kernel.define(out, stored, Op::Load(first));
            return kernel.define(out, all, Op::Bitcast(loaded));
        }
        first.index[self.axis] = first.index[self.axis].clone() * terms;
        if words.lanes.as_ref().is_none_or(|lanes| lanes.axis == self.axis) {
            let active = words.mask().iter().map(|count| count.clone() * terms).collect();
            first.lanes = Some(Lanes { axis: self.axis, width: all.lanes, active });
            return kernel.define(out, all, Op::Load(first));
        }
        let row = |term: i64| {
            let mut row = first.clone();
            row.index[self.axis] = &row.index[self.axis] + term;
            kernel.define(out, all.with_lanes(words.width()), Op::Load(row))
        };
        let mut rows = Vec::from_iter((0..terms).map(row));
        while rows.len() > 1 {
            let lanes = rows[0].ty.lanes;
            let run = lanes / words.width();
            let pick = |at: i64| at / (2 * run) * run + at % run + at / run % 2 * lanes;
            let zip = |pair: &[Value]| {
                let picks = (0..2 * lanes).map(pick).collect();
                kernel.define(out, all.with_lanes(2 * lanes), Op::Shuffle(pair[0], pair[1], picks))
            };
            rows = rows.chunks(2).map(zip).collect();
        }
        rows[0]
    }

    /// What the factor's formula makes of each of `cells`, as the instruction takes it.
    fn factors(&self, kernel: &Kernel, cells: Value, out: &mut Block) -> Value {
        let (formula, copies) = kernel.duplicate(&self.factor.formula);
        let mut vectors = HashMap::from([(self.factor.loaded, cells)]);
        let wide = |value: Value| value.ty.with_lanes(cells.ty.lanes);
        for mut stmt in formula {
            if stmt.operands().iter().any(|operand| vectors.contains_key(operand)) {
                for operand in stmt.operands_mut() {
                    let broadcast = || match cells.ty.is_vector() {
                        true => kernel.define(out, wide(*operand), Op::Broadcast(*operand)),
                        false => *operand,
                    };
                    *operand = vectors.get(operand).copied().unwrap_or_else(broadcast);
                }
                for value in stmt.defined_mut() {
                    let vector = kernel.fresh_value(wide(*value));
                    vectors.insert(std::mem::replace(value, vector), vector);
                }
            }
            out.push(stmt);
        }
        let mut value = vectors[copies.get(&self.factor.value).unwrap_or(&self.factor.value)];
        let narrow = Type { element: self.cell.element(), ..value.ty };
        if value.ty != narrow {
            value = kernel.define(out, narrow, Op::Convert(value));
        }
        if self.is_flipped {
            let half = kernel.define(out, narrow, Op::Constant((-128.0).into()));
            value = kernel.define(out, narrow, Op::Binary(Binary::Add, value, half));
        }
        value
    }
}
