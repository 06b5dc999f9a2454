//! `hopt run`: compiles a file and calls it, on arrays from NumPy's files.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::device::DeviceFlags;
use super::input::{self, ScheduleFlags};
use super::{Console, FloatFlags, TargetFlags, output, table};
use crate::codegen::{Options, target};
use crate::content::Content;
use crate::execute::callable::{Callable, Profile, Profiled};
use crate::execute::device::Queue;
use crate::execute::prepare::{self, Function};
use crate::execute::{Arrays, Given};
use crate::system::files;
use crate::{execute, npy, onnx};

/// Compiles an ONNX model, a tensor expression (.te) or an MLIR function, and runs it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hopt run model.onnx --input x=x.npy -o out.npz
  hopt run model.onnx --input feeds.npz --verify
  hopt run examples/conv2d.te --verify --reps 20
  hopt run examples/dense.te --device cuda --verify --reps 20
  hopt run examples/sizes/gemm.te --size M=100 --scalar alpha=0.5 --verify
  hopt run examples/softmax.te --input X=x.npy -o out.npz")]
#[command(mut_arg("flush_subnormals", |flag| flag.conflicts_with("device")))]
pub struct Flags {
    file: PathBuf,
    /// Where to write the outputs, each under its name
    #[arg(short, long, value_name = "FILE.npz")]
    output: Option<PathBuf>,
    /// Time this many calls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    reps: Option<u32>,
    /// Print the times as one JSON object
    #[arg(long)]
    json: bool,
    /// Check the outputs against a plain reference, and exit 1 on a difference
    #[arg(long)]
    verify: bool,
    /// List each fused kernel of a model, with its time and its GFLOPS
    #[arg(long)]
    profile: bool,
    /// The function of an MLIR file [default: the only one, or main]
    #[arg(short, long, value_name = "FUNCTION")]
    entry: Option<String>,
    /// A symbolic size; may be repeated [default: as an --input decides it, or else its typical value]
    #[arg(long = "size", value_name = "NAME=N", value_parser = input::named::<i64>)]
    sizes: Vec<(String, i64)>,
    /// A scalar argument; may be repeated [default: a random number]
    #[arg(long = "scalar", value_name = "NAME=NUMBER", value_parser = input::named::<String>)]
    scalars: Vec<(String, String)>,
    /// The seed of the random numbers in inputs that have no --input
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    floats: FloatFlags,
    #[command(flatten)]
    schedules: ScheduleFlags,
    #[command(flatten)]
    model: super::onnx::Flags,
}

#[derive(serde::Serialize)]
struct Times {
    compile_ms: f64,
    reps: u32,
    median_ms: f64,
    best_ms: f64,
    gflops: Option<f64>,
}

pub fn run(flags: &Flags, console: &Console) -> Result<()> {
    flags.output.iter().try_for_each(|path| files::check_writable(path))?;
    for path in flags.schedules.log.iter().chain(&flags.schedules.schedule) {
        files::check_distinct(flags.output.iter().chain([path]))?;
    }
    let queue = flags.device.open()?;
    let options =
        Options { gpu: queue.as_ref().map(|queue| queue.gpu), ..console.options(&flags.target) };
    let options = flags.schedules.apply_to(flags.floats.apply_to(options))?;
    options.cpu.iter().try_for_each(target::check_runnable)?;
    let started = Instant::now();
    let mut callable = compile(flags, queue.as_ref(), &options, console)?;
    let compile_ms = 1e3 * started.elapsed().as_secs_f64();
    crate::system::process::report_crashes();
    let first = timed(callable.as_mut())?;
    let outputs = callable.outputs();
    if flags.verify {
        verify(&outputs, callable.as_mut())?;
    }
    let times: Vec<f64> = flags
        .reps
        .map_or(Ok(vec![first]), |reps| (0..reps).map(|_| timed(callable.as_mut())).collect())?;
    if flags.profile {
        let table = profile_table(callable.profile(flags.reps.unwrap_or(10))?);
        if flags.json { output::note(&table) } else { output::print(&table)? }
    }
    match &flags.output {
        Some(path) if path.extension().is_some_and(|extension| extension == "npy") => {
            ensure!(
                outputs.len() == 1,
                "a .npy file holds one array, but there are {} outputs",
                outputs.len()
            );
            files::write_together(&[(path, &npy::to_npy(&outputs[0].1)?)])?;
        }
        Some(path) => files::write_together(&[(path, &npy::to_npz(&outputs)?)])?,
        None if flags.json || flags.reps.is_some() || flags.verify || flags.profile => {}
        None => output::print(&outputs.iter().map(glimpse).collect::<String>())?,
    }

    let (median_ms, best_ms) =
        (execute::median(&times), times.iter().copied().fold(f64::INFINITY, f64::min));
    let operations = (flags.json || flags.reps.is_some()).then(|| callable.operations()).flatten();
    let gflops = operations.map(|operations| operations / median_ms / 1e6);
    if flags.json {
        output::print(
            &(serde_json::to_string(&Times {
                compile_ms,
                reps: times.len() as u32,
                median_ms,
                best_ms,
                gflops,
            })? + "\n"),
        )?;
    } else if flags.reps.is_some() {
        let rate = gflops.map(|gflops| format!(", {gflops:.1} GFLOPS")).unwrap_or_default();
        output::print(&format!(
            "compiled in {compile_ms:.0} ms; median {median_ms:.4} ms, best {best_ms:.4} ms{rate}\n"
        ))?;
    }
    Ok(())
}

fn compile(
    flags: &Flags,
    queue: Option<&Queue>,
    options: &Options,
    console: &Console,
) -> Result<Box<dyn Callable>> {
    let input = input::open(&flags.file, &flags.model, &Vec::from_iter(&flags.output), console)?;
    let seed = flags.seed;
    ensure!(
        !matches!(input, Content::Model(_)) || flags.sizes.is_empty() && flags.scalars.is_empty(),
        "--size and --scalar are not for models, which take --dim, --shape and --input"
    );
    let given = || {
        let (sizes, scalars) = (flags.sizes.clone(), flags.scalars.clone());
        flags.model.arrays().map(|arrays| Given { arrays, sizes, scalars, seed })
    };
    let function = |source| Function { source, entry: flags.entry.clone() };
    match (input, queue) {
        (Content::Model(model), None) => Ok(Box::new(onnx::Session::new(*model, seed, options)?)),
        (Content::Model(model), Some(queue)) => Ok(Box::new(model.on_gpu(queue, seed, options)?)),
        (Content::Expression(function), _) => {
            prepare::of_expression(&function, given()?, queue, options)
        }
        (Content::Module(source), None) => function(source).on_cpu(given()?, options),
        (Content::Module(source), Some(queue)) => function(source).on_gpu(given()?, queue, options),
    }
}

/// In milliseconds.
fn timed(callable: &mut dyn Callable) -> Result<f64> {
    let started = Instant::now();
    callable.call()?;
    Ok(1e3 * callable.device_seconds().unwrap_or(started.elapsed().as_secs_f64()).max(1e-9))
}

fn verify(outputs: &Arrays, callable: &mut dyn Callable) -> Result<()> {
    ensure!(
        !outputs.is_empty(),
        "there is nothing to verify: the function writes none of its arguments"
    );
    callable.verify(outputs)?;
    output::note("verified: the outputs match the reference\n");
    Ok(())
}

/// The last two details of a kernel are words.
fn profile_table(profile: Profile) -> String {
    let titles = table::titles(["kernel", "ms", "share"].iter().chain(profile.titles).copied());
    let last = titles.len() - 1;
    let milliseconds = |seconds: f64| format!("{:.4}", 1e3 * seconds);
    let mut rows = vec![titles];
    for Profiled { number, seconds, details } in profile.kernels {
        let share = format!("{:.1}%", 100.0 * seconds / profile.seconds);
        rows.push([vec![number.to_string(), milliseconds(seconds), share], details].concat());
    }
    let mut total = vec!["total".into(), milliseconds(profile.seconds)];
    total.resize(last, String::new());
    total.push(profile.remark);
    rows.push(total);
    table::plain(&rows, &[last - 1, last])
}

fn glimpse((name, array): &(String, npy::Array)) -> String {
    const SHOWN: usize = 6;
    let mut cells = array.spell(SHOWN + 1);
    cells.iter_mut().skip(SHOWN).for_each(|cell| *cell = "...".into());
    format!("{name}: {}{:?} = {}\n", array.kind, array.data.shape, cells.join(", "))
}
