//! Loads an object file into this process, and finds the symbols that it needs.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use llvm_sys::orc2::lljit::*;
use llvm_sys::orc2::*;
use object::{Object, ObjectSymbol};

use super::{Options, check, memory_buffer};
use crate::system::libraries::openmp;

unsafe extern "C" {
    fn hopt_runtime_lookup(name: *const c_char) -> *mut c_void;
}

/// Where code that calls none of the user's libraries or the runtime may still find a symbol.
const SYSTEM_LIBRARIES: [&str; 3] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1"];

/// Libraries stay loaded, since their threads and exit handlers may outlive a program.
fn open(path: &Path) -> Result<&'static Library> {
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
    Ok(Box::leak(Box::new(
        library.with_context(|| format!("cannot load the shared library '{}'", path.display()))?,
    )))
}

fn find(library: &Library, name: &CStr) -> Option<usize> {
    unsafe { library.get::<*mut c_void>(name.to_bytes_with_nul()) }
        .ok()
        .map(|symbol| symbol.into_raw() as usize)
}

fn resolve(name: &CStr, libraries: &[&Library]) -> Option<usize> {
    let built_in = || {
        Some(unsafe { hopt_runtime_lookup(name.as_ptr()) } as usize).filter(|address| *address != 0)
    };
    let system =
        || SYSTEM_LIBRARIES.iter().find_map(|library| find(open(Path::new(library)).ok()?, name));
    // GCC's OpenMP, which the process may have, defines only some of what a kernel calls.
    let is_split = name.to_bytes().starts_with(b"omp_")
        && find(&Library::this(), c"__kmpc_fork_call").is_none();
    libraries
        .iter()
        .find_map(|library| find(library, name))
        .or_else(built_in)
        .or_else(|| find(&Library::this(), name).filter(|_| !is_split))
        .or_else(system)
        .or_else(|| find(openmp()?, name))
}

/// The symbols that an object file needs from elsewhere, but for the weak ones.
pub fn undefined_symbols(object: &[u8]) -> Result<Vec<CString>> {
    let file = object::File::parse(object)?;
    let needed = file.symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
    let mut names: Vec<CString> =
        needed.map(|symbol| Ok(CString::new(symbol.name_bytes()?)?)).collect::<Result<_>>()?;
    names.retain(|name| !name.is_empty() && name.as_c_str() != c"_GLOBAL_OFFSET_TABLE_");
    Ok(names)
}

/// Whether libc, libm or the C compiler's own library defines the symbol.
pub fn is_in_c_library(name: &CStr) -> bool {
    let libraries = SYSTEM_LIBRARIES.iter().filter_map(|file| unsafe { Library::new(file) }.ok());
    libraries.into_iter().any(|library| find(&library, name).is_some())
}

#[derive(Debug, thiserror::Error)]
#[error("the symbol '{0}' is not defined")]
pub struct Undefined(String);

/// Linked code.
pub struct Image {
    jit: LLVMOrcLLJITRef,
    /// Whether it calls OpenMP.
    pub has_threads: bool,
}

impl Image {
    pub fn load(objects: &[&[u8]], options: &Options) -> Result<Image> {
        super::compile::initialize_targets();
        let libraries: Vec<&Library> =
            options.libraries.iter().map(|path| open(path)).collect::<Result<_>>()?;
        let mut imports = Vec::new();
        let needed: Vec<Vec<CString>> =
            objects.iter().map(|object| undefined_symbols(object)).collect::<Result<_>>()?;
        for name in needed.into_iter().flatten().collect::<std::collections::BTreeSet<_>>() {
            let given = options.data.iter().find(|(other, _)| other.as_bytes() == name.to_bytes());
            let address = given.map(|(_, address)| *address).or_else(|| resolve(&name, &libraries));
            let address = address.ok_or_else(|| Undefined(name.to_string_lossy().into()))?;
            imports.push((name, address as u64));
        }
        unsafe {
            let mut jit = null_mut();
            check(LLVMOrcCreateLLJIT(&raw mut jit, null_mut()))?;
            let has_threads =
                imports.iter().any(|(name, _)| name.as_c_str() == c"__kmpc_fork_call");
            let (image, dylib) = (Image { jit, has_threads }, LLVMOrcLLJITGetMainJITDylib(jit));
            let import = |(name, address): &(CString, u64)| {
                let flags = LLVMJITSymbolFlags {
                    GenericFlags: LLVMJITSymbolGenericFlags::LLVMJITSymbolGenericFlagsExported
                        as u8,
                    TargetFlags: 0,
                };
                LLVMOrcCSymbolMapPair {
                    Name: LLVMOrcLLJITMangleAndIntern(jit, name.as_ptr()),
                    Sym: LLVMJITEvaluatedSymbol { Address: *address, Flags: flags },
                }
            };
            let mut pairs: Vec<_> = imports.iter().map(import).collect();
            if !pairs.is_empty() {
                check(LLVMOrcJITDylibDefine(
                    dylib,
                    LLVMOrcAbsoluteSymbols(pairs.as_mut_ptr(), pairs.len()),
                ))?;
            }
            objects.iter().try_for_each(|object| {
                check(LLVMOrcLLJITAddObjectFile(jit, dylib, memory_buffer(object)))
            })?;
            Ok(image)
        }
    }

    pub fn address(&self, name: &CStr) -> Result<usize> {
        let mut address = 0;
        unsafe { check(LLVMOrcLLJITLookup(self.jit, &raw mut address, name.as_ptr())) }?;
        Ok(address as usize)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        _ = unsafe { check(LLVMOrcDisposeLLJIT(self.jit)) };
    }
}
