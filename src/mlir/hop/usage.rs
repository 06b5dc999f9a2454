//! Whether a function may write to one of its memrefs.

use super::MATMUL;
use crate::mlir::{Op, OpExt, Value, attribute, raw};

const READERS: [&str; 7] = [
    "memref.load",
    "memref.dim",
    "affine.load",
    "affine.vector_load",
    "vector.load",
    "vector.transfer_read",
    "func.return",
];

const VIEWS: [&str; 6] = [
    "memref.cast",
    "memref.transpose",
    "memref.subview",
    "memref.collapse_shape",
    "memref.expand_shape",
    "memref.reinterpret_cast",
];

/// How many of a linalg op's operands, from the first on, are its `ins`.
pub fn linalg_inputs(op: Op) -> Option<usize> {
    let counted = op.get("operandSegmentSizes").and_then(attribute::as_segments);
    match op.kind() {
        "linalg.transpose" | "linalg.broadcast" | "linalg.softmax" => Some(1),
        "linalg.map" => Some(op.inputs().len() - 1),
        "linalg.reduce" => Some(op.inputs().len() / 2),
        kind => counted.filter(|_| kind.starts_with("linalg."))?.first().copied(),
    }
}

/// It errs on the side of yes.
pub fn may_be_written(value: Value) -> bool {
    !raw::users(value).into_iter().all(|user| only_reads(user, value))
}

pub fn only_reads(user: Op, value: Value) -> bool {
    let read = match user.kind() {
        kind if READERS.contains(&kind) => return true,
        kind if VIEWS.contains(&kind) => return !user.outputs().into_iter().any(may_be_written),
        "bufferization.to_tensor" => return user.get("writable").is_none(),
        MATMUL => 2,
        "memref.copy" => 1,
        _ => linalg_inputs(user).unwrap_or(0),
    };
    !user.inputs()[read..].contains(&value)
}

/// Whether nothing can reach its memrefs by way of it, other than through the view that it is known to make.
pub fn keeps_no_view(op: Op) -> bool {
    match op.kind() {
        "func.return" => false,
        "memref.copy" | MATMUL => true,
        kind => READERS.contains(&kind) || VIEWS.contains(&kind) || linalg_inputs(op).is_some(),
    }
}

/// An op and, if it makes a view, all that use that view or a view of it.
pub fn through_views(op: Op) -> Vec<Op> {
    let views = op.outputs().into_iter().filter(|_| VIEWS.contains(&op.kind()));
    views.flat_map(raw::users).flat_map(through_views).chain([op]).collect()
}

/// Whether the function asks for a result to be left in the memory of this tensor.
pub fn is_destination(tensor: Value) -> bool {
    raw::users(tensor).into_iter().any(|user| match user.kind() {
        "bufferization.materialize_in_destination" => user.inputs()[1] == tensor,
        "tensor.extract_slice"
        | "tensor.cast"
        | "tensor.expand_shape"
        | "tensor.collapse_shape" => is_destination(user.outputs()[0]),
        _ => false,
    })
}
