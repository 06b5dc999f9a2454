//! The routines of `runtime/support.mlir` and `runtime/halves.mlir`. They are copied into each module
//! that calls them, so lowered code needs libc alone.

use std::collections::HashSet;

use hopt_passes::ir::Scalar;

use crate::mlir::{
    Builder, Module, Op, OpExt, OperationLike, Value, ValueLike, attribute, ops, raw, types,
};

const SUPPORT: &str = concat!(
    include_str!("../../../runtime/support.mlir"),
    include_str!("../../../runtime/halves.mlir")
);

/// Makes a failed check end the program with exit status 1. Upstream would print the message on
/// standard output, and abort.
pub fn lower_assertions(module: &Module) {
    let root = module.root();
    let (taken, at_end) = (module.symbols(), Builder::inside(root, 0));
    let mut names = (0..)
        .map(|number| format!("hopt_message_{number}"))
        .filter(|name| !taken.contains_key(name));
    let in_order = module.top_level().filter(|op| !op.is("builtin.module"));
    let assertions: Vec<Op> =
        in_order.flat_map(|function| function.find_all("cf.assert")).collect();
    for (assertion, name) in assertions.iter().zip(&mut names) {
        let message = assertion.string("msg").unwrap_or_default() + "\n";
        (at_end.op("llvm.mlir.global", &[]).with("sym_name", attribute::string(&name)))
            .with(
                "global_type",
                attribute::of_type(types::parse(&format!("!llvm.array<{} x i8>", message.len()))),
            )
            .with("linkage", attribute::parse("#llvm.linkage<private>"))
            .with("constant", attribute::unit())
            .with("value", attribute::string(&message))
            .region(None)
            .finish();
        let at = Builder::before(*assertion);
        let text = at.address_of(&name);
        let operands =
            [assertion.inputs()[0], text, at.constant(types::integer(64), message.len() as f64)];
        at.llvm_call("hopt_require", &operands).finish();
        raw::erase(*assertion);
    }
    if !assertions.is_empty() {
        copy_routines(module, vec!["hopt_require".into()]);
    }
}

/// In a lowered module, has a check that fails end just the call, if that is a guarded one.
pub fn guard_failures(module: &Module) {
    let Some(require) = module.symbols().remove("hopt_require") else { return };
    let calls = require.find_all("llvm.call").into_iter();
    for call in calls.filter(|call| call.string("callee").as_deref() == Some("write")) {
        raw::set(call, "callee", attribute::symbol("hopt_leave"));
    }
    copy_routines(module, vec!["hopt_leave".into()]);
}

/// Defines the allocation routines that the lowering of memrefs has declared.
pub fn link(module: &Module) {
    let declared = module
        .symbols()
        .into_iter()
        .filter(|(name, op)| name.starts_with("_mlir_memref_to_llvm_") && op.entry(0).is_none());
    let (mut wanted, declarations): (Vec<String>, Vec<Op>) = declared.unzip();
    declarations.into_iter().for_each(raw::erase);
    wanted.sort();
    if !wanted.is_empty() {
        copy_routines(module, wanted);
    }
}

/// Defines the routines that LLVM may call for any op on 16-bit floats, if there is such an op.
pub fn link_conversions(module: &Module) {
    let halves = [Scalar::F16, Scalar::BF16].map(types::scalar);
    let is_half = |value: Value| {
        halves.iter().any(|half| value.r#type() == types::with_element(value.r#type(), *half))
    };
    let mut ops = module.root().descendants().into_iter();
    if ops.any(|op| op.inputs().into_iter().any(is_half)) {
        copy_routines(module, vec!["llvm.compiler.used".into()]);
    }
}

/// Copies these symbols, and those that they refer to, unless the module has them.
pub fn copy_routines(module: &Module, wanted: Vec<String>) {
    copy_routines_into(module.root(), wanted);
}

/// The same for the module that holds `function`, which may be a nested one.
pub fn copy_routines_beside(function: Op, wanted: &[&str]) {
    let module = function.parent_operation().expect("a function is in a module");
    copy_routines_into(module, wanted.iter().map(ToString::to_string).collect());
}

fn copy_routines_into(module: Op, mut wanted: Vec<String>) {
    let support = Module::parse(SUPPORT).expect("the support routines parse");
    let routines = support.symbols();
    let members = module.entry(0).into_iter().flat_map(ops);
    let mut present: HashSet<String> = members.filter_map(|op| op.string("sym_name")).collect();
    while let Some(name) = wanted.pop() {
        let Some(routine) = routines.get(&name).filter(|_| !present.contains(&name)) else {
            continue;
        };
        let copy = Builder::inside(module, 0).insert(raw::duplicate(*routine));
        wanted.extend(
            copy.descendants()
                .into_iter()
                .filter_map(|op| op.string("callee").or(op.string("global_name"))),
        );
        present.insert(name);
    }
}
