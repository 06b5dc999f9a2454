//! The plan of an MLIR function. Its ports are its arguments, and then its results.

use anyhow::{Context, Result, anyhow, ensure};
use hopt_graph::plan::{Area, Place, Port, Rows, Step, Transfer};
use hopt_passes::gpu::Gpu;
use hopt_passes::product::Product;
use hopt_passes::te::{Dag, Data, TensorId};

use super::library::Export;
use super::{BUFFER_ALIGNMENT, Plan};
use crate::codegen::export::interface;
use crate::codegen::export::module::{Public, survey};
use crate::codegen::linalg::function::{self, Lifted};
use crate::codegen::{Options, pipeline};
use crate::mlir::source::Source;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Module, Op, OpExt, Value, arguments, constants, definition, error_at};
use crate::npy::Kind;

/// The public functions of a module, ready to be lifted.
pub fn prepare(source: &Source, options: &Options) -> Result<(Module, Vec<Public>)> {
    let mut module = pipeline::load(source, &options.reporter)?;
    let public = survey(&module, source);
    ensure!(!public.is_empty(), "'{}' has no public function", source.name);
    pipeline::bufferize(&mut module)?;
    pipeline::prepare_linalg(&mut module)?;
    Ok((module, public))
}

/// A plan for each public function.
pub fn exports(source: &Source, gpu: &Gpu, options: &Options) -> Result<Vec<Export>> {
    let (module, public) = prepare(source, options)?;
    let export = |each: &Public| {
        Ok((interface::symbol(&each.name), Function::lift(&module, each)?.plan(gpu, options)?))
    };
    public.iter().map(export).collect()
}

fn ports(function: Op, public: &Public) -> Result<Vec<Port>> {
    let (inputs, results) = types::of_function(function);
    let suffix = |number: usize| if number == 1 { String::new() } else { number.to_string() };
    let names = (1..).map(|number| (format!("result{}", suffix(number)), true));
    let port = |(ty, (name, is_written))| {
        let memref = MemRef::of(ty).filter(|memref| memref.is_row_major(ty))?;
        let kind = Kind::Plain(types::as_scalar(memref.element)?);
        Some(Port {
            name,
            kind,
            shape: memref.sizes.into_iter().collect::<Option<_>>()?,
            is_written,
        })
    };
    let all = inputs.into_iter().chain(results).zip(public.parameters.iter().cloned().chain(names));
    all.map(port).collect::<Option<_>>().ok_or_else(|| {
        let message =
            "on a GPU, a function takes and returns only static row-major memrefs or tensors";
        error_at(function, message).into()
    })
}

/// The cells of the constant global that a memref is, if it is one.
fn constant(module: &Module, memref: Value, bytes: i64) -> Result<Option<Vec<u8>>> {
    let Some(access) = definition(memref).filter(|op| op.is("memref.get_global")) else {
        return Ok(None);
    };
    let global = module.symbols()[&access.string("name").context("a global has a name")?];
    let cells =
        global.get("initial_value").and_then(|value| constants::bytes_of(value, bytes as usize));
    Ok(Some(
        cells
            .ok_or_else(|| error_at(global, "the file does not have the cells of this constant"))?,
    ))
}

/// Whether each cell of an input is read only to compute the same cell of this output.
fn can_overwrite(dag: &Dag, input: TensorId, output: TensorId) -> bool {
    dag.ids().all(|id| {
        let mut reads = dag[id].reads().into_iter().filter(|(read, _)| *read == input);
        reads.all(|(_, index)| {
            id == output && dag[id].reduction().is_none() && dag[id].is_identity(index)
        })
    })
}

/// One expression, and the places of its inputs and its outputs in a plan that has no steps yet.
pub struct Function {
    dag: Dag,
    places: Vec<Place>,
    plan: Plan,
}

impl Function {
    pub fn lift(module: &Module, public: &Public) -> Result<Function> {
        let function = module.symbols()[&public.name];
        let mut plan = Plan::new(ports(function, public)?, BUFFER_ALIGNMENT);
        let Lifted { dag, inputs, outputs } = function::lift(function)?;
        let (given, mut places) =
            (arguments(function.entry(0).expect("it has a body")), Vec::new());
        for (memref, id) in inputs.into_iter().zip(dag.inputs()) {
            let (position, bytes) = (given.iter().position(|it| *it == memref), dag[id].bytes());
            places.push(match (position, constant(module, memref, bytes)?) {
                (Some(at), _) => Place::port(at),
                (_, Some(bytes)) => {
                    let (element, shape) = (dag[id].element, dag[id].shape.clone());
                    let offset = plan.add_weights(Data { element, shape, bytes }.into(), None);
                    Place { area: Area::Weights, offset }
                }
                _ => plan.reserve(bytes),
            });
        }
        places.extend(outputs.into_iter().map(Place::port));
        Ok(Function { dag, places, plan })
    }

    /// Its ports are A, B and C.
    pub fn of_product(product: &Product) -> Result<Function> {
        let (mut dag, operands) = (Dag::default(), [product.a, product.b, product.c]);
        let result = function::define_product(&mut dag, product, |dag, number, shape| {
            Some(dag.input(["A", "B", "C"][number], operands[number].element, shape))
        });
        let result = result.context("on a GPU, a product's sizes must be static")?;
        dag.output(result);
        dag.check().map_err(|reason| anyhow!(reason))?;
        let mut ports = Port::all_of(&dag);
        let places = (0..ports.len()).map(|at| Place::port(at.min(2))).collect();
        ports.drain(2..ports.len() - 1);
        ports[2].name = "C".into();
        Ok(Function { dag, places, plan: Plan::new(ports, BUFFER_ALIGNMENT) })
    }

    pub fn dag(&self) -> &Dag {
        &self.dag
    }

    /// An input that an output would overwrite too soon is copied first.
    pub fn plan(self, gpu: &Gpu, options: &Options) -> Result<Plan> {
        let Function { dag, mut places, mut plan } = self;
        let (inputs, outputs) = (dag.inputs(), dag.outputs());
        for (at, &input) in inputs.iter().enumerate() {
            let writer = places[inputs.len()..].iter().position(|place| *place == places[at]);
            if writer.is_some_and(|writer| !can_overwrite(&dag, input, outputs[writer])) {
                let (from, bytes) = (places[at], dag[input].bytes());
                places[at] = plan.reserve(bytes);
                plan.steps.push(Step::Copy(Transfer {
                    from,
                    to: places[at],
                    bytes,
                    rows: Rows::one(),
                }));
            }
        }
        super::plan::call(&mut plan, super::compile(&dag, gpu, options)?, places);
        Ok(plan)
    }
}
