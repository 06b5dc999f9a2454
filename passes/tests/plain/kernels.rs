//! Nests that people write, and what has to become of each.

use hopt_passes::ir::{Kernel, Op, Stmt, count};
use hopt_passes::plain::Settings;

use super::text::parse;
use super::{results, rewrite, settings, small_integers};

/// Checks the results at each size, and returns what `--explain` would say.
fn notes_with(text: &str, sizes: &[i64], settings: &Settings) -> String {
    let kernel = parse(text);
    let (rewritten, notes) = rewrite(&kernel, settings).unwrap();
    for size in sizes {
        let run = |kernel| results(kernel, *size, small_integers());
        assert!(run(&kernel) == run(&rewritten), "N = {size}\n{text}\n{notes}");
    }
    notes
}

fn notes(text: &str) -> String {
    notes_with(text, &[0], &settings("haswell", 1))
}

fn plans(notes: &str) -> usize {
    notes.matches("the plan for").count()
}

const MATRICES: &str = "array A[23, 19] array B[19, 29] array C[23, 29]";

#[test]
fn a_product_is_planned_in_any_order_of_its_loops() {
    let [i, j, k] = ["for i in 0..23", "for j in 0..29", "for k in 0..19"];
    for [a, b, c] in [[i, j, k], [i, k, j], [j, i, k], [j, k, i], [k, i, j], [k, j, i]] {
        let text = format!("{MATRICES} {a} {{ {b} {{ {c} {{ C[i, j] += A[i, k] * B[k, j] }} }} }}");
        assert!(notes(&text).contains("the plan for 23x29x19"), "{text}");
    }
}

#[test]
fn a_carried_sum_needs_no_temporary() {
    let term = "A[i, k] * B[k, j]";
    for body in [
        format!("carry s = 0 for k in 0..19 {{ yield s + {term} }} C[i, j] = s"),
        format!("carry s = C[i, j] for k in 0..19 {{ yield s - {term} }} C[i, j] = s * alpha"),
        format!(
            "carry s = 0 for k in 0..19 {{ yield {term} + s }} C[i, j] = alpha * s + 3 * C[i, j]"
        ),
        format!("carry s = C[i, j] for k in 0..19 {{ let t = s + {term} C[i, j] = t yield t }}"),
        format!(
            "C[i, j] = 0 carry s = 0 for k in 0..19 {{ let t = s + {term} C[i, j] = t yield t }}"
        ),
        format!("scratch[0] = 0 for k in 0..19 {{ scratch[0] += {term} }} C[i, j] = scratch[0]"),
        format!(
            "scratch[0] = 0 for k in 0..19 {{ scratch[0] += {term} }} C[i, j] += alpha * scratch[0]"
        ),
    ] {
        let notes = notes(&format!(
            "{MATRICES} array scratch[1] for i in 0..23 {{ for j in 0..29 {{ {body} }} }}"
        ));
        assert!(
            notes.contains("the plan for 23x29x19") && !notes.contains("temporary"),
            "{body}\n{notes}"
        );
    }
}

#[test]
fn a_sum_takes_over_the_loops_that_clear_its_cells() {
    let product =
        "for i in 0..23 { for k in 0..19 { for j in 0..29 { C[i, j] += A[i, k] * B[k, j] } } }";
    let after = |clear: &str| notes(&format!("{MATRICES} {clear} {product}"));
    assert!(!after("for j in 0..29 { for i in 0..23 { C[i, j] = 0 } }").contains("+="));
    assert!(after("for i in 0..22 { for j in 0..29 { C[i, j] = 0 } }").contains("+="));
    assert!(after("for i in 0..23 { for j in 0..29 { C[i, j] = 1 } }").contains("+="));
}

#[test]
fn a_product_of_dynamic_sizes_is_right_at_each() {
    let text = "array A[N, N + 3] array B[N + 3, N + 1] array C[N, N + 1]
        for i in 0..N { for j in 1..N { C[i, j] = 0 for k in 2..N { C[i, j] += alpha * A[i, k + 1] * B[k, j] } } }";
    assert!(plans(&notes_with(text, &[0, 1, 2, 3, 18, 41], &settings("haswell", 1))) > 0);
}

#[test]
fn flat_arrays_are_matrices() {
    let text = "array A[500] array B[600] array C[700]
        for i in 0..23 { for j in 0..29 { for k in 0..19 { C[30 * i + j] += A[20 * i + k] * B[29 * k + j + 5] } } }";
    assert!(notes(text).contains("the plan for 23x29x19"));
}

#[test]
fn a_scratch_row_gets_copies_and_keeps_its_last_values() {
    let text = "array A[3, 14, 16] array C[16, 16] array sum[17]
        for r in 0..3 { for q in 0..14 {
            for p in 0..16 { sum[p] = 0 for s in 0..16 { sum[p] += A[r, q, s] * C[s, p] } }
            for p in 0..16 { A[r, q, p] = sum[p] }
        } }";
    assert!(notes(text).contains("the plan for 42x16x16"));
}

#[test]
fn nothing_outside_a_triangle_is_written() {
    for (columns, is_lower) in [("0..i + 1", true), ("i..45", false)] {
        let kernel = parse(&format!(
            "array A[45, 20] array C[45, 45]
             for i in 0..45 {{ for j in {columns} {{ for k in 0..20 {{ C[i, j] += alpha * A[i, k] * A[j, k] }} }} }}"
        ));
        let (rewritten, notes) = rewrite(&kernel, &settings("skylake-avx512", 1)).unwrap();
        assert_eq!(plans(&notes), 1);
        let fill = |array, index: &[i64]| match array {
            1 if index[0] != index[1] && (index[1] < index[0]) != is_lower => -0.0,
            _ => (1 + (index[0] + 2 * index[1]) % 5) as f64,
        };
        let bits = |kernel: &Kernel| {
            Vec::from_iter(results(kernel, 0, fill)[1].iter().map(|it| it.to_bits()))
        };
        assert!(bits(&kernel) == bits(&rewritten));
    }
}

#[test]
fn a_factorization_in_place_is_cut_into_blocks() {
    let kernel = parse(
        "array A[135, 135]
         for i in 0..135 {
             for j in 0..i {
                 for k in 0..j { A[i, j] = A[i, j] - A[i, k] * A[k, j] }
                 A[i, j] = A[i, j] / A[j, j]
             }
             for j in i..135 { for k in 0..i { A[i, j] = A[i, j] - A[i, k] * A[k, j] } }
         }",
    );
    let (rewritten, notes) = rewrite(&kernel, &settings("haswell", 1)).unwrap();
    assert!(notes.contains("in blocks of 64") && notes.contains("x64 in f64"), "{notes}");
    // With these factors, every step is exact.
    let lower = |i: i64, j: i64| if i == j { 1 } else { (i * 7 + j * 3) % 5 - 2 };
    let upper = |i: i64, j: i64| if i == j { 2 } else { (i * 5 + j) % 3 - 1 };
    let product = |i: i64, j: i64| (0..=i.min(j)).map(|k| lower(i, k) * upper(k, j)).sum::<i64>();
    let factors = results(&rewritten, 0, |_, at| product(at[0], at[1]) as f64);
    let wanted = |(i, j)| if j < i { lower(i, j) } else { upper(i, j) } as f64;
    assert!(factors[0] == Vec::from_iter((0..135 * 135).map(|at| wanted((at / 135, at % 135)))));
}

/// Arrays of a few dozen rows are past this L2.
fn with_small_l2() -> Settings {
    let mut settings = settings("haswell", 1);
    settings.machine.caches[1].bytes = 48 << 10;
    settings
}

#[test]
fn time_steps_of_a_stencil_run_together() {
    let sweep = |to, from| {
        format!(
            "for i in 1..29 {{ for j in 1..130 {{ {to}[i, j] = {from}[i - 1, j] - {from}[i + 1, j + 1] + {from}[i, j - 1] }} }}"
        )
    };
    let text = format!(
        "array A[30, 131] array B[30, 131] for t in 0..N {{ {} {} }}",
        sweep("B", "A"),
        sweep("A", "B")
    );
    assert!(notes_with(&text, &[0, 1, 9], &with_small_l2()).contains("time steps run together"));
}

#[test]
fn two_sums_share_one_pass_over_a_matrix() {
    let text = "array A[261, 130] array x[130] array y[130] array t[261]
        for i in 0..261 {
            t[i] = 0
            for j in 0..130 { t[i] += A[i, j] * x[j] }
            for j in 0..130 { y[j] += A[i, j] * t[i] }
        }";
    assert!(notes_with(text, &[0], &with_small_l2()).contains("take turns on strips"));
}

#[test]
fn strict_loops_keep_every_bit() {
    let mut kernel = parse(&format!(
        "{MATRICES} for i in 0..23 {{ for j in 0..29 {{
             carry s = 0 for k in 0..19 {{ yield s + alpha * A[i, k] * B[k, j] }} C[i, j] = C[i, j] + s
         }} }}"
    ));
    kernel.is_strict = true;
    let rewritten = rewrite(&kernel, &settings("haswell", 1)).unwrap().0;
    let may_differ =
        |stmt: &Stmt| matches!(stmt, Stmt::Update(..) | Stmt::Let(_, Op::FusableMul(..)));
    assert_eq!(count(&rewritten.body, may_differ), 0);
    assert!(count(&rewritten.body, |stmt| stmt.written().is_some_and(|it| it.lanes.is_some())) > 0);
    let run = |kernel| {
        let mut random = fastrand::Rng::with_seed(1);
        results(kernel, 0, move |_, _| random.f64())
    };
    assert!(run(&kernel) == run(&rewritten));
}

#[test]
fn a_nest_with_nothing_to_gain_says_why() {
    for (nest, reason) in [
        (
            "for i in 0..4 { for j in 0..4 { for k in 0..4 { C[i, j] += A[i, k] * B[k, j] } } }",
            "too small",
        ),
        (
            "for t in 0..2 { for j in 0..29 { for k in 0..19 { for i in 0..8 { C[8 * t + i, j] += A[8 * t + i, k] * B[k, j] } } } }",
            "tiled already",
        ),
        ("for i in 0..23 { for j in 0..29 { C[i, j] = C[i, j] * alpha } }", "in the best order"),
        (
            "for i in 1..23 { for j in 1..28 { C[i, j] = C[i, j - 1] + C[i - 1, j + 1] } }",
            "dependence on C",
        ),
    ] {
        let outcome = rewrite(&parse(&format!("{MATRICES} {nest}")), &settings("haswell", 1));
        let said = outcome.expect_err(nest).to_string();
        assert!(said.contains(reason), "{said}");
    }
}
