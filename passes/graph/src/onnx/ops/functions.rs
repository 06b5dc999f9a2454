//! The functions of one float, and the activations.
//!
//! Those that the formulas lack are made of those that they have, in forms that lose no digits near
//! zero and do not overflow before their result does.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2};

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::Comparison::{Equal, Less};
use hopt_passes::ir::{Scalar, Unary};
use hopt_passes::te::Expr;

use super::numbers::convert;
use crate::onnx::context::Context;
use crate::{Dim, Kind};

/// From here on, 1 is lost beside a square.
const LARGE: f64 = 1e9;

fn number(value: f64) -> Expr {
    value.into()
}

/// Writes formulas over one shape, and gives what they use twice a tensor of its own.
pub struct Math<'c, 'i, 'a> {
    pub node: &'c mut Context<'i, 'a>,
    pub shape: &'c [Dim],
    pub element: Scalar,
}

impl Math<'_, '_, '_> {
    pub fn kept(&mut self, formula: Expr) -> Result<Expr> {
        if formula.operands().is_empty() {
            return Ok(formula);
        }
        Ok(self.node.map(self.shape, formula)?.cell(self.shape.len()))
    }

    /// An odd function, from its values for the magnitude.
    fn odd(
        &mut self,
        x: Expr,
        of_magnitude: impl FnOnce(&mut Self, Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let value = of_magnitude(self, x.clone().apply(Unary::Abs)).and_then(|it| self.kept(it))?;
        Ok(x.select(Less, 0.0, -value.clone(), value))
    }

    fn expm1(&mut self, x: Expr) -> Result<Expr> {
        let x = self.kept(x)?;
        let half = self.kept((x.clone() * 0.5).apply(Unary::Tanh))?;
        let near_zero = half.clone() * 2.0 / (number(1.0) - half);
        Ok(x.clone().select(Less, 1.0, near_zero, x.apply(Unary::Exp) - 1.0))
    }

    /// The quotient makes up for what the sum has rounded away.
    fn log1p(&mut self, x: Expr) -> Result<Expr> {
        let x = self.kept(x)?;
        let rounded = x.clone() + 1.0 - 1.0;
        let share = rounded.clone().select(Equal, x.clone(), 1.0, x.clone() / rounded.clone());
        Ok(rounded.select(Equal, 0.0, x.clone(), (x + 1.0).apply(Unary::Log) * share))
    }

    fn softplus(&mut self, x: Expr) -> Result<Expr> {
        Ok(self.log1p((-x.clone().apply(Unary::Abs)).apply(Unary::Exp))? + x.max(0.0))
    }

    /// Halving the angle twice leaves a tangent under 0.2, for which a few terms of the series do.
    fn atan(&mut self, x: Expr) -> Result<Expr> {
        let (x, terms) = (self.kept(x)?, if self.element == Scalar::F64 { 11 } else { 5 });
        self.odd(x, |math, x| {
            let mut tangent = math.kept(x.clone().min(number(1.0) / x.clone()))?;
            for _ in 0..2 {
                let secant = (tangent.clone() * tangent.clone() + 1.0).apply(Unary::Sqrt);
                tangent = math.kept(tangent / (secant + 1.0))?;
            }
            let (square, factor) =
                (tangent.clone() * tangent.clone(), |at: i32| 4.0 / f64::from(2 * at + 1));
            let series = (0..terms).rfold(number(factor(terms)), |rest, at| {
                number(factor(at)) - rest * square.clone()
            });
            let angle = math.kept(series * tangent)?;
            Ok(number(1.0).select(Less, x, number(FRAC_PI_2) - angle.clone(), angle))
        })
    }

    /// Half the power of e, and half its reciprocal.
    fn half_powers(&mut self, magnitude: Expr) -> Result<[Expr; 2]> {
        let root = self.kept((magnitude * 0.5).apply(Unary::Exp))?;
        Ok([root.clone() * 0.5 * root.clone(), number(0.5) / root.clone() / root])
    }

    /// `x` times a gate. One that is shut gives zero, even for an infinity.
    fn gated(&mut self, x: Expr, gate: Expr) -> Result<Expr> {
        let gate = self.kept(gate)?;
        Ok(gate.clone().select(Equal, 0.0, 0.0, x * gate))
    }

    /// `parameter` gives an attribute, or its default.
    pub fn apply(
        &mut self,
        name: &str,
        x: Expr,
        parameter: &mut dyn FnMut(&str, f32) -> f64,
    ) -> Result<Expr> {
        let x = self.kept(x)?;
        let (own, magnitude) = (|| x.clone(), x.clone().apply(Unary::Abs));
        let ramp = |slope: f64, offset: f64| (own() * slope + offset).min(1.0).max(0.0);
        Ok(match name {
            "Relu" => own().select(Less, 0.0, 0.0, x),
            "LeakyRelu" => own().select(Less, 0.0, own() * parameter("alpha", 0.01), x),
            "ThresholdedRelu" => number(parameter("alpha", 1.0)).select(Less, own(), x, 0.0),
            "Affine" => x * parameter("alpha", 1.0) + parameter("beta", 0.0),
            "ScaledTanh" => {
                number(parameter("alpha", 1.0)) * (x * parameter("beta", 1.0)).apply(Unary::Tanh)
            }
            "Sigmoid" => x.sigmoid(),
            "HardSigmoid" => ramp(parameter("alpha", 0.2), parameter("beta", 0.5)),
            "HardSwish" => ramp(1.0 / 6.0, 0.5) * x,
            "Elu" => own().select(Less, 0.0, self.expm1(own())? * parameter("alpha", 1.0), x),
            "Selu" => {
                let below = self.expm1(own())? * parameter("alpha", 1.673_263_2);
                own().select(Less, 0.0, below, x) * parameter("gamma", 1.050_701)
            }
            "Celu" => {
                let alpha = parameter("alpha", 1.0);
                (self.expm1(own() / alpha)? * alpha).min(0.0) + x.max(0.0)
            }
            "Softplus" => self.softplus(x)?,
            "Softsign" => magnitude.clone().select(
                Equal,
                f64::INFINITY,
                own().min(1.0).max(-1.0),
                x / (magnitude + 1.0),
            ),
            "Mish" => {
                self.softplus(own()).and_then(|soft| self.gated(x, soft.apply(Unary::Tanh)))?
            }
            "Swish" | "SwiGLU" => self.gated(own(), (x * parameter("alpha", 1.0)).sigmoid())?,
            "Gelu" | "GeGLU" => {
                let curve = match self.node.text("approximate", "none") {
                    "none" => (own() * FRAC_1_SQRT_2).apply(Unary::Erf),
                    "tanh" => ((own() * own() * 0.044715 + 1.0) * own() * FRAC_2_PI.sqrt())
                        .apply(Unary::Tanh),
                    other => bail!("there is no approximation '{other}'"),
                };
                // Halving first cannot overflow, and the bound keeps minus infinity from the zero.
                (curve + 1.0) * 0.5 * x.max(f64::from(f32::MIN))
            }
            "Reciprocal" => number(1.0) / x,
            "Round" => x.round(),
            "Expm1" => self.expm1(x)?,
            "Log1p" => self.log1p(x)?,
            "Tan" => own().apply(Unary::Sin) / x.apply(Unary::Cos),
            "Atan" => self.atan(x)?,
            "Asin" => self.atan(own() / ((number(1.0) - own()) * (x + 1.0)).apply(Unary::Sqrt))?,
            "Acos" => self.atan(((number(1.0) - own()) / (x + 1.0)).apply(Unary::Sqrt))? * 2.0,
            "Cosh" => self.half_powers(magnitude).map(|[rising, falling]| rising + falling)?,
            "Sinh" => self.odd(x, |math, x| {
                let ([rising, falling], half) = (
                    math.half_powers(x.clone())?,
                    math.kept((x.clone() * 0.5).apply(Unary::Tanh))?,
                );
                Ok(x.select(
                    Less,
                    1.0,
                    half.clone() * 2.0 / (number(1.0) - half.clone() * half),
                    rising - falling,
                ))
            })?,
            "Asinh" => self.odd(x, |math, x| {
                let square = x.clone() * x.clone();
                let excess = x.clone() + square.clone() / ((square + 1.0).apply(Unary::Sqrt) + 1.0);
                Ok(x.clone().select(Less, LARGE, math.log1p(excess)?, x.apply(Unary::Log) + LN_2))
            })?,
            "Acosh" => {
                let excess = own() - 1.0 + ((own() - 1.0) * (own() + 1.0)).apply(Unary::Sqrt);
                let value =
                    own().select(Less, LARGE, self.log1p(excess)?, own().apply(Unary::Log) + LN_2);
                x.select(Less, 1.0, f64::NAN, value)
            }
            "Atanh" => {
                self.odd(x, |math, x| Ok(math.log1p(x.clone() * 2.0 / (number(1.0) - x))? * 0.5))?
            }
            _ => {
                let function =
                    Unary::ALL.into_iter().find(|it| name.eq_ignore_ascii_case(it.name()));
                x.apply(function.with_context(|| format!("there is no function '{name}'"))?)
            }
        })
    }
}

/// One with a second input is multiplied by that.
pub fn function(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let (other, source) = (node.like(1, &input)?, node.node);
    let mut parameter = |name: &str, default: f32| {
        source.attributes.iter().find(|it| it.name == name).map_or(default, |it| it.float).into()
    };
    let mut math = Math { node, shape: &input.shape, element: input.kind.storage() };
    let mut formula = math.apply(&source.operator, input.cell(input.rank()), &mut parameter)?;
    if let Some(other) = other {
        ensure!(
            node.same_shape(&input.shape, &other.shape),
            "{:?} and {:?} differ",
            input.shape,
            other.shape
        );
        formula = formula * other.cell(input.rank());
    }
    node.output(0, input.kind, &input.shape, formula)
}

pub fn shrink(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let real = if input.kind.storage().is_float() { input.kind } else { Kind::Plain(Scalar::F64) };
    let x = convert(input.cell(input.rank()), input.kind, real);
    let (bound, bias) = (node.float("lambd", 0.5), node.float("bias", 0.0));
    let above = number(bound).select(Less, x.clone(), x.clone() - bias, 0.0);
    let formula = x.clone().select(Less, -bound, x + bias, above);
    node.output(0, input.kind, &input.shape, convert(formula, real, input.kind))
}
