//! Products of narrow numbers on every CPU of the table, with each instruction's meaning in its place.

use fastrand::Rng;
use hopt_passes::ir::{Cell, Op, Scalar, Stmt, count};
use hopt_passes::machine::instruction::{Form, INSTRUCTIONS, Instruction};
use hopt_passes::machine::{MACHINES, Machine};
use hopt_passes::schedule::{Lowered, Schedule, Target, lower_function};
use hopt_passes::space;
use hopt_passes::te::{Cells, Data, Function, Tensor};

use crate::steps::pick;
use crate::{assert_each_seed, check_on, text};

/// Half of the integers are at the ends of their type, where a narrow sum would saturate.
fn wide_numbers(random: &mut Rng, tensor: &Tensor) -> Data {
    let most = if tensor.element.is_float() { 8 } else { 1 << (8 * tensor.element.bytes() - 1) };
    let cell = |_| match random.bool() {
        true => random.i64(-most..most),
        false => pick(random, &[-most, -1, most - 1]),
    };
    Data::new(
        tensor.element,
        &tensor.shape,
        Cells::Integers((0..tensor.cells()).map(cell).collect()),
    )
}

fn dots(lowered: &Lowered) -> usize {
    count(&lowered.kernel.body, |stmt| matches!(stmt, Stmt::Let(_, Op::Dot(..))))
}

/// A type, and what is made of a cell `_` of it.
const FACTORS: [(&str, &str); 9] = [
    ("i8", "i32(_)"),
    ("i8", "i32(_)"),
    ("u8", "_"),
    ("u8", "_"),
    ("u8", "(_ - 128)"),
    ("u8", "(_ - zero)"),
    ("u8", "bitand(_, 15)"),
    ("i8", "(i32(_) >> 4)"),
    ("i16", "i32(_)"),
];

fn random_product(random: &mut Rng) -> String {
    let mut text = String::from("input zero: u8[]\n");
    let is_constant = random.bool();
    for (name, may_vary) in [("M", true), ("N", !is_constant), ("K", !is_constant)] {
        let size = pick(random, &[1, 3, 8, 17, 24, 35]).max(if name == "K" { 5 } else { 1 });
        text += &match may_vary && random.u8(..5) == 0 {
            true => format!("size {name} to 40 typical {size}\n"),
            false => format!("let {name} = {size}\n"),
        };
    }
    let mut factor = |keyword: &str, name: &str, mut axes: [(&str, &str); 2]| {
        random.shuffle(&mut axes);
        let ((element, formula), [(x, rows), (y, columns)]) = (pick(random, &FACTORS), axes);
        text += &format!("{keyword} {name}: {element}[{rows}, {columns}]\n");
        formula.replace('_', &format!("{name}[{x}, {y}]"))
    };
    let a = factor("input", "A", [("i", "M"), ("k", "K")]);
    let b = factor(if is_constant { "constant" } else { "input" }, "B", [("k", "K"), ("j", "N")]);
    let epilogue = pick(random, &["", "Y[i: M, j: N] = u8((C[i, j] >> 3) + zero)"]);
    format!("{text}C[i: M, j: N] = sum[k: K] {a} * {b}\n{epilogue}\n")
}

#[test]
fn default_schedules_of_narrow_products_are_exact() {
    assert_each_seed(0..120, |seed| {
        let random = &mut Rng::with_seed(seed);
        let text = random_product(random);
        let function: Function = text.parse().map_err(|error| format!("{text}{error}"))?;
        assert_eq!(function.to_string().parse().as_ref(), Ok(&function));
        let target = Target::new(pick(random, MACHINES), 1);
        let variant = space::variants(&function, &target.machine, 1).pop().unwrap();
        let (function, schedule) = (&variant.function, &variant.schedules[0]);
        let case = format!("for {}\n{text}{schedule}", target.machine.name);
        let lowered =
            lower_function(function, schedule, &target).map_err(|it| format!("{case}{it}"))?;
        assert_eq!(dots(&lowered) > 0, schedule.to_string().contains("tensorize"), "{case}");
        (0..=2 * function.sizes().len()).try_for_each(|_| {
            let sizes = text::random_sizes(random, function);
            check_on(function, &lowered, &sizes, wide_numbers)
                .map_err(|it| format!("{case}at {sizes:?}: {it}"))
        })
    });
}

fn lowered(function: &Function, steps: &str, machine: Machine) -> Result<Lowered, String> {
    let schedule: Schedule = steps.parse().unwrap();
    lower_function(function, &schedule, &Target::new(machine, 1)).map_err(|it| it.to_string())
}

fn of_cells(cells: [Cell; 2], keyword: &str) -> Function {
    let [(a, left), (b, right)] = cells.map(|cell| match cell {
        Cell::U7 => ("u8", "(_ >> 1)"),
        Cell::I7 => ("i8", "(i32(_) >> 1)"),
        Cell::U8 => ("u8", "_"),
        Cell::BF16 => ("bf16", "_"),
        other => (other.name(), "i32(_)"),
    });
    let (left, right) = (left.replace('_', "A[i, k]"), right.replace('_', "B[k, j]"));
    format!("input A: {a}[3, 23]  {keyword} B: {b}[23, 19]  C[i: 3, j: 19] = sum[k: 23] {left} * {right}")
        .parse()
        .unwrap()
}

#[test]
fn each_row_serves_the_product_that_it_describes() {
    for row in INSTRUCTIONS {
        let has_it = |machine: &&Machine| Instruction::all_of(machine.isa).any(|own| own == row);
        let machine = *MACHINES.iter().find(has_it).expect("a CPU of the table has it");
        let tile = format!(
            "split C j 16\nreorder C j.0 k i j.1\nunroll C i\nvectorize C j.1\ntensorize C k {}\n",
            row.name
        );
        for (keyword, packing) in [
            ("input", ""),
            ("input", "cache_read C B at root"),
            ("constant", "cache_read C B once"),
        ] {
            let function = of_cells(row.meaning.0, keyword);
            let lowered = lowered(&function, &format!("{tile}{packing}"), machine).unwrap();
            assert!(dots(&lowered) > 0, "{row:?}");
            check_on(&function, &lowered, &[], wide_numbers)
                .unwrap_or_else(|it| panic!("{row:?}: {it}"));
        }
    }
}

#[test]
fn a_zero_point_is_found_in_a_packed_constant() {
    let operands = "input A: u8[2, 6]  constant W: i8[6, 3]  constant Z: u8[2, 3]";
    for (zero, packing) in [
        ("Z[0, 2]", "cache_read C Z once layout 1 0"),
        ("i32(W[3, 1])", "cache_read C W once"),
        ("i32(W[3, 1]) - Z[1, 0]", "cache_read C Z once layout 1 0\ncache_read C W once"),
    ] {
        let formula = format!("C[i: 2, j: 3] = sum[k: 6] (A[i, k] - {zero}) * i32(W[k, j])");
        let text = format!("{operands}  {formula}  D[i: 2, j: 3] = C[i, j] + Z[i, j]");
        let function: Function = text.parse().unwrap();
        let steps = format!("{packing}\ntensorize C k vpmaddwd");
        let lowered = lowered(&function, &steps, Machine::named("haswell").unwrap()).unwrap();
        check_on(&function, &lowered, &[], wide_numbers)
            .unwrap_or_else(|it| panic!("{zero}: {it}"));
    }
}

#[test]
fn no_pair_of_products_saturates() {
    for row in INSTRUCTIONS.iter().filter(|row| row.form == Form::InHalves) {
        let [a, b] = row.meaning.0.map(|cell| cell.span().map(|it| [it.least, it.most]).unwrap());
        let (least, most) = Scalar::I16.limits();
        let mut sums = a.into_iter().flat_map(|a| b.map(|b| 2.0 * (a * b) as f64));
        assert!(sums.all(|sum| (least..=most).contains(&sum)), "{row:?}");
    }
}

#[test]
fn an_instruction_is_refused_where_it_could_be_wrong() {
    let bytes = of_cells([Cell::U8, Cell::I8], "input");
    let shifted = "input A: i8[4, 17]  C[i: 4, j: 4] = sum[k: 16] i32(A[i, k + 1]) * i32(A[j, k])";
    let added = "input A: i8[4, 16]  C[i: 4, j: 4] = sum[k: 16] i32(A[i, k]) + i32(A[j, k])";
    let computed = "input A: i8[4, 16]  B[i: 4, k: 16] = -A[i, k]  C[i: 4, j: 4] = sum[k: 16] i32(B[i, k]) * i32(A[j, k])";
    let cases = [
        (
            bytes.clone(),
            "tensorize C k vpmaddubsw",
            "vpmaddubsw does not multiply u8 by i8 exactly",
        ),
        (bytes.clone(), "tensorize C k vpdpbusd", "AVX2 has no vpdpbusd"),
        (
            bytes,
            "reorder C k i j\ntensorize C i vpmaddwd",
            "its terms do not all go to the same cells",
        ),
        (
            shifted.parse().unwrap(),
            "tensorize C k vpmaddwd",
            "does not start at a multiple of 2 in A",
        ),
        (added.parse().unwrap(), "tensorize C k vpmaddwd", "not a plain sum of products"),
        (
            computed.parse().unwrap(),
            "compute_at B C i\ntensorize C k vpmaddwd",
            "B is computed in the same loops",
        ),
    ];
    for (function, steps, reason) in cases {
        let refusal = lowered(&function, steps, Machine::named("haswell").unwrap()).err().unwrap();
        assert!(refusal.contains(reason), "{refusal}");
    }
}
