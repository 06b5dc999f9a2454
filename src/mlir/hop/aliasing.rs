//! Refuses a product whose result provably shares memory with an input, or with itself.
//!
//! Each operand is followed through its views to the value that they all derive from. ISL then
//! decides whether two sets of cells meet, so interleaved or adjacent views pass.

use std::collections::HashMap;

use hopt_passes::ir::{Affine, Var};
use hopt_passes::isl::{self, Clause};

use super::operands::{MAX_SIZE, NAMES};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    Op, OpExt, Value, ValueLike, affine, attribute, constant_integer, definition, raw,
};

/// Views that have exactly the cells of their source.
const WHOLE_VIEWS: [&str; 5] = [
    "memref.cast",
    "memref.transpose",
    "memref.assume_alignment",
    "memref.collapse_shape",
    "memref.expand_shape",
];
const PARTIAL_VIEWS: [&str; 3] = ["memref.subview", "memref.reinterpret_cast", "memref.view"];

pub fn check(operands: &[Value]) -> Result<(), String> {
    let is_empty = |value: &Value| {
        raw::shape(value.r#type()).is_some_and(|(_, sizes)| sizes.contains(&Some(0)))
    };
    let c = operands[2];
    if is_empty(&c) {
        return Ok(());
    }
    for (name, input) in NAMES.into_iter().zip(&operands[..2]).filter(|(_, input)| !is_empty(input))
    {
        if *input == c {
            return Err(format!(
                "has the same value as C and as {name}; the result must not overlap an input"
            ));
        }
        if overlap(*input, c) {
            return Err(format!(
                "has a C that overlaps {name}; the result must not overlap an input"
            ));
        }
    }
    if super::weights::is_constant(c) {
        return Err("has a C that is a constant global".into());
    }
    if Tracer::default().repeats_cells(c) == Some(true) {
        return Err(format!(
            "has a C whose elements overlap each other: {}",
            raw::type_text(c.r#type())
        ));
    }
    Ok(())
}

/// Whether two memrefs provably share a cell, if they have any.
pub fn overlap(first: Value, second: Value) -> bool {
    contains(first, second) || contains(second, first) || Tracer::default().meet(first, second)
}

/// Whether two indices of a memref have the same cell. `None` if its type does not tell.
pub fn overlaps_itself(value: Value) -> Option<bool> {
    let memref = MemRef::of(value.r#type())?;
    if memref.is_row_major(value.r#type()) {
        return Some(false);
    }
    let axes = memref.strides.iter().zip(&memref.sizes).filter(|(_, size)| **size != Some(1));
    let steps: Option<Vec<_>> =
        axes.map(|(stride, size)| Some(((*stride)?.unsigned_abs(), *size))).collect();
    let mut steps = steps?;
    steps.sort_unstable();
    // Each axis steps past all that the shorter steps reach. Only the last may be of any size.
    let mut reach = Some(0_u64);
    let steps_past = steps.iter().all(|(step, size)| {
        let below = reach.take().filter(|reach| reach < step);
        reach =
            size.and_then(|size| step.checked_mul((size - 1).max(0) as u64)?.checked_add(below?));
        below.is_some()
    });
    if steps_past { Some(false) } else { Tracer::default().repeats_cells(value).filter(|it| *it) }
}

/// The value that is no view, and of which `value` is one.
pub fn root(value: Value) -> Value {
    let step =
        |value: &Value| source(*value, &WHOLE_VIEWS).or_else(|| source(*value, &PARTIAL_VIEWS));
    std::iter::successors(Some(value), step).last().unwrap_or(value)
}

fn source(value: Value, kinds: &[&str]) -> Option<Value> {
    definition(value).filter(|op| kinds.contains(&op.kind())).map(|op| op.inputs()[0])
}

fn is_same(first: Value, second: Value) -> bool {
    let global = |value| {
        definition(value).filter(|op| op.is("memref.get_global")).and_then(|op| op.get("name"))
    };
    first == second || global(first).is_some_and(|name| Some(name) == global(second))
}

/// Whether `part` is a view into all of `whole`.
fn contains(whole: Value, part: Value) -> bool {
    let whole = std::iter::successors(Some(whole), |value| source(*value, &WHOLE_VIEWS))
        .last()
        .unwrap_or(whole);
    let step = |value: &Value| {
        source(*value, &WHOLE_VIEWS).or_else(|| source(*value, &PARTIAL_VIEWS[..1]))
    };
    std::iter::successors(Some(part), step).any(|value| is_same(value, whole))
}

/// Where a cell lies in some value.
#[derive(Clone)]
enum Cell {
    Index(Vec<Affine>),
    /// From the start of the allocation.
    Bytes(Affine),
}

#[derive(Default)]
struct Tracer {
    vars: u32,
    /// The dynamic offsets met on the way. Nothing is known of their values.
    unknowns: HashMap<usize, Var>,
    bounds: Vec<Clause>,
}

impl Tracer {
    fn fresh(&mut self) -> Var {
        self.vars += 1;
        Var(self.vars)
    }

    /// Any index of `value`. Of a dynamic size, only the first is certain to exist.
    fn any_index(&mut self, value: Value) -> Option<Vec<Affine>> {
        let casts = std::iter::successors(Some(value), |value| source(*value, &WHOLE_VIEWS[..1]));
        let shapes: Vec<_> =
            casts.filter_map(|value| raw::shape(value.r#type())).map(|(_, sizes)| sizes).collect();
        let axis = |axis: usize| {
            let var = self.fresh();
            let size = shapes.iter().find_map(|sizes| *sizes.get(axis)?).unwrap_or(1);
            self.bounds.extend([vec![var.into()], vec![Affine::from(size - 1) - var]]);
            var.into()
        };
        Some((0..shapes.first()?.len()).map(axis).collect())
    }

    fn number(&mut self, value: Value) -> Affine {
        if let Some(number) =
            constant_integer(value).filter(|number| number.unsigned_abs() < MAX_SIZE as u64)
        {
            return number.into();
        }
        let sum = definition(value).filter(|op| op.is("arith.addi")).map(OpExt::inputs);
        if let Some(&[base, step]) = sum.as_deref()
            && constant_integer(step).is_some()
            && definition(base).is_none_or(|op| !op.is("arith.addi"))
        {
            return self.number(base) + self.number(step);
        }
        let var = self.fresh();
        (*self.unknowns.entry(raw::identity(value)).or_insert(var)).into()
    }

    fn through_subview(&mut self, view: Op, index: &[Affine]) -> Option<Vec<Affine>> {
        let mut dynamic = view.inputs().into_iter().skip(1);
        let mut mixed = |name| -> Option<Vec<Affine>> {
            let each = |number: i64| match raw::extent(number) {
                Some(number) => (number.unsigned_abs() < MAX_SIZE as u64).then(|| number.into()),
                None => dynamic.next().map(|value| self.number(value)),
            };
            attribute::as_integers(view.get(name)?)?.into_iter().map(each).collect()
        };
        let (offsets, _, steps) =
            (mixed("static_offsets")?, mixed("static_sizes")?, mixed("static_strides")?);
        // An axis of size 1 adds nothing, whether or not the view drops it.
        let (_, kept) = raw::shape(view.outputs()[0].r#type())?;
        let mut moving = index.iter().zip(kept).filter(|(_, size)| *size != Some(1));
        let sizes = attribute::as_integers(view.get("static_sizes")?)?;
        let axis = |((offset, step), size): ((Affine, Affine), i64)| match size {
            1 => Some(offset),
            _ => Some(offset + scaled(moving.next()?.0, step.as_constant()?)?),
        };
        offsets.into_iter().zip(steps).zip(sizes).map(axis).collect()
    }

    /// The value that `value` is a view of, and where its cell at `index` lies in that one.
    fn trace(&mut self, mut value: Value, index: Vec<Affine>) -> Option<(Value, Cell)> {
        let mut cell = Cell::Index(index);
        while let Some(view) = definition(value)
            .filter(|op| WHOLE_VIEWS.contains(&op.kind()) || PARTIAL_VIEWS.contains(&op.kind()))
        {
            cell = match (view.kind(), cell) {
                ("memref.cast" | "memref.assume_alignment", cell) => cell,
                ("memref.subview", Cell::Index(index)) => {
                    Cell::Index(self.through_subview(view, &index)?)
                }
                ("memref.transpose", Cell::Index(index)) => {
                    let axes: Vec<Affine> = (0..index.len() as i64).map(Affine::from).collect();
                    let origins =
                        affine::apply(raw::map_value(view.get("permutation")?)?, &axes, MAX_SIZE)
                            .ok()?;
                    let mut pairs: Vec<_> = origins.into_iter().zip(index).collect();
                    pairs.sort();
                    Cell::Index(pairs.into_iter().map(|(_, index)| index).collect())
                }
                ("memref.view", cell) => {
                    Cell::Bytes(address(value, cell)? + self.number(view.inputs()[1]))
                }
                (_, cell) => Cell::Bytes(address(value, cell)?),
            };
            value = view.inputs()[0];
        }
        Some((value, cell))
    }

    fn solves(&self, differences: Vec<Affine>, extra: &[Clause]) -> bool {
        let is_unknown = |var| self.unknowns.values().any(|unknown| *unknown == var);
        if differences.iter().any(|difference| difference.mentions(&is_unknown)) {
            return false;
        }
        let equal: Vec<Clause> = differences
            .into_iter()
            .flat_map(|difference| [vec![-difference.clone()], vec![difference]])
            .collect();
        isl::sample(&[], &self.bounds.iter().chain(&equal).chain(extra).collect::<Vec<_>>())
            .is_some()
    }

    fn meet(&mut self, first: Value, second: Value) -> bool {
        let mut differences = || {
            let [here, there] = [first, second]
                .map(|value| self.any_index(value).and_then(|index| self.trace(value, index)));
            let ((root, here), (other_root, there)) = (here?, there?);
            match (here, there) {
                _ if !is_same(root, other_root) => None,
                (Cell::Index(here), Cell::Index(there)) => {
                    Some(here.iter().zip(there).map(|(a, b)| a - b).collect())
                }
                (here, there) => Some(vec![address(root, here)? - address(root, there)?]),
            }
        };
        differences().is_some_and(|differences| self.solves(differences, &[]))
    }

    fn repeats_cells(&mut self, value: Value) -> Option<bool> {
        let strides: Vec<i64> =
            MemRef::of(value.r#type())?.strides.into_iter().collect::<Option<_>>()?;
        let (here, there) = (self.any_index(value)?, self.any_index(value)?);
        let gaps: Vec<Affine> = here.iter().zip(there).map(|(a, b)| a - b).collect();
        let distance = gaps
            .iter()
            .zip(strides)
            .try_fold(Affine::default(), |sum, (gap, stride)| Some(sum + scaled(gap, stride)?))?;
        Some(self.solves(vec![distance], &[gaps.iter().map(|gap| gap - 1).collect()]))
    }
}

/// `None` where the product might overflow.
fn scaled(expr: &Affine, factor: i64) -> Option<Affine> {
    let mut numbers =
        expr.terms().map(|(_, coefficient)| coefficient).chain([expr.constant_term()]);
    numbers
        .all(|number| {
            number.checked_mul(factor).is_some_and(|product| product.unsigned_abs() < 1 << 56)
        })
        .then(|| expr.clone() * factor)
}

fn address(value: Value, cell: Cell) -> Option<Affine> {
    let index = match cell {
        Cell::Bytes(address) => return Some(address),
        Cell::Index(index) => index,
    };
    let memref = MemRef::of(value.r#type())?;
    let start = scaled(&1.into(), memref.offset?)?;
    let cells = index
        .iter()
        .zip(memref.strides)
        .try_fold(start, |sum, (index, stride)| Some(sum + scaled(index, stride?)?))?;
    scaled(&cells, types::as_scalar(memref.element)?.bytes())
}
