//! Machine code that is loaded into this process.
//!
//! MLIR's own execution engine is not used, because it takes the CPU from the host, and reports a
//! missing symbol by failing at the first call.

use anyhow::Result;

use crate::codegen::llvm::{Options, Output, Returned, Unit, glue, link};
use crate::codegen::target;
use crate::mlir::Module;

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
        target::check_runnable(&options.machine)?;
        let unit = Unit::translate(module, options)?;
        let (parameters, returned) = glue::add(&unit, entry, options.hooks.as_ref())?;
        unit.optimize()?;
        let image = link::Image::load(&[&unit.emit(Output::Object)?], options)?;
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
        target::check_runnable(&options.machine)?;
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
