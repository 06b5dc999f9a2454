//! Tensor expressions on MLIR's side: which schedule each gets, and the function that it becomes.

mod choose;
#[allow(unsafe_code)]
mod compiled;
pub mod function;
pub mod linalg;
mod linalg_body;

use anyhow::Result;
use hopt_passes::ir::{Kernel, Param};
use hopt_passes::te::{Dag, TextError};

use crate::diagnostic::{self, Failed, Position};
use crate::jit::{self, Unit};
use crate::kernel;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Module, Op, OpExt, Type, Value, arguments, attribute};
use crate::pipeline::{self, Options, Own, Step};
use crate::source::Source;

pub use choose::{Given, Printing, by_default, choose, choose_for, lower, tuned, tuned_for};
pub use compiled::{Bound, Compiled, random_inputs};

pub fn report(source: &Source, error: TextError) -> Failed {
    let TextError { line, column, message } = error;
    diagnostic::error(Some(Position { file: source.name.clone(), line, column }), message)
}

pub fn parse(source: &Source) -> Result<Dag, Failed> {
    source.text.parse().map_err(|error| report(source, error))
}

pub fn empty_module() -> Module {
    Module::parse("").expect("nothing parses")
}

/// The types of the parameters of a kernel that takes only static row-major buffers.
pub fn parameter_types(kernel: &Kernel) -> Vec<Type> {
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
    let function = kernel::declare(at, name, &parameter_types(kernel), kernel);
    kernel::emit(function, kernel);
    function
}

/// Adds a public function with a body, and returns where that goes and its arguments.
pub fn public_function(module: &Module, name: &str, inputs: &[Type]) -> (Builder, Vec<Value>) {
    let function = (Builder::inside(module.root(), 0).op("func.func", &[]))
        .with("sym_name", attribute::string(name))
        .with("function_type", attribute::of_type(types::function(inputs, &[])))
        .region(Some(inputs))
        .build(&[]);
    (Builder::inside(function, 0), arguments(function.entry(0).expect("it has a body")))
}

/// Optimized LLVM IR in which `symbol` takes an array of pointers to the kernel's buffers.
pub fn unit(kernel: &Kernel, symbol: &str, options: &Options) -> Result<Unit> {
    let mut module = empty_module();
    define(Builder::inside(module.root(), 0), "hopt_operator", kernel);
    let (at, array) = public_function(&module, symbol, &[types::pointer()]);
    let buffer = |(slot, ty): (usize, Type)| {
        let slot = (at.op("llvm.getelementptr", &array))
            .with("rawConstantIndices", attribute::segments(&[slot]))
            .with("elem_type", attribute::of_type(types::pointer()))
            .value(types::pointer());
        let pointer = at.op("llvm.load", &[slot]).value(types::pointer());
        crate::build::exports::receive(at, ty, &mut std::iter::once(pointer))
    };
    at.call(
        "hopt_operator",
        &parameter_types(kernel).into_iter().enumerate().map(buffer).collect::<Vec<_>>(),
    );
    at.op("func.return", &[]).finish();
    diagnostic::capture(|| pipeline::run(&mut module, &Step::Own(Own::Lower), options))?;
    let unit = Unit::translate(&module, &jit::Options::new(options.cpu_or_host()))?;
    unit.optimize()?;
    Ok(unit)
}
