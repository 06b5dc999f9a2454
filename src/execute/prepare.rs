//! A tensor expression or an MLIR function, compiled and given its arguments.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use hopt_graph::plan::Port;
use hopt_passes::enclosure::Processor;
use hopt_passes::te::{self, Dag, Data};

use super::callable::{Callable, Verify};
use super::device::{OnGpu, Queue};
use super::memory::Placement;
use super::reference::{Mismatch, Reference};
use super::{Arrays, Bound, Compiled, Given, Values, original, plain_softmax, watch};
use crate::codegen::export::module::{self, Public};
use crate::codegen::export::signature::{Parameter, Returns, Signature};
use crate::codegen::export::{self, Caller, Exported, results};
use crate::codegen::pipeline;
use crate::codegen::{Options, gpu, linalg};
use crate::diagnostic::Reporter;
use crate::mlir::source::Source;
use crate::mlir::{Module, Op, OpExt};
use crate::system::process;

struct OnCpu {
    bound: Bound,
    operations: Option<f64>,
    verify: Verify,
}

impl Callable for OnCpu {
    fn call(&mut self) -> Result<()> {
        Ok(self.bound.run()?)
    }

    fn outputs(&mut self) -> Arrays {
        self.bound.outputs().into_iter().filter(|(name, _)| name != results::SIZES).collect()
    }

    fn verify(&mut self, outputs: &Arrays) -> Result<()> {
        (self.verify)(outputs)
    }

    fn operations(&mut self) -> Option<f64> {
        self.operations
    }
}

fn against_expression(dag: Dag, inputs: Vec<Data>, processor: Processor) -> Verify {
    Box::new(move |found| Ok(Reference::of_expression(&dag, &inputs, processor).check(found)?))
}

pub fn of_expression(
    function: &te::Function,
    given: Given,
    queue: Option<&Queue>,
    options: &Options,
) -> Result<Box<dyn Callable>> {
    let signature = export::expression::signature(function, Returns::Status);
    let sizes = given.sizes(&signature)?;
    function.check_sizes(&sizes).map_err(|reason| anyhow!(reason))?;
    let (dag, operations) = (function.reference(&sizes), Some(function.at(&sizes).operations()));
    let values = Values { sizes, operands: given.values(&signature, &dag)? };
    if let Some(queue) = queue {
        let routine = gpu::compile(gpu::plain(function)?, &queue.gpu, options)?;
        let plan = gpu::plan_of_expression(&dag, routine);
        let verify = against_expression(dag, values.operands.clone(), Processor::Gpu);
        return Ok(Box::new(OnGpu::new(queue, plan, &values.operands, operations, verify)?));
    }
    let code = Compiled::as_chosen(function, options)?;
    let bound = Bound::new(Arc::new(code), &values, Placement::staggered)?;
    let processor =
        if options.flushes_subnormals { Processor::FlushingCpu } else { Processor::Cpu };
    let verify = against_expression(dag, values.operands, processor);
    Ok(Box::new(OnCpu { bound, operations, verify }))
}

fn select(mut public: Vec<Public>, entry: Option<&str>, source: &Source) -> Result<Public> {
    let names = Vec::from_iter(public.iter().map(|each| each.name.as_str())).join(", ");
    let is_chosen = |each: &Public| {
        entry.map_or(public.len() == 1 || each.name == "main", |entry| each.name == entry)
    };
    match (public.iter().position(is_chosen), entry) {
        (Some(at), _) => Ok(public.swap_remove(at)),
        _ if public.is_empty() => bail!("'{}' has no public func.func with a body", source.name),
        (_, Some(entry)) => {
            bail!("there is no public function '{entry}'; the public functions are {names}")
        }
        (_, None) => bail!("choose one of the public functions with --entry: {names}"),
    }
}

/// Whether the last array of a call has the dynamic sizes of its results.
fn reports_sizes(signature: &Signature) -> bool {
    signature.parameters.last().is_some_and(|last| last.name == results::SIZES)
}

/// Those sizes come last, and a call that has no room for its results finds them out.
fn find_sizes_of_results(code: &Arc<Compiled>, values: &mut Values) -> Result<()> {
    let mut trial = Bound::new(code.clone(), values, Placement::staggered)?;
    process::report_crashes();
    trial.run()?;
    let found = trial.arrays[trial.arrays.len() - 1].view.data().cells().into_integers();
    values.sizes.truncate(values.sizes.len() - found.len());
    values.sizes.extend(found);
    Ok(())
}

/// Whether a call may leave something behind for the next.
fn has_variables(module: &Module) -> bool {
    let is_global = |op: &Op| op.is("memref.global") || op.is("llvm.mlir.global");
    module.top_level().any(|op| is_global(&op) && op.get("constant").is_none())
}

/// One public function of an MLIR file.
#[derive(Clone)]
pub struct Function {
    pub source: Source,
    pub entry: Option<String>,
}

pub struct Built {
    pub code: Compiled,
    pub public: Public,
    /// Whether a call may leave something behind for the next.
    pub remembers: bool,
    /// What a mismatch with its plain loops ends in.
    doubt: &'static str,
}

#[derive(Clone, Copy)]
enum Build {
    Optimized,
    /// Upstream's loops. It has none for `hop.matmul`, so each of those is watched instead.
    Reference,
}

/// Gives each name a number, if an earlier one is the same.
fn tell_apart<'a>(names: impl Iterator<Item = &'a mut String>) {
    let mut taken = Dag::default();
    for name in names {
        *name = taken.fresh_name(name);
        taken.input(name, hopt_passes::ir::Scalar::I8, &[]);
    }
}

impl Function {
    fn export(&self, build: Build, options: &Options) -> Result<(Exported, Public)> {
        let mut module = pipeline::load(&self.source, &options.reporter)?;
        let public =
            [select(module::survey(&module, &self.source), self.entry.as_deref(), &self.source)?];
        pipeline::bufferize(&mut module)?;
        match build {
            Build::Optimized => module::optimize(&mut module, options)?,
            Build::Reference => {
                linalg::wide_sums::run(&module, |_| true);
                plain_softmax::expand_all(&module)
            }
        }
        let mut interface = module::export(&module, &public, Caller::ThisProcess)?;
        let signature = interface.functions[0].signature.as_mut().expect("it is a plain one");
        tell_apart(signature.parameters.iter_mut().map(|parameter| &mut parameter.name));
        let [public] = public;
        Ok((Exported { module, interface }, public))
    }

    /// The reference is what the function's plain loops write.
    fn against_plain_loops(self, values: Values, options: Options, doubt: &'static str) -> Verify {
        Box::new(move |found| {
            let plain =
                Arc::new(Compiled::watched(self.export(Build::Reference, &options)?.0, &options)?);
            let mut bound = Bound::new(plain, &values, Placement::staggered)?;
            let (outcome, record) = watch::during(true, || bound.run());
            outcome?;
            if let Some((_, mismatch)) = record.mismatch {
                bail!(mismatch);
            }
            let expected = bound.outputs().into_iter().map(|(_, array)| array.data);
            Ok(Reference::of_values(expected.collect())
                .check(found)
                .map_err(|it| Mismatch(it.0 + doubt))?)
        })
    }

    pub fn compile(&self, options: &Options) -> Result<Built> {
        let (exported, public) = self.export(Build::Optimized, options)?;
        let (remembers, doubt) =
            (has_variables(&exported.module), original::doubt(&exported.module));
        Ok(Built { code: Compiled::new(exported, options)?, public, remembers, doubt })
    }

    /// Its outputs are the arguments that it may write, and the arrays that it returns.
    pub fn on_cpu(self, given: Given, options: &Options) -> Result<Box<dyn Callable>> {
        let Built { code, remembers, doubt, .. } = self.compile(options)?;
        let mut code = Arc::new(code);
        let mut values = given.for_signature(code.signature())?;
        if reports_sizes(code.signature()) {
            find_sizes_of_results(&code, &mut values)?;
            if remembers {
                let quiet = Options { reporter: Reporter::default(), ..options.clone() };
                code = Arc::new(self.compile(&quiet)?.code);
            }
        }
        let bound = Bound::new(code, &values, Placement::staggered)?;
        let verify = self.against_plain_loops(values, options.clone(), doubt);
        Ok(Box::new(OnCpu { bound, operations: None, verify }))
    }

    pub fn on_gpu(
        self,
        given: Given,
        queue: &Queue,
        options: &Options,
    ) -> Result<Box<dyn Callable>> {
        let (module, public) = gpu::function::prepare(&self.source, options)?;
        let public = select(public, self.entry.as_deref(), &self.source)?;
        let function = gpu::function::Function::lift(&module, &public)?;
        let operations = Some(function.dag().operations());
        let mut plan = function.plan(&queue.gpu, options)?;
        tell_apart(plan.ports.iter_mut().map(|port| &mut port.name));
        let read = |port: &Port| Parameter::of_port(&Port { is_written: false, ..port.clone() });
        let parameters = plan.ports[..public.parameters.len()].iter().map(read).collect();
        let values = given.for_signature(&Signature { parameters, returns: Returns::Nothing })?;
        let operands = values.operands.clone();
        let verify = self.against_plain_loops(values, Options::default(), "");
        Ok(Box::new(OnGpu::new(queue, plan, &operands, operations, verify)?))
    }
}
