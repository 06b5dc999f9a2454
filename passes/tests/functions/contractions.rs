//! The planner on contractions of any form.

use fastrand::Rng;
use hopt_passes::ir::{Op, Scalar, Stmt, Storage, count, loops};
use hopt_passes::machine::{MACHINES, Machine};
use hopt_passes::plan::{self, Contraction};
use hopt_passes::product::{Product, Request};
use hopt_passes::schedule::{Lowered, Target, lower_function};
use hopt_passes::space;
use hopt_passes::te::Function;

use crate::steps::pick;

#[derive(Clone)]
struct Axis {
    name: String,
    extent: String,
}

/// An index, and the extent of the tensor along it.
type Dimension = (String, String);

fn declared(axes: &[Axis]) -> String {
    Vec::from_iter(axes.iter().map(|axis| format!("{}: {}", axis.name, axis.extent))).join(", ")
}

/// The axes in any order. Two of them may share a dimension, as a window's or a block's do.
fn dimensions(random: &mut Rng, mut axes: Vec<Axis>) -> Vec<Dimension> {
    if random.bool() {
        random.shuffle(&mut axes);
    }
    let mut all = Vec::from_iter(axes.iter().map(|axis| (axis.name.clone(), axis.extent.clone())));
    let at = random.usize(..axes.len());
    if let [outer, inner, ..] = &axes[at..]
        && let Ok(block) = inner.extent.parse::<i64>()
        && random.u8(..3) == 0
    {
        let step = pick(random, &[1, 2, block]);
        let index = format!("{step} * {} + {}", outer.name, inner.name);
        all.splice(at..at + 2, [(index, format!("{step} * {} + {block}", outer.extent))]);
    }
    all
}

fn random_text(random: &mut Rng) -> String {
    let (mut text, mut points) = (String::new(), 1);
    let mut group = |prefix: &str, count: usize, random: &mut Rng| {
        let mut axis = |number: usize| {
            let size =
                pick(random, &[1, 2, 3, 4, 5, 7, 8, 13, 16, 24, 35]).min(20_000 / points).max(1);
            let (name, symbol) =
                (format!("{prefix}{number}"), format!("{}{number}", prefix.to_uppercase()));
            points *= size;
            if random.u8(..8) > 0 {
                return Axis { name, extent: size.to_string() };
            }
            text += &format!("size {symbol}{} typical {size}\n", pick(random, &["", " to 40"]));
            Axis { name, extent: symbol }
        };
        Vec::from_iter((0..count).map(&mut axis))
    };
    let depth = group("k", pick(random, &[1, 1, 2, 3]), random);
    let columns = group("j", pick(random, &[1, 1, 2]), random);
    let rows = group("i", pick(random, &[0, 1, 1, 2]), random);
    let batch = group("b", pick(random, &[0, 0, 1]), random);

    let element = pick(random, &["f32", "f32", "f64", "i32"]);
    let mut operand = |name: &str, axes: Vec<Axis>, random: &mut Rng| {
        let (index, shape): (Vec<_>, Vec<_>) = dimensions(random, axes).into_iter().unzip();
        let is_fixed = !shape.concat().contains(char::is_alphabetic);
        let kind = pick(
            random,
            &["input", "input", "strided input", if is_fixed { "constant" } else { "input" }],
        );
        text += &format!("{kind} {name}: {element}[{}]\n", shape.join(", "));
        format!("{name}[{}]", index.join(", "))
    };
    let a = operand("A", [&batch[..], &rows, &depth].concat(), random);
    let b = operand("B", [&batch[..], &depth, &columns].concat(), random);
    let mut term = format!("{a} * {b}");
    if let Some(row) = rows.last().filter(|_| random.u8(..6) == 0) {
        term = format!("if k0 <= {} then {term} else 0", row.name);
    }
    let mut result = [batch, rows, columns].concat();
    if random.u8(..3) == 0 {
        random.shuffle(&mut result);
    }
    let (axes, sum) = (declared(&result), format!("sum[{}] {term}", declared(&depth)));
    let cell = Vec::from_iter(result.iter().map(|axis| axis.name.as_str())).join(", ");
    text + &match random.u8(..4) {
        0 => format!("output C[{axes}] = {sum}\n"),
        1 => format!("output C[{axes}] += {sum}\n"),
        _ => format!("C[{axes}] = {sum}\noutput D[{axes}] = max(C[{cell}] + 1, 0)\n"),
    }
}

/// Caches so small that a small product has several blocks.
fn cramped(mut machine: Machine) -> Machine {
    for (cache, bytes) in machine.caches.iter_mut().zip([512, 1024, 2048]) {
        (cache.bytes, cache.ways) = (bytes, 4);
    }
    machine
}

fn check_seed(seed: u64) -> Result<(), String> {
    let random = &mut Rng::with_seed(seed);
    let text = random_text(random);
    let function: Function = text.parse().map_err(|error| format!("{text}{error}"))?;
    let machine = pick(random, MACHINES);
    let machine = if random.u8(..3) > 0 { cramped(machine) } else { machine };
    let target = Target::new(machine, random.i64(1..=2));
    let variants = space::variants(&function, &machine, target.threads);
    let variant = pick(random, &Vec::from_iter(&variants));
    let (function, schedule) = (&variant.function, &variant.schedules[0]);
    let case = format!("for {machine:?}\n{function}\n{schedule}");
    let lowered =
        lower_function(function, schedule, &target).map_err(|it| format!("{case}{it}"))?;
    for _ in 0..=function.sizes().len() {
        let sizes = function
            .sizes()
            .iter()
            .map(|size| random.i64(size.least..=size.most.min(size.typical + 3).min(38)));
        let sizes = Vec::from_iter(sizes);
        if function.at(&sizes).tensors.iter().all(|tensor| tensor.points() < 1e5) {
            crate::check(function, &lowered, &sizes)
                .map_err(|fault| format!("{case}at {sizes:?}: {fault}"))?;
        }
    }
    Ok(())
}

#[test]
fn the_plan_of_any_contraction_lowers_and_is_right() {
    crate::assert_each_seed(0..80, check_seed);
}

fn zen() -> Machine {
    Machine::named("znver3").unwrap()
}

fn lowered(function: &Function) -> Vec<Lowered> {
    let lower = |variant: space::Variant| {
        lower_function(&variant.function, &variant.schedules[0], &Target::new(zen(), 1)).unwrap()
    };
    space::variants(function, &zen(), 1).into_iter().map(lower).collect()
}

#[test]
fn a_product_gets_the_plan_that_hop_matmul_gets() {
    let shapes = [
        [500, 500, 500],
        [13, 17, 19],
        [1, 4096, 1024],
        [4096, 1, 1024],
        [8, 8, 50000],
        [2000, 2000, 8],
    ];
    for machine in
        ["znver3", "skylake-avx512", "neoverse-n1"].map(|name| Machine::named(name).unwrap())
    {
        for [m, n, k] in shapes {
            let text = format!(
                "input A: f32[{m}, {k}]\ninput B: f32[{k}, {n}]\nC[i: {m}, j: {n}] = sum[k: {k}] B[k, j] * A[i, k]"
            );
            let function: Function = text.parse().unwrap();
            let dag = function.typical();
            let found = Contraction::of(&function, dag, dag.outputs()[0]).unwrap();
            let matrices = Product::dense(Scalar::F32, [m, n, k].map(Some));
            let wanted = plan::plan(&matrices, &Request::default(), &machine);
            assert_eq!(plan::plan(&found.product, &found.request, &machine), wanted, "{text}");
        }
    }
}

#[test]
fn each_read_of_a_tensor_is_packed_on_its_own() {
    let kernel = |second: &str| {
        let text = format!(
            "input A: f32[700, 600]\n{}C[i: 700, j: 700] = sum[k: 600] A[i, k] * {second}[j, k]",
            if second == "B" { "input B: f32[700, 600]\n" } else { "" }
        );
        lowered(&text.parse().unwrap()).remove(0).kernel
    };
    let copies = |second| {
        let all = kernel(second).buffers.into_iter();
        Vec::from_iter(all.filter(|it| it.storage == Storage::Local).map(|it| it.shape))
    };
    assert!(!copies("B").is_empty());
    assert_eq!(copies("A"), copies("B"));
}

#[test]
fn an_epilogue_reads_its_tile_from_registers() {
    let text = "input A: f32[48, 64]\ninput B: f32[64, 48]\ninput bias: f32[48]
        C[i: 48, j: 48] = sum[k: 64] A[i, k] * B[k, j]
        output D[i: 48, j: 48] = max(C[i, j] + bias[j], 0)";
    let kernel = lowered(&text.parse().unwrap()).remove(0).kernel;
    let touches_c =
        |stmt: &Stmt| stmt.access().is_some_and(|it| kernel.buffer(it.buffer).name == "C");
    assert_eq!(count(&kernel.body, touches_c), 0);
    assert!(loops(&kernel.body).iter().any(|each| each.carried.len() >= 8));
    assert!(count(&kernel.body, |stmt| matches!(stmt, Stmt::Let(_, Op::FusableMul(..)))) >= 8);
}

#[test]
fn one_row_gets_a_variant_that_shares_the_packed_constant() {
    let text = "size M to 2048 typical 1\ninput A: f32[M, 384]\nconstant B: f32[384, 1536]
        C[i: M, j: 1536] = sum[k: 384] A[i, k] * B[k, j]";
    let all = lowered(&text.parse().unwrap());
    assert!(all.len() > 1 && all[0].packed.len() == 1);
    assert!(all.iter().all(|variant| variant.packed == all[0].packed));
}
