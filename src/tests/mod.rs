//! Tests that compile and run code. They are in the library so that MLIR is linked only once.

mod api;
mod calls;
mod case;
mod expressions;
mod extremes;
mod formulas;
#[path = "../../passes/tests/functions/text.rs"]
mod functions;
mod gpu;
mod known_faults;
mod math;
mod models;
mod random_nests;
mod random_products;
mod random_schedules;
mod respelling;
mod rounding;
mod spills;
#[cfg(feature = "cli")]
#[path = "../../passes/tests/functions/steps.rs"]
mod steps;
mod timed_plans;
mod tuner;
mod verification;

use std::ops::Range;

/// The seeds in `HOPT_SEEDS`, such as `100..200`, or else those that are quick enough for CI.
fn seeds(quick: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HOPT_SEEDS") else { return quick };
    let (start, end) = text.split_once("..").expect("HOPT_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}
