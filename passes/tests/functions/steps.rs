//! Random schedules of a DAG.

use fastrand::Rng;
use hopt_passes::schedule::{Lowered, Nests, Schedule, State, Step, Target, lower_function};
use hopt_passes::space;
use hopt_passes::te::{Dag, Function};

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn random_step(random: &mut Rng, state: &State) -> String {
    let stages = Vec::from_iter(state.order.iter().filter(|id| !state.loops(**id).is_empty()));
    let [id, other] = [(); 2].map(|()| *pick(random, &stages));
    let (stage, mut loops) = (&state.dag[id].name, state.loops(id));
    let at = random.usize(..loops.len());
    let (axis, next, last) = (loops[at], loops[(at + 1) % loops.len()], loops[loops.len() - 1]);
    let place = format!("{} {}", state.dag[other].name, pick(random, &state.loops(other)));
    let factor = pick(random, &[1, 2, 3, 4, 7, 8, 16]);
    let read = random.choice(state.dag[id].reads()).map_or(id, |(read, _)| read);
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

/// Random steps, without those that are refused, and what they lower to.
pub fn written(random: &mut Rng, function: &Function, target: &Target<'_>) -> (Schedule, Lowered) {
    let (dag, mut schedule) = (function.typical(), Schedule::default());
    for _ in 0..16 {
        let mut state = State::after(dag, &schedule.steps).unwrap();
        let step: Step = random_step(random, &state).parse().unwrap();
        if state.apply(&step).is_ok() && Nests::infer(&state).is_ok() {
            schedule.steps.push(step);
        }
    }
    loop {
        match lower_function(function, &schedule, target) {
            Ok(lowered) => return (schedule, lowered),
            Err(refused) => _ = schedule.steps.remove(refused.step),
        }
    }
}

pub fn sampled(random: &mut Rng, dag: &Dag, target: &Target<'_>) -> Schedule {
    let template =
        pick(random, &space::sketches(dag, &target.machine, target.threads, &space::RULES));
    let config: Vec<usize> =
        template.knobs.iter().map(|knob| random.usize(..knob.choices.len())).collect();
    template.fill(&config).parse().unwrap()
}
