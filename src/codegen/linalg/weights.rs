//! Lays out the constants of a run, while compiling, in the order that its kernels read them.

use hopt_passes::analysis::Layout;
use hopt_passes::schedule::{as_taken, packing_dag};
use hopt_passes::te::{self, Definition, Function, TensorId};

use super::Run;
use crate::codegen::expression::{self, Variant};
use crate::mlir::{Builder, OpExt, Type, Value, arguments, attribute, constants, dispatch, types};

impl Run {
    /// Lets a schedule pack its constant matrices. Only a reduction reads a cell often enough to gain.
    pub(super) fn with_weights(mut self) -> Run {
        if self.dag.tensors.iter().any(|tensor| tensor.reduction().is_some()) {
            for (id, memref) in self.dag.inputs().into_iter().zip(&self.inputs) {
                if self.dag[id].shape.len() > 1 && constants::cells(*memref).is_some() {
                    self.dag[id].definition = Definition::Constant;
                }
            }
        }
        self
    }

    /// Takes the inputs that some variant reads packed out of its calls. Returns them, with their memrefs.
    pub(super) fn take_weights(&mut self, variants: &[Variant]) -> Vec<(TensorId, Value)> {
        let mut weights = Vec::from_iter(self.dag.inputs().into_iter().zip(self.inputs.clone()));
        weights.retain(|(id, _)| variants.iter().any(|variant| layout(variant, *id).is_some()));
        let is_kept = |memref: &Value| weights.iter().all(|(_, weight)| weight != memref);
        self.inputs.retain(is_kept);
        self.contents.retain(|(memref, _)| is_kept(memref));
        weights
    }
}

fn layout(variant: &Variant, id: TensorId) -> Option<&Layout> {
    variant.lowered.packed.iter().find(|(packed, _)| *packed == id).map(|(_, layout)| layout)
}

/// Defines `name`, which takes what the function does but for `weights`. Returns its parameters.
pub fn define_all(
    at: Builder,
    name: &str,
    function: &Function,
    variants: &[Variant],
    weights: &[(TensorId, Value)],
) -> Vec<Type> {
    let names = Vec::from_iter((0..variants.len()).map(|number| format!("{name}_{number}")));
    let kernels = names.iter().zip(variants).map(|(name, variant)| {
        expression::define_kernel(at, name, &variant.function, &variant.lowered.kernel)
    });
    let (all, _) = types::of_function(Vec::from_iter(kernels)[0]);
    let weight = |id| weights.iter().find(|(weight, _)| *weight == id);
    let sizes = function.sizes().iter().map(|_| None);
    let slots = Vec::from_iter(sizes.chain(expression::operands(function).into_iter().map(weight)));
    let inputs =
        Vec::from_iter(all.iter().zip(&slots).filter(|(_, it)| it.is_none()).map(|it| *it.0));
    let entry = (at.function(name, &inputs).region(Some(&inputs)))
        .with("llvm.linkage", attribute::parse("#llvm.linkage<internal>"))
        .build(&[]);
    let (top, given) =
        (Builder::inside(entry, 0), arguments(entry.entry(0).expect("it has a body")));

    // Variants that agree on a layout share one copy.
    let mut copies: Vec<((TensorId, Option<&Layout>), Value)> = Vec::new();
    for (variant, &(id, memref)) in
        variants.iter().flat_map(|it| weights.iter().map(move |weight| (it, weight)))
    {
        let key = (id, layout(variant, id));
        if copies.iter().all(|(other, _)| *other != key) {
            let mut data = constants::cells(memref).expect("that made it a weight");
            if let Some(layout) = key.1 {
                let tensor = &function.typical()[id];
                let packed = te::evaluate(&packing_dag(tensor, layout), &[&data]).remove(0);
                data = as_taken(&variant.lowered.kernel, tensor, packed);
            }
            copies.push((key, constants::define(top, "hopt_weights", &data)));
        }
    }
    let bounds = expression::bounds(function, variants);
    dispatch::choose(top, &given[..function.sizes().len()], &bounds, |at, number| {
        let mut given = given.iter();
        let operand = |slot: &Option<&(TensorId, Value)>| match slot {
            None => given.next(),
            Some((id, _)) => {
                let key = (*id, layout(&variants[number], *id));
                copies.iter().find(|(other, _)| *other == key).map(|(_, copy)| copy)
            }
        };
        at.call(&names[number], &Vec::from_iter(slots.iter().filter_map(operand).copied()));
    });
    top.op("func.return", &[]).finish();
    inputs
}
