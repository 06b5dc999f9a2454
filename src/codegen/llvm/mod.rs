//! Compiles a module in the LLVM dialect to machine code, for this process or for a library.
//!
//! This module and those in it call LLVM's C API, with handles that LLVM has just returned or that
//! a wrapper here owns.

mod compile;
pub mod glue;
mod library;
pub mod link;

use std::ffi::{CStr, c_char};
use std::path::PathBuf;

use anyhow::Result;
use hopt_passes::machine::Machine;
use llvm_sys::prelude::LLVMMemoryBufferRef;

use crate::mlir::Module;

pub use compile::{Backend, FINISHED, Output, Unit};
pub use glue::{Code, Hooked, Hooks, Returned};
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
