//! The kernels of a product with dynamic sizes, and the sizes that choose among them.

use hopt_passes::product::{Batching, Extent, Major, Operand, Product, Request};

use crate::mlir::{Builder, Value};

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

/// M, N and K, from the operands as a kernel takes them.
pub fn sizes(at: Builder, product: &Product, operands: &[Value]) -> Vec<Value> {
    let size = |number: usize, operand: Operand, side: usize| {
        let first_axis = usize::from(operand.batching != Batching::Absent);
        at.dim(operands[number], first_axis + (side ^ usize::from(operand.major == Major::Column)))
    };
    vec![size(2, product.c, 0), size(2, product.c, 1), size(0, product.a, 1)]
}
