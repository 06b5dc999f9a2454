//! Keeps the steps along k of an unrolled register tile apart.
//!
//! One step's sums and operands fit the registers, by the model's choice. Left to itself, LLVM mixes
//! the steps of a long block, and then spills. So each step ends in an empty piece of assembly that
//! needs all of its sums, and that no load may pass.

use std::collections::HashSet;

use hopt_passes::machine::Isa;

use crate::mlir::{Builder, Op, OpExt, OperationLike, Value, ValueLike, attribute, raw, types};

const FMA: &str = "vector.fma";

pub fn separate(kernel: Op, isa: Isa) {
    let all = kernel.find_all(FMA);
    let addends: HashSet<_> = all.iter().map(|fma| raw::identity(fma.inputs()[2])).collect();
    let mut step: Vec<Op> = Vec::new();
    for fma in all {
        if step.last().is_some_and(|last| last.block() != fma.block()) {
            step.clear();
        }
        let sums = step.iter().map(|earlier| earlier.outputs()[0]);
        if sums.clone().any(|sum| sum == fma.inputs()[2]) {
            let open: Vec<Value> =
                sums.filter(|sum| addends.contains(&raw::identity(*sum))).collect();
            end_step(step[step.len() - 1], &open, isa);
            step.clear();
        }
        step.push(fma);
    }
}

fn end_step(last: Op, sums: &[Value], isa: Isa) {
    let is_one_register = |sum: &Value| {
        let bytes = types::as_value_type(sum.r#type()).map(|ty| ty.lanes * ty.element.bytes());
        bytes.is_some_and(|bytes| {
            bytes.count_ones() == 1 && (16..=isa.vector_bytes()).contains(&bytes)
        })
    };
    // LLVM would give up on assembly that needs more registers than there are.
    if sums.len() as i64 > isa.registers() - 2 || !sums.iter().all(is_one_register) {
        return;
    }
    let register = if isa == Isa::Neon { "w" } else { "v" };
    Builder::before(last.next_in_block().expect("a terminator follows it"))
        .op("llvm.inline_asm", sums)
        .with("asm_string", attribute::string(""))
        .with("constraints", attribute::string(&vec![register; sums.len()].join(",")))
        .with("has_side_effects", attribute::unit())
        .finish();
}
