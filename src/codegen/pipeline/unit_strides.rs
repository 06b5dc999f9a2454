//! Makes plain vector accesses of the strided ones whose stride is 1.
//!
//! A column of a matrix of one column is contiguous, though it does not lie along the last axis.
//! Upstream would go through it a cell at a time.

use hopt_passes::ir::{Affine, Var};

use crate::mlir::types::MemRef;
use crate::mlir::{Builder, Op, OpExt, ValueLike, affine, attribute, raw};

pub fn join(kernel: Op) {
    for op in
        kernel.descendants().into_iter().filter(|op| op.kind().starts_with("vector.transfer_"))
    {
        replace(op);
    }
}

/// `None` if it is left as it is.
fn replace(transfer: Op) -> Option<()> {
    let (inputs, at) = (transfer.inputs(), Builder::before(transfer));
    let (stored, operands) = inputs.split_at(usize::from(transfer.is("vector.transfer_write")));
    let strides = MemRef::of(operands[0].r#type())?.strides;
    let axes = Vec::from_iter((0..strides.len() as u32).map(|axis| Affine::from(Var(axis))));
    let along =
        affine::apply(raw::map_value(transfer.get("permutation_map")?)?, &axes, 1 << 48).ok()?;
    let axis = axes.iter().position(|axis| along == std::slice::from_ref(axis))?;
    let is_in_bounds = transfer.get("in_bounds")? == attribute::array(&[attribute::boolean(true)]);
    if !is_in_bounds || strides[axis..].iter().any(|stride| *stride != Some(1)) {
        return None;
    }
    let (address, rest) = operands.split_at(1 + strides.len());
    if stored.is_empty() {
        let result = transfer.outputs()[0];
        let load = match *rest {
            [padding, mask] => {
                let idle = at.op("vector.broadcast", &[padding]).value(result.r#type());
                at.op("vector.maskedload", &[address, &[mask, idle]].concat())
            }
            _ => at.op("vector.load", address),
        };
        raw::replace_uses(result, load.value(result.r#type()));
    } else if rest.is_empty() {
        at.op("vector.store", &[stored, address].concat()).finish();
    } else {
        at.op("vector.maskedstore", &[address, rest, stored].concat()).finish();
    }
    raw::erase(transfer);
    Some(())
}
