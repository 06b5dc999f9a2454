//! What the words of the text format mean, and what is said of their misuse.

use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{self, Cells, Dag, Data, Function};

/// The cells of `Y[i] = formula`, on which both references must agree.
fn values(element: Scalar, formula: &str, a: &[f64], b: &[f64]) -> Vec<f64> {
    let n = a.len() as i64;
    let text = format!("input A: {element}[{n}] input B: {element}[{n}] Y[i: {n}] = {formula}");
    let dag: Dag = text.parse().unwrap();
    assert_eq!(dag.to_string().parse().as_ref(), Ok(&dag));
    let inputs = [a, b].map(|cells| Data::new(element, &[n], Cells::Floats(cells.into())));
    let outputs = te::evaluate(&dag, &inputs.each_ref());
    let allowed = Enclosure::new(&dag, &inputs.each_ref(), Processor::Cpu);
    assert_eq!(allowed.violation(&outputs), None);
    outputs[0].floats()
}

fn refusal(text: &str) -> String {
    text.parse::<Function>().unwrap_err().to_string()
}

#[test]
fn a_remainder_has_the_sign_of_its_divisor() {
    let (a, b) =
        ([7.0, -7.0, 7.0, -7.0, 6.0, 5.0, -128.0], [3.0, 3.0, -3.0, -3.0, -3.0, 0.0, -1.0]);
    assert_eq!(values(Scalar::I8, "A[i] % B[i]", &a, &b), [1.0, 2.0, -2.0, -1.0, 0.0, 0.0, 0.0]);
    assert_eq!(values(Scalar::F32, "A[i] % B[i]", &[5.5, -0.5], &[2.0, 2.0]), [1.5, 1.5]);
    assert!(values(Scalar::F64, "A[i] % B[i]", &[1.0], &[0.0])[0].is_nan());
}

#[test]
fn a_count_out_of_range_shifts_all_the_bits_out() {
    let (a, b) = ([3.0, -3.0, 3.0, -3.0, 3.0, -3.0, 3.0], [1.0, 1.0, 7.0, 8.0, 8.0, -1.0, -128.0]);
    assert_eq!(values(Scalar::I8, "A[i] << B[i]", &a, &b), [6.0, -6.0, -128.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(values(Scalar::I8, "A[i] >> B[i]", &a, &b), [1.0, -2.0, 0.0, -1.0, 0.0, -1.0, 0.0]);
    assert_eq!(
        values(Scalar::I64, "A[i] << B[i] + 1", &[1.0, 1.0], &[62.0, 63.0]),
        [-(2_f64.powi(63)), 0.0]
    );
}

#[test]
fn a_tie_rounds_to_even() {
    let a = [0.5, 1.5, -2.5, 0.49999997, 8388609.0];
    assert_eq!(values(Scalar::F32, "round(A[i])", &a, &a), [0.0, 2.0, -2.0, 0.0, 8388609.0]);
    assert_eq!(values(Scalar::F32, "round(A[i], B[i])", &[0.3, 25.0], &[0.25, 10.0]), [0.25, 20.0]);
}

#[test]
fn a_comparison_guards_those_after_it() {
    let a = [1.0, 5.0, 2.0, 0.0];
    let rises = "if i == 0 or A[i] > A[i - 1] and i != 3 then 1 else 0 * A[i]";
    assert_eq!(values(Scalar::F32, rises, &a, &a), [1.0, 1.0, 0.0, 0.0]);
    let bracketed = "if (i == 0 or i == 3) and A[i] > 0 then 1 else 0 * A[i]";
    assert_eq!(values(Scalar::F32, bracketed, &a, &a), [1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn scans_run_either_way() {
    let a = [1.0, 5.0, 2.0];
    let scan = |formula| values(Scalar::I32, formula, &a, &a);
    assert_eq!(scan("sum[k <= i] A[k]"), [1.0, 6.0, 8.0]);
    assert_eq!(scan("sum[k < i] A[k]"), [0.0, 1.0, 6.0]);
    assert_eq!(scan("product[k >= i] A[k]"), [10.0, 10.0, 2.0]);
    assert_eq!(scan("min[k > i] A[k]"), [2.0, 2.0, 2147483647.0]);
    assert_eq!(scan("sum[k <= i] A[k] * B[i]"), [1.0, 30.0, 16.0]);
}

#[test]
fn a_reduction_inside_a_formula_gets_a_tensor_over_the_axes_that_it_uses() {
    let dag: Dag = "input X: f32[2, 3]
        Y[i: 2, j: 3] = X[i, j] / (sum[k: 3] X[i, k]) + max[k: 2] X[k, 0]
        Y_max[] = Y[0, 0]"
        .parse()
        .unwrap();
    let expected = "input X: f32[2, 3]
Y_sum[i: 2] = sum[k: 3] X[i, k]
Y_max2[] = max[k: 2] X[k, 0]
Y[i: 2, j: 3] = X[i, j] / Y_sum[i] + Y_max2[]
output Y_max[] = Y[0, 0]
";
    assert_eq!(dag.to_string(), expected);
}

#[test]
fn a_let_is_a_size_a_number_or_a_formula() {
    let function: Function =
        "size N from 1 let half = 7 / 2 let scale = 1 / sqrt(4) let count = f32(N)
        input X: f32[half] Y[i: half] = X[i] * scale / count"
            .parse()
            .unwrap();
    assert!(function.to_string().ends_with("Y[i: 3] = X[i] * 0.5 / f32(index(N))\n"), "{function}");
}

#[test]
fn the_new_words_are_still_names() {
    let text = "input or: f32[2]
size[to: 2] = or[to]
or2[from: 2] = size[from]
strided[i: 2] = or2[i]
output fully[round: 2] = strided[round]
";
    assert_eq!(text.parse::<Function>().unwrap().to_string(), text);
    assert!("input X: f32[2] Y[i: 2] = X[i] or[i: 2] = Y[i]".parse::<Dag>().is_ok());
}

#[test]
fn misuse_is_refused_where_it_stands() {
    let start = "size N\ninput X: f32[N]\n";
    for (statement, expected) in [
        ("Y[] = X[0]", "3:1: in Y: axis 0 of X has N cells, and at some sizes is read outside"),
        ("Y[i: N] = X[at(i)] + X[512 - i]", "3:1: in Y: axis 0 of X has"),
        ("Y[i: N - 1] = X[i]", "3:1: in Y: the extent N - 1 can be negative"),
        ("Y[i: N / 1024] = X[i]", "3:1: in Y: the extent ((N) / 1024) is 0 at the typical sizes"),
        ("let big = 5000000000 Y[i: big] = 1", "3:27: 'big' is not a whole number up to"),
        ("Y[i: N * N] = 1", "3:8: an index must be affine"),
        ("Y[i: N] += X[i]", "3:1: in Y: only an output can be added to"),
        ("output Y[i: N] += f16(X[i])", "3:8: in Y: f16 is only for storage"),
        ("strided Y[i: N] = X[i]", "3:9: in Y: only an input or an output can be strided"),
        ("constant W: f32[N]", "3:10: in W: a constant is packed ahead of the calls"),
        ("size M from 9 to 4", "3:6: M cannot be from 9 to 4"),
        ("size M to 4 typical 5", "3:6: the typical value of M must be from 1 to 4"),
        ("size M = 4", "3:8: a size is declared as in"),
        ("size X", "3:6: 'X' is defined twice"),
        ("Y[i: N] = sum[k: i] X[k]", "3:18: an extent cannot depend on an axis"),
        ("Y[i: N] = sum[k <= i + 1] X[k]", "3:22: expected an axis"),
        ("Y[i: N] = X[i] / sum(X)", "3:18: a reduction names its axes"),
        ("Y[i: N] = X[i] << 1", "3:1: in Y: shifts take integers"),
        ("let a = 1 % 0", "3:11: a whole number may be divided by a positive one"),
        (
            "let s = 2.0 * N Y[i: N] = s * X[i]",
            "3:17: in Y: i64 is combined with f32; cast with f32",
        ),
        ("let s = 1.0 / N", "3:13: a size is an i64, so this division would drop its fraction"),
        ("Y[i: N] = f32(1 / (N + 1))", "3:17: a size is an i64"),
        ("let h = 0.5 Y[i: N] = X[h * i]", "3:25: 'h' is not a whole number"),
    ] {
        let found = refusal(&format!("{start}{statement}"));
        assert!(found.starts_with(expected), "{statement}: {found}");
    }
    let error = format!("{start}Y[i: N] = X[i]").parse::<Dag>().unwrap_err();
    assert_eq!((error.line, error.column), (1, 1));
}

#[test]
fn sizes_that_state_no_typical_value_get_one_that_fits() {
    let text = "size A typical 2 size B size C size D size E
        input X: f32[A, B, C, D, E] Y[] = sum[a: A, b: B, c: C, d: D, e: E] X[a, b, c, d, e]";
    let function: Function = text.parse().unwrap();
    assert_eq!(function.typical_sizes(), [2, 128, 128, 128, 128]);
    assert_eq!(function.to_string().parse(), Ok(function));
}

#[test]
fn copies_of_copies_stop_at_the_limit() {
    let nest = |wrap: fn(String) -> String| (0..60).fold("X[i]".into(), |inner, _| wrap(inner));
    for formula in [
        nest(|inner| format!("if X[i] < 0 or X[i] > 1 then ({inner}) else 0")),
        nest(|inner| format!("if 0 < ({inner}) < 1 then 1 else 0")),
    ] {
        let found = refusal(&format!("input X: f32[2] Y[i: 2] = {formula}"));
        assert!(found.contains("more than the limit of 4096 parts"), "{found}");
    }
    let lets = String::from_iter((1..60).map(|n| format!("let a{n} = a{0} * a{0}\n", n - 1)));
    assert!(refusal(&format!("input x: f32 let a0 = x {lets}")).contains("limit of 64 parts"));
}
