//! The operators that compute each cell from the cells at the same place, with broadcasting.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Binary, Comparison, Scalar, Unary};
use hopt_passes::te::{Cells, Expr};

use super::MAX_OPERANDS;
use super::numbers::{convert, exact, ordered, test};
use crate::Kind;
use crate::onnx::context::{Context, Operand, broadcast};
use crate::onnx::tensors;

/// The shape that the operands broadcast to, and each one's cell in that.
fn cells(operands: &[Operand]) -> Result<(Vec<i64>, Vec<Expr>)> {
    let shape = broadcast(&operands.iter().map(|operand| &operand.shape[..]).collect::<Vec<_>>())?;
    let cells = operands.iter().map(|operand| operand.cell(shape.len())).collect();
    Ok((shape, cells))
}

/// Two inputs of one type.
fn pair(node: &mut Context<'_, '_>) -> Result<(Kind, Vec<i64>, Expr, Expr)> {
    let a = node.input(0)?;
    let (kind, b) = (a.kind, node.required_like(1, &a)?);
    let (shape, cells) = cells(&[a, b])?;
    Ok((kind, shape, cells[0].clone(), cells[1].clone()))
}

pub fn arithmetic(node: &mut Context<'_, '_>) -> Result<()> {
    let (kind, shape, a, b) = pair(node)?;
    ensure!(kind != Kind::Bool, "it takes numbers, not {kind}");
    let formula = match node.operator() {
        "Add" => a + b,
        "Sub" => a - b,
        "Mul" => a * b,
        "Div" => exact(a, kind)? / exact(b, kind)?,
        "PRelu" => exact(a.clone(), kind)?.select(Comparison::Less, 0.0, a.clone() * b, a),
        _ if kind.storage().is_float() => bail!("it is supported for integers only"),
        _ => {
            let (a, b) = (exact(a, kind)?, exact(b, kind)?);
            let rest = node.map(&shape, a.clone() - a / b.clone() * b.clone())?.cell(shape.len());
            // Without fmod, the remainder has the divisor's sign.
            let moved = rest.clone() + b.clone();
            let below =
                Expr::from(0.0).select(Comparison::Less, rest.clone(), moved.clone(), rest.clone());
            let above = rest.clone().select(Comparison::Less, 0.0, moved, rest.clone());
            if node.integer("fmod", 0) == 0 {
                b.select(Comparison::Less, 0.0, below, above)
            } else {
                rest
            }
        }
    };
    node.output(0, kind, &shape, formula)
}

pub fn pow(node: &mut Context<'_, '_>) -> Result<()> {
    let (base, power) = (node.input(0)?, node.input(1)?);
    let (kind, (shape, cells)) = (base.kind, cells(&[base, power.clone()])?);
    let (x, is_float) = (cells[0].clone(), kind.storage().is_float());
    let wide = Kind::Plain(if is_float { kind.storage().arithmetic() } else { Scalar::F64 });
    let formula = match node.peek(1).map(Cells::into_floats).as_deref() {
        Some([1.0]) => x,
        Some([2.0]) => x.clone() * x,
        Some([3.0]) => x.clone() * x.clone() * x,
        Some([0.5]) if is_float => x.clone().select(
            Comparison::Equal,
            f64::NEG_INFINITY,
            f64::INFINITY,
            x.apply(Unary::Sqrt),
        ),
        _ => {
            let result = convert(x, kind, wide)
                .combine(Binary::Pow, convert(cells[1].clone(), power.kind, wide));
            if is_float { result } else { convert(result, wide, kind) }
        }
    };
    node.output(0, kind, &shape, formula)
}

/// Many operands are taken in order, some at a time. Equal shapes then share a kernel.
pub fn variadic(node: &mut Context<'_, '_>) -> Result<()> {
    let (first, count) = (node.input(0)?, node.input_count());
    let (kind, operator) = (first.kind, node.operator());
    let combine = match operator {
        "Max" => Binary::Max,
        "Min" => Binary::Min,
        _ => Binary::Add,
    };
    let comparable = |cell| if combine == Binary::Add { cell } else { ordered(cell, kind) };
    let (mut operands, mut rest) = (vec![first.clone()], 1..count);
    loop {
        for at in rest.by_ref().take(MAX_OPERANDS - 1) {
            operands.push(node.required_like(at, &first)?);
        }
        let (shape, cells) = cells(&operands)?;
        let all = cells.into_iter().map(comparable).reduce(|a, b| a.combine(combine, b));
        let formula = comparable(all.context("it has no input")?);
        if rest.is_empty() {
            let formula = if operator == "Mean" { formula / count as f64 } else { formula };
            return node.output(0, kind, &shape, formula);
        }
        operands = vec![node.partial_result(&shape, formula)?];
    }
}

pub fn signed(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let x = input.cell(input.rank());
    let one = Expr::from(1.0).cast(input.kind.storage());
    let formula = match (node.operator(), input.kind) {
        ("Neg", _) => -x,
        ("Sign", Kind::Unsigned(_)) => x.clone().select(Comparison::Equal, 0.0, x, one),
        (_, Kind::Unsigned(_)) => x,
        ("Abs", kind) if kind.storage().is_float() => x.apply(Unary::Abs),
        ("Abs", _) => x.clone().max(-x),
        ("Sign", _) => x.clone().select(
            Comparison::Less,
            0.0,
            -one.clone(),
            Expr::from(0.0).select(Comparison::Less, x.clone(), one, x),
        ),
        _ => x.clone().select(Comparison::Less, 0.0, 0.0, x),
    };
    node.output(0, input.kind, &input.shape, formula)
}

pub fn clip(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let (kind, rank) = (input.kind, input.rank());
    let mut formula = ordered(input.cell(rank), kind);
    // A bound that is left out is the largest finite number of the type that it computes in.
    let largest = match kind.storage().arithmetic() {
        Scalar::F32 => Some(f32::MAX.into()),
        element => element.is_float().then_some(f64::MAX),
    };
    for (at, name, limit, sign) in [(1, "min", Binary::Max, -1.0), (2, "max", Binary::Min, 1.0)] {
        let given = node.like(at, &input)?;
        ensure!(
            given.as_ref().is_none_or(|bound| bound.shape.iter().all(|size| *size == 1)),
            "its {name} must be one number"
        );
        let bound = given
            .map(|bound| ordered(bound.cell(bound.rank()), kind))
            .or(node.attribute(name).map(|bound| f64::from(bound.float).into()))
            .or(largest.map(|largest: f64| (sign * largest).into()));
        formula = bound.into_iter().fold(formula, |formula, bound| formula.combine(limit, bound));
    }
    node.output(0, kind, &input.shape, ordered(formula, kind))
}

pub fn compare(node: &mut Context<'_, '_>) -> Result<()> {
    let (kind, shape, a, b) = pair(node)?;
    let (a, b) = (ordered(a, kind), ordered(b, kind));
    let formula = match node.operator() {
        "Equal" => test(a, Comparison::Equal, b, true),
        "Less" => test(a, Comparison::Less, b, true),
        "LessOrEqual" => test(a, Comparison::AtMost, b, true),
        "Greater" => test(b, Comparison::Less, a, true),
        _ => test(b, Comparison::AtMost, a, true),
    };
    node.output(0, Kind::Bool, &shape, formula)
}

pub fn logic(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let x = input.cell(input.rank());
    ensure!(
        input.kind == Kind::Bool || node.operator() == "IsNaN",
        "it takes bool, not {}",
        input.kind
    );
    let (shape, formula) = match node.operator() {
        "IsNaN" => (input.shape, test(x.clone(), Comparison::Equal, x, false)),
        "Not" => (input.shape, Expr::from(1.0) - x),
        "And" => pair(node).map(|(_, shape, a, b)| (shape, a.min(b)))?,
        "Or" => pair(node).map(|(_, shape, a, b)| (shape, a.max(b)))?,
        _ => pair(node).map(|(_, shape, a, b)| (shape, test(a, Comparison::Equal, b, false)))?,
    };
    node.output(0, Kind::Bool, &shape, formula)
}

pub fn choose(node: &mut Context<'_, '_>) -> Result<()> {
    let (condition, then) = (node.input(0)?, node.input(1)?);
    ensure!(condition.kind == Kind::Bool, "its condition must be bool, not {}", condition.kind);
    let (kind, otherwise) = (then.kind, node.required_like(2, &then)?);
    let (shape, cells) = cells(&[condition, then, otherwise])?;
    node.output(
        0,
        kind,
        &shape,
        cells[0].clone().select(Comparison::Equal, 0.0, cells[2].clone(), cells[1].clone()),
    )
}

pub fn function(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let x = input.cell(input.rank());
    let ramp = |slope: f64, offset: f64| (x.clone() * slope + offset).min(1.0).max(0.0);
    let formula = match node.operator() {
        "LeakyRelu" => {
            x.clone().select(Comparison::Less, 0.0, x.clone() * node.float("alpha", 0.01), x)
        }
        "Sigmoid" => x.sigmoid(),
        "HardSigmoid" => ramp(node.float("alpha", 0.2), node.float("beta", 0.5)),
        "HardSwish" => ramp(1.0 / 6.0, 0.5) * x,
        "Reciprocal" => Expr::from(1.0) / x,
        "Gelu" => {
            let curve = match node.text("approximate", "none") {
                "none" => (x.clone() * FRAC_1_SQRT_2).apply(Unary::Erf),
                "tanh" => ((x.clone() * x.clone() * 0.044715 + 1.0) * x.clone() * FRAC_2_PI.sqrt())
                    .apply(Unary::Tanh),
                other => bail!("there is no approximation '{other}'"),
            };
            // Halving first cannot overflow, and the bound keeps minus infinity from the zero.
            (curve + 1.0) * 0.5 * x.max(f64::from(f32::MIN))
        }
        name => x.apply(
            Unary::ALL
                .into_iter()
                .find(|function| name.eq_ignore_ascii_case(function.name()))
                .context("it is no function")?,
        ),
    };
    node.output(0, input.kind, &input.shape, formula)
}

pub fn cast(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let target = if node.operator() == "Cast" {
        tensors::kind(node.integer("to", 0))?
    } else {
        node.input(1)?.kind
    };
    if target == input.kind {
        return node.view(&input.shape);
    }
    node.output(0, target, &input.shape, convert(input.cell(input.rank()), input.kind, target))
}
