//! hopt in the interpreter's process: its commands, a fork, and the exit.

use std::cell::Cell;
use std::ffi::{OsString, c_int, c_void};
use std::process::Command;

use hopt::Pause;
use pyo3::prelude::*;

thread_local! {
    static PAUSE: Cell<Option<Pause>> = const { Cell::new(None) };
}

/// Of a program and its arguments.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1));
    command
}

#[pyfunction]
pub fn main(py: Python<'_>, arguments: Vec<OsString>, worker: Vec<OsString>) -> u8 {
    py.detach(|| hopt::cli::status_of(arguments, command(&worker)))
}

#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    py.detach(|| PAUSE.set(Some(Pause::begin())));
}

#[pyfunction]
pub fn after_fork() {
    PAUSE.take();
}

/// The linker sends here each registration of a global's destructor, and none is ever run.
#[unsafe(no_mangle)]
extern "C" fn __wrap___cxa_atexit(_: *mut c_void, _: *mut c_void, _: *mut c_void) -> c_int {
    0
}
