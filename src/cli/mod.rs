//! The three commands, and how they start and end. Only this module knows clap, or prints.

mod bench;
mod build;
mod chart;
mod console;
mod curve;
mod device;
mod execute;
mod flags;
mod hopt;
mod info;
pub mod input;
mod llvm_style;
mod onnx;
mod opt;
pub mod output;
mod pool;
mod released;
mod run;
mod table;
mod tune;
mod values;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{io, thread};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::diagnostic::Failed;
use crate::system::{process, temporary};

use console::Console;

pub use flags::{FloatFlags, TargetFlags};

/// The status for a fault in hopt itself, as in `sysexits.h`.
const INTERNAL_ERROR: u8 = 70;

/// Runs the command that the program's name stands for, and turns its outcome into messages and an
/// exit status.
pub fn main() -> ExitCode {
    let mut worker = Command::new(std::env::current_exe().unwrap_or_default());
    worker.arg0("hopt").arg("worker");
    status_of(std::env::args_os().collect(), worker).into()
}

/// The same for a program that has hopt in it as a library. The first argument is the command's
/// name, and `worker` starts a process that runs `hopt worker`.
///
/// It takes over the signals of the process, which should end when it returns.
pub fn status_of(arguments: Vec<OsString>, worker: Command) -> u8 {
    let (program, console) =
        (PathBuf::from(arguments.first().cloned().unwrap_or_default()), Console::new());
    let command = || match program.file_name().and_then(|name| name.to_str()) {
        Some("hopt-opt") => opt::main(arguments, &console),
        Some("hopt-run") => run::main(arguments, &console),
        _ => hopt::main(arguments, worker, &console),
    };
    process::exit_on_closed_pipe();
    let error = match interruptibly(command) {
        Ok(Ok(Ok(()))) => return 0,
        Ok(Ok(Err(error))) => error,
        Ok(Err(_)) => return INTERNAL_ERROR,
        Err(error) => anyhow::Error::from(error).context("cannot start a thread"),
    };
    match error.downcast_ref::<clap::Error>() {
        Some(usage) if usage.print().is_ok() && !usage.use_stderr() => return 0,
        Some(_) => {}
        None => match error.chain().next().and_then(|outermost| outermost.downcast_ref()) {
            Some(Failed(errors)) => {
                errors.iter().for_each(|it| console.reporter.report(it.clone()))
            }
            None => console.reporter.show(&format!("error: {error:#}\n")),
        },
    }
    1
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
            pool::leave();
            temporary::remove_all();
            signal_hook::low_level::emulate_default_handler(signal)?;
        }
        Ok(worker.join().unwrap_or_else(Err))
    })
}
