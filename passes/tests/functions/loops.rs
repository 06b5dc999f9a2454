//! The loops that conditions, scans and `+=` get.

use std::collections::BTreeSet;

use hopt_passes::ir::{Access, Affine, Kernel, Op, Scalar, Stmt, Storage, Var, count, visit};
use hopt_passes::machine::MACHINES;
use hopt_passes::schedule::{Lowered, Target, lower_function};
use hopt_passes::space::default_schedules;
use hopt_passes::te::Function;

const TILED: &str = "split C i 8 4\nsplit C j 8\nsplit C k 32
    reorder C k.0 i.0 j.0 i.1 k.1 i.2 j.1\nunroll C i.2\nvectorize C j.1";

fn lowered(text: &str, schedule: &str) -> (Function, Lowered) {
    let function: Function = text.parse().unwrap();
    let target = Target::new(MACHINES[0], 1);
    let lowered = lower_function(&function, &schedule.parse().unwrap(), &target).unwrap();
    (function, lowered)
}

/// How often a call runs the operations that pass `test`, each counted once for each of its lanes.
pub fn executed(block: &[Stmt], known: &[(Var, i64)], test: fn(&Op) -> bool) -> i64 {
    let value = |var| known.iter().find(|(other, _)| *other == var).unwrap().1;
    let all = |exprs: &[Affine]| Vec::from_iter(exprs.iter().map(|expr| expr.evaluate(&value)));
    let each = |stmt: &Stmt| match stmt {
        Stmt::For(each) => {
            let (start, end) =
                (all(&each.lower).into_iter().max(), all(&each.upper).into_iter().min());
            let inside = |at| executed(&each.body, &[known, &[(each.var, at)]].concat(), test);
            (start.unwrap()..end.unwrap()).map(inside).sum()
        }
        Stmt::If(branch) => {
            let holds = all(&branch.conditions).into_iter().all(|condition| condition >= 0);
            executed(if holds { &branch.then } else { &branch.otherwise }, known, test)
        }
        Stmt::Let(value, op) if test(op) => value.ty.lanes,
        _ => 0,
    };
    block.iter().map(each).sum()
}

fn product(term: &str) -> String {
    format!("input A: f32[128, 128] input B: f32[128, 128] C[i: 128, j: 128] = sum[k: 128] {term}")
}

fn products(kernel: &Kernel) -> i64 {
    executed(&kernel.body, &[], |op| matches!(op, Op::FusableMul(..)))
}

#[test]
fn a_triangle_takes_half_of_the_products() {
    for condition in ["k <= i", "k > i", "k <= j", "k >= j", "j <= i"] {
        let text = product(&format!("if {condition} then A[i, k] * B[k, j] else 0"));
        let (_, Lowered { kernel, remarks, .. }) = lowered(&text, TILED);
        assert_eq!(remarks, [""; 0], "{condition}");
        let share = products(&kernel) as f64 / 128_f64.powi(3);
        assert!((0.49..0.56).contains(&share), "{condition}: {share}");
        let masked = executed(&kernel.body, &[], |op| matches!(op, Op::Select { .. }));
        assert!(masked < products(&kernel) / 6, "{condition}: {masked}");
    }
}

#[test]
fn a_factor_of_zero_keeps_its_term_where_the_other_may_be_infinite() {
    let term = "(if k <= i then A[i, k] else 0) * B[k, j]";
    assert_eq!(products(&lowered(&product(term), TILED).1.kernel), 128 * 128 * 128);
    let (_, of_integers) = lowered(&product(term).replace("f32", "i32"), TILED);
    assert!(products(&of_integers.kernel) < 128 * 128 * 72);
}

#[test]
fn a_scan_reads_each_term_once_under_any_schedule() {
    for order in ["<=", "<", ">=", ">"] {
        for schedule in ["", "split Y i 8\nvectorize Y i.1\ncompute_at E Y i.0", "cache_write Y"] {
            let text = format!(
                "size N input X: f32[N] E[i: N] = abs(X[i]) Y[i: N] = sum[k {order} i] E[k]"
            );
            let (function, lowered) = lowered(&text, schedule);
            let loads =
                executed(&lowered.kernel.body, &[(Var(0), 1000)], |op| matches!(op, Op::Load(_)));
            assert!(loads < 5000, "{order} {schedule}: {loads}");
            super::check(&function, &lowered, &[300]).unwrap();
        }
    }
}

#[test]
fn a_product_is_added_to_its_output_in_place() {
    let text = "size M size N size K input A: f32[M, K] input B: f32[K, N]
        output C[i: M, j: N] += sum[k: K] A[i, k] * B[k, j]";
    let (function, lowered) = lowered(text, TILED);
    assert!(lowered.kernel.buffers.iter().all(|buffer| buffer.storage == Storage::Argument));
    let writes_a_constant = |stmt: &Stmt| {
        let is_constant = |value| {
            count(
                &lowered.kernel.body,
                |other| matches!(other, Stmt::Let(own, Op::Constant(_)) if own == value),
            ) > 0
        };
        matches!(stmt, Stmt::Store(_, value) if is_constant(value))
    };
    assert_eq!(count(&lowered.kernel.body, writes_a_constant), 0);
    for sizes in [[37, 11, 35], [3, 9, 0], [0, 1, 1]] {
        super::check(&function, &lowered, &sizes).unwrap();
    }
}

#[test]
fn a_size_in_a_formula_costs_neither_a_stage_nor_lanes() {
    let text = "size N typical 768 input X: f32[8, N]
        S[i: 8] = sum[k: N] X[i, k]
        D[i: 8, j: N] = X[i, j] - S[i] * (1 / f32(N))
        Y[i: 8, j: N] = D[i, j] * sum[k: N] D[i, k] * D[i, k]";
    let function: Function = text.parse().unwrap();
    let schedule = default_schedules(function.typical(), &MACHINES[0], 1).remove(0).to_string();
    assert!(schedule.contains("compute_inline D"), "{schedule}");
    let (kernel, mut widths) = (lowered(text, &schedule).1.kernel, BTreeSet::new());
    visit(&kernel.body, &mut |stmt| {
        let read = stmt.access().filter(|access| kernel.buffer(access.buffer).name == "X");
        widths.extend(read.map(Access::width));
    });
    assert_eq!(widths, [MACHINES[0].lanes(Scalar::F32)].into());
}
