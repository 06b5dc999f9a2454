//! `hopt`: the commands for end users.

use anyhow::Result;
use clap::Parser;

use super::bench;

/// Matrix products at library speed.
#[derive(Parser)]
#[command(name = "hopt", version)]
enum Command {
    Bench(bench::Flags),
}

pub fn main() -> Result<()> {
    match Command::try_parse()? {
        Command::Bench(flags) => bench::run(&flags),
    }
}
