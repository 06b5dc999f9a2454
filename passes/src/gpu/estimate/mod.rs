//! Estimates the cycles that a schedule takes on a GPU. The terms double as the features of the
//! tuner's learned model.
//!
//! A multiprocessor is as slow as its busiest unit, unless it has too few warps to hide their waits.

mod work;

use std::hash::{DefaultHasher, Hash, Hasher};

use self::work::Work;
use super::{Gpu, Launch, MAX_THREAD_REGISTERS, REGISTERS, Schedule, WARP, draft};
use crate::ir::MatrixUnit;
use crate::space::Estimate;
use crate::te::Dag;
use crate::{Refusal, ceil_div};

/// The cycles from the end of one kernel to the first results of the next.
const LAUNCH: f64 = 4000.0;
/// A multiprocessor starts a block no more often than this.
const BLOCK_START: f64 = 120.0;
const SCHEDULERS: f64 = 4.0;
/// The cycles between two instructions of a warp that has its scheduler to itself.
const LONE_WARP: f64 = 1.7;
/// The bytes that L2 gives one multiprocessor in a cycle.
const L2_BYTES: f64 = 48.0;
const MAX_RESIDENT_BLOCKS: i64 = 16;
/// What the driver keeps of each block's shared memory.
const RESERVED_SHARED_BYTES: i64 = 1024;

/// Units that work side by side still get in each other's way, the more so the closer their loads.
fn busiest(cycles: &[f64]) -> f64 {
    cycles.iter().map(|each| each.powi(4)).sum::<f64>().powf(0.25)
}

/// Addresses and counters, a thread's own cells, and the operands in flight for those.
fn registers(launch: &Launch, work: &Work) -> f64 {
    let own = launch.private_bytes() as f64 / 4.0;
    let operands = if launch.uses(MatrixUnit::WarpGroup) { 12.0 } else { 4.0 * own.sqrt() };
    28.0 + own + operands + work.early_terms
}

/// Its cycles, and the terms that they are made of.
fn price(launch: &Launch, gpu: &Gpu, hasher: &mut DefaultHasher) -> (f64, Vec<f64>) {
    let (work, warps) = (Work::of(launch, gpu, hasher), ceil_div(launch.threads, WARP));
    let threads = warps * WARP;
    let most = MAX_THREAD_REGISTERS.min(REGISTERS / threads / launch.resident_blocks.unwrap_or(1));
    let registers = registers(launch, &work);
    let spilled = (registers - most as f64).max(0.0);
    let by_shared_memory = (gpu.limits.shared_bytes + RESERVED_SHARED_BYTES)
        / (launch.shared_bytes() + RESERVED_SHARED_BYTES);
    let resident = (REGISTERS / threads / most.min(registers as i64))
        .min(gpu.resident_threads / threads)
        .min(by_shared_memory)
        .clamp(1, MAX_RESIDENT_BLOCKS);

    let units = [
        work.instructions / SCHEDULERS,
        work.arithmetic,
        work.tensor,
        work.wavefronts,
        work.distant_bytes / L2_BYTES,
    ];
    let busy = (warps as f64 * busiest(&units) * (1.0 + spilled / 8.0)).max(BLOCK_START);
    let alone = busy.max(LONE_WARP * work.instructions) + work.waits;
    let wave =
        |blocks: i64| if blocks == 0 { 0.0 } else { busiest(&[blocks as f64 * busy, alone]) };
    let each = ceil_div(launch.blocks, gpu.processors);
    let on_chip = (each / resident) as f64 * wave(resident) + wave(each % resident);

    let buffers = launch.kernel.buffers[..launch.arguments.len()].iter();
    let bytes: f64 = buffers.map(|buffer| buffer.bytes().unwrap_or(0) as f64).sum();
    let from_memory = bytes / gpu.memory_bytes / gpu.processors as f64;
    let sizes = [launch.blocks, launch.threads, resident, launch.shared_bytes(), most];
    let terms = [work.waits, registers, spilled, busy, alone, on_chip, from_memory];
    let features = sizes.map(|size| size as f64).into_iter().chain(terms).chain(units);
    (LAUNCH + busiest(&[on_chip, from_memory]), features.collect())
}

pub fn estimate(dag: &Dag, schedule: &Schedule, gpu: &Gpu) -> Result<Estimate, Refusal> {
    let (program, mut hasher) = (draft(dag, &schedule.steps, gpu)?, DefaultHasher::new());
    let mut prices = Vec::from_iter(program.launches.iter().map(|it| price(it, gpu, &mut hasher)));
    prices.sort_by(|a, b| b.0.total_cmp(&a.0));
    let cycles: f64 = prices.iter().map(|(cycles, _)| cycles).sum();
    let terms = prices.into_iter().flat_map(|(_, terms)| terms);
    let features = Vec::from_iter([cycles].into_iter().chain(terms).map(f64::ln_1p));
    features.iter().for_each(|feature| feature.to_bits().hash(&mut hasher));
    Ok(Estimate { cycles, features, fingerprint: hasher.finish() })
}
