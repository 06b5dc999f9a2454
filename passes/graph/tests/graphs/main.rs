//! Models go through the passes and the memory plan. The evaluator then stands in for the kernels,
//! and the results must be the reference's.

mod net;
mod passes;
mod run;
mod sizes;
mod symbolic;
mod wide;

use std::ops::Range;

/// The seeds in `HOPT_SEEDS`, such as `100..200`, or else those that are quick enough for CI.
fn seeds(quick: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HOPT_SEEDS") else { return quick };
    let (start, end) = text.split_once("..").expect("HOPT_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}
