//! Finds weights that `--flush-subnormals` would make faster.

use std::collections::BTreeSet;

use hopt_passes::ir::Scalar;
use hopt_passes::te::Data;

use crate::graph::{Graph, ValueId};
use crate::one_line;

/// An x86 CPU may take 150 cycles over a subnormal, so this share of them costs a few percent.
const HARMFUL_SHARE: f64 = 1e-5;

/// What to tell the user, if there are enough of them to matter.
pub fn warning(graph: &Graph) -> Option<String> {
    // The exponent's bits. An f16 is widened to a normal f32.
    let count = |data: &Data| match data.element {
        Scalar::BF16 => subnormals::<2>(&data.bytes, 0xff << 7),
        Scalar::F32 => subnormals::<4>(&data.bytes, 0xff << 23),
        Scalar::F64 => subnormals::<8>(&data.bytes, 0x7ff << 52),
        _ => 0,
    };
    let computing = graph.nodes.iter().filter(|node| node.dag().is_some());
    let read: BTreeSet<ValueId> = computing.flat_map(|node| node.inputs.iter().copied()).collect();
    let weights =
        read.iter().filter_map(|id| Some((count(graph[*id].constant.as_ref()?), &graph[*id])));
    let weights = Vec::from_iter(weights);
    let found: usize = weights.iter().map(|(count, _)| count).sum();
    let all: i64 = weights.iter().filter_map(|(_, value)| value.cells().fixed()).sum();
    let (_, worst) = weights.iter().max_by_key(|(count, _)| count)?;
    (found as f64 > HARMFUL_SHARE * all as f64).then(|| {
        format!(
            "{found} of the model's {all} weights are subnormal, the most of them in '{}'; many CPUs \
             are far slower on those, and --flush-subnormals treats them as zero",
            one_line(&worst.name)
        )
    })
}

/// How many floats of `N` bytes have a fraction, and none of the bits of `exponent`.
fn subnormals<const N: usize>(bytes: &[u8], exponent: u64) -> usize {
    let is_subnormal = |cell: &&[u8; N]| {
        let bits = cell.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        bits & exponent == 0 && bits << (65 - 8 * N) != 0
    };
    bytes.as_chunks().0.iter().filter(is_subnormal).count()
}
