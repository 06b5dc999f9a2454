//! Constants that a kernel takes packed.

use super::{Cache, Nest, Nests};
use crate::analysis::Layout;
use crate::ir::{Affine, BufferId, Kernel, Var};
use crate::pass::{copy, pack_ahead};
use crate::primitives::Words;
use crate::te::{Compute, Dag, Data, MAX_CELLS, MAX_RANK, Tensor, interval};

/// Makes the kernel take a constant in the layout that the cache gives, or else in the one that
/// `nest` reads front to back. Where the loops take it in `words`, that is a layout of those. Returns the
/// layout of its cells, or `None` if that is past a limit.
pub fn pack_once(
    kernel: &mut Kernel,
    (source, words): (BufferId, Option<&mut Words>),
    nest: &Nest,
    cache: &Cache,
    nests: &Nests,
) -> Option<Layout> {
    let cells = kernel.buffer(source).static_shape()?;
    let (read, extents) =
        words.as_ref().map_or((source, cells.clone()), |it| (it.buffer, it.extents(cells.clone())));
    let derived = || {
        let innermost = nest.chain().rfind(|level| level.extent > 1)?.var;
        let site = copy::sites_of(kernel, read).into_iter().find(|site| site.binds(innermost))?;
        Some(Layout::read_in_order_by(&site).with_less_padding(&extents))
    };
    let layout = cache.layout.clone().or_else(derived)?;
    let of_cells = words.as_ref().map_or(layout.clone(), |words| words.layout_of_cells(&layout));
    let shape = of_cells.shape(&cells);
    if shape.iter().copied().fold(1, i64::saturating_mul) > MAX_CELLS || shape.len() > MAX_RANK {
        return None;
    }
    let tidy = |index: &Affine| interval::simplify(index, &nests.extents);
    if let Some(words) = words {
        words.store(kernel);
        pack_ahead::take_packed(kernel, read, &layout, tidy);
    }
    pack_ahead::take_packed(kernel, source, &layout, tidy);
    Some(of_cells)
}

/// A packed constant as the kernel's parameter has it: in words, if an instruction reads it.
pub fn as_taken(kernel: &Kernel, tensor: &Tensor, packed: Data) -> Data {
    let buffer = kernel.buffers.iter().find(|buffer| buffer.name == tensor.name);
    match buffer.and_then(|buffer| Some((buffer.element, buffer.static_shape()?))) {
        Some((element, shape)) => Data { element, shape, ..packed },
        None => packed,
    }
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
