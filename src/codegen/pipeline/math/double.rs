//! The functions that a CPU takes from libm, for a GPU, which has none: all those of `f64`, and the
//! sine and the cosine. Each is within 1e-13 of the true value, relatively; `pow` within that times
//! its logarithm, and the sine and the cosine of an `f64` within 1e-14 absolutely.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, TAU};

use hopt_passes::ir::Scalar;

use super::{AT_LEAST, GREATER, LESS, Lanes, Operand};
use crate::mlir::types;

/// Adding this rounds to an integer, and leaves that in the low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
/// `ln 2` in two parts, the first so short that any exponent times it is exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];

/// The binary digits of `1 / (2 pi)`, 52 at a time: as many as the largest `f64` needs.
const TURNS_IN_A_RADIAN: [u64; 22] = [
    0x28be60db93910,
    0x54a7f09d5f47d,
    0x4d377036d8a56,
    0x64f10e4107f94,
    0x58eaf7aef1586,
    0xdc91b8e909374,
    0xb801924bba827,
    0x464873f877ac7,
    0x2c4a69cfba208,
    0xd7d4baed1213a,
    0x671c09ad17df9,
    0x04e64758e60d4,
    0xce7d272117e2e,
    0xf7e4a0ec7fe25,
    0xfff7816603fbc,
    0xbc462d6829b47,
    0xdb4d9fb3c9f2c,
    0x26dd3d18fd9a7,
    0x97fa8b5d49eeb,
    0x1faf97c5ecf41,
    0xce7de294a4ba9,
    0xafed7ec47e357,
];
/// As many of those as the largest `f32` needs.
const PARTS_FOR_SINGLES: usize = 4;

/// `sign^k / n!` for the `k`-th of some `n`.
fn series(powers: impl Iterator<Item = i32>, sign: f64) -> Vec<f64> {
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    powers.zip(0..).map(|(n, k)| sign.powi(k) / factorial(n)).collect()
}

impl Lanes {
    fn long_bits(self) -> Lanes {
        self.into_type("arith.bitcast", types::integer(64))
    }

    /// For a whole number from -1022 to 1023.
    fn power_of_two(self) -> Lanes {
        let biased = (self + ROUNDER).long_bits().with("arith.addi", 1023);
        biased.with("arith.shli", 52).double("arith.bitcast")
    }

    /// `n` and `e^r - 1`, such that this is `n ln 2 + r`.
    fn reduced_exp(self) -> (Lanes, Lanes) {
        let n = self.mul_add(LOG2_E, ROUNDER) - ROUNDER;
        let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], self));
        (n, r * r.polynomial(&series(1..=14, 1.0)))
    }

    /// The scale comes in two halves, so that both ends of the range have one.
    pub(super) fn double_exp(self) -> Lanes {
        let (n, rest) = self.clamp(-746.0, 710.0).reduced_exp();
        let half = (n * 0.5).double("math.floor");
        (rest + 1.0) * half.power_of_two() * (n - half).power_of_two()
    }

    pub(super) fn double_log(self) -> Lanes {
        let is_subnormal = self.is(LESS, f64::MIN_POSITIVE);
        let normal = self.unless(is_subnormal, self * 2.0_f64.powi(54));
        let root_half = Lanes { value: FRAC_1_SQRT_2.like(self), ..self }.long_bits();
        let exponent = normal.long_bits().with("arith.subi", root_half).with("arith.shrsi", 52);
        let mantissa = normal.long_bits().with("arith.subi", exponent.with("arith.shli", 52));
        let n = exponent.double("arith.sitofp");
        let n = n.unless(is_subnormal, n - 54.0);
        let low = n.mul_add(LN_2[1], mantissa.double("arith.bitcast").log_near_one(11));
        self.or_limit_of_log(n.mul_add(LN_2[0], low))
    }

    pub(super) fn double_tanh(self) -> Lanes {
        let (n, rest) = (self.double("math.absf").clamp(0.0, 20.0) * 2.0).reduced_exp();
        let scale = n.power_of_two();
        let less_one = rest.mul_add(scale, scale - 1.0);
        (less_one / (less_one + 2.0)).with("math.copysign", self)
    }

    /// `2 x e^(-x^2) / sqrt(pi)` times a series whose terms are all positive, so that none cancels.
    pub(super) fn double_erf(self) -> Lanes {
        let x = self.double("math.absf").clamp(0.0, 6.0);
        let terms = (1..110).scan(FRAC_2_SQRT_PI, |term, n| {
            Some(std::mem::replace(term, *term * 2.0 / f64::from(2 * n + 1)))
        });
        let square = x * x;
        let size = x * square.polynomial(&Vec::from_iter(terms)) * (square * -1.0).double_exp();
        size.clamp(0.0, 1.0).unless(x.is(AT_LEAST, 6.0), 1.0).with("math.copysign", self)
    }

    /// For a base that is not negative. A small integer that lies within the error is the result.
    pub(super) fn double_pow(self, exponent: Lanes) -> Lanes {
        let size = (self.double_log() * exponent).double_exp();
        let nearest = (size + 0.5).double("math.floor");
        let is_whole = (size - nearest).double("math.absf").is(LESS, size.clamp(0.0, 1e13) * 2e-14);
        size.unless(is_whole, nearest)
    }

    /// What is left beside the nearest whole number. It is exact.
    fn fraction(self) -> Lanes {
        self - self.double("math.roundeven")
    }

    /// The angle in turns, from -1/2 to 1/2. Each product is kept whole, in two numbers, so even a
    /// huge angle has its true remainder.
    fn turns(self, parts: usize) -> Lanes {
        let mut sum = Lanes { value: 0.0.like(self), ..self };
        for (digits, place) in TURNS_IN_A_RADIAN[..parts].iter().zip(1..) {
            // The last digits are too small for an `f64` by themselves.
            let shift = if place > 10 { 520 } else { 0 };
            let angle = if shift > 0 { self * 0.5_f64.powi(shift) } else { self };
            let factor = *digits as f64 * 0.5_f64.powi(52 * place - shift);
            let high = angle * factor;
            let low = angle.mul_add(factor, high * -1.0);
            sum = ((sum + high.fraction()).fraction() + low.fraction()).fraction();
        }
        sum
    }

    /// The sine, or the cosine, of an angle that came as an `element`.
    pub(super) fn wave(self, is_cosine: bool, element: Scalar) -> Lanes {
        let parts =
            if element == Scalar::F32 { PARTS_FOR_SINGLES } else { TURNS_IN_A_RADIAN.len() };
        let turns = self.turns(parts);
        let size = turns.double("math.absf");
        // Each is the sine of an angle of at most a quarter turn.
        let folded = match is_cosine {
            true => size * -1.0 + 0.25,
            false => {
                size.unless(size.is(GREATER, 0.25), size * -1.0 + 0.5).with("math.copysign", turns)
            }
        };
        let near = folded * TAU;
        let far = (folded.double("math.absf") - 0.25) * TAU;
        let by_sine = near * (near * near).polynomial(&series((1..=17).step_by(2), -1.0));
        let by_cosine = (far * far).polynomial(&series((0..=18).step_by(2), -1.0));
        let is_far = folded.double("math.absf").is(GREATER, 0.125);
        let wave = by_sine.unless(is_far, by_cosine.with("math.copysign", folded));
        // The sine of a tiny angle is the angle, with its sign and its subnormal digits.
        let is_tiny = self.double("math.absf").is(LESS, 1e-9);
        if is_cosine { wave } else { wave.unless(is_tiny, self) }
    }
}
