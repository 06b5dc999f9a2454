//! Keeps kernels right on views that run backward.
//!
//! Upstream lowers `memref.load` to address arithmetic that is marked as never wrapping when read
//! as unsigned. With a negative stride that is false, and LLVM miscompiles the loop.

use crate::mlir::types::MemRef;
use crate::mlir::{Builder, Op, OpExt, OperationLike, ValueLike, arguments, raw};

/// Whether a function that is not lowered yet takes a view that may run backward.
pub fn may_occur_in(function: Op) -> bool {
    let parameters = function.entry(0).into_iter().flat_map(arguments);
    let mut strides =
        parameters.filter_map(|value| MemRef::of(value.r#type())).flat_map(|memref| memref.strides);
    strides.any(|stride| stride.is_none_or(|stride| stride < 0))
}

/// The C API cannot reach the marks, so each op that may have one is built again without.
pub fn allow_in(function: Op) {
    let is_marked = |op: &Op| ["llvm.getelementptr", "llvm.add", "llvm.mul"].contains(&op.kind());
    for op in function.descendants().into_iter().filter(is_marked) {
        let draft = Builder::before(op).op(op.kind(), &op.inputs());
        let draft = op
            .attributes()
            .fold(draft, |draft, (name, value)| draft.with(raw::identifier_text(name), value));
        let result = op.outputs()[0];
        raw::replace_uses(result, draft.value(result.r#type()));
        raw::erase(op);
    }
}
