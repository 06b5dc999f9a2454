//! Which schedules a tensor expression gets: the user's, the log's best, or the default.

use anyhow::Result;
use hopt_passes::gpu::{self, Gpu, Program};
use hopt_passes::schedule::{self, Lowered, Refused, Target};
use hopt_passes::space;
use hopt_passes::te::{Dag, Function};

use super::emit::{define_kernel, empty_module};
use crate::codegen::log::{Record, key};
use crate::codegen::{Given, Options};
use crate::diagnostic::{self, Failed, Position};
use crate::mlir::Builder;
use crate::system::deadline;

/// A processor that schedules are lowered for. A GPU's schedule may have every step of a CPU's, so
/// that type stands for both.
pub trait Scheduled {
    type Lowered;

    /// What a tuning log calls it.
    fn name(&self) -> String;

    /// The function for each part of its sizes, and its schedules from the best to one that always lowers.
    fn defaults(&self, function: &Function) -> Vec<(Function, Vec<gpu::Schedule>)>;

    /// Why the first of those are best, in paragraphs.
    fn explain(&self, _: &Function) -> Vec<String> {
        Vec::new()
    }

    fn lower(
        &self,
        function: &Function,
        schedule: &gpu::Schedule,
    ) -> Result<Self::Lowered, Refused>;

    /// As MLIR.
    fn print(&self, function: &Function, lowered: &Self::Lowered) -> String;

    fn remarks(_: &Self::Lowered) -> &[String] {
        &[]
    }
}

impl Scheduled for Target<'_> {
    type Lowered = Lowered;

    fn name(&self) -> String {
        self.machine.name.into()
    }

    fn defaults(&self, function: &Function) -> Vec<(Function, Vec<gpu::Schedule>)> {
        let all = space::variants(function, &self.machine, self.threads).into_iter();
        all.map(|it| (it.function, it.schedules.iter().map(gpu::Schedule::from).collect()))
            .collect()
    }

    fn explain(&self, function: &Function) -> Vec<String> {
        space::explain(function, &self.machine, self.threads)
    }

    fn lower(&self, function: &Function, schedule: &gpu::Schedule) -> Result<Lowered, Refused> {
        schedule::lower_function(function, &schedule.for_cpu()?, self)
    }

    fn print(&self, function: &Function, lowered: &Lowered) -> String {
        let module = empty_module();
        define_kernel(Builder::inside(module.root(), 0), "operator", function, &lowered.kernel);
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

    fn defaults(&self, function: &Function) -> Vec<(Function, Vec<gpu::Schedule>)> {
        vec![(function.clone(), gpu::default_schedules(function.typical(), self))]
    }

    fn lower(&self, function: &Function, schedule: &gpu::Schedule) -> Result<Program, Refused> {
        assert!(function.is_plain(), "the caller refuses any other");
        gpu::lower(function.typical(), schedule, self)
    }

    fn print(&self, _: &Function, program: &Program) -> String {
        crate::mlir::loops::gpu_module(program, self, "operator").module.print(false, false, true)
    }
}

/// Lowers within the time limit.
pub fn lower<T: Scheduled>(
    function: &Function,
    schedule: impl Into<gpu::Schedule>,
    target: &T,
) -> Result<T::Lowered, Refused> {
    let schedule = schedule.into();
    let outcome = deadline::within(|| Ok(target.lower(function, &schedule)));
    let step = schedule.steps.len().saturating_sub(1);
    outcome.unwrap_or_else(|refusal| {
        Err(Refused {
            step,
            text: schedule.steps.last().map_or(String::new(), ToString::to_string),
            refusal,
        })
    })
}

/// One kernel of a function. A call goes to the first whose upper bounds admit its sizes, and the
/// last takes every call.
pub struct Variant<L = Lowered> {
    pub function: Function,
    pub schedule: gpu::Schedule,
    pub lowered: L,
}

impl<L> Variant<L> {
    pub fn new(
        function: Function,
        schedule: gpu::Schedule,
        target: &impl Scheduled<Lowered = L>,
    ) -> Result<Self, Refused> {
        let lowered = lower(&function, schedule.clone(), target)?;
        Ok(Variant { function, schedule, lowered })
    }

    /// By the first of the schedules that lowers.
    fn first_of(
        (function, schedules): (Function, Vec<gpu::Schedule>),
        target: &impl Scheduled<Lowered = L>,
    ) -> Result<Self, Refused> {
        let mut attempts =
            schedules.into_iter().map(|it| Variant::new(function.clone(), it, target));
        let first = attempts.next().expect("the empty schedule is among them");
        first.or_else(|refused| attempts.find(Result::is_ok).unwrap_or(Err(refused)))
    }
}

/// Whether `part` admits the typical sizes of the whole function.
pub fn serves_typical(part: &Function, whole: &Function) -> bool {
    part.sizes().iter().zip(whole.sizes()).all(|(own, whole)| whole.typical <= own.most)
}

pub fn by_default<T: Scheduled>(
    function: &Function,
    target: &T,
) -> Result<Vec<Variant<T::Lowered>>, Refused> {
    target.defaults(function).into_iter().map(|it| Variant::first_of(it, target)).collect()
}

/// The part of a function that its typical sizes go to, and the default schedule of that.
pub fn typical_variant(
    function: &Function,
    target: &impl Scheduled,
) -> Result<(Function, gpu::Schedule), Refused> {
    let part =
        target.defaults(function).into_iter().find(|(part, _)| serves_typical(part, function));
    Variant::first_of(part.expect("the last takes every call"), target)
        .map(|it| (it.function, it.schedule))
}

/// The log's best for an expression. The first that the log does not know gets a warning.
pub fn tuned_for<'a>(
    function: &Function,
    target: &impl Scheduled,
    options: &'a Options,
) -> Option<&'a Record> {
    let (key, name) = (key::of_function(function), target.name());
    let records = options.log.on(&name, options.threads);
    if !records.is_empty() && records.of(&key).is_empty() {
        options.reporter.warn("the log has no record of some kernels, which get their defaults; their shapes, names or passes differ from those tuned");
    }
    records.best(&key)
}

/// A record was measured at the typical sizes, so the other variants keep their defaults.
fn replay<T: Scheduled>(
    record: &Record,
    function: &Function,
    target: &T,
) -> Result<Vec<Variant<T::Lowered>>> {
    let mut parts = match function.sizes() {
        [] => vec![(function.clone(), Vec::new())],
        _ => target.defaults(function),
    };
    let tuned = parts.iter_mut().find(|(part, _)| serves_typical(part, function));
    tuned.expect("the last takes every call").1 = vec![record.schedule.parse()?];
    Ok(parts.into_iter().map(|it| Variant::first_of(it, target)).collect::<Result<_, _>>()?)
}

fn as_given<T: Scheduled>(
    given: &Given,
    function: &Function,
    target: &T,
    options: &Options,
) -> Result<Variant<T::Lowered>, Failed> {
    let refuse = |refused: Refused| {
        let line = given.lines.get(refused.step).copied().unwrap_or(1);
        diagnostic::error(
            Some(Position { file: given.file.clone(), line, column: 1 }),
            refused.to_string(),
        )
    };
    let only = Variant::new(function.clone(), given.schedule.clone(), target).map_err(refuse)?;
    for remark in T::remarks(&only.lowered) {
        options.reporter.warn(format!("{}: {remark}", given.file));
    }
    Ok(only)
}

/// A comment that says which calls a variant takes.
fn heading(part: &Function, whole: &Function) -> String {
    let pairs = part.sizes().iter().zip(whole.sizes()).filter(|(own, whole)| own.most < whole.most);
    match Vec::from_iter(pairs.map(|(own, _)| format!("{} <= {}", own.name, own.most)))
        .join(" and ")
    {
        bounds if bounds.is_empty() => "# for all other calls\n".into(),
        bounds => format!("# for calls with {bounds}\n"),
    }
}

/// Lowers by the user's schedule, or else the log's best, or else the default.
pub fn choose_for<T: Scheduled>(
    function: &Function,
    target: &T,
    options: &Options,
) -> Result<Vec<Variant<T::Lowered>>, Failed> {
    let Options { printing, reporter, .. } = options;
    reporter.check()?;
    let unlocated = |refused: Refused| diagnostic::error(None, refused.to_string());
    printing.expression.then(|| reporter.show(&function.to_string()));
    let tuned = || {
        let warn =
            |error: &_| reporter.warn(format!("the log's best schedule is not used: {error}"));
        replay(tuned_for(function, target, options)?, function, target).inspect_err(warn).ok()
    };
    let planned = || {
        if options.is_explaining {
            target.explain(function).iter().for_each(|text| reporter.show(&format!("{text}\n")));
        }
        by_default(function, target)
    };
    let variants = match &options.schedule {
        Some(given) => vec![as_given(given, function, target, options)?],
        None => tuned().map_or_else(planned, Ok).map_err(unlocated)?,
    };
    for Variant { function: part, schedule, .. } in &variants {
        if printing.schedule || options.is_explaining {
            (variants.len() > 1).then(|| reporter.show(&heading(part, function)));
            reporter.show(&schedule.to_string());
        }
        if let Some(count) = printing.ir_after {
            let steps = schedule.steps.iter().take(count).cloned().collect();
            let partial = lower(part, gpu::Schedule { steps }, target).map_err(unlocated)?;
            reporter.show(&target.print(part, &partial));
        }
    }
    Ok(variants)
}

/// The same for a DAG, which has one kernel.
pub fn choose_plain<T: Scheduled>(
    dag: &Dag,
    target: &T,
    options: &Options,
) -> Result<T::Lowered, Failed> {
    Ok(choose_for(&dag.clone().into(), target, options)?.remove(0).lowered)
}
