//! A library of one tensor expression.

use anyhow::Result;
use hopt_passes::ir::Kernel;
use hopt_passes::schedule::{Schedule, Target, packing_dag};
use hopt_passes::te::{Dag, Definition};

use super::Code;
use super::exports::{c_element, receive};
use super::interface::{self, Function, Interface, Parameter};
use crate::codegen::{Options, expression};
use crate::mlir::{Builder, Module, types};

/// The function takes a pointer to each input, and then to each output.
fn export(
    module: &Module,
    symbol: String,
    summary: Vec<String>,
    dag: &Dag,
    kernel: &Kernel,
) -> Function {
    let (inner, definition, types) = (
        format!("hopt.kernel.{symbol}"),
        format!("hopt.export.{symbol}"),
        expression::parameter_types(kernel),
    );
    expression::define(Builder::inside(module.root(), 0), &inner, kernel);
    let (at, pointers) =
        expression::public_function(module, &definition, &vec![types::pointer(); types.len()]);
    let mut pointers = pointers.into_iter();
    at.call(
        &inner,
        &types.into_iter().map(|ty| receive(at, ty, &mut pointers)).collect::<Vec<_>>(),
    );
    at.op("func.return", &[]).finish();
    let parameter = |id| {
        let tensor: &hopt_passes::te::Tensor = &dag[id];
        let packed = if tensor.definition == Definition::Constant {
            ", as its packing function gives it"
        } else {
            ""
        };
        let remark = format!("{}{:?}{packed}", tensor.element, tensor.shape);
        Parameter::pointer(
            c_element(tensor.element.name()).expect("C has every type"),
            tensor.is_output,
            &tensor.name,
            remark,
        )
    };
    let parameters = dag.inputs().into_iter().chain(dag.outputs()).map(parameter).collect();
    Function { definition, symbol, summary, prototype: Some(("void", parameters)) }
}

/// Each constant gets a function that packs it, whatever the schedule, so that callers need not know that.
pub fn compile(dag: &Dag, name: &str, options: &Options) -> Result<Code> {
    let (module, symbol, mut interface) =
        (expression::empty_module(), interface::symbol(name), Interface::default());
    let machine = options.machine(&module)?;
    let lowered = expression::choose(dag, &machine, options)?;
    let formulas =
        dag.to_string().lines().filter(|line| line.contains(" = ")).map(String::from).collect();
    interface.functions.push(export(&module, symbol.clone(), formulas, dag, &lowered.kernel));
    for id in dag.ids().filter(|id| dag[*id].definition == Definition::Constant) {
        let (tensor, plain) =
            (&dag[id], hopt_passes::analysis::Layout::row_major(dag[id].shape.len()));
        let layout = lowered
            .packed
            .iter()
            .find(|(packed, _)| *packed == id)
            .map_or(&plain, |(_, layout)| layout);
        let (packer, mut own) = (
            packing_dag(tensor, layout),
            format!("{symbol}_pack_{}", interface::identifier(&tensor.name)),
        );
        while interface.functions.iter().any(|other| other.symbol == own) {
            own.push('_');
        }
        let kernel =
            expression::lower(&packer, &Schedule::default(), &Target::new(machine, 1))?.kernel;
        let size = format!("{}_CELLS", own.to_uppercase());
        interface.sizes.push((size.clone(), packer.tensors[1].cells()));
        let mut function = export(
            &module,
            own,
            vec![format!("Packs {} for {symbol}.", tensor.name)],
            &packer,
            &kernel,
        );
        function
            .prototype
            .iter_mut()
            .for_each(|(_, parameters)| parameters[1].remark = Some(format!("{size} cells")));
        interface.functions.push(function);
    }
    Code::lowering(module, interface, options)
}
