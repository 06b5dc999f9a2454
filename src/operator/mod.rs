//! Tensor expressions on MLIR's side: which schedule each gets, and the function that it becomes.

#[allow(unsafe_code)]
mod compiled;
pub mod linalg;
mod linalg_body;

use std::path::Path;
use std::sync::Once;

use anyhow::Result;
use hopt_passes::ir::{Kernel, Param};
use hopt_passes::machine::Machine;
use hopt_passes::schedule::{self, Lowered, Refused, Schedule, Target};
use hopt_passes::space;
use hopt_passes::te::{Dag, TextError};

use crate::cli::output;
use crate::diagnostic::{self, Diagnostic, Failed, Position, Severity};
use crate::jit::{self, Unit};
use crate::kernel;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Module, Op, OpExt, Type, Value, arguments, attribute};
use crate::pipeline::{self, Options, Own, Step, deadline};
use crate::source::Source;
use crate::tune::{Record, Workload};

pub use compiled::{Bound, Compiled, random_inputs};

pub fn report(source: &Source, error: TextError) -> Failed {
    let TextError { line, column, message } = error;
    diagnostic::error(Some(Position { file: source.name.clone(), line, column }), message)
}

pub fn parse(source: &Source) -> Result<Dag, Failed> {
    source.text.parse().map_err(|error| report(source, error))
}

/// A schedule that the user wrote.
#[derive(Debug)]
pub struct Given {
    file: String,
    schedule: Schedule,
    lines: Vec<usize>,
}

impl Given {
    pub fn read(path: &Path) -> Result<Given> {
        let source = Source::read(path)?;
        let (schedule, lines) =
            Schedule::parse_located(&source.text).map_err(|error| report(&source, error))?;
        Ok(Given { file: source.name, schedule, lines })
    }
}

/// What to print on standard error for each tensor expression.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Printing, on standard error")]
pub struct Printing {
    /// Print each tensor expression
    #[arg(long = "print-expression")]
    pub expression: bool,
    /// Print the schedule that each gets
    #[arg(id = "print_schedule", long = "print-schedule")]
    pub schedule: bool,
    /// Print the affine IR after this many steps of it
    #[arg(long = "print-ir-after", value_name = "STEPS")]
    pub ir_after: Option<usize>,
}

impl Printing {
    pub fn is_any(self) -> bool {
        self.expression || self.schedule || self.ir_after.is_some()
    }
}

/// Lowers within the time limit.
pub fn lower(dag: &Dag, schedule: &Schedule, target: &Target<'_>) -> Result<Lowered, Refused> {
    let outcome = deadline::within(|| Ok(schedule::lower(dag, schedule, target)));
    let step = schedule.steps.len().saturating_sub(1);
    outcome.unwrap_or_else(|refusal| {
        Err(Refused {
            step,
            text: schedule.steps.last().map_or(String::new(), ToString::to_string),
            refusal,
        })
    })
}

/// The first of the model's schedules that lowers.
pub fn by_default(dag: &Dag, target: &Target<'_>) -> Result<(Schedule, Lowered), Refused> {
    let mut attempts = space::default_schedules(dag, &target.machine, target.threads)
        .into_iter()
        .map(|schedule| lower(dag, &schedule, target).map(|lowered| (schedule, lowered)));
    let first = attempts.next().expect("the empty schedule is among them");
    first.or_else(|refused| attempts.find(Result::is_ok).unwrap_or(Err(refused)))
}

/// The log's best for an expression. The first that the log does not know gets a warning.
pub fn tuned<'a>(dag: &Dag, machine: &Machine, options: &'a Options) -> Option<&'a Record> {
    static WARNING: Once = Once::new();
    let (key, log) = (Workload::Expression(dag.clone()).key(), &options.log);
    if log.has_target(machine, options.threads) && log.of(&key, machine, options.threads).is_empty()
    {
        WARNING.call_once(|| warn(None, "the log has no record of some kernels, which get their defaults; their shapes, names or passes differ from those tuned".into()));
    }
    log.best(&key, machine, options.threads)
}

fn warn(position: Option<Position>, message: String) {
    diagnostic::report(Diagnostic::new(Severity::Warning, position, message));
}

/// Lowers by the user's schedule, or else the log's best, or else the default.
pub fn choose(dag: &Dag, machine: &Machine, options: &Options) -> Result<Lowered, Failed> {
    let (target, printing) = (Target::new(*machine, options.threads), options.printing);
    printing.expression.then(|| output::note(&dag.to_string()));
    let tuned = || {
        let record = tuned(dag, machine, options)?;
        let replay = || -> Result<_> {
            let schedule: Schedule = record.schedule.parse()?;
            Ok((schedule.clone(), lower(dag, &schedule, &target)?))
        };
        replay()
            .inspect_err(|error| {
                warn(None, format!("the log's best schedule is not used: {error}"))
            })
            .ok()
    };
    let (schedule, lowered) = match &options.schedule {
        Some(given) => {
            let position = |line: Option<&usize>| {
                Some(Position { file: given.file.clone(), line: *line.unwrap_or(&1), column: 1 })
            };
            let refuse = |refused: Refused| {
                diagnostic::error(position(given.lines.get(refused.step)), refused.to_string())
            };
            let lowered = lower(dag, &given.schedule, &target).map_err(refuse)?;
            lowered
                .remarks
                .iter()
                .for_each(|remark| warn(None, format!("{}: {remark}", given.file)));
            (given.schedule.clone(), lowered)
        }
        None => tuned()
            .map_or_else(|| by_default(dag, &target), Ok)
            .map_err(|refused| diagnostic::error(None, refused.to_string()))?,
    };
    (printing.schedule || options.is_explaining).then(|| output::note(&schedule.to_string()));
    if let Some(steps) = printing.ir_after {
        let partial = lower(dag, &schedule.prefix(steps), &target)
            .map_err(|refused| diagnostic::error(None, refused.to_string()))?;
        let module = empty_module();
        define(Builder::inside(module.root(), 0), "operator", &partial.kernel);
        output::note(&module.print(false, false, true));
    }
    Ok(lowered)
}

pub fn empty_module() -> Module {
    Module::parse("").expect("nothing parses")
}

/// The types of the parameters of a kernel that takes only static row-major buffers.
pub fn parameter_types(kernel: &Kernel) -> Vec<Type> {
    let ty = |param: &Param| {
        let Param::Buffer(id) = param else { return None };
        let buffer = kernel.buffer(*id);
        Some(MemRef::dense(
            types::scalar(buffer.element),
            &Vec::from_iter(buffer.shape.iter().map(|size| size.as_constant())),
        ))
    };
    kernel.params.iter().filter_map(ty).collect()
}

pub fn define(at: Builder, name: &str, kernel: &Kernel) -> Op {
    let function = kernel::declare(at, name, &parameter_types(kernel), kernel);
    kernel::emit(function, kernel);
    function
}

/// Adds a public function with a body, and returns where that goes and its arguments.
pub fn public_function(module: &Module, name: &str, inputs: &[Type]) -> (Builder, Vec<Value>) {
    let function = (Builder::inside(module.root(), 0).op("func.func", &[]))
        .with("sym_name", attribute::string(name))
        .with("function_type", attribute::of_type(types::function(inputs, &[])))
        .region(Some(inputs))
        .build(&[]);
    (Builder::inside(function, 0), arguments(function.entry(0).expect("it has a body")))
}

/// Optimized LLVM IR in which `symbol` takes an array of pointers to the kernel's buffers.
pub fn unit(kernel: &Kernel, symbol: &str, machine: &Machine) -> Result<Unit> {
    let mut module = empty_module();
    define(Builder::inside(module.root(), 0), "hopt_operator", kernel);
    let (at, array) = public_function(&module, symbol, &[types::pointer()]);
    let buffer = |(slot, ty): (usize, Type)| {
        let slot = (at.op("llvm.getelementptr", &array))
            .with("rawConstantIndices", attribute::segments(&[slot]))
            .with("elem_type", attribute::of_type(types::pointer()))
            .value(types::pointer());
        let pointer = at.op("llvm.load", &[slot]).value(types::pointer());
        crate::build::exports::receive(at, ty, &mut std::iter::once(pointer))
    };
    at.call(
        "hopt_operator",
        &parameter_types(kernel).into_iter().enumerate().map(buffer).collect::<Vec<_>>(),
    );
    at.op("func.return", &[]).finish();
    diagnostic::capture(|| {
        pipeline::run(&mut module, &Step::Own(Own::Lower), &Options::new(*machine, 1))
    })?;
    let unit = Unit::translate(&module, &jit::Options::new(*machine))?;
    unit.optimize()?;
    Ok(unit)
}
