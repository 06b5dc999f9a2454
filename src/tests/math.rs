//! The expanded math functions, against the C library's in `f64`, with and without FMAs.

use hopt_passes::ir::{Binary, Unary};

use super::formulas::{Formula, runnable_machines};

/// Every exponent with many mantissas and both signs, a fine grid near zero, and the special values.
fn arguments() -> Vec<f32> {
    let ends = (0..255).flat_map(|exponent| [0, 1, 0x7f_ffff].map(|rest| exponent << 23 | rest));
    let magnitudes = (0..0x7f80_0000).step_by(100_003).chain(ends).map(f32::from_bits);
    let grid = (0..20_000).map(|step| step as f32 / 199.0);
    magnitudes.chain(grid).chain([f32::INFINITY, f32::NAN]).flat_map(|x| [x, -x]).collect()
}

fn is_same(found: f32, exact: f32) -> bool {
    found.to_bits() == exact.to_bits() || found.is_nan() && exact.is_nan()
}

fn is_close(found: f32, exact: f32, share: f32, floor: f32) -> bool {
    is_same(found, exact)
        || exact.is_finite() && (found - exact).abs() <= share * exact.abs() + floor
}

/// Calls `check` with each argument and the formula's result, on each instruction set.
fn sweep(text: &str, check: impl Fn(f32, f32) -> Result<(), f32>) {
    let all = arguments();
    for machine in runnable_machines() {
        for (x, found) in all.iter().zip(Formula::new(text, &[&all]).run(&machine, true)) {
            if let Err(exact) = check(*x, found) {
                panic!("{text} of {x:e} is {found:e} on {}, not {exact:e}", machine.name);
            }
        }
    }
}

#[test]
fn each_function_is_within_a_millionth_and_exact_at_its_limits() {
    for function in Unary::ALL {
        sweep(&format!("{}(X0[i])", function.name()), |x, found| {
            let exact = function.apply(x.into()) as f32;
            let is_bounded = matches!(function, Unary::Tanh | Unary::Erf);
            let is_limit = x == 0.0 || x.is_infinite() || exact == 0.0;
            let is_right = match is_limit || is_bounded && exact.abs() == 1.0 {
                true => is_same(found, exact),
                false => is_close(found, exact, 1e-6, 2e-38) && !(is_bounded && found.abs() > 1.0),
            };
            is_right.then_some(()).ok_or(exact)
        });
    }
}

#[test]
fn sigmoid_saturates_exactly() {
    sweep("sigmoid(X0[i])", |x, found| {
        let exact = (1.0 / (1.0 + f64::from(-x).exp())) as f32;
        let share = if exact == 0.0 || exact == 1.0 { 0.0 } else { 1e-6 };
        is_close(found, exact, share, share * 2e-32).then_some(()).ok_or(exact)
    });
}

#[test]
fn scalars_and_vectors_give_the_same_bits() {
    let all = arguments();
    for text in ["exp(X0[i])", "log(X0[i])", "tanh(X0[i])", "erf(X0[i])", "pow(X0[i], 0.3)"] {
        for machine in runnable_machines() {
            let formula = Formula::new(text, &[&all]);
            let [scalar, vector] = [false, true].map(|vectors| formula.run(&machine, vectors));
            let differs = (0..all.len()).find(|at| !is_same(scalar[*at], vector[*at]));
            assert_eq!(differs.map(|at| all[at]), None, "{text} on {}", machine.name);
        }
    }
}

#[test]
fn pow_is_within_a_last_place_and_exact_where_it_can_be() {
    let special = [0.0, 1.0, 2.0, 0.5, 3.0, 0.75, 2.5, 1e-3, 127.0, 1e7, 3e38, f32::INFINITY];
    let special = Vec::from_iter(special.into_iter().chain([f32::NAN]).flat_map(|y| [y, -y]));
    let bases = arguments().into_iter().step_by(31).chain(special.clone());
    let near_one = (-64..64).map(|steps| 1.0 + steps as f32 * f32::EPSILON);
    let swept = bases.chain(near_one).flat_map(|x| special.iter().map(move |y| (x, *y)));
    let whole = (-300..4097).flat_map(|x| (-2..25).map(move |y| (x as f32, y as f32)));
    let roots = (1..4096).map(|x| ((x * x) as f32, 0.5));
    let (xs, ys): (Vec<f32>, Vec<f32>) = swept.chain(whole).chain(roots).unzip();
    for machine in runnable_machines() {
        let results = Formula::new("pow(X0[i], X1[i])", &[&xs, &ys]).run(&machine, true);
        for ((x, y), found) in xs.iter().zip(&ys).zip(results) {
            let wide = Binary::Pow.apply((*x).into(), (*y).into());
            let exact = wide as f32;
            let is_right = match f64::from(exact) == wide {
                true => is_same(found, exact),
                false => is_close(found, exact, f32::EPSILON, f32::from_bits(1)),
            };
            assert!(is_right, "pow({x:e}, {y:e}) is {found:e} on {}, not {exact:e}", machine.name);
        }
    }
}
