//! Where a schedule may change the rounding, and where it may not.

use hopt_passes::te::{Cells, Dag, Data, evaluate};

use super::formulas::{run, runnable_machines};
use crate::{Operator, Scalar};

/// Numbers whose products are not exact.
const INEXACT: [f32; 7] = [0.1, 0.2, 0.3, 0.7, 1e11, -3.3, 1e-3];

#[track_caller]
fn assert_each_schedule(text: &str, schedules: &[&str], inputs: &[&[f32]], expected: &[f32]) {
    for machine in runnable_machines() {
        for schedule in schedules.iter().copied().map(Some).chain([None]) {
            let found = run(text, schedule, &machine, inputs);
            let expected = Vec::from_iter(expected.iter().copied().cycle().take(found.len()));
            assert_eq!(found, expected, "{schedule:?} on {}", machine.name);
        }
    }
}

#[test]
fn a_scaled_softmax_of_masked_or_huge_cells_is_finite() {
    let text = "input X: f32[2, 4]
        S[i: 2, j: 4] = X[i, j] * 0.17677669
        M[i: 2] = max[k: 4] S[i, k]
        E[i: 2, j: 4] = exp(S[i, j] - M[i])
        T[i: 2] = sum[k: 4] E[i, k]
        Y[i: 2, j: 4] = E[i, j] / T[i]";
    let x = [[f32::MIN; 4], [1e11, 0.0, 0.0, 0.0]].concat();
    let expected = [[0.25; 4], [1.0, 0.0, 0.0, 0.0]].concat();
    let schedules = ["compute_inline S", "compute_inline S\nvectorize E j"];
    assert_each_schedule(text, &schedules, &[&x], &expected);
}

#[test]
fn equal_products_cancel() {
    let text = "input X: f32[37]\ninput U: f32[37]\nY[i: 37] = sqrt(X[i] * X[i] - U[i] * U[i])";
    assert_each_schedule(text, &["", "vectorize Y i"], &[&INEXACT, &INEXACT], &[0.0]);
}

#[test]
fn a_row_of_equal_cells_scales_to_zero() {
    let text = "input X: f32[19]
        S[j: 19] = 255 * X[j]
        L[] = min[k: 19] S[k]
        H[] = max[k: 19] S[k]
        Y[j: 19] = (S[j] - L[]) / (H[] - L[] + 1e-12)";
    for cell in INEXACT {
        assert_each_schedule(text, &["compute_inline S\nvectorize Y j"], &[&[cell]], &[0.0]);
    }
}

/// With one term rounded and its negation not, the sum would be the error of the rounding.
#[test]
fn a_sum_sees_the_product_that_its_other_readers_see() {
    let text = "input X: f32[2, 16]
        input W: f32[16]
        P[k: 2, j: 16] = X[k, j] * W[j]
        V[k: 2, j: 16] = P[k, j]
        S[j: 16] = sum[k: 2] V[k, j]
        Y[j: 16] = S[j] - (P[0, j] + P[1, j])";
    let w = Vec::from_iter(INEXACT.into_iter().cycle().take(16));
    let x = Vec::from_iter(w.iter().copied().chain(w.iter().map(|cell| -cell)));
    let schedules = [
        "compute_inline P\ncompute_inline V",
        "compute_inline V\ncompute_inline P\nreorder S k j\nvectorize S j",
    ];
    assert_each_schedule(text, &schedules, &[&x, &w], &[0.0]);
}

#[test]
fn a_factor_that_keeps_a_sum_finite_stays_inside_it() {
    let text = "input X: f32[64]\ninput W: f32[]\nY[] = sum[k: 64] W[] * X[k]";
    let huge = 2.0_f32.powi(127);
    assert_each_schedule(text, &["", "vectorize Y k"], &[&[huge], &[1.0 / 64.0]], &[huge]);
}

/// One chain of these terms would be wrong by two parts in a thousand.
#[test]
fn a_long_sum_keeps_its_accuracy_in_any_schedule() {
    let channels = "input X: f32[300, 500, 9]
        input W: f32[300, 500]
        P[h: 300, w: 500, c: 9] = X[h, w, c] * W[h, w]
        S[c: 9] = sum[h: 300, w: 500] P[h, w, c]";
    let product = "input A: f32[3, 150000]
        input B: f32[150000, 9]
        C[i: 3, j: 9] = sum[k: 150000] A[i, k] * B[k, j]";
    let padded = "input X: f32[150000]
        input W: f32[]
        S[] = sum[k: 150002] if 1 <= k <= 150000 then X[k - 1] * W[] else 0";
    let cases = [
        (channels, None),
        (channels, Some("")),
        (channels, Some("compute_inline P\nreorder S h w c\nvectorize S c")),
        (channels, Some("reorder S h c w\nvectorize S w\ncompute_at P S h")),
        (channels, Some("vectorize S c\nparallel P h")),
        (channels, Some("fuse S h w\ncompute_at P S h+w")),
        (channels, Some("rfactor S w 3\ncompute_inline P\nvectorize S_partial h")),
        (product, None),
        (product, Some("reorder C k i j\nunroll C i\nvectorize C j\nunroll C k 4")),
        (product, Some("split C k 7\nreorder C k.0 i j k.1\ncache_read C B at C k.0")),
        (product, Some("vectorize C k\nparallel C i\nprefetch C A k 2")),
        (padded, None),
        (padded, Some("")),
    ];
    let exact = 150_000.0 * f64::from(0.7_f32);
    let machine = crate::host();
    for (text, schedule) in cases {
        for found in run(text, schedule, &machine, &[&[0.7], &[1.0]]) {
            let error = (f64::from(found) / exact - 1.0).abs();
            assert!(error < 1e-5, "the error is {error:e} with {schedule:?} for\n{text}");
        }
    }
}

#[test]
fn constants_compute_in_the_type_of_their_formula() {
    let side = "input X: f32[2]\nY[i: 2] = f32(if i < 1 then i32(X[i]) else 7 / 2 * 2)";
    assert_each_schedule(side, &[""], &[&[1.0]], &[1.0, 6.0]);
    let inlined = "input X: f32[2]\nK[] = 1e30 * 1e30 / 1e30\nY[i: 2] = X[i] + K[]";
    assert_each_schedule(inlined, &["", "compute_inline K"], &[&[1.0]], &[f32::INFINITY]);
}

#[test]
fn an_integer_is_rounded_to_a_float_once() {
    let dag: Dag = "input X: i64[]\nY[] = f32(X[])".parse().unwrap();
    let past_halfway = (1 << 60) + (1 << 36) + 1;
    let x = Data::new(Scalar::I64, &[], Cells::Integers(vec![past_halfway]));
    let compiled = Operator::compile(&dag, None, 1).unwrap().run(&[&x]).unwrap();
    for outputs in [compiled, evaluate(&dag, &[&x])] {
        assert_eq!(outputs[0].floats(), [2_f64.powi(60) + 2_f64.powi(37)]);
    }
}
