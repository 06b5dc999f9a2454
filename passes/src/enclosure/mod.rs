//! Judges the results of a tensor expression or a product cell by cell, by interval arithmetic.
//!
//! One tolerance for a whole tensor lets a huge cell hide the others, and says nothing near an
//! infinity or a branch. So each cell gets the range of all results that `docs/expressions.md`
//! allows. Where that is one number, as it is for plain arithmetic, the check is exact.
//!
//! It has its own arithmetic, which neither the compiler nor [`crate::te::evaluate`] uses.

mod contraction;
mod product;
mod range;
mod reduce;

use std::borrow::Cow;

use range::{Format, Range};
use reduce::Total;

use crate::ir::{Affine, Binary, Comparison, Reduction, Scalar, Var};
use crate::te::{Cells, Dag, Data, Expr, Scan, Tensor, TensorId};

/// A cell, a formula's value, or a row of either. An integer is `None` where rounding decides it.
#[derive(Clone)]
enum Values {
    Floats(Vec<Range>),
    Integers(Vec<Option<i64>>),
}

/// What has computed the results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    Cpu,
    /// One that takes subnormals as zero.
    FlushingCpu,
    /// Its functions are not libm's, and have the bounds of `docs/gpu.md`.
    Gpu,
}

/// What each tensor of an expression may hold, for some inputs.
pub struct Enclosure<'a> {
    dag: Cow<'a, Dag>,
    processor: Processor,
    tensors: Vec<Values>,
}

impl<'a> Enclosure<'a> {
    /// `dag` must be valid.
    pub fn new(dag: &'a Dag, inputs: &[&Data], processor: Processor) -> Self {
        let mut this = Enclosure { dag: Cow::Borrowed(dag), processor, tensors: Vec::new() };
        let mut inputs = inputs.iter();
        for (id, is_needed) in dag.ids().zip(dag.needed()) {
            let values = match (dag[id].compute(), Scan::of(dag, id)) {
                (None, _) => this.given(inputs.next().expect("each input is given")),
                _ if !is_needed => Values::Floats(Vec::new()),
                _ if dag[id].extents().contains(&0) => this.without_terms(&dag[id]),
                (_, Some(scan)) => this.scanned(&dag[id], &scan),
                (Some(compute), None) => this.computed(&dag[id], &compute.body),
            };
            this.tensors.push(values);
        }
        this
    }

    /// Says where the first output that is out of its range is so.
    pub fn violation(&self, outputs: &[Data]) -> Option<String> {
        self.dag.outputs().into_iter().zip(outputs).find_map(|(id, found)| {
            let wrong: Vec<usize> = match (&self.tensors[id.0], found.cells()) {
                (Values::Floats(ranges), Cells::Floats(cells)) => {
                    (0..cells.len()).filter(|at| !ranges[*at].contains(cells[*at])).collect()
                }
                (Values::Integers(known), Cells::Integers(cells)) => {
                    (0..cells.len()).filter(|at| known[*at].is_some_and(|n| n != cells[*at])).collect()
                }
                _ => unreachable!("an output has its tensor's type"),
            };
            let (first, Tensor { name, shape, .. }) = (*wrong.first()?, &self.dag[id]);
            let position =
                |axis: usize| first as i64 / shape[axis + 1..].iter().product::<i64>() % shape[axis];
            Some(format!(
                "in {name}, {} cells are past what rounding allows; the first, at {:?}, is {:?}, not {}",
                wrong.len(),
                Vec::from_iter((0..shape.len()).map(position)),
                found.floats()[first],
                self.describe(id, first)
            ))
        })
    }

    /// The share of the outputs' cells for which some finite number would be wrong.
    pub fn bounded_share(&self) -> f64 {
        let outputs = self.dag.outputs();
        let count = |id: &TensorId| match &self.tensors[id.0] {
            Values::Floats(all) => {
                all.iter().filter(|range| range.most - range.least != f64::INFINITY).count()
            }
            Values::Integers(all) => all.iter().flatten().count(),
        };
        outputs.iter().map(count).sum::<usize>() as f64
            / outputs.iter().map(|id| self.dag[*id].cells()).sum::<i64>() as f64
    }

    fn describe(&self, id: TensorId, cell: usize) -> String {
        match &self.tensors[id.0] {
            Values::Integers(known) => known[cell].unwrap_or_default().to_string(),
            Values::Floats(ranges) => match ranges[cell] {
                range if !range.has_numbers() => "NaN".into(),
                Range { least, most, .. } if least == most => format!("{most:?}"),
                Range { least, most, .. } => format!("from {least:?} to {most:?}"),
            },
        }
    }

    fn format(&self, element: Scalar) -> Format {
        Format {
            element,
            may_flush: self.processor == Processor::FlushingCpu,
            has_libm: self.processor != Processor::Gpu,
        }
    }

    fn given(&self, data: &Data) -> Values {
        let read = |cell| self.format(data.element).round(Range::point(cell));
        match data.cells() {
            Cells::Floats(cells) => Values::Floats(cells.into_iter().map(read).collect()),
            Cells::Integers(cells) => Values::Integers(cells.into_iter().map(Some).collect()),
        }
    }

    fn without_terms(&self, tensor: &Tensor) -> Values {
        let (element, cells) = (tensor.element, tensor.cells() as usize);
        let identity = tensor.reduction().map_or(0.0, |kind| kind.identity(element).get());
        match element.is_float() {
            true => Values::Floats(vec![Range::point(identity); cells]),
            false => Values::Integers(vec![Some(identity as i64); cells]),
        }
    }

    /// Each cell gets the range of a reduction of its own, whose total the next one goes on from.
    fn scanned(&self, tensor: &Tensor, scan: &Scan) -> Values {
        let (kind, format) = (tensor.reduction().expect("it reduces"), self.format(tensor.element));
        let length = tensor.shape[scan.axis] as usize;
        let stride = tensor.shape[scan.axis + 1..].iter().product::<i64>() as usize;
        let mut all = self.computed(&scan.steps(tensor), &scan.step);
        for first in
            (0..tensor.cells() as usize).filter(|cell| (cell / stride).is_multiple_of(length))
        {
            let place = |at| first + stride * if scan.is_reversed { length - 1 - at } else { at };
            match &mut all {
                Values::Floats(all) => {
                    let mut total = Total::new(kind);
                    for at in 0..length {
                        total.take(all[place(at)], format);
                        all[place(at)] = total.finish((at + 1) as f64, format);
                    }
                }
                Values::Integers(all) => (1..length).for_each(|at| {
                    let (before, term) = (all[place(at - 1)], all[place(at)]);
                    all[place(at)] = integer(combiner(kind), before, term, tensor.element);
                }),
            }
        }
        all
    }

    /// Each row of the result takes all its terms before the next begins.
    fn computed(&self, tensor: &Tensor, body: &Expr) -> Values {
        if let Some(values) = self.contracted(tensor, body) {
            return values;
        }
        let (mut extents, rank) = (tensor.extents(), tensor.shape.len());
        let last = rank.checked_sub(1).filter(|last| extents[*last] >= 16);
        let along = last.or((0..extents.len()).max_by_key(|axis| extents[*axis]));
        let length = along.map_or(1, |axis| std::mem::replace(&mut extents[axis], 1)) as usize;
        let mut row = Row { known: self, point: vec![0; extents.len()], along, length };
        let width = if along.is_some_and(|axis| axis < rank) { length } else { 1 };
        let (element, cells) = (tensor.element, tensor.cells() as usize);
        let (format, terms) = (self.format(element), tensor.points() / cells as f64);
        let mut all = match element.is_float() {
            true => Values::Floats(vec![Range::EMPTY; cells]),
            false => Values::Integers(vec![None; cells]),
        };
        loop {
            let places = row.places(&tensor.identity(), &tensor.shape);
            let (mut totals, mut is_first) =
                (tensor.reduction().map_or(Vec::new(), |kind| vec![Total::new(kind); width]), true);
            loop {
                match (&mut all, row.value(body, element.arithmetic()), tensor.reduction()) {
                    (Values::Floats(all), Values::Floats(row), None) => {
                        places.iter().zip(row).for_each(|(place, cell)| all[*place as usize] = cell)
                    }
                    (_, Values::Floats(row), _) => (row.into_iter().enumerate())
                        .for_each(|(at, term)| totals[at.min(width - 1)].take(term, format)),
                    (Values::Integers(all), Values::Integers(row), kind) => {
                        for (at, (place, term)) in places.iter().zip(row).enumerate() {
                            let cell = &mut all[*place as usize];
                            *cell = match kind.filter(|_| !is_first || at >= width) {
                                Some(kind) => integer(combiner(kind), *cell, term, element),
                                None => term,
                            };
                        }
                    }
                    _ => unreachable!("a formula has its tensor's type"),
                }
                is_first = false;
                if !advance(&mut row.point[rank..], &extents[rank..]) {
                    break;
                }
            }
            if let Values::Floats(all) = &mut all {
                for (place, total) in places.iter().zip(&totals) {
                    all[*place as usize] = total.finish(terms, format);
                }
            }
            if !advance(&mut row.point[..rank], &extents[..rank]) {
                return all;
            }
        }
    }
}

/// Goes to the next point and says so, or else back to the first.
fn advance(point: &mut [i64], extents: &[i64]) -> bool {
    point.iter_mut().zip(extents).rev().any(|(at, extent)| {
        *at = (*at + 1) % extent;
        *at > 0
    })
}

fn combiner(kind: Reduction) -> Binary {
    match kind {
        Reduction::Add => Binary::Add,
        Reduction::Mul => Binary::Mul,
        Reduction::Max => Binary::Max,
        Reduction::Min => Binary::Min,
    }
}

fn wrap(value: i128, element: Scalar) -> i64 {
    match element {
        Scalar::I8 => (value as i8).into(),
        Scalar::I16 => (value as i16).into(),
        Scalar::I32 => (value as i32).into(),
        _ => value as i64,
    }
}

/// What a shift multiplies or divides by. A count that is out of range leaves none of the bits.
fn power_of_two(count: i128, element: Scalar) -> i128 {
    let bits = 8 * element.bytes() as u32;
    2_i128.pow(u32::try_from(count).map_or(bits, |count| count.min(bits)))
}

fn integer(kind: Binary, a: Option<i64>, b: Option<i64>, element: Scalar) -> Option<i64> {
    let (a, b) = (i128::from(a?), i128::from(b?));
    let exact = match kind {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Mod if b == 0 => 0,
        Binary::Mod => (a * b.signum()).rem_euclid(b) * b.signum(),
        Binary::ShiftLeft => a.wrapping_mul(power_of_two(b, element)),
        Binary::ShiftRight => a.div_euclid(power_of_two(b, element)),
        Binary::And => a & b,
        Binary::Dot4 => {
            let byte = |word: i128, place: u32| word.div_euclid(256_i128.pow(place));
            (0..4)
                .map(|at| byte(a, at).rem_euclid(256) * i128::from(wrap(byte(b, at), Scalar::I8)))
                .sum()
        }
        Binary::Pow | Binary::Round | Binary::Rem => unreachable!("it takes floats"),
    };
    Some(wrap(exact, element))
}

fn truncate(range: Range, element: Scalar) -> Option<i64> {
    let cut = |value: f64| match element {
        Scalar::I8 => (value as i8).into(),
        Scalar::I16 => (value as i16).into(),
        Scalar::I32 => (value as i32).into(),
        _ => value as i64,
    };
    let ends = if range.has_numbers() { [range.least, range.most].map(cut) } else { [0; 2] };
    (ends[0] == ends[1] && (ends[0] == 0 || !range.may_be_nan)).then_some(ends[0])
}

fn zip<A, B, C>(a: Vec<A>, b: Vec<B>, each: impl Fn(A, B) -> C) -> Vec<C> {
    a.into_iter().zip(b).map(|(a, b)| each(a, b)).collect()
}

/// `cases` says for each point whether it may take the first, and whether it may take the second.
fn blend(cases: Vec<[bool; 2]>, first: Values, second: Values) -> Values {
    fn pick<T>(cases: Vec<[bool; 2]>, a: Vec<T>, b: Vec<T>, either: fn(T, T) -> T) -> Vec<T> {
        zip(cases, zip(a, b, |a, b| (a, b)), |case, (a, b)| match case {
            [true, false] => a,
            [false, _] => b,
            [true, true] => either(a, b),
        })
    }
    match (first, second) {
        (Values::Floats(a), Values::Floats(b)) => Values::Floats(pick(cases, a, b, Range::union)),
        (Values::Integers(a), Values::Integers(b)) => {
            Values::Integers(pick(cases, a, b, |a, b| a.filter(|_| a == b)))
        }
        _ => unreachable!("both sides have one type"),
    }
}

fn compare(test: Comparison, left: Values, right: Values) -> Vec<[bool; 2]> {
    match (left, right) {
        (Values::Floats(a), Values::Floats(b)) => zip(a, b, |a, b| a.compare(test, b)),
        (Values::Integers(a), Values::Integers(b)) => zip(a, b, |a, b| {
            let order = a.zip(b).map(|(a, b)| Range::point(f64::from(a.cmp(&b) as i8)));
            order.unwrap_or(Range::ANY).compare(test, Range::point(0.0))
        }),
        _ => unreachable!("both sides have one type"),
    }
}

/// The points that differ from `point` only along one axis.
struct Row<'a> {
    known: &'a Enclosure<'a>,
    point: Vec<i64>,
    along: Option<usize>,
    length: usize,
}

impl Row<'_> {
    fn index(&self, index: &Affine) -> Vec<i64> {
        self.places(std::slice::from_ref(index), &[1])
    }

    /// The offset of the cell at each point.
    fn places(&self, index: &[Affine], shape: &[i64]) -> Vec<i64> {
        let at = |step: i64| {
            let value = |Var(axis): Var| match Some(axis as usize) == self.along {
                true => step,
                false => self.point[axis as usize],
            };
            index.iter().zip(shape).fold(0_i64, |offset, (index, size)| {
                offset.wrapping_mul(*size).wrapping_add(index.evaluate(&value))
            })
        };
        let is_linear =
            |axis| index.iter().all(|each| each.coefficient(Var(axis as u32)).is_some());
        let (first, steps) = (at(0), 0..self.length as i64);
        let slope = at(1).wrapping_sub(first);
        match self.along.is_none_or(is_linear) {
            true => steps.map(|step| first.wrapping_add(slope.wrapping_mul(step))).collect(),
            false => steps.map(at).collect(),
        }
    }

    /// A place that is unknown, or outside the tensor on the side of a condition that is not
    /// taken, may hold anything.
    fn read(&self, tensor: TensorId, places: impl Iterator<Item = Option<i64>>) -> Values {
        match &self.known.tensors[tensor.0] {
            Values::Floats(all) => Values::Floats(
                places
                    .map(|at| *at.and_then(|at| all.get(at as usize)).unwrap_or(&Range::ANY))
                    .collect(),
            ),
            Values::Integers(all) => {
                Values::Integers(places.map(|at| *all.get(at? as usize)?).collect())
            }
        }
    }

    fn cast(&self, values: Values, target: Scalar) -> Values {
        let round = |range| self.known.format(target).round(range);
        let float = |integer: i64| match target {
            Scalar::F64 => Range::point(integer as f64),
            _ => round(Range::point((integer as f32).into())),
        };
        match (values, target.is_float()) {
            (Values::Floats(all), true) => Values::Floats(
                all.into_iter()
                    .map(|each| round(Range { is_rounded_product: false, ..each }))
                    .collect(),
            ),
            (Values::Floats(all), false) => {
                Values::Integers(all.into_iter().map(|each| truncate(each, target)).collect())
            }
            (Values::Integers(all), true) => {
                let any = float(i64::MIN).union(float(i64::MAX));
                Values::Floats(all.into_iter().map(|each| each.map_or(any, float)).collect())
            }
            (Values::Integers(all), false) => Values::Integers(
                all.into_iter().map(|each| Some(wrap(each?.into(), target))).collect(),
            ),
        }
    }

    /// `element` is the type that constants take.
    fn value(&self, expr: &Expr, element: Scalar) -> Values {
        let (dag, format) = (&*self.known.dag, self.known.format(element));
        let same = |operand: &Expr| self.value(operand, element);
        let own = |all: &[Expr], at: usize| {
            self.value(&all[at], Expr::common_element(all, dag).unwrap_or(Scalar::F64))
        };
        match expr {
            Expr::Constant(number) => {
                self.cast(Values::Floats(vec![Range::point(number.get()); self.length]), element)
            }
            Expr::Index(index) => {
                Values::Integers(self.index(index).into_iter().map(Some).collect())
            }
            Expr::Load(tensor, index) => {
                self.read(*tensor, self.places(index, &dag[*tensor].shape).into_iter().map(Some))
            }
            Expr::Lookup { tensor, index, axis, position } => {
                let Values::Integers(positions) = self.value(position, Scalar::I64) else {
                    unreachable!("a position is an integer")
                };
                let shape = &dag[*tensor].shape;
                let stride: i64 = shape[axis + 1..].iter().product();
                let places = self.places(index, shape).into_iter().zip(positions);
                let place = |(start, at): (i64, Option<i64>)| {
                    Some(start + at?.min(shape[*axis] - 1).max(0) * stride)
                };
                self.read(*tensor, places.map(place))
            }
            Expr::Unary(function, operand) => {
                let Values::Floats(all) = same(operand) else { unreachable!("it takes floats") };
                Values::Floats(all.into_iter().map(|x| format.unary(*function, x)).collect())
            }
            Expr::Binary(kind, pair) => match (same(&pair[0]), same(&pair[1])) {
                (Values::Floats(a), Values::Floats(b)) => {
                    Values::Floats(zip(a, b, |a, b| format.binary(*kind, a, b)))
                }
                (Values::Integers(a), Values::Integers(b)) => {
                    Values::Integers(zip(a, b, |a, b| integer(*kind, a, b, element)))
                }
                _ => unreachable!("both sides have one type"),
            },
            Expr::Cast(target, _) => self.cast(own(expr.operands(), 0), *target),
            Expr::Select(test, all) => blend(
                compare(*test, own(&all[..2], 0), own(&all[..2], 1)),
                same(&all[2]),
                same(&all[3]),
            ),
            Expr::If(conditions, sides) => {
                let cases =
                    conditions.iter().fold(vec![[true, false]; self.length], |cases, test| {
                        zip(
                            cases,
                            self.index(test),
                            |case, at| if at < 0 { [false, true] } else { case },
                        )
                    });
                blend(cases, same(&sides[0]), same(&sides[1]))
            }
        }
    }
}
