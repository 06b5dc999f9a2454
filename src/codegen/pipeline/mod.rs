//! Runs a list of passes, hopt's and upstream's, on a module.

mod adopt;
mod auto;
mod dots;
pub mod dumps;
pub mod heap;
mod idle_lanes;
mod lower;
pub mod math;
pub mod narrow_floats;
mod negative_strides;
mod plain;
pub mod script;
mod signature;
mod single_trips;
pub mod stack;
mod steps;
mod subnormals;
mod support;
mod tensors;
mod threads;
mod tile_order;
mod to_linalg;
mod unit_strides;

use hopt_passes::Refusal;
use hopt_passes::ir::Kernel;
use hopt_passes::machine::Machine;

use hopt_passes::pass::{self, Remarks};

use super::{Options, linalg, target};
use crate::diagnostic::{self, Failed, Reporter, Severity};
use crate::mlir::source::{Source, hints};
use crate::mlir::{Module, Op, OpExt, error_at, hop, loops, nests, raw};
use crate::system::deadline;
use adopt::{Adoption, Outcome};

pub use signature::signature;
pub use steps::{Own, Step};
pub use support::guard_failures;
pub use tensors::LEAKS;

/// Parses a module that is to be compiled, and runs the transform script in it.
pub fn load(source: &Source, reporter: &Reporter) -> Result<Module, Failed> {
    let mut module = source.parse(reporter).map_err(|failed| hints::reword(failed, source))?;
    script::apply(&mut module)?;
    Ok(module)
}

pub fn run(module: &mut Module, step: &Step, options: &Options) -> Result<(), Failed> {
    options.reporter.check()?;
    if options.flushes_subnormals {
        subnormals::record(module);
    }
    if options.has_strict_loops {
        nests::record_strictness(module);
    }
    match step {
        Step::Upstream(pipeline) => upstream(module, pipeline),
        Step::Own(own) => {
            run_own(module, *own, options)?;
            module.verify()
        }
    }
}

pub fn upstream(module: &mut Module, pipeline: &str) -> Result<(), Failed> {
    run_upstream(module, pipeline, true)
}

/// A step of one of hopt's passes need not be verified, since the whole pass is.
fn run_upstream(module: &mut Module, pipeline: &str, verifies: bool) -> Result<(), Failed> {
    let passes =
        raw::pass_manager(pipeline).map_err(|complaint| error_at(module.root(), complaint))?;
    passes.enable_verifier(verifies);
    module.run(&passes)
}

fn run_own(module: &mut Module, own: Own, options: &Options) -> Result<(), Failed> {
    let machine = options.machine(module)?;
    let has_products = nests::has_products(module);
    let adopt = |module: &Module, pass: &dyn Fn(&mut Kernel) -> Result<Outcome, Refusal>| {
        Adoption { module, machine: &machine, flag: own.flag(), has_products, pass }.run()
    };
    // Only `-hopt-copy` remarks on a part of a nest while it changes another.
    let outcome =
        |remarks: Remarks| Outcome { has_acted: remarks.is_empty() || own == Own::Copy, remarks };
    let each_kernel = |module: &Module, pass: pass::Pass| {
        rewrite_kernels(module, own, |_, kernel| pass(kernel, &machine))?;
        adopt(module, &|kernel| pass(kernel, &machine).map(outcome));
        Ok::<(), Failed>(())
    };
    match own {
        Own::Operators => {
            prepare_linalg(module)?;
            linalg::run(module, &machine, options)?;
        }
        Own::Raise => raise(module)?,
        Own::Auto => auto::run(module, &machine, options)?,
        Own::Hopt => hop::outline::run(module, &machine, &|_, _, _| Ok(()))?,
        Own::Interchange => each_kernel(module, pass::interchange::run)?,
        Own::Tensorize => {
            rewrite_kernels(module, own, |_, kernel| pass::tensorize::run(kernel, &machine))?
        }
        Own::Copy => each_kernel(module, pass::copy::run)?,
        Own::Vect => each_kernel(module, pass::vect::run)?,
        Own::Unroll => each_kernel(module, pass::unroll::run)?,
        Own::Scalrep => each_kernel(module, pass::scalrep::run)?,
        Own::Prefetch => each_kernel(module, pass::prefetch::run)?,
        Own::Parallel => {
            rewrite_kernels(module, own, |function, kernel| match is_fallback(function) {
                true => Ok(Remarks::new()),
                false => pass::parallel::run(kernel, options.threads),
            })?;
            adopt(module, &|kernel| pass::parallel::run(kernel, options.threads).map(outcome));
        }
        Own::Blis => rewrite_kernels(module, own, |function, kernel| {
            pass::blis::run(kernel, &machine, loops::given_tile(function))
        })?,
        Own::All => {
            raise(module)?;
            rewrite_each(module, own, |op, kernel| {
                improve(module, op, kernel, is_fallback(op), &machine, options)
                    .map(|()| Remarks::new())
            })?;
            plain::run(module, &machine, options, has_products);
            adopt(module, &|kernel| adopt::with_all_passes(kernel, &machine, options.threads));
            optimize_products(module, options)?;
        }
        Own::Lower => return lower::run(module, &machine),
    }
    if !loops::all(module).is_empty() || !module.root().find_all(hop::MATMUL).is_empty() {
        target::record(module, &machine);
        signature::record(module);
    }
    Ok(())
}

/// Leaves no tensor in the module.
pub fn bufferize(module: &mut Module) -> Result<(), Failed> {
    if tensors::occur_in(module.root()) { tensors::bufferize(module) } else { Ok(()) }
}

/// Gives every linalg op memrefs and, where it has any, its indexing maps and its body.
pub fn prepare_linalg(module: &mut Module) -> Result<(), Failed> {
    if module.root().descendants().iter().any(|op| op.kind().starts_with("linalg.")) {
        bufferize(module)?;
        linalg::wide_sums::run(module, |_| true);
        upstream(module, "linalg-generalize-named-ops")?;
    }
    Ok(())
}

fn raise(module: &mut Module) -> Result<(), Failed> {
    if hop::raise::has_tensor_products(module) {
        tensors::bufferize(module)?;
    }
    if hop::raise::has_products(module) {
        linalg::wide_sums::run(module, hop::raise::is_product);
        linalg::fold::run(module);
    }
    hop::raise::run(module);
    Ok(())
}

fn is_fallback(function: Op) -> bool {
    function.get(loops::IS_FALLBACK).is_some()
}

/// The planner turns off what a product has no use for, so remarks would say nothing new.
fn improve(
    module: &Module,
    op: Op,
    kernel: &mut Kernel,
    is_fallback: bool,
    machine: &Machine,
    options: &Options,
) -> Result<(), Refusal> {
    pass::ALL.into_iter().try_for_each(|pass| pass(kernel, machine).map(drop))?;
    if is_fallback {
        return Ok(());
    }
    let remarks = pass::parallel::run(kernel, options.threads)?;
    if options.is_explaining && options.threads > 1 {
        remarks
            .into_iter()
            .chain(pass::parallel::describe(kernel))
            .for_each(|remark| module.report(op, Severity::Remark, remark));
    }
    Ok(())
}

/// What `-hopt-all` does to each `hop.matmul`.
pub fn optimize_products(module: &Module, options: &Options) -> Result<(), Failed> {
    let machine = options.machine(module)?;
    auto::run(module, &machine, options)?;
    hop::outline::run(module, &machine, &|op, kernel, is_fallback| {
        improve(module, op, kernel, is_fallback, &machine, options)
    })
}

fn rewrite_kernels(
    module: &Module,
    own: Own,
    rewrite: impl Fn(Op, &mut Kernel) -> Result<Remarks, Refusal>,
) -> Result<(), Failed> {
    for op in module.root().find_all(hop::MATMUL) {
        module.report(
            op,
            Severity::Remark,
            format!("-{}: the product has no loops yet; run -hopt first", own.flag()),
        );
    }
    rewrite_each(module, own, rewrite)
}

/// Lifts each kernel, rewrites it and, if that changed it, emits it again.
fn rewrite_each(
    module: &Module,
    own: Own,
    rewrite: impl Fn(Op, &mut Kernel) -> Result<Remarks, Refusal>,
) -> Result<(), Failed> {
    let flag = own.flag();
    let each = |function: Op| {
        let remarks = match loops::lift(function) {
            Err(reason) => vec![format!("the kernel is left alone: {reason}")],
            Ok(mut kernel) => {
                let before = kernel.body.clone();
                match deadline::within(|| rewrite(function, &mut kernel)) {
                    Ok(remarks) => {
                        if kernel.body != before {
                            loops::emit(function, &kernel);
                        }
                        remarks
                    }
                    // A user's loops asked for nothing, so they cannot be at fault.
                    Err(refusal) if kernel.is_adopted => {
                        vec![format!("the nest is left alone: {refusal}")]
                    }
                    Err(refusal) => return Err(error_at(function, format!("-{flag}: {refusal}"))),
                }
            }
        };
        remarks.into_iter().for_each(|remark| {
            module.report(function, Severity::Remark, format!("-{flag}: {remark}"))
        });
        Ok(())
    };
    diagnostic::all(loops::all(module).into_iter().map(each)).map(drop)
}
