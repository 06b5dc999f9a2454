//! One kernel as LLVM IR of its own.

use anyhow::Result;
use hopt_passes::ir::{Kernel, Param};
use hopt_passes::machine::Machine;
use hopt_passes::product::Extent;

use super::entry::{self, Entry};
use super::signature::{Parameter, Returns, Role, Signature, Size};
use crate::codegen::Options;
use crate::codegen::expression::{define, empty_module};
use crate::codegen::llvm::{self, Unit, glue};
use crate::codegen::pipeline::{self, Own, Step};
use crate::mlir::{Builder, Op, OpExt, dispatch, types};

/// Calls a kernel on as many of the entry's parameters as it takes.
fn forward(entry: &Entry<'_>, kernel: &Kernel, callee: Op) {
    let operand = |((param, value), ty): ((&Param, &_), _)| match param {
        Param::Buffer(id) => {
            let size = |axis: usize| entry.evaluate(&kernel.buffer(*id).shape[axis]);
            entry::view(entry.at, *value, ty, size, |_| unreachable!("it is dense"))
        }
        _ => *value,
    };
    let operands = kernel.params.iter().zip(&entry.values).zip(types::of_function(callee).0);
    entry.at.call(
        &callee.string("sym_name").expect("it has a name"),
        &Vec::from_iter(operands.map(operand)),
    );
}

/// Optimized LLVM IR in which `symbol` takes a word for each size and each dense buffer. It calls the
/// first of the `variants` whose upper `bounds` admit those sizes.
pub fn unit(
    variants: &[Kernel],
    bounds: &[Vec<Extent>],
    symbol: &str,
    options: &Options,
) -> Result<Unit> {
    const ENTRY: &str = "hopt.operator";
    let parameter = |param: &Param| match param {
        Param::Buffer(_) => Parameter::pointer("buffer", "void", true),
        _ => Parameter::new("size", Role::Size(Size::ANY)),
    };
    let longest = variants.iter().map(|kernel| &kernel.params).max_by_key(|params| params.len());
    let parameters = longest.into_iter().flatten().map(parameter).collect();
    let signature = Signature { parameters, returns: Returns::Nothing };
    let mut module = empty_module();
    let callee = |(number, kernel)| {
        define(Builder::inside(module.root(), 0), &format!("hopt_operator_{number}"), kernel, &[])
    };
    let callees = Vec::from_iter(variants.iter().enumerate().map(callee));
    entry::define(&module, ENTRY, &signature, |entry| {
        let sizes = entry.values[..signature.sizes().count()].to_vec();
        dispatch::choose(entry.at, &sizes, bounds, |at, number| {
            entry.at = at;
            forward(entry, &variants[number], callees[number]);
        });
    });
    pipeline::run(&mut module, &Step::Own(Own::Lower), options)?;
    let unit = Unit::translate(&module, &llvm::Options::new(options.cpu_or_host()))?;
    glue::add_entries(&unit, &[ENTRY], &[symbol], None)?;
    unit.optimize()?;
    Ok(unit)
}

/// LLVM IR from its text, not yet optimized.
pub fn unit_of_text(text: &str, machine: Machine) -> Result<Unit> {
    let unit = Unit::translate(&empty_module(), &llvm::Options::new(machine))?;
    unit.absorb(text.as_bytes()).map(|()| unit)
}
