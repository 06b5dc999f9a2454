//! Whatever schedule is accepted gives a result that the expression allows, between unreadable pages.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use anyhow::Context;
use fastrand::Rng;
use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::interpret::{self, Argument, Array};
use hopt_passes::ir::{Buffer, Kernel, Reduction};
use hopt_passes::machine::MACHINES;
use hopt_passes::schedule::{self, Step, Target};
use hopt_passes::space;
use hopt_passes::te::{self, Dag, Data};

use super::expressions::{pick, random_text};
use super::formulas::runnable_machines;
use super::steps::{sampled, written};
use super::{extremes, functions, seeds};
use crate::api::compiling;
use crate::codegen::Options;
use crate::codegen::expression::Variant;
use crate::execute::memory::Placement;
use crate::execute::{Bound, Compiled, Values, random_inputs};

/// One set of inputs, and what to hold the outputs against.
struct Trial<'a> {
    dag: &'a Dag,
    /// Those of the function that `dag` is the reference for.
    sizes: Vec<i64>,
    inputs: Vec<Data>,
    allowed: Enclosure<'a>,
    /// The outputs of the first schedule.
    first: Option<Vec<Data>>,
}

impl<'a> Trial<'a> {
    fn new(dag: &'a Dag, inputs: Vec<Data>) -> anyhow::Result<Self> {
        let given = Vec::from_iter(&inputs);
        let allowed = Enclosure::new(dag, &given, Processor::Cpu);
        if let Some(violation) = allowed.violation(&te::evaluate(dag, &given)) {
            anyhow::bail!("the evaluator is wrong: {violation}");
        }
        Ok(Trial { dag, sizes: Vec::new(), inputs, allowed, first: None })
    }

    /// Where no terms can change places, all schedules must give the very same numbers.
    fn check(
        &mut self,
        code: &Arc<Compiled>,
        placement: fn(usize) -> Placement,
    ) -> anyhow::Result<()> {
        let values = Values { sizes: self.sizes.clone(), operands: self.inputs.clone() };
        let mut bound = Bound::new(code.clone(), &values, placement)?;
        bound.run()?;
        let outputs = Vec::from_iter(bound.outputs().into_iter().map(|(_, array)| array.data));
        self.allowed.violation(&outputs).map_or(Ok(()), |violation| anyhow::bail!(violation))?;
        let has_order = self.dag.tensors.iter().any(|tensor| {
            tensor.element.is_float()
                && matches!(tensor.reduction(), Some(Reduction::Add | Reduction::Mul))
        });
        let first = self.first.get_or_insert_with(|| outputs.clone());
        for (found, first) in outputs.iter().zip(first).filter(|_| !has_order) {
            for (found, first) in found.floats().into_iter().zip(first.floats()) {
                let is_same = found == first || found.is_nan() && first.is_nan();
                anyhow::ensure!(is_same, "a cell is {found:e}, and {first:e} by another schedule");
            }
        }
        Ok(())
    }
}

/// Threads that race seldom show it in a short run, so the interpreter looks for that.
fn check_races(dag: &Dag, kernel: &Kernel) -> Result<(), interpret::Fault> {
    let points: f64 = dag.tensors.iter().map(|tensor| tensor.points()).sum();
    if points > 20_000.0 || kernel.loops_where(|each| each.marks.parallel).is_empty() {
        return Ok(());
    }
    let zeros = |buffer: &Buffer| {
        let shape = buffer.static_shape().unwrap();
        Argument::Buffer(Array { cells: vec![0.0; shape.iter().product::<i64>() as usize], shape })
    };
    interpret::run(
        kernel,
        &mut Vec::from_iter(kernel.buffers[..kernel.params.len()].iter().map(zeros)),
    )
}

/// What the seeds have covered, since a schedule that is refused is not checked.
#[derive(Default)]
struct Coverage {
    refused_samples: Vec<String>,
    /// Of the steps that were written at random.
    kinds: HashSet<Discriminant<Step>>,
    /// The sum of the shares of cells that had bounds.
    bounded: f64,
}

fn check(seed: u64, coverage: &mut Coverage) -> anyhow::Result<()> {
    let (random, host) = (&mut Rng::with_seed(seed), crate::host());
    let dag: Dag = random_text(random).parse()?;
    assert_eq!(dag.to_string().parse().as_ref(), Ok(&dag));
    let machine = if random.bool() { host } else { pick(random, MACHINES) };
    let target = Target::new(machine, random.i64(1..=3));
    let default = space::default_schedules(&dag, &machine, target.threads).remove(0);
    let written = written(random, &dag.clone().into(), &target);
    let schedules = [default, sampled(random, &dag, &target), written.0];
    let mut extreme = || dag.inputs().iter().map(|id| extremes::data(random, &dag[*id])).collect();
    let inputs = [random_inputs(&dag, seed), extreme(), extreme(), extreme()];
    let trials = inputs.into_iter().map(|inputs| Trial::new(&dag, inputs));
    let mut trials: Vec<Trial<'_>> = trials.collect::<Result<_, _>>().context(dag.to_string())?;
    let cpu = pick(random, &runnable_machines());
    coverage.kinds.extend(schedules[2].steps.iter().map(discriminant));
    for (schedule, is_sample) in schedules.into_iter().zip([false, true, false]) {
        let case = format!(
            "# seed {seed}, for {} on {} threads, run as {}\n{dag}\n{schedule}",
            machine.name, target.threads, cpu.name
        );
        if std::env::var_os("HOPT_SHOW").is_some() {
            eprintln!("{case}");
        }
        assert_eq!(schedule.to_string().parse().as_ref(), Ok(&schedule));
        let lowered = match schedule::lower(&dag, &schedule, &target) {
            // The knobs of a sketch can contradict each other.
            Err(refused) if is_sample => {
                coverage.refused_samples.push(format!("seed {seed}: {refused}"));
                continue;
            }
            other => other.context(case.clone())?,
        };
        check_races(&dag, &lowered.kernel).context(case.clone())?;
        let is_uncut = lowered.remarks.iter().any(|remark| remark.contains("partial sums"));
        anyhow::ensure!(!is_uncut, "{case}{:?}", lowered.remarks);
        let function = te::Function::from(dag.clone());
        let only = Variant { function: function.clone(), schedule: (&schedule).into(), lowered };
        let code = Compiled::of_expression(&function, &[only], &Options::new(cpu, 1));
        let code = Arc::new(code.context(case.clone())?);
        for trial in &mut trials {
            for placement in [|_| Placement::Start, |_| Placement::End] {
                trial.check(&code, placement).context(case.clone())?;
            }
        }
    }
    let bounded: f64 = trials.iter().map(|trial| trial.allowed.bounded_share()).sum();
    coverage.bounded += bounded / trials.len() as f64;
    Ok(())
}

#[test]
fn random_schedules_compute_the_expression() {
    let (seeds, mut coverage, mut faults) = (seeds(0..120), Coverage::default(), Vec::new());
    for seed in seeds.clone() {
        let run = || check(seed, &mut coverage).map_err(|error| anyhow::anyhow!("{error:#}"));
        faults.extend(compiling(run).err().map(|error| format!("seed {seed}: {error}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    let (Coverage { refused_samples, kinds, bounded }, count) = (coverage, seeds.count());
    if count >= 100 {
        assert!(refused_samples.len() <= count / 20, "{}", refused_samples.join("\n"));
        assert_eq!(kinds.len(), 14, "every step but tensorize should have been taken");
        // Ranges that allowed everything would pass any result.
        assert!(bounded > 0.85 * count as f64, "{bounded} have bounds");
    }
}

/// The planner's variants, and random steps, at a few sizes each.
fn check_function(seed: u64) -> anyhow::Result<()> {
    let random = &mut Rng::with_seed(seed);
    let function: te::Function = functions::random_text(random).parse()?;
    let machine = if random.bool() { crate::host() } else { pick(random, MACHINES) };
    let target = Target::new(machine, random.i64(1..=3));
    let planned = space::variants(&function, &machine, target.threads).into_iter();
    let planned = planned.map(|it| Variant::new(it.function, (&it.schedules[0]).into(), &target));
    let planned = planned.collect::<Result<_, _>>().context(function.to_string())?;
    let (steps, lowered) = written(random, &function, &target);
    let only = Variant { function: function.clone(), schedule: (&steps).into(), lowered };
    let options = Options::new(pick(random, &runnable_machines()), 1);
    for variants in [planned, vec![only]] {
        let schedules = String::from_iter(variants.iter().map(|it| format!("\n{}", it.schedule)));
        let case =
            format!("for {} on {} threads\n{function}{schedules}", machine.name, target.threads);
        let code = Arc::new(
            Compiled::of_expression(&function, &variants, &options).context(case.clone())?,
        );
        for _ in 0..4 {
            let sizes = functions::random_sizes(random, &function);
            let (dag, case) = (function.reference(&sizes), format!("{case}at {sizes:?}"));
            let extreme = dag.inputs().iter().map(|id| extremes::data(random, &dag[*id])).collect();
            let placements: [fn(usize) -> Placement; 2] =
                [|_| Placement::Start, |_| Placement::End];
            for (inputs, placement) in
                [extreme, random_inputs(&dag, seed)].into_iter().zip(placements)
            {
                let mut trial = Trial {
                    sizes: sizes.clone(),
                    ..Trial::new(&dag, inputs).context(case.clone())?
                };
                trial.check(&code, placement).context(case.clone())?;
            }
        }
    }
    Ok(())
}

#[test]
fn compiled_functions_are_right_at_every_size() {
    let fault = |seed| {
        let run = || check_function(seed).map_err(|error| anyhow::anyhow!("{error:#}"));
        compiling(run).err().map(|error| format!("# seed {seed}, {error}"))
    };
    let faults = Vec::from_iter(seeds(0..40).filter_map(fault));
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
