//! Computes the small tensors that follow from the shapes of the inputs, with symbols for numbers.
//!
//! Exporters write the arithmetic on sizes as ordinary nodes. Their formulas are evaluated here, so
//! no operator needs a second rule.

use hopt_passes::ir::{Affine, Atom, Binary, Comparison, Reduction, Scalar, Unary, gcd};
use hopt_passes::te::{Cells, Dag, Data, Expr, Tensor};

use crate::sizes::{Dim, Sizes, fixed, is_symbol};
use crate::{Graph, Node, ValueId, Work};

/// A list of sizes has two numbers for each axis at most, and this leaves room.
pub const MAX_KNOWN_CELLS: i64 = 64;
/// Products of sums grow fast, and no real size has more terms.
const MAX_TERMS: usize = 32;
const MAX_MAGNITUDE: i64 = 1 << 31;
const MAX_BOTTOM: i64 = 1 << 10;

/// A cell. An integer has a `bottom` of 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Ratio {
    pub top: Dim,
    pub bottom: i64,
}

impl<T: Into<Dim>> From<T> for Ratio {
    fn from(top: T) -> Ratio {
        Ratio { top: top.into(), bottom: 1 }
    }
}

impl Ratio {
    fn of_float(value: f64) -> Option<Ratio> {
        let mut bottoms = (0..=MAX_BOTTOM.ilog2()).map(|power| 1_i64 << power);
        let bottom = bottoms.find(|bottom| (value * *bottom as f64).fract() == 0.0)?;
        Some(Ratio { top: ((value * bottom as f64) as i64).into(), bottom })
    }

    /// Itself, if arithmetic on it cannot overflow and a float holds it without rounding.
    fn exact(self) -> Option<Ratio> {
        let is_small = self.top.magnitude() <= MAX_MAGNITUDE && self.top.term_count() <= MAX_TERMS;
        (is_small && self.bottom <= MAX_BOTTOM && self.bottom.count_ones() == 1).then_some(self)
    }

    /// The tops of both over one bottom, and that.
    fn align(a: Ratio, b: Ratio) -> Option<(Dim, Dim, i64)> {
        let (a, b) = (a.exact()?, b.exact()?);
        let bottom = a.bottom / gcd(a.bottom, b.bottom) * b.bottom;
        Some((a.top * (bottom / a.bottom), b.top * (bottom / b.bottom), bottom))
    }
}

/// Rounded toward zero, for a positive divisor.
fn truncated(top: &Dim, divisor: &Dim) -> Dim {
    top.max(0).floor_div(divisor) - (-top).max(0).floor_div(divisor)
}

struct Evaluator<'a> {
    dag: &'a Dag,
    sizes: &'a Sizes,
    /// Whether it may require of a call that a size fits a narrower type, or divides.
    purpose: Option<&'a str>,
    tensors: Vec<Vec<Ratio>>,
}

impl Evaluator<'_> {
    fn at_most(&self, low: &Dim, high: &Dim) -> Option<()> {
        let may_require = |purpose| self.sizes.require_at_most(low, high, purpose);
        (high.is_at_least(low) || self.purpose.is_some_and(may_require)).then_some(())
    }

    /// The value, if the type holds it.
    fn held(&self, value: Ratio, element: Scalar) -> Option<Ratio> {
        let most: i64 = match element {
            Scalar::I64 => return Some(value),
            _ if element.is_float() && self.purpose.is_none() => return None,
            Scalar::F64 => 1 << 53,
            Scalar::F32 => 1 << 24,
            Scalar::F16 | Scalar::BF16 => return None,
            _ => element.limits().1 as i64,
        };
        let is_small = value.top.magnitude() <= MAX_MAGNITUDE;
        is_small.then(|| self.at_most(&value.top, &most.into()))??;
        self.at_most(&(-most).into(), &value.top).map(|()| value)
    }

    fn index(&self, index: &Affine, point: &[i64]) -> Dim {
        let term = |(atom, factor): (&Atom, i64)| {
            let value = match atom {
                Atom::Var(var) if is_symbol(*var) => self.sizes.dim((*var).into()),
                Atom::Var(var) => point[var.0 as usize].into(),
                Atom::Floor(inner, divisor) => self.index(inner, point).floor_div(*divisor),
            };
            value * factor
        };
        index.terms().map(term).sum::<Dim>() + index.constant_term()
    }

    fn choose(&self, test: &Dim, sides: &[Expr], point: &[i64], element: Scalar) -> Option<Ratio> {
        let side = |at: usize| self.value(&sides[at], point, element);
        match test.resolved().range() {
            [(0..), _] => side(0),
            [_, ..0] => side(1),
            _ => {
                let (then, otherwise, bottom) = Ratio::align(side(0)?, side(1)?)?;
                Some(Ratio { top: test.choose(then, otherwise), bottom })
            }
        }
    }

    fn binary(&self, kind: Binary, a: Ratio, b: Ratio, element: Scalar) -> Option<Ratio> {
        if let (Some(a), Some(b), false) = (a.top.fixed(), b.top.fixed(), element.is_float()) {
            return Some(kind.on_integers(a, b, element).into());
        }
        let (a, b, bottom) = Ratio::align(a, b)?;
        let result = match kind {
            Binary::Add => Ratio { top: a + b, bottom },
            Binary::Sub => Ratio { top: a - b, bottom },
            Binary::Min => Ratio { top: a.min(b), bottom },
            Binary::Max => Ratio { top: a.max(b), bottom },
            Binary::Mul => {
                let weight =
                    |side: &Dim| side.magnitude().saturating_mul(side.term_count() as i64 + 1);
                weight(&a).checked_mul(weight(&b))?;
                Ratio { top: a * b, bottom: bottom * bottom }
            }
            // The quotient may be rounded, so only rounding it further can follow.
            Binary::Div if element.is_float() => {
                Ratio { top: a, bottom: b.fixed().filter(|it| *it > 0)? }
            }
            Binary::Div | Binary::Mod if !element.is_float() => {
                self.at_most(&0.into(), &b)?;
                match kind {
                    Binary::Div => truncated(&a, &b).into(),
                    _ => ((&a - a.floor_div(&b) * &b) * b.min(1)).into(),
                }
            }
            _ => return None,
        };
        self.held(result, element)
    }

    fn value(&self, expr: &Expr, point: &[i64], element: Scalar) -> Option<Ratio> {
        let same = |operand: &Expr| self.value(operand, point, element);
        let own = |all: &[Expr], at: usize| {
            self.value(&all[at], point, Expr::common_element(all, self.dag).unwrap_or(Scalar::F64))
        };
        match expr {
            Expr::Constant(number) => Ratio::of_float(number.get()),
            Expr::Index(index) => Some(self.index(index, point).into()),
            Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } => {
                let shape = &self.dag[*tensor].shape;
                let mut index =
                    fixed(&Vec::from_iter(index.iter().map(|it| self.index(it, point))))?;
                if let Expr::Lookup { axis, position, .. } = expr {
                    let position = self.value(position, point, Scalar::I64)?.top.fixed()?;
                    index[*axis] = position.min(shape[*axis] - 1).max(0);
                }
                let place = index.iter().zip(shape).fold(0, |at, (index, size)| at * size + index);
                self.tensors[tensor.0].get(place as usize).cloned()
            }
            Expr::Unary(function, only) => {
                let Ratio { top, bottom } = same(only)?;
                match function {
                    Unary::Floor => Some(top.floor_div(bottom).into()),
                    Unary::Ceil => Some(top.ceil_div(bottom).into()),
                    Unary::Abs => Some(Ratio { top: top.abs(), bottom }),
                    _ => None,
                }
            }
            Expr::Binary(kind, pair) => {
                self.binary(*kind, same(&pair[0])?, same(&pair[1])?, element)
            }
            Expr::Cast(target, _) => match own(expr.operands(), 0)? {
                value if value.bottom == 1 || target.is_float() => self.held(value, *target),
                Ratio { top, bottom } => self.held(truncated(&top, &bottom.into()).into(), *target),
            },
            Expr::Select(test, all) => {
                let (a, b, _) = Ratio::align(own(&all[..2], 0)?, own(&all[..2], 1)?)?;
                let test = match test {
                    Comparison::Less => b - a - 1,
                    Comparison::AtMost => b - a,
                    Comparison::Equal => (&a - &b).min(b - a),
                };
                self.choose(&test, &all[2..], point, element)
            }
            Expr::If(conditions, sides) => {
                let tests = conditions.iter().map(|condition| self.index(condition, point));
                self.choose(&tests.reduce(|a, b| a.min(b))?, &sides[..], point, element)
            }
        }
    }

    fn cells(&self, tensor: &Tensor) -> Option<Vec<Ratio>> {
        let (body, extents) = (&tensor.compute()?.body, tensor.extents());
        let terms = tensor.points() as usize / tensor.cells() as usize;
        let term = |number: usize| {
            let digit = |axis: usize| {
                number as i64 / extents[axis + 1..].iter().product::<i64>() % extents[axis]
            };
            self.value(
                body,
                &Vec::from_iter((0..extents.len()).map(digit)),
                tensor.element.arithmetic(),
            )
        };
        let kind = tensor.reduction().map_or(Binary::Add, Reduction::binary);
        let cell = |cell: usize| {
            (1..terms).try_fold(term(cell * terms)?, |total, at| {
                self.binary(kind, total, term(cell * terms + at)?, tensor.element)
            })
        };
        (0..tensor.cells() as usize).map(cell).collect()
    }
}

impl Graph {
    /// The cells of a small value, if it is a constant or follows from the shapes.
    pub(crate) fn ratios(&self, value: ValueId) -> Option<Vec<Ratio>> {
        let Some(data) = &self[value].constant else {
            return Some(self[value].known.as_ref()?.to_vec());
        };
        match (data.bytes.len() as i64 / data.element.bytes() <= MAX_KNOWN_CELLS)
            .then(|| data.cells())?
        {
            Cells::Integers(cells) => Some(cells.into_iter().map(Ratio::from).collect()),
            Cells::Floats(cells) => cells.into_iter().map(Ratio::of_float).collect(),
        }
    }

    /// Says what a value's cells are. If none has a symbol, it becomes a constant.
    pub(crate) fn set_ratios(&mut self, value: ValueId, cells: Vec<Ratio>) {
        let own = &mut self[value];
        let tops: Option<Vec<i64>> = cells.iter().map(|cell| cell.top.fixed()).collect();
        let Some((tops, shape)) = tops.zip(fixed(&own.shape)) else {
            own.known = Some(cells.into());
            return;
        };
        let numbers = match own.kind.storage().is_float() {
            true => Cells::Floats(
                tops.iter().zip(cells).map(|(top, it)| *top as f64 / it.bottom as f64).collect(),
            ),
            false => Cells::Integers(tops),
        };
        own.constant = Some(Data::new(own.kind.storage(), &shape, numbers).into());
    }

    /// Works out the outputs of a node, if its inputs are known. With a `purpose`, which messages
    /// name, it may require of each call what it needs for that.
    pub(crate) fn evaluate_sizes(&mut self, node: &Node, purpose: Option<&str>) -> Option<()> {
        let mut inputs = node.inputs.iter().map(|input| self.ratios(*input));
        let results = match &node.work {
            Work::Formulas(dag) => {
                dag.tensors.iter().all(|it| it.points() <= MAX_KNOWN_CELLS as f64).then_some(())?;
                let mut evaluator =
                    Evaluator { dag, sizes: &self.sizes, purpose, tensors: Vec::new() };
                for tensor in &dag.tensors {
                    let cells = match tensor.compute() {
                        Some(_) => evaluator.cells(tensor),
                        None => inputs.next()?,
                    };
                    evaluator.tensors.push(cells?);
                }
                Vec::from_iter(dag.outputs().into_iter().map(|id| evaluator.tensors[id.0].clone()))
            }
            _ if node.is_view() => vec![inputs.next()??],
            _ => return None,
        };
        node.outputs
            .iter()
            .zip(results)
            .for_each(|(output, cells)| self.set_ratios(*output, cells));
        Some(())
    }
}

/// The formula for a value whose cells are these sizes.
pub(crate) fn listing(cells: &[Ratio], shape: &[i64]) -> Expr {
    let axes = hopt_passes::te::axes(0..shape.len());
    let number =
        axes.into_iter().zip(shape).fold(Affine::default(), |at, (axis, size)| at * *size + axis);
    let cell = |ratio: &Ratio| match ratio.top.fixed() {
        // An index cannot be as large as the ends that Slice is given, and a constant is a float.
        Some(number) => {
            let [high, low] = [number >> 32, number & 0xffff_ffff].map(|it| Expr::Index(it.into()));
            high * 2.0_f64.powi(32) + low
        }
        None => Expr::Index(ratio.top.affine().clone()),
    };
    let (last, others) = cells.split_last().expect("it has a cell");
    others.iter().enumerate().rfold(cell(last), |rest, (at, own)| {
        Expr::Index(number.clone()).select(Comparison::Equal, at as f64, cell(own), rest)
    })
}
