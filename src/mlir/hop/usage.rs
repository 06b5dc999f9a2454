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
    raw::users(value).into_iter().any(|user| {
        let only_read = match user.kind() {
            kind if READERS.contains(&kind) => return false,
            kind if VIEWS.contains(&kind) => return user.outputs().into_iter().any(may_be_written),
            MATMUL => 2,
            "memref.copy" => 1,
            _ => linalg_inputs(user).unwrap_or(0),
        };
        user.inputs()[only_read..].contains(&value)
    })
}
