//! Machine code that is loaded into this process.
//!
//! MLIR's own execution engine is not used, because it takes the CPU from the host, and reports a
//! missing symbol by failing at the first call.

use std::ffi::CString;

use anyhow::Result;

use crate::codegen::llvm::glue::{self, Entry};
use crate::codegen::llvm::{Code, Options, Output, Unit, link};
use crate::codegen::target;
use crate::mlir::{Module, features};
use crate::system::process;

type End = unsafe extern "C" fn();

/// `hopt_failure` of `runtime/guard.c`.
#[repr(C)]
struct Failure {
    message: *const u8,
    length: usize,
}

unsafe extern "C" {
    fn hopt_call_guarded(code: Code, words: *const u64, failure: *mut Failure) -> u64;
}

/// Some entry points, and all that they call.
pub struct Program {
    entries: Vec<Code>,
    /// How each is called, if it was compiled here.
    pub described: Vec<Entry>,
    /// What runs its constructors, and its destructors.
    ends: Option<[End; 2]>,
    image: link::Image,
}

// The code is immutable, kernels are reentrant, and LLVM's JIT may be freed on any thread.
unsafe impl Sync for Program {}
unsafe impl Send for Program {}

impl Program {
    /// Its entry points are these functions of a lowered module.
    pub fn compile(module: &Module, functions: &[&str], options: &Options) -> Result<Program> {
        target::check_features(&options.machine, &features::used(module))?;
        let unit = Unit::translate(module, options)?;
        let symbols = Vec::from_iter((0..functions.len()).map(|at| format!("hopt.entry.{at}")));
        let symbols = Vec::from_iter(symbols.iter().map(String::as_str));
        let described = glue::add_entries(&unit, functions, &symbols, options.hooks.as_ref())?;
        glue::add_ends(&unit);
        unit.optimize()?;
        let mut program = Program::load(&[&unit.emit(Output::Object)?], &symbols, options)?;
        let [start, finish] = [glue::START, glue::FINISH].map(|it| program.image.address(it));
        // `glue` has defined them with this type.
        let ends = [start?, finish?].map(|it| unsafe { std::mem::transmute::<usize, End>(it) });
        unsafe { ends[0]() };
        (program.described, program.ends) = (described, Some(ends));
        Ok(program)
    }

    /// Links object files that have no constructors, and in which [`glue`] has defined `symbols`.
    pub fn load(objects: &[&[u8]], symbols: &[&str], options: &Options) -> Result<Program> {
        target::check_runnable(&options.machine)?;
        let image = link::Image::load(objects, options)?;
        let entry = |symbol: &&str| {
            let address = image.address(&CString::new(*symbol)?)?;
            Ok(unsafe { std::mem::transmute::<usize, Code>(address) })
        };
        let entries = symbols.iter().map(entry).collect::<Result<_>>()?;
        Ok(Program { entries, described: Vec::new(), ends: None, image })
    }

    /// The most that a call uses, if it was compiled for `planned` threads.
    pub fn threads(&self, planned: i64) -> usize {
        if self.image.has_threads { process::cores().min(planned as usize) } else { 1 }
    }

    pub fn address(&self, entry: usize) -> usize {
        self.entries[entry] as usize
    }

    /// Runs the destructors and the constructors again, as if it were loaded anew.
    pub fn reload(&self) {
        self.ends.iter().flatten().rev().for_each(|end| unsafe { end() });
    }

    /// Returns the bits of the entry's result, if that is a number.
    ///
    /// # Safety
    ///
    /// There must be a word for each of its parameters in LLVM, and those must describe memory that
    /// it may use as it does.
    #[inline]
    pub unsafe fn call(&self, entry: usize, words: &[u64]) -> u64 {
        unsafe { self.entries[entry](words.as_ptr()) }
    }

    /// The same for a module whose failures are guarded. A check that fails gives its message.
    ///
    /// # Safety
    ///
    /// As for [`Program::call`].
    pub unsafe fn call_guarded(&self, entry: usize, words: &[u64]) -> Result<u64, String> {
        let mut failure = Failure { message: std::ptr::null(), length: 0 };
        let bits =
            unsafe { hopt_call_guarded(self.entries[entry], words.as_ptr(), &raw mut failure) };
        if failure.message.is_null() {
            return Ok(bits);
        }
        // The message is a constant of the program.
        let message = unsafe { std::slice::from_raw_parts(failure.message, failure.length) };
        Err(String::from_utf8_lossy(message).trim_end().trim_start_matches("error: ").into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.ends.inspect(|[_, finish]| unsafe { finish() });
    }
}
