//! Holds the loads and FMAs of a register tile in the order that the passes gave them.
//!
//! In that order the sums and operands fit the registers. Left to itself, LLVM loads ahead through a
//! long block, and then spills. So each run of FMAs that a load follows ends in an empty piece of
//! assembly, which needs their sums and which no load may pass. The CPU still runs ahead.

use hopt_passes::machine::Isa;

use crate::mlir::{Builder, Op, OpExt, OperationLike, Value, ValueLike, attribute, types};

const FMA: &str = "vector.fma";

pub fn hold(kernel: Op, isa: Isa) {
    let mut sums: Vec<Value> = Vec::new();
    for fma in kernel.find_all(FMA) {
        sums.retain(|sum| *sum != fma.inputs()[2]);
        sums.push(fma.outputs()[0]);
        let rest = std::iter::successors(fma.next_in_block(), |op| op.next_in_block());
        let mut loads = false;
        let ends_run = |op: &Op| op.is(FMA) || op.entry(0).is_some();
        let next = rest.inspect(|op| loads |= op.kind().ends_with("load")).find(ends_run);
        match next.filter(|next| next.is(FMA)) {
            Some(_) if !loads => continue,
            Some(_) => end_run(fma, &sums, isa),
            None => {}
        }
        sums.clear();
    }
}

fn end_run(last: Op, sums: &[Value], isa: Isa) {
    let is_one_register = |sum: &Value| {
        let bytes = types::as_value_type(sum.r#type()).map(|ty| ty.lanes * ty.element.bytes());
        bytes.is_some_and(|bytes| [16, 32, 64].contains(&bytes) && bytes <= isa.vector_bytes())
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
