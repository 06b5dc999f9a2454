//! The few ISL functions that isl-rs does not wrap.

use std::ffi::{c_int, c_ulong};
use std::sync::atomic::{AtomicBool, Ordering};

use isl_rs::{ASTNode, ASTNodeType, Context, Set, UnionMap};

const ON_ERROR_CONTINUE: c_int = 1;

unsafe extern "C" {
    fn isl_options_set_on_error(context: usize, mode: c_int) -> c_int;
    fn isl_ctx_set_max_operations(context: usize, most: c_ulong);
    fn isl_ast_build_from_context(set: usize) -> usize;
    fn isl_ast_build_node_from_schedule_map(build: usize, schedule: usize) -> usize;
    fn isl_version() -> *const std::ffi::c_char;
    fn isl_ast_build_free(build: usize) -> usize;
    fn isl_ast_node_get_type(node: usize) -> c_int;
}

/// A build outside ISL's repository does not know its release.
pub fn version() -> String {
    // SAFETY: ISL returns a string literal.
    unsafe { std::ffi::CStr::from_ptr(isl_version()) }
        .to_string_lossy()
        .trim()
        .replace("UNKNOWN", "bundled")
}

/// A context that returns its errors without printing them.
pub fn quiet_context() -> Context {
    let context = Context::alloc();
    // SAFETY: the context is live.
    unsafe { isl_options_set_on_error(context.ptr, ON_ERROR_CONTINUE) };
    context
}

/// The AST that runs `schedule`'s domain in the order of its range, or `None` if ISL gave up.
pub fn build_ast(mut known: Set, mut schedule: UnionMap) -> Option<ASTNode> {
    known.do_not_free_on_drop();
    schedule.do_not_free_on_drop();
    // SAFETY: ISL takes over the set and the map, which are no longer freed here. It accepts a
    // null builder, and answers with a null node.
    let ptr = unsafe {
        let build = isl_ast_build_from_context(known.ptr);
        let node = isl_ast_build_node_from_schedule_map(build, schedule.ptr);
        isl_ast_build_free(build);
        node
    };
    (ptr != 0).then(|| ASTNode { ptr, should_free_on_drop: true })
}

/// isl-rs numbers the types from 0, and ISL from 1.
pub fn node_type(node: &ASTNode) -> ASTNodeType {
    // SAFETY: the node is live.
    match unsafe { isl_ast_node_get_type(node.ptr) } {
        number @ 1..=5 => ASTNodeType::from_i32(number - 1),
        _ => ASTNodeType::Error,
    }
}

/// Lets another thread make every call to a context fail, the one under way included.
///
/// It takes away the context's operations. `isl_ctx_abort` would leave an error without a message,
/// on which isl-rs crashes.
#[derive(Clone, Copy)]
pub struct Interrupt<'a> {
    context: usize,
    is_triggered: &'a AtomicBool,
}

impl<'a> Interrupt<'a> {
    pub(super) fn of(context: &'a Context, is_triggered: &'a AtomicBool) -> Self {
        Interrupt { context: context.ptr, is_triggered }
    }

    /// A call that starts at this very moment may escape, so repeat this until the work ends.
    pub fn trigger(self) {
        self.is_triggered.store(true, Ordering::SeqCst);
        // SAFETY: the context outlives this, and ISL only compares with the word that this sets.
        unsafe { isl_ctx_set_max_operations(self.context, 1) }
    }
}
