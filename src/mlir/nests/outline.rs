//! Puts a call in the place of a nest.
//!
//! The user's ops move to a function of their own, unchanged. That runs where the memrefs overlap or
//! a packed buffer cannot be allocated, and it is what `--verify` compares with.

use std::collections::{HashMap, HashSet};

use super::{IS_ORIGINAL, Nest, ORIGINAL, function_around};
use crate::mlir::types::MemRef;
use crate::mlir::{
    BlockLike, Builder, Op, OpExt, OperationLike, Type, Value, ValueLike, arguments, attribute,
    loops, ops, raw,
};

const STEM: &str = "hopt_nest_";

impl Nest {
    /// Returns the kernel function that is now called in its place. Its body is still empty.
    pub fn outline(&self) -> Op {
        let (first, last) = (self.ops[0], self.ops[self.ops.len() - 1]);
        let host = function_around(first);
        let mut at = Builder::before(last.next_in_block().expect("a terminator follows it"));
        let mut at_module = Builder::before(host);
        (at.location, at_module.location) = (first.location(), first.location());

        let cells = Vec::from_iter(self.results.iter().map(|result| cell_in(host, *result)));
        let operands = [&self.inputs[..], &cells].concat();
        let types = Vec::from_iter(operands.iter().map(ValueLike::r#type));
        let name = fresh_name(host);
        let original = format!("{name}_original");
        match self.checks.emit(at) {
            None => _ = at.call(&name, &operands),
            Some(are_apart) => {
                let [then, otherwise] = at.op("scf.if", &[are_apart]).sides("scf.yield");
                then.call(&name, &operands);
                otherwise.call(&original, &operands);
            }
        }
        for (result, cell) in self.results.iter().zip(cells) {
            raw::replace_uses(*result, at.op("memref.load", &[cell]).value(result.r#type()));
        }

        let kernel = loops::declare(at_module, &name, &types, &self.kernel);
        raw::set(kernel, ORIGINAL, attribute::symbol(&original));
        raw::set(kernel, loops::FALLBACK, attribute::symbol(&original));
        self.move_to_function(at_module, &original, &types);
        kernel
    }

    fn move_to_function(&self, at: Builder, name: &str, types: &[Type]) {
        let function = (at.function(name, types).region(Some(types)))
            .with(IS_ORIGINAL, attribute::unit())
            // Inlined, its loops would lose that mark.
            .with("no_inline", attribute::unit())
            .with("llvm.linkage", attribute::parse("#llvm.linkage<internal>"))
            .build(&[]);
        let parameters = arguments(function.entry(0).expect("it has a body"));
        let at = Builder::before(Builder::inside(function, 0).op("func.return", &[]).build(&[]));
        let inputs = self.inputs.iter().map(|input| raw::identity(*input));
        let mut inside: HashMap<usize, Value> = inputs.zip(parameters.iter().copied()).collect();
        for (synonym, input) in &self.synonyms {
            inside.insert(raw::identity(*synonym), inside[&raw::identity(*input)]);
        }
        for op in &self.prologue {
            let copy = at.insert(raw::duplicate(*op));
            inside.insert(raw::identity(op.outputs()[0]), copy.outputs()[0]);
        }
        self.ops.iter().for_each(|op| at.adopt(*op));
        for op in function.descendants() {
            let rename = |value| inside.get(&raw::identity(value)).copied().unwrap_or(value);
            raw::set_operands(op, &Vec::from_iter(op.inputs().into_iter().map(rename)));
        }
        for (result, cell) in self.results.iter().zip(&parameters[self.inputs.len()..]) {
            at.op("memref.store", &[*result, *cell]).finish();
        }
    }
}

/// Whether it is the call, or the choice between two, that stands for an outlined nest.
pub fn is_outlined(op: Op) -> bool {
    let is_call = |op: &Op| op.string("callee").is_some_and(|name| name.starts_with(STEM));
    let is_ours = |it: &Op| is_call(it) || it.is("scf.yield") || *it == op && it.is("scf.if");
    op.descendants().iter().any(is_call) && op.descendants().iter().all(is_ours)
}

/// Room for a result, outside all of the function's loops.
fn cell_in(function: Op, result: Value) -> Value {
    let first = function.entry(0).and_then(|entry| entry.first_operation());
    (Builder::before(first.expect("it holds the nest")).op("memref.alloca", &[]).segments(&[0, 0]))
        .value(MemRef::dense(result.r#type(), &[]))
}

/// A name that starts no symbol beside `function`, so that others may be derived from it.
fn fresh_name(function: Op) -> String {
    let number = |op: Op| {
        op.string("sym_name")?.strip_prefix(STEM)?.split('_').next()?.parse::<usize>().ok()
    };
    let taken: HashSet<usize> =
        function.block().into_iter().flat_map(ops).filter_map(number).collect();
    format!("{STEM}{}", (0..).find(|number| !taken.contains(number)).expect("few are taken"))
}
