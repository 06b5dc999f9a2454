//! What turns LLVM modules into one library: its symbols, its data, and the choice among variants.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use anyhow::{Context, Result, bail, ensure};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMAtomicOrdering, LLVMAttributeFunctionIndex, LLVMLinkage, LLVMTailCallKind};
use llvm_sys::{LLVMUnnamedAddr, LLVMVisibility, bit_writer, ir_reader, linker};

use super::glue::Writer;
use super::{Unit, memory_buffer, take_buffer, take_message};

fn some(value: LLVMValueRef) -> Option<LLVMValueRef> {
    (!value.is_null()).then_some(value)
}

unsafe fn rename(value: LLVMValueRef, name: &str) {
    unsafe { LLVMSetValueName2(value, name.as_ptr().cast(), name.len()) }
}

impl Unit {
    /// Its functions and globals.
    fn symbols(&self) -> impl Iterator<Item = LLVMValueRef> {
        let globals =
            std::iter::successors(some(unsafe { LLVMGetFirstGlobal(self.module) }), |at| {
                some(unsafe { LLVMGetNextGlobal(*at) })
            });
        self.functions().chain(globals)
    }

    fn functions(&self) -> impl Iterator<Item = LLVMValueRef> {
        let first = some(unsafe { LLVMGetFirstFunction(self.module) });
        std::iter::successors(first, |at| some(unsafe { LLVMGetNextFunction(*at) }))
    }

    /// The names of its functions and globals. [`Unit::emit`] adds calls of routines of its own.
    pub fn names(&self) -> Vec<CString> {
        let name = |value| unsafe { CStr::from_ptr(LLVMGetValueName2(value, &mut 0)) }.to_owned();
        self.symbols().map(name).collect()
    }

    /// From here on, [`Unit::emit_with_warnings`] tells of each function that takes more stack than this.
    pub fn warn_of_frames_over(&self, bytes: i64) {
        let (key, value) = ("warn-stack-size", bytes.to_string());
        unsafe {
            let limit = LLVMCreateStringAttribute(
                self.context,
                key.as_ptr().cast(),
                key.len() as u32,
                value.as_ptr().cast(),
                value.len() as u32,
            );
            self.functions()
                .for_each(|each| LLVMAddAttributeAtIndex(each, LLVMAttributeFunctionIndex, limit));
        }
    }

    /// Hides every function and global that the module defines.
    pub fn internalize(&self) {
        unsafe {
            for value in self.symbols() {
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

    /// Lists the constructors and destructors where every linker looks. Through its C API, LLVM
    /// would use the old `.ctors`, which LLD does not run. No optimizer may follow this.
    pub fn use_init_arrays(&self) -> Result<()> {
        let writer = Writer::new(self);
        for (kind, list) in [("init", c"llvm.global_ctors"), ("fini", c"llvm.global_dtors")] {
            for (priority, routine) in unsafe { writer.take_listed(list) } {
                let section = CString::new(format!(".{kind}_array.{priority:05}"))?;
                unsafe {
                    let entry = LLVMAddGlobal(self.module, writer.pointer, c"".as_ptr());
                    LLVMSetInitializer(entry, routine);
                    LLVMSetLinkage(entry, LLVMLinkage::LLVMPrivateLinkage);
                    LLVMSetSection(entry, section.as_ptr());
                }
            }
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

    /// Defines `name`, which passes each call on to `symbol.N`, for the N that `runtime/choose.ll`
    /// finds. Where that finds none, it returns `status` or, without one, ends the program.
    pub fn dispatch(
        &self,
        symbol: &str,
        name: &str,
        variants: usize,
        status: Option<i32>,
    ) -> Result<()> {
        let targets = (0..variants).map(|number| self.function(&format!("{symbol}.{number}")));
        let targets: Vec<LLVMValueRef> = targets.collect::<Result<_>>()?;
        let (choose, refuse) = (self.function("hopt.choose")?, self.function("hopt.refuse")?);
        let (writer, none) = (Writer::new(self), c"".as_ptr());
        unsafe {
            let (builder, ty) = (writer.builder, LLVMGlobalGetValueType(targets[0]));
            // Like the chooser, these run on any CPU.
            let begin = |name: &str| -> Result<LLVMValueRef> {
                let function = writer.begin(&CString::new(name)?, ty);
                copy_attributes(choose, function);
                Ok(function)
            };
            let block = |function| LLVMAppendBasicBlockInContext(self.context, function, none);
            let call = |routine| writer.call(LLVMGlobalGetValueType(routine), routine, &mut []);
            // A jump leaves every argument where the caller put it.
            let jump = |from: LLVMValueRef, to: LLVMValueRef| {
                let result = writer.call(ty, to, &mut Writer::parameters(from));
                LLVMSetTailCallKind(result, LLVMTailCallKind::LLVMTailCallKindMustTail);
                writer.finish(result);
            };

            // This is a function of its own, so that the usual path needs no frame.
            let unchosen = begin(&format!("{name}.unchosen"))?;
            let (found, missing) = (block(unchosen), block(unchosen));
            LLVMBuildCondBr(builder, call(choose), found, missing);
            LLVMPositionBuilderAtEnd(builder, missing);
            if let Some(status) = status {
                LLVMBuildRet(builder, LLVMConstInt(LLVMGetReturnType(ty), status as u64, 1));
            } else {
                call(refuse);
                LLVMBuildUnreachable(builder);
            }

            let stub = begin(name)?;
            let chosen = LLVMGetNamedGlobal(self.module, c"hopt.variant".as_ptr());
            let variant = LLVMBuildLoad2(builder, writer.word, chosen, none);
            LLVMSetOrdering(variant, LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic);
            let (cases, otherwise) =
                (Vec::from_iter(targets.iter().map(|_| block(stub))), block(stub));
            let switch = LLVMBuildSwitch(builder, variant, otherwise, variants as u32);
            for (number, (case, target)) in (0..).zip(cases.into_iter().zip(targets)) {
                LLVMAddCase(switch, LLVMConstInt(writer.word, number, 0), case);
                LLVMPositionBuilderAtEnd(builder, case);
                jump(stub, target);
            }
            LLVMPositionBuilderAtEnd(builder, otherwise);
            jump(stub, unchosen);
            LLVMPositionBuilderAtEnd(builder, found);
            jump(unchosen, stub);
        }
        Ok(())
    }
}

unsafe fn copy_attributes(from: LLVMValueRef, to: LLVMValueRef) {
    unsafe {
        let count = LLVMGetAttributeCountAtIndex(from, LLVMAttributeFunctionIndex);
        let mut attributes = vec![null_mut(); count as usize];
        LLVMGetAttributesAtIndex(from, LLVMAttributeFunctionIndex, attributes.as_mut_ptr());
        for attribute in attributes {
            LLVMAddAttributeAtIndex(to, LLVMAttributeFunctionIndex, attribute);
        }
    }
}
