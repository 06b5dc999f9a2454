//! Splits the packing of an operand that does not change from the kernel that uses it.

use super::copy::{sites_of, source_order};
use crate::Refusal;
use crate::analysis::Layout;
use crate::ir::{Affine, BufferId, Kernel, Packing, Param, Stmt, Storage, visit_mut};
use crate::primitives::{Fill, Staging, pack, simplify};

/// Packs all of `source` in the order in which `kernel` reads it, and returns the kernel that does
/// so. That one takes `source` and the packed buffer, which becomes `kernel`'s last parameter.
pub fn split(kernel: &mut Kernel, source: BufferId) -> Result<Kernel, Refusal> {
    let name = &kernel.buffer(source).name;
    if kernel.buffer(source).static_shape().is_none() {
        return Err(Refusal::Invalid(format!(
            "{name} can be packed once only if its sizes are static"
        )));
    }
    let reads = sites_of(kernel, source);
    let around = reads.first().and_then(|site| site.loops.first()).map(|outermost| outermost.var);
    let Some(around) = around.filter(|around| reads.iter().all(|site| site.binds(*around))) else {
        return Err(Refusal::Unsupported(format!("{name} is not read by one nest of loops")));
    };
    let layout = Layout::read_in_order_by(&reads[0]);
    let traversal = source_order(&layout, kernel.buffer(source).shape.len());
    let mut trial = kernel.clone();
    let packed = pack(
        &mut trial,
        around,
        &Staging { source, layout: &layout, fill: Fill::Before(&traversal), max_bytes: i64::MAX },
    )?;
    let copy = trial.get(packed.copies[0]).clone();
    trial.replace(copy.var, Vec::new());
    let buffer = &mut trial.buffers[packed.buffer.0];
    (buffer.storage, buffer.packing) = (Storage::Argument, Packing::Once);
    trial.params.push(Param::Buffer(packed.buffer));

    let mut packer = trial.clone();
    (packer.params, packer.body) =
        (vec![Param::Buffer(source), Param::Buffer(packed.buffer)], vec![Stmt::For(copy)]);
    packer.buffers[source.0].packing = Packing::Once;
    let mut symbols = Vec::new();
    visit_mut(&mut packer.body, &mut |stmt| {
        stmt.exprs_mut().iter().for_each(|expr| expr.collect_vars(&mut symbols))
    });
    if symbols.iter().any(|var| packer.find(*var).is_none()) {
        return Err(Refusal::unsupported("what is packed depends on the other operands"));
    }
    simplify(&mut trial);
    *kernel = trial;
    Ok(packer)
}

/// Makes the kernel take `source` itself in another layout, which its caller has to give it.
/// `tidy` simplifies each new index.
pub fn take_packed(
    kernel: &mut Kernel,
    source: BufferId,
    layout: &Layout,
    tidy: impl Fn(&Affine) -> Affine,
) {
    let buffer = &mut kernel.buffers[source.0];
    let extents = buffer.static_shape().expect("a constant has a static shape");
    buffer.shape = layout.shape(&extents).into_iter().map(Affine::from).collect();
    buffer.packing = Packing::Once;
    visit_mut(&mut kernel.body, &mut |stmt| {
        for access in stmt.accesses_mut().into_iter().filter(|access| access.buffer == source) {
            access.index = layout.index(&access.index).iter().map(&tidy).collect();
        }
    });
}
