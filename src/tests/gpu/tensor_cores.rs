//! Each matrix instruction, with each operand stored either way: by its definition in the
//! interpreter, and on the device.

use hopt_passes::gpu::{self, Instruction, Program};
use hopt_passes::interpret::Fault;
use hopt_passes::ir::{IntrinsicKind, Stmt, Tile, visit_mut};
use hopt_passes::te::{self, Dag};

use super::{assemble, interpret, queue, run, sm};
use crate::api::compiling;
use crate::execute::random_inputs;

/// No size is a multiple of its tile, and a row of each operand is whole vectors.
fn product(element: &str, is_transposed: [bool; 2]) -> Dag {
    let [(a, left), (b, right)] = [
        if is_transposed[0] { ("88, 72", "k, i") } else { ("72, 88", "i, k") },
        if is_transposed[1] { ("136, 88", "j, k") } else { ("88, 136", "k, j") },
    ];
    let inputs = format!("input A: {element}[{a}]\ninput B: {element}[{b}]\n");
    format!("{inputs}C[i: 72, j: 136] = sum[k: 88] A[{left}] * B[{right}]").parse().unwrap()
}

fn schedule(instruction: &Instruction, options: &str) -> gpu::Schedule {
    let Instruction { name, rows, .. } = instruction;
    let (teams, tiles, columns) = if *name == "mma" { (2, 2, 16) } else { (1, 1, 128) };
    let text = format!(
        "split C i {teams} {tiles} {rows}\nsplit C j {teams} {tiles} {columns}\nsplit C k 2 16
         reorder C i.0 j.0 i.1 j.1 k.0 k.1 i.2 j.2 k.2 i.3 j.3
         bind C block i.0 j.0\nbind C thread i.1 j.1\nunroll C i.2\nunroll C j.2\nunroll C k.1
         share C A at k.0 {options}\nshare C B at k.0 {options}
         pipeline C k.0 2\ntensorize C k.2 {name}"
    );
    text.parse().unwrap()
}

#[test]
fn each_instruction_takes_each_layout() {
    let cases = [
        ("f16", [false, false], "vector 8 pad 8"),
        ("bf16", [true, true], "vector 8"),
        ("bf16", [false, true], "vector 4 transposed"),
        ("f16", [true, false], "pad 3"),
    ];
    let check = |instruction, (element, is_transposed, options)| {
        let (dag, schedule) = (product(element, is_transposed), schedule(instruction, options));
        let (inputs, queue) = (random_inputs(&dag, 1), queue());
        let expected = te::evaluate(&dag, &Vec::from_iter(&inputs));
        let program = gpu::lower(&dag, &schedule, &sm(90))?;
        assemble(&program, &sm(90))?;
        assert!(interpret(&program, &inputs)? == expected, "{dag}{schedule}");
        if instruction.can_run_on(&queue.gpu) {
            let program = gpu::lower(&dag, &schedule, &queue.gpu)?;
            let found = run(&queue, &dag, &program, &[inputs])?.remove(0);
            assert!(found[0].floats() == expected[0].floats(), "{dag}{schedule}");
        }
        Ok(())
    };
    for instruction in Instruction::TABLE {
        cases.into_iter().for_each(|case| compiling(|| check(instruction, case)).unwrap());
    }
}

#[test]
fn a_tile_that_is_described_wrongly_is_found() {
    let dag: Dag = "input A: f16[16, 16]\ninput B: f16[16, 16]
        C[i: 16, j: 16] = sum[k: 16] A[i, k] * B[k, j]"
        .parse()
        .unwrap();
    let inputs = random_inputs(&dag, 1);
    let expected = te::evaluate(&dag, &Vec::from_iter(&inputs));
    let program = gpu::lower(&dag, &schedule(&Instruction::TABLE[0], "pad 8"), &sm(80)).unwrap();
    let outcome = |change: fn(&mut Tile)| {
        let mut planted: Program = program.clone();
        visit_mut(&mut planted.launches[0].kernel.body, &mut |stmt| {
            if let Stmt::Intrinsic(it) = stmt
                && let IntrinsicKind::Multiply(multiply) = &mut it.kind
            {
                change(&mut multiply.tiles[1]);
            }
        });
        interpret(&planted, &inputs).map(|found| found == expected)
    };
    assert!(outcome(|_| {}).unwrap());
    assert!(!outcome(|tile| tile.is_depth_contiguous ^= true).unwrap());
    let shifted = outcome(|tile| tile.cell.index[0] = &tile.cell.index[0] + 2);
    assert!(matches!(shifted, Err(Fault::Misplaced(_))), "{shifted:?}");
}

#[test]
fn only_a_sum_of_products_is_sketched_for_them() {
    let uses_them = |formula: &str| {
        let inputs = "input A: f16[64, 64]\ninput B: f16[64, 64]\n";
        let dag: Dag = format!("{inputs}C[i: 64, j: 64] = {formula}").parse().unwrap();
        gpu::sketches(&dag, &sm(90)).iter().any(|sketch| sketch.to_string().contains("tensorize"))
    };
    assert!(uses_them("sum[k: 64] A[i, k] * B[k, j]"));
    assert!(!uses_them("min[k: 64] A[i, k] * B[k, j]"));
    assert!(!uses_them("sum[k: 64] A[i, k] + B[k, j]"));
}
