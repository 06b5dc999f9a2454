//! LLVM's optimizer and code generator.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Once;

use anyhow::{Result, bail};
use hopt_passes::machine::Feature;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMDiagnosticSeverity};

use super::{Options, check, take_buffer, take_message};
use crate::mlir::{Module, features};

/// LLVM's attribute on a kernel that needs no more of its optimizer than tidying up.
pub const FINISHED: &str = "hopt-finished";

/// Takes descriptors apart, hands constants to callees, and moves address arithmetic out of loops.
const TIDYING: &str = "globaldce,function(sroa,early-cse,simplifycfg),ipsccp,deadargelim,\
    function(instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),early-cse,simplifycfg)";

#[derive(Clone, Copy)]
pub enum Output {
    Assembly,
    Object,
    /// LLVM IR, as text.
    Ir,
}

/// One of LLVM's code generators, and how hard it tries, from 0 to 3.
pub struct Backend<'a> {
    pub triple: &'a str,
    pub cpu: &'a str,
    pub features: &'a str,
    pub level: u8,
}

/// An LLVM module, and the machine that it is for.
pub struct Unit {
    pub(super) context: LLVMContextRef,
    pub(super) module: LLVMModuleRef,
    machine: LLVMTargetMachineRef,
    level: u8,
    /// Those of its CPU's that the code uses.
    pub features: Vec<Feature>,
}

// The bindings lack these.
unsafe extern "C" {
    fn LLVMInitializeSPIRVTargetInfo();
    fn LLVMInitializeSPIRVTarget();
    fn LLVMInitializeSPIRVTargetMC();
    fn LLVMInitializeSPIRVAsmPrinter();
}

pub(super) fn initialize_targets() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| unsafe {
        LLVMInitializeX86TargetInfo();
        LLVMInitializeX86Target();
        LLVMInitializeX86TargetMC();
        LLVMInitializeX86AsmPrinter();
        LLVMInitializeX86AsmParser();
        LLVMInitializeAArch64TargetInfo();
        LLVMInitializeAArch64Target();
        LLVMInitializeAArch64TargetMC();
        LLVMInitializeAArch64AsmPrinter();
        LLVMInitializeAArch64AsmParser();
        LLVMInitializeNVPTXTargetInfo();
        LLVMInitializeNVPTXTarget();
        LLVMInitializeNVPTXTargetMC();
        LLVMInitializeNVPTXAsmPrinter();
        LLVMInitializeSPIRVTargetInfo();
        LLVMInitializeSPIRVTarget();
        LLVMInitializeSPIRVTargetMC();
        LLVMInitializeSPIRVAsmPrinter();
    });
}

impl Unit {
    pub fn translate(source: &Module, options: &Options) -> Result<Unit> {
        let (isa, cpu, level) = (options.machine.isa, options.machine.name, options.level);
        let backend = Backend { triple: isa.triple(), cpu, features: isa.features(), level };
        let mut unit = Unit::translate_for(source, &backend)?;
        unit.features = features::used(source);
        Ok(unit)
    }

    pub fn translate_for(source: &Module, backend: &Backend<'_>) -> Result<Unit> {
        use LLVMCodeGenOptLevel::*;
        initialize_targets();
        let [triple, cpu, features] =
            [backend.triple, backend.cpu, backend.features].map(CString::new);
        let (triple, cpu, features, level) = (triple?, cpu?, features?, backend.level.min(3));
        let effort = [
            LLVMCodeGenLevelNone,
            LLVMCodeGenLevelLess,
            LLVMCodeGenLevelDefault,
            LLVMCodeGenLevelAggressive,
        ][level as usize];
        unsafe {
            let (mut target, mut message) = (null_mut(), null_mut());
            if LLVMGetTargetFromTriple(triple.as_ptr(), &raw mut target, &raw mut message) != 0 {
                bail!(take_message(message));
            }
            let (relocation, model) =
                (LLVMRelocMode::LLVMRelocPIC, LLVMCodeModel::LLVMCodeModelSmall);
            let machine = LLVMCreateTargetMachine(
                target,
                triple.as_ptr(),
                cpu.as_ptr(),
                features.as_ptr(),
                effort,
                relocation,
                model,
            );
            // Its comments name each loop, spill and shuffle.
            LLVMSetTargetMachineAsmVerbosity(machine, 1);
            let context = LLVMContextCreate();
            let mut unit =
                Unit { context, module: null_mut(), machine, level, features: Vec::new() };
            unit.module = source.translate(context.cast())?.cast();
            let layout = LLVMCreateTargetDataLayout(machine);
            LLVMSetModuleDataLayout(unit.module, layout);
            LLVMDisposeTargetData(layout);
            LLVMSetTarget(unit.module, triple.as_ptr());
            Ok(unit)
        }
    }

    /// A finished kernel gets a few passes, which take a quarter of the time and give the same speed.
    /// All else gets the whole pipeline.
    pub fn optimize(&self) -> Result<()> {
        let whole = format!("globaldce,default<O{}>", self.level);
        if self.level == 0 || self.finished_kernels().is_empty() {
            return self.run_passes(&whole);
        }
        self.run_passes(TIDYING)?;
        let skipping = unsafe { LLVMGetEnumAttributeKindForName(c"optnone".as_ptr(), 7) };
        for kernel in self.finished_kernels() {
            let skip = unsafe { LLVMCreateEnumAttribute(self.context, skipping, 0) };
            unsafe { LLVMAddAttributeAtIndex(kernel, LLVMAttributeFunctionIndex, skip) };
        }
        self.run_passes(&whole)?;
        for kernel in self.finished_kernels() {
            unsafe { LLVMRemoveEnumAttributeAtIndex(kernel, LLVMAttributeFunctionIndex, skipping) };
        }
        Ok(())
    }

    fn finished_kernels(&self) -> Vec<LLVMValueRef> {
        let present = |function: LLVMValueRef| (!function.is_null()).then_some(function);
        let first = present(unsafe { LLVMGetFirstFunction(self.module) });
        let all =
            std::iter::successors(first, |each| present(unsafe { LLVMGetNextFunction(*each) }));
        let (name, length) = (FINISHED.as_ptr().cast(), FINISHED.len() as u32);
        all.filter(|each| unsafe {
            !LLVMGetStringAttributeAtIndex(*each, LLVMAttributeFunctionIndex, name, length)
                .is_null()
        })
        .collect()
    }

    pub fn run_passes(&self, pipeline: &str) -> Result<()> {
        let passes = CString::new(pipeline)?;
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            LLVMPassBuilderOptionsSetLoopVectorization(options, (self.level >= 2).into());
            let outcome = check(LLVMRunPasses(self.module, passes.as_ptr(), self.machine, options));
            LLVMDisposePassBuilderOptions(options);
            outcome
        }
    }

    pub fn emit(&self, output: Output) -> Result<Vec<u8>> {
        Ok(self.emit_with_warnings(output)?.0)
    }

    pub fn emit_with_warnings(&self, output: Output) -> Result<(Vec<u8>, Vec<String>)> {
        type Heard = Vec<(LLVMDiagnosticSeverity, String)>;
        extern "C" fn keep(info: LLVMDiagnosticInfoRef, heard: *mut c_void) {
            unsafe {
                let text = take_message(LLVMGetDiagInfoDescription(info));
                let text = text.trim_start_matches("<unknown>:0:0: ").into();
                (*heard.cast::<Heard>()).push((LLVMGetDiagInfoSeverity(info), text));
            }
        }
        let kind = match output {
            Output::Assembly => LLVMCodeGenFileType::LLVMAssemblyFile,
            Output::Object => LLVMCodeGenFileType::LLVMObjectFile,
            Output::Ir => {
                let text = unsafe { take_message(LLVMPrintModuleToString(self.module)) };
                return Ok((text.into(), Vec::new()));
            }
        };
        let mut heard = Heard::new();
        let bytes = unsafe {
            let (mut message, mut buffer) = (null_mut(), null_mut());
            // Without a handler, LLVM would print, and end the process for an error.
            LLVMContextSetDiagnosticHandler(self.context, Some(keep), (&raw mut heard).cast());
            let status = LLVMTargetMachineEmitToMemoryBuffer(
                self.machine,
                self.module,
                kind,
                &raw mut message,
                &raw mut buffer,
            );
            LLVMContextSetDiagnosticHandler(self.context, None, null_mut());
            if status != 0 {
                bail!(take_message(message));
            }
            take_buffer(buffer)
        };
        let texts = |wanted| {
            heard.iter().filter(move |(severity, _)| *severity == wanted).map(|(_, it)| it.clone())
        };
        if let Some(error) = texts(LLVMDiagnosticSeverity::LLVMDSError).next() {
            bail!(error);
        }
        Ok((bytes, texts(LLVMDiagnosticSeverity::LLVMDSWarning).collect()))
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        // The context owns the module.
        unsafe {
            LLVMDisposeTargetMachine(self.machine);
            LLVMContextDispose(self.context);
        }
    }
}
