//! Keeps each function's type as an attribute, since lowering dissolves memrefs into their fields.

use crate::mlir::loops::KERNEL;
use crate::mlir::{Module, Op, OpExt, Type, attribute, raw, types};

const SIGNATURE: &str = "hopt.signature";

pub fn record(module: &Module) {
    for function in module.root().find_all("func.func") {
        let Some(ty) = function.get("function_type").filter(|_| function.entry(0).is_some()) else {
            continue;
        };
        if function.get(KERNEL).is_none()
            && function.entry(0).is_some_and(|body| !crate::mlir::arguments(body).is_empty())
        {
            raw::set(function, SIGNATURE, ty);
        }
    }
}

/// The inputs that a function had before it was lowered, if they were recorded.
pub fn signature(function: Op) -> Option<Vec<Type>> {
    types::as_function(attribute::as_type(function.get(SIGNATURE)?)?).map(|(inputs, _)| inputs)
}
