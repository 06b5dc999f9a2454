//! The interpreter finds the faults that are planted in a kernel, and each barrier is needed.

use hopt_passes::gpu::{self, Program};
use hopt_passes::interpret::Fault;
use hopt_passes::ir::{Affine, Block, Branch, IntrinsicKind, Op, Stmt, count, visit_mut};
use hopt_passes::te::{self, Dag};

use super::{interpret, sm};
use crate::execute::random_inputs;

const PRODUCT: &str = "input A: f32[13, 44]\ninput B: f32[44, 12]
    C[i: 13, j: 12] = sum[k: 44] A[i, k] * B[k, j]";
const TILES: &str = "tile C i 8 j 8\nsplit C k 8\nbind C block i.0 j.0\nbind C thread i.1 j.1
    share C A at k.0 vector 4\nshare C B at k.0 vector 4";
const ROWS: &str = "input X: f32[3, 150]\nS[i: 3] = sum[k: 150] X[i, k]";
const ACROSS: &str = "split S k 64\nbind S block i\nbind S thread k.1";

fn lowered(expression: &str, schedule: &str) -> Program {
    gpu::lower(&expression.parse().unwrap(), &schedule.parse().unwrap(), &sm(80)).unwrap()
}

/// Whether its result is right.
fn outcome(expression: &str, program: &Program) -> Result<bool, Fault> {
    let dag: Dag = expression.parse().unwrap();
    let inputs = random_inputs(&dag, 1);
    Ok(interpret(program, &inputs)? == te::evaluate(&dag, &Vec::from_iter(&inputs)))
}

fn is_barrier(stmt: &Stmt) -> bool {
    stmt.as_intrinsic() == Some(&IntrinsicKind::Barrier)
}

/// The program with the statement of this number, among those that pass `test`, changed.
fn planted(
    program: &Program,
    test: fn(&Stmt) -> bool,
    number: usize,
    change: impl Fn(&mut Stmt, Affine),
) -> Program {
    let (mut program, mut numbers) = (program.clone(), 0..);
    let launch = &mut program.launches[0];
    visit_mut(&mut launch.kernel.body, &mut |stmt| {
        if test(stmt) && numbers.next() == Some(number) {
            change(stmt, launch.thread.into());
        }
    });
    assert!(numbers.start > number, "there is no such statement");
    program
}

fn remove(stmt: &mut Stmt, _: Affine) {
    *stmt = Branch::guard(Vec::new(), Block::new());
}

#[test]
fn each_barrier_is_needed_and_a_pipeline_has_one() {
    let cases = [
        (PRODUCT, TILES.into(), 2),
        (PRODUCT, format!("{TILES}\npipeline C k.0 2"), 2),
        (PRODUCT, format!("{TILES}\npipeline C k.0 4"), 2),
        (ROWS, ACROSS.into(), 1),
    ];
    for (expression, schedule, barriers) in cases {
        let program = lowered(expression, &schedule);
        assert!(outcome(expression, &program).unwrap(), "{schedule}");
        assert_eq!(count(&program.launches[0].kernel.body, is_barrier), barriers, "{schedule}");
        // The first of a pipeline's stands before its loop.
        for number in usize::from(schedule.contains("pipeline"))..barriers {
            let found = outcome(expression, &planted(&program, is_barrier, number, remove));
            assert!(matches!(found, Err(Fault::Race { .. })), "{schedule}: {found:?}");
        }
    }
}

#[test]
fn a_barrier_that_some_threads_skip_is_found() {
    let skip =
        |stmt: &mut Stmt, thread| *stmt = Branch::guard(vec![thread - 1], vec![stmt.clone()]);
    let found = outcome(PRODUCT, &planted(&lowered(PRODUCT, TILES), is_barrier, 0, skip));
    assert_eq!(found.unwrap_err().to_string(), "only some of the threads reach a barrier");
}

#[test]
fn an_exchange_in_part_of_a_warp_is_found() {
    let mut program = lowered(ROWS, ACROSS);
    assert_eq!(
        count(program.launches[0].body(), |it| matches!(it, Stmt::Let(_, Op::Exchange(..)))),
        5
    );
    program.launches[0].threads = 48;
    let found = outcome(ROWS, &program).unwrap_err().to_string();
    assert_eq!(found, "only some of the threads reach an exchange in a warp");
}

#[test]
fn a_fetch_that_is_awaited_too_late_is_found() {
    let program = lowered(PRODUCT, &format!("{TILES}\npipeline C k.0 3"));
    let is_await = |stmt: &Stmt| matches!(stmt.as_intrinsic(), Some(IntrinsicKind::Await { .. }));
    let late = |stmt: &mut Stmt, _| {
        *stmt = IntrinsicKind::Await { pending: 2, landed: Vec::new() }.alone()
    };
    let found = outcome(PRODUCT, &planted(&program, is_await, 0, late));
    assert!(matches!(found, Ok(false) | Err(Fault::Race { .. })), "{found:?}");
}

#[test]
fn two_threads_that_store_one_cell_are_found() {
    let is_result = |stmt: &Stmt| matches!(stmt, Stmt::Store(access, _) if access.buffer.0 == 2);
    let collide = |stmt: &mut Stmt, _| stmt.accesses_mut()[0].index[0] = Affine::default();
    let found = outcome(PRODUCT, &planted(&lowered(PRODUCT, TILES), is_result, 0, collide));
    assert_eq!(
        found.unwrap_err().to_string(),
        "at C[0], thread 0 writes a cell that thread 1 touches at the same time"
    );
}

#[test]
fn a_read_past_an_edge_is_found() {
    let is_guard = |stmt: &Stmt| matches!(stmt, Stmt::If(branch) if !branch.otherwise.is_empty());
    let unguard = |stmt: &mut Stmt, _| *stmt = Branch::guard(Vec::new(), stmt.blocks()[0].clone());
    let found = outcome(PRODUCT, &planted(&lowered(PRODUCT, TILES), is_guard, 0, unguard));
    assert!(matches!(found, Err(Fault::OutOfBounds { .. })), "{found:?}");
}
