//! `hop.dot`, which adds to each lane of a sum the products of the cells in two words, and its meaning
//! in plain ops.

use hopt_passes::ir::{self, Cell, Dot, Scalar};

use crate::mlir::{Builder, Op, OpExt, Type, Value, ValueLike, attribute, types};

pub const DOT: &str = "hop.dot";
const CELLS: &str = "cells";

pub fn build(at: Builder, dot: Dot, [a, b, sum]: [Value; 3]) -> Value {
    at.op(DOT, &[a, b, sum]).with(CELLS, attribute::string(&dot.to_string())).value(sum.r#type())
}

/// What the op computes, and its lanes. `None` if its attribute or its types make no sense.
pub fn read(op: Op) -> Option<(Dot, i64)> {
    let dot = Dot::named(&op.string(CELLS)?)?;
    let [words, sum] = [0, 2].map(|at| types::as_value_type(op.inputs()[at].r#type()));
    let lanes = sum.filter(|sum| sum.element == dot.result())?.lanes;
    (words == Some(ir::Type { element: Scalar::I32, lanes })).then_some((dot, lanes))
}

pub fn recast(at: Builder, value: Value, ty: Type) -> Value {
    if value.r#type() == ty { value } else { at.op("llvm.bitcast", &[value]).value(ty) }
}

/// The same as [`build`], for a target that has no such instruction.
pub fn spell_out(at: Builder, dot: Dot, [a, b, sum]: [Value; 3]) -> Value {
    let (words, result, bits) = (a.r#type(), sum.r#type(), 32 / dot.terms());
    let apply = |kind, word: Value, number: i64| {
        at.op(kind, &[word, at.constant(words, number as f64)]).value(words)
    };
    let factor = |cell: Cell, word: Value, place: i64| {
        let highest = apply("arith.shli", word, 32 - bits * (place + 1));
        match cell {
            Cell::BF16 => {
                at.op("arith.bitcast", &[apply("arith.andi", highest, -1 << 16)]).value(result)
            }
            _ if cell.is_unsigned() => apply("arith.shrui", highest, 32 - bits),
            _ => apply("arith.shrsi", highest, 32 - bits),
        }
    };
    let [times, plus] = if dot.result().is_float() {
        ["arith.mulf", "arith.addf"]
    } else {
        ["arith.muli", "arith.addi"]
    };
    (0..dot.terms()).fold(sum, |sum, place| {
        let product =
            at.op(times, &[factor(dot.0[0], a, place), factor(dot.0[1], b, place)]).value(result);
        at.op(plus, &[sum, product]).value(result)
    })
}
