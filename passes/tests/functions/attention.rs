//! Two products with row-wise stages between them, fused by blocks of rows and of keys.

use fastrand::Rng;
use hopt_passes::interpret::{self, Argument, Array};
use hopt_passes::ir::{Op, Storage};
use hopt_passes::machine::MACHINES;
use hopt_passes::schedule::{Lowered, Schedule, Target, lower_function};
use hopt_passes::space::{self, RULES, RowBlocks, Rule};
use hopt_passes::te::{self, Cells, Data, Function};

use super::loops::executed;
use super::steps::pick;

#[derive(Clone, Copy, Debug, Default)]
struct Form {
    /// Each is a number, or `R` or `L`, which are symbolic.
    rows: &'static str,
    keys: &'static str,
    depth: i64,
    /// The heads that share their keys.
    group: i64,
    /// Where a query sees a key.
    seen: Option<&'static str>,
    score: &'static str,
    has_transposed_keys: bool,
    divides_first: bool,
}

const PLAIN: &str = "S[h, i, j]";

impl Form {
    fn function(self) -> Function {
        let Form { rows, keys, depth, group, score, .. } = self;
        let (all, result) = (format!("h: {}, i: {rows}", 2 * group), depth + 3);
        let (shape, key) = match self.has_transposed_keys {
            true => (format!("{depth}, {keys}"), "d, j"),
            false => (format!("{keys}, {depth}"), "j, d"),
        };
        let seen = |term: &str, identity: &str| match self.seen {
            Some(condition) => format!("if {condition} then {term} else {identity}"),
            None => term.into(),
        };
        let (weight, last) = match self.divides_first {
            true => ("W", "P[h, i, e]"),
            false => ("E", "P[h, i, e] / Z[h, i]"),
        };
        let sizes = [rows, keys].into_iter().filter(|size| size.parse::<i64>().is_err());
        let text = format!(
            "{}
            input Q: f32[{rows}, {}, {depth}]
            input K: f32[2, {shape}]
            input V: f32[2, {keys}, {result}]
            input mask: f32[{rows}, {keys}]
            S[{all}, j: {keys}] = sum[d: {depth}] Q[i, h, d] * K[h / {group}, {key}]
            X[{all}, j: {keys}] = {score}
            M[{all}] = max[j: {keys}] {}
            E[{all}, j: {keys}] = exp(X[h, i, j] - M[h, i])
            Z[{all}] = sum[j: {keys}] {}
            W[{all}, j: {keys}] = E[h, i, j] / Z[h, i]
            P[{all}, e: {result}] = sum[j: {keys}] {}
            output O[i: {rows}, h: {}, e: {result}] = {last}",
            String::from_iter(sizes.map(|size| format!("size {size} typical 40\n"))),
            2 * group,
            seen("X[h, i, j]", "-inf"),
            seen("E[h, i, j]", "0"),
            seen(&format!("{weight}[h, i, j] * V[h / {group}, j, e]"), "0"),
            2 * group,
        );
        text.parse().unwrap_or_else(|error| panic!("{text}\n{error}"))
    }
}

/// Scores lie far enough apart that a sum which missed a rescaling is far off. The mask hides the
/// first keys of each row, and all of some rows.
fn check(
    function: &Function,
    lowered: &Lowered,
    sizes: &[i64],
    random: &mut Rng,
) -> Result<(), String> {
    let dag = function.at(sizes);
    let inputs = Vec::from_iter(dag.inputs().into_iter().map(|id| {
        let (tensor, mut hidden) = (&dag[id], 0);
        let width = tensor.shape[tensor.shape.len() - 1];
        let cell = |at: i64| {
            hidden = if at % width == 0 { random.i64(0..=width) } else { hidden };
            let is_hidden = tensor.name == "mask" && at % width < hidden;
            if is_hidden { f64::NEG_INFINITY } else { f64::from(random.i8(-8..=8)) / 4.0 }
        };
        Data::new(
            tensor.element,
            &tensor.shape,
            Cells::Floats((0..tensor.cells()).map(cell).collect()),
        )
    }));
    let expected = te::evaluate(&dag, &Vec::from_iter(&inputs)).remove(0);
    let buffer = |data: &Data, cells| Argument::Buffer(Array { shape: data.shape.clone(), cells });
    let mut arguments = Vec::from_iter(sizes.iter().copied().map(Argument::Index));
    arguments.extend(inputs.iter().map(|data| buffer(data, data.floats())));
    arguments.push(buffer(&expected, vec![1e9; expected.floats().len()]));
    interpret::run(&lowered.kernel, &mut arguments).map_err(|fault| fault.to_string())?;
    let Some(Argument::Buffer(found)) = arguments.pop() else { unreachable!() };
    let agree = |(a, b): &(f64, f64)| (a - b).abs() < 1e-4 || a.is_nan() && b.is_nan();
    match found.cells.into_iter().zip(expected.floats()).find(|pair| !agree(pair)) {
        Some((found, expected)) => Err(format!("it gives {found}, not {expected}")),
        None => Ok(()),
    }
}

fn check_seed(seed: u64) -> Result<(), String> {
    let random = &mut Rng::with_seed(seed);
    let masked = "S[h, i, j] * 0.5 + mask[i, j]";
    let form = Form {
        rows: pick(random, &["R", "R", "1", "2", "13", "31"]),
        keys: pick(random, &["L", "L", "5", "48", "77"]),
        depth: pick(random, &[4, 13, 16]),
        group: pick(random, &[1, 1, 2]),
        seen: pick(
            random,
            &[
                None,
                None,
                Some("j <= i + 20"),
                Some("j <= i - 2"),
                Some("j >= 2 * i and j < 2 * i + 30"),
            ],
        ),
        score: pick(
            random,
            &[PLAIN, "S[h, i, j] * 0.5", masked, masked, "tanh(S[h, i, j] / 9) * 9"],
        ),
        has_transposed_keys: random.bool(),
        divides_first: random.u8(..5) == 0,
    };
    let (function, machine) = (form.function(), pick(random, MACHINES));
    let target = Target::new(machine, random.i64(1..=3));
    let rules = [&[&RowBlocks as &dyn Rule], &RULES[..]].concat();
    let templates = space::sketches(function.typical(), &machine, target.threads, &rules);
    let fused = templates.into_iter().find(|it| it.title.contains(RowBlocks.name()));
    let mut template = fused.ok_or(format!("{form:?} is not fused"))?;
    // Small blocks, so that there are several.
    template
        .knobs
        .iter_mut()
        .for_each(|knob| knob.choices[0] = vec![random.i64(1..=2).to_string()]);
    let small: Schedule = template.fill(&vec![0; template.knobs.len()]).parse().unwrap();
    let defaults = space::variants(&function, &machine, target.threads).into_iter();
    let defaults = defaults.map(|mut variant| (variant.function, variant.schedules.remove(0)));
    for (function, schedule) in defaults.chain([(function.clone(), small)]) {
        let case =
            format!("for {} on {} threads\n{function}\n{schedule}", machine.name, target.threads);
        let lowered = lower_function(&function, &schedule, &target)
            .map_err(|refused| format!("{case}{refused}"))?;
        let is_running = lowered.kernel.buffers.iter().any(|buffer| buffer.name == "M_factor");
        // A few rows may have no term at all.
        if is_running == form.divides_first && form.seen != Some("j <= i - 2") {
            return Err(format!("{case}the maximum runs: {is_running}"));
        }
        for _ in 0..=function.sizes().len() {
            let size = |size: &te::Size| pick(random, &[0, 1, 3, 17, 32, 45]).min(size.most);
            let sizes = Vec::from_iter(function.sizes().iter().map(size));
            check(&function, &lowered, &sizes, random)
                .map_err(|fault| format!("{case}at {sizes:?}: {fault}"))?;
        }
    }
    Ok(())
}

#[test]
fn fused_products_are_right_with_any_mask_and_size() {
    super::assert_each_seed(0..24, check_seed);
}

fn by_default(length: &'static str, seen: Option<&'static str>) -> Lowered {
    let form = Form {
        rows: length,
        keys: length,
        depth: 61,
        group: 1,
        seen,
        score: PLAIN,
        ..Form::default()
    };
    let (function, machine) = (form.function(), MACHINES[0]);
    let schedule = space::default_schedules(function.typical(), &machine, 1).remove(0);
    lower_function(&function, &schedule, &Target::new(machine, 1)).unwrap()
}

#[test]
fn the_scratch_memory_does_not_grow_with_the_length() {
    for length in ["2000", "30000"] {
        let buffers = by_default(length, None).kernel.buffers;
        let own = buffers.iter().filter(|buffer| buffer.storage != Storage::Argument);
        let cells: i64 = own.map(|it| it.static_shape().unwrap().iter().product::<i64>()).sum();
        assert!(cells < 100_000, "{length}: {cells}");
    }
}

#[test]
fn nothing_is_computed_above_a_causal_diagonal() {
    let [whole, causal] = [None, Some("j <= i")].map(|seen| by_default("384", seen).kernel);
    let tests: [fn(&Op) -> bool; 2] =
        [|op| matches!(op, Op::FusableMul(..)), |op| matches!(op, Op::Unary(..))];
    for test in tests {
        let share =
            executed(&causal.body, &[], test) as f64 / executed(&whole.body, &[], test) as f64;
        assert!((0.5..0.56).contains(&share), "{share}");
    }
}

#[test]
fn a_maximum_runs_only_with_sums_that_can_follow_it() {
    let steps = "split P j 8\nreorder P j.0 i e j.1\ncompute_at Z P j.0\ncompute_at E P j.0\ncompute_at M P j.0";
    let outcome = |power: &str, total: &str, steps: &str| {
        let text = format!(
            "input X: f32[4, 24] input V: f32[24, 5]
            M[i: 4] = max[j: 24] X[i, j]
            E[i: 4, j: 24] = {power}
            Z[i: 4] = sum[j: 24] {total}
            P[i: 4, e: 5] = sum[j: 24] E[i, j] * V[j, e]
            output O[i: 4, e: 5] = P[i, e] / Z[i]"
        );
        let function: Function = text.parse().unwrap();
        let lowered =
            lower_function(&function, &steps.parse().unwrap(), &Target::new(MACHINES[0], 1));
        lowered.ok().map(|lowered| check(&function, &lowered, &[], &mut Rng::with_seed(1)))
    };
    let power = "exp(X[i, j] - M[i])";
    assert_eq!(outcome(power, "E[i, j]", steps), Some(Ok(())));
    assert_eq!(outcome(power, "2 * E[i, j] * X[i, j]", steps), Some(Ok(())));
    for total in [
        "E[i, j] * E[i, j]",
        "E[i, j] + 1",
        "E[i, j] * M[i]",
        "E[i, 23 - j]",
        "if j <= i then E[i, j] else 0",
    ] {
        assert_eq!(outcome(power, total, steps), None, "{total}");
    }
    for power in ["exp(2 * (X[i, j] - M[i]))", "exp(X[i, j] - M[3 - i])", "exp(X[i, j] * 2 - M[i])"]
    {
        assert_eq!(outcome(power, "E[i, j]", steps), None, "{power}");
    }
    // Each block of Z would be summed once for each column.
    assert_eq!(outcome(power, "E[i, j]", &steps.replace("j.0 i e", "e j.0 i")), None);
}

#[test]
fn layers_with_weights_are_left_to_the_planner() {
    let is_fused = |kind: &str, depth: i64| {
        let text = format!(
            "input X: f32[64, {depth}] {kind} A: f32[{depth}, 96] {kind} B: f32[96, 32]
            H[i: 64, j: 96] = sum[k: {depth}] X[i, k] * A[k, j]
            N[i: 64] = sum[j: 96] H[i, j] * H[i, j]
            G[i: 64, j: 96] = H[i, j] * rsqrt(N[i])
            output Y[i: 64, e: 32] = sum[j: 96] G[i, j] * B[j, e]"
        );
        let reasons = space::explain(&text.parse().unwrap(), &MACHINES[0], 1);
        reasons.iter().any(|reason| reason.contains("fused by blocks of rows"))
    };
    assert!(is_fused("input", 32) && !is_fused("constant", 32) && !is_fused("input", 512));
}
