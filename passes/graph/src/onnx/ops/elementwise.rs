//! The operators that compute each cell from the cells at the same place, with broadcasting.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Binary, Comparison, Scalar, Unary};
use hopt_passes::te::{Cells, Expr};

use super::MAX_OPERANDS;
use super::numbers::{convert, exact, ordered, test};
use crate::onnx::context::{Context, Operand};
use crate::onnx::tensors;
use crate::{Dim, Kind};

/// The shape that the operands broadcast to, and each one's cell in that.
fn cells(node: &mut Context<'_, '_>, operands: &mut [Operand]) -> Result<(Vec<Dim>, Vec<Expr>)> {
    let shape = node.broadcast(operands, &[])?;
    let cells = operands.iter().map(|operand| operand.cell(shape.len())).collect();
    Ok((shape, cells))
}

/// Two inputs of one type.
pub fn pair(node: &mut Context<'_, '_>) -> Result<(Kind, Vec<Dim>, Expr, Expr)> {
    let a = node.input(0)?;
    let (kind, b) = (a.kind, node.required_like(1, &a)?);
    let (shape, cells) = cells(node, &mut [a, b])?;
    Ok((kind, shape, cells[0].clone(), cells[1].clone()))
}

/// The remainder that has the divisor's sign, from the one that has the dividend's.
fn with_sign_of(rest: Expr, divisor: Expr, negative_zero: f64) -> Expr {
    let moved = rest.clone() + divisor.clone();
    let kept = |zero: f64| match negative_zero.is_sign_negative() {
        true => rest.clone().select(Comparison::Equal, 0.0, zero, rest.clone()),
        false => rest.clone(),
    };
    let below =
        Expr::from(0.0).select(Comparison::Less, rest.clone(), moved.clone(), kept(negative_zero));
    let above = rest.clone().select(Comparison::Less, 0.0, moved, kept(0.0));
    divisor.select(Comparison::Less, 0.0, below, above)
}

pub fn bitwise(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let (kind, element) = (input.kind, input.kind.storage());
    ensure!(!element.is_float() && kind != Kind::Bool, "it takes integers, not {kind}");
    if node.operator() == "BitwiseNot" {
        return node.output(0, kind, &input.shape, Expr::from(-1.0) - input.cell(input.rank()));
    }
    let (_, shape, a, b) = pair(node)?;
    let both = a.clone().combine(Binary::And, b.clone());
    let formula = match (node.operator(), node.text("direction", ""), kind) {
        ("BitwiseAnd", ..) => both,
        ("BitwiseOr", ..) => a + b - both,
        ("BitwiseXor", ..) => a + b - both * 2.0,
        (_, "LEFT", _) => a.combine(Binary::ShiftLeft, b),
        // The shift keeps the sign, so what it put in the high bits is cleared.
        (_, "RIGHT", Kind::Unsigned(_)) => {
            let sign = Expr::from(element.limits().0).combine(Binary::ShiftRight, b.clone());
            a.combine(Binary::ShiftRight, b.clone())
                .combine(Binary::And, Expr::from(-1.0) - sign * 2.0)
                * b.clone().select(
                    Comparison::Less,
                    0.0,
                    0.0,
                    b.select(Comparison::Less, (8 * element.bytes()) as f64, 1.0, 0.0),
                )
        }
        (_, "RIGHT", _) => a.combine(Binary::ShiftRight, b),
        (_, other, _) => bail!("there is no direction '{other}'"),
    };
    node.output(0, kind, &shape, formula)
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
        _ if kind.storage().is_float() => {
            let rest = node.map(&shape, a.combine(Binary::Rem, b.clone()))?.cell(shape.len());
            if node.is_set("fmod") { rest } else { with_sign_of(rest, b, -0.0) }
        }
        _ => {
            let (a, b) = (exact(a, kind)?, exact(b, kind)?);
            let rest = node.map(&shape, a.clone() - a / b.clone() * b.clone())?.cell(shape.len());
            if node.is_set("fmod") { rest } else { with_sign_of(rest, b, 0.0) }
        }
    };
    node.output(0, kind, &shape, formula)
}

pub fn pow(node: &mut Context<'_, '_>) -> Result<()> {
    let (base, power) = (node.input(0)?, node.input(1)?);
    let (kind, (shape, cells)) = (base.kind, cells(node, &mut [base, power.clone()])?);
    let (x, is_float) = (cells[0].clone(), kind.storage().is_float());
    let wide = Kind::Plain(if is_float { kind.storage().arithmetic() } else { Scalar::F64 });
    let formula = match node.peek(node.named(1)?).map(Cells::into_floats).as_deref() {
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
        let (shape, cells) = cells(node, &mut operands)?;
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
            given.as_ref().is_none_or(|bound| bound.shape.iter().all(|size| node.same(size, 1))),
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
    let (shape, cells) = cells(node, &mut [condition, then, otherwise])?;
    node.output(
        0,
        kind,
        &shape,
        cells[0].clone().select(Comparison::Equal, 0.0, cells[2].clone(), cells[1].clone()),
    )
}

pub fn is_infinite(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let is = |name: &str, infinity: f64| {
        let wanted = if node.integer(name, 1) != 0 { infinity } else { f64::NAN };
        test(input.cell(input.rank()), Comparison::Equal, wanted, true)
    };
    let formula =
        is("detect_positive", f64::INFINITY).max(is("detect_negative", f64::NEG_INFINITY));
    node.output(0, Kind::Bool, &input.shape, formula)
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
