//! Gives each reduction into `f16` or `bf16` a buffer of `f32`, and rounds once at the end.
//!
//! Read literally, such an op rounds after every term, and a sum of ones in `bf16` stops at 256.
//! The frameworks that emit it sum in `f32`, and so do `hop.matmul` and expressions.

use hopt_passes::ir::Scalar;

use crate::mlir::hop::usage;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    BlockLike, Builder, Module, Op, OpExt, OperationLike, Value, ValueLike, arguments, definition,
    raw,
};

const COMBINERS: [&str; 6] = [
    "arith.addf",
    "arith.mulf",
    "arith.maximumf",
    "arith.minimumf",
    "arith.maxnumf",
    "arith.minnumf",
];

/// Widens those that are `wanted`.
pub fn run(module: &Module, wanted: fn(Op) -> bool) {
    let all = module.root().descendants().into_iter();
    for op in Vec::from_iter(all.filter(|op| usage::linalg_inputs(*op).is_some() && wanted(*op))) {
        widen(op);
    }
}

/// A named op that reads its output is always a reduction.
fn has_reduction(op: Op) -> bool {
    let kinds = op.get("iterator_types").map(raw::attribute_text);
    !op.is("linalg.map") && kinds.is_none_or(|kinds| kinds.contains("reduction"))
}

fn widen(op: Op) -> Option<()> {
    let (mut operands, body) = (op.inputs(), op.entry(0).filter(|_| has_reduction(op))?);
    let (inputs, outputs) = operands.split_at(usage::linalg_inputs(op)?);
    let [output] = *outputs else { return None };
    let memref = MemRef::of(output.r#type()).filter(|_| !inputs.contains(&output))?;
    types::as_scalar(memref.element).filter(|it| matches!(it, Scalar::F16 | Scalar::BF16))?;
    let (so_far, end) = (arguments(body).pop()?, body.terminator()?);
    let [combine] = raw::users(so_far)[..] else { return None };
    (COMBINERS.contains(&combine.kind()) && raw::users(combine.outputs()[0]) == [end])
        .then_some(())?;
    let last = op.block()?.terminator()?;

    let wide = types::scalar(Scalar::F32);
    let extend = |user: Op| {
        let each = |value: Value| match value.r#type() == wide {
            true => value,
            false => Builder::before(user).op("arith.extf", &[value]).value(wide),
        };
        raw::set_operands(user, &Vec::from_iter(user.inputs().into_iter().map(each)));
        raw::set_type(user.outputs()[0], wide);
    };
    let is_own_product = |term: &Op| {
        term.is("arith.mulf")
            && term.block() == Some(body)
            && raw::users(term.outputs()[0]) == [combine]
    };
    let product = combine.inputs().into_iter().filter_map(definition).find(is_own_product);
    raw::set_type(so_far, wide);
    product.into_iter().chain([combine]).for_each(extend);

    // Asking a temporary for its sizes would keep it from being fused away.
    let at = Builder::before(op);
    let open = (0..memref.sizes.len()).filter(|axis| memref.sizes[*axis].is_none());
    let sizes = match definition(output).filter(|it| it.is("memref.alloc")) {
        Some(allocation) => allocation.inputs()[..open.count()].to_vec(),
        None => open.map(|axis| at.dim(output, axis)).collect(),
    };
    let sums = (at.op("memref.alloc", &sizes).segments(&[sizes.len(), 0]))
        .value(MemRef::dense(wide, &memref.sizes));
    convert(at, "arith.extf", output, sums);
    *operands.last_mut()? = sums;
    raw::set_operands(op, &operands);
    convert(Builder::before(op.next_in_block()?), "arith.truncf", sums, output);
    Builder::before(last).op("memref.dealloc", &[sums]).finish();
    Some(())
}

fn convert(at: Builder, kind: &str, from: Value, to: Value) {
    let cells = [from, to].map(|it| raw::shape(it.r#type()).expect("it is a memref").0);
    let copy = at.op("linalg.copy", &[from, to]).segments(&[1, 1]).region(Some(&cells)).build(&[]);
    let (inside, cell) =
        (Builder::inside(copy, 0), arguments(copy.entry(0).expect("it has a body"))[0]);
    inside.op("linalg.yield", &[inside.op(kind, &[cell]).value(cells[1])]).finish();
}
