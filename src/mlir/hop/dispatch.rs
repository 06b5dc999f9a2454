//! The function that picks one of a product's kernels by the sizes of a call.

use hopt_passes::ir::{Affine, Var};
use hopt_passes::product::{Batching, Extent, Major, Operand, Product, Request};

use crate::mlir::{Builder, OpExt, Type, affine, arguments, attribute, raw};

/// Variants that differ only in their bounds share one kernel. Returns what each kernel is asked
/// for, and the bounds of its variants.
pub fn sharing_kernels(variants: &[Request]) -> Vec<(Request, Vec<[Extent; 3]>)> {
    let mut kernels: Vec<(Request, Vec<[Extent; 3]>)> = Vec::new();
    for variant in variants {
        let up_to = if variant.is_fallback { [None; 3] } else { variant.up_to };
        match kernels.iter_mut().find(|(kernel, _)| is_for(kernel, variant)) {
            Some((kernel, bounds)) => {
                kernel.up_to = [0, 1, 2].map(|at| Some(kernel.up_to[at]?.max(up_to[at]?)));
                bounds.push(variant.up_to);
            }
            None => kernels.push((Request { up_to, ..variant.clone() }, vec![variant.up_to])),
        }
    }
    kernels
}

/// Whether the two make the same choices.
pub fn is_for(kernel: &Request, variant: &Request) -> bool {
    *kernel == Request { up_to: kernel.up_to, ..variant.clone() }
}

/// Defines `name`, which calls the first of `kernels` whose bounds on M, N and K hold. The last has none.
pub fn define(
    at: Builder,
    name: &str,
    inputs: &[Type],
    product: &Product,
    kernels: &[(String, [Extent; 3])],
) {
    let function = at
        .function(name, inputs)
        .region(Some(inputs))
        .with("llvm.linkage", attribute::parse("#llvm.linkage<internal>"))
        .build(&[]);
    let (top, operands) =
        (Builder::inside(function, 0), arguments(function.entry(0).expect("it has a body")));
    let size = |at: usize, operand: Operand, side: usize| {
        let first_axis = usize::from(operand.batching != Batching::Absent);
        top.dim(operands[at], first_axis + (side ^ usize::from(operand.major == Major::Column)))
    };
    let sizes = [size(2, product.c, 0), size(2, product.c, 1), size(0, product.a, 1)];
    let symbols = [Var(0), Var(1), Var(2)];
    let mut open = vec![top];
    for (kernel, up_to) in kernels {
        let mut inside = *open.last().expect("it starts with one");
        let conditions: Vec<Affine> = up_to
            .iter()
            .zip(symbols)
            .filter_map(|(most, size)| Some(Affine::from((*most)?) - size))
            .collect();
        if !conditions.is_empty() {
            let condition = raw::set_attribute(affine::map(&conditions, &[], &symbols));
            let branch = inside
                .op("affine.if", &sizes)
                .with("condition", condition)
                .region(Some(&[]))
                .region(Some(&[]))
                .build(&[]);
            inside = Builder::inside(branch, 0);
            open.extend([inside, Builder::inside(branch, 1)]);
        }
        inside.call(kernel, &operands);
    }
    open[1..].iter().for_each(|block| block.op("affine.yield", &[]).finish());
    top.op("func.return", &[]).finish();
}
