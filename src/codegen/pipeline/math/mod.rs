//! Expands a kernel's math functions of `f32`, and its narrowing to 16-bit floats, into arithmetic.
//!
//! LLVM would call libm for one lane at a time, and for narrowing a routine that libc lacks. The
//! functions are within 1e-6 of the true value, relatively. Each FMA is explicit, so that a function
//! gives the same bits wherever it is inlined, on scalars and on vectors.

mod double;

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Add, Div, Mul, Sub};

use hopt_passes::ir::Scalar;

use crate::mlir::types::{self, with_element};
use crate::mlir::{Builder, Op, OpExt, Type, Value, ValueLike, raw};

/// `x P(x^2) / Q(x^2)`, fitted for the least relative error.
struct Sigmoid {
    /// A little short of where the function rounds to 1.
    limit: f64,
    numerator: &'static [f64],
    denominator: &'static [f64],
}

const ERF: Sigmoid = Sigmoid {
    limit: 3.9,
    numerator: &[
        1.12837914,
        0.193545497,
        0.0531018079,
        0.00388336448,
        0.000284566677,
        1.98678286e-06,
    ],
    denominator: &[1.0, 0.504857787, 0.115350184, 0.0152072911, 0.00118557674, 3.74202214e-05],
};

const TANH: Sigmoid = Sigmoid {
    limit: 9.0,
    numerator: &[0.999999979, 0.13381027, 0.0034955897, 2.06091066e-05, 1.33546919e-08],
    denominator: &[1.0, 0.467143426, 0.0258769883, 0.000328563733, 7.77657145e-07],
};

// Predicates of `arith.cmpf`. All but the last are false for NaN.
const EQUAL: i64 = 1;
const GREATER: i64 = 2;
const AT_LEAST: i64 = 3;
const LESS: i64 = 4;
const IS_NAN: i64 = 14;

/// A scalar or a vector of floats or integers, and where to put the ops on it.
#[derive(Clone, Copy)]
struct Lanes {
    at: Builder,
    value: Value,
}

trait Operand {
    fn like(self, other: Lanes) -> Value;
}

impl Operand for Lanes {
    fn like(self, _: Lanes) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn like(self, other: Lanes) -> Value {
        other.at.constant(other.value.r#type(), self)
    }
}

impl Operand for i32 {
    fn like(self, other: Lanes) -> Value {
        f64::from(self).like(other)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $kind:literal),*) => {$(
        impl<T: Operand> $name<T> for Lanes {
            type Output = Lanes;

            fn $method(self, other: T) -> Lanes {
                self.with($kind, other)
            }
        }
    )*};
}

operators!(Add add "arith.addf", Sub sub "arith.subf", Mul mul "arith.mulf", Div div "arith.divf");

impl Lanes {
    fn with(self, kind: &str, other: impl Operand) -> Lanes {
        Lanes {
            value: self.at.op(kind, &[self.value, other.like(self)]).value(self.value.r#type()),
            ..self
        }
    }

    fn mul_add(self, factor: impl Operand, term: impl Operand) -> Lanes {
        let op = self.at.op("math.fma", &[self.value, factor.like(self), term.like(self)]);
        Lanes { value: op.value(self.value.r#type()), ..self }
    }

    fn into_type(self, kind: &str, element: Type) -> Lanes {
        Lanes {
            value: self
                .at
                .op(kind, &[self.value])
                .value(with_element(self.value.r#type(), element)),
            ..self
        }
    }

    fn bits(self) -> Lanes {
        self.into_type("arith.bitcast", types::integer(32))
    }

    fn float(self, kind: &str) -> Lanes {
        self.into_type(kind, types::scalar(Scalar::F32))
    }

    fn double(self, kind: &str) -> Lanes {
        self.into_type(kind, types::scalar(Scalar::F64))
    }

    fn is(self, predicate: i64, other: impl Operand) -> Value {
        self.at.compare("arith.cmpf", predicate, self.value, other.like(self))
    }

    fn unless(self, condition: Value, other: impl Operand) -> Lanes {
        Lanes {
            value: self
                .at
                .op("arith.select", &[condition, other.like(self), self.value])
                .value(self.value.r#type()),
            ..self
        }
    }

    /// NaN stays NaN.
    fn clamp(self, least: f64, most: f64) -> Lanes {
        let raised = self.unless(self.is(LESS, least), least);
        raised.unless(raised.is(GREATER, most), most)
    }

    /// The coefficients start with the constant.
    fn polynomial(self, coefficients: &[f64]) -> Lanes {
        let (highest, rest) = coefficients.split_last().expect("it has a coefficient");
        rest.iter()
            .rev()
            .fold(Lanes { value: highest.like(self), ..self }, |sum, next| sum.mul_add(self, *next))
    }

    /// `2^n e^r`. Results under 2e-38 are zero, since subnormals are slow.
    fn exp(self) -> Lanes {
        // Adding this rounds to an integer, and leaves that in the low bits.
        const ROUNDER: f64 = 12_582_912.0;
        const LN_2_HIGH: f64 = 355.0 / 512.0;
        let x = self.clamp(-87.3, 89.0);
        let rounded = x.mul_add(LOG2_E, ROUNDER);
        let n = rounded - ROUNDER;
        let r = n.mul_add(LN_2_HIGH - LN_2, n.mul_add(-LN_2_HIGH, x));
        // The scale is halved, so that 2^128 has an exponent too.
        let scale =
            rounded.bits().with("arith.addi", 126).with("arith.shli", 23).float("arith.bitcast");
        r.polynomial(&[1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0].map(|factorial| 2.0 / factorial))
            * scale
    }

    /// A positive number as `2^n m`, for m within a factor of the root of 2 from 1.
    fn exponent_and_mantissa(self) -> (Lanes, Lanes) {
        let root_half = std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;
        let is_subnormal = self.is(LESS, f64::from(f32::MIN_POSITIVE));
        let shifted =
            self.unless(is_subnormal, self * 16_777_216.0).bits().with("arith.subi", root_half);
        let n = shifted.with("arith.shrsi", 23).float("arith.sitofp");
        let m = shifted
            .with("arith.andi", 0x7f_ffff)
            .with("arith.addi", root_half)
            .float("arith.bitcast");
        (n.unless(is_subnormal, n - 24.0), m)
    }

    /// `ln m = 2 atanh((m - 1) / (m + 1))`, by this many terms of the series.
    fn log_near_one(self, terms: i32) -> Lanes {
        let s = (self - 1.0) / (self + 1.0);
        s * (s * s).polynomial(&Vec::from_iter((0..terms).map(|at| 2.0 / f64::from(2 * at + 1))))
    }

    /// `ordinary`, but where the logarithm of this is not finite.
    fn or_limit_of_log(self, ordinary: Lanes) -> Lanes {
        let whole = ordinary
            .unless(self.is(EQUAL, 0.0), f64::NEG_INFINITY)
            .unless(self.is(EQUAL, f64::INFINITY), self);
        Lanes { value: f64::NAN.like(self), ..self }.unless(self.is(AT_LEAST, 0.0), whole)
    }

    fn log(self) -> Lanes {
        let (n, m) = self.exponent_and_mantissa();
        self.or_limit_of_log(n.mul_add(LN_2, m.log_near_one(5)))
    }

    /// Past the limit the quotient stands still and `x` grows, so the result is exactly 1.
    fn sigmoid(self, curve: &Sigmoid) -> Lanes {
        let (square, most) = (self * self, curve.limit * curve.limit);
        let square = square.unless(square.is(GREATER, most), most);
        (self * square.polynomial(curve.numerator) / square.polynomial(curve.denominator))
            .clamp(-1.0, 1.0)
    }

    /// `2^(y log2 x)`, for x that is not negative. In `f64` its error stays far under the last place
    /// of an `f32`, so a power that an `f32` can hold comes out exact.
    fn unsigned_pow(self, exponent: Lanes) -> Lanes {
        // Adding this rounds to an integer, and leaves that in the low bits.
        const ROUNDER: f64 = 6_755_399_441_055_744.0;
        let (n, m) = self.exponent_and_mantissa();
        let [n, m, y] = [self.or_limit_of_log(n), m, exponent].map(|x| x.double("arith.extf"));
        let power = (m.log_near_one(7).mul_add(LOG2_E, n) * y).clamp(-160.0, 160.0);
        let rounded = power + ROUNDER;
        let r = (power - (rounded - ROUNDER)) * LN_2;
        let scale = (rounded.into_type("arith.bitcast", types::integer(64)))
            .with("arith.addi", 1023)
            .with("arith.shli", 52)
            .double("arith.bitcast");
        let factorials = [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40320.0];
        (r.polynomial(&factorials.map(f64::recip)) * scale).float("arith.truncf")
    }

    /// `unsigned` gives the power of a base that is not negative.
    fn pow(self, exponent: Lanes, unsigned: fn(Lanes, Lanes) -> Lanes) -> Lanes {
        let same = |kind, x: Lanes| Lanes {
            value: x.at.op(kind, &[x.value]).value(x.value.r#type()),
            ..x
        };
        let (base, half) = (same("math.absf", self), exponent * 0.5);
        let size = unsigned(base, exponent).unless(base.is(EQUAL, 1.0), 1.0);
        let odd = size.with("math.copysign", self);
        let whole = odd.unless(same("math.floor", half).is(EQUAL, half), size);
        let is_negative = self.unless(base.is(EQUAL, f64::INFINITY), 0.0).is(LESS, 0.0);
        let is_whole = same("math.floor", exponent).is(EQUAL, exponent);
        let any = size.unless(is_negative, f64::NAN).unless(is_whole, whole);
        any.unless(exponent.is(EQUAL, 0.0), 1.0)
    }

    /// Drops the low `count` bits, rounding to even.
    fn round_off(self, count: i32) -> Lanes {
        let odd = self.with("arith.shrui", count).with("arith.andi", 1);
        self.with("arith.addi", (1 << (count - 1)) - 1)
            .with("arith.addi", odd)
            .with("arith.shrui", count)
    }

    fn narrow(self, element: Scalar) -> Lanes {
        let bits = if element == Scalar::BF16 {
            self.bits().round_off(16).unless(self.is(IS_NAN, self), 0x7fc0)
        } else {
            let size = self.float("math.absf");
            let normal = size.bits().with("arith.subi", 112 << 23).round_off(13);
            // Beside a half, the last place is that of a subnormal f16.
            let subnormal = (size + 0.5).bits().with("arith.andi", 0xfff);
            let finite = normal.unless(size.is(LESS, 2.0_f64.powi(-14)), subnormal);
            let unsigned = finite
                .unless(size.is(AT_LEAST, 65536.0), 0x7c00)
                .unless(self.is(IS_NAN, self), 0x7e00);
            self.bits()
                .with("arith.shrui", 16)
                .with("arith.andi", 0x8000)
                .with("arith.ori", unsigned)
        };
        bits.into_type("arith.trunci", types::integer(16))
            .into_type("arith.bitcast", types::scalar(element))
    }
}

/// Replaces each op that `expansion` has something for. That gets the op's kind, its operands and
/// the types of its first operand and its result.
fn replace(function: Op, expansion: impl Fn(&str, &[Lanes], [Scalar; 2]) -> Option<Lanes>) {
    let element = |value: Value| types::as_value_type(value.r#type()).map(|ty| ty.element);
    let is_math = |op: &Op| op.kind().starts_with("math.") || op.is("arith.truncf");
    for op in function.descendants().into_iter().filter(is_math) {
        let (at, result) = (Builder::before(op), op.outputs()[0]);
        let inputs = Vec::from_iter(op.inputs().into_iter().map(|value| Lanes { at, value }));
        let types = inputs.first().and_then(|first| element(first.value)).zip(element(result));
        if let Some(expanded) = types.and_then(|types| expansion(op.kind(), &inputs, types.into()))
        {
            raw::replace_uses(result, expanded.value);
            raw::erase(op);
        }
    }
}

fn of_single(kind: &str, inputs: &[Lanes], [from, to]: [Scalar; 2]) -> Option<Lanes> {
    Some(match kind {
        _ if from != Scalar::F32 => return None,
        "math.exp" => inputs[0].exp(),
        "math.log" => inputs[0].log(),
        "math.erf" => inputs[0].sigmoid(&ERF),
        "math.tanh" => inputs[0].sigmoid(&TANH),
        "math.powf" => inputs[0].pow(inputs[1], Lanes::unsigned_pow),
        "arith.truncf" => inputs[0].narrow(to),
        _ => return None,
    })
}

pub fn expand(function: Op) {
    replace(function, of_single);
}

/// For a GPU. One that `narrows` has instructions for that.
pub fn expand_without_libm(function: Op, narrows: bool) {
    replace(function, |kind, inputs, types @ [from, _]| {
        let x = inputs[0];
        Some(match (kind, from) {
            ("arith.truncf", _) if narrows => return None,
            ("math.sin" | "math.cos", Scalar::F32) => {
                x.double("arith.extf").wave(kind == "math.cos", from).float("arith.truncf")
            }
            ("math.sin" | "math.cos", _) => x.wave(kind == "math.cos", from),
            ("math.exp", Scalar::F64) => x.double_exp(),
            ("math.log", Scalar::F64) => x.double_log(),
            ("math.erf", Scalar::F64) => x.double_erf(),
            ("math.tanh", Scalar::F64) => x.double_tanh(),
            ("math.powf", Scalar::F64) => x.pow(inputs[1], Lanes::double_pow),
            _ => return of_single(kind, inputs, types),
        })
    });
}

/// For a CPU without the instruction, on which each FMA would be a call to libm.
pub fn split_fmas(function: Op) {
    for op in function.find_all("math.fma") {
        let input = |at: usize| Lanes { at: Builder::before(op), value: op.inputs()[at] };
        raw::replace_uses(op.outputs()[0], (input(0) * input(1) + input(2)).value);
        raw::erase(op);
    }
}
