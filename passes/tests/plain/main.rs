//! Plain loops must compute the same after they are lifted and planned. The interpreter is the oracle.

mod kernels;
mod random;
mod text;

use hopt_passes::Refusal;
use hopt_passes::interpret::{self, Argument, Array};
use hopt_passes::ir::{BufferId, Kernel, Param};
use hopt_passes::machine::Machine;
use hopt_passes::plain::{self, Settings, Source};

fn settings(cpu: &str, threads: i64) -> Settings {
    Settings { machine: Machine::named(cpu).unwrap(), threads, is_explaining: true }
}

/// The new kernel, and what `--explain` would say. An array named `scratch` is a scalar variable.
fn rewrite(kernel: &Kernel, settings: &Settings) -> Result<(Kernel, String), Refusal> {
    let scratch = kernel.buffers.iter().position(|it| it.name == "scratch").map(BufferId);
    let source = Source { kernel, scratch: scratch.as_slice() };
    plain::survey(source, settings)?;
    let (rewritten, notes) = plain::run(source, settings, &|step| {
        step();
        true
    })?;
    Ok((rewritten, notes.join("\n")))
}

/// The cells of each array after a run with `N` at `size`. `fill` gives a cell by its array's number
/// and its index.
fn results(
    kernel: &Kernel,
    size: i64,
    mut fill: impl FnMut(usize, &[i64]) -> f64,
) -> Vec<Vec<f64>> {
    let argument = |param: &Param| match param {
        Param::Buffer(id) => {
            let shape =
                Vec::from_iter(kernel.buffer(*id).shape.iter().map(|it| it.evaluate(&|_| size)));
            let index = |at: i64| {
                let pitch = |axis: usize| shape[axis + 1..].iter().product::<i64>();
                Vec::from_iter((0..shape.len()).map(|axis| at / pitch(axis) % shape[axis]))
            };
            let cells = (0..shape.iter().product()).map(|at| fill(id.0, &index(at))).collect();
            Argument::Buffer(Array { shape, cells })
        }
        Param::Scalar(_) => Argument::Scalar(2.0),
        Param::Index(_) => Argument::Index(size),
    };
    let mut arguments = Vec::from_iter(kernel.params.iter().map(argument));
    interpret::run(kernel, &mut arguments).unwrap();
    let cells =
        |argument| if let Argument::Buffer(array) = argument { Some(array.cells) } else { None };
    let named = arguments.into_iter().filter_map(cells).zip(&kernel.buffers);
    named.filter(|(_, buffer)| buffer.name != "scratch").map(|(cells, _)| cells).collect()
}

fn small_integers() -> impl FnMut(usize, &[i64]) -> f64 {
    let mut random = fastrand::Rng::with_seed(0);
    move |_, _| random.i8(-3..=3).into()
}
