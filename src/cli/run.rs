//! `hopt-run`: compiles a module and calls one of its functions, in the manner of mlir-runner.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser, ValueEnum};

use super::llvm_style::{llvm_style_arguments, parse_with_repeats};
use super::{Console, FloatFlags, TargetFlags, output};
use crate::codegen::llvm::{self, Returned};
use crate::codegen::{pipeline, target};
use crate::diagnostic::{self};
use crate::execute::jit::Program;
use crate::execute::memory::{Array, Call, Placement};
use crate::execute::{self, median, watch};
use crate::mlir::source::Source;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Module, Op, OpExt, Type, arguments, raw};
use crate::system::process;

/// Compiles a module and runs it, lowering whatever is not yet lowered. Flags take one dash or two.
#[derive(Parser)]
#[command(name = "hopt-run", version, args_override_self = true)]
#[command(after_help = "Example:\n  hopt-opt -hopt-all kernel.mlir | hopt-run -reps=20 --verify")]
struct Flags {
    /// The file to read, as text or bytecode, or - for standard input
    #[arg(default_value = "-")]
    input: PathBuf,
    /// The function to call. Its arguments, which must be static memrefs, get random data
    #[arg(short, long = "entry-point", value_name = "FUNCTION", default_value = "main")]
    entry: String,
    /// The type of its result, which goes to standard output [default: the type that it has]
    #[arg(long, value_name = "TYPE")]
    entry_point_result: Option<Returned>,
    /// LLVM's optimization level, as -O0 to -O3
    #[arg(short = 'O', value_name = "LEVEL", default_value_t = 3, value_parser = clap::value_parser!(u8).range(0..=3))]
    level: u8,
    /// Libraries to look for symbols in, before the built-in runtime
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    shared_libs: Vec<PathBuf>,
    /// Run this many times, and report the time spent in products on standard error
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    reps: Option<u32>,
    /// Check each product and each changed nest against a plain reference, and exit 1 on a difference
    #[arg(long)]
    verify: bool,
    /// The seed of the random arguments
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Print the module's assembly, and run nothing
    #[arg(long)]
    print_asm: bool,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    floats: FloatFlags,
}

pub fn command() -> clap::Command {
    Flags::command()
}

pub fn main(arguments: Vec<OsString>, console: &Console) -> Result<()> {
    let flags: Flags = parse_with_repeats(&llvm_style_arguments(arguments))?;
    let source = Source::read_module(&flags.input)?;
    console.quote(&source);
    ensure!(!source.text.trim().is_empty(), "'{}' is empty", source.name);
    let started = Instant::now();
    let mut module = pipeline::load(&source, &console.reporter)?;
    let mut options = flags.floats.apply_to(console.options(&flags.target));
    let is_lowered = module.root().find_all("func.func").is_empty();
    if let Some(recorded) = target::recorded(&module)?.filter(|_| is_lowered) {
        options.cpu = Some(recorded);
    }
    execute::lower(&mut module, &options)?;
    let mut jit = llvm::Options {
        level: flags.level,
        libraries: flags.shared_libs.clone(),
        ..llvm::Options::new(options.machine(&module)?)
    };
    if flags.print_asm {
        return output::print(&llvm::assembly(&module, &jit)?);
    }
    let inputs = entry_inputs(&module, &flags.entry)?;
    jit.hooks = (flags.verify || flags.reps.is_some()).then(|| watch::hooks(&module));
    let program = Program::compile(&module, &[&flags.entry], &jit).map_err(|error| {
        match error.is::<llvm::link::Undefined>() {
            true => anyhow!("{error}; name a library that has it with -shared-libs"),
            false => error,
        }
    })?;
    let compile_seconds = started.elapsed().as_secs_f64();
    let declared = program.described[0].returned;
    let returned = flags.entry_point_result.unwrap_or(declared);
    if ![declared, Returned::Void].contains(&returned) {
        let name = |kind: Returned| {
            kind.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
        };
        bail!(
            "-entry-point-result is {}, but '{}' does not return that type",
            name(returned),
            flags.entry
        );
    }

    let mut random = fastrand::Rng::with_seed(flags.seed);
    let arrays: Vec<Array> = inputs
        .into_iter()
        .enumerate()
        .map(|(at, ty)| random_array(at, ty, &mut random))
        .collect::<Result<_>>()?;
    let call = Call::new(&program, &arrays, &[])?;
    process::report_crashes();
    let mut result = (flags.verify || flags.reps.is_none())
        .then(|| run_once(&call, flags.verify))
        .transpose()?;
    if let Some(reps) = flags.reps {
        let first = time(&call, reps, compile_seconds);
        result.get_or_insert(first);
    }
    process::flush_c_streams().context("cannot write to standard output")?;
    let bits = result.unwrap_or_default();
    output::print(&match returned {
        Returned::Void => String::new(),
        Returned::I32 => format!("{}\n", bits as i32),
        Returned::I64 => format!("{}\n", bits as i64),
        Returned::F32 => scientific(f32::from_bits(bits as u32).into()),
        Returned::F64 => scientific(f64::from_bits(bits)),
    })
}

/// As C's `%e`, which is what mlir-runner prints.
fn scientific(value: f64) -> String {
    let text = format!("{value:.6e}").to_lowercase();
    match text
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}\n"),
        None => text + "\n",
    }
}

fn entry_inputs(module: &Module, entry: &str) -> Result<Vec<Type>> {
    let is_defined = |op: &Op| op.is("llvm.func") && op.entry(0).is_some();
    let functions: Vec<Op> = module.top_level().filter(is_defined).collect();
    let Some(function) =
        functions.iter().find(|op| op.string("sym_name").as_deref() == Some(entry))
    else {
        let names = functions.iter().filter_map(|op| op.string("sym_name"));
        let public: Vec<String> = names
            .filter(|name| !name.starts_with("hopt_") && !name.starts_with("_mlir_"))
            .take(8)
            .collect();
        let hint = if public.is_empty() {
            String::new()
        } else {
            format!("; choose one with -e: {}", public.join(", "))
        };
        bail!("the entry point '{entry}' is not a function of this module{hint}");
    };
    match pipeline::signature(*function) {
        Some(inputs) => Ok(inputs),
        None if function.entry(0).is_some_and(|body| arguments(body).is_empty()) => Ok(Vec::new()),
        None => bail!(
            "'{entry}' takes arguments whose types were lost in lowering; lower with 'hopt-opt -convert-std-to-llvm'"
        ),
    }
}

fn random_array(at: usize, ty: Type, random: &mut fastrand::Rng) -> Result<Array> {
    let layout = MemRef::of(ty).and_then(|memref| {
        let sizes: Vec<i64> = memref.sizes.into_iter().collect::<Option<_>>()?;
        Some((types::as_scalar(memref.element)?, sizes, memref.strides, memref.offset))
    });
    let Some((element, sizes, given, offset)) = layout else {
        bail!(
            "argument {at} of the entry is {}; only static memrefs of f64, f32, f16, bf16 or i8 to i64 can be filled",
            raw::type_text(ty)
        );
    };
    // A dynamic stride steps past all that the known ones reach.
    let reach = |size: i64, stride: i64| (size - 1).max(0).saturating_mul(stride.saturating_abs());
    let mut span = sizes
        .iter()
        .zip(&given)
        .map(|(size, stride)| reach(*size, stride.unwrap_or(0)))
        .fold(1, i64::saturating_add);
    let mut strides = vec![0; sizes.len()];
    for axis in (0..sizes.len()).rev() {
        strides[axis] = given[axis].unwrap_or(span);
        span = span.saturating_add(given[axis].map_or(reach(sizes[axis], span), |_| 0));
    }
    let array =
        Array::strided(element, &sizes, &strides, offset.unwrap_or(0), Placement::staggered(at))?;
    array.view.randomize(random);
    Ok(array)
}

fn run_once(call: &Call<'_>, is_checking: bool) -> Result<u64> {
    let (result, record) = watch::during(is_checking, || call.run());
    if let Some((position, mismatch)) = record.mismatch {
        return Err(diagnostic::error(position, mismatch.to_string()).into());
    }
    if is_checking {
        ensure!(
            record.calls + record.nests > 0,
            "there is nothing to verify: the entry ran no hop.matmul, and no nest that a pass has changed; 'hopt-opt -hopt-raise' makes a hop.matmul of a linalg op"
        );
        for (count, noun) in [(record.calls, "product"), (record.nests, "nest")] {
            match count {
                0 => {}
                1 => output::note(&format!("verified: 1 {noun} matches the reference\n")),
                _ => output::note(&format!("verified: {count} {noun}s match the reference\n")),
            }
        }
    }
    Ok(result)
}

/// Reports the time in products or, if there are none, in the whole entry. Returns the first result.
fn time(call: &Call<'_>, reps: u32, compile_seconds: f64) -> u64 {
    let (mut seconds, mut rates, mut first) = (Vec::new(), Vec::new(), None);
    for _ in 0..reps {
        let started = Instant::now();
        let (result, record) = watch::during(false, || call.run());
        seconds.push(if record.calls > 0 {
            record.seconds
        } else {
            started.elapsed().as_secs_f64()
        });
        rates
            .extend((record.calls > 0).then(|| record.operations / record.seconds.max(1e-9) / 1e9));
        first.get_or_insert(result);
    }
    let best = seconds.iter().copied().fold(f64::INFINITY, f64::min);
    output::note(&format!(
        "compile time: {compile_seconds:.3} s\nbest time: {best:.9} s\nmedian time: {:.9} s\n",
        median(&seconds)
    ));
    if !rates.is_empty() {
        output::note(&format!("{:.3} GFLOPS\n", median(&rates)));
    }
    first.unwrap_or_default()
}
