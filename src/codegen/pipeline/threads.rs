//! Sets the clauses of the OpenMP regions that a kernel's parallel loops have become.

use super::support;
use crate::mlir::loops::Description;
use crate::mlir::{
    Builder, Op, OpExt, Value, ValueLike, arguments, attribute, constant_integer, raw, types,
};

/// With fewer multiplications than this, a product of dynamic size stays on its caller's thread.
const MIN_SHARED_PRODUCT: i64 = 1 << 21;

/// What `OMP_NUM_THREADS` or `omp_set_num_threads` allows.
const MOST_THREADS: &str = "omp_get_max_threads";

/// Asks for one thread for each iteration, or for as many as OpenMP is told to use if that is fewer.
pub fn size_teams(function: Op) {
    for team in
        function.find_all("omp.parallel").into_iter().filter(|team| team.inputs().is_empty())
    {
        let bounds = team.find_all("omp.loop_nest").first().map(|nest| nest.inputs());
        let Some(threads) = bounds.and_then(|bounds| constant_integer(*bounds.get(1)?)) else {
            continue;
        };
        let at = Builder::before(team);
        let condition = Vec::from_iter(is_large(at, function));
        let int = types::integer(32);
        support::copy_routines_beside(function, &[MOST_THREADS]);
        let limits = [at.llvm_call(MOST_THREADS, &[]).value(int), at.constant(int, threads as f64)];
        raw::set_operands(
            team,
            &[&condition[..], &[at.op("arith.minsi", &limits).value(int)]].concat(),
        );
        raw::set(
            team,
            "operandSegmentSizes",
            attribute::segments(&[0, 0, condition.len(), 1, 0, 0]),
        );
    }
}

/// `None` if the sizes are static, since the pass has judged those.
fn is_large(at: Builder, function: Op) -> Option<Value> {
    let Description { ranks, transposed, .. } = Description::read(function)?;
    let [a, _, c] = *arguments(function.entry(0)?).first_chunk()?;
    let axes =
        (0..ranks[2]).map(|axis| (c, axis)).chain([(a, ranks[0] - 1 - usize::from(transposed[0]))]);
    let is_dynamic = |(memref, axis): (Value, usize)| {
        raw::shape(memref.r#type()).is_some_and(|(_, sizes)| sizes.get(axis) == Some(&None))
    };
    if !axes.clone().any(is_dynamic) {
        return None;
    }
    let multiply = |product, (memref, axis)| {
        at.op("arith.muli", &[product, at.dim(memref, axis)]).value(types::index())
    };
    const UNSIGNED_AT_LEAST: i64 = 9;
    Some(at.compare(
        "arith.cmpi",
        UNSIGNED_AT_LEAST,
        axes.fold(at.index(1), multiply),
        at.index(MIN_SHARED_PRODUCT),
    ))
}
