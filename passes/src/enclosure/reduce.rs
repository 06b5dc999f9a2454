//! What a reduction of floats may give, in any order of its terms and with any FMAs.

use super::range::{Format, Range};
use crate::ir::{Binary, Reduction, Scalar};

#[derive(Clone)]
pub enum Total {
    Sum(Sum),
    /// The product so far, and the largest that any part of it can be.
    Product(Range, f64),
    Extreme(Binary, Range),
}

impl Total {
    pub fn new(kind: Reduction) -> Total {
        match kind {
            Reduction::Add => Total::Sum(Sum::default()),
            Reduction::Mul => Total::Product(Range::point(1.0), 1.0),
            Reduction::Max => Total::Extreme(Binary::Max, Range::point(f64::NEG_INFINITY)),
            Reduction::Min => Total::Extreme(Binary::Min, Range::point(f64::INFINITY)),
        }
    }

    #[inline]
    pub fn take(&mut self, term: Range, format: Format) {
        match self {
            Total::Sum(sum) => sum.add(term),
            Total::Product(product, peak) => {
                let wide = Format { element: Scalar::F64, ..format };
                *product = wide.binary(Binary::Mul, *product, term);
                *peak *= term.magnitude().max(1.0);
            }
            Total::Extreme(kind, extreme) => *extreme = format.binary(*kind, *extreme, term),
        }
    }

    pub fn finish(&self, terms: f64, format: Format) -> Range {
        // Twice the worst case, since the totals here are rounded too.
        let share = ((terms + 1.0) * format.epsilon()).exp_m1();
        let lost = terms * format.underflow();
        format.round(match *self {
            Total::Sum(ref sum) => sum.finish(share, lost, format),
            Total::Product(_, peak) if peak * (1.0 + share) >= format.largest() => Range::ANY,
            Total::Product(product, peak) => {
                let error = product.magnitude() * share + peak * lost;
                let numbers = Range::between(product.least - error, product.most + error);
                Range { may_be_nan: product.may_be_nan, ..numbers }
            }
            Total::Extreme(_, extreme) => extreme,
        })
    }
}

/// The terms of one sign.
#[derive(Clone, Default)]
struct Side {
    size: f64,
    has_infinity: bool,
}

#[derive(Clone, Default)]
pub struct Sum {
    least: f64,
    most: f64,
    positive: Side,
    negative: Side,
    may_be_nan: bool,
    is_nan: bool,
    /// Whether some term is not known exactly.
    is_inexact: bool,
    /// The exponent of the greatest power of two, up to 1, that divides every term.
    unit: i32,
    /// What it has been multiplied by, which magnifies what its terms lost to underflow.
    gain: f64,
}

/// The exponent of the lowest bit that is set, or a lower one for a subnormal.
pub fn lowest_bit(value: f64) -> i32 {
    let bits = value.abs().to_bits();
    (bits >> 52) as i32 - 1075 + (bits | 1 << 52).trailing_zeros() as i32
}

impl Sum {
    /// Of finite terms that are taken unrounded: their total, the total of their sizes, and their unit.
    pub fn of_totals(total: f64, size: f64, unit: i32) -> Sum {
        let side =
            |sign: f64| Side { size: (size + sign * total).max(0.0) / 2.0, has_infinity: false };
        let (positive, negative) = (side(1.0), side(-1.0));
        Sum { least: total, most: total, positive, negative, unit: unit.min(0), ..Sum::default() }
    }

    pub fn is_nan(&self) -> bool {
        self.is_nan
    }

    /// `factor` is finite and not 0. It may be applied to the terms, or to any sums of them.
    pub fn times(mut self, factor: f64, format: Format) -> Sum {
        self.gain = factor.abs();
        for side in [&mut self.positive, &mut self.negative] {
            let overflows_first = self.gain < 1.0 && side.size >= format.largest() / 2.0;
            side.size = if overflows_first { f64::INFINITY } else { side.size * self.gain };
        }
        [self.least, self.most] = [self.least * factor, self.most * factor];
        if factor < 0.0 {
            std::mem::swap(&mut self.least, &mut self.most);
            std::mem::swap(&mut self.positive, &mut self.negative);
        }
        self.unit += lowest_bit(factor).min(0);
        self
    }

    #[inline]
    pub fn add(&mut self, term: Range) {
        self.may_be_nan |= term.may_be_nan;
        self.is_nan |= !term.has_numbers();
        self.least += term.least;
        self.most += term.most;
        self.positive.size += term.most.max(0.0);
        self.negative.size -= term.least.min(0.0);
        self.positive.has_infinity |= (term.least == f64::INFINITY) & !term.is_rounded_product;
        self.negative.has_infinity |= (term.most == f64::NEG_INFINITY) & !term.is_rounded_product;
        self.is_inexact |= term.is_rounded_product | (term.least != term.most);
        self.unit = self.unit.min(if term.least == 0.0 { 0 } else { lowest_bit(term.least) });
    }

    fn finish(&self, share: f64, lost: f64, format: Format) -> Range {
        let Sum { positive, negative, .. } = self;
        if self.is_nan || positive.has_infinity && negative.has_infinity {
            return Range::NAN;
        }
        let [may_rise, may_fall] =
            [positive, negative].map(|side| side.size * (1.0 + share) >= format.largest());
        let size = positive.size + negative.size;
        let unit = f64::from(self.unit).exp2();
        let is_exact =
            !self.is_inexact && size * format.epsilon() <= unit && unit >= format.underflow();
        let error = if is_exact { 0.0 } else { size * share + lost * self.gain.max(1.0) };
        let end = |total: f64, is_unbounded: bool, side: &Side, sign: f64| match () {
            () if side.size > 0.0 && (is_unbounded || size.is_infinite()) => sign * f64::INFINITY,
            () if size.is_infinite() || total + sign * error == 0.0 => sign * 0.0,
            () => total + sign * error,
        };
        let numbers = match () {
            () if positive.has_infinity => Range::point(f64::INFINITY),
            () if negative.has_infinity => Range::point(f64::NEG_INFINITY),
            () => Range::between(
                end(self.least, may_fall, negative, -1.0),
                end(self.most, may_rise, positive, 1.0),
            ),
        };
        Range { may_be_nan: self.may_be_nan || may_rise && may_fall, ..numbers }
    }
}
