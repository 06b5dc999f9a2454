//! Compiles a module in the LLVM dialect to machine code, for this process or for a library.
//!
//! This module and those in it call LLVM's C API, with handles that LLVM has just returned or that
//! a wrapper here owns. MLIR's own execution engine is not used, because it takes the CPU from the
//! host, and reports a missing symbol by failing at the first call.

mod compile;
mod glue;
mod library;
mod link;
pub mod process;

use std::ffi::{CStr, c_char};
use std::path::PathBuf;

use anyhow::Result;
use hopt_passes::machine::Machine;
use llvm_sys::prelude::LLVMMemoryBufferRef;

use crate::mlir::Module;

pub use compile::{Backend, Output, Unit};
pub use glue::{Hooks, Returned};
pub use link::{is_in_c_library, undefined_symbols};

#[derive(Clone, Debug)]
pub struct Options {
    pub machine: Machine,
    /// From 0 to 3.
    pub level: u8,
    /// Searched for symbols before the built-in runtime and libc.
    pub libraries: Vec<PathBuf>,
    /// Names that stand for data in this process, and its addresses.
    pub data: Vec<(String, usize)>,
    pub hooks: Option<Hooks>,
}

impl Options {
    pub fn new(machine: Machine) -> Options {
        Options { machine, level: 3, libraries: Vec::new(), data: Vec::new(), hooks: None }
    }
}

/// Copies a message of LLVM's, and frees it.
unsafe fn take_message(message: *mut c_char) -> String {
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    unsafe { llvm_sys::core::LLVMDisposeMessage(message) };
    text
}

/// Copies a buffer of LLVM's, and frees it.
unsafe fn take_buffer(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    use llvm_sys::core::{LLVMDisposeMemoryBuffer, LLVMGetBufferSize, LLVMGetBufferStart};
    unsafe {
        let (start, size) = (LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
        let bytes = std::slice::from_raw_parts(start.cast(), size).to_vec();
        LLVMDisposeMemoryBuffer(buffer);
        bytes
    }
}

unsafe fn memory_buffer(bytes: &[u8]) -> LLVMMemoryBufferRef {
    use llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy as copy;
    unsafe { copy(bytes.as_ptr().cast(), bytes.len(), c"program".as_ptr()) }
}

pub fn llvm_version() -> String {
    let [mut major, mut minor, mut patch] = [0; 3];
    unsafe { llvm_sys::core::LLVMGetVersion(&raw mut major, &raw mut minor, &raw mut patch) };
    format!("{major}.{minor}.{patch}")
}

unsafe fn check(error: llvm_sys::error::LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    unsafe {
        let message = llvm_sys::error::LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        llvm_sys::error::LLVMDisposeErrorMessage(message);
        Err(anyhow::anyhow!(text))
    }
}

pub fn host_cpu_name() -> String {
    unsafe { take_message(llvm_sys::target_machine::LLVMGetHostCPUName()) }
}

/// The assembly of every function in `module`.
pub fn assembly(module: &Module, options: &Options) -> Result<String> {
    let unit = Unit::translate(module, options)?;
    unit.optimize()?;
    Ok(String::from_utf8_lossy(&unit.emit(compile::Output::Assembly)?).into_owned())
}

type Entry = unsafe extern "C" fn(arguments: *const u64, result: *mut u64);

/// Machine code for one entry function, and all that it calls.
pub struct Program {
    entry: Entry,
    start: unsafe extern "C" fn(),
    finish: unsafe extern "C" fn(),
    /// How many words [`Program::call`] takes.
    pub parameters: usize,
    pub returned: Returned,
    _image: link::Image,
}

// The code is immutable, kernels are reentrant, and LLVM's JIT may be freed on any thread.
unsafe impl Sync for Program {}
unsafe impl Send for Program {}

impl Program {
    /// The host must be able to run code for `options.machine`.
    pub fn compile(module: &Module, entry: &str, options: &Options) -> Result<Program> {
        crate::target::check_runnable(&options.machine)?;
        let unit = Unit::translate(module, options)?;
        let (parameters, returned) = glue::add(&unit, entry, options.hooks.as_ref())?;
        unit.optimize()?;
        let image = link::Image::load(&[&unit.emit(compile::Output::Object)?], options)?;
        // `glue` has defined these symbols with these types.
        unsafe {
            let routine = |name| {
                image
                    .address(name)
                    .map(|address| std::mem::transmute::<usize, unsafe extern "C" fn()>(address))
            };
            let entry = std::mem::transmute::<usize, Entry>(image.address(glue::ENTRY)?);
            let (start, finish) = (routine(glue::START)?, routine(glue::FINISH)?);
            start();
            Ok(Program { entry, start, finish, parameters, returned, _image: image })
        }
    }

    /// Runs the destructors and the constructors again, as if it were loaded anew.
    pub fn reload(&self) {
        unsafe {
            (self.finish)();
            (self.start)();
        }
    }

    /// Calls the entry with one word for each of its parameters in LLVM. Returns the bits of a
    /// scalar result.
    ///
    /// # Safety
    ///
    /// The words must describe memory that the program may use as it does.
    #[inline]
    pub unsafe fn call(&self, arguments: &[u64]) -> u64 {
        assert_eq!(arguments.len(), self.parameters);
        let mut result = 0;
        unsafe { (self.entry)(arguments.as_ptr(), &raw mut result) };
        result
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        unsafe { (self.finish)() }
    }
}

/// Functions of object files, each of which takes an array of pointers.
pub struct Routines {
    entries: Vec<unsafe extern "C" fn(*const *mut u8)>,
    _image: link::Image,
}

// As for `Program`.
unsafe impl Sync for Routines {}
unsafe impl Send for Routines {}

impl Routines {
    /// Each object defines its symbol as such a function.
    pub fn load(objects: &[(&str, &[u8])], options: &Options) -> Result<Routines> {
        crate::target::check_runnable(&options.machine)?;
        let image = link::Image::load(
            &objects.iter().map(|(_, object)| *object).collect::<Vec<_>>(),
            options,
        )?;
        let entry = |(symbol, _): &(&str, &[u8])| {
            let address = image.address(&std::ffi::CString::new(*symbol)?)?;
            Ok(unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn(*const *mut u8)>(address)
            })
        };
        Ok(Routines { entries: objects.iter().map(entry).collect::<Result<_>>()?, _image: image })
    }

    /// Something that no other live code has.
    pub fn identity(&self) -> usize {
        self.entries.as_ptr() as usize
    }

    /// # Safety
    ///
    /// The pointers must be to the buffers that the routine was compiled for.
    #[inline]
    pub unsafe fn call(&self, routine: usize, pointers: &[*mut u8]) {
        unsafe { self.entries[routine](pointers.as_ptr()) }
    }
}
