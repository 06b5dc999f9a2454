//! What the default schedule does with transpositions, and with formulas that a reader repeats.

use fastrand::Rng;
use hopt_passes::interpret::{self, Argument, Array};
use hopt_passes::ir::{Stmt, count};
use hopt_passes::machine::Machine;
use hopt_passes::schedule::{self, Lowered, Schedule, Target, packing_dag};
use hopt_passes::space::default_schedules;
use hopt_passes::te::{self, Cells, Dag, Data};

const CPUS: [&str; 3] = ["haswell", "skylake-avx512", "neoverse-n1"];

fn default_schedule(dag: &Dag, cpu: &str, threads: i64) -> Schedule {
    default_schedules(dag, &Machine::named(cpu).unwrap(), threads).remove(0)
}

/// Lowers by the default schedule. The interpreter must then give what the evaluator does.
fn checked(text: &str, cpu: &str, threads: i64) -> Lowered {
    let dag: Dag = text.parse().unwrap();
    let target = Target::new(Machine::named(cpu).unwrap(), threads);
    let lowered = schedule::lower(&dag, &default_schedule(&dag, cpu, threads), &target).unwrap();
    let mut random = Rng::with_seed(1);
    let inputs = Vec::from_iter(dag.inputs().into_iter().map(|id| {
        let cells = (0..dag[id].cells()).map(|_| random.i64(-60..60)).collect();
        Data::new(dag[id].element, &dag[id].shape, Cells::Integers(cells))
    }));
    let array =
        |data: &Data| Argument::Buffer(Array { shape: data.shape.clone(), cells: data.floats() });
    let mut arguments = Vec::from_iter(dag.inputs().into_iter().zip(&inputs).map(|(id, data)| {
        match lowered.packed.iter().find(|(packed, _)| *packed == id) {
            Some((_, layout)) => array(&te::evaluate(&packing_dag(&dag[id], layout), &[data])[0]),
            None => array(data),
        }
    }));
    let expected = te::evaluate(&dag, &Vec::from_iter(&inputs)).remove(0);
    let cells = vec![f64::NAN; expected.floats().len()];
    arguments.push(Argument::Buffer(Array { shape: expected.shape.clone(), cells }));
    interpret::run(&lowered.kernel, &mut arguments).unwrap();
    assert!(arguments.last() == Some(&array(&expected)), "on {cpu}:\n{text}");
    lowered
}

/// The accesses that take cells which are not neighbours, or only one.
fn slow_accesses(lowered: &Lowered) -> usize {
    count(&lowered.kernel.body, |stmt: &Stmt| {
        stmt.access()
            .is_some_and(|it| it.lanes.as_ref().is_none_or(|lanes| lanes.axis + 1 < it.index.len()))
    })
}

#[test]
fn whole_tiles_are_read_and_written_by_rows() {
    let texts = [
        "input A: f32[64, 48]\nT[i: 48, j: 64] = A[j, i]",
        "input A: f64[32, 16]\nT[i: 16, j: 32] = A[j, i]",
        "input A: i8[128, 32]\nT[i: 32, j: 128] = A[j, i]",
        "input A: f16[64, 32]\nT[i: 32, j: 64] = f32(A[j, i])",
        "input A: f32[32, 3, 16]\nT[i: 16, j: 3, k: 32] = A[k, j, i]",
        "input A: f32[32, 32]\nT[i: 32, j: 32] = max(A[j, i] + A[i, j], 0)",
        "input A: f32[3, 32, 8]\nT[c: 24, p: 32] = A[c / 8, p, c % 8]",
        "input A: f32[2, 64]\nT[p: 64, c: 2] = A[c, p]",
    ];
    for (text, cpu) in texts.into_iter().flat_map(|text| CPUS.map(|cpu| (text, cpu))) {
        assert_eq!(slow_accesses(&checked(text, cpu, 1)), 0, "on {cpu}:\n{text}");
    }
}

#[test]
fn random_permutations_move_every_cell() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let rank = random.usize(2..=4);
        let sizes: &[i64] = if rank == 2 { &[3, 7, 16, 21, 70, 270] } else { &[1, 2, 4, 5, 9, 17] };
        let axes = Vec::from_iter(
            ["a", "b", "c", "d"][..rank]
                .iter()
                .map(|name| (*name, sizes[random.usize(..sizes.len())])),
        );
        let element = ["f32", "f32", "f64", "i16", "i8"][random.usize(..5)];
        let (mut text, mut terms) = (String::new(), Vec::new());
        for name in &["A", "B"][..random.usize(1..=2)] {
            let mut own = axes.clone();
            random.shuffle(&mut own);
            let (index, shape): (Vec<&str>, Vec<i64>) = own.into_iter().unzip();
            let kind = if random.u8(..4) == 0 { "constant" } else { "input" };
            text += &format!("{kind} {name}: {element}{shape:?}\n");
            terms.push(format!("{name}[{}]", index.join(", ")));
        }
        let head = Vec::from_iter(axes.iter().map(|(name, size)| format!("{name}: {size}")));
        text += &format!("T[{}] = {}", head.join(", "), terms.join(" - "));
        checked(&text, CPUS[random.usize(..3)], random.i64(1..=2));
    }
}

#[test]
fn a_constant_is_transposed_ahead_of_the_calls() {
    let text = "constant W: f32[32, 20]\ninput X: f32[20, 32]\nT[i: 20, j: 32] = X[i, j] + W[j, i]";
    let lowered = checked(text, "haswell", 1);
    assert_eq!((lowered.packed.len(), slow_accesses(&lowered)), (1, 0));
    let tiled = "constant W: f32[8, 5]\nT[i: 10, j: 32] = W[j % 8, i % 5]";
    assert_eq!(checked(tiled, "haswell", 1).packed.len(), 1);
}

#[test]
fn a_costly_formula_is_inlined_only_where_it_is_not_repeated() {
    let readers = [
        ("T[i: 64] = S[i] * S[i]", true),
        ("T[i: 32] = S[2 * i] + S[2 * i + 1]", true),
        ("T[i: 400] = if 100 <= i < 164 then S[i - 100] else 0", true),
        ("T[i: 400] = if i < 336 then 1 else S[i - 336]", true),
        ("T[i: 512] = S[i % 64]", false),
        ("T[i: 512] = S[i / 8]", false),
        ("T[n: 8, i: 64] = S[i]", false),
        ("T[i: 128] = if i < 64 then S[i] else S[i - 64]", false),
        ("T[i: 60] = S[i] + S[i + 1] + S[i + 2]", false),
        ("T[i: 20] = max[k: 7] S[3 * i + k]", false),
    ];
    for (reader, is_inlined) in readers {
        let dag = format!("input X: f32[64]\nS[i: 64] = sin(X[i])\n{reader}").parse().unwrap();
        let schedule = default_schedule(&dag, "haswell", 1).to_string();
        assert_eq!(schedule.contains("compute_inline S"), is_inlined, "{reader}\n{schedule}");
    }
}
