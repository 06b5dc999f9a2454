//! Kernels in MLIR: private functions whose bodies go to and from the loop IR without loss.
//!
//! The printed function is all that one pass leaves for the next, in this process or another.

mod description;
pub mod dot;
mod emit;
mod emit_device;
mod emit_memory;
mod emit_nvidia;
mod gpu_module;
mod lift;
mod lift_foreign;
mod lift_memory;

use hopt_passes::ir::{Kernel, Packing, Param};
use hopt_passes::pass::blis::GivenTile;

use crate::mlir::{Builder, Module, Op, OpExt, Type, attribute, raw};

pub use description::Description;
pub use emit::emit;
pub use emit_device::ALIGNMENT;
pub use gpu_module::{GpuModule, gpu_module};
pub use lift::{as_binary, as_unary, lift, selection};
pub use lift_foreign::{Obstacle, is_exact_constant, lift_foreign};

/// Marks a function as one that the passes may rewrite.
pub const KERNEL: &str = "hopt.kernel";
/// Names the kernel that does this one's work when there is no memory for its buffers.
pub const FALLBACK: &str = "hopt.fallback";
/// Marks such a kernel. It stays on one thread, since starting others needs memory too.
pub const IS_FALLBACK: &str = "hopt.is_fallback";
/// Marks a kernel whose loops a user wrote.
pub const ADOPTED: &str = "hopt.adopted";
/// Marks a module in which such loops have to keep the bits of their results.
pub const STRICT: &str = "hopt.strict_loops";
const NAME: &str = "hopt.name";
const PACK: &str = "hopt.pack";
const ROLE: &str = "hopt.role";
const VECTORIZE: &str = "hopt.vectorize";
const UNROLL: &str = "hopt.unroll";
const GIVEN_SIDES: [&str; 2] = ["hopt.given_M_R", "hopt.given_N_R"];

pub fn all(module: &Module) -> Vec<Op> {
    let is_kernel = |function: &Op| function.get(KERNEL).is_some() && function.entry(0).is_some();
    module.root().find_all("func.func").into_iter().filter(is_kernel).collect()
}

/// A function for `kernel`, with an empty body.
pub fn declare(at: Builder, name: &str, inputs: &[Type], kernel: &Kernel) -> Op {
    let describe = |param: &Param| {
        let mut entries = Vec::new();
        if let Param::Buffer(id) = param {
            let buffer = kernel.buffer(*id);
            entries.push((NAME, attribute::string(&buffer.name)));
            entries.extend(
                (buffer.packing != Packing::default())
                    .then(|| (PACK, attribute::string(buffer.packing.name()))),
            );
        }
        attribute::dictionary(&entries)
    };
    let params: Vec<_> = kernel.params.iter().map(describe).collect();
    let function = (at.function(name, inputs).region(Some(inputs)))
        .with("arg_attrs", attribute::array(&params))
        .with(KERNEL, attribute::unit())
        .with("no_inline", attribute::unit())
        .with("llvm.linkage", attribute::parse("#llvm.linkage<internal>"))
        .build(&[]);
    if kernel.is_adopted {
        raw::set(function, ADOPTED, attribute::unit());
    }
    function
}

/// Whether a module around `op` is marked [`STRICT`].
pub fn is_strict(op: Op) -> bool {
    op.ancestors().any(|op| op.get(STRICT).is_some())
}

pub fn unroll_factor(each: Op) -> Option<i64> {
    each.get(UNROLL).and_then(attribute::as_integer)
}

pub fn write_given_tile(function: Op, given: GivenTile) {
    for (name, side) in GIVEN_SIDES.into_iter().zip([given.mr, given.nr]) {
        side.into_iter().for_each(|side| raw::set(function, name, attribute::integer(side)));
    }
}

pub fn given_tile(function: Op) -> GivenTile {
    let [mr, nr] = GIVEN_SIDES.map(|name| function.get(name).and_then(attribute::as_integer));
    GivenTile { mr, nr }
}
