//! Holds the loads and FMAs of a register tile in the order that the passes gave them.
//!
//! In that order the sums and operands fit the registers. Left to itself, LLVM loads ahead through a
//! long block, and then spills. So each run of FMAs that a load follows ends in an empty piece of
//! assembly, which needs their sums and which no load may pass. The CPU still runs ahead.

use std::collections::HashSet;

use hopt_passes::machine::{Isa, Vectors};

use crate::mlir::hop::aliasing;
use crate::mlir::loops::dot::DOT;
use crate::mlir::{Builder, Module, Op, OpExt, OperationLike, Value, ValueLike};
use crate::mlir::{attribute, definition, raw, types};

/// Each takes two factors, and then the sum.
pub fn is_fma(op: &Op) -> bool {
    op.is("vector.fma") || op.is(DOT)
}

pub fn hold(kernel: Op, isa: Isa) {
    let mut run: Vec<Op> = Vec::new();
    for fma in kernel.descendants().into_iter().filter(is_fma) {
        run.push(fma);
        let rest = std::iter::successors(fma.next_in_block(), |op| op.next_in_block());
        let ends_run = |op: &Op| op.kind().ends_with("load") || op.entry(0).is_some();
        // Some dots leave their products in a register until they are added, and a tile spares only one.
        if fma.is(DOT) || !rest.take_while(|op| !ends_run(op)).any(|op| is_fma(&op)) {
            end_run(&std::mem::take(&mut run), isa);
        }
    }
}

/// The globals that are passed to a function, perhaps as a view.
pub fn passed_globals(module: &Module) -> HashSet<String> {
    let operands = module.root().find_all("func.call").into_iter().flat_map(|call| call.inputs());
    let sources = operands.filter_map(|operand| definition(aliasing::root(operand)));
    sources.filter(|op| op.is("memref.get_global")).filter_map(|op| op.string("name")).collect()
}

/// Hides from LLVM where the addresses of these lead. It lets a load of a constant pass any assembly.
pub fn hide_globals(lowered: &Module, names: &HashSet<String>) {
    for op in lowered.root().find_all("llvm.mlir.addressof") {
        let is_passed =
            |name: &String| names.contains(name) && op.outputs()[0].r#type() == types::pointer();
        let Some(name) = op.string("global_name").filter(is_passed) else { continue };
        let at = Builder::before(op);
        let hidden = (at.op("llvm.inline_asm", &[at.address_of(&name)]))
            .with("asm_string", attribute::string(""))
            .with("constraints", attribute::string("=r,0"))
            .value(types::pointer());
        raw::replace_uses(op.outputs()[0], hidden);
    }
}

/// An FMA of x86 may overwrite a factor in place of its sum, and the sums then wander through the
/// registers. Keeping the factor alive prevents that, but one that is read from memory needs none.
fn could_be_overwritten(factor: Value, isa: Isa) -> bool {
    let is_load = definition(factor).is_some_and(|op| op.is("affine.vector_load"));
    let is_folded = raw::users(factor).len() == 1 && (is_load || isa.vectors == Vectors::Avx512);
    matches!(isa.vectors, Vectors::Avx2 | Vectors::Avx512) && !is_folded
}

fn end_run(run: &[Op], isa: Isa) {
    let mut alive: Vec<Value> = Vec::new();
    for fma in run {
        alive.retain(|sum| *sum != fma.inputs()[2]);
        alive.push(fma.outputs()[0]);
    }
    for factor in
        run.iter().filter(|fma| !fma.is(DOT)).flat_map(|fma| fma.inputs().into_iter().take(2))
    {
        alive.extend(
            (!alive.contains(&factor) && could_be_overwritten(factor, isa)).then_some(factor),
        );
    }
    let is_one_register = |value: &Value| {
        let bytes = types::as_value_type(value.r#type()).map(|ty| ty.lanes * ty.element.bytes());
        bytes.is_some_and(|bytes| [16, 32, 64].contains(&bytes) && bytes <= isa.vector_bytes())
    };
    // LLVM would give up on assembly that needs more registers than there are.
    if alive.len() as i64 >= isa.registers() || !alive.iter().all(is_one_register) {
        return;
    }
    let register = if isa.vectors == Vectors::Neon { "w" } else { "v" };
    Builder::before(run[run.len() - 1].next_in_block().expect("a terminator follows it"))
        .op("llvm.inline_asm", &alive)
        .with("asm_string", attribute::string(""))
        .with("constraints", attribute::string(&vec![register; alive.len()].join(",")))
        .with("has_side_effects", attribute::unit())
        .finish();
}
