//! `-hopt-operators`: lifts each run of linalg ops to one tensor expression, and calls its kernel.
//!
//! The ops must be on row-major memrefs whose overlaps are known: arguments of the function,
//! allocations, constant globals, and reshapings of those. Each write gives its memref a new tensor.

mod body;
pub mod fold;
pub mod function;
mod sizes;
mod weights;
pub mod wide_sums;

use hopt_passes::machine::Machine;
use hopt_passes::schedule::{Schedule, Target};
use hopt_passes::te::{Dag, Function, MAX_CELLS, MAX_TENSORS, TensorId};

use crate::codegen::Options;
use crate::codegen::expression::{self, Variant};
use crate::codegen::log::key;
use crate::diagnostic::{self, Failed};
use crate::mlir::hop::{self, raise};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    BlockLike, Builder, Module, Op, OpExt, OperationLike, Type, Value, ValueLike, attribute,
    constants, definition, ops, raw,
};
use sizes::Sizes;

/// What may stand between the ops of a run, since it neither reads nor writes a cell.
const BYSTANDERS: [&str; 5] =
    ["arith.constant", "memref.dim", "memref.alloc", "memref.alloca", "memref.get_global"];

#[derive(Clone, Default)]
pub struct Run {
    /// Its extents are those of `sizes`.
    dag: Dag,
    sizes: Sizes,
    ops: Vec<Op>,
    /// The memref behind each input.
    inputs: Vec<Value>,
    /// The tensor that each memref holds by now.
    contents: Vec<(Value, TensorId)>,
    outputs: Vec<Value>,
}

fn is_allocation(memref: Value) -> bool {
    definition(memref).is_some_and(|op| op.is("memref.alloc") || op.is("memref.alloca"))
}

/// An expression takes an `f64` to a 16-bit float by way of `f32`, where MLIR rounds once.
fn would_round_twice(op: Op) -> bool {
    let bytes = |value: Value| types::as_scalar(value.r#type()).map(|element| element.bytes());
    let skips_f32 =
        |cast: &Op| [cast.inputs()[0], cast.outputs()[0]].map(bytes) == [Some(8), Some(2)];
    op.find_all("arith.truncf").iter().any(skips_f32)
}

impl Run {
    /// The element type and the shape of a memref that can be lifted.
    fn describe(&mut self, memref: Value) -> Option<(hopt_passes::ir::Scalar, Vec<i64>)> {
        let whole = constants::whole(memref);
        let is_argument = definition(whole).is_none()
            && raw::defining_block(whole).parent_operation()?.is("func.func");
        let is_global = definition(whole).and_then(hop::weights::constant_global).is_some();
        let ty = MemRef::of(memref.r#type()).filter(|ty| ty.is_row_major(memref.r#type()))?;
        (is_argument || is_global || is_allocation(whole))
            .then_some((types::as_scalar(ty.element)?, self.sizes.of(memref)))
    }

    fn read(&mut self, memref: Value) -> Option<TensorId> {
        if let Some((_, tensor)) = self.contents.iter().find(|(holder, _)| *holder == memref) {
            return Some(*tensor);
        }
        let (element, shape) = self.describe(memref)?;
        let tensor = self.dag.input(&format!("in{}", self.inputs.len()), element, &shape);
        self.inputs.push(memref);
        self.contents.push((memref, tensor));
        Some(tensor)
    }

    fn write(&mut self, memref: Value, tensor: TensorId) {
        self.contents.retain(|(holder, _)| *holder != memref);
        self.contents.push((memref, tensor));
    }

    /// What a memref holds by now, if the run has written it.
    fn written(&self, memref: Value) -> Option<TensorId> {
        let (_, tensor) = self.contents.iter().find(|(holder, _)| *holder == memref)?;
        self.dag[*tensor].compute().map(|_| *tensor)
    }

    /// Whether it writes cells that it also knows in another shape.
    fn has_overlap(&self) -> bool {
        let memrefs = || self.contents.iter().map(|(memref, _)| *memref);
        memrefs().filter(|memref| self.written(*memref).is_some()).any(|written| {
            memrefs().any(|other| {
                other != written && constants::whole(other) == constants::whole(written)
            })
        })
    }

    fn keep(&mut self, outputs: impl Iterator<Item = TensorId>) {
        outputs.for_each(|tensor| self.dag.output(tensor));
        let needed = self.dag.needed();
        self.dag = self.dag.retain(|id| needed[id.0] || self.dag[id].compute().is_none());
    }

    /// The DAG with these outputs, and the memref behind each of its inputs.
    fn finish(mut self, outputs: impl Iterator<Item = TensorId>) -> (Dag, Vec<Value>) {
        self.keep(outputs);
        (self.dag, self.inputs)
    }

    fn next_name(&self) -> String {
        format!("t{}", self.dag.tensors.len() - self.inputs.len())
    }

    /// What a closed run computes.
    pub fn function(&self) -> Function {
        self.sizes.function(&self.dag).expect("it was valid with each op that it took")
    }

    /// Removes its ops.
    pub fn erase(self) {
        self.ops.into_iter().for_each(raw::erase);
    }

    /// The run with one more op, if that can be lifted. Ops on static shapes stay among themselves,
    /// so that their kernels keep their records in tuning logs.
    fn with(&self, op: Op) -> Option<Run> {
        let is_dynamic = |operand: &Value| {
            raw::shape(operand.r#type()).is_some_and(|(_, sizes)| sizes.contains(&None))
        };
        let is_alike =
            self.ops.is_empty() || op.inputs().iter().any(is_dynamic) != self.sizes.is_empty();
        if !is_alike || op.get(raise::PLAIN).is_some() || would_round_twice(op) {
            return None;
        }
        let mut longer = self.clone();
        body::lift(op, &mut longer).filter(|()| longer.dag.tensors.len() < MAX_TENSORS / 2)?;
        (!longer.has_overlap()).then(|| longer.ops.push(op))?;
        let mut whole = longer.dag.clone();
        whole.output(whole.ids().rfind(|id| whole[*id].compute().is_some())?);
        longer.sizes.function(&whole).map(|_| longer)
    }

    /// What is written is an output, unless it is a temporary that only the run uses.
    fn close(mut self) -> Option<Run> {
        let is_own = |user: Op| self.ops.contains(&user) || user.is("memref.dealloc");
        let is_temporary = |memref: Value| {
            is_allocation(memref)
                && !self.inputs.contains(&memref)
                && raw::users(memref).into_iter().all(is_own)
        };
        let mut written: Vec<(Value, TensorId)> = self.contents.clone();
        written.retain(|(memref, tensor)| {
            self.dag[*tensor].compute().is_some() && !is_temporary(*memref)
        });
        written.sort_by_key(|(_, tensor)| *tensor);
        self.keep(written.iter().map(|(_, tensor)| *tensor));
        self.outputs = written.into_iter().map(|(memref, _)| memref).collect();
        (!self.outputs.is_empty()).then_some(self)
    }
}

/// The runs of a module whose linalg ops are prepared. A product on its own is left for
/// `hop.matmul`, unless it `takes_products`.
pub fn runs(module: &Module, takes_products: bool) -> Vec<Run> {
    let (mut found, mut blocks) = (Vec::new(), Vec::new());
    let is_outermost = |op: &Op| {
        op.kind().starts_with("linalg.")
            && !op.parent_operation().is_some_and(|parent| parent.kind().starts_with("linalg."))
    };
    for block in
        module.root().descendants().into_iter().filter(is_outermost).filter_map(|op| op.block())
    {
        blocks.extend((!blocks.contains(&block)).then_some(block));
    }
    for block in blocks {
        let mut run = Run::default();
        for op in ops(block).filter(|op| !BYSTANDERS.contains(&op.kind())) {
            run = run.with(op).unwrap_or_else(|| {
                found.push(run);
                Run::default().with(op).unwrap_or_default()
            });
        }
        found.push(run);
    }
    found.retain(|run| takes_products || !matches!(run.ops[..], [only] if raise::is_product(only)));
    found.into_iter().filter_map(Run::close).collect()
}

/// The same, once what depends on constants alone is computed, and with its weights known as such.
pub fn runs_with_weights(module: &Module, takes_products: bool) -> Vec<Run> {
    fold::run(module);
    runs(module, takes_products).into_iter().map(Run::with_weights).collect()
}

/// Whether the user's schedule, or a record of the log, is for ops with constants just as they stand.
/// That is how release 0.1.0 lifted them.
fn is_scheduled_as_written(module: &Module, target: &Target<'_>, options: &Options) -> bool {
    let records = options.log.on(target.machine.name, options.threads);
    if options.schedule.is_none() && records.is_empty() {
        return false;
    }
    let is_scheduled = |function: Function| match &options.schedule {
        Some(given) => expression::lower(&function, given.schedule.clone(), target).is_ok(),
        None => records.best(&key::of_function(&function)).is_some(),
    };
    let has_matrix = |run: &&Run| {
        let mut inputs = run.dag.inputs().into_iter().zip(&run.inputs);
        inputs.any(|(id, memref)| run.dag[id].shape.len() > 1 && hop::weights::is_constant(*memref))
    };
    runs(module, options.schedule.is_some())
        .iter()
        .filter(has_matrix)
        .map(Run::function)
        .any(is_scheduled)
}

pub fn run(module: &Module, machine: &Machine, options: &Options) -> Result<(), Failed> {
    let target = Target::new(*machine, options.threads);
    let find =
        if is_scheduled_as_written(module, &target, options) { runs } else { runs_with_weights };
    replace(module, find(module, options.schedule.is_some()), |function| {
        expression::choose_for(function, &target, options)
    })
}

/// Gives each `linalg.softmax` plain loops. Upstream has none for it.
pub fn expand_softmax(module: &Module, machine: &Machine) -> Result<(), Failed> {
    let all = module.root().find_all("linalg.softmax").into_iter();
    replace(module, all.filter_map(|op| Run::default().with(op)?.close()).collect(), |function| {
        let plain = Variant::new(
            function.clone(),
            (&Schedule::default()).into(),
            &Target::new(*machine, 1),
        );
        plain.map(|only| vec![only]).map_err(|refused| diagnostic::error(None, refused.to_string()))
    })
}

fn replace(
    module: &Module,
    runs: Vec<Run>,
    lower: impl Fn(&Function) -> Result<Vec<Variant>, Failed>,
) -> Result<(), Failed> {
    let taken = module.symbols();
    let mut names = (0..).map(|number| format!("hopt_operator_{number}")).filter(|name| {
        !taken.contains_key(name)
            && !taken
                .keys()
                .any(|other| other.strip_prefix(name).is_some_and(|it| it.starts_with('_')))
    });
    for (mut run, name) in runs.into_iter().zip(&mut names) {
        let last = run.ops[run.ops.len() - 1];
        let Some(host) = last.ancestors().find(|op| op.is("func.func")) else { continue };
        let function = run.function();
        let (variants, at) = (lower(&function)?, Builder::before(host));
        let weights = run.take_weights(&variants);
        let parameters = match weights.is_empty() {
            true => expression::define_all(at, &name, &function, &variants),
            false => weights::define_all(at, &name, &function, &variants, &weights),
        };
        run.give_way(&name, &parameters);
        constants::remove_unused(weights.into_iter().map(|(_, memref)| memref));
    }
    Ok(())
}

impl Run {
    /// Puts a call of its kernel in the place of its ops.
    fn give_way(self, callee: &str, parameters: &[Type]) {
        let at = Builder::before(self.ops[self.ops.len() - 1]);
        let sizes = self.sizes.check(at);
        let memrefs = self.contents.iter().map(|(memref, _)| *memref);
        let temporaries = Vec::from_iter(
            memrefs.filter(|it| !self.inputs.contains(it) && !self.outputs.contains(it)),
        );
        let has_loops = !self.ops.iter().any(|op| op.is("linalg.softmax"));
        match sizes::are_within_limit(at, &sizes) {
            Some(fits) if has_loops => {
                let [then, otherwise] = at.op("scf.if", &[fits]).sides("scf.yield");
                self.call(then, callee, sizes, parameters);
                return self.keep_as_loops(otherwise, &temporaries);
            }
            Some(fits) => {
                let message =
                    format!("error: a size of 'linalg.softmax' is past the limit of {MAX_CELLS}");
                at.op("cf.assert", &[fits]).with("msg", attribute::string(&message)).finish();
            }
            None => {}
        }
        self.call(at, callee, sizes, parameters);
        self.erase();
        for memref in temporaries {
            raw::users(memref).into_iter().chain(definition(memref)).for_each(raw::erase);
        }
    }

    /// A kernel's outputs overlap none of its inputs, so one that is both is copied.
    fn call(&self, at: Builder, callee: &str, sizes: Vec<Value>, parameters: &[Type]) {
        let mut copies = Vec::new();
        let mut input = |&memref: &Value| {
            if !self.outputs.contains(&memref) {
                return memref;
            }
            let (_, shape) = raw::shape(memref.r#type()).expect("it is a memref");
            let open = (0..shape.len()).filter(|axis| shape[*axis].is_none());
            let open = Vec::from_iter(open.map(|axis| at.dim(memref, axis)));
            let copy =
                at.op("memref.alloc", &open).segments(&[open.len(), 0]).value(memref.r#type());
            at.op("memref.copy", &[memref, copy]).finish();
            copies.push(copy);
            copy
        };
        let memrefs = self.inputs.iter().map(&mut input).chain(self.outputs.iter().copied());
        let cast = |(operand, ty): (Value, &Type)| match operand.r#type() == *ty {
            true => operand,
            false => at.op("memref.cast", &[operand]).value(*ty),
        };
        at.call(
            callee,
            &Vec::from_iter(sizes.into_iter().chain(memrefs).zip(parameters).map(cast)),
        );
        copies.into_iter().for_each(|copy| at.op("memref.dealloc", &[copy]).finish());
    }

    /// Moves its ops, with their temporaries, to where they serve the sizes that no expression takes.
    fn keep_as_loops(self, at: Builder, temporaries: &[Value]) {
        let allocations = temporaries.iter().filter_map(|memref| definition(*memref));
        self.ops.iter().for_each(|op| raw::set(*op, raise::PLAIN, attribute::unit()));
        allocations.chain(self.ops).for_each(|op| at.adopt(op));
        for &memref in temporaries {
            raw::users(memref)
                .into_iter()
                .filter(|op| op.is("memref.dealloc"))
                .for_each(raw::erase);
            if definition(memref).is_some_and(|op| op.is("memref.alloc")) {
                at.op("memref.dealloc", &[memref]).finish();
            }
        }
    }
}
