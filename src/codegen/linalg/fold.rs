//! Computes, while compiling, the linalg ops that read only constants.
//!
//! Front ends leave weights as the framework stores them, behind a transposition, a cast or a
//! scaling. Done in each call, that can take longer than the product that reads them.

use hopt_passes::te::{self, Data};

use super::Run;
use crate::mlir::hop::{usage, weights};
use crate::mlir::types::MemRef;
use crate::mlir::{
    Builder, Module, Op, OpExt, OperationLike, TypeLike, Value, ValueLike, arguments, constants,
    definition, ops, raw,
};

/// The evaluator is slow, and this much takes it seconds.
const MAX_OPERATIONS: f64 = 1e9;

pub fn run(module: &Module) {
    let all = module.root().descendants().into_iter();
    for op in Vec::from_iter(all.filter(|op| op.is("linalg.generic") || op.is("linalg.transpose")))
    {
        fold(op);
    }
}

/// Whether an op gives each cell of a memref a value that owes nothing to the one that its `outs` had.
fn overwrites(op: Op, memref: Value) -> bool {
    let is_output =
        usage::linalg_inputs(op).is_some_and(|inputs| op.inputs()[inputs..] == [memref]);
    let cell = op.entry(0).and_then(|body| arguments(body).pop());
    is_output
        && cell.is_some_and(|cell| raw::users(cell).is_empty())
        && Run::default().with(op).is_some()
}

/// The ops that use what `writer` leaves in a buffer of its block, if they are sure to only read it.
/// Bufferization uses one buffer for several tensors, so the last of them may be the next to write it.
fn readers(writer: Op, buffer: Value) -> Option<Vec<Op>> {
    let (block, users) = (Vec::from_iter(ops(writer.block()?)), raw::users(buffer));
    let start = block.iter().position(|op| *op == writer)?;
    let ends_it =
        |op: &Op| users.contains(op) && (op.is("memref.dealloc") || overwrites(*op, buffer));
    let end = (start + 1..block.len()).find(|at| ends_it(&block[*at])).unwrap_or(block.len());
    // An op in another block has none.
    let place = |op: Op| op.ancestors().find_map(|op| block.iter().position(|other| *other == op));
    let mut readers = Vec::new();
    for &user in &users {
        let (own, reached) = (place(user)?, usage::through_views(user));
        let is_sure = if own < start {
            let is_done_with_it =
                |op: &Op| place(*op).is_some_and(|at| at < start) && usage::keeps_no_view(*op);
            reached.iter().all(is_done_with_it)
        } else if own > start && own < end {
            readers.push(user);
            let is_within = |op: &Op| place(*op).is_some_and(|at| at < end);
            usage::only_reads(user, buffer)
                && reached.iter().all(|op| is_within(op) && usage::keeps_no_view(*op))
        } else {
            readers.extend((own == end && !user.is("memref.dealloc")).then_some(user));
            true
        };
        is_sure.then_some(())?;
    }
    Some(readers)
}

fn fold(op: Op) -> Option<()> {
    let operands = op.inputs();
    let (&buffer, sources) = operands.split_last()?;
    let sources = Vec::from_iter(sources.iter().filter(|it| it.r#type().is_mem_ref()).copied());
    let allocation =
        definition(buffer).filter(|it| it.is("memref.alloc") && it.block() == op.block())?;
    let ty = MemRef::of(buffer.r#type())?;
    (buffer.r#type() == MemRef::dense(ty.element, &ty.sizes)).then_some(())?;
    let is_constant = |source: &Value| weights::is_constant(*source);
    (!sources.is_empty() && sources.iter().all(is_constant) && overwrites(op, buffer))
        .then_some(())?;

    let run = Run::default().with(op).filter(|run| run.sizes.is_empty())?;
    let result = run.written(buffer)?;
    let cells = run.dag[result].cells();
    let (dag, inputs) = run.finish([result].into_iter());
    // A broadcast is cheaper to fuse than to store.
    let grows = dag.inputs().into_iter().all(|input| dag[input].cells() < cells);
    (!grows && dag.operations() <= MAX_OPERATIONS).then_some(())?;
    let readers = readers(op, buffer)?;
    let given: Vec<Data> = inputs.into_iter().map(constants::cells).collect::<Option<_>>()?;

    let data = te::evaluate(&dag, &Vec::from_iter(&given)).remove(0);
    let constant = constants::define(Builder::before(op), "hopt_folded", &data);
    for reader in readers {
        let mut operands = reader.inputs();
        let read = usage::linalg_inputs(reader).unwrap_or(operands.len());
        operands[..read].iter_mut().filter(|it| **it == buffer).for_each(|it| *it = constant);
        raw::set_operands(reader, &operands);
    }
    raw::erase(op);
    if raw::users(buffer).iter().all(|user| user.is("memref.dealloc")) {
        raw::users(buffer).into_iter().chain([allocation]).for_each(raw::erase);
    }
    constants::remove_unused(sources.into_iter().chain([constant]));
    Some(())
}
