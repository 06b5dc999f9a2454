//! Random shapes, layouts, types, attributes, schedules, targets and orders of passes.

use fastrand::Rng;
use hopt_passes::ir::Scalar;
use hopt_passes::machine::MACHINES;

use super::case::{Case, Factor, Layout};
use crate::codegen;
use crate::codegen::pipeline::Own;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

fn size(random: &mut Rng, most: i64) -> i64 {
    match random.u8(..16) {
        0 if one_in(random, 2) => 0,
        1 => 1,
        2..=4 => random.i64(2..=9),
        5 | 6 => 1 << random.u32(1..=most.ilog2()),
        _ => random.i64(1..=most),
    }
}

fn calls(random: &mut Rng) -> Vec<[i64; 4]> {
    // Now and then, sizes reach past the planner's blocks and its threshold for threads.
    let most = match random.u8(..12) {
        0 => [2, 400, 400, 700],
        1 => pick(
            random,
            &[[2, 3000, 16, 300], [2, 16, 3000, 300], [2, 9, 9, 20000], [2, 700, 700, 9]],
        ),
        _ => [3, 70, 70, 70],
    };
    let first = most.map(|most| size(random, most).min(most));
    let dynamic = if one_in(random, 6) { [(); 4].map(|()| !one_in(random, 3)) } else { [false; 4] };
    let other = |_| {
        [0, 1, 2, 3]
            .map(|at| if dynamic[at] { size(random, most[at]).min(most[at]) } else { first[at] })
    };
    let others = if dynamic.contains(&true) { 6 } else { 0 };
    std::iter::once(first).chain((0..others).map(other)).collect()
}

fn layout(random: &mut Rng, batched: Option<bool>) -> Layout {
    let is_at_page_end = random.bool();
    if one_in(random, 3) {
        return Layout { batched, is_at_page_end, ..Layout::default() };
    }
    Layout {
        batched,
        is_column_major: one_in(random, 3),
        gaps: [pick(random, &[0, 0, 0, 0, 0, 1, 2]), pick(random, &[0, 0, 1, 5, 16])],
        is_reversed: one_in(random, 12),
        offset: pick(random, &[0, 0, 3, 1 << 33]),
        hidden_sizes: [(); 3].map(|()| one_in(random, 24)),
        hides_strides: one_in(random, 3),
        hides_unit_stride: one_in(random, 12),
        is_at_page_end,
    }
}

/// A unimodular change of `(i, j, k)`, tiled: so it is injective.
fn schedule(random: &mut Rng) -> String {
    let mut axes = ["i", "j", "k"].map(String::from);
    random.shuffle(&mut axes);
    for _ in 0..pick(random, &[0, 0, 0, 1, 1, 2]) {
        let (at, factor) = (random.usize(..3), pick(random, &[1, 1, -1, 2]));
        axes[at] = format!(
            "({} * {} + {} * {factor})",
            axes[at],
            pick(random, &[1, 1, -1]),
            axes[(at + 1) % 3]
        );
    }
    let (mut outer, mut inner) = (Vec::new(), Vec::new());
    for axis in axes {
        let (block, tile) = (random.i64(8..40), random.i64(2..9));
        let levels = pick(random, &[0, 1, 1, 1, 2]);
        outer.extend(
            [block, tile].iter().skip(2 - levels).map(|size| format!("{axis} floordiv {size}")),
        );
        inner.push(if levels > 0 && random.bool() { format!("{axis} mod {tile}") } else { axis });
    }
    random.shuffle(&mut outer);
    random.shuffle(&mut inner);
    format!("schedule = affine_map<(i, j, k) -> ({})>", [outer, inner].concat().join(", "))
}

fn attributes(random: &mut Rng, may_size_tile: bool, is_b_static: bool) -> Vec<String> {
    let mut given = Vec::new();
    let style = random.u8(..8);
    if style == 0 {
        given.push(schedule(random));
        given.extend(random.bool().then(|| format!("K_U = {}", random.i64(1..6))));
    } else if style > 2 {
        for (name, most) in
            [("M_C", 40), ("K_C", 40), ("N_C", 40), ("M_R", 7), ("N_R", 20), ("K_U", 5)]
        {
            let is_given = !one_in(random, 3) && (may_size_tile || !name.ends_with('R'));
            given.extend(is_given.then(|| format!("{name} = {}", random.i64(1..=most))));
        }
        let packings = ["block", "fused", "never", "once"];
        let choices = [
            ("resident", &["A", "B"][..]),
            ("vectorize", &["i", "j", "k"]),
            ("pack_a", &packings[..3]),
            ("pack_b", &packings[..3 + usize::from(is_b_static)]),
        ];
        for (name, choices) in choices {
            given.extend(
                one_in(random, 3).then(|| format!("hopt.{name} = \"{}\"", pick(random, choices))),
            );
        }
    }
    given
}

fn passes(random: &mut Rng) -> Vec<Own> {
    if one_in(random, 3) {
        return vec![Own::All];
    }
    let mut later = vec![Own::Copy, Own::Vect, Own::Unroll, Own::Scalrep];
    later.retain(|_| !one_in(random, 4));
    for (own, odds) in [
        (Own::Prefetch, 3),
        (Own::Blis, 8),
        (Own::Parallel, 4),
        (Own::Vect, 10),
        (Own::Copy, 10),
        (Own::Unroll, 10),
        (Own::Interchange, 6),
    ] {
        later.extend(one_in(random, odds).then_some(own));
    }
    random.shuffle(&mut later);
    let first: &[Own] = if random.bool() { &[Own::Auto, Own::Hopt] } else { &[Own::Hopt] };
    [first, &later].concat()
}

fn case(random: &mut Rng, inputs: &[Scalar]) -> Case {
    let input = pick(random, inputs);
    let is_batch = one_in(random, 5);
    let layouts = [0, 1, 2].map(|at| {
        let batched = if at == 2 {
            Some(true)
        } else {
            pick(random, &[None, Some(false), Some(true), Some(true)])
        };
        layout(random, batched.filter(|_| is_batch))
    });
    let operands = pick(random, &[0, 0, 0, 1, 2, 2]);
    let factors = [0, 1].map(|at| {
        let [half, huge, tiny] = if input.is_float() {
            [0.5, 2_f64.powi(100), 2_f64.powi(-100)]
        } else {
            [3.0, 2e9, -2e9]
        };
        let far = if random.bool() { huge } else { tiny };
        let value = if one_in(random, 12 - 9 * at) {
            0.0
        } else {
            pick(random, &[1.0, 1.0, 1.0, 1.0, 1.0, -2.0, -2.0, half, half, far])
        };
        if at < operands { Factor::Operand(value) } else { Factor::Attribute(value) }
    });
    let passes = passes(random);
    let is_usable = |cpu: &_| {
        !passes.contains(&Own::Blis) || crate::codegen::target::check_runnable(cpu).is_ok()
    };
    let cpu = Some(pick(random, MACHINES)).filter(is_usable).filter(|_| random.bool());
    let calls = calls(random);
    let is_b_static = calls.len() == 1 && layouts[1].hidden_sizes == [false; 3];
    Case {
        input,
        calls,
        layouts,
        factors,
        readings: Default::default(),
        attributes: attributes(random, !passes.contains(&Own::Blis), is_b_static),
        passes,
        is_piped: one_in(random, 4),
        options: codegen::Options {
            cpu,
            threads: pick(random, &[1, 1, 2, 3]),
            ..codegen::Options::default()
        },
        level: pick(random, &[0, 0, 1, 3]),
    }
}

#[test]
fn random_products_match_the_reference() {
    use Scalar::*;
    assert_each_matches(0..250, |random| {
        case(random, &[F64, F64, F64, F32, F32, F32, F16, BF16, I8, I32])
    });
}

#[test]
fn random_products_of_bytes_are_exact_with_any_signs_and_zero_points() {
    assert_each_matches(0..50, |random| {
        let mut case = case(random, &[Scalar::I8]);
        for reading in &mut case.readings {
            reading.is_unsigned = random.bool();
            let span = reading.span();
            reading.zero_point =
                pick(random, &[0, 0, 0, span.least, span.least + 128, span.most]) as i64;
        }
        if let Some(at) = case.passes.iter().position(|own| *own == Own::Hopt) {
            let later = random.usize(at + 1..=case.passes.len());
            case.passes.insert(pick(random, &[at + 1, at + 1, later]), Own::Tensorize);
        }
        case
    });
}

fn assert_each_matches(seeds: std::ops::Range<u64>, draw: impl Fn(&mut Rng) -> Case) {
    let mut faults = Vec::new();
    for seed in super::seeds(seeds) {
        let case = draw(&mut Rng::with_seed(seed));
        // A crash leaves this as the last line.
        eprint!("seed {seed}");
        let started = std::time::Instant::now();
        let outcome = case.check();
        eprintln!(": {:.2} s", started.elapsed().as_secs_f64());
        if std::env::var_os("HOPT_SHOW").is_some() || outcome.is_err() {
            eprintln!(
                "{}{:?}, piped: {}, -O{}, {:?} with {} threads",
                case.source(),
                case.passes,
                case.is_piped,
                case.level,
                case.options.cpu.map(|cpu| cpu.name),
                case.options.threads
            );
        }
        // A schedule's tile may conflict with BLIS's, and a very skewed one may be past the limit.
        let is_scheduled =
            case.attributes.iter().any(|attribute| attribute.starts_with("schedule"));
        let is_refusal = |text: String| {
            is_scheduled && (text.contains("conflicts with BLIS's") || text.contains("too complex"))
        };
        match outcome {
            Err(error) if !is_refusal(error.to_string()) => {
                faults.push(format!("seed {seed}: {error:#}"))
            }
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
