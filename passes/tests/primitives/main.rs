//! The interpreter is the oracle: no rewrite may change what a nest computes.

mod known_faults;
mod nests;
mod passes;
mod plan;
mod random_rewrites;

use std::ops::Range;

use hopt_passes::interpret::{self, Argument, Array};
use hopt_passes::ir::{Kernel, Param};

/// The seeds in `HOPT_SEEDS`, such as `100..200`, or else those that are quick enough for CI.
fn seeds(quick: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("HOPT_SEEDS") else { return quick };
    let (start, end) = text.split_once("..").expect("HOPT_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// The arguments after a run on small integers. `size` gives each dynamic size, by buffer and axis.
fn results(
    kernel: &Kernel,
    size: impl Fn(usize, usize) -> i64,
) -> Result<Vec<Argument>, interpret::Fault> {
    let mut random = fastrand::Rng::with_seed(0);
    let argument = |param: &Param| match param {
        Param::Buffer(id) => {
            let sizes = kernel.buffer(*id).shape.iter().enumerate();
            let shape: Vec<i64> = sizes
                .map(|(axis, each)| each.as_constant().unwrap_or_else(|| size(id.0, axis)))
                .collect();
            let cells =
                (0..shape.iter().product()).map(|_: i64| random.i8(-4..=4).into()).collect();
            Argument::Buffer(Array { shape, cells })
        }
        Param::Scalar(_) => Argument::Scalar(2.0),
        Param::Index(_) => Argument::Index(size(usize::MAX, 0)),
    };
    let mut arguments: Vec<Argument> = kernel.params.iter().map(argument).collect();
    interpret::run(kernel, &mut arguments)?;
    Ok(arguments)
}
