//! Inputs that are not tame: inexact, huge, tiny, equal, masked and infinite numbers.

use fastrand::Rng;
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data, Tensor};

use super::expressions::pick;

/// The greatest finite number of a type of float, and the least that is normal.
pub fn limits(element: Scalar) -> [f64; 2] {
    match element {
        Scalar::F16 => [half::f16::MAX, half::f16::MIN_POSITIVE].map(f64::from),
        Scalar::BF16 => [half::bf16::MAX, half::bf16::MIN_POSITIVE].map(f64::from),
        Scalar::F32 => [f32::MAX, f32::MIN_POSITIVE].map(f64::from),
        _ => [f64::MAX, f64::MIN_POSITIVE],
    }
}

pub fn float(random: &mut Rng, element: Scalar) -> f64 {
    let ([most, least], share) = (limits(element), random.f64());
    let sizes = [most, most * share, most.sqrt() * share, least * share, least.sqrt() * share];
    let edges = [0.0, 1.0, 0.5, 127.5, 128.0, 2e9, 2147483648.0, 9.3e18, 65519.0, 88.7, 100.0];
    let size = match random.u8(..8) {
        0 => pick(random, &[f64::INFINITY, f64::INFINITY, f64::NAN]),
        1..=4 => pick(random, &sizes),
        _ => pick(random, &edges),
    };
    if random.bool() { size } else { -size }
}

pub fn integer(random: &mut Rng, element: Scalar) -> i64 {
    let least = i64::MIN >> (64 - 8 * element.bytes());
    // As an f64, the last of these lies halfway between two f32s.
    let choices = [least, !least, 0, -1, random.i64(least..=!least), (1 << 60) + (1 << 36) + 1];
    pick(random, &choices)
}

pub fn data(random: &mut Rng, tensor: &Tensor) -> Data {
    let Tensor { element, ref shape, .. } = *tensor;
    let (cells, row) = (0..tensor.cells(), shape.last().copied().unwrap_or(1));
    let odds = pick(random, &[1, 4, 4 * row, i64::MAX, i64::MAX]);
    if !element.is_float() {
        let cell = |_| match random.i64(0..odds.min(8)) {
            0 => integer(random, element),
            _ => random.i64(-2..16),
        };
        return Data::new(element, shape, Cells::Integers(cells.map(cell).collect()));
    }
    let [most, least] = limits(element);
    let scale = pick(random, &[1.0, 1.0, 1.0, 30.0, most.powf(0.3), most, least.sqrt(), least]);
    let mask = pick(random, &[-most, f64::NEG_INFINITY, 0.0]);
    let (pattern, mut equal, mut open) = (random.u8(..5), 0.0, 0);
    let cell = |at: i64| {
        let ordinary = (2.0 * random.f64() - 1.0) * scale;
        if at % row == 0 {
            (equal, open) = (ordinary, random.i64(0..=row) * random.i64(0..=1));
        }
        match pattern {
            0 => equal,
            1 if at % row >= open => mask,
            _ if random.i64(0..odds) == 0 => float(random, element),
            _ => ordinary,
        }
    };
    Data::new(element, shape, Cells::Floats(cells.map(cell).collect()))
}
