//! How generated code uses its caller's stack, which may be as small as 32 KiB.

use hopt_passes::machine::CACHE_LINE;
use hopt_passes::plan::MAX_STACK_BYTES;

use crate::mlir::{Builder, Draft, Op, OpExt, ValueLike, attribute, raw};

/// With its spills. The rest of 32 KiB is for the caller, the thread's own data, libc and OpenMP.
pub const MAX_FRAME_BYTES: i64 = 20 << 10;

/// An inlined kernel's buffers would stay on the stack while its caller calls another.
const MAX_INLINED_BYTES: i64 = 1 << 10;

/// Marks a kernel that must not be inlined. Upstream's lowering would drop `no_inline` itself.
pub const LARGE_FRAME: &str = "hopt.large_frame";

/// The attribute that has LLVM touch each page of a large frame, so that none jumps a guard page.
pub const PROBING: [&str; 2] = ["probe-stack", "inline-asm"];

/// Those of a kernel's buffers that go on the stack, with their bytes. The smallest go first.
pub fn buffers_that_fit<T>(mut buffers: Vec<(T, i64)>) -> Vec<(T, i64)> {
    buffers.sort_by_key(|(_, bytes)| *bytes);
    let mut room = MAX_STACK_BYTES;
    buffers.retain(|(_, bytes)| {
        // Each is aligned to a cache line.
        room = room.saturating_sub(bytes.saturating_add(63) & !63);
        room >= 0
    });
    buffers
}

/// Moves the `memref.alloc`s that [`buffers_that_fit`] chose to the stack.
pub fn take(kernel: Op, small: Vec<(Op, i64)>) {
    if small.iter().map(|(_, bytes)| bytes).sum::<i64>() > MAX_INLINED_BYTES {
        raw::set(kernel, LARGE_FRAME, attribute::unit());
    }
    for (allocation, _) in small {
        let stack = Builder::before(allocation)
            .op("memref.alloca", &[])
            .segments(&[0, 0])
            .with("alignment", attribute::integer(CACHE_LINE));
        replace_allocation(allocation, stack);
    }
}

/// Puts `memory`, which needs no freeing, in the place of a `memref.alloc`.
pub fn replace_allocation(allocation: Op, memory: Draft) {
    let old = allocation.outputs()[0];
    raw::users(old).into_iter().filter(|user| user.is("memref.dealloc")).for_each(raw::erase);
    raw::replace_uses(old, memory.value(old.r#type()));
    raw::erase(allocation);
}
