//! Runs the `hopt` beside this program under another name, so that MLIR is installed only once.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

pub fn run(name: &str) -> ExitCode {
    let program = std::env::current_exe().unwrap_or_default().with_file_name("hopt");
    let error = Command::new(&program).arg0(name).args(std::env::args_os().skip(1)).exec();
    eprintln!("error: {name} needs '{}' beside it: {error}", program.display());
    ExitCode::FAILURE
}
