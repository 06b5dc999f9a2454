//! Random products and reductions whose sizes divide few tiles, and random steps for any expression.

use fastrand::Rng;
use hopt_passes::gpu::{self, Gpu, Schedule};
use hopt_passes::schedule::State;
use hopt_passes::te::Dag;

use crate::tests::expressions::pick;

/// All its arithmetic is exact on [`crate::execute::random_inputs`].
pub fn exact_text(random: &mut Rng) -> String {
    let element = pick(random, &["f32", "f32", "f16", "f16", "bf16", "f64", "i32"]);
    let [m, n, k] = [(); 3].map(|()| pick(random, &[5, 16, 19, 24, 33, 40, 64, 72, 75]));
    let mut matrix = |name: &str, mut axes: [(&str, i64); 2]| {
        random.shuffle(&mut axes);
        let [(first, rows), (second, columns)] = axes;
        (
            format!("input {name}: {element}[{rows}, {columns}]\n"),
            format!("{name}[{first}, {second}]"),
        )
    };
    let ((a, left), (b, right)) =
        (matrix("A", [("i", m), ("k", k)]), matrix("B", [("k", k), ("j", n)]));
    let (channels, side, stride) = (pick(random, &[3, 8, 10]), random.i64(5..11), random.i64(1..3));
    let (padded, out) = (side + 2, (side - 1) / stride + 1);
    let long = pick(random, &[37, 128, 700, 1100]);
    match random.u8(..11) {
        0..=2 => format!("{a}{b}C[i: {m}, j: {n}] = sum[k: {k}] {left} * {right}"),
        3 | 4 => format!(
            "{a}{b}input bias: {element}[{n}]
             C[i: {m}, j: {n}] = sum[k: {k}] {left} * {right}
             D[i: {m}, j: {n}] = max(C[i, j] + bias[j], 0)"
        ),
        5 => format!(
            "input A: {element}[2, {m}, {k}]\nC[b: 2, i: {m}, j: {m}] = sum[k: {k}] A[b, i, k] * A[b, j, k]"
        ),
        6 => format!("{a}{b}C[i: {m}, j: {n}] = min[k: {k}] {left} + {right}"),
        7 => format!(
            "input X: {element}[2, {channels}, {side}, {side}]
             input W: {element}[{m}, {channels}, 3, 3]
             P[n: 2, c: {channels}, h: {padded}, w: {padded}] =
                 if 1 <= h <= {side} and 1 <= w <= {side} then X[n, c, h - 1, w - 1] else 0
             Y[n: 2, f: {m}, h: {out}, w: {out}] = sum[c: {channels}, r: 3, s: 3]
                 P[n, c, {stride} * h + r, {stride} * w + s] * W[f, c, r, s]"
        ),
        8 => format!(
            "input X: {element}[3, {side}, {long}]
             M[b: 3, i: {side}] = max[k: {long}] X[b, i, k]
             S[b: 3, i: {side}] = sum[k: {long}] X[b, i, k] - M[b, i]
             Y[b: 3, i: {side}, j: {long}] = X[b, i, j] * M[b, i] + S[b, i]"
        ),
        9 => format!(
            "input X: {element}[{long}, 3]\nS[i: {long}, j: 3] = sum[k {} i] X[k, j]",
            pick(random, &["<=", "<", ">=", ">"])
        ),
        _ => format!("input X: {element}[{long}, {n}]\nS[j: {n}] = sum[k: {long}] X[k, j]"),
    }
}

/// One of the sketches for some GPU, at one of its starts with a few knobs turned, or all.
pub fn sampled(random: &mut Rng, dag: &Dag, planned_for: &Gpu) -> Schedule {
    let template = pick(random, &gpu::sketches(dag, planned_for));
    let (mut config, share) = (pick(random, &template.starts()), pick(random, &[0.2, 0.5, 1.0]));
    for (choice, knob) in config.iter_mut().zip(&template.knobs) {
        if random.f64() < share {
            *choice = random.usize(..knob.choices.len());
        }
    }
    template.fill(&config).parse().unwrap()
}

fn random_step(random: &mut Rng, state: &State, is_early: bool) -> String {
    let [id, other] = [(); 2].map(|()| pick(random, &state.order));
    let (stage, host, mut loops) = (&state.dag[id].name, &state.dag[other].name, state.loops(id));
    let Some(axis) = random.choice(&loops).copied() else { return format!("occupy {stage} 2") };
    let next = loops[(loops.iter().position(|it| *it == axis).unwrap() + 1) % loops.len()];
    let place = random.choice(state.loops(other)).unwrap_or(axis);
    let factor = pick(random, &[2, 3, 4, 7, 8, 16, 32]);
    let read =
        random.choice(state.dag[id].reads()).map_or(stage, |(read, _)| &state.dag[read].name);
    random.shuffle(&mut loops);
    match if is_early { random.u8(..9) } else { random.u8(7..22) } {
        0 => format!("compute_inline {stage}"),
        1 => format!("cache_write {stage}"),
        2 => format!("rfactor {stage} {axis} {factor} {}", pick(random, &["", "outer"])),
        3..=5 => format!("split {stage} {axis} {factor}"),
        6 => format!("fuse {stage} {axis} {next}"),
        7 => format!("reorder {stage} {}", loops.join(" ")),
        8..=10 => format!("compute_at {stage} {host} {place}"),
        11..=15 => {
            let binding = pick(random, &["block", "vthread", "thread", "thread"]);
            format!("bind {stage} {binding} {axis}")
        }
        16..=18 => format!(
            "share {stage} {read} at {axis} vector {} pad {} {}\n{}",
            pick(random, &[1, 2, 4]),
            random.i64(0..5),
            pick(random, &["", "transposed"]),
            pick(random, &[1, 2, 3].map(|copies| format!("pipeline {stage} {axis} {copies}")))
        ),
        19 => format!("vectorize {stage} {axis}"),
        20 => format!("unroll {stage} {axis} {}", factor.min(4)),
        _ => format!("epilogue {stage} {host}"),
    }
}

/// Random steps, without those that are refused.
pub fn written(random: &mut Rng, dag: &Dag, gpu: &Gpu) -> Schedule {
    let (mut schedule, mut state) = (Schedule::default(), State::new(dag));
    for number in 0..28 {
        let added: Schedule = random_step(random, &state, number < 8).parse().unwrap();
        let longer = Schedule { steps: [&schedule.steps[..], &added.steps].concat() };
        if gpu::estimate(dag, &longer, gpu).is_ok() {
            added.for_cpu().iter().flat_map(|it| &it.steps).for_each(|it| state.apply(it).unwrap());
            schedule = longer;
        }
    }
    schedule
}
