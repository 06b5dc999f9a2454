//! Which schedule a tensor expression gets: the user's, the log's best, or the default.

use anyhow::Result;
use hopt_passes::gpu::{self, Gpu, Program};
use hopt_passes::machine::Machine;
use hopt_passes::schedule::{self, Lowered, Refused, Target};
use hopt_passes::space;
use hopt_passes::te::Dag;

use super::{define, empty_module};
use crate::codegen::Options;
use crate::codegen::log::{Record, key};
use crate::diagnostic::{self, Failed, Position};
use crate::mlir::Builder;
use crate::system::deadline;

/// A processor that schedules are lowered for. A GPU's schedule may have every step of a CPU's, so
/// that type stands for both.
pub trait Scheduled {
    type Lowered;

    /// What a tuning log calls it.
    fn name(&self) -> String;

    /// Best first. The last always lowers.
    fn defaults(&self, dag: &Dag) -> Vec<gpu::Schedule>;

    /// Why the first of those is best, in paragraphs.
    fn explain(&self, _: &Dag) -> Vec<String> {
        Vec::new()
    }

    fn lower(&self, dag: &Dag, schedule: &gpu::Schedule) -> Result<Self::Lowered, Refused>;

    /// As MLIR.
    fn print(&self, lowered: &Self::Lowered) -> String;

    fn remarks(_: &Self::Lowered) -> &[String] {
        &[]
    }
}

impl Scheduled for Target<'_> {
    type Lowered = Lowered;

    fn name(&self) -> String {
        self.machine.name.into()
    }

    fn defaults(&self, dag: &Dag) -> Vec<gpu::Schedule> {
        let all = space::default_schedules(dag, &self.machine, self.threads);
        all.iter().map(gpu::Schedule::from).collect()
    }

    fn explain(&self, dag: &Dag) -> Vec<String> {
        space::explain(&dag.clone().into(), &self.machine, self.threads)
    }

    fn lower(&self, dag: &Dag, schedule: &gpu::Schedule) -> Result<Lowered, Refused> {
        schedule::lower(dag, &schedule.for_cpu()?, self)
    }

    fn print(&self, lowered: &Lowered) -> String {
        let module = empty_module();
        define(Builder::inside(module.root(), 0), "operator", &lowered.kernel);
        module.print(false, false, true)
    }

    fn remarks(lowered: &Lowered) -> &[String] {
        &lowered.remarks
    }
}

impl Scheduled for Gpu {
    type Lowered = Program;

    fn name(&self) -> String {
        Gpu::name(self)
    }

    fn defaults(&self, dag: &Dag) -> Vec<gpu::Schedule> {
        gpu::default_schedules(dag, self)
    }

    fn lower(&self, dag: &Dag, schedule: &gpu::Schedule) -> Result<Program, Refused> {
        gpu::lower(dag, schedule, self)
    }

    fn print(&self, program: &Program) -> String {
        crate::mlir::loops::gpu_module(program, self, "operator").module.print(false, false, true)
    }
}

/// Lowers within the time limit.
pub fn lower<T: Scheduled>(
    dag: &Dag,
    schedule: impl Into<gpu::Schedule>,
    target: &T,
) -> Result<T::Lowered, Refused> {
    let schedule = schedule.into();
    let outcome = deadline::within(|| Ok(target.lower(dag, &schedule)));
    let step = schedule.steps.len().saturating_sub(1);
    outcome.unwrap_or_else(|refusal| {
        Err(Refused {
            step,
            text: schedule.steps.last().map_or(String::new(), ToString::to_string),
            refusal,
        })
    })
}

/// The first of the planner's schedules that lowers.
pub fn by_default<T: Scheduled>(
    dag: &Dag,
    target: &T,
) -> Result<(gpu::Schedule, T::Lowered), Refused> {
    let mut attempts = (target.defaults(dag).into_iter())
        .map(|schedule| lower(dag, schedule.clone(), target).map(|lowered| (schedule, lowered)));
    let first = attempts.next().expect("the empty schedule is among them");
    first.or_else(|refused| attempts.find(Result::is_ok).unwrap_or(Err(refused)))
}

/// The log's best for an expression. The first that the log does not know gets a warning.
pub fn tuned_for<'a>(
    dag: &Dag,
    target: &impl Scheduled,
    options: &'a Options,
) -> Option<&'a Record> {
    let (key, name) = (key::of_expression(dag), target.name());
    let records = options.log.on(&name, options.threads);
    if !records.is_empty() && records.of(&key).is_empty() {
        options.reporter.warn("the log has no record of some kernels, which get their defaults; their shapes, names or passes differ from those tuned");
    }
    records.best(&key)
}

/// Lowers by the user's schedule, or else the log's best, or else the default.
pub fn choose_for<T: Scheduled>(
    dag: &Dag,
    target: &T,
    options: &Options,
) -> Result<T::Lowered, Failed> {
    let printing = options.printing;
    printing.expression.then(|| options.reporter.show(&dag.to_string()));
    let tuned = || {
        let record = tuned_for(dag, target, options)?;
        let replay = || -> Result<_> {
            let schedule: gpu::Schedule = record.schedule.parse()?;
            Ok((schedule.clone(), lower(dag, schedule, target)?))
        };
        replay()
            .inspect_err(|error| {
                options.reporter.warn(format!("the log's best schedule is not used: {error}"))
            })
            .ok()
    };
    let planned = || {
        if options.is_explaining {
            target.explain(dag).iter().for_each(|text| options.reporter.show(&format!("{text}\n")));
        }
        by_default(dag, target)
    };
    let (schedule, lowered) = match &options.schedule {
        Some(given) => {
            let position = |line: Option<&usize>| {
                Some(Position { file: given.file.clone(), line: *line.unwrap_or(&1), column: 1 })
            };
            let refuse = |refused: Refused| {
                diagnostic::error(position(given.lines.get(refused.step)), refused.to_string())
            };
            let lowered = lower(dag, given.schedule.clone(), target).map_err(refuse)?;
            for remark in T::remarks(&lowered) {
                options.reporter.warn(format!("{}: {remark}", given.file));
            }
            (given.schedule.clone(), lowered)
        }
        None => tuned()
            .map_or_else(planned, Ok)
            .map_err(|refused| diagnostic::error(None, refused.to_string()))?,
    };
    (printing.schedule || options.is_explaining)
        .then(|| options.reporter.show(&schedule.to_string()));
    if let Some(count) = printing.ir_after {
        let steps = schedule.steps.into_iter().take(count).collect();
        let partial = lower(dag, gpu::Schedule { steps }, target)
            .map_err(|refused| diagnostic::error(None, refused.to_string()))?;
        options.reporter.show(&target.print(&partial));
    }
    Ok(lowered)
}

/// The same, for a CPU with the options' threads.
pub fn choose(dag: &Dag, machine: &Machine, options: &Options) -> Result<Lowered, Failed> {
    choose_for(dag, &Target::new(*machine, options.threads), options)
}

pub fn tuned<'a>(dag: &Dag, machine: &Machine, options: &'a Options) -> Option<&'a Record> {
    tuned_for(dag, &Target::new(*machine, options.threads), options)
}
