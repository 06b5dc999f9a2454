//! Plain loops in C, under the compilers that this machine has.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use hopt_passes::ir::Scalar;

use super::operands::Operands;
use super::race::{Contender, Kind, Repeat};
use super::{Bench, peers};
use crate::execute::memory::Array;
use crate::system::temporary;

/// The commands that each compiler may go by.
const GCC: &[&str] = &["gcc"];
pub const CLANG: &[&str] = &["clang-22", "clang"];

/// A call of a C function that takes arrays, and then doubles.
pub struct Routine<'a, 'b> {
    pub source: &'b str,
    pub function: &'b str,
    pub arrays: &'a [Array],
    pub scalars: &'a [f64],
}

impl<'a> Routine<'a, '_> {
    /// The compiler may reorder sums, as hopt does. Gives `None` if it is not installed.
    pub fn compile(
        &self,
        bench: &Bench<'_>,
        commands: &[&str],
        flags: &[&str],
    ) -> Result<Option<Repeat<'a>>> {
        let arrays = (0..self.arrays.len()).map(|at| format!("arrays[{at}]"));
        let scalars = (0..self.scalars.len()).map(|at| format!("scalars[{at}]"));
        let call =
            format!("{}({})", self.function, Vec::from_iter(arrays.chain(scalars)).join(","));
        let source =
            format!("{}\nvoid entry(void **arrays, double *scalars) {{ {call}; }}", self.source);
        let directory = temporary::folder()?;
        std::fs::write(directory.path().join("loops.c"), source)?;
        let machine = bench.machine();
        let cpu = if machine == crate::codegen::target::host() { "native" } else { machine.name };
        let compile = |name: &&str| {
            let mut command = Command::new(name);
            command.args(["-O3", "-ffast-math", &format!("-march={cpu}")]).args(flags);
            // The start files would have the whole process flush subnormal numbers.
            command.args(["-fPIC", "-shared", "-nostartfiles", "loops.c", "-o", "loops.so"]);
            command.current_dir(directory.path()).stdin(Stdio::null()).output().ok()
        };
        let Some(output) = commands.iter().find_map(compile) else { return Ok(None) };
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed: {}", commands[0], complaint.trim());
        peers::plain_routine(&directory.path().join("loops.so"), self.arrays, self.scalars)
            .map(Some)
    }
}

/// The three loops of a product.
pub fn contenders<'a>(bench: &Bench<'_>, operands: &'a Operands) -> Result<Vec<Contender<'a>>> {
    let ty = if operands.element == Scalar::F64 { "double" } else { "float" };
    let (m, n, k) = (operands.shape.m, operands.shape.n, operands.shape.k);
    let source = &format!(
        "void product(const {ty} (*restrict A)[{k}], const {ty} (*restrict B)[{n}], {ty} (*restrict C)[{n}]) {{
           for (long i = 0; i < {m}; i++)
             for (long j = 0; j < {n}; j++)
               for (long k = 0; k < {k}; k++) C[i][j] += A[i][k] * B[k][j];
         }}"
    );
    let routine = Routine { source, function: "product", arrays: &operands.arrays, scalars: &[] };
    let mut found = Vec::new();
    for (name, commands) in [("gcc -O3", GCC), ("clang -O3", CLANG)] {
        found.extend(routine.compile(bench, commands, &[])?.map(|way| Contender {
            name: name.into(),
            kind: Kind::Other,
            work: operands,
            compile_seconds: None,
            ways: vec![way],
        }));
    }
    Ok(found)
}
