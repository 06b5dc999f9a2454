//! The floats that one cell may hold, and arithmetic on such sets.

use half::{bf16, f16};

use crate::ir::{Binary, Comparison, Scalar, Unary};

/// The floats from `least` to `most`, where -0 comes before 0.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub least: f64,
    pub most: f64,
    pub may_be_nan: bool,
    /// Whether it is a product that was rounded, which an FMA would see unrounded.
    pub is_rounded_product: bool,
}

/// Between these, and within each sign, every operation is monotonic.
const TURNS: [f64; 4] = [-1.0, -0.0, 0.0, 1.0];

impl Range {
    pub const EMPTY: Range = Range::between(f64::INFINITY, f64::NEG_INFINITY);
    pub const NAN: Range = Range { may_be_nan: true, ..Range::EMPTY };
    pub const ANY: Range =
        Range { may_be_nan: true, ..Range::between(f64::NEG_INFINITY, f64::INFINITY) };

    pub const fn between(least: f64, most: f64) -> Range {
        Range { least, most, may_be_nan: false, is_rounded_product: false }
    }

    pub fn point(value: f64) -> Range {
        if value.is_nan() { Range::NAN } else { Range::between(value, value) }
    }

    pub fn union(self, other: Range) -> Range {
        Range {
            least: std::cmp::min_by(self.least, other.least, f64::total_cmp),
            most: std::cmp::max_by(self.most, other.most, f64::total_cmp),
            may_be_nan: self.may_be_nan || other.may_be_nan,
            is_rounded_product: self.is_rounded_product || other.is_rounded_product,
        }
    }

    pub fn contains(self, value: f64) -> bool {
        if value.is_nan() { self.may_be_nan } else { self.least <= value && value <= self.most }
    }

    pub fn has_numbers(self) -> bool {
        self.least <= self.most
    }

    #[inline]
    pub fn is_point(self) -> bool {
        self.least.to_bits() == self.most.to_bits() && !self.may_be_nan
    }

    pub fn magnitude(self) -> f64 {
        self.least.abs().max(self.most.abs())
    }

    /// The members at which an operation may be at its least or its greatest.
    fn extremes(self) -> impl Iterator<Item = f64> + Clone {
        let is_inside = move |turn: &f64| {
            self.least.total_cmp(turn).is_lt() && turn.total_cmp(&self.most).is_lt()
        };
        let ends = [self.least, self.most].into_iter().filter(move |_| self.has_numbers());
        ends.chain(TURNS.into_iter().filter(is_inside)).chain(self.may_be_nan.then_some(f64::NAN))
    }

    fn map(self, each: impl Fn(f64) -> Range) -> Range {
        match self.is_point() {
            true => each(self.least),
            false => self.extremes().map(each).fold(Range::EMPTY, Range::union),
        }
    }

    /// Whether the comparison may hold, and whether it may fail.
    pub fn compare(self, test: Comparison, other: Range) -> [bool; 2] {
        let [may_hold, may_fail] = match test {
            Comparison::Less => [self.least < other.most, self.most >= other.least],
            Comparison::AtMost => [self.least <= other.most, self.most > other.least],
            Comparison::Equal => [
                self.least <= other.most && other.least <= self.most,
                self.least != other.most || self.most != other.least,
            ],
        };
        let are_numbers = self.has_numbers() && other.has_numbers();
        [may_hold && are_numbers, may_fail || self.may_be_nan || other.may_be_nan]
    }
}

/// How a type of float computes.
#[derive(Clone, Copy)]
pub struct Format {
    pub element: Scalar,
    /// Whether a subnormal may count as zero.
    pub may_flush: bool,
    pub has_libm: bool,
}

impl Format {
    fn pick(self, single: f32, double: f64) -> f64 {
        if self.element == Scalar::F64 { double } else { single.into() }
    }

    pub fn epsilon(self) -> f64 {
        self.pick(f32::EPSILON, f64::EPSILON)
    }

    pub fn largest(self) -> f64 {
        self.pick(f32::MAX, f64::MAX)
    }

    fn least_normal(self) -> f64 {
        self.pick(f32::MIN_POSITIVE, f64::MIN_POSITIVE)
    }

    /// The most that an operation loses to underflow.
    pub fn underflow(self) -> f64 {
        self.least_normal() * if self.may_flush { 1.0 } else { self.epsilon() }
    }

    fn nearest(self, value: f64) -> f64 {
        match self.element {
            Scalar::F16 => f16::from_f32(value as f32).into(),
            Scalar::BF16 => bf16::from_f32(value as f32).into(),
            Scalar::F32 => (value as f32).into(),
            _ => value,
        }
    }

    pub fn round(self, range: Range) -> Range {
        let (least, most) = (self.nearest(range.least), self.nearest(range.most));
        let mut rounded = Range { least, most, ..range };
        if self.may_flush {
            for end in [least, most].into_iter().filter(|end| end.abs() <= self.least_normal()) {
                rounded = rounded.union(Range::point(0.0_f64.copysign(end)));
            }
        }
        rounded
    }

    /// `value`, give or take a share of it and an underflow. The sign is certain.
    fn near(self, value: f64, share: f64) -> Range {
        if !value.is_finite() {
            return Range::point(value);
        }
        let slack = value.abs() * share + 2.0 * self.underflow();
        let sizes = [(value.abs() - slack).max(0.0), value.abs() + slack];
        let [inner, outer] = sizes.map(|size| Range::point(size.copysign(value)));
        inner.union(outer)
    }

    pub fn unary(self, function: Unary, operand: Range) -> Range {
        let share = self.pick(1e-6, if self.has_libm { 1e-15 } else { 1e-13 });
        let saturating = |value: f64| match self.nearest(value) {
            limit @ (1.0 | -1.0) if self.element == Scalar::F32 => Range::point(limit),
            _ => self.near(value, share),
        };
        let wave = |value: f64| match operand.most - operand.least {
            _ if value.is_nan() && !operand.has_numbers() => Range::NAN,
            0.0 if self.has_libm || operand.magnitude() <= 1.0 => self.near(value, share),
            0.0 => self.near(value, share).union(Range::between(value - 1e-14, value + 1e-14)),
            width if width < 2.0 => Range::between(value - width - share, value + width + share),
            _ => Range::between(-1.0, 1.0).union(Range::point(value)),
        };
        self.round(operand.map(|x| match function {
            _ if x.is_nan() => Range::NAN,
            Unary::Abs => Range::point(x.abs()),
            Unary::Floor => Range::point(x.floor()),
            Unary::Ceil => Range::point(x.ceil()),
            Unary::Sqrt => Range::point(x.sqrt()),
            Unary::Exp => match libm::exp(x) {
                tiny if tiny < self.pick(2e-38, 0.0) => Range::between(0.0, 2e-38),
                value => self.near(value, share),
            },
            Unary::Log => self.near(libm::log(x), share),
            Unary::Tanh => saturating(libm::tanh(x)),
            Unary::Erf => saturating(libm::erf(x)),
            Unary::Sin => wave(libm::sin(x)),
            Unary::Cos => wave(libm::cos(x)),
        }))
    }

    fn product(self, a: f64, b: f64) -> Range {
        let product = a * b;
        let is_exact = match self.element {
            _ if a == 0.0 || b == 0.0 || !a.is_finite() || !b.is_finite() => true,
            Scalar::F64 => product.abs() > 1e-290 && a.mul_add(b, -product) == 0.0,
            _ => self.nearest(product) == product,
        };
        Range { is_rounded_product: !is_exact, ..Range::point(product) }
    }

    /// Nearly all the work is in products of two known `f32`s, so those go first.
    #[inline]
    pub fn binary(self, kind: Binary, left: Range, right: Range) -> Range {
        let exact = left.least * right.least;
        let rounded = f64::from(exact as f32);
        let is_plain = kind == Binary::Mul && self.element == Scalar::F32 && !self.may_flush;
        match is_plain & left.is_point() & right.is_point() & rounded.is_finite() {
            true => {
                Range { is_rounded_product: rounded != exact, ..Range::between(rounded, rounded) }
            }
            false => self.at_extremes(kind, left, right),
        }
    }

    fn at_extremes(self, kind: Binary, left: Range, right: Range) -> Range {
        if let Binary::Mod | Binary::Round = kind {
            let quotient = self.at_extremes(Binary::Div, left, right);
            let whole = if kind == Binary::Mod { f64::floor } else { f64::round_ties_even };
            let whole = quotient.map(|x| Range::point(whole(x)));
            let multiple = self.at_extremes(Binary::Mul, whole, right);
            return match kind {
                Binary::Mod => self.at_extremes(Binary::Sub, left, multiple),
                _ => Range { is_rounded_product: false, ..multiple },
            };
        }
        // A remainder rises and falls between any two points.
        if kind == Binary::Rem && !(left.is_point() && right.is_point()) {
            return Range::ANY;
        }
        // The sign of a power of a negative number changes from each whole exponent to the next.
        if kind == Binary::Pow && left.least.is_sign_negative() && !right.is_point() {
            return Range::ANY;
        }
        let apply = |a: f64, b: f64| match kind {
            Binary::Add => Range::point(a + b),
            Binary::Sub => Range::point(a - b),
            Binary::Mul => self.product(a, b),
            Binary::Div => Range::point(a / b),
            Binary::Pow => {
                let is_rounded_product = a.is_finite();
                let share = (2.0 * self.epsilon()).max(if self.has_libm { 0.0 } else { 1e-12 });
                Range { is_rounded_product, ..self.near(libm::pow(a, b), share) }
            }
            Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => Range::NAN,
            Binary::Max | Binary::Min if a == 0.0 || b == 0.0 => {
                match if kind == Binary::Max { a.max(b) } else { a.min(b) } {
                    0.0 => Range::between(-0.0, 0.0),
                    other => Range::point(other),
                }
            }
            Binary::Max => Range::point(a.max(b)),
            Binary::Min => Range::point(a.min(b)),
            Binary::Rem => Range::point(a % b),
            Binary::Mod
            | Binary::Round
            | Binary::ShiftLeft
            | Binary::ShiftRight
            | Binary::And
            | Binary::Dot4 => {
                unreachable!("it is made of others, or takes integers")
            }
        };
        self.round(left.map(|a| right.map(|b| apply(a, b))))
    }
}
