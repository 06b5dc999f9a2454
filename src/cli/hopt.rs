//! `hopt`: the commands for end users.

use std::ffi::OsString;
use std::process;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use super::{Console, bench, build, execute, info, output, pool, tune};

/// Compiles matrix products and other dense operators to library-speed code.
#[derive(Parser)]
#[command(name = "hopt", version)]
#[command(after_help = "Example:\n  hopt build --matmul 128x768x3072 --type f32 -o libmatmul.so")]
enum Command {
    Build(Box<build::Flags>),
    Run(Box<execute::Flags>),
    Tune(Box<tune::Flags>),
    #[command(subcommand)]
    Pool(Box<pool::Command>),
    Bench(Box<bench::Flags>),
    Info(info::Flags),
    /// Measures the candidates of a tuner, which it reads from standard input
    #[command(hide = true)]
    Worker,
    /// Prints a script that completes the flags of hopt, hopt-opt or hopt-run in a shell
    #[command(after_help = "Example:\n  source <(hopt completions bash)")]
    Completions {
        shell: Shell,
        #[arg(default_value = "hopt", value_parser = ["hopt", "hopt-opt", "hopt-run"])]
        program: String,
    },
}

pub fn main(arguments: Vec<OsString>, worker: process::Command, console: &Console) -> Result<()> {
    pool::check_for_logins(&arguments)?;
    match Command::try_parse_from(arguments)? {
        Command::Build(flags) => build::run(&flags, console),
        Command::Run(flags) => execute::run(&flags, console),
        Command::Tune(flags) => tune::run(&flags, worker, console),
        Command::Pool(command) => pool::run(&command, worker, console),
        Command::Worker => {
            crate::tune::worker::serve(std::io::stdin().lock(), &mut std::io::stdout())
        }
        Command::Bench(flags) => bench::run(&flags, console),
        Command::Info(flags) => info::run(&flags),
        Command::Completions { shell, program } => {
            let mut command = match program.as_str() {
                "hopt-opt" => super::opt::command(),
                "hopt-run" => super::run::command(),
                _ => Command::command(),
            };
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, program, &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    }
}
