//! Keeps the lanes that a mask turns off from raising floating-point flags.
//!
//! A masked load leaves zeros there, and the vector arithmetic after it runs on all lanes. Zero
//! times an infinity would raise the invalid flag, or trap, though no cell of the result is NaN.

use std::collections::HashSet;

use hopt_passes::ir::{Scalar, Type};
use hopt_passes::machine::{Isa, Vectors};

use crate::mlir::{
    Builder, Op, OpExt, OperationLike, TypeLike, Value, ValueLike, arguments, attribute,
    definition, raw, types,
};

/// These raise nothing, whatever the lanes hold.
const MOVES: [&str; 4] = ["vector.shuffle", "arith.select", "arith.negf", "math.absf"];

/// These pass a quiet NaN on, and raise nothing for it. Comparisons and casts to integers do.
const QUIET: [&str; 8] = [
    "vector.fma",
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "arith.divf",
    "arith.extf",
    "arith.truncf",
    "math.sqrt",
];

fn vector_type(value: Value) -> Option<Type> {
    types::as_value_type(value.r#type()).filter(|ty| ty.is_vector())
}

fn is_mask(value: Value) -> bool {
    definition(value).is_some_and(|op| op.is("vector.create_mask") || op.is("vector.constant_mask"))
}

pub fn fill(kernel: Op, isa: Isa) {
    let is_load = |op: &Op| op.is("vector.maskedload") || op.is("vector.transfer_read");
    for load in kernel.descendants().into_iter().filter(is_load) {
        let Some(mask) = load.inputs().into_iter().find(|input| is_mask(*input)) else { continue };
        // Other types raise nothing until they become wide floats.
        let (mut pending, mut seen) = (vec![load], HashSet::new());
        while let Some(op) = pending.pop() {
            for value in op.outputs().into_iter().filter(|value| seen.insert(raw::identity(*value)))
            {
                match vector_type(value).map(|ty| ty.element) {
                    Some(Scalar::F32 | Scalar::F64) => fill_value(value, op, mask, isa),
                    Some(_) => pending.extend(raw::users(value).into_iter().filter(keeps_lanes)),
                    None => {}
                }
            }
        }
    }
}

fn keeps_lanes(op: &Op) -> bool {
    op.kind().starts_with("arith.")
}

/// NaN is the cheapest filling. Where that would not do, the idle lanes repeat the first one's work.
fn fill_value(value: Value, definition: Op, mask: Value, isa: Isa) {
    let (ty, users, arithmetic) = (value.r#type(), raw::users(value), float_arithmetic_on(value));
    let Some(Type { element, lanes }) = vector_type(value).filter(|_| !arithmetic.is_empty())
    else {
        return;
    };
    let at = Builder::before(definition.next_in_block().expect("a terminator follows it"));
    // LLVM ignores the flags, and without a fence would drop what no store depends on.
    let fenced = |active: Value, idle: Value| {
        (at.op("llvm.call_intrinsic", &[at.op("arith.select", &[mask, active, idle]).value(ty)]))
            .with("intrin", attribute::string("llvm.arithmetic.fence"))
            .segments(&[1, 0])
            .with("op_bundle_sizes", attribute::segments(&[]))
            .value(ty)
    };
    let all_ones = || at.constant(ty, f64::from_bits(u64::MAX));
    let filled = if !arithmetic.iter().all(|kind| QUIET.contains(kind)) {
        let first = attribute::integers(&vec![0; lanes as usize]);
        fenced(value, at.op("vector.shuffle", &[value, value]).with("mask", first).value(ty))
    } else if isa.vectors == Vectors::Avx2 {
        // Only here can a masked load not merge. A blend would take an FMA's port, and an OR need not.
        let words = types::vector(lanes, types::integer(8 * element.bytes() as u32));
        let both = [value, fenced(at.constant(ty, 0.0), all_ones())]
            .map(|each| at.op("arith.bitcast", &[each]).value(words));
        at.op("arith.bitcast", &[at.op("arith.ori", &both).value(words)]).value(ty)
    } else {
        fenced(value, all_ones())
    };
    for user in users {
        let swap = |input| if input == value { filled } else { input };
        raw::set_operands(user, &Vec::from_iter(user.inputs().into_iter().map(swap)));
    }
}

/// The kinds of op that compute on floats in the lanes that come from `source`.
fn float_arithmetic_on(source: Value) -> HashSet<&'static str> {
    let (mut kinds, mut seen, mut pending) = (HashSet::new(), HashSet::new(), vec![source]);
    while let Some(value) = pending.pop() {
        if vector_type(value).is_none() || !seen.insert(raw::identity(value)) {
            continue;
        }
        for user in raw::users(value) {
            let inputs = user.inputs();
            if user.kind().ends_with(".for") || user.kind().ends_with(".yield") {
                let owner =
                    if user.entry(0).is_some() { Some(user) } else { user.parent_operation() };
                pending.extend(owner.into_iter().flat_map(|owner| carried(owner, &inputs, value)));
            } else if !(user.is("arith.select") && is_mask(inputs[0])) {
                let outputs = user.outputs();
                let is_float =
                    |each: &Value| vector_type(*each).is_some_and(|ty| ty.element.is_float());
                let computes = outputs.iter().any(|output| output.r#type().is_vector());
                if computes
                    && !MOVES.contains(&user.kind())
                    && inputs.iter().chain(&outputs).any(is_float)
                {
                    kinds.insert(user.kind());
                }
                pending.extend(outputs);
            }
        }
    }
    kinds
}

/// The names that a loop gives to `value`, which is among the `handed` that start it or go round it.
fn carried(owner: Op, handed: &[Value], value: Value) -> Vec<Value> {
    let names = [owner.outputs(), owner.entry(0).map(arguments).unwrap_or_default()];
    let pairs = names.iter().flat_map(|names| names.iter().rev().zip(handed.iter().rev()));
    pairs.filter(|(_, given)| **given == value).map(|(name, _)| *name).collect()
}
