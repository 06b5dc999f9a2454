//! A tensor expression or an MLIR function, compiled and given its arguments.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hopt_graph::plan::Port;
use hopt_passes::enclosure::Processor;
use hopt_passes::schedule::Target;
use hopt_passes::te::{self, Dag, Data};

use super::callable::{Callable, Verify};
use super::device::{OnGpu, Queue};
use super::memory::Placement;
use super::reference::Reference;
use super::{Arrays, Bound, Compiled, Given, Values, plain_softmax, watch};
use crate::codegen::export::module::{self, Public};
use crate::codegen::export::signature::{Parameter, Returns, Signature};
use crate::codegen::export::{self, Exported};
use crate::codegen::pipeline;
use crate::codegen::{Options, expression, gpu};
use crate::mlir::source::Source;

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
        self.bound.outputs()
    }

    fn verify(&mut self, outputs: &Arrays) -> Result<()> {
        (self.verify)(outputs)
    }

    fn operations(&self) -> Option<f64> {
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
    let target = Target::new(options.cpu_or_host(), options.threads);
    let code = Compiled::of_expression(
        function,
        &expression::choose_for(function, &target, options)?,
        options,
    )?;
    let bound = Bound::new(Arc::new(code), &values, Placement::staggered)?;
    let processor =
        if options.flushes_subnormals { Processor::FlushingCpu } else { Processor::Cpu };
    let verify = against_expression(dag, values.operands, processor);
    Ok(Box::new(OnCpu { bound, operations, verify }))
}

fn select(mut public: Vec<Public>, entry: Option<&str>) -> Result<Public> {
    let names: Vec<String> = public.iter().map(|each| each.name.clone()).collect();
    public.retain(|each| {
        entry.map_or(names.len() == 1 || each.name == "main", |entry| each.name == entry)
    });
    ensure!(
        public.len() == 1,
        "choose one of the public functions with --entry: {}",
        names.join(", ")
    );
    Ok(public.remove(0))
}

/// One public function of an MLIR file.
#[derive(Clone)]
pub struct Function {
    pub source: Source,
    pub entry: Option<String>,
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
    fn compile(&self, build: Build, options: &Options) -> Result<Compiled> {
        let mut module = pipeline::load(&self.source, &options.reporter)?;
        let public = [select(module::survey(&module, &self.source), self.entry.as_deref())?];
        pipeline::bufferize(&mut module)?;
        match build {
            Build::Optimized => module::optimize(&mut module, options)?,
            Build::Reference => plain_softmax::expand_all(&module),
        }
        let mut interface = module::export(&module, &public)?;
        interface.functions.truncate(1);
        let plain = interface.functions.first_mut().filter(|it| it.definition != it.symbol);
        let signature = plain.and_then(|it| it.signature.as_mut()).context(
            "the function must take only memrefs, tensors and numbers; hopt-run takes others",
        )?;
        tell_apart(signature.parameters.iter_mut().map(|parameter| &mut parameter.name));
        match build {
            Build::Optimized => Compiled::new(Exported { module, interface }, options),
            Build::Reference => Compiled::watched(Exported { module, interface }, options),
        }
    }

    /// The reference is what the function's plain loops write.
    fn against_plain_loops(self, values: Values, options: Options) -> Verify {
        Box::new(move |found| {
            let plain = Arc::new(self.compile(Build::Reference, &options)?);
            let mut bound = Bound::new(plain, &values, Placement::staggered)?;
            let (outcome, record) = watch::during(true, || bound.run());
            outcome?;
            if let Some((_, mismatch)) = record.mismatch {
                bail!(mismatch);
            }
            let expected = bound.outputs().into_iter().map(|(_, array)| array.data);
            Ok(Reference::of_values(expected.collect()).check(found)?)
        })
    }

    /// Its outputs are the arguments that it may write, and the tensors that it returns.
    pub fn on_cpu(self, given: Given, options: &Options) -> Result<Box<dyn Callable>> {
        let code = self.compile(Build::Optimized, options)?;
        let values = given.for_signature(code.signature())?;
        let bound = Bound::new(Arc::new(code), &values, Placement::staggered)?;
        let verify = self.against_plain_loops(values, options.clone());
        Ok(Box::new(OnCpu { bound, operations: None, verify }))
    }

    pub fn on_gpu(
        self,
        given: Given,
        queue: &Queue,
        options: &Options,
    ) -> Result<Box<dyn Callable>> {
        let (module, public) = gpu::function::prepare(&self.source, options)?;
        let public = select(public, self.entry.as_deref())?;
        let function = gpu::function::Function::lift(&module, &public)?;
        let operations = Some(function.dag().operations());
        let mut plan = function.plan(&queue.gpu, options)?;
        tell_apart(plan.ports.iter_mut().map(|port| &mut port.name));
        let read = |port: &Port| Parameter::of_port(&Port { is_written: false, ..port.clone() });
        let parameters = plan.ports[..public.parameters.len()].iter().map(read).collect();
        let values = given.for_signature(&Signature { parameters, returns: Returns::Nothing })?;
        let operands = values.operands.clone();
        let verify = self.against_plain_loops(values, Options::default());
        Ok(Box::new(OnGpu::new(queue, plan, &operands, operations, verify)?))
    }
}
