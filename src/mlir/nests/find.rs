//! Finds the nests that are the user's own.

use super::{IS_ORIGINAL, ORIGINAL};
use crate::mlir::hop::MATMUL;
use crate::mlir::loops::{self, Description};
use crate::mlir::{Module, Op, OpExt, OperationLike, ops};

const LOOP: &str = "affine.for";

/// The dialects whose regions are plain host code, from which a function may be called.
const HOST_CODE: [&str; 4] = ["affine.", "scf.", "omp.", "memref.alloca_scope"];

/// The ops that touch no cell, so that a nest may move past them.
const PURE: [&str; 12] = [
    "arith.",
    "math.",
    "affine.apply",
    "affine.min",
    "affine.max",
    "memref.dim",
    "memref.get_global",
    "memref.alloc",
    "memref.cast",
    "memref.subview",
    "memref.collapse_shape",
    "memref.expand_shape",
];

/// The outermost `affine.for`s of the user's functions, in runs that could be one kernel.
pub fn runs(module: &Module) -> Vec<Vec<Op>> {
    let is_users = |function: &Op| {
        [loops::KERNEL, ORIGINAL, IS_ORIGINAL].iter().all(|mark| function.get(mark).is_none())
            && function.parent_operation().is_some_and(|parent| parent.is("builtin.module"))
    };
    module.root().find_all("func.func").into_iter().filter(is_users).flat_map(runs_in).collect()
}

/// The same, of those inside `op`.
pub fn runs_in(op: Op) -> Vec<Vec<Op>> {
    let (mut found, mut run) = (Vec::new(), Vec::new());
    // Each block's terminator ends a run.
    for op in op.blocks().flat_map(ops) {
        let starts_with = |prefixes: &[&str]| prefixes.iter().any(|it| op.kind().starts_with(it));
        run.extend(op.is(LOOP).then_some(op));
        let goes_on = match op.is(LOOP) {
            true => op.outputs().is_empty(),
            false => starts_with(&PURE) && op.entry(0).is_none(),
        };
        if !goes_on {
            found.extend((!run.is_empty()).then(|| std::mem::take(&mut run)));
            if !op.is(LOOP) && starts_with(&HOST_CODE) {
                found.extend(runs_in(op));
            }
        }
    }
    found
}

/// The same, without the loops that hold `obstacle`: those have the nests beside it in their place.
pub fn runs_beside(op: Op, obstacle: Op) -> Vec<Vec<Op>> {
    let holders = Vec::from_iter(obstacle.ancestors());
    let mut found = Vec::new();
    for run in runs_in(op) {
        for part in run.chunk_by(|a, b| !holders.contains(a) && !holders.contains(b)) {
            match holders.contains(&part[0]) {
                true => found.extend(runs_beside(part[0], obstacle)),
                false => found.push(part.to_vec()),
            }
        }
    }
    found
}

pub fn has_products(module: &Module) -> bool {
    let is_product = |op: &Op| op.is(MATMUL) || Description::read(*op).is_some();
    module.root().descendants().iter().any(is_product)
}

/// Whether a nest only serves a program's products. Such a one reads no cell: it fills their
/// operands, or repeats them.
pub fn is_set_up(has_products: bool, nest: Op) -> bool {
    has_products && !nest.descendants().iter().any(|op| op.kind().ends_with("load"))
}
