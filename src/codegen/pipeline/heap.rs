//! Gives a kernel's local buffers their memory: the stack if they are small, and else one allocation.
//!
//! Two allocations of similar size make glibc trim its heap when they are freed, and every call
//! would then fault their pages in again.

use hopt_passes::machine::CACHE_LINE;

use super::{stack, support};
use crate::mlir::loops::FALLBACK;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Op, OpExt, Value, ValueLike, arguments, attribute, ops, raw};

/// A `memref.alloc`, and its bytes as whole cache lines.
type Buffer = (Op, i64);

fn sized(allocation: Op) -> Option<Buffer> {
    allocation.get("alignment").and_then(attribute::as_integer).filter(|it| *it == CACHE_LINE)?;
    let ty = allocation.outputs()[0].r#type();
    let memref =
        MemRef::of(ty).filter(|memref| ty == MemRef::dense(memref.element, &memref.sizes))?;
    let element = types::as_scalar(memref.element)?.bytes();
    let bytes = memref.sizes.iter().try_fold(element, |bytes, size| bytes.checked_mul((*size)?))?;
    (bytes < 1 << 50).then(|| (allocation, (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE))
}

pub fn place_buffers(kernel: Op) {
    let mut buffers: Vec<Buffer> =
        body(kernel).into_iter().filter(|op| op.is("memref.alloc")).filter_map(sized).collect();
    let (small, fallback) = (stack::buffers_that_fit(buffers.clone()), kernel.string(FALLBACK));
    // A fallback needs the stack for itself.
    if fallback.is_none() || small.len() == buffers.len() {
        buffers.retain(|buffer| !small.contains(buffer));
        stack::take(kernel, small);
    }
    let bytes = buffers.iter().map(|(_, bytes)| bytes).sum();
    match fallback {
        Some(fallback) if !buffers.is_empty() => {
            support::copy_routines_beside(kernel, &["malloc", "free"]);
            carve(allocate_or_call(kernel, bytes, &fallback), &buffers);
        }
        _ if buffers.len() > 1 => carve(allocate(kernel, bytes), &buffers),
        _ => {}
    }
}

fn block_type(bytes: i64) -> crate::mlir::Type {
    MemRef::dense(types::integer(8), &[Some(bytes)])
}

fn body(kernel: Op) -> Vec<Op> {
    kernel.entry(0).into_iter().flat_map(ops).collect()
}

fn allocate(kernel: Op, bytes: i64) -> Value {
    let body = body(kernel);
    let block = (Builder::before(body[0]).op("memref.alloc", &[]).segments(&[0, 0]))
        .with("alignment", attribute::integer(CACHE_LINE))
        .value(block_type(bytes));
    Builder::before(body[body.len() - 1]).op("memref.dealloc", &[block]).finish();
    block
}

/// The kernel's body runs only if `malloc` succeeds.
fn allocate_or_call(kernel: Op, bytes: i64, fallback: &str) -> Value {
    let (body, word) = (body(kernel), types::integer(64));
    let at = Builder::before(body[0]);
    let number = |value: i64| at.constant(word, value as f64);
    let memory = support::call(at, "malloc", &[number(bytes + CACHE_LINE)]).value(types::pointer());
    let address = at.op("llvm.ptrtoint", &[memory]).value(word);
    let excess = at.op("arith.andi", &[address, number(CACHE_LINE - 1)]).value(word);
    let padding = at.op("arith.subi", &[number(CACHE_LINE), excess]).value(word);
    let start = (at.op("llvm.getelementptr", &[memory, padding]))
        .with("elem_type", attribute::of_type(types::integer(8)))
        .with("rawConstantIndices", attribute::parse(&format!("array<i32: {}>", i32::MIN)))
        .value(types::pointer());
    let descriptor = types::parse("!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>");
    let block = at.memref_at(start, descriptor, block_type(bytes));

    const DIFFERS: i64 = 1;
    let succeeded = at.compare("arith.cmpi", DIFFERS, address, number(0));
    let branch = at.op("scf.if", &[succeeded]).region(Some(&[])).region(Some(&[])).build(&[]);
    let (then, otherwise) = (Builder::inside(branch, 0), Builder::inside(branch, 1));
    let release = support::call(then, "free", &[memory]).build(&[]);
    body[..body.len() - 1].iter().for_each(|op| raw::move_before(*op, release));
    otherwise.call(fallback, &arguments(kernel.entry(0).expect("a kernel has a body")));
    [then, otherwise].into_iter().for_each(|end| end.op("scf.yield", &[]).finish());
    block
}

/// Replaces each buffer by a part of `block`.
fn carve(block: Value, buffers: &[Buffer]) {
    let mut offset = 0;
    for (allocation, bytes) in buffers {
        let at = Builder::before(*allocation);
        stack::replace_allocation(*allocation, at.op("memref.view", &[block, at.index(offset)]));
        offset += bytes;
    }
}
