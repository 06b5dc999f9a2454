//! Gives compiled code its entry points, and turns it into a file that needs nothing of hopt's.
//!
//! A module, a product, an expression and a plan each state a [`signature::Signature`]. From that
//! come the entry point and its prototype, whether a library holds it or this process calls it.

pub mod blas;
pub mod entry;
pub mod expression;
mod format;
pub mod interface;
pub mod module;
pub mod plan;
pub mod product;
pub mod results;
pub mod signature;
mod unit;
mod variants;

use anyhow::Result;
use hopt_passes::machine::Machine;

use crate::codegen::Options;
use crate::codegen::llvm::{self, Unit};
use crate::codegen::pipeline::{self, Own, Step};
use crate::diagnostic::Failed;
use crate::mlir::Module;
use interface::Interface;
use signature::Returns;

pub use format::{Format, Linker};
pub use unit::{unit, unit_of_text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// Its prototypes stay as they were released.
    Library,
    /// It must outlive a call that fails.
    ThisProcess,
}

impl Caller {
    /// For a function that was released without a result.
    fn returns(self) -> Returns {
        if self == Caller::Library { Returns::Nothing } else { Returns::Status }
    }
}

/// A module with its entry points.
pub struct Exported {
    pub module: Module,
    pub interface: Interface,
}

impl Exported {
    /// Lowers it to the LLVM dialect, and returns the CPU that it is for.
    pub fn lower(&mut self, options: &Options) -> Result<Machine, Failed> {
        pipeline::run(&mut self.module, &Step::Own(Own::Lower), options)?;
        options.machine(&self.module)
    }

    pub fn translate(mut self, options: &Options) -> Result<Code> {
        let machine = self.lower(options)?;
        let unit = Unit::translate(&self.module, &llvm::Options::new(machine))?;
        Ok(Code { unit, interface: self.interface, objects: Vec::new() })
    }
}

/// The code for one CPU, before LLVM has optimized it.
pub struct Code {
    pub unit: Unit,
    pub interface: Interface,
    /// Object files that it calls into.
    pub objects: Vec<Vec<u8>>,
}

pub struct Artifact {
    pub bytes: Vec<u8>,
    pub header: String,
    /// What its user must know, such as the symbols that it needs and that libc does not have.
    pub warnings: Vec<String>,
    pub summary: Option<String>,
}

/// Builds one file from what `compile` gives for each of `machines`.
pub fn run(
    machines: &[Machine],
    compile: &mut dyn FnMut(Machine) -> Result<Code>,
    format: Format,
    linker: &Linker,
) -> Result<Artifact> {
    let mut machines = machines.to_vec();
    machines.sort_by_key(|machine| machine.isa.vector_bytes());
    let (mut units, mut objects, mut interface) = (Vec::new(), Vec::new(), Interface::default());
    for machine in &machines {
        let code = compile(*machine)?;
        code.unit.internalize();
        let isa = machine.isa.with_only(&code.unit.features);
        units.push((Machine { isa, ..*machine }, code.unit));
        // The builds for several CPUs may have the same weights.
        let own = Vec::from_iter(code.objects.into_iter().filter(|it| !objects.contains(it)));
        objects.extend(own);
        let earlier = std::mem::replace(&mut interface, code.interface).sizes;
        interface
            .sizes
            .iter_mut()
            .zip(earlier)
            .for_each(|((_, size), (_, other))| *size = other.max(*size));
    }
    units.sort_by_key(|(machine, _)| (machine.isa.vector_bytes(), machine.isa.extras().count()));
    let machines = Vec::from_iter(units.iter().map(|(machine, _)| *machine));
    let whole = variants::join(units, &interface)?;
    if format != Format::Ir {
        whole.use_init_arrays()?;
        whole.warn_of_frames_over(pipeline::stack::MAX_FRAME_BYTES);
    }
    let declared = whole.names();
    let (object, warnings) = whole.emit_with_warnings(format.output())?;
    objects.insert(0, object);
    let large_frames = warnings.iter().filter(|text| text.starts_with("stack frame size"));
    let mut warnings = Vec::from_iter(
        large_frames.map(|text| format!("the library may need more than 32 KiB of stack: {text}")),
    );
    let needs = format::Needs::of(&objects, format, &declared)?;
    if !needs.foreign.is_empty() {
        warnings
            .push(format!("the program that links this must define {}", needs.foreign.join(", ")));
    }
    Ok(Artifact {
        header: interface.header(&machines, needs.has_threads),
        bytes: format.package(objects, &needs, linker)?,
        warnings,
        summary: interface.summary,
    })
}
