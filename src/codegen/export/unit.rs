//! One kernel as LLVM IR of its own.

use anyhow::Result;
use hopt_passes::ir::Kernel;

use super::exports::receive;
use crate::codegen::Options;
use crate::codegen::expression::{define, empty_module, parameter_types, public_function};
use crate::codegen::llvm::{self, Unit};
use crate::codegen::pipeline::{self, Own, Step};
use crate::mlir::{Builder, Type, attribute, types};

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
        receive(at, ty, &mut std::iter::once(pointer))
    };
    at.call(
        "hopt_operator",
        &parameter_types(kernel).into_iter().enumerate().map(buffer).collect::<Vec<_>>(),
    );
    at.op("func.return", &[]).finish();
    pipeline::run(&mut module, &Step::Own(Own::Lower), options)?;
    let unit = Unit::translate(&module, &llvm::Options::new(options.cpu_or_host()))?;
    unit.optimize()?;
    Ok(unit)
}
