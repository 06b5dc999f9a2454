//! Unsigned integers and booleans, in terms of the signed integers that hold their bits.

use anyhow::{Result, bail};
use hopt_passes::ir::{Comparison, Scalar};
use hopt_passes::te::Expr;

use crate::Kind;

/// A signed number that compares as `value` does. Doing this twice gives `value` again.
pub fn ordered(value: Expr, kind: Kind) -> Expr {
    if let Kind::Unsigned(element) = kind { value + element.limits().0 } else { value }
}

/// `value` in `wide`, which is large enough for it.
fn extend(value: Expr, element: Scalar, wide: Scalar) -> Expr {
    let signed = value.clone().cast(wide);
    value.select(Comparison::Less, 0.0, signed.clone() - 2.0 * element.limits().0, signed)
}

/// A signed number of the same value.
pub fn exact(value: Expr, kind: Kind) -> Result<Expr> {
    match kind {
        Kind::Unsigned(Scalar::I64) => bail!("it is not supported for {kind}"),
        Kind::Unsigned(element) => Ok(extend(value, element, Scalar::I64)),
        _ => Ok(value),
    }
}

/// A boolean.
pub fn test(a: Expr, comparison: Comparison, b: impl Into<Expr>, holds: bool) -> Expr {
    let [yes, no] = [holds, !holds].map(|truth| Expr::from(f64::from(truth)).cast(Scalar::I8));
    a.select(comparison, b, yes, no)
}

pub fn convert(value: Expr, from: Kind, to: Kind) -> Expr {
    let target = to.storage();
    match (from, to) {
        _ if from == to => value,
        (_, Kind::Bool) => test(value, Comparison::Equal, 0.0, false),
        (Kind::Unsigned(element), _) if target.is_float() => {
            extend(value, element, Scalar::F64).cast(target)
        }
        (Kind::Unsigned(element), _) if target.bytes() > element.bytes() => {
            extend(value, element, target)
        }
        (Kind::Plain(element), Kind::Unsigned(_)) if element.is_float() => {
            let (half, low) = (2.0_f64.powi(63), value.clone().cast(Scalar::I64));
            let high = (value.clone() - half).cast(Scalar::I64) + -half;
            value.select(Comparison::Less, half, low, high).cast(target)
        }
        _ => value.cast(target),
    }
}
