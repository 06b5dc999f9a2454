//! Whatever schedule is accepted computes what the evaluator does, between unreadable pages.

use fastrand::Rng;
use hopt_passes::machine::MACHINES;
use hopt_passes::schedule::{self, Schedule, State, Target};
use hopt_passes::space;
use hopt_passes::te::{self, Dag};

use super::expressions::{pick, random_text};
use super::seeds;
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

/// Says how many of its schedules were accepted.
fn check(seed: u64) -> anyhow::Result<usize> {
    let (random, host) = (&mut Rng::with_seed(seed), crate::host());
    let dag: Dag = random_text(random).parse()?;
    assert_eq!(dag.to_string().parse().as_ref(), Ok(&dag));
    let machine = if random.bool() { host } else { pick(random, MACHINES) };
    let target = Target::new(machine, random.i64(1..=3));
    let default = space::default_schedules(&dag, &machine, target.threads).remove(0);
    let inputs = random_inputs(&dag, seed);
    let (inputs, mut accepted) = (Vec::from_iter(&inputs), 0);
    let expected = te::evaluate(&dag, &inputs);
    for schedule in [default, sampled(random, &dag, &target), written(random, &dag, &target)] {
        if std::env::var_os("HOPT_SHOW").is_some() {
            eprintln!(
                "# seed {seed}, {} on {} threads\n{dag}\n{schedule}",
                machine.name, target.threads
            );
        }
        assert_eq!(schedule.to_string().parse().as_ref(), Ok(&schedule));
        let Ok(lowered) = schedule::lower(&dag, &schedule, &target) else { continue };
        let code = Compiled::new(&dag, &lowered, &host)?;
        for placement in [|_| Placement::Start, |_| Placement::End] {
            let mut bound = code.bind(&inputs, placement)?;
            code.run(&mut bound);
            for (found, expected) in bound.outputs().iter().zip(&expected) {
                assert_eq!(found.difference(expected), None, "seed {seed}:\n{dag}\n{schedule}");
            }
        }
        accepted += 1;
    }
    Ok(accepted)
}

#[test]
fn random_schedules_compute_the_expression() {
    let run =
        |seed| compiling(|| check(seed)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let counts: Vec<usize> = seeds(0..60).map(run).collect();
    assert!(counts.iter().sum::<usize>() >= 2 * counts.len(), "{counts:?}");
}
