//! `--flush-subnormals`: has each call treat subnormal numbers as zero, on all its threads.
//!
//! That is a mode of the CPU, which belongs to the caller. So it is set on the way into the module
//! and into each team of threads, and put back on the way out.

use hopt_passes::machine::Machine;

use super::support;
use crate::codegen::target;
use crate::mlir::{
    Attribute, BlockLike, Builder, Module, Op, OpExt, OperationLike, Value, ValueLike, arguments,
    attribute, raw, types,
};

const FLUSH: &str = "hopt.flush_subnormals";

/// The attribute that tells LLVM of the mode.
pub const MODE: [&str; 2] = ["denormal-fp-math", "preserve-sign,preserve-sign"];

/// Leaves the choice for the process that lowers the module.
pub fn record(module: &Module) {
    raw::set(module.root(), FLUSH, attribute::unit());
}

pub fn are_flushed(module: &Module) -> bool {
    module.root().get(FLUSH).is_some()
}

/// The module must be lowered.
pub fn flush(module: &Module, machine: &Machine) {
    let routine = format!("hopt_swap_flush_modes_{}", target::architecture(machine.isa));
    if module.symbols().contains_key(&routine) {
        return;
    }
    let word = types::integer(64);
    let swap = |at: Builder, modes: Value| at.llvm_call(&routine, &[modes]).value(word);
    let turn = |at: Builder, is_on: bool| {
        let modes = attribute::integer(-i64::from(is_on));
        swap(at, at.op("llvm.mlir.constant", &[]).with("value", modes).value(word))
    };

    for team in module.root().find_all("omp.parallel") {
        let Some(first) = team.entry(0).and_then(|entry| entry.first_operation()) else { continue };
        // A thread that OpenMP starts now would inherit the modes, and keep them in the host's teams.
        let outside = turn(Builder::before(team), false);
        swap(Builder::before(team.next_in_block().expect("a terminator follows it")), outside);
        let saved = turn(Builder::before(first), true);
        for end in team.find_all("omp.terminator") {
            (end.parent_operation() == Some(team)).then(|| swap(Builder::before(end), saved));
        }
    }

    let entries: Vec<(String, Op)> = module
        .top_level()
        .filter(is_entry)
        .filter_map(|op| Some((op.string("sym_name")?, op)))
        .collect();
    let inner = |name: &str| format!("{name}.flushed");
    for (name, body) in &entries {
        for call in body.find_all("llvm.call") {
            let callee = call.string("callee");
            if let Some(callee) =
                callee.filter(|callee| entries.iter().any(|(name, _)| name == callee))
            {
                raw::set(call, "callee", attribute::symbol(&inner(&callee)));
            }
        }
        let parameters = arguments(body.entry(0).expect("it has a body"));
        let wrapper = (body.attributes())
            .fold(Builder::before(*body).op("llvm.func", &[]), |draft, (name, value)| {
                draft.with(raw::identifier_text(name), value)
            })
            .region(Some(&Vec::from_iter(parameters.iter().map(ValueLike::r#type))))
            .build(&[]);
        raw::set(*body, "sym_name", attribute::string(&inner(name)));
        raw::set(*body, "linkage", linkage("internal"));

        let returns = body.find_all("llvm.return");
        let results =
            returns.iter().take(1).flat_map(|end| end.inputs()).map(|value| value.r#type());
        let at = Builder::inside(wrapper, 0);
        let saved = turn(at, true);
        // LLVM moves arithmetic freely past a change of mode, but not out of a call.
        let call = at
            .llvm_call(&inner(name), &arguments(wrapper.entry(0).expect("it has a body")))
            .with("no_inline", attribute::unit())
            .build(&Vec::from_iter(results));
        swap(at, saved);
        at.op("llvm.return", &call.outputs()).finish();
    }
    support::copy_routines(module, vec![routine.clone()]);
}

fn linkage(kind: &str) -> Attribute {
    attribute::parse(&format!("#llvm.linkage<{kind}>"))
}

/// Whether it is a function that the host may call, and that returns.
fn is_entry(op: &Op) -> bool {
    let is_variadic =
        op.get("function_type").is_some_and(|ty| raw::attribute_text(ty).contains("..."));
    op.is("llvm.func")
        && op.get("linkage") == Some(linkage("external"))
        && !is_variadic
        && !op.find_all("llvm.return").is_empty()
}
