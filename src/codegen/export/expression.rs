//! Exports one tensor expression, and the functions that pack its constants.

use anyhow::Result;
use hopt_graph::plan::Port;
use hopt_passes::analysis::Layout;
use hopt_passes::ir::Kernel;
use hopt_passes::schedule::{Lowered, Schedule, Target, packing_dag};
use hopt_passes::te::{Dag, Definition};

use super::interface::{self, Function, Interface};
use super::signature::{Parameter, Returns, Role, Signature};
use super::{Caller, Exported};
use crate::codegen::{Options, expression};
use crate::mlir::{Builder, Module};

/// Each input, and then each output.
pub fn signature(dag: &Dag, returns: Returns) -> Signature {
    let parameter =
        |port: &Port| Parameter::of_port(port).saying(format!("{}{:?}", port.kind, port.shape));
    Signature { parameters: Port::all_of(dag).iter().map(parameter).collect(), returns }
}

fn define(module: &Module, function: &Function, kernel: &Kernel) {
    let name = format!("hopt.kernel.{}", function.symbol);
    let callee = expression::define(Builder::inside(module.root(), 0), &name, kernel);
    function.define(module, |entry| entry.forward(callee));
}

/// In a library each constant gets a function that packs it, whatever the schedule, so that callers
/// need not know that.
pub fn export(
    dag: &Dag,
    lowered: &Lowered,
    symbol: &str,
    caller: Caller,
    options: &Options,
) -> Result<Exported> {
    let (module, mut interface) = (expression::empty_module(), Interface::default());
    let mut own = signature(dag, caller.returns());
    for (number, id) in dag.inputs().into_iter().enumerate() {
        let (tensor, plain) = (&dag[id], Layout::row_major(dag[id].shape.len()));
        let layout = lowered.packed.iter().find(|(packed, _)| *packed == id).map(|(_, it)| it);
        let is_constant = tensor.definition == Definition::Constant;
        let Some(layout) = layout.or((is_constant && caller == Caller::Library).then_some(&plain))
        else {
            continue;
        };
        let packing = packing_dag(tensor, layout);
        let mut name = format!("{symbol}_pack_{}", interface::identifier(&tensor.name));
        while interface.functions.iter().any(|other| other.symbol == name) {
            name.push('_');
        }
        let cells = format!("{}_CELLS", name.to_uppercase());
        let mut signature = signature(&packing, caller.returns());
        signature.parameters[1].remark = Some(format!("{cells} cells"));
        let packer =
            Function::new(name, vec![format!("Packs {} for {symbol}.", tensor.name)], signature);
        let target = Target::new(options.cpu_or_host(), 1);
        define(
            &module,
            &packer,
            &expression::lower(&packing, &Schedule::default(), &target)?.kernel,
        );
        interface.sizes.push((cells, packing.tensors[1].cells()));
        interface.functions.push(packer);

        let parameter = &mut own.parameters[number];
        parameter.remark.iter_mut().for_each(|it| *it += ", as its packing function gives it");
        if let Role::Array(array) = &mut parameter.role {
            array.packer = Some(interface.functions.len());
        }
    }
    let formulas =
        dag.to_string().lines().filter(|line| line.contains(" = ")).map(String::from).collect();
    let function = Function::new(symbol.into(), formulas, own);
    define(&module, &function, &lowered.kernel);
    interface.functions.insert(0, function);
    Ok(Exported { module, interface })
}
