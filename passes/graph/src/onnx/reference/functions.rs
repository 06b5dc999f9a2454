//! Functions of one float, in forms that neither overflow early nor cancel.

use std::f64::consts::LN_2;

/// Past this, adding 1 to a square does not change it.
const HUGE: f64 = 1e9;

/// A gate that is shut gives zero, which is also the limit at minus infinity.
pub fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn softsign(x: f64) -> f64 {
    if x.is_infinite() { x.signum() } else { x / (1.0 + x.abs()) }
}

pub fn elu(x: f64, alpha: f64) -> f64 {
    if x < 0.0 { alpha * x.exp_m1() } else { x }
}

pub fn asinh(x: f64) -> f64 {
    if x.abs() > HUGE { (x.abs().ln() + LN_2).copysign(x) } else { x.asinh() }
}

pub fn acosh(x: f64) -> f64 {
    match x - 1.0 {
        ..0.0 => f64::NAN,
        HUGE.. => x.ln() + LN_2,
        excess => (excess + (excess * (x + 1.0)).sqrt()).ln_1p(),
    }
}

pub fn atanh(x: f64) -> f64 {
    0.5 * (x.ln_1p() - (-x).ln_1p())
}

/// Keys's cubic kernel, at a distance from its centre.
pub fn cubic(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        2.0.. => 0.0,
        d @ ..1.0 => (a + 2.0) * d.powi(3) - (a + 3.0) * d.powi(2) + 1.0,
        d => a * (d - 1.0) * (d - 2.0).powi(2),
    }
}
