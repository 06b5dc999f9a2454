//! A tensor expression or an MLIR function, compiled and given its arguments.

use anyhow::{Context, Result, bail, ensure};
use hopt_graph::check_names;
use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{self, Dag, Data};

use super::memory::{Array, Call, Placement};
use super::{plain_softmax, watch};
use crate::codegen::export::exports::{self, Public};
use crate::codegen::gpu;
use crate::codegen::pipeline::{self, Own, Step};
use crate::codegen::{Options, expression, llvm};
use crate::execute::device::{OnGpu, Queue};
use crate::execute::jit::Program;
use crate::execute::{self, Bound, Compiled};
use crate::mlir::source::Source;
use crate::mlir::types::{self, MemRef};
use crate::npy::{self, Kind};

pub type Arrays = Vec<(String, npy::Array)>;

/// What `hopt run` times.
pub trait Callable {
    fn call(&mut self) -> Result<()>;

    /// How long the last call took by a device's own clock, if it ran on one.
    fn device_seconds(&self) -> Option<f64> {
        None
    }

    /// After the first call.
    fn outputs(&mut self) -> Arrays;

    /// What those should be. It fails if a check of its own shows them wrong already.
    fn reference(&mut self) -> Result<Vec<Data>>;

    /// In one call, if they are known.
    fn operations(&self) -> Option<f64>;

    /// The time of each part, as a table.
    fn profile(&mut self, _reps: u32) -> Result<String> {
        bail!("only a model has kernels to profile")
    }
}

/// A value for each input of `dag`: the one given, or else random numbers.
fn arguments(dag: &Dag, given: Arrays, seed: u64) -> Result<Vec<Data>> {
    let cells = dag.tensors.iter().map(|tensor| tensor.cells().saturating_mul(16));
    super::check_memory(cells.fold(0, i64::saturating_add))?;
    let (ids, mut inputs) = (dag.inputs(), execute::random_inputs(dag, seed));
    let names: Vec<&str> = ids.iter().map(|id| dag[*id].name.as_str()).collect();
    check_names(given.iter().map(|(name, _)| name), &names)?;
    for (name, array) in given {
        let input =
            &mut inputs[names.iter().position(|known| *known == name).expect("it is checked")];
        let data = array.into_data(Kind::Plain(input.element), &name)?;
        ensure!(
            data.shape == input.shape,
            "the input '{name}' must have the shape {:?}, but has {:?}",
            input.shape,
            data.shape
        );
        *input = data;
    }
    Ok(inputs)
}

/// The reference of an expression. It fails if `found` is not even near.
fn evaluate(dag: &Dag, inputs: &[Data], found: &[Data], processor: Processor) -> Result<Vec<Data>> {
    /// Ranges take ten times as long as values, and on tame numbers one tolerance serves all cells.
    const MAX_TAME_OPERATIONS: f64 = 1e8;
    let is_tame = |cell: &f64| cell.abs() <= 16.0 && (cell * 16.0).fract() == 0.0;
    let needs_ranges = dag.operations() <= MAX_TAME_OPERATIONS
        || !inputs.iter().all(|input| input.floats().iter().all(is_tame));
    let inputs = Vec::from_iter(inputs);
    if needs_ranges {
        if let Some(violation) = Enclosure::new(dag, &inputs, processor).violation(found) {
            bail!("verification failed: {violation}");
        }
        // The evaluator keeps subnormals and has libm's `f64`, so the ranges are all that can be asked.
        let has_doubles = dag.tensors.iter().any(|tensor| tensor.element == Scalar::F64);
        if processor == Processor::FlushingCpu || processor == Processor::Gpu && has_doubles {
            return Ok(found.to_vec());
        }
    }
    Ok(te::evaluate(dag, &inputs))
}

pub struct Expression {
    code: Compiled,
    inputs: Vec<Data>,
    bound: Bound,
    processor: Processor,
}

impl Expression {
    pub fn new(dag: &Dag, given: Arrays, seed: u64, options: &Options) -> Result<Expression> {
        let machine = options.cpu_or_host();
        let inputs = arguments(dag, given, seed)?;
        let code =
            Compiled::with_options(dag, &expression::choose(dag, &machine, options)?, options)?;
        let bound = code.bind(&inputs.iter().collect::<Vec<_>>(), Placement::staggered)?;
        let processor =
            if options.flushes_subnormals { Processor::FlushingCpu } else { Processor::Cpu };
        Ok(Expression { code, inputs, bound, processor })
    }

    pub fn on_gpu(
        queue: &Queue,
        dag: Dag,
        given: Arrays,
        seed: u64,
        options: &Options,
    ) -> Result<OnGpu> {
        let (inputs, operations) = (arguments(&dag, given, seed)?, Some(dag.operations()));
        let plan = gpu::plan_of_expression(&dag, gpu::compile(&dag, &queue.gpu, options)?);
        let reference =
            move |inputs: &[Data], found: &[Data]| evaluate(&dag, inputs, found, Processor::Gpu);
        OnGpu::new(queue, plan, inputs, operations, Box::new(reference))
    }
}

impl Callable for Expression {
    fn call(&mut self) -> Result<()> {
        self.code.run(&mut self.bound);
        Ok(())
    }

    fn outputs(&mut self) -> Arrays {
        let names = self.code.dag.outputs().into_iter().map(|id| self.code.dag[id].name.clone());
        names.zip(self.bound.outputs().into_iter().map(npy::Array::plain)).collect()
    }

    fn reference(&mut self) -> Result<Vec<Data>> {
        evaluate(&self.code.dag, &self.inputs, &self.bound.outputs(), self.processor)
    }

    fn operations(&self) -> Option<f64> {
        Some(self.code.dag.operations())
    }
}

/// A function on static row-major memrefs or tensors. Its outputs are those that it may write.
pub struct Function {
    source: Source,
    entry: Option<String>,
    options: Options,
    program: Program,
    /// Each parameter's name, whether it is written, and its first value.
    parameters: Vec<(String, bool, Data)>,
    arrays: Vec<Array>,
}

type Port = (String, bool, Scalar, Vec<i64>);

#[derive(Clone, Copy, PartialEq)]
enum Build {
    Optimized,
    /// Upstream's loops. It has none for `hop.matmul`, so each of those is watched instead.
    Reference,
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

fn compile(
    source: &Source,
    entry: Option<&str>,
    build: Build,
    options: &Options,
) -> Result<(Program, Vec<Port>)> {
    let mut module = source.parse(&options.reporter)?;
    let public = [select(exports::survey(&module, source), entry)?];
    pipeline::bufferize(&mut module)?;
    match build {
        Build::Optimized => [Own::Operators, Own::All]
            .into_iter()
            .try_for_each(|own| pipeline::run(&mut module, &Step::Own(own), options))?,
        Build::Reference => plain_softmax::expand_all(&module),
    }
    let (inputs, results) = exports::signature(module.symbols()[&public[0].name]);
    let function = exports::add(&module, &public)?.functions.into_iter().next();
    let ports = function.as_ref().and_then(|function| {
        let port = |(ty, parameter): (
            &crate::mlir::Type,
            &crate::codegen::export::interface::Parameter,
        )| {
            let memref = MemRef::of(*ty).filter(|memref| memref.is_row_major(*ty))?;
            let shape = memref.sizes.into_iter().collect::<Option<_>>()?;
            Some((
                parameter.name.clone(),
                !parameter.ty.starts_with("const"),
                types::as_scalar(memref.element)?,
                shape,
            ))
        };
        let arrays = inputs.iter().chain(results.iter().filter(|ty| MemRef::of(**ty).is_some()));
        arrays.zip(&function.prototype.as_ref()?.1).map(port).collect::<Option<Vec<Port>>>()
    });
    let (function, ports) = function.zip(ports).context(
        "the function must take only static row-major memrefs or tensors; hopt-run takes others",
    )?;
    pipeline::run(&mut module, &Step::Own(Own::Lower), options)?;
    let hooks = (build == Build::Reference).then(|| watch::hooks(&module));
    let jit = llvm::Options { hooks, ..llvm::Options::new(options.machine(&module)?) };
    Ok((Program::compile(&module, &function.definition, &jit)?, ports))
}

fn allocate(parameters: &[(String, bool, Data)]) -> Result<Vec<Array>> {
    parameters
        .iter()
        .enumerate()
        .map(|(at, (.., data))| Array::of(data, Placement::staggered(at)))
        .collect()
}

fn written<'a>(
    parameters: &'a [(String, bool, Data)],
    arrays: &'a mut [Array],
) -> impl Iterator<Item = (&'a String, Data)> {
    parameters
        .iter()
        .zip(arrays)
        .filter(|((_, is_written, _), _)| *is_written)
        .map(|((name, ..), array)| (name, array.data()))
}

/// Each port with a name of its own, whether it is written, and its first value.
fn parameters(ports: &[Port], given: Arrays, seed: u64) -> Result<Vec<(String, bool, Data)>> {
    let mut inputs = Dag::default();
    for (name, _, element, shape) in ports {
        inputs.input(&inputs.fresh_name(name), *element, shape);
    }
    let values = inputs.tensors.iter().zip(ports).zip(arguments(&inputs, given, seed)?);
    Ok(values.map(|((tensor, port), data)| (tensor.name.clone(), port.1, data)).collect())
}

/// What the function's plain loops write.
fn run_plainly(
    source: &Source,
    entry: Option<&str>,
    options: &Options,
    parameters: &[(String, bool, Data)],
) -> Result<Vec<Data>> {
    let (plain, _) = compile(source, entry, Build::Reference, options)?;
    let mut arrays = allocate(parameters)?;
    let call = Call::of_pointers(&plain, &arrays, false)?;
    if let Some((_, mismatch)) = watch::during(true, || call.run()).1.mismatch {
        bail!("verification failed: {mismatch}");
    }
    Ok(written(parameters, &mut arrays).map(|(_, data)| data).collect())
}

impl Function {
    pub fn on_gpu(
        queue: &Queue,
        source: &Source,
        entry: Option<&str>,
        given: Arrays,
        seed: u64,
        options: &Options,
    ) -> Result<OnGpu> {
        let (module, public) = gpu::function::prepare(source, options)?;
        let function = gpu::function::Function::lift(&module, &select(public, entry)?)?;
        let operations = Some(function.dag().operations());
        let mut plan = function.plan(&queue.gpu, options)?;
        let port = |it: &hopt_graph::plan::Port| {
            (it.name.clone(), it.is_written, it.kind.storage(), it.shape.clone())
        };
        let parameters = parameters(&Vec::from_iter(plan.ports.iter().map(port)), given, seed)?;
        plan.ports
            .iter_mut()
            .zip(&parameters)
            .for_each(|(port, (name, ..))| port.name.clone_from(name));
        let values = parameters.iter().map(|(.., data)| data.clone()).collect();
        let (source, entry, plain) = (source.clone(), entry.map(String::from), Options::default());
        let reference = move |_: &[Data], _: &[Data]| {
            run_plainly(&source, entry.as_deref(), &plain, &parameters)
        };
        OnGpu::new(queue, plan, values, operations, Box::new(reference))
    }

    pub fn new(
        source: &Source,
        entry: Option<&str>,
        given: Arrays,
        seed: u64,
        options: &Options,
    ) -> Result<Function> {
        let (program, ports) = compile(source, entry, Build::Optimized, options)?;
        let parameters = parameters(&ports, given, seed)?;
        let (arrays, entry) = (allocate(&parameters)?, entry.map(String::from));
        Ok(Function {
            source: source.clone(),
            entry,
            options: options.clone(),
            program,
            parameters,
            arrays,
        })
    }
}

impl Callable for Function {
    fn call(&mut self) -> Result<()> {
        Call::of_pointers(&self.program, &self.arrays, false).map(|call| _ = call.run())
    }

    fn outputs(&mut self) -> Arrays {
        written(&self.parameters, &mut self.arrays)
            .map(|(name, data)| (name.clone(), npy::Array::plain(data)))
            .collect()
    }

    fn reference(&mut self) -> Result<Vec<Data>> {
        run_plainly(&self.source, self.entry.as_deref(), &self.options, &self.parameters)
    }

    fn operations(&self) -> Option<f64> {
        None
    }
}
