//! `-convert-std-to-llvm`: lowers whatever is not yet lowered to the LLVM dialect.

use std::collections::HashSet;

use hopt_passes::ir::Scalar;
use hopt_passes::machine::{Feature, Isa, Machine, Vectors};

use super::{
    dots, heap, idle_lanes, narrow_floats, negative_strides, run_upstream, signature, single_trips,
    stack, subnormals, support, threads, tile_order, unit_strides, upstream,
};
use crate::codegen::llvm::FINISHED;
use crate::codegen::target;
use crate::diagnostic::Failed;
use crate::mlir::loops::{self, Description};
use crate::mlir::types::MemRef;
use crate::mlir::{
    Builder, Module, Op, OpExt, TypeLike, Value, ValueLike, arguments, attribute, constants,
    context, error_at, features, hop, raw,
};

/// A kernel with more branches than this runs too long for a call to matter.
const MAX_INLINED_BRANCHES: usize = 24;

/// Only a module in which a kernel has threads goes through this, and so needs OpenMP's runtime.
const OPENMP: &str = "convert-scf-to-openmp";
const BRANCHES: &str = "convert-scf-to-cf";

/// Upstream's passes in order, each with the ops that call for it.
const STAGES: &[(&str, &[&str])] = &[
    ("convert-bufferization-to-memref", &["bufferization."]),
    ("convert-linalg-to-loops", &["linalg."]),
    ("convert-vector-to-scf", &["vector.transfer_", "vector.print"]),
    ("expand-realloc", &["memref.realloc"]),
    ("memref-expand", &["memref.reshape"]),
    (
        "expand-strided-metadata",
        &["memref.subview", "memref.expand_shape", "memref.collapse_shape", "memref.extract_"],
    ),
    ("affine-expand-index-ops", &["affine.delinearize_index", "affine.linearize_index"]),
    ("lower-affine", &["affine."]),
    // Most of a kernel's ops repeat the arithmetic of an index, and each later stage pays for each op.
    ("cse", &["vector."]),
    (OPENMP, &["scf.parallel"]),
    // This removes the scopes that OpenMP's lowering adds, which cannot hold branches.
    ("canonicalize", &["memref.alloca_scope"]),
    (BRANCHES, &["scf."]),
    ("arith-expand", &["arith.ceildiv", "arith.floordiv"]),
    ("func.func(lower-vector-multi-reduction)", &["vector.multi_reduction"]),
    ("convert-vector-to-llvm", &["vector."]),
    ("convert-math-to-llvm", &["math."]),
    ("convert-math-to-libm", &["math."]),
    ("finalize-memref-to-llvm{use-generic-functions}", &["memref."]),
    (
        "convert-to-llvm",
        &["func.", "arith.", "cf.", "index.", "ub.", "complex.", "vector.", "omp."],
    ),
    ("reconcile-unrealized-casts", &["builtin.unrealized_conversion_cast"]),
];

fn kinds(module: &Module) -> HashSet<&'static str> {
    module.root().descendants().into_iter().map(OpExt::kind).collect()
}

pub fn run(module: &mut Module, machine: &Machine) -> Result<(), Failed> {
    super::script::discard(module);
    super::bufferize(module)?;
    for global in module.root().find_all("memref.global") {
        constants::fault_of(global).map_or(Ok(()), |fault| Err(error_at(global, fault)))?;
    }
    crate::codegen::linalg::expand_softmax(module, machine)?;
    hop::outline::run(module, machine, &|_, _, _| Ok(()))?;
    target::record(module, machine);
    signature::record(module);
    module.root().find_all("memref.copy").into_iter().for_each(copy_by_loops);
    let kernels = loops::all(module);
    let products = Vec::from_iter(kernels.iter().copied().filter(|it| has_register_tiles(*it)));
    kernels.iter().copied().for_each(single_trips::inline);
    kernels.iter().copied().for_each(unit_strides::join);
    kernels.iter().copied().for_each(heap::place_buffers);
    kernels.iter().copied().for_each(|function| idle_lanes::fill(function, machine.isa));
    // An expression has other loops than a product's, which gain from all of LLVM's optimizer.
    let finished = products.iter().filter(|function| Description::read(**function).is_some());
    let finished: HashSet<_> = finished.map(|function| function.string("sym_name")).collect();
    products.iter().for_each(|function| tile_order::hold(*function, machine.isa));
    features::record(module, dots::lower(module, machine.isa)?);
    let weights =
        if products.is_empty() { HashSet::new() } else { tile_order::passed_globals(module) };
    // A user's own loops call libm, and so do the kernels in their place.
    let generated = kernels.iter().filter(|function| function.get(loops::ADOPTED).is_none());
    generated.copied().for_each(super::math::expand);
    if machine.isa.vectors == Vectors::Sse2 {
        kernels.iter().copied().for_each(super::math::split_fmas);
    }
    let may_run_backward: HashSet<_> = (kernels.iter())
        .filter(|function| negative_strides::may_occur_in(**function))
        .map(|function| function.string("sym_name"))
        .collect();
    let in_kernels: HashSet<&str> =
        kernels.into_iter().flat_map(OpExt::descendants).map(OpExt::kind).collect();
    let has_teams = in_kernels.iter().any(|kind| kind.ends_with(".parallel"));
    support::lower_assertions(module);
    // By default, each strided access would take more stack in every iteration.
    if in_kernels.iter().any(|kind| kind.starts_with("vector.transfer_")) {
        upstream(module, "convert-vector-to-scf{full-unroll}")?;
    }
    let mut present = kinds(module);
    // Upstream's vectorizer masks the ragged tiles of a transform script.
    if present.contains("vector.mask") {
        upstream(module, "func.func(lower-vector-multi-reduction,lower-vector-mask)")?;
        present = kinds(module);
    }
    for (pass, prefixes) in STAGES {
        let is_due =
            present.iter().any(|kind| prefixes.iter().any(|prefix| kind.starts_with(prefix)));
        if is_due && (has_teams || *pass != OPENMP) {
            if *pass == BRANCHES {
                loops::all(module).into_iter().for_each(pin_loops);
            }
            run_upstream(module, pass, false)?;
            if *pass == OPENMP {
                loops::all(module).into_iter().for_each(threads::size_teams);
            }
            present = kinds(module);
        }
    }
    tile_order::hide_globals(module, &weights);
    support::link(module);

    for function in
        module.root().find_all("llvm.func").into_iter().filter(|op| op.get(loops::KERNEL).is_some())
    {
        if may_run_backward.contains(&function.string("sym_name")) {
            negative_strides::allow_in(function);
        }
        // LLVM would optimize it once more for each level of callers.
        let is_long = function.find_all("llvm.br").len() > MAX_INLINED_BRANCHES;
        if is_long || function.get(stack::LARGE_FRAME).is_some() {
            raw::set(function, "no_inline", attribute::unit());
            if finished.contains(&function.string("sym_name")) {
                raw::set(function, "passthrough", attribute::array(&[attribute::string(FINISHED)]));
            }
        }
        narrow_floats::treat_as_integers(function, Scalar::BF16);
        if machine.isa.vectors == Vectors::Sse2 {
            narrow_floats::treat_as_integers(function, Scalar::F16);
        }
    }

    if machine.isa.vectors != Vectors::Neon {
        support::link_conversions(module);
    }
    let flushes = subnormals::are_flushed(module);
    if flushes {
        subnormals::flush(module, machine);
    }

    let all = module.root().descendants();
    let is_lowered = |op: &Op| {
        op.is("builtin.module")
            || ["llvm.", "omp."].iter().any(|prefix| op.kind().starts_with(prefix))
    };
    let left = || all.iter().filter(|op| !is_lowered(op));
    if let Some(op) = left().min_by_key(|op| op.kind().starts_with("builtin.")) {
        return Err(error_at(
            *op,
            format!("'{}' op has no lowering to the LLVM dialect", op.kind()),
        ));
    }
    let needed = machine.isa.with_only(&features::used(module));
    set_target(&all, machine.name, needed, flushes);
    raw::set(module.root(), "llvm.target_triple", attribute::string(machine.isa.triple()));
    Ok(())
}

/// Whether the passes have made a product's vectors and put its sums in registers.
fn has_register_tiles(kernel: Op) -> bool {
    let is_product = Description::read(kernel).is_some();
    let is_tile = |each: &Op| {
        each.outputs().iter().any(|sum| sum.r#type().is_vector())
            && (is_product || each.descendants().iter().any(tile_order::is_fma))
    };
    kernel.find_all("affine.for").iter().any(is_tile)
}

/// Upstream would call a routine of its runner for a copy that is not one run of bytes.
fn copy_by_loops(copy: Op) {
    let views = copy.inputs();
    let is_dense = |view: &Value| {
        MemRef::of(view.r#type()).is_some_and(|memref| memref.is_row_major(view.r#type()))
    };
    let shapes: Option<Vec<_>> = views.iter().map(|view| raw::shape(view.r#type())).collect();
    let Some(shapes) = shapes.filter(|_| !views.iter().all(is_dense)) else { return };
    context().get_or_load_dialect("linalg");
    let loops = Builder::before(copy)
        .op("linalg.copy", &views)
        .segments(&[1, 1])
        .region(Some(&[shapes[0].0; 2]))
        .build(&[]);
    let cells = arguments(loops.entry(0).expect("it has a body"));
    Builder::inside(loops, 0).op("linalg.yield", &cells[..1]).finish();
    raw::erase(copy);
}

/// LLVM takes the features from the host unless a function names both its CPU and its features.
fn set_target(all: &[Op], cpu: &str, isa: Isa, flushes: bool) {
    let switch = |feature: &str| match Feature::named(&feature[1..]) {
        Some(extra) if isa.has(extra) => format!("\"+{}\"", extra.name()),
        _ => format!("\"{feature}\""),
    };
    let features = Vec::from_iter(isa.features().split(',').map(switch));
    let features = attribute::parse(&format!("#llvm.target_features<[{}]>", features.join(", ")));
    for function in all.iter().filter(|op| op.is("llvm.func") && op.entry(0).is_some()) {
        raw::set(*function, "target_cpu", attribute::string(cpu));
        raw::set(*function, "target_features", features);
        let mut passed =
            function.get("passthrough").and_then(attribute::as_array).unwrap_or_default();
        for pair in [stack::PROBING].into_iter().chain(flushes.then_some(subnormals::MODE)) {
            let pair = attribute::array(&pair.map(attribute::string));
            passed.extend((!passed.contains(&pair)).then_some(pair));
        }
        raw::set(*function, "passthrough", attribute::array(&passed));
    }
}

/// Tells LLVM that the loops of a vectorized kernel are final. Its own unrolling would gain
/// nothing, and double the time to compile.
fn pin_loops(function: Op) {
    let all = function.descendants();
    if all.iter().any(|op| op.kind().starts_with("vector.")) {
        let hints = attribute::parse(
            "#llvm.loop_annotation<vectorize = <disable = true>, unroll = <disable = true>>",
        );
        all.into_iter()
            .filter(|op| op.is("scf.for"))
            .for_each(|each| raw::set(each, "loop_annotation", hints));
    }
}
