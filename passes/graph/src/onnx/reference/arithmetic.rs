//! The reference for the operators that work cell by cell.

use std::cmp::Ordering;
use std::f64::consts::{PI, SQRT_2};

use anyhow::Result;
use hopt_passes::ir::{Scalar, Unary};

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
        "Mod" => fold(Operation(
            |a, b| (a % b + b) % b,
            |a, b| if b == 0 { a } else { (a % b + b) % b },
        ))?,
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

        "Equal" => compare(call, Ordering::is_eq)?,
        "Xor" => compare(call, Ordering::is_ne)?,
        "Less" => compare(call, Ordering::is_lt)?,
        "LessOrEqual" => compare(call, Ordering::is_le)?,
        "Greater" => compare(call, Ordering::is_gt)?,
        "GreaterOrEqual" => compare(call, Ordering::is_ge)?,
        "Not" => Tensor::of_truths(x.bits.mapv(|cell| cell == 0)),
        "IsNaN" => Tensor::of_truths(x.floats().mapv(f64::is_nan)),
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
        "HardSigmoid" => {
            let (alpha, beta) = (call.float("alpha", 0.2), call.float("beta", 0.5));
            float(&|x| (alpha * x + beta).clamp(0.0, 1.0))
        }
        "HardSwish" => float(&|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
        "Gelu" if call.text("approximate") == b"tanh" => float(&|x| {
            gated(x, 0.5 + 0.5 * ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }),
        "Gelu" => float(&|x| gated(x, 0.5 + 0.5 * Unary::Erf.apply(x / SQRT_2))),
        "Sigmoid" => float(&|x| 1.0 / (1.0 + (-x).exp())),
        "Erf" => float(&|x| Unary::Erf.apply(x)),
        "Tanh" => float(&f64::tanh),
        "Exp" => float(&f64::exp),
        "Log" => float(&f64::ln),
        "Sqrt" => float(&f64::sqrt),
        "Reciprocal" => float(&f64::recip),
        "Floor" => float(&f64::floor),
        "Ceil" => float(&f64::ceil),
        "Sin" => float(&f64::sin),
        "Cos" => float(&f64::cos),
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

/// A gate that is shut gives zero, which is also the limit at minus infinity.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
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
