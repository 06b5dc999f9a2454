//! Runs a pass on the user's own affine nests. One that it changes becomes a kernel.

use hopt_passes::Refusal;
use hopt_passes::ir::Kernel;
use hopt_passes::machine::Machine;
use hopt_passes::pass::{self, Remarks, roles};

use crate::diagnostic::Severity;
use crate::mlir::nests::{self, Nest, Obstacle};
use crate::mlir::{Module, Op, loops};
use crate::system::deadline;

/// What a pass did to a nest.
pub struct Outcome {
    /// Whether it did its job anywhere. Tidying alone is no reason to touch a user's loops.
    pub has_acted: bool,
    pub remarks: Remarks,
}

/// What `-hopt-all` does to a nest. Why it is not vectorized is the one remark worth having.
pub fn with_all_passes(
    kernel: &mut Kernel,
    machine: &Machine,
    threads: i64,
) -> Result<Outcome, Refusal> {
    let buffers = kernel.buffers.len();
    pass::copy::run(kernel, machine)?;
    let remarks = pass::vect::run(kernel, machine)?;
    let mut has_acted = kernel.buffers.len() > buffers || remarks.is_empty();
    pass::unroll::run(kernel, machine)?;
    has_acted |= pass::scalrep::run(kernel, machine)?.is_empty();
    pass::prefetch::run(kernel, machine)?;
    has_acted |= pass::parallel::run(kernel, threads)?.is_empty();
    Ok(Outcome { has_acted, remarks: if has_acted { Remarks::new() } else { remarks } })
}

pub struct Adoption<'a> {
    pub module: &'a Module,
    pub machine: &'a Machine,
    pub flag: &'a str,
    /// Whether the user's module has a `hop.matmul`, or had one.
    pub has_products: bool,
    pub pass: &'a dyn Fn(&mut Kernel) -> Result<Outcome, Refusal>,
}

impl Adoption<'_> {
    pub fn run(&self) {
        self.each(nests::runs(self.module), None);
    }

    /// `said` is why the loop around them was left alone.
    fn each(&self, runs: Vec<Vec<Op>>, said: Option<&str>) {
        for op in runs.into_iter().flatten().filter(|op| !nests::is_set_up(self.has_products, *op))
        {
            match Nest::lift(&[op]) {
                Ok(nest) => self.rewrite(op, &nest),
                Err(obstacle) => self.look_inside(op, &obstacle, said),
            }
        }
    }

    /// The nests beside an obstacle may do without it.
    fn look_inside(&self, nest: Op, obstacle: &Obstacle, said: Option<&str>) {
        let inner = nests::runs_beside(nest, obstacle.op);
        let what = match (inner.is_empty(), obstacle.op == nest) {
            (true, _) => "the nest is",
            (false, true) => "this loop is",
            (false, false) => "the loops around this op are",
        };
        let is_said = obstacle.op == nest && said == Some(&obstacle.reason);
        if !is_said && !nests::is_outlined(obstacle.op) {
            self.remark(obstacle.op, &format!("{what} left alone: {}", obstacle.reason));
        }
        self.each(inner, Some(&obstacle.reason));
    }

    fn rewrite(&self, op: Op, nest: &Nest) {
        let mut kernel = nest.kernel.clone();
        let outcome = deadline::within(|| {
            roles::mark(&mut kernel, self.machine);
            let before = kernel.body.clone();
            let outcome = (self.pass)(&mut kernel)?;
            Ok(Outcome { has_acted: outcome.has_acted && kernel.body != before, ..outcome })
        });
        match outcome {
            Err(refusal) => self.remark(op, &format!("the nest is left alone: {refusal}")),
            Ok(Outcome { has_acted, remarks }) => {
                remarks.iter().for_each(|remark| self.remark(op, remark));
                if has_acted {
                    loops::emit(nest.outline(), &kernel);
                } else if remarks.is_empty() {
                    self.remark(op, "the nest is left alone: the pass finds nothing to do in it");
                }
            }
        }
    }

    fn remark(&self, op: Op, text: &str) {
        self.module.report(op, Severity::Remark, format!("-{}: {text}", self.flag));
    }
}
