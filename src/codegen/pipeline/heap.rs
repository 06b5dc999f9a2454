//! Gives a kernel's local buffers their memory: the stack if they are small, and else one allocation.
//!
//! Two allocations of similar size make glibc trim its heap when they are freed, and every call
//! would then fault their pages in again.

use std::collections::HashMap;

use hopt_passes::machine::CACHE_LINE;

use super::{stack, support};
use crate::mlir::loops::{FALLBACK, IS_FALLBACK, KERNEL};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    BlockLike, Builder, Module, Op, OpExt, OperationLike, Value, ValueLike, arguments, attribute,
    definition, ops, raw,
};

/// On a function whose last parameter points at a status: what to store there if `malloc` fails.
const STATUS: &str = "hopt.status";

/// No machine has this many bytes. A size that would pass it stays there, so none wraps.
const MAX_BYTES: i64 = 1 << 50;

/// A `memref.alloc`, and its bytes for each cell of its dynamic axes.
type Buffer = (Op, i64);

fn sized(allocation: Op) -> Option<Buffer> {
    allocation.get("alignment").and_then(attribute::as_integer).filter(|it| *it == CACHE_LINE)?;
    let ty = allocation.outputs()[0].r#type();
    let memref =
        MemRef::of(ty).filter(|memref| ty == MemRef::dense(memref.element, &memref.sizes))?;
    let element = types::as_scalar(memref.element)?.bytes();
    let bytes =
        memref.sizes.iter().flatten().try_fold(element, |bytes, it| bytes.checked_mul(*it))?;
    (bytes < MAX_BYTES).then_some((allocation, bytes))
}

/// All its bytes, as whole cache lines.
fn room(at: Builder, (allocation, bytes): Buffer) -> Value {
    let apply = |kind, a, b| at.op(kind, &[a, b]).value(types::index());
    let most = at.index(MAX_BYTES);
    let times = |bytes: Value, size: Value| {
        let size = apply("arith.maxsi", size, at.index(0));
        let room = apply("arith.divui", most, apply("arith.maxsi", size, at.index(1)));
        let product = apply(
            "arith.muli",
            apply("arith.minsi", bytes, apply("arith.addi", room, at.index(1))),
            size,
        );
        apply("arith.minui", product, most)
    };
    let bytes = allocation.inputs().into_iter().fold(at.index(bytes), times);
    apply("arith.andi", apply("arith.addi", bytes, at.index(CACHE_LINE - 1)), at.index(-CACHE_LINE))
}

/// Has each kernel that `caller` reaches store `failure` at `status`, where it would otherwise end
/// the program for want of memory. No other function may call those on the way.
pub fn report_failures(module: &Module, caller: Op, status: Value, failure: i32) {
    hand_down(&module.symbols(), caller, status, failure);
}

fn calls(symbols: &HashMap<String, Op>, caller: Op) -> Vec<(Op, Op)> {
    let with_callee = |call: Op| Some((call, *symbols.get(&call.string("callee")?)?));
    caller.find_all("func.call").into_iter().filter_map(with_callee).collect()
}

fn may_fail(symbols: &HashMap<String, Op>, function: Op) -> bool {
    if function.get(KERNEL).is_none() {
        return calls(symbols, function).into_iter().any(|(_, callee)| may_fail(symbols, callee));
    }
    let can_do_without = function.get(FALLBACK).or(function.get(IS_FALLBACK)).is_some();
    !can_do_without && body(function).iter().any(|op| op.is("memref.alloc"))
}

fn hand_down(symbols: &HashMap<String, Op>, caller: Op, status: Value, failure: i32) {
    for (call, callee) in calls(symbols, caller) {
        if !may_fail(symbols, callee) {
            continue;
        }
        raw::set_operands(call, &[call.inputs(), vec![status]].concat());
        if callee.get(STATUS).is_none() {
            raw::set(callee, STATUS, attribute::integer(failure.into()));
            hand_down(symbols, callee, add_pointer(callee), failure);
        }
    }
}

/// Gives a function one more parameter.
fn add_pointer(function: Op) -> Value {
    let (mut inputs, results) = types::of_function(function);
    inputs.push(types::pointer());
    raw::set(function, "function_type", attribute::of_type(types::function(&inputs, &results)));
    if let Some(mut described) = function.get("arg_attrs").and_then(attribute::as_array) {
        described.push(attribute::dictionary(&[]));
        raw::set(function, "arg_attrs", attribute::array(&described));
    }
    function.entry(0).expect("it has a body").add_argument(types::pointer(), function.location())
}

pub fn place_buffers(kernel: Op) {
    let all = body(kernel);
    let is_dynamic = |op: &Op| op.is("memref.alloc") && !op.inputs().is_empty();
    // One block can hold those whose sizes are known before the first is allocated.
    let first =
        all.iter().position(|op| op.is("memref.alloc")).filter(|_| all.iter().any(is_dynamic));
    let before = &all[..first.unwrap_or(0)];
    let is_early = |size: &Value| definition(*size).is_none_or(|op| before.contains(&op));
    let allocations =
        all.iter().filter(|op| op.is("memref.alloc") && op.inputs().iter().all(is_early));
    let mut buffers: Vec<Buffer> = allocations.copied().filter_map(sized).collect();

    let fixed = Vec::from_iter(buffers.iter().copied().filter(|(op, _)| !is_dynamic(op)));
    let (small, fallback) = (stack::buffers_that_fit(fixed), kernel.string(FALLBACK));
    // A fallback needs the stack for itself.
    if fallback.is_none() || small.len() == buffers.len() {
        buffers.retain(|buffer| !small.contains(buffer));
        stack::take(kernel, small);
    }
    let failure = kernel.get(STATUS).and_then(attribute::as_integer);
    let survives = fallback.is_some() || failure.is_some();
    if buffers.is_empty() || buffers.len() == 1 && !survives && first.is_none() {
        return;
    }
    let body = body(kernel).split_off(before.len());
    let parameters = arguments(kernel.entry(0).expect("it has a body"));
    let at = Builder::before(body[0]);
    let mut offsets = vec![at.index(0)];
    for buffer in &buffers {
        let terms = [offsets[offsets.len() - 1], room(at, *buffer)];
        offsets.push(at.op("arith.addi", &terms).value(types::index()));
    }
    let bytes = offsets[buffers.len()];
    let block = match survives {
        false => allocate(&body, bytes),
        true => allocate_or(kernel, &body, bytes, |at| match (fallback, failure) {
            (Some(fallback), _) => _ = at.call(&fallback, &parameters),
            (_, failure) => {
                let failure = at.constant(types::integer(32), failure.unwrap_or_default() as f64);
                at.op("llvm.store", &[failure, parameters[parameters.len() - 1]]).finish();
            }
        }),
    };
    for ((allocation, _), offset) in buffers.into_iter().zip(offsets) {
        let part = Builder::before(allocation)
            .op("memref.view", &[vec![block, offset], allocation.inputs()].concat());
        stack::replace_allocation(allocation, part);
    }
}

fn block_type() -> crate::mlir::Type {
    MemRef::dense(types::integer(8), &[None])
}

fn body(kernel: Op) -> Vec<Op> {
    kernel.entry(0).into_iter().flat_map(ops).collect()
}

fn allocate(body: &[Op], bytes: Value) -> Value {
    let block = (Builder::before(body[0]).op("memref.alloc", &[bytes]).segments(&[1, 0]))
        .with("alignment", attribute::integer(CACHE_LINE))
        .value(block_type());
    Builder::before(body[body.len() - 1]).op("memref.dealloc", &[block]).finish();
    block
}

/// `body` runs only if `malloc` succeeds.
fn allocate_or(kernel: Op, body: &[Op], bytes: Value, otherwise: impl FnOnce(Builder)) -> Value {
    support::copy_routines_beside(kernel, &["malloc", "free"]);
    let (at, word) = (Builder::before(body[0]), types::integer(64));
    let number = |value: i64| at.constant(word, value as f64);
    let bytes = at.op("arith.index_cast", &[bytes]).value(word);
    let padded = at.op("arith.addi", &[bytes, number(CACHE_LINE)]).value(word);
    let memory = at.llvm_call("malloc", &[padded]).value(types::pointer());
    let address = at.op("llvm.ptrtoint", &[memory]).value(word);
    let excess = at.op("arith.andi", &[address, number(CACHE_LINE - 1)]).value(word);
    let padding = at.op("arith.subi", &[number(CACHE_LINE), excess]).value(word);
    let descriptor = types::parse("!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>");
    let block = at.memref_at(at.advance(memory, padding), descriptor, block_type());

    const DIFFERS: i64 = 1;
    let succeeded = at.compare("arith.cmpi", DIFFERS, address, number(0));
    let branch = at.op("scf.if", &[succeeded]).region(Some(&[])).region(Some(&[])).build(&[]);
    let release = Builder::inside(branch, 0).llvm_call("free", &[memory]).build(&[]);
    for op in &body[..body.len() - 1] {
        // Only a slot in the first block is part of the frame.
        let is_slot = op.is("memref.alloca") && op.inputs().is_empty();
        raw::move_before(*op, if is_slot { branch } else { release });
    }
    otherwise(Builder::inside(branch, 1));
    [0, 1].into_iter().for_each(|side| Builder::inside(branch, side).op("scf.yield", &[]).finish());
    block
}
