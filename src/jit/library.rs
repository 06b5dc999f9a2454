//! What turns LLVM modules into one library: its symbols, its data, and the choice among variants.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use anyhow::{Context, Result, bail, ensure};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMLinkage, LLVMUnnamedAddr, LLVMVisibility, bit_writer, ir_reader, linker};

use super::glue::Writer;
use super::{Unit, memory_buffer, take_buffer, take_message};

unsafe fn rename(value: LLVMValueRef, name: &str) {
    unsafe { LLVMSetValueName2(value, name.as_ptr().cast(), name.len()) }
}

impl Unit {
    /// Hides every function and global that the module defines.
    pub fn internalize(&self) {
        let some = |value: LLVMValueRef| (!value.is_null()).then_some(value);
        unsafe {
            let functions = std::iter::successors(some(LLVMGetFirstFunction(self.module)), |at| {
                some(LLVMGetNextFunction(*at))
            });
            let globals = std::iter::successors(some(LLVMGetFirstGlobal(self.module)), |at| {
                some(LLVMGetNextGlobal(*at))
            });
            for value in functions.chain(globals) {
                let is_hidden = matches!(
                    LLVMGetLinkage(value),
                    LLVMLinkage::LLVMAppendingLinkage | LLVMLinkage::LLVMPrivateLinkage
                );
                if LLVMIsDeclaration(value) == 0 && !is_hidden {
                    LLVMSetVisibility(value, LLVMVisibility::LLVMDefaultVisibility);
                    LLVMSetLinkage(value, LLVMLinkage::LLVMInternalLinkage);
                }
            }
        }
    }

    fn function(&self, name: &str) -> Result<LLVMValueRef> {
        unsafe { Writer::new(self).defined(name) }
            .with_context(|| format!("the module defines no function '{name}'"))
    }

    /// Moves whatever the module defines under this name out of the way.
    fn vacate(&self, name: &str) -> Result<()> {
        let text = CString::new(name)?;
        unsafe {
            let holders = [LLVMGetNamedFunction, LLVMGetNamedGlobal]
                .map(|find| find(self.module, text.as_ptr()));
            for holder in holders.into_iter().filter(|holder| !holder.is_null()) {
                ensure!(
                    LLVMIsDeclaration(holder) == 0,
                    "'{name}' cannot be exported, since the code calls another routine of that name"
                );
                rename(holder, &format!("{name}.inner"));
            }
        }
        Ok(())
    }

    /// Makes `function` visible outside the module, as `symbol`.
    pub fn export(&self, function: &str, symbol: &str) -> Result<()> {
        let defined = self.function(function)?;
        self.vacate(symbol)?;
        unsafe {
            rename(defined, symbol);
            LLVMSetLinkage(defined, LLVMLinkage::LLVMExternalLinkage);
        }
        Ok(())
    }

    /// Keeps an exported function from being seen outside the library that it is linked into.
    pub fn hide(&self, symbol: &str) -> Result<()> {
        unsafe { LLVMSetVisibility(self.function(symbol)?, LLVMVisibility::LLVMHiddenVisibility) };
        Ok(())
    }

    /// Turns the constructors and destructors into the functions `hopt.start.N` and `hopt.finish.N`,
    /// so that only those of the chosen variant run.
    pub fn defer_constructors(&self, variant: usize) -> Result<()> {
        for (name, list) in [("start", c"llvm.global_ctors"), ("finish", c"llvm.global_dtors")] {
            let name = CString::new(format!("hopt.{name}.{variant}"))?;
            unsafe { Writer::new(self).call_listed(&name, list) };
        }
        Ok(())
    }

    pub fn bitcode(&self) -> Vec<u8> {
        unsafe { take_buffer(bit_writer::LLVMWriteBitcodeToMemoryBuffer(self.module)) }
    }

    /// Links in another module, given as bitcode or as text.
    pub fn absorb(&self, other: &[u8]) -> Result<()> {
        let (mut module, mut message) = (null_mut(), null_mut());
        unsafe {
            let buffer = memory_buffer(other);
            let status = ir_reader::LLVMParseIRInContext2(
                self.context,
                buffer,
                &raw mut module,
                &raw mut message,
            );
            LLVMDisposeMemoryBuffer(buffer);
            if status != 0 {
                bail!(take_message(message));
            }
            LLVMSetDataLayout(module, LLVMGetDataLayoutStr(self.module));
            ensure!(linker::LLVMLinkModules2(self.module, module) == 0, "cannot join the modules");
        }
        Ok(())
    }

    /// Gives a global that the module declares its bytes, aligned to a cache line.
    pub fn define_data(&self, name: &CStr, bytes: &[u8]) {
        unsafe {
            let declared = LLVMGetNamedGlobal(self.module, name.as_ptr());
            if declared.is_null() {
                return;
            }
            let data =
                LLVMConstStringInContext2(self.context, bytes.as_ptr().cast(), bytes.len(), 1);
            let defined = self.constant(data);
            LLVMSetAlignment(defined, hopt_passes::machine::CACHE_LINE as u32);
            LLVMReplaceAllUsesWith(declared, defined);
            LLVMDeleteGlobal(declared);
        }
    }

    unsafe fn constant(&self, value: LLVMValueRef) -> LLVMValueRef {
        unsafe {
            let global = LLVMAddGlobal(self.module, LLVMTypeOf(value), c"hopt.constant".as_ptr());
            LLVMSetInitializer(global, value);
            LLVMSetGlobalConstant(global, 1);
            LLVMSetLinkage(global, LLVMLinkage::LLVMInternalLinkage);
            LLVMSetUnnamedAddress(global, LLVMUnnamedAddr::LLVMGlobalUnnamedAddr);
            global
        }
    }

    /// Defines `name`, which passes each call on to `symbol.N`, for the N in the global `hopt.variant`.
    pub fn dispatch(&self, symbol: &str, name: &str, variants: usize) -> Result<()> {
        let targets = (0..variants).map(|number| self.function(&format!("{symbol}.{number}")));
        let mut targets: Vec<LLVMValueRef> = targets.collect::<Result<_>>()?;
        let (writer, none) = (Writer::new(self), c"".as_ptr());
        unsafe {
            let (builder, pointer) = (writer.builder, writer.pointer);
            let table =
                self.constant(LLVMConstArray2(pointer, targets.as_mut_ptr(), variants as u64));
            let ty = LLVMGlobalGetValueType(targets[0]);
            let function = writer.begin(&CString::new(name)?, ty);
            let chosen = LLVMGetNamedGlobal(self.module, c"hopt.variant".as_ptr());
            let mut index = [LLVMBuildLoad2(builder, writer.word, chosen, none)];
            let slot = LLVMBuildGEP2(builder, pointer, table, index.as_mut_ptr(), 1, none);
            let target = LLVMBuildLoad2(builder, pointer, slot, none);
            let result = writer.call(ty, target, &mut Writer::parameters(function));
            LLVMSetTailCall(result, 1);
            writer.finish(result);
        }
        Ok(())
    }
}
