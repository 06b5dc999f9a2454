//! The few ISL functions that isl-rs does not wrap.

use std::ffi::c_int;

use isl_rs::{ASTNode, ASTNodeType, Context, Set, UnionMap};

const ON_ERROR_CONTINUE: c_int = 1;

unsafe extern "C" {
    fn isl_options_set_on_error(context: usize, mode: c_int) -> c_int;
    fn isl_ast_build_from_context(set: usize) -> usize;
    fn isl_ast_build_node_from_schedule_map(build: usize, schedule: usize) -> usize;
    fn isl_ast_build_free(build: usize) -> usize;
    fn isl_ast_node_get_type(node: usize) -> c_int;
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
