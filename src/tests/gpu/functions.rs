//! The functions that a GPU has no libm for, against the host's.

use hopt_passes::gpu::{self, Schedule};
use hopt_passes::ir::{Binary, Scalar, Unary};
use hopt_passes::te::{Cells, Dag, Data};

use super::{assemble, queue, run, sm};
use crate::api::compiling;

/// Every exponent with a few mantissas and both signs, a fine grid near zero, and the special values.
fn arguments(element: Scalar) -> Vec<f64> {
    let magnitudes = (0..0x7ff0_0000_0000_0000).step_by(0x3_4567_89ab_cdef).map(f64::from_bits);
    let grid = (0..4000).map(|step| f64::from(step) / 199.0);
    let all = magnitudes.chain(grid).chain([f64::MAX, 5e-324, f64::INFINITY, f64::NAN]);
    Cells::Floats(all.flat_map(|x| [x, -x]).collect()).cast(element).into_floats()
}

fn on_device(formula: &str, element: Scalar, inputs: &[&[f64]]) -> Vec<f64> {
    let count = inputs[0].len() as i64;
    let declared: String =
        (0..inputs.len()).map(|at| format!("input X{at}: {element}[{count}]\n")).collect();
    let dag: Dag = format!("{declared}Y[i: {count}] = {formula}").parse().unwrap();
    let data =
        inputs.iter().map(|cells| Data::new(element, &[count], Cells::Floats(cells.to_vec())));
    let outputs = compiling(|| {
        let queue = queue();
        assemble(&gpu::lower(&dag, &Schedule::default(), &sm(80))?, &sm(80))?;
        run(&queue, &dag, &gpu::lower(&dag, &Schedule::default(), &queue.gpu)?, &[data.collect()])
    });
    outputs.unwrap()[0][0].floats()
}

fn is_close(found: f64, exact: f64, share: f64, floor: f64) -> bool {
    found == exact
        || found.is_nan() && exact.is_nan()
        || exact.is_finite() && (found - exact).abs() <= share * exact.abs() + floor
}

#[test]
fn each_function_is_close_at_every_exponent() {
    for (element, share, tiny) in [(Scalar::F32, 1e-6, 2e-38), (Scalar::F64, 1e-13, 1e-320)] {
        let all = arguments(element);
        for function in Unary::ALL {
            let results = on_device(&format!("{}(X0[i])", function.name()), element, &[&all]);
            let is_wave = matches!(function, Unary::Sin | Unary::Cos);
            for (x, found) in all.iter().zip(results) {
                let exact = Cells::Floats(vec![function.apply(*x)]).cast(element).into_floats()[0];
                let floor = if is_wave && x.abs() > 1.0 { 1e-14 } else { tiny };
                let is_limit = *x == 0.0 || x.is_infinite();
                assert!(
                    is_close(found, exact, if is_limit { 0.0 } else { share }, floor),
                    "{function:?} of the {element} {x:e} is {found:e}, not {exact:e}"
                );
            }
        }
    }
}

#[test]
fn pow_is_exact_where_it_is_a_small_integer() {
    let exponents = [0.0, 1.0, -1.0, 0.5, 2.5, -3.0, 1e-3, 127.0, f64::INFINITY, f64::NAN];
    let swept =
        arguments(Scalar::F64).into_iter().step_by(7).flat_map(|x| exponents.map(|y| (x, y)));
    let whole = (-30..200).flat_map(|x| (0..12).map(move |y| (f64::from(x), f64::from(y))));
    let (xs, ys): (Vec<f64>, Vec<f64>) = swept.chain(whole).unzip();
    for ((x, y), found) in
        xs.iter().zip(&ys).zip(on_device("pow(X0[i], X1[i])", Scalar::F64, &[&xs, &ys]))
    {
        let exact = Binary::Pow.apply(*x, *y);
        let is_whole = x.fract() == 0.0 && y.fract() == 0.0 && (1.0..1e12).contains(&exact.abs());
        let share = if is_whole { 0.0 } else { 1e-12 };
        assert!(
            is_close(found, exact, share, 1e-320),
            "{x:e} to the {y:e} is {found:e}, not {exact:e}"
        );
    }
}

#[test]
fn a_long_sum_keeps_its_accuracy_in_one_thread() {
    let terms = vec![f64::from(0.7_f32); 1 << 18];
    let dag: Dag =
        format!("input X: f32[{0}]\nS[] = sum[k: {0}] X[k]", terms.len()).parse().unwrap();
    let data = Data::new(Scalar::F32, &[terms.len() as i64], Cells::Floats(terms.clone()));
    let outputs = compiling(|| {
        let queue = queue();
        run(&queue, &dag, &gpu::lower(&dag, &Schedule::default(), &queue.gpu)?, &[vec![data]])
    });
    let (found, exact) = (outputs.unwrap()[0][0].floats()[0], terms.iter().sum::<f64>());
    assert!(is_close(found, exact, 2e-5, 0.0), "{found}, not {exact}");
}

#[test]
fn a_long_scan_takes_a_few_terms_for_each_cell() {
    let terms = Vec::from_iter((0..1201).map(|at| f64::from(at * 7 % 11 - 4)));
    for order in ["<=", "<", ">=", ">"] {
        let formula = format!("sum[k {order} i] X0[k]");
        let taken = |i: usize| match order {
            "<=" => &terms[..=i],
            "<" => &terms[..i],
            ">=" => &terms[i..],
            _ => &terms[i + 1..],
        };
        let expected = Vec::from_iter((0..terms.len()).map(|i| taken(i).iter().sum::<f64>()));
        assert_eq!(on_device(&formula, Scalar::F32, &[&terms]), expected, "{order}");
        let dag = format!("input X0: f32[1000000] Y[i: 1000000] = {formula}").parse().unwrap();
        let stages = gpu::lower(&dag, &Schedule::default(), &sm(80)).unwrap().dag.tensors;
        assert!(stages.iter().map(|stage| stage.points()).sum::<f64>() < 25e6);
    }
}
