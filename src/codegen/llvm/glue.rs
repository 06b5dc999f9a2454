//! The functions that are added to a module so that Rust can call it and watch its kernels.

use std::ffi::{CStr, CString};

use anyhow::{Context, Result};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMLinkage, LLVMTypeKind};

use super::compile::Unit;

pub const START: &CStr = c"hopt.start";
pub const FINISH: &CStr = c"hopt.finish";

/// What the entry returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returned {
    /// Nothing, or nothing that is printed.
    Void,
    I32,
    I64,
    F32,
    F64,
}

/// Takes a word for each parameter, and returns the bits of a number.
pub type Code = unsafe extern "C" fn(words: *const u64) -> u64;

/// A kernel whose calls are watched.
#[derive(Clone, Debug)]
pub struct Hooked {
    pub name: String,
    /// The least number of parameters that it has.
    pub parameters: usize,
    /// A word to pass to `enter`.
    pub tag: usize,
    /// A function that does the same work, which `enter` may call.
    pub original: Option<String>,
}

/// Functions to call around each call of some kernels.
#[derive(Clone, Debug)]
pub struct Hooks {
    pub kernels: Vec<Hooked>,
    /// Gets the tag, a word for each argument, and the original. What it returns goes to `leave`.
    pub enter: unsafe extern "C" fn(usize, *const u64, Option<Code>) -> usize,
    pub leave: unsafe extern "C" fn(usize),
}

/// Adds functions to a module.
pub(super) struct Writer<'a> {
    unit: &'a Unit,
    pub builder: LLVMBuilderRef,
    pub word: LLVMTypeRef,
    pub pointer: LLVMTypeRef,
    pub void: LLVMTypeRef,
}

/// How a function is called through its glue.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// How many words it takes.
    pub parameters: usize,
    pub returned: Returned,
}

/// Defines a symbol for each function, which takes a pointer to a word for each of its parameters,
/// and returns the bits of its result. Those are left as the module's only public functions.
pub fn add_entries(
    unit: &Unit,
    functions: &[&str],
    symbols: &[&str],
    hooks: Option<&Hooks>,
) -> Result<Vec<Entry>> {
    unsafe {
        let writer = Writer::new(unit);
        unit.internalize();
        let find = |name: &&str| {
            writer.defined(name).with_context(|| format!("the module defines no function '{name}'"))
        };
        let targets: Vec<LLVMValueRef> = functions.iter().map(find).collect::<Result<_>>()?;
        let entry = |(target, symbol): (LLVMValueRef, &&str)| {
            let (_, returned) = writer.trampoline(&CString::new(*symbol)?, target);
            Ok(Entry { parameters: LLVMCountParams(target) as usize, returned })
        };
        let entries = targets.into_iter().zip(symbols).map(entry).collect();
        for hooked in hooks.iter().flat_map(|hooks| &hooks.kernels) {
            if let Some((kernel, hooks)) = writer
                .defined(&hooked.name)
                .filter(|kernel| LLVMCountParams(*kernel) as usize >= hooked.parameters)
                .zip(hooks)
            {
                writer.watch(kernel, hooked, hooks);
            }
        }
        entries
    }
}

/// Defines [`START`] and [`FINISH`], which run the constructors and the destructors.
pub fn add_ends(unit: &Unit) {
    let writer = Writer::new(unit);
    unsafe {
        writer.call_listed(START, c"llvm.global_ctors");
        writer.call_listed(FINISH, c"llvm.global_dtors");
    }
}

impl Writer<'_> {
    pub fn new(unit: &Unit) -> Writer<'_> {
        let context = unit.context;
        unsafe {
            Writer {
                unit,
                builder: LLVMCreateBuilderInContext(context),
                word: LLVMInt64TypeInContext(context),
                pointer: LLVMPointerTypeInContext(context, 0),
                void: LLVMVoidTypeInContext(context),
            }
        }
    }

    pub unsafe fn finish(&self, result: LLVMValueRef) {
        unsafe {
            if LLVMTypeOf(result) == self.void {
                LLVMBuildRetVoid(self.builder)
            } else {
                LLVMBuildRet(self.builder, result)
            };
        }
    }

    pub unsafe fn defined(&self, name: &str) -> Option<LLVMValueRef> {
        let function =
            unsafe { LLVMGetNamedFunction(self.unit.module, CString::new(name).ok()?.as_ptr()) };
        (!function.is_null() && unsafe { LLVMIsDeclaration(function) } == 0).then_some(function)
    }

    unsafe fn function_type(
        &self,
        result: LLVMTypeRef,
        parameters: &mut [LLVMTypeRef],
    ) -> LLVMTypeRef {
        unsafe { LLVMFunctionType(result, parameters.as_mut_ptr(), parameters.len() as u32, 0) }
    }

    /// Adds a function, and starts on its body.
    pub unsafe fn begin(&self, name: &CStr, ty: LLVMTypeRef) -> LLVMValueRef {
        unsafe {
            let function = LLVMAddFunction(self.unit.module, name.as_ptr(), ty);
            LLVMPositionBuilderAtEnd(
                self.builder,
                LLVMAppendBasicBlockInContext(self.unit.context, function, c"".as_ptr()),
            );
            function
        }
    }

    pub unsafe fn call(
        &self,
        ty: LLVMTypeRef,
        callee: LLVMValueRef,
        arguments: &mut [LLVMValueRef],
    ) -> LLVMValueRef {
        unsafe {
            LLVMBuildCall2(
                self.builder,
                ty,
                callee,
                arguments.as_mut_ptr(),
                arguments.len() as u32,
                c"".as_ptr(),
            )
        }
    }

    unsafe fn number(&self, value: usize) -> LLVMValueRef {
        unsafe { LLVMConstInt(self.word, value as u64, 0) }
    }

    unsafe fn slot(&self, words: LLVMValueRef, at: usize) -> LLVMValueRef {
        unsafe {
            LLVMBuildGEP2(
                self.builder,
                self.word,
                words,
                [self.number(at)].as_mut_ptr(),
                1,
                c"".as_ptr(),
            )
        }
    }

    pub unsafe fn parameters(function: LLVMValueRef) -> Vec<LLVMValueRef> {
        unsafe { (0..LLVMCountParams(function)).map(|at| LLVMGetParam(function, at)).collect() }
    }

    unsafe fn trampoline(&self, symbol: &CStr, target: LLVMValueRef) -> (LLVMValueRef, Returned) {
        unsafe {
            let entry = self.begin(symbol, self.function_type(self.word, &mut [self.pointer]));
            // The target may be inlined here, and this may be joined with code for another CPU.
            for key in ["target-cpu", "target-features", "denormal-fp-math", "probe-stack"] {
                let (index, name) = (LLVMAttributeFunctionIndex, key.as_ptr().cast());
                let attribute =
                    LLVMGetStringAttributeAtIndex(target, index, name, key.len() as u32);
                (!attribute.is_null()).then(|| LLVMAddAttributeAtIndex(entry, index, attribute));
            }
            let load = |(at, parameter)| {
                LLVMBuildLoad2(
                    self.builder,
                    LLVMTypeOf(parameter),
                    self.slot(LLVMGetParam(entry, 0), at),
                    c"".as_ptr(),
                )
            };
            let mut arguments: Vec<_> =
                Self::parameters(target).into_iter().enumerate().map(load).collect();
            let result = self.call(LLVMGlobalGetValueType(target), target, &mut arguments);
            let returned = match LLVMGetTypeKind(LLVMTypeOf(result)) {
                LLVMTypeKind::LLVMFloatTypeKind => Returned::F32,
                LLVMTypeKind::LLVMDoubleTypeKind => Returned::F64,
                LLVMTypeKind::LLVMIntegerTypeKind
                    if LLVMGetIntTypeWidth(LLVMTypeOf(result)) == 32 =>
                {
                    Returned::I32
                }
                _ if LLVMTypeOf(result) == self.word => Returned::I64,
                _ => Returned::Void,
            };
            let (builder, none) = (self.builder, c"".as_ptr());
            let is_integer =
                LLVMGetTypeKind(LLVMTypeOf(result)) == LLVMTypeKind::LLVMIntegerTypeKind;
            let bits = match returned {
                Returned::Void if is_integer => {
                    LLVMBuildIntCast2(builder, result, self.word, 0, none)
                }
                Returned::Void => self.number(0),
                Returned::I64 | Returned::F64 => LLVMBuildBitCast(builder, result, self.word, none),
                Returned::I32 | Returned::F32 => {
                    let half = LLVMInt32TypeInContext(self.unit.context);
                    LLVMBuildZExt(
                        builder,
                        LLVMBuildBitCast(builder, result, half, none),
                        self.word,
                        none,
                    )
                }
            };
            LLVMBuildRet(builder, bits);
            (entry, returned)
        }
    }

    /// Makes every caller of `kernel` go through the hooks.
    unsafe fn watch(&self, kernel: LLVMValueRef, hooked: &Hooked, hooks: &Hooks) {
        unsafe {
            let ty = LLVMGlobalGetValueType(kernel);
            let original = hooked.original.as_deref().and_then(|name| self.defined(name));
            let original = match original.filter(|it| LLVMGlobalGetValueType(*it) == ty) {
                Some(original) => self.trampoline(c"hopt.original", original).0,
                None => LLVMConstNull(self.pointer),
            };
            let watched = self.begin(c"hopt.watched", ty);
            LLVMSetLinkage(watched, LLVMLinkage::LLVMInternalLinkage);
            LLVMReplaceAllUsesWith(kernel, watched);
            let mut arguments = Self::parameters(watched);
            let words = LLVMBuildArrayAlloca(
                self.builder,
                self.word,
                self.number(arguments.len()),
                c"".as_ptr(),
            );
            for (at, argument) in arguments.iter().enumerate() {
                LLVMBuildStore(self.builder, self.number(0), self.slot(words, at));
                LLVMBuildStore(self.builder, *argument, self.slot(words, at));
            }
            let address = |hook: usize| LLVMConstIntToPtr(self.number(hook), self.pointer);
            let enter = self.function_type(self.word, &mut [self.word, self.pointer, self.pointer]);
            let mut given = [self.number(hooked.tag), words, original];
            let token = self.call(enter, address(hooks.enter as usize), &mut given);
            let result = self.call(ty, kernel, &mut arguments);
            self.call(
                self.function_type(self.void, &mut [self.word]),
                address(hooks.leave as usize),
                &mut [token],
            );
            self.finish(result);
        }
    }

    /// Removes a list of constructors or destructors, and returns them in the order of their priorities.
    pub unsafe fn take_listed(&self, list: &CStr) -> Vec<(u64, LLVMValueRef)> {
        unsafe {
            let global = LLVMGetNamedGlobal(self.unit.module, list.as_ptr());
            if global.is_null() {
                return Vec::new();
            }
            let entries = LLVMGetInitializer(global);
            let read = |at| {
                let entry = LLVMGetOperand(entries, at as u32);
                (LLVMConstIntGetZExtValue(LLVMGetOperand(entry, 0)), LLVMGetOperand(entry, 1))
            };
            let mut routines = Vec::from_iter((0..LLVMGetNumOperands(entries)).map(read));
            routines.sort_by_key(|(priority, _)| *priority);
            LLVMDeleteGlobal(global);
            routines
        }
    }

    /// Defines a function that calls the constructors or destructors in `list`, and removes the list.
    pub unsafe fn call_listed(&self, name: &CStr, list: &CStr) {
        unsafe {
            let ty = self.function_type(self.void, &mut []);
            self.begin(name, ty);
            let mut routines = self.take_listed(list);
            if list == c"llvm.global_dtors" {
                routines.reverse();
            }
            // Inlined here, a routine would lose the features of its own CPU.
            let kind = LLVMGetEnumAttributeKindForName(c"noinline".as_ptr(), 8);
            let apart = LLVMCreateEnumAttribute(self.unit.context, kind, 0);
            for (_, routine) in routines {
                let call = self.call(ty, routine, &mut []);
                LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, apart);
            }
            LLVMBuildRetVoid(self.builder);
        }
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        unsafe { LLVMDisposeBuilder(self.builder) }
    }
}
