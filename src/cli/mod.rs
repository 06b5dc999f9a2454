//! The three commands, and what they share: mlir-opt's style of flags, and how they end.

mod bench;
mod build;
mod chart;
mod console;
mod curve;
mod device;
mod execute;
mod hopt;
mod info;
pub mod input;
mod onnx;
mod opt;
pub mod output;
mod released;
mod run;
mod table;
mod tune;
mod values;

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::{io, thread};

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Parser};
use hopt_passes::machine::Machine;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::codegen::{self, target};
use crate::diagnostic::Failed;
use crate::system::{process, temporary};

use console::Console;

/// The status for a fault in hopt itself, as in `sysexits.h`.
const INTERNAL_ERROR: u8 = 70;

/// The flags that say what to compile for.
#[derive(clap::Args, Clone, Debug)]
pub struct TargetFlags {
    /// The CPU to compile for, by LLVM's name or a machine file [default: the one the module records, or the host]
    #[arg(long, value_name = "NAME|FILE", value_parser = target::from_flag)]
    pub cpu: Option<Machine>,
    /// The threads to share large work among, through OpenMP [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..=codegen::MAX_THREADS))]
    pub threads: Option<i64>,
    /// Print each choice of the model, and its reason, on standard error
    #[arg(long)]
    pub explain: bool,
}

impl TargetFlags {
    pub fn options(&self) -> codegen::Options {
        codegen::Options {
            cpu: self.cpu,
            threads: self.threads.unwrap_or(1),
            is_explaining: self.explain,
            ..codegen::Options::default()
        }
    }
}

/// The flags that change what compiled code computes.
#[derive(clap::Args, Clone, Debug)]
pub struct FloatFlags {
    /// Treat subnormal numbers as zero during each call, since many CPUs are far slower on them
    #[arg(long)]
    flush_subnormals: bool,
}

impl FloatFlags {
    pub fn apply_to(&self, options: codegen::Options) -> codegen::Options {
        codegen::Options { flushes_subnormals: self.flush_subnormals, ..options }
    }
}

/// Runs the command that the program's name stands for, and turns its outcome into messages and an
/// exit status.
pub fn main() -> ExitCode {
    let program = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let command: fn(&Console) -> Result<()> =
        match program.file_name().and_then(|name| name.to_str()) {
            Some("hopt-opt") => opt::main,
            Some("hopt-run") => run::main,
            _ => hopt::main,
        };
    process::exit_on_closed_pipe();
    let console = Console::new();
    let error = match interruptibly(|| command(&console)) {
        Ok(Ok(Ok(()))) => return ExitCode::SUCCESS,
        Ok(Ok(Err(error))) => error,
        Ok(Err(_)) => return INTERNAL_ERROR.into(),
        Err(error) => anyhow::Error::from(error).context("cannot start a thread"),
    };
    match error.downcast_ref::<clap::Error>() {
        Some(usage) if usage.print().is_ok() && !usage.use_stderr() => return ExitCode::SUCCESS,
        Some(_) => {}
        None => match error.chain().next().and_then(|outermost| outermost.downcast_ref()) {
            Some(Failed(errors)) => {
                errors.iter().for_each(|it| console.reporter.report(it.clone()))
            }
            None => console.reporter.show(&format!("error: {error:#}\n")),
        },
    }
    ExitCode::FAILURE
}

/// Runs `work` on a thread that has the stack it needs. This one waits for a signal meanwhile, and
/// removes the temporary files before it lets that end the process.
fn interruptibly(
    work: impl FnOnce() -> Result<()> + Send,
) -> io::Result<thread::Result<Result<()>>> {
    let endings = [SIGINT, SIGTERM, SIGHUP].into_iter();
    let mut signals = Signals::new(endings.filter(|signal| !process::is_ignored(*signal)))?;
    let waiting = signals.handle();
    let work = || {
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(work));
        waiting.close();
        outcome
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .stack_size(crate::mlir::STACK_BYTES)
            .spawn_scoped(scope, work)?;
        // Ctrl-C also ends a linker, and the work may fail of that first.
        let signal = signals.forever().next();
        if let Some(signal) = signal.or_else(|| signals.pending().next()) {
            temporary::remove_all();
            signal_hook::low_level::emulate_default_handler(signal)?;
        }
        Ok(worker.join().unwrap_or_else(Err))
    })
}

/// The name in `-name`, `--name` or either with `=value`.
fn flag_name(argument: &OsString) -> Option<&str> {
    let flag = argument.to_str()?.strip_prefix('-')?;
    flag.strip_prefix('-').unwrap_or(flag).split('=').next().filter(|name| !name.is_empty())
}

/// The arguments, with each flag given the number of dashes that clap wants. LLVM's tools take
/// either.
fn llvm_style_arguments() -> Vec<OsString> {
    let mut has_flags = true;
    let respell = |argument: OsString| {
        has_flags &= argument != "--";
        let Some(name) = flag_name(&argument).filter(|_| has_flags) else { return argument };
        let is_short = name.len() == 1 || (name.len() == 2 && name.starts_with('O'));
        let flag = argument.to_string_lossy();
        format!("{}{}", if is_short { "-" } else { "--" }, flag.trim_start_matches('-')).into()
    };
    std::env::args_os().map(respell).collect()
}

/// Scripts that put LLVM's command lines together repeat flags, which is fine if the values agree.
fn parse_with_repeats<Flags: Parser>(arguments: &[OsString]) -> Result<Flags> {
    let flags = Flags::try_parse_from(arguments)?;
    let is_single =
        |flag: &Arg| matches!(flag.get_action(), ArgAction::Set) && !flag.is_positional();
    let given = Flags::command()
        .mut_args(|flag| if is_single(&flag) { flag.action(ArgAction::Append) } else { flag })
        .try_get_matches_from(arguments)?;
    for flag in Flags::command().get_arguments().filter(|flag| is_single(flag)) {
        let values: Vec<_> = given.get_raw(flag.get_id().as_str()).into_iter().flatten().collect();
        if let Some(other) = values.iter().find(|value| **value != values[0]) {
            let short = || format!("-{}", flag.get_short().unwrap_or_default());
            let name = flag.get_long().map_or_else(short, |long| format!("--{long}"));
            bail!(
                "{name} is given two values, '{}' and '{}'",
                values[0].display(),
                other.display()
            );
        }
    }
    Ok(flags)
}
