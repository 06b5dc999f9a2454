//! The reference for the operators that work cell by cell.

use std::cmp::Ordering;
use std::f64::consts::{PI, SQRT_2};

use anyhow::Result;
use hopt_passes::ir::{Scalar, Unary};

use super::functions::{acosh, asinh, atanh, elu, gated, sigmoid, softplus, softsign};
use super::tensor::{ADD, MAX, MIN, MUL, Operation, Tensor, number, zip};
use super::{Call, Outcome};
use crate::onnx::tensors;

const DIV: Operation = Operation(|a, b| a / b, |a, b| a.checked_div(b).unwrap_or(0));

pub fn run(call: &Call<'_>) -> Outcome {
    let Some(x) = call.optional(0) else { return Ok(None) };
    let fold = |operation: Operation| {
        let mut rest = call.inputs.iter().flatten().skip(1);
        rest.try_fold(x.clone(), |all, next| operation.apply(&all, next))
    };
    let float =
        |function: &dyn Fn(f64) -> f64| Tensor::of_floats(x.kind, x.floats().mapv(function));
    let signed = |of_float: fn(f64) -> f64, of_integer: fn(i128) -> i128| match x.is_float() {
        true => float(&of_float),
        false => Tensor::of_integers(x.kind, x.integers().mapv(of_integer)),
    };
    let bitwise = |combine: fn(i128, i128) -> i128| -> Result<Tensor> {
        Ok(Tensor::of_integers(x.kind, zip(&x.integers(), &call.input(1)?.integers(), combine)?))
    };
    let result = match call.node.operator.as_str() {
        "Add" | "Sum" => fold(ADD)?,
        "Sub" => fold(Operation(|a, b| a - b, |a, b| a - b))?,
        "Mul" | "And" => fold(MUL)?,
        "Div" => fold(DIV)?,
        "Max" | "Or" => fold(MAX)?,
        "Min" => fold(MIN)?,
        "Mean" => DIV.apply(&fold(ADD)?, &number(x.kind, call.inputs.len() as f64))?,
        "Mod" if call.is_set("fmod") => {
            fold(Operation(|a, b| a % b, |a, b| a.checked_rem(b).unwrap_or(a)))?
        }
        "Mod" => {
            fold(Operation(floored_remainder, |a, b| if b == 0 { a } else { (a % b + b) % b }))?
        }
        "PRelu" => fold(Operation(
            |x, slope| if x < 0.0 { x * slope } else { x },
            |x, slope| if x < 0 { x * slope } else { x },
        ))?,
        "Pow" => pow(x, call.input(1)?)?,
        "Clip" => clip(call, x)?,
        "Neg" => signed(|x| -x, |x| -x),
        "Abs" => signed(f64::abs, i128::abs),
        "Sign" => signed(|x| if x == 0.0 { x } else { x.signum() }, i128::signum),
        "Relu" => MAX.apply(x, &number(x.kind, 0.0))?,

        "BitwiseAnd" => bitwise(|a, b| a & b)?,
        "BitwiseOr" => bitwise(|a, b| a | b)?,
        "BitwiseXor" => bitwise(|a, b| a ^ b)?,
        "BitwiseNot" => Tensor::of_integers(x.kind, !x.integers()),
        "BitShift" => shift(call, x)?,

        "Equal" => compare(call, Ordering::is_eq)?,
        "Xor" => compare(call, Ordering::is_ne)?,
        "Less" => compare(call, Ordering::is_lt)?,
        "LessOrEqual" => compare(call, Ordering::is_le)?,
        "Greater" => compare(call, Ordering::is_gt)?,
        "GreaterOrEqual" => compare(call, Ordering::is_ge)?,
        "Not" => Tensor::of_truths(x.bits.mapv(|cell| cell == 0)),
        "IsNaN" => Tensor::of_truths(x.floats().mapv(f64::is_nan)),
        "IsInf" => Tensor::of_truths(x.floats().mapv(|cell| {
            let flag = if cell < 0.0 { "detect_negative" } else { "detect_positive" };
            cell.is_infinite() && call.integer(flag) != Some(0)
        })),
        "Where" => {
            let (then, otherwise) = (call.input(1)?, call.input(2)?);
            let chosen = zip(&x.integers(), &then.bits.to_owned(), |holds, cell| {
                (holds != 0).then_some(cell)
            })?;
            then.with(zip(&chosen, &otherwise.bits.to_owned(), Option::unwrap_or)?)
        }
        "Cast" => x.cast(tensors::kind(call.integer("to").unwrap_or(0))?)?,
        "CastLike" => x.cast(call.input(1)?.kind)?,

        "LeakyRelu" => {
            let alpha = call.float("alpha", 0.01);
            float(&|x| if x < 0.0 { alpha * x } else { x })
        }
        "Elu" => {
            let alpha = call.float("alpha", 1.0);
            float(&|x| elu(x, alpha))
        }
        "Selu" => {
            let (alpha, gamma) = (call.float("alpha", 1.673_263_2), call.float("gamma", 1.050_701));
            float(&|x| gamma * elu(x, alpha))
        }
        "Celu" => {
            let alpha = call.float("alpha", 1.0);
            float(&|x| if x < 0.0 { alpha * (x / alpha).exp_m1() } else { x })
        }
        "ThresholdedRelu" => {
            let alpha = call.float("alpha", 1.0);
            float(&|x| if x > alpha { x } else { 0.0 })
        }
        "Shrink" => {
            let (bias, bound) = (call.float("bias", 0.0), call.float("lambd", 0.5));
            float(&|x| match x {
                _ if x < -bound => x + bias,
                _ if x > bound => x - bias,
                _ => 0.0,
            })
        }
        "Swish" | "SwiGLU" => {
            let alpha = call.float("alpha", 1.0);
            float(&|x| gated(x, sigmoid(gated(x, alpha))))
        }
        "Mish" => float(&|x| gated(x, softplus(x).tanh())),
        "Softplus" => float(&softplus),
        "Softsign" => float(&softsign),
        "HardSigmoid" => {
            let (alpha, beta) = (call.float("alpha", 0.2), call.float("beta", 0.5));
            float(&|x| (alpha * x + beta).clamp(0.0, 1.0))
        }
        "HardSwish" => float(&|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
        "Gelu" | "GeGLU" if call.text("approximate") == b"tanh" => float(&|x| {
            gated(x, 0.5 + 0.5 * ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }),
        "Gelu" | "GeGLU" => float(&|x| gated(x, 0.5 + 0.5 * Unary::Erf.apply(x / SQRT_2))),
        "Sigmoid" => float(&sigmoid),
        "Erf" => float(&|x| Unary::Erf.apply(x)),
        "Tanh" => float(&f64::tanh),
        "Exp" => float(&f64::exp),
        "Log" => float(&f64::ln),
        "Sqrt" => float(&f64::sqrt),
        "Reciprocal" => float(&f64::recip),
        "Floor" => float(&f64::floor),
        "Ceil" => float(&f64::ceil),
        "Round" => float(&f64::round_ties_even),
        "Sin" => float(&f64::sin),
        "Cos" => float(&f64::cos),
        "Tan" => float(&f64::tan),
        "Asin" => float(&f64::asin),
        "Acos" => float(&f64::acos),
        "Atan" => float(&f64::atan),
        "Expm1" => float(&f64::exp_m1),
        "Log1p" => float(&f64::ln_1p),
        "Sinh" => float(&f64::sinh),
        "Cosh" => float(&f64::cosh),
        "Asinh" => float(&asinh),
        "Acosh" => float(&acosh),
        "Atanh" => float(&atanh),
        _ => return Ok(None),
    };
    let is_gate = call.node.operator.ends_with("GLU");
    Ok(Some(vec![if is_gate { MUL.apply(&result, call.input(1)?)? } else { result }]))
}

/// The remainder that has the sign of `b`, even if it is zero.
fn floored_remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest.copysign(b) }
}

/// A count that is negative or past the width shifts every bit out.
fn shift(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let is_left = call.text("direction") == b"LEFT";
    let shifted = zip(&x.integers(), &call.input(1)?.integers(), |cell, count| {
        let count = if (0..64).contains(&count) { count } else { 64 };
        if is_left { cell << count } else { cell >> count }
    })?;
    Ok(Tensor::of_integers(x.kind, shifted))
}

fn compare(call: &Call<'_>, holds: fn(Ordering) -> bool) -> Result<Tensor> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    Ok(Tensor::of_truths(if a.is_float() {
        zip(&a.floats(), &b.floats(), |a, b| a.partial_cmp(&b).is_some_and(holds))?
    } else {
        zip(&a.integers(), &b.integers(), |a, b| holds(a.cmp(&b)))?
    }))
}

fn pow(base: &Tensor, power: &Tensor) -> Result<Tensor> {
    let powers = power.floats();
    if base.is_float() || powers.iter().any(|power| *power < 0.0 || power.fract() != 0.0) {
        return Ok(Tensor::of_floats(base.kind, zip(&base.floats(), &powers, f64::powf)?));
    }
    let exact = zip(&base.integers(), &powers, |base, power| base.wrapping_pow(power as u32))?;
    Ok(Tensor::of_integers(base.kind, exact))
}

/// A bound that is left out is the largest finite number.
fn clip(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let largest = if x.kind.storage() == Scalar::F64 { f64::MAX } else { f32::MAX.into() };
    let mut result = x.clone();
    for (at, name, limit, default) in [(1, "min", MAX, -largest), (2, "max", MIN, largest)] {
        let stated = call.attribute(name).map(|bound| f64::from(bound.float));
        let bound = match (call.optional(at), stated.or(x.is_float().then_some(default))) {
            (Some(given), _) => given.reshaped(&[])?,
            (None, Some(bound)) => number(x.kind, bound),
            (None, None) => continue,
        };
        result = limit.apply(&result, &bound)?;
    }
    Ok(result)
}
