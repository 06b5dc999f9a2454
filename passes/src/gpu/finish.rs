//! Gives a launch's buffers one axis each, and its marked loops their vectors.

use super::Launch;
use crate::ir::{Affine, Block, Kernel, Op, Stmt, Storage, Var, count, visit_mut};
use crate::primitives::{self, Tail};

/// The widest load or store of one thread.
pub const VECTOR_BYTES: i64 = 16;

pub fn run(launch: &mut Launch) {
    flatten(launch);
    let kernel = &mut launch.kernel;
    while let Some(var) = kernel.loops_where(|each| each.marks.vectorize).pop() {
        kernel.get_mut(var).marks.vectorize = false;
        vectorize(kernel, var);
    }
    let body = std::mem::take(&mut kernel.body);
    kernel.body = plain_vectors(kernel, body);
    primitives::remove_dead_values(kernel);
}

/// Drops the masks, since every vector is whole, and folds a vector's lanes one by one.
fn plain_vectors(kernel: &Kernel, block: Block) -> Block {
    let mut out = Block::new();
    for mut stmt in block {
        for nested in stmt.blocks_mut() {
            *nested = plain_vectors(kernel, std::mem::take(nested));
        }
        let masks = stmt.accesses_mut().into_iter().filter_map(|access| access.lanes.as_mut());
        masks.for_each(|lanes| lanes.active.clear());
        if let Stmt::Let(value, op) = &mut stmt {
            match *op {
                Op::Select { first, .. } => {
                    *op = Op::Shuffle(first, first, (0..value.ty.lanes).collect())
                }
                Op::Reduce(kind, all) => {
                    *op = Op::Shuffle(all, all, vec![0]);
                    for lane in 1..all.ty.lanes {
                        let so_far = kernel.define(&mut out, value.ty, op.clone());
                        let next =
                            kernel.define(&mut out, value.ty, Op::Shuffle(all, all, vec![lane]));
                        *op = Op::Binary(kind.binary(), so_far, next);
                    }
                }
                _ => {}
            }
        }
        out.push(stmt);
    }
    out
}

/// Arguments are flat already, but for those that are indexed by values.
fn flatten(launch: &mut Launch) {
    let mut body = std::mem::take(&mut launch.kernel.body);
    visit_mut(&mut body, &mut |stmt| {
        for access in stmt.accesses_mut() {
            if launch.kernel.buffer(access.buffer).storage != Storage::Argument {
                access.index = vec![launch.offset(access)];
                access.lanes.iter_mut().for_each(|lanes| lanes.axis = 0);
            }
        }
    });
    launch.kernel.body = body;
    for buffer in launch.kernel.buffers.iter_mut().filter(|it| it.storage != Storage::Argument) {
        let cells = buffer.static_shape().unwrap_or_default().into_iter().product::<i64>();
        buffer.shape = vec![Affine::from(cells)];
    }
}

/// A loop that cannot have vectors stays, to be unrolled. Each lane is an instruction of its own
/// either way, and only the loads and stores are fewer.
fn vectorize(kernel: &mut Kernel, var: Var) {
    let each = kernel.get(var);
    let trips = each.constant_trips().expect("its bounds are constants");
    let is_awkward = |stmt: &Stmt| {
        matches!(stmt, Stmt::Let(_, Op::Lookup { .. } | Op::Exchange(..)) | Stmt::Intrinsic(_))
            || stmt.access().is_some_and(|access| access.index.len() != 1)
    };
    let width = crate::ir::gcd(trips, VECTOR_BYTES);
    if count(&each.body, is_awkward) > 0 || width == 1 {
        return;
    }
    let unroll = each.marks.unroll.map(|factor| crate::ceil_div(factor, width));
    if primitives::vectorize(kernel, var, width, Tail::Mask).is_ok() {
        kernel.get_mut(var).marks.unroll = unroll;
    }
}
