//! The plain three loops in C, under the compilers that this machine has.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use hopt_passes::ir::Scalar;

use super::operands::Operands;
use super::race::{Contender, Kind};
use super::{Bench, peers};
use crate::system::temporary;

/// Each compiler, and the commands that it may go by.
const COMPILERS: [(&str, &[&str]); 2] = [("gcc", &["gcc"]), ("clang", &["clang-22", "clang"])];

fn source(operands: &Operands) -> String {
    let ty = if operands.element == Scalar::F64 { "double" } else { "float" };
    let (m, n, k) = (operands.shape.m, operands.shape.n, operands.shape.k);
    format!(
        "void product(const {ty} (*restrict A)[{k}], const {ty} (*restrict B)[{n}], {ty} (*restrict C)[{n}]) {{
           for (long i = 0; i < {m}; i++)
             for (long j = 0; j < {n}; j++)
               for (long k = 0; k < {k}; k++) C[i][j] += A[i][k] * B[k][j];
         }}"
    )
}

pub fn contenders<'a>(bench: &Bench<'_>, operands: &'a Operands) -> Result<Vec<Contender<'a>>> {
    let directory = temporary::folder()?;
    std::fs::write(directory.path().join("loops.c"), source(operands))?;
    let machine = bench.machine();
    let cpu = if machine == crate::codegen::target::host() { "native" } else { machine.name };
    let mut found = Vec::new();
    for (name, commands) in COMPILERS {
        let library = directory.path().join(format!("{name}.so"));
        let compile = |command: &&str| {
            let mut command = Command::new(command);
            command.args([
                "-O3",
                "-ffast-math",
                &format!("-march={cpu}"),
                "-fPIC",
                "-shared",
                "-nostartfiles",
                "loops.c",
                "-o",
            ]);
            command.arg(&library).current_dir(directory.path()).stdin(Stdio::null()).output().ok()
        };
        let Some(output) = commands.iter().find_map(compile) else { continue };
        ensure!(
            output.status.success(),
            "{name} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let ways = vec![peers::plain_routine(&library, operands)?];
        found.push(Contender {
            name: format!("{name} -O3"),
            kind: Kind::Other,
            operands,
            compile_seconds: None,
            ways,
        });
    }
    Ok(found)
}
