//! The module of MLIR's gpu dialect for a program, with a kernel for each of its launches.

use hopt_passes::gpu::{Gpu, Launch, Platform, Program, SHARED_ALIGNMENT};
use hopt_passes::ir::{Affine, Atom, loops, visit_mut};
use hopt_passes::te::interval;

use super::emit_device::{OnDevice, SHARED, emit_launch};
use crate::mlir::{Builder, Module, context};

pub struct GpuModule {
    pub module: Module,
    /// Of each launch.
    pub symbols: Vec<String>,
    /// The width that `index` must be lowered to.
    pub index_bits: u32,
}

/// Whether 32 bits hold every index, and every part of one. Those take half the instructions.
fn has_short_indices(launch: &Launch) -> bool {
    fn largest(index: &Affine, extents: &[i64]) -> i64 {
        let term = |(atom, factor): (&Atom, i64)| {
            let (least, most) = interval::range(&atom.clone().into(), extents);
            let inner = if let Atom::Floor(inner, _) = atom { largest(inner, extents) } else { 0 };
            least.abs().max(most.abs()).max(1).saturating_mul(factor.abs()).max(inner)
        };
        index.terms().map(term).fold(index.constant_term().abs(), i64::saturating_add)
    }
    let mut extents = Vec::new();
    for each in loops(&launch.kernel.body) {
        extents.resize(extents.len().max(each.var.0 as usize + 1), 1);
        extents[each.var.0 as usize] = each.constant_trips().unwrap_or(i64::MAX);
    }
    let sizes = launch.kernel.buffers.iter().filter_map(|buffer| buffer.bytes());
    let mut most = sizes.chain(extents.iter().copied()).max().unwrap_or(0);
    visit_mut(&mut launch.kernel.body.clone(), &mut |stmt| {
        most = stmt.exprs_mut().into_iter().map(|it| largest(it, &extents)).fold(most, i64::max);
    });
    most < i32::MAX.into()
}

/// Its symbols start with `name`, which must be an identifier.
pub fn gpu_module(program: &Program, gpu: &Gpu, name: &str) -> GpuModule {
    ["gpu", "nvvm"].into_iter().for_each(|dialect| _ = context().get_or_load_dialect(dialect));
    let (shared_symbol, is_cuda) = (format!("{name}_shared"), gpu.platform != Platform::OpenCl);
    let shared = format!(
        "memref.global @{shared_symbol} : memref<0xi8, {SHARED}> {{alignment = {SHARED_ALIGNMENT}}}"
    );
    let text = format!("gpu.module @kernels {{ {} }}", if is_cuda { &shared } else { "" });
    let module = Module::parse(&text).expect("it parses");
    let index_bits =
        if is_cuda && program.launches.iter().all(has_short_indices) { 32 } else { 64 };
    let at = Builder::inside(module.top_level().next().expect("it has the gpu.module"), 0);
    let emit = |(number, launch)| {
        let symbol = format!("{name}_{number}");
        emit_launch(
            at,
            &symbol,
            OnDevice { gpu, launch, index_bits, shared_symbol: &shared_symbol },
        );
        symbol
    };
    let symbols = program.launches.iter().enumerate().map(emit).collect();
    GpuModule { module, symbols, index_bits }
}
