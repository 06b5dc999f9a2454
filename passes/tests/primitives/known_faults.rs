//! Faults that other loop optimizers have shipped.

use hopt_passes::Refusal;
use hopt_passes::analysis::{Digit, Layout};
use hopt_passes::interpret::Fault;
use hopt_passes::ir::{Access, Affine, Binary, Block, Branch, BufferId, Kernel, Loop, Marks, Op};
use hopt_passes::ir::{Reduction, Scalar, Stmt, Var, count};
use hopt_passes::primitives::*;

const X: BufferId = BufferId(0);

/// Loops of these sizes over one buffer of this shape.
fn nest(
    shape: &[i64],
    sizes: &[i64],
    body: impl Fn(&Kernel, &[Var]) -> Block,
) -> (Kernel, Vec<Var>) {
    let mut kernel = Kernel::default();
    kernel.add_argument(
        "X",
        Scalar::F64,
        &shape.iter().copied().map(Some).collect::<Vec<_>>(),
        true,
    );
    let vars: Vec<Var> = sizes.iter().map(|_| kernel.fresh_var()).collect();
    let wrap = |body, (var, size): (&Var, &i64)| {
        vec![Stmt::For(Loop::new(*var, vec![(*size).into()], Marks::default(), body))]
    };
    kernel.body = vars.iter().zip(sizes).rev().fold(body(&kernel, &vars), wrap);
    (kernel, vars)
}

/// `X[target] = 2 * X[source]`.
fn double(kernel: &Kernel, target: &[Affine], source: &[Affine]) -> Block {
    let mut body = Block::new();
    let value = kernel.define(&mut body, Scalar::F64, Op::Load(Access::new(X, source.into())));
    let doubled = kernel.define(&mut body, Scalar::F64, Op::Binary(Binary::Add, value, value));
    body.push(Stmt::Store(Access::new(X, target.into()), doubled));
    body
}

/// `X[target] += 3`.
fn accumulate(kernel: &Kernel, target: Affine) -> Block {
    let mut body = Block::new();
    let three = kernel.define(&mut body, Scalar::F64, Op::Constant(3.0.into()));
    body.push(Stmt::Update(Access::new(X, vec![target]), Reduction::Add, three));
    body
}

#[track_caller]
fn keeps_result<T>(kernel: &Kernel, rewrite: impl FnOnce(&mut Kernel) -> T) -> T {
    let mut rewritten = kernel.clone();
    let outcome = rewrite(&mut rewritten);
    assert_eq!(
        crate::results(&rewritten, |_, _| 0).unwrap(),
        crate::results(kernel, |_, _| 0).unwrap()
    );
    outcome
}

#[test]
fn packing_a_buffer_whose_even_cells_are_stored_keeps_the_odd_ones() {
    let (kernel, vars) = nest(&[13], &[7], |kernel, vars| {
        let mut body = Block::new();
        let nine = kernel.define(&mut body, Scalar::F64, Op::Constant(9.0.into()));
        [body, vec![Stmt::Store(Access::new(X, vec![vars[0] * 2]), nine)]].concat()
    });
    let layout = Layout(vec![Digit { axis: 0, stride: 1 }]);
    let staging =
        Staging { source: X, layout: &layout, fill: Fill::Before(&layout), max_bytes: 1024 };
    assert_eq!(
        keeps_result(&kernel, |kernel| pack(kernel, vars[0], &staging)).unwrap().copies.len(),
        2
    );
}

#[test]
fn a_cell_that_another_store_may_touch_stays_in_memory() {
    let (kernel, vars) = nest(&[7], &[7], |kernel, vars| {
        [accumulate(kernel, 3.into()), double(kernel, &[vars[0].into()], &[vars[0].into()])]
            .concat()
    });
    let refusal =
        keeps_result(&kernel, |kernel| promote(kernel, &vars, Start::Identity, 1)).unwrap_err();
    assert_eq!(refusal.to_string(), "another access to X may touch the same cell");
}

#[test]
fn an_accumulator_that_is_also_updated_under_a_condition_stays_in_memory() {
    let (kernel, vars) = nest(&[1], &[7], |kernel, vars| {
        let guarded = Branch::guard(
            vec![Affine::from(vars[0]) - 4],
            double(kernel, &[0.into()], &[0.into()]),
        );
        [accumulate(kernel, 0.into()), vec![guarded]].concat()
    });
    assert!(keeps_result(&kernel, |kernel| promote(kernel, &vars, Start::Memory, 1)).is_err());
}

#[test]
fn copying_the_upper_right_neighbour_is_neither_jammed_nor_tiled() {
    let (kernel, vars) = nest(&[5, 5], &[4, 4], |kernel, vars| {
        let [i, j] = [0, 1].map(|at| Affine::from(vars[at]));
        double(kernel, &[&i + 1, j.clone()], &[i, j + 1])
    });
    let [i, j] = [0, 1].map(|at| Affine::from(vars[at]));
    let tiled = [i.floor_div(2), j.floor_div(2), i, j]
        .map(|time| Dimension { time, marks: Marks::default() });
    for refusal in [
        keeps_result(&kernel, |kernel| unroll(kernel, vars[0], 2, Copies::Jammed)),
        keeps_result(&kernel, |kernel| reschedule(kernel, vars[0], 2, &tiled)),
        keeps_result(&kernel, |kernel| interchange(kernel, vars[0])),
    ] {
        assert_eq!(
            refusal.unwrap_err().to_string(),
            "it would break the read-after-write dependence on X at distance (1, -1)"
        );
    }
}

#[test]
fn doubling_six_of_eight_elements_in_vectors_of_four_leaves_two_alone() {
    let (kernel, vars) =
        nest(&[8], &[6], |kernel, vars| double(kernel, &[vars[0].into()], &[vars[0].into()]));
    for tail in [Tail::Mask, Tail::Peel] {
        keeps_result(&kernel, |kernel| vectorize(kernel, vars[0], 4, tail)).unwrap();
    }
}

#[test]
fn a_loop_of_step_three_is_not_vectorized_as_if_it_were_dense() {
    let (kernel, vars) =
        nest(&[22], &[8], |kernel, vars| double(kernel, &[vars[0] * 3], &[vars[0] * 3]));
    let refusal = keeps_result(&kernel, |kernel| vectorize(kernel, vars[0], 4, Tail::Mask));
    assert!(matches!(refusal, Err(Refusal::Unsupported(_))));
}

#[test]
fn a_transposition_in_registers_moves_every_element() {
    for (rows, width) in [(2, 2), (3, 4), (6, 8), (7, 4), (14, 16), (16, 8)] {
        let (kernel, vars) = nest(&[2, 32, 32], &[32, rows], |kernel, vars| {
            double(
                kernel,
                &[1.into(), vars[0].into(), vars[1].into()],
                &[0.into(), vars[1].into(), vars[0].into()],
            )
        });
        let mut kernel = kernel;
        // The rewrite wants a source that is not its target.
        let source = kernel.add_argument("S", Scalar::F64, &[Some(2), Some(32), Some(32)], true);
        kernel.get_mut(vars[1]).body[0].accesses_mut()[0].buffer = source;
        keeps_result(&kernel, |kernel| {
            vectorize(kernel, vars[0], width, Tail::Mask).unwrap();
            unroll_fully(kernel, vars[1], Copies::InSequence).unwrap();
            simplify(kernel);
            assert!(interleave(kernel));
            let is_strided = |stmt: &Stmt| {
                stmt.written()
                    .is_some_and(|to| to.lanes.as_ref().is_some_and(|lanes| lanes.axis != 2))
            };
            assert_eq!(count(&kernel.body, is_strided), 0);
        });
    }
}

#[test]
fn the_interpreter_finds_each_kind_of_race() {
    type Body = fn(&Kernel, &[Var]) -> Block;
    let outcome = |body: Body| {
        let (mut kernel, vars) = nest(&[9], &[2, 4], body);
        kernel.get_mut(vars[1]).marks.parallel = true;
        crate::results(&kernel, |_, _| 0)
    };
    let racing: [Body; 4] = [
        |kernel, _| accumulate(kernel, 0.into()),
        |kernel, _| double(kernel, &[0.into()], &[8.into()]),
        |kernel, vars| double(kernel, &[vars[1] + 1], &[vars[1] + 0]),
        |kernel, vars| double(kernel, &[vars[1] + 0], &[vars[1] + 1]),
    ];
    assert!(racing.into_iter().all(|body| matches!(outcome(body), Err(Fault::Race { .. }))));
    // All read one cell, and each team moves on to cells that others of the last one wrote.
    outcome(|kernel, vars| double(kernel, &[vars[0] + vars[1]], &[8.into()])).unwrap();
}

#[test]
fn a_buffer_is_private_only_if_no_iteration_reads_what_another_left() {
    let outcome = |filled: fn(Var) -> Affine| {
        let (mut kernel, vars) = nest(&[4, 4], &[4], |_, _| Block::new());
        let (row, scratch) = (vars[0], kernel.add_local("T", Scalar::F64, &[4]));
        let copy = |upper: Affine, is_inward: bool| {
            let (var, mut body) = (kernel.fresh_var(), Block::new());
            let outside = Access::new(X, vec![row.into(), var.into()]);
            let inside = Access::new(scratch, vec![var.into()]);
            let (from, to) = if is_inward { (outside, inside) } else { (inside, outside) };
            let value = kernel.define(&mut body, Scalar::F64, Op::Load(from));
            body.push(Stmt::Store(to, value));
            Stmt::For(Loop::new(var, vec![upper], Marks::default(), body))
        };
        let body = vec![copy(filled(row), true), copy(4.into(), false)];
        kernel.get_mut(row).body = body;
        keeps_result(&kernel, |kernel| parallelize(kernel, row, 2))
    };
    assert!(outcome(|_| 4.into()).is_ok());
    assert!(matches!(outcome(|row| Affine::from(4) - row), Err(Refusal::Illegal(_))));
}

#[test]
fn threads_that_read_one_cell_do_not_both_pack_it() {
    let (mut kernel, vars) =
        nest(&[4], &[2, 4], |kernel, vars| double(kernel, &[vars[1].into()], &[0.into()]));
    let source = kernel.add_argument("S", Scalar::F64, &[Some(1)], true);
    kernel.get_mut(vars[1]).body[0].accesses_mut()[0].buffer = source;
    parallelize(&mut kernel, vars[1], 2).unwrap();
    let layout = Layout::row_major(1);
    let staging = Staging { source, layout: &layout, fill: Fill::FirstIteration, max_bytes: 1024 };
    assert!(keeps_result(&kernel, |kernel| pack(kernel, vars[0], &staging)).is_err());
}
