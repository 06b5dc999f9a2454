//! One kernel as LLVM IR of its own.

use anyhow::Result;
use hopt_graph::Kind;
use hopt_passes::ir::{Kernel, Param};

use super::entry;
use super::signature::{Access, Array, Parameter, Returns, Role, Signature};
use crate::codegen::Options;
use crate::codegen::expression::{define, empty_module};
use crate::codegen::llvm::{self, Unit, glue};
use crate::codegen::pipeline::{self, Own, Step};
use crate::mlir::Builder;

/// Optimized LLVM IR in which `symbol` takes a word for each of the kernel's static buffers.
pub fn unit(kernel: &Kernel, symbol: &str, options: &Options) -> Result<Unit> {
    const ENTRY: &str = "hopt.operator";
    let parameter = |param: &Param| {
        let Param::Buffer(id) = param else { return None };
        let buffer = kernel.buffer(*id);
        let array =
            Array::dense(Kind::Plain(buffer.element), &buffer.static_shape()?, Access::Update);
        Some(Parameter::new(&buffer.name, Role::Array(array)))
    };
    let parameters = kernel.params.iter().map(parameter).collect::<Option<_>>();
    let signature =
        Signature { parameters: parameters.expect("all is static"), returns: Returns::Nothing };
    let mut module = empty_module();
    let callee = define(Builder::inside(module.root(), 0), "hopt_operator", kernel, &[]);
    entry::define(&module, ENTRY, &signature, |entry| entry.forward(callee));
    pipeline::run(&mut module, &Step::Own(Own::Lower), options)?;
    let unit = Unit::translate(&module, &llvm::Options::new(options.cpu_or_host()))?;
    glue::add_entries(&unit, &[ENTRY], &[symbol], None)?;
    unit.optimize()?;
    Ok(unit)
}
