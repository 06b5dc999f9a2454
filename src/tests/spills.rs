//! A register tile stays in registers, on every CPU of the table.

use hopt_passes::machine::{MACHINES, Machine, Vectors};

use super::seeds;
use crate::codegen::pipeline::{self, Own, Step};
use crate::codegen::{self, llvm};
use crate::execute;
use crate::mlir::source::Source;

fn assembly([m, n, k]: [i64; 3], element: &str, machine: Machine) -> String {
    let [a, b, c] = [[m, k], [k, n], [m, n]].map(|[x, y]| format!("memref<{x}x{y}x{element}>"));
    let text = format!(
        "func.func @f(%A: {a}, %B: {b}, %C: {c}) {{
           hop.matmul %A, %B, %C : ({a}, {b}, {c})
           return
         }}"
    );
    let options = codegen::Options::new(machine, 1);
    let mut module = Source { name: "tiny".into(), text }.parse(&Default::default()).unwrap();
    pipeline::run(&mut module, &Step::Own(Own::All), &options).unwrap();
    execute::lower(&mut module, &options).unwrap();
    llvm::assembly(&module, &llvm::Options::new(machine)).unwrap()
}

/// The multiplications, and the vector accesses that LLVM says are spills or reloads.
fn counts(assembly: &str) -> [usize; 2] {
    let has = |line: &str, words: &[&str]| words.iter().any(|word| line.contains(word));
    let multiplies = |line: &&str| has(line, &["fmadd", "fmla", "\tmulp", "\tmuls"]);
    let spills = |line: &&str| has(line, &["Spill", "Reload"]) && has(line, &["mm", "\tq", " v"]);
    [assembly.lines().filter(multiplies).count(), assembly.lines().filter(spills).count()]
}

fn assert_few_spills(sizes: [i64; 3], element: &str, machine: Machine) {
    let [products, spills] = counts(&assembly(sizes, element, machine));
    // Without FMA, each product passes through one more register.
    let rarity = if machine.isa.vectors == Vectors::Sse2 { 10 } else { 20 };
    assert!(
        rarity * spills < products,
        "{sizes:?} in {element} on {}: {spills} accesses to the stack for {products} products",
        machine.name
    );
}

#[test]
fn tiny_products_have_under_one_vector_access_to_the_stack_for_twenty_fmas() {
    for name in ["skylake-avx512", "znver4", "haswell", "znver3", "neoverse-n1"] {
        for sizes in [[13, 17, 19], [16, 16, 16], [23, 23, 23], [32, 32, 32], [29, 5, 31]] {
            for element in ["f32", "f64"] {
                assert_few_spills(sizes, element, Machine::named(name).unwrap());
            }
        }
    }
}

#[test]
fn so_have_random_ones_on_every_cpu() {
    for seed in seeds(0..2 * MACHINES.len() as u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = [(); 3].map(|()| random.i64(4..=64));
        let machine = MACHINES[seed as usize % MACHINES.len()];
        assert_few_spills(sizes, if random.bool() { "f32" } else { "f64" }, machine);
    }
}

#[test]
fn spills_are_seen() {
    let lines = "\tvmovups\t%zmm1, 16(%rsp)  # 64-byte Spill\n\tldr\tq0, [sp]  // 16-byte Folded Reload\n\
                 \tmovq\t%rax, 8(%rsp)  # 8-byte Spill\n\tvfmadd231ps\t%zmm1, %zmm2, %zmm3\n";
    assert_eq!(counts(lines), [1, 2]);
    assert!(assembly([4, 4, 4], "f32", MACHINES[0]).contains("# %bb.0"), "LLVM writes no comments");
}
