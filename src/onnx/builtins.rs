//! The code of the kernels that are not expressions.

use hopt_graph::Builtin;
use hopt_passes::ir::{Reduction, Scalar};

const SCATTER: &str = include_str!("../../runtime/scatter.ll");
const EXTREMES: &str = include_str!("../../runtime/extremes.ll");

fn llvm_type(element: Scalar) -> String {
    match element {
        Scalar::F32 => "float".into(),
        Scalar::F64 => "double".into(),
        _ => format!("i{}", 8 * element.bytes()),
    }
}

/// The instruction that gives a cell from `%old` and `%new`.
fn combination(element: Scalar, combine: Option<Reduction>) -> String {
    let call = |name| format!("call $CELL @llvm.{name}.{element}($CELL %old, $CELL %new)");
    let prefix = if element.is_float() { "f" } else { "" };
    match (combine, element.is_float()) {
        (None, _) => "freeze $CELL %new".into(),
        (Some(Reduction::Add), _) => format!("{prefix}add $CELL %old, %new"),
        (Some(Reduction::Mul), _) => format!("{prefix}mul $CELL %old, %new"),
        (Some(Reduction::Max), is_float) => call(if is_float { "maximum" } else { "smax" }),
        (Some(Reduction::Min), is_float) => call(if is_float { "minimum" } else { "smin" }),
    }
}

/// The instructions that say whether `%x` comes before `%y`.
fn ranking(element: Scalar, are_greatest: bool) -> String {
    let [high, low] = if are_greatest { ["%x", "%y"] } else { ["%y", "%x"] };
    match element.is_float() {
        true => format!(
            "%is_above = fcmp ugt $CELL {high}, {low}
             %is_number = fcmp ord $CELL {low}, {low}
             %outranks = and i1 %is_above, %is_number"
        ),
        false => format!("%outranks = icmp sgt $CELL {high}, {low}"),
    }
}

/// LLVM IR in which `symbol` takes a word for each size and each operand.
pub fn source(builtin: Builtin, symbol: &str) -> String {
    let (element, text) = match builtin {
        Builtin::Scatter { element, combine } => (
            element,
            SCATTER.replace("= $COMBINE", &format!("= {}", combination(element, combine))),
        ),
        Builtin::Extremes { element, are_greatest } => {
            (element, EXTREMES.replace("  $OUTRANKS", &ranking(element, are_greatest)))
        }
    };
    text.replace("$CELL", &llvm_type(element)).replace("$SYMBOL", symbol)
}
