//! Measures what a line costs from each cache, and how much of each a core can use.

use std::time::Instant;

use anyhow::Result;
use hopt_passes::ir::Scalar;
use hopt_passes::machine::{CACHE_LINE, Machine, Price, Prices};

use super::peak;
use crate::codegen::Options;
use crate::codegen::target::file::{MISS, USABLE};
use crate::execute::memory::{Array, Call, Placement};
use crate::execute::{self, quantile};

/// The largest working set, however large L3 claims to be.
const MAX_BYTES: i64 = 512 << 20;
/// One sample reads at least this much.
const SAMPLE_BYTES: i64 = 32 << 20;
/// Each round goes through all sizes, so that a slow spell does not fall on one of them.
const ROUNDS: usize = 5;

/// The bytes of a working set, and the cycles for each line of it.
type Point = (i64, f64);

/// `machine`, which must be able to run here, with the prices of this computer.
pub fn measure(machine: Machine) -> Result<Machine> {
    let (options, lanes) = (Options::new(machine, 1), machine.lanes(Scalar::F64));
    let clock = peak::measure(&options, Scalar::F64)? / (2 * lanes * machine.fma_ports) as f64;
    let program = execute::compile(&stream(&machine), "stream", &[], &options, Vec::new())?;

    let largest = (4 * machine.caches[2].bytes.max(machine.caches[1].bytes)).min(MAX_BYTES);
    let cells = [Array::dense(Scalar::F64, &[largest / 8], Placement::Start)?];
    cells[0].view.fill(|| 0.5);
    let sizes = working_sets(largest);
    let mut samples = vec![Vec::new(); sizes.len()];
    for _ in 0..ROUNDS {
        for (bytes, samples) in sizes.iter().zip(&mut samples) {
            let passes = (SAMPLE_BYTES / bytes).max(1);
            let call = Call::new(&program, &cells, &[passes as u64, *bytes as u64 / 8])?;
            // The first call brings the working set in.
            call.run();
            let started = Instant::now();
            call.run();
            let lines = (passes * bytes / CACHE_LINE) as f64;
            samples.push(started.elapsed().as_secs_f64() * clock / lines);
        }
    }
    let cycles = samples.iter().map(|samples| quantile(samples, 0.25));
    Ok(machine.with(prices(&machine, &sizes.into_iter().zip(cycles).collect::<Vec<_>>())))
}

/// Four sizes in each doubling.
fn working_sets(largest: i64) -> Vec<i64> {
    let sizes = (9..30).flat_map(|power| (4..8).map(move |quarters| quarters << power));
    sizes.filter(|bytes| bytes % 2048 == 0 && *bytes < largest).chain([largest]).collect()
}

/// Sums the first cells of a buffer again and again. Its FMAs hold the clock where a kernel has it.
fn stream(machine: &Machine) -> String {
    const SUMS: i64 = 8;
    let lanes = machine.lanes(Scalar::F64);
    let vector = format!("vector<{lanes}xf64>");
    let each = |separator: &str, text: &dyn Fn(i64) -> String| {
        (0..SUMS).map(text).collect::<Vec<_>>().join(separator)
    };
    let types = each(", ", &|_| vector.clone());
    format!(
        "func.func @stream(%cells: memref<?xf64>, %passes: index, %count: index) {{
           %zero = arith.constant dense<0.0> : {vector}
           affine.for %pass = 0 to %passes {{
             %last:{SUMS} = affine.for %at = 0 to %count step {step} iter_args({carried}) -> ({types}) {{
               {sums}
               affine.yield {yielded} : {types}
             }}
             {stores}
           }}
           return
         }}",
        step = SUMS * lanes,
        carried = each(", ", &|at| format!("%sum{at} = %zero")),
        sums = each("\n", &|at| format!(
            "%x{at} = affine.vector_load %cells[%at + {}] : memref<?xf64>, {vector}
             %next{at} = vector.fma %x{at}, %zero, %sum{at} : {vector}",
            at * lanes
        )),
        yielded = each(", ", &|at| format!("%next{at}")),
        stores = each("\n", &|at| format!(
            "affine.vector_store %last#{at}, %cells[{}] : memref<?xf64>, {vector}",
            at * lanes
        )),
    )
}

/// The curve has a plateau for each cache and for memory. A cache is usable until the curve has
/// gone a third of the way from its plateau to the next.
fn prices(machine: &Machine, curve: &[Point]) -> Prices {
    let near = |bytes: i64| {
        let within = curve.iter().rfind(|(size, _)| *size <= bytes);
        within.unwrap_or(&curve[0]).1
    };
    let [l1, l2, l3] = machine.caches.map(|cache| cache.bytes);
    let just_past = |smaller: i64, larger: i64| near((3 * smaller).min((smaller + larger) / 2));
    let mut plateaus = [near(l1 / 2), just_past(l1, l2), just_past(l2, l3), near(i64::MAX)];
    // A CPU without L3 has its L2 in that place too.
    if l3 <= l2 {
        plateaus[2] = plateaus[3];
    }
    std::array::from_fn(|level| {
        let (own, next, bytes) = (plateaus[level], plateaus[level + 1], [l1, l2, l3][level]);
        let is_served = |(size, cycles): &&Point| {
            *size <= bytes && *cycles <= own + (next - own).max(0.0) / 3.0
        };
        let usable = curve.iter().rfind(is_served).map_or(0, |(size, _)| 100 * size / bytes);
        Price {
            miss: (10 * (10.0 * next).round() as i64).clamp(*MISS.start(), *MISS.end()),
            usable: usable.clamp(*USABLE.start(), *USABLE.end()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_of_a_curve_become_prices_and_shares() {
        let cycles = |bytes: i64| match bytes >> 10 {
            ..=32 => 0.5,
            33..=384 => 2.0,
            385..=512 => 4.0,
            513..=8192 => 6.0,
            _ => 15.0,
        };
        let curve = Vec::from_iter(working_sets(128 << 20).into_iter().map(|it| (it, cycles(it))));
        let found = prices(&Machine::named("znver3").unwrap(), &curve);
        assert_eq!(found.map(|it| (it.miss, it.usable)), [(200, 100), (600, 75), (1500, 25)]);
    }
}
