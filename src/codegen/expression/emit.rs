//! The MLIR functions for the kernels of an expression.

use hopt_passes::ir::{Affine, Kernel, Param};
use hopt_passes::product::Extent;
use hopt_passes::te::{Function, Strides, TensorId};

use super::Variant;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Module, Op, Type, dispatch, loops};

pub fn empty_module() -> Module {
    Module::parse("").expect("nothing parses")
}

/// What a kernel takes after its sizes: the inputs, and then the outputs.
pub fn operands(function: &Function) -> Vec<TensorId> {
    [function.typical().inputs(), function.typical().outputs()].concat()
}

/// For how many of a tensor's first axes a call gives the stride.
pub fn open_strides(function: &Function, id: TensorId) -> usize {
    let rank = function.typical()[id].shape.len();
    match function.strides(id) {
        Strides::Dense => 0,
        Strides::Outer => rank.saturating_sub(1),
        _ => rank,
    }
}

fn parameter_type(kernel: &Kernel, param: Param, open_strides: usize) -> Type {
    let buffer = match param {
        Param::Index(_) => return types::index(),
        Param::Scalar(value) => return types::of(value.ty),
        Param::Buffer(id) => kernel.buffer(id),
    };
    let element = types::scalar(buffer.element);
    let sizes = Vec::from_iter(buffer.shape.iter().map(Affine::as_constant));
    if open_strides == 0 {
        return MemRef::dense(element, &sizes);
    }
    let strides = (0..sizes.len()).map(|axis| (axis >= open_strides).then_some(1)).collect();
    MemRef { element, sizes, strides, offset: Some(0), space: None }.build()
}

/// `open` has [`open_strides`] for the first of its parameters. The others are dense.
pub fn define(at: Builder, name: &str, kernel: &Kernel, open: &[usize]) -> Op {
    let params = kernel.params.iter().zip(open.iter().chain(std::iter::repeat(&0)));
    let inputs = Vec::from_iter(params.map(|(param, open)| parameter_type(kernel, *param, *open)));
    let function = loops::declare(at, name, &inputs, kernel);
    loops::emit(function, kernel);
    function
}

pub fn define_kernel(at: Builder, name: &str, function: &Function, kernel: &Kernel) -> Op {
    let strides = operands(function).into_iter().map(|id| open_strides(function, id));
    let open = Vec::from_iter(function.sizes().iter().map(|_| 0).chain(strides));
    define(at, name, kernel, &open)
}

/// The bounds of each variant that are narrower than the function's.
pub fn bounds(function: &Function, variants: &[Variant]) -> Vec<Vec<Extent>> {
    let narrower = |variant: &Variant| {
        let pairs = variant.function.sizes().iter().zip(function.sizes());
        pairs.map(|(own, whole)| (own.most < whole.most).then_some(own.most)).collect()
    };
    variants.iter().map(narrower).collect()
}

/// Defines `name`, which takes every call of a function without constants. Returns its parameters.
pub fn define_all(at: Builder, name: &str, function: &Function, variants: &[Variant]) -> Vec<Type> {
    if let [only] = variants {
        return types::of_function(define_kernel(at, name, &only.function, &only.lowered.kernel)).0;
    }
    let names = Vec::from_iter((0..variants.len()).map(|number| format!("{name}_{number}")));
    let kernels = Vec::from_iter(
        names
            .iter()
            .zip(variants)
            .map(|(name, it)| define_kernel(at, name, &it.function, &it.lowered.kernel)),
    );
    let (inputs, _) = types::of_function(kernels[0]);
    let callees = Vec::from_iter(names.into_iter().zip(bounds(function, variants)));
    dispatch::define(
        at,
        name,
        &inputs,
        |_, given| given[..function.sizes().len()].into(),
        &callees,
    );
    inputs
}
