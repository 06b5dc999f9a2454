//! Tensor expressions on MLIR's side: which schedule each gets, and the function that it becomes.

mod choose;

use hopt_passes::ir::{Kernel, Param};
use hopt_passes::te::Dag;

use crate::diagnostic::Failed;
use crate::mlir::source::Source;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Module, Op, Type, loops};

pub use choose::{by_default, choose, choose_for, lower, tuned, tuned_for};

pub fn parse(source: &Source) -> Result<Dag, Failed> {
    source.text.parse().map_err(|error| source.error(error))
}

pub fn empty_module() -> Module {
    Module::parse("").expect("nothing parses")
}

/// The types of the parameters of a kernel that takes only static row-major buffers.
fn parameter_types(kernel: &Kernel) -> Vec<Type> {
    let ty = |param: &Param| {
        let Param::Buffer(id) = param else { return None };
        let buffer = kernel.buffer(*id);
        Some(MemRef::dense(
            types::scalar(buffer.element),
            &Vec::from_iter(buffer.shape.iter().map(|size| size.as_constant())),
        ))
    };
    kernel.params.iter().filter_map(ty).collect()
}

pub fn define(at: Builder, name: &str, kernel: &Kernel) -> Op {
    let function = loops::declare(at, name, &parameter_types(kernel), kernel);
    loops::emit(function, kernel);
    function
}
