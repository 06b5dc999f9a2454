//! Turns tensors into memrefs, with upstream's one-shot bufferization.
//!
//! Upstream's deallocation takes charge of all the memory in each function that it sees, and has
//! every call return memory of its own. So it gets to see only functions that are all tensors.

use std::collections::HashSet;

use super::{to_linalg, upstream};
use crate::diagnostic::{Failed, Severity};
use crate::mlir::{
    BlockLike, Builder, Module, Op, OpExt, OperationLike, RegionLike, TypeLike, Value, ValueLike,
    attribute, context, definition, raw,
};

const BUFFERIZE: &str = "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries \
    function-boundary-type-conversion=identity-layout-map allow-return-allocs-from-loops}";

/// Marks a function whose tensors are never freed.
pub const LEAKS: &str = "hopt.leaks";

fn is_tensor(value: &Value) -> bool {
    value.r#type().is_tensor()
}

pub fn occur_in(root: Op) -> bool {
    let takes_tensor = |op: &Op| {
        op.is("func.func")
            && op.entry(0).is_some_and(|body| crate::mlir::arguments(body).iter().any(is_tensor))
    };
    root.descendants().iter().any(|op| op.inputs().iter().any(is_tensor) || takes_tensor(op))
}

fn functions(module: &Module) -> Vec<Op> {
    module.top_level().filter(|op| op.is("func.func") && op.entry(0).is_some()).collect()
}

fn name(function: &Op) -> String {
    function.string("sym_name").unwrap_or_default()
}

/// Whether the op is one that upstream's deallocation refuses, or would change the meaning of.
fn manages_memory(op: &Op) -> bool {
    let has_memref = |values: Vec<Value>| {
        values
            .iter()
            .any(|value| value.r#type().is_mem_ref() || value.r#type().is_unranked_mem_ref())
    };
    let has_branches = op
        .regions()
        .any(|region| region.first_block().is_some_and(|block| block.next_in_region().is_some()));
    match op.kind() {
        "memref.alloc" | "memref.dealloc" | "memref.realloc" | crate::mlir::hop::MATMUL => true,
        "func.return" => {
            let is_of_tensor = |value: &Value| {
                definition(*value).is_some_and(|it| it.is("bufferization.to_buffer"))
            };
            has_memref(op.inputs().into_iter().filter(|value| !is_of_tensor(value)).collect())
        }
        "func.call" | "func.call_indirect" => has_memref(op.outputs()),
        kind => has_branches || !context().is_registered_operation(kind),
    }
}

/// The names of the functions whose temporaries can be freed. The others get a warning.
fn freeable(module: &Module) -> HashSet<String> {
    let with_tensors: Vec<Op> =
        functions(module).into_iter().filter(|function| occur_in(*function)).collect();
    let mut kept: HashSet<String> = HashSet::new();
    loop {
        let takes_foreign_tensor = |op: &Op| {
            op.string("callee").is_some_and(|callee| kept.contains(&callee))
                && op.outputs().iter().any(is_tensor)
        };
        let obstacle = |function: &Op| {
            Some((
                *function,
                function
                    .descendants()
                    .into_iter()
                    .find(|op| manages_memory(op) || takes_foreign_tensor(op))?,
            ))
        };
        let found: Vec<(Op, Op)> = with_tensors
            .iter()
            .filter(|function| !kept.contains(&name(function)))
            .filter_map(obstacle)
            .collect();
        if found.is_empty() {
            return with_tensors.iter().map(name).filter(|name| !kept.contains(name)).collect();
        }
        for (function, op) in found {
            let message = format!(
                "the tensors of '{}' are never freed, since it also has this '{}'",
                name(&function),
                op.kind()
            );
            module.report(op, Severity::Warning, message);
            raw::set(function, LEAKS, attribute::unit());
            kept.insert(name(&function));
        }
    }
}

/// Upstream says only that some op was not bufferized.
fn name_the_ops(mut failed: Failed, module: &Module) -> Failed {
    for error in failed.0.iter_mut().filter(|error| error.message == "op was not bufferized") {
        let is_left = |op: &Op| {
            !op.kind().starts_with("bufferization.")
                && raw::position(op.location()) == error.position
                && op.inputs().iter().chain(&op.outputs()).any(is_tensor)
        };
        if let Some(op) = module.root().descendants().into_iter().find(is_left) {
            error.message = format!("'{}' op has no lowering from tensors to memrefs", op.kind());
            error.notes.clear();
        }
    }
    failed
}

pub fn bufferize(module: &mut Module) -> Result<(), Failed> {
    to_linalg::run(module)?;
    let freeable = freeable(module);
    // This lets a result be computed where it is to end up.
    if !module.root().find_all("bufferization.materialize_in_destination").is_empty() {
        upstream(module, "convert-elementwise-to-linalg,eliminate-empty-tensors")?;
    }
    upstream(module, BUFFERIZE).map_err(|failed| name_the_ops(failed, module))?;
    let mut hidden = std::collections::HashMap::new();
    for function in
        functions(module).into_iter().filter(|function| !freeable.contains(&name(function)))
    {
        let Some(ty) = function.get("function_type") else { continue };
        let stand_in = Builder::before(function)
            .op("func.func", &[])
            .with("sym_name", attribute::string(&name(&function)));
        stand_in
            .with("sym_visibility", attribute::string("private"))
            .with("function_type", ty)
            .region(None)
            .finish();
        hidden.insert(name(&function), raw::duplicate(function));
        raw::erase(function);
    }
    let outcome = upstream(module, "buffer-deallocation-pipeline,convert-bufferization-to-memref");
    for stand_in in module.top_level().collect::<Vec<_>>() {
        if let Some(function) = hidden.remove(&name(&stand_in)) {
            Builder::before(stand_in).insert(function);
            raw::erase(stand_in);
        }
    }
    outcome
}
