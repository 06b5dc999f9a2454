//! A script of the transform dialect that a module carries along.
//!
//! It is dropped once it has run, since it must not run twice, and no code can be made of it.

use super::upstream;
use crate::diagnostic::{Failed, Severity};
use crate::mlir::{Builder, Module, Op, OpExt, OperationLike, ops, raw};

/// Upstream's pass that runs one.
pub const INTERPRETER: &str = "transform-interpreter";

const ENTRY: &str = "__transform_main";
const MARK: &str = "transform.with_named_sequence";

fn contents(module: Op) -> impl Iterator<Item = Op> {
    module.entry(0).into_iter().flat_map(ops)
}

/// A module and those in it, each after those that it holds.
fn modules(module: Op) -> Vec<Op> {
    let nested = contents(module).filter(|op| op.is("builtin.module"));
    nested.flat_map(modules).chain([module]).collect()
}

fn sequences(module: &Module) -> Vec<Op> {
    let all = modules(module.root()).into_iter().flat_map(contents);
    all.filter(|op| op.kind().starts_with("transform.")).collect()
}

pub fn is_in(module: &Module) -> bool {
    sequences(module).iter().any(|op| op.string("sym_name").as_deref() == Some(ENTRY))
}

/// Also drops the modules that held nothing else. If what is left is one module, that becomes the root.
pub fn remove(module: &Module) {
    let (root, sequences) = (module.root(), sequences(module));
    if sequences.is_empty() {
        return;
    }
    sequences.into_iter().for_each(raw::erase);
    for holder in modules(root).into_iter().filter(|it| it.get(MARK).is_some()) {
        raw::unset(holder, MARK);
        if holder != root && contents(holder).next().is_none() {
            raw::erase(holder);
        }
    }
    if let [payload] = Vec::from_iter(contents(root))[..]
        && payload.is("builtin.module")
    {
        Vec::from_iter(contents(payload))
            .into_iter()
            .for_each(|op| Builder::before(payload).adopt(op));
        for (name, value) in payload.attributes() {
            raw::set(root, raw::identifier_text(name), value);
        }
        raw::erase(payload);
    }
}

/// Runs the script, if there is one, and drops it.
pub fn apply(module: &mut Module) -> Result<(), Failed> {
    if !is_in(module) {
        discard(module);
        return Ok(());
    }
    upstream(module, INTERPRETER)?;
    remove(module);
    Ok(())
}

/// Drops what is left of a script that nothing has run.
pub fn discard(module: &Module) {
    if let Some(first) = sequences(module).first() {
        let reason = if is_in(module) { String::new() } else { format!(", as it has no @{ENTRY}") };
        let message = format!("the transform script is dropped without having run{reason}");
        module.report(*first, Severity::Warning, message);
    }
    remove(module);
}
