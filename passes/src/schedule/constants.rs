//! Constants that a kernel takes packed.

use super::{Cache, Nest, Nests};
use crate::analysis::Layout;
use crate::ir::{Affine, BufferId, Kernel, Var};
use crate::pass::{copy, pack_ahead};
use crate::te::{Compute, Dag, MAX_CELLS, MAX_RANK, Tensor, interval};

/// Makes the kernel take a constant in the layout that the cache gives, or else in the one that
/// `nest` reads front to back. `None` if that is past a limit.
pub fn pack_once(
    kernel: &mut Kernel,
    source: BufferId,
    nest: &Nest,
    cache: &Cache,
    nests: &Nests,
) -> Option<Layout> {
    let extents = kernel.buffer(source).static_shape()?;
    let derived = || {
        let innermost = nest.chain().rfind(|level| level.extent > 1)?.var;
        let site = copy::sites_of(kernel, source).into_iter().find(|site| site.binds(innermost))?;
        Some(Layout::read_in_order_by(&site).with_less_padding(&extents))
    };
    let layout = cache.layout.clone().or_else(derived)?;
    let shape = layout.shape(&extents);
    if shape.iter().copied().fold(1, i64::saturating_mul) > MAX_CELLS || shape.len() > MAX_RANK {
        return None;
    }
    pack_ahead::take_packed(kernel, source, &layout, |index| {
        interval::simplify(index, &nests.extents)
    });
    Some(layout)
}

/// The DAG that gives a constant the layout that a kernel takes it in. Cells past its edges are zero.
pub fn packing_dag(tensor: &Tensor, layout: &Layout) -> Dag {
    let (shape, mut index) =
        (layout.shape(&tensor.shape), vec![Affine::default(); tensor.shape.len()]);
    for (digit, at) in layout.0.iter().zip(0..) {
        index[digit.axis] = &index[digit.axis] + Var(at) * digit.stride;
    }
    let inside =
        index.iter().zip(&tensor.shape).map(|(index, size)| Affine::from(size - 1) - index);
    let inside = inside.filter(|condition| interval::range(condition, &shape).0 < 0).collect();
    let mut dag = Dag::default();
    let body = dag
        .input("given", tensor.element, &tensor.shape)
        .at(index)
        .where_inside(inside, 0.0)
        .cast(tensor.element);
    let packed = dag.define("packed", &shape, Compute::numbered(shape.len(), None, body));
    dag.output(packed);
    dag
}
