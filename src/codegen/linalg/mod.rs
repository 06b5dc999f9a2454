//! `-hopt-operators`: lifts each run of linalg ops to one tensor expression, and calls its kernel.
//!
//! The ops must be on static row-major memrefs that cannot be views of each other: arguments of the
//! function, allocations and constant globals. Each write gives its memref a new tensor.

mod body;
pub mod function;

use hopt_passes::machine::Machine;
use hopt_passes::schedule::{Lowered, Schedule, Target};
use hopt_passes::te::{Dag, MAX_TENSORS, TensorId};

use crate::codegen::{Options, expression};
use crate::diagnostic::{self, Failed};
use crate::mlir::hop::raise;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    BlockLike, Builder, Module, Op, OpExt, OperationLike, Value, ValueLike, definition, ops, raw,
};

/// What may stand between the ops of a run, since it neither reads nor writes a cell.
const BYSTANDERS: [&str; 4] =
    ["arith.constant", "memref.alloc", "memref.alloca", "memref.get_global"];

#[derive(Clone, Default)]
pub struct Run {
    pub dag: Dag,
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

impl Run {
    /// The element type and the shape of a memref that can be lifted.
    fn describe(memref: Value) -> Option<(hopt_passes::ir::Scalar, Vec<i64>)> {
        let is_argument = definition(memref).is_none()
            && raw::defining_block(memref).parent_operation()?.is("func.func");
        let is_global = definition(memref).is_some_and(|op| op.is("memref.get_global"))
            && crate::mlir::hop::weights::is_constant(memref);
        let ty = MemRef::of(memref.r#type()).filter(|ty| ty.is_row_major(memref.r#type()))?;
        let shape = ty.sizes.iter().copied().collect::<Option<_>>()?;
        (is_argument || is_global || is_allocation(memref))
            .then_some((types::as_scalar(ty.element)?, shape))
    }

    fn read(&mut self, memref: Value) -> Option<TensorId> {
        if let Some((_, tensor)) = self.contents.iter().find(|(holder, _)| *holder == memref) {
            return Some(*tensor);
        }
        let (element, shape) = Run::describe(memref)?;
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

    /// Removes its ops.
    pub fn erase(self) {
        self.ops.into_iter().for_each(raw::erase);
    }

    /// The run with one more op, if that can be lifted.
    fn with(&self, op: Op) -> Option<Run> {
        let mut longer = self.clone();
        body::lift(op, &mut longer).filter(|()| longer.dag.tensors.len() < MAX_TENSORS / 2)?;
        longer.ops.push(op);
        let mut whole = longer.dag.clone();
        whole.output(whole.ids().rfind(|id| whole[*id].compute().is_some())?);
        whole.check().is_ok().then_some(longer)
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

pub fn run(module: &Module, machine: &Machine, options: &Options) -> Result<(), Failed> {
    replace(module, runs(module, options.schedule.is_some()), |dag| {
        expression::choose(dag, machine, options)
    })
}

/// Gives each `linalg.softmax` plain loops. Upstream has none for it.
pub fn expand_softmax(module: &Module, machine: &Machine) -> Result<(), Failed> {
    let all = module.root().find_all("linalg.softmax").into_iter();
    replace(module, all.filter_map(|op| Run::default().with(op)?.close()).collect(), |dag| {
        expression::lower(dag, &Schedule::default(), &Target::new(*machine, 1))
            .map_err(|refused| diagnostic::error(None, refused.to_string()))
    })
}

fn replace(
    module: &Module,
    runs: Vec<Run>,
    lower: impl Fn(&Dag) -> Result<Lowered, Failed>,
) -> Result<(), Failed> {
    let taken = module.symbols();
    let mut names = (0..)
        .map(|number| format!("hopt_operator_{number}"))
        .filter(|name| !taken.contains_key(name));
    for (run, name) in runs.into_iter().zip(&mut names) {
        let last = run.ops[run.ops.len() - 1];
        let mut ancestors = std::iter::successors(Some(last), |op| op.parent_operation());
        let Some(function) = ancestors.find(|op| op.is("func.func")) else { continue };
        expression::define(Builder::before(function), &name, &lower(&run.dag)?.kernel);

        // A kernel's outputs overlap none of its inputs.
        let (at, mut copies) = (Builder::before(last), Vec::new());
        let mut input = |memref: &Value| {
            if !run.outputs.contains(memref) {
                return *memref;
            }
            let copy = at.op("memref.alloc", &[]).segments(&[0, 0]).value(memref.r#type());
            at.op("memref.copy", &[*memref, copy]).finish();
            copies.push(copy);
            copy
        };
        let operands: Vec<Value> =
            run.inputs.iter().map(&mut input).chain(run.outputs.iter().copied()).collect();
        at.call(&name, &operands);
        copies.into_iter().for_each(|copy| at.op("memref.dealloc", &[copy]).finish());
        let temporaries = run
            .contents
            .iter()
            .map(|(memref, _)| *memref)
            .filter(|memref| !operands.contains(memref) && !run.inputs.contains(memref));
        let temporaries: Vec<Value> = temporaries.collect();
        run.erase();
        for memref in temporaries {
            raw::users(memref).into_iter().chain(definition(memref)).for_each(raw::erase);
        }
    }
    Ok(())
}
