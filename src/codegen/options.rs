//! What a caller chooses for all of a compilation.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hopt_passes::gpu::{self, Gpu};
use hopt_passes::machine::Machine;

use super::log::Log;
use super::target;
use crate::diagnostic::{Failed, Reporter};
use crate::mlir::Module;
use crate::mlir::source::Source;

pub const MAX_THREADS: i64 = 1024;

#[derive(Clone, Debug)]
pub struct Options {
    /// `None` for the CPU that the module records, or else the host.
    pub cpu: Option<Machine>,
    pub threads: i64,
    /// It takes the place of the CPU for a model.
    pub gpu: Option<Gpu>,
    /// Whether the planner gives its choices and their reasons in remarks.
    pub is_explaining: bool,
    /// What tuning has found.
    pub log: Arc<Log>,
    /// The user's, for every tensor expression.
    pub schedule: Option<Arc<Given>>,
    pub printing: Printing,
    pub reporter: Reporter,
    /// Whether calls treat subnormal numbers as zero, even if the module does not ask for that.
    pub flushes_subnormals: bool,
    /// Whether the input's own affine loops keep the bits of their results.
    pub has_strict_loops: bool,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            cpu: None,
            threads: 1,
            gpu: None,
            is_explaining: false,
            log: Arc::default(),
            schedule: None,
            printing: Printing::default(),
            reporter: Reporter::default(),
            flushes_subnormals: false,
            has_strict_loops: false,
        }
    }
}

impl Options {
    pub fn new(machine: Machine, threads: i64) -> Options {
        Options { cpu: Some(machine), threads, ..Options::default() }
    }

    /// For work that has no module to record a CPU.
    pub fn cpu_or_host(&self) -> Machine {
        self.cpu.unwrap_or_else(target::host)
    }

    pub fn machine(&self, module: &Module) -> Result<Machine, Failed> {
        self.cpu.map_or_else(|| Ok(target::recorded(module)?.unwrap_or_else(target::host)), Ok)
    }
}

/// A schedule that the user wrote.
#[derive(Debug)]
pub struct Given {
    pub file: String,
    pub schedule: gpu::Schedule,
    pub lines: Vec<usize>,
}

impl Given {
    pub fn read(path: &Path) -> Result<Given> {
        let source = Source::read(path)?;
        let (schedule, lines) =
            gpu::Schedule::parse_located(&source.text).map_err(|error| source.error(error))?;
        Ok(Given { file: source.name, schedule, lines })
    }
}

/// What the reporter is shown of each tensor expression.
#[derive(Clone, Copy, Debug, Default)]
pub struct Printing {
    pub expression: bool,
    pub schedule: bool,
    /// The affine IR after this many steps of the schedule.
    pub ir_after: Option<usize>,
}

impl Printing {
    pub fn is_any(self) -> bool {
        self.expression || self.schedule || self.ir_after.is_some()
    }
}
