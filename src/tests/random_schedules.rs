//! Whatever schedule is accepted gives a result that the expression allows, between unreadable pages.

use anyhow::Context;
use fastrand::Rng;
use hopt_passes::enclosure::Enclosure;
use hopt_passes::ir::Reduction;
use hopt_passes::machine::MACHINES;
use hopt_passes::schedule::{self, Schedule, State, Target};
use hopt_passes::space;
use hopt_passes::te::{self, Dag, Data};

use super::expressions::{pick, random_text};
use super::formulas::runnable_machines;
use super::{extremes, seeds};
use crate::api::compiling;
use crate::operator::{Compiled, random_inputs};
use crate::run::memory::Placement;

fn random_step(random: &mut Rng, state: &State) -> String {
    let [id, other] = [(); 2].map(|()| pick(random, &state.order));
    let (stage, mut loops) = (&state.dag[id].name, state.loops(id));
    let at = random.usize(..loops.len());
    let (axis, next, last) = (loops[at], loops[(at + 1) % loops.len()], loops[loops.len() - 1]);
    let place = format!("{} {}", state.dag[other].name, pick(random, &state.loops(other)));
    let (factor, read) =
        (pick(random, &[1, 2, 3, 4, 7, 8, 16]), pick(random, &state.dag[id].reads()).0);
    let (read, fused) = (&state.dag[read].name, pick(random, &["", "fused"]));
    random.shuffle(&mut loops);
    match random.u8(..20) {
        0..=2 => format!("split {stage} {axis} {factor}"),
        3 => format!("tile {stage} {axis} {factor} {next} 3"),
        4 => format!("fuse {stage} {axis} {next}"),
        5 | 6 => format!("reorder {stage} {}", loops.join(" ")),
        7 | 8 => format!("vectorize {stage} {}", pick(random, &[axis, last])),
        9 => format!("unroll {stage} {axis} {}", factor.min(4)),
        10 => format!("parallel {stage} {axis}"),
        11..=13 => format!("compute_at {stage} {place}"),
        14 => format!("compute_inline {stage}"),
        15 => format!("cache_read {stage} {read} at {place} {fused}"),
        16 => format!(
            "cache_read {stage} {read} {}",
            pick(random, &["once", "at root", "once layout 1/8 0 1", "at root layout 0/3 1 0"])
        ),
        17 => format!("cache_write {stage}"),
        18 => format!("rfactor {stage} {last} {factor} {}", pick(random, &["", "outer"])),
        _ => format!(
            "prefetch {stage} {}",
            pick(random, &[String::new(), format!("{read} {axis} 2")])
        ),
    }
}

/// Random steps, without those that are refused.
fn written(random: &mut Rng, dag: &Dag, target: &Target<'_>) -> Schedule {
    (0..16).fold(Schedule::default(), |schedule, _| {
        let step = random_step(random, &State::after(dag, &schedule.steps).unwrap());
        let longer = schedule.clone().then(step.parse().unwrap());
        if schedule::lower(dag, &longer, target).is_ok() { longer } else { schedule }
    })
}

fn sampled(random: &mut Rng, dag: &Dag, target: &Target<'_>) -> Schedule {
    let template =
        pick(random, &space::sketches(dag, &target.machine, target.threads, &space::RULES));
    let config: Vec<usize> =
        template.knobs.iter().map(|knob| random.usize(..knob.choices.len())).collect();
    template.fill(&config).parse().unwrap()
}

/// One set of inputs, and what to hold the outputs against.
struct Trial<'a> {
    dag: &'a Dag,
    inputs: Vec<Data>,
    allowed: Enclosure<'a>,
    /// The outputs of the first schedule.
    first: Option<Vec<Data>>,
}

impl<'a> Trial<'a> {
    fn new(dag: &'a Dag, inputs: Vec<Data>) -> anyhow::Result<Self> {
        let given = Vec::from_iter(&inputs);
        let allowed = Enclosure::new(dag, &given, false);
        if let Some(violation) = allowed.violation(&te::evaluate(dag, &given)) {
            anyhow::bail!("the evaluator is wrong: {violation}");
        }
        Ok(Trial { dag, inputs, allowed, first: None })
    }

    /// Where no terms can change places, all schedules must give the very same numbers.
    fn check(&mut self, code: &Compiled, placement: fn(usize) -> Placement) -> anyhow::Result<()> {
        let mut bound = code.bind(&Vec::from_iter(&self.inputs), placement)?;
        code.run(&mut bound);
        let outputs = bound.outputs();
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

/// Says how many of its schedules were accepted, and what share of the cells had bounds.
fn check(seed: u64) -> anyhow::Result<(usize, f64)> {
    let (random, host) = (&mut Rng::with_seed(seed), crate::host());
    let dag: Dag = random_text(random).parse()?;
    assert_eq!(dag.to_string().parse().as_ref(), Ok(&dag));
    let machine = if random.bool() { host } else { pick(random, MACHINES) };
    let target = Target::new(machine, random.i64(1..=3));
    let default = space::default_schedules(&dag, &machine, target.threads).remove(0);
    let schedules = [default, sampled(random, &dag, &target), written(random, &dag, &target)];
    let mut extreme = || dag.inputs().iter().map(|id| extremes::data(random, &dag[*id])).collect();
    let inputs = [random_inputs(&dag, seed), extreme(), extreme(), extreme()];
    let trials = inputs.into_iter().map(|inputs| Trial::new(&dag, inputs));
    let mut trials: Vec<Trial<'_>> = trials.collect::<Result<_, _>>().context(dag.to_string())?;
    let (cpu, mut accepted) = (pick(random, &runnable_machines()), 0);
    for schedule in schedules {
        let case = format!(
            "# seed {seed}, for {} on {} threads, run as {}\n{dag}\n{schedule}",
            machine.name, target.threads, cpu.name
        );
        if std::env::var_os("HOPT_SHOW").is_some() {
            eprintln!("{case}");
        }
        assert_eq!(schedule.to_string().parse().as_ref(), Ok(&schedule));
        let Ok(lowered) = schedule::lower(&dag, &schedule, &target) else { continue };
        let is_uncut = lowered.remarks.iter().any(|remark| remark.contains("partial sums"));
        anyhow::ensure!(!is_uncut, "{case}{:?}", lowered.remarks);
        let code = Compiled::new(&dag, &lowered, &cpu).context(case.clone())?;
        for trial in &mut trials {
            for placement in [|_| Placement::Start, |_| Placement::End] {
                trial.check(&code, placement).context(case.clone())?;
            }
        }
        accepted += 1;
    }
    let bounded: f64 = trials.iter().map(|trial| trial.allowed.bounded_share()).sum();
    Ok((accepted, bounded / trials.len() as f64))
}

#[test]
fn random_schedules_compute_the_expression() {
    let (mut counts, mut bounded, mut faults) = (Vec::new(), 0.0, Vec::new());
    for seed in seeds(0..120) {
        match compiling(|| check(seed).map_err(|error| anyhow::anyhow!("{error:#}"))) {
            Ok((accepted, share)) => {
                counts.push(accepted);
                bounded += share;
            }
            Err(error) => faults.push(format!("seed {seed}: {error}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(counts.iter().sum::<usize>() >= 2 * counts.len(), "{counts:?}");
    // Ranges that allowed everything would pass any result.
    assert!(counts.len() < 20 || bounded > 0.85 * counts.len() as f64, "{bounded} have bounds");
}
