//! `hopt build`: turns modules into a file that needs nothing of hopt's beside it.

pub mod blas;
pub mod exports;
pub mod expression;
mod format;
pub mod interface;
pub mod product;
mod unit;
mod variants;

use anyhow::{Result, ensure};
use hopt_passes::machine::Machine;

use crate::codegen;
use crate::codegen::llvm::{self, Unit};
use crate::codegen::pipeline::{self, Own, Step};
use crate::mlir::Module;
use crate::mlir::source::Source;
use interface::Interface;

pub use format::{Format, Linker};
pub use unit::unit;

/// The code for one CPU, before LLVM has optimized it.
pub struct Code {
    pub unit: Unit,
    pub interface: Interface,
    /// Object files that it calls into.
    pub objects: Vec<Vec<u8>>,
}

impl Code {
    pub fn lowering(
        mut module: Module,
        interface: Interface,
        options: &codegen::Options,
    ) -> Result<Code> {
        pipeline::run(&mut module, &Step::Own(Own::Lower), options)?;
        let unit = Unit::translate(&module, &llvm::Options::new(options.machine(&module)?))?;
        Ok(Code { unit, interface, objects: Vec::new() })
    }

    /// Applies `-hopt-all` to a module, and exports its public functions.
    pub fn of_source(source: &Source, options: &codegen::Options) -> Result<Code> {
        let mut module = source.parse(&options.reporter)?;
        let public = exports::survey(&module, source);
        pipeline::bufferize(&mut module)?;
        pipeline::run(&mut module, &Step::Own(Own::Operators), options)?;
        pipeline::run(&mut module, &Step::Own(Own::All), options)?;
        let interface = exports::add(&module, &public)?;
        ensure!(
            !interface.functions.is_empty(),
            "'{}' has no public function that can be exported",
            source.name
        );
        Code::lowering(module, interface, options)
    }
}

pub struct Artifact {
    pub bytes: Vec<u8>,
    pub header: String,
    /// What its user must know, such as the symbols that it needs and that libc does not have.
    pub warnings: Vec<String>,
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
        units.push((*machine, code.unit));
        objects.extend(code.objects);
        let earlier = std::mem::replace(&mut interface, code.interface).sizes;
        interface
            .sizes
            .iter_mut()
            .zip(earlier)
            .for_each(|((_, size), (_, other))| *size = other.max(*size));
    }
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
    })
}
