//! The parts of MLIR that its C API lacks, which `extras.cpp` gives a C interface.
//!
//! As in `raw`, each call needs only handles that MLIR gave out, unless its block says more.

use std::ffi::c_void;

use melior::pass::PassManager;
use mlir_sys::*;

use super::raw::{self, Style, collect, context};
use super::{Attribute, AttributeLike, Module};
use crate::diagnostic::{Failed, Reporter};

unsafe extern "C" {
    fn hoptPrintDialects(context: MlirContext, write: MlirStringCallback, data: *mut c_void);
    fn hoptListPasses() -> bool;
    fn hoptPrintPasses(
        manager: MlirPassManager,
        write: MlirStringCallback,
        data: *mut c_void,
    ) -> usize;
    fn hoptEnableDumps(
        manager: MlirPassManager,
        is_module_scope: bool,
        only_on_change: bool,
        flags: MlirOpPrintingFlags,
        is_wanted: unsafe extern "C" fn(bool, MlirStringRef, *mut c_void) -> bool,
        show: MlirStringCallback,
        data: *mut c_void,
    );
    fn hoptResourceBytes(attribute: MlirAttribute) -> MlirStringRef;
}

/// The names of all that can be parsed, in order.
pub fn dialects() -> Vec<String> {
    let list = collect(|write, out| unsafe { hoptPrintDialects(context().to_raw(), write, out) });
    let mut names = Vec::from_iter(list.split(',').chain(["hop"]).map(String::from));
    names.sort();
    names.dedup();
    names
}

/// Has MLIR write its passes and their options to standard output. Says whether it could.
pub fn list_passes() -> bool {
    // Making the context registers them.
    context();
    unsafe { hoptListPasses() }
}

/// How many passes a manager has, and its pipeline with every option, a pass to a line.
pub fn describe(passes: &PassManager<'static>) -> (usize, String) {
    let mut count = 0;
    let text =
        collect(|write, out| count = unsafe { hoptPrintPasses(passes.to_raw(), write, out) });
    (count, text)
}

/// Some passes, by their flags.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub is_all: bool,
    pub names: Vec<String>,
}

impl Selection {
    pub fn has(&self, pass: &str) -> bool {
        self.is_all || self.names.iter().any(|name| name == pass)
    }
}

/// When and how the IR is shown while passes run.
#[derive(Clone, Debug, Default)]
pub struct Dumps {
    pub before: Selection,
    pub after: Selection,
    /// Whether a pass on a function shows the module around it.
    pub is_module_scope: bool,
    pub only_on_change: bool,
    pub style: Style,
}

/// Runs `passes`, with the dumps going to the module's reporter.
pub fn run_with_dumps(
    module: &mut Module,
    passes: PassManager<'static>,
    dumps: &Dumps,
) -> Result<(), Failed> {
    type Listener<'a> = (&'a Dumps, Reporter);
    unsafe extern "C" fn is_wanted(is_after: bool, pass: MlirStringRef, data: *mut c_void) -> bool {
        let (dumps, _) = unsafe { &*data.cast::<Listener<'_>>() };
        let pass = String::from_utf8_lossy(unsafe { raw::bytes(pass) });
        if is_after { dumps.after.has(&pass) } else { dumps.before.has(&pass) }
    }
    unsafe extern "C" fn show(text: MlirStringRef, data: *mut c_void) {
        let (_, reporter) = unsafe { &*data.cast::<Listener<'_>>() };
        reporter.show(&String::from_utf8_lossy(unsafe { raw::bytes(text) }));
    }
    let mut listener: Listener<'_> = (dumps, module.reporter.clone());
    // The manager calls back only while it runs, which it does here for the last time.
    unsafe {
        hoptEnableDumps(
            passes.to_raw(),
            dumps.is_module_scope,
            dumps.only_on_change,
            dumps.style.flags().to_raw(),
            is_wanted,
            Some(show),
            (&raw mut listener).cast(),
        )
    };
    module.run(&passes)
}

pub fn is_resource(attribute: Attribute) -> bool {
    unsafe { mlirAttributeIsADenseResourceElements(attribute.to_raw()) }
}

/// The bytes behind a `dense_resource<...>`, if its file had them. The context keeps them.
pub fn resource_bytes(attribute: Attribute) -> Option<&'static [u8]> {
    let blob = is_resource(attribute).then(|| unsafe { hoptResourceBytes(attribute.to_raw()) })?;
    (!blob.data.is_null()).then(|| unsafe { raw::bytes(blob) })
}
