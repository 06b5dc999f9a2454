//! Makes a lowered kernel handle 16-bit floats as integers, where the CPU has no instructions for
//! them. LLVM would call routines for them that are slow, and that libc does not have.

use hopt_passes::ir::Scalar;

use crate::mlir::types::with_element;
use crate::mlir::{Builder, Op, OpExt, Value, ValueLike};
use crate::mlir::{arguments, attribute, raw, types};

/// The ops that pass a value on, whatever its bits mean.
const MOVES: [&str; 13] = [
    "llvm.bitcast",
    "llvm.load",
    "llvm.store",
    "llvm.intr.masked.load",
    "llvm.intr.masked.store",
    "llvm.insertelement",
    "llvm.extractelement",
    "llvm.shufflevector",
    "llvm.select",
    "llvm.br",
    "llvm.cond_br",
    "llvm.mlir.poison",
    "llvm.mlir.undef",
];

/// Does nothing to a function that computes on them in any other way than widening to f32.
pub fn treat_as_integers(function: Op, narrow: Scalar) {
    retype(function, narrow, false);
}

/// The same for a target that lacks the type, where not even a move or an address may name it.
pub fn remove_type(function: Op, narrow: Scalar) {
    retype(function, narrow, true);
    for op in function.descendants() {
        let Some(ty) = op.get("elem_type").and_then(attribute::as_type) else { continue };
        let text = format!(" {}", raw::type_text(ty)).replace(&format!(" {narrow}"), " i16");
        raw::set(op, "elem_type", attribute::of_type(types::parse(text.trim_start())));
    }
}

fn retype(function: Op, narrow: Scalar, even_if_only_moved: bool) {
    let has = |value: &Value, element| {
        value.r#type() == with_element(value.r#type(), types::scalar(element))
    };
    let all = function.descendants();
    let involved = all
        .iter()
        .filter(|op| op.inputs().iter().chain(&op.outputs()).any(|value| has(value, narrow)));
    let others: Vec<Op> = involved.copied().filter(|op| !MOVES.contains(&op.kind())).collect();
    let is_widening = |op: &Op| op.is("llvm.fpext") && has(&op.outputs()[0], Scalar::F32);
    let is_zero = |op: &Op| {
        op.is("llvm.mlir.constant") && op.get("value").and_then(attribute::as_number) == Some(0.0)
    };
    let is_idle = others.is_empty() && !even_if_only_moved;
    if is_idle || !others.iter().all(|op| is_widening(op) || is_zero(op)) {
        return;
    }

    for op in &all {
        for value in
            op.blocks().flat_map(arguments).chain(op.outputs()).filter(|value| has(value, narrow))
        {
            raw::set_type(value, with_element(value.r#type(), types::integer(16)));
        }
    }
    for op in others {
        let result = op.outputs()[0];
        if op.is("llvm.fpext") {
            raw::replace_uses(result, widen(Builder::before(op), op.inputs()[0], narrow));
            raw::erase(op);
        } else {
            raw::set(op, "value", attribute::number(result.r#type(), 0.0));
        }
    }
}

fn widen(at: Builder, bits: Value, narrow: Scalar) -> Value {
    let [word, float, flag] = [types::integer(32), types::scalar(Scalar::F32), types::integer(1)]
        .map(|element| with_element(bits.r#type(), element));
    let constant = |ty, value: f64| {
        at.op("llvm.mlir.constant", &[]).with("value", attribute::number(ty, value)).value(ty)
    };
    let apply = |kind, value, operand: i32| {
        at.op(kind, &[value, constant(word, operand.into())]).value(word)
    };
    let cast = |value, ty| at.op("llvm.bitcast", &[value]).value(ty);
    let high = apply("llvm.shl", at.op("llvm.zext", &[bits]).value(word), 16);
    if narrow == Scalar::BF16 {
        return cast(high, float);
    }
    // With the fields in f32's places, a sum corrects the exponent's bias. A subnormal is a multiple
    // of 2^-24. No f32 on the way is subnormal, which would be slow, or else be flushed.
    let fields = apply("llvm.lshr", apply("llvm.and", high, i32::MAX), 3);
    let multiple = at.op("llvm.sitofp", &[fields]).value(float);
    let subnormal =
        at.op("llvm.fmul", &[multiple, constant(float, 2.0_f64.powi(-24 - 13))]).value(float);
    let below = |limit: i32, then, otherwise| {
        const SIGNED_LESS: i64 = 2;
        let is_below = (at.op("llvm.icmp", &[fields, constant(word, limit.into())]))
            .with("predicate", attribute::integer(SIGNED_LESS))
            .value(flag);
        at.op("llvm.select", &[is_below, then, otherwise]).value(word)
    };
    let finite = below(1 << 23, cast(subnormal, word), apply("llvm.add", fields, 112 << 23));
    let unsigned = below(0x1f << 23, finite, apply("llvm.or", fields, 0xff << 23));
    cast(at.op("llvm.or", &[unsigned, apply("llvm.and", high, i32::MIN)]).value(word), float)
}
