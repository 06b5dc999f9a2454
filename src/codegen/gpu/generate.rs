//! From a program's launches to PTX or SPIR-V, through MLIR's gpu dialect and LLVM.

use anyhow::{Result, bail};
use hopt_passes::gpu::{Gpu, Launch, Platform, Program, WARP};
use hopt_passes::ir::{MatrixUnit, Scalar};
use serde::{Deserialize, Serialize};

use crate::codegen::expression;
use crate::codegen::llvm::{Backend, Output, Unit};
use crate::codegen::pipeline::{self, math, narrow_floats};
use crate::diagnostic::Failed;
use crate::mlir::loops::{self, GpuModule};
use crate::mlir::{Builder, Module, Op, OpExt, ValueLike, attribute, ops, raw, types};
use crate::system::process;

/// The first version of PTX that has all the instructions of the table's GPUs; CUDA 12.0 reads it.
const PTX_VERSION: &str = "+ptx80";

/// One kernel, and how it is launched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub symbol: String,
    /// The tensor that it writes.
    pub result: String,
    pub blocks: i64,
    pub threads: i64,
    pub shared_bytes: i64,
    /// The bytes of each buffer in that.
    pub shared_buffers: Vec<i64>,
    /// Each by its position among the routine's operands.
    pub arguments: Vec<usize>,
}

/// The code for one tensor expression. Its operands are the inputs, the outputs, and then scratch
/// buffers.
#[derive(Clone, Debug)]
pub struct Routine {
    /// PTX or SPIR-V.
    pub code: Vec<u8>,
    pub entries: Vec<Entry>,
    /// The bytes of each scratch buffer.
    pub scratch: Vec<i64>,
}

/// Lowers the affine loops, and tells LLVM to unroll those that the schedule does and no other.
fn lower_loops(module: &mut Module) -> Result<(), Failed> {
    let factors =
        Vec::from_iter(module.root().find_all("affine.for").into_iter().map(loops::unroll_factor));
    pipeline::upstream(module, "gpu.module(lower-affine)")?;
    for (each, factor) in module.root().find_all("scf.for").into_iter().zip(factors) {
        let hint = factor.map_or("disable = true".into(), |count| format!("count = {count} : i32"));
        let hints =
            format!("#llvm.loop_annotation<vectorize = <disable = true>, unroll = <{hint}>>");
        raw::set(each, "loop_annotation", attribute::parse(&hints));
    }
    pipeline::upstream(module, "gpu.module(convert-scf-to-cf, convert-math-to-llvm)")
}

/// The lowering to NVVM refuses these ops, since it expects NVIDIA's library to stand in for them.
/// Each is an instruction of the GPU's.
fn call_intrinsics(module: &Module) {
    for name in ["sqrt", "fabs", "floor", "ceil", "roundeven", "copysign"] {
        for op in module.root().find_all(&format!("llvm.intr.{name}")) {
            let (result, name) = (op.outputs()[0], format!("llvm.{name}"));
            let called = Builder::before(op).intrinsic(&name, &op.inputs(), &[result.r#type()]);
            raw::replace_uses(result, called[0]);
            raw::erase(op);
        }
    }
}

fn lower_for_cuda(module: &mut Module, program: &Program, index_bits: u32) -> Result<(), Failed> {
    lower_loops(module)?;
    call_intrinsics(module);
    let options = format!("index-bitwidth={index_bits} use-bare-ptr-memref-call-conv=1");
    let passes =
        format!("gpu.module(convert-gpu-to-nvvm{{{options}}}, reconcile-unrealized-casts)");
    pipeline::upstream(module, &passes)?;
    for (function, launch) in kernels(module).into_iter().zip(&program.launches) {
        for (at, tensor) in launch.arguments.iter().enumerate() {
            // LLVM widens a load to all that is aligned, which must not pass the array's end.
            let alignment =
                loops::ALIGNMENT.min(1 << program.dag[*tensor].bytes().trailing_zeros());
            raw::set_argument(function, at, "llvm.noalias", attribute::unit());
            raw::set_argument(function, at, "llvm.align", attribute::integer(alignment));
        }
        if let Some(blocks) = launch.resident_blocks {
            raw::set(
                function,
                "nvvm.minctasm",
                attribute::typed_integer(types::integer(32), blocks),
            );
        }
    }
    Ok(())
}

fn lower_for_opencl(module: &mut Module) -> Result<(), Failed> {
    // SPIR-V's back end would take a maximum that drops NaN, unless that is expanded here.
    pipeline::upstream(module, "gpu.module(arith-expand, lower-affine, convert-scf-to-cf)")?;
    let size = attribute::typed_integer(types::integer(32), WARP);
    for function in module.root().find_all("gpu.func") {
        if !function.find_all("gpu.shuffle").is_empty() {
            raw::set(function, "intel_reqd_sub_group_size", size);
        }
    }
    // Memrefs go first, or the last but one would move each thread's own to global memory.
    let passes = "convert-to-llvm, gpu.module(convert-gpu-to-llvm-spv{use-64bit-index=true}), \
        reconcile-unrealized-casts";
    pipeline::upstream(module, passes)?;
    for function in kernels(module) {
        // Few devices have the extension for `half`, and none has one for `bf16`.
        narrow_floats::remove_type(function, Scalar::F16);
        narrow_floats::remove_type(function, Scalar::BF16);
    }
    Ok(())
}

fn kernels(module: &Module) -> Vec<Op> {
    module.root().find_all("llvm.func").into_iter().filter(|it| it.entry(0).is_some()).collect()
}

/// The kernels' symbols start with `name`, which must be an identifier.
pub fn compile(program: &Program, gpu: &Gpu, name: &str) -> Result<Routine> {
    let GpuModule { mut module, symbols, index_bits } = loops::gpu_module(program, gpu, name);
    for function in module.root().find_all("gpu.func") {
        math::expand_without_libm(function, gpu.platform != Platform::OpenCl);
    }
    match gpu.platform {
        Platform::Cuda(_) => lower_for_cuda(&mut module, program, index_bits)?,
        Platform::OpenCl => lower_for_opencl(&mut module)?,
    }
    let (flat, inner) = (expression::empty_module(), module.top_level().next());
    for op in inner.and_then(|inner| inner.entry(0)).into_iter().flat_map(ops) {
        Builder::inside(flat.root(), 0).insert(raw::duplicate(op));
    }
    let code =
        if gpu.platform == Platform::OpenCl { spirv(&flat)? } else { ptx(&flat, program, gpu)? };

    let tensors = program.tensors();
    let entry = |(launch, symbol): (&Launch, String)| Entry {
        symbol,
        result: program.dag[launch.result].name.clone(),
        blocks: launch.blocks,
        threads: launch.threads,
        shared_bytes: launch.shared_bytes(),
        shared_buffers: launch
            .shared_layout()
            .into_iter()
            .map(|(_, it)| it.end - it.start)
            .collect(),
        arguments: (launch.arguments.iter())
            .filter_map(|id| tensors.iter().position(|other| other == id))
            .collect(),
    };
    let ports = program.dag.inputs().len() + program.dag.outputs().len();
    Ok(Routine {
        code,
        entries: program.launches.iter().zip(symbols).map(entry).collect(),
        scratch: tensors[ports..].iter().map(|id| program.dag[*id].bytes()).collect(),
    })
}

fn ptx(module: &Module, program: &Program, gpu: &Gpu) -> Result<Vec<u8>> {
    // Code for sm_90a runs on that GPU alone, while any later one can compile code for sm_90.
    let is_specific = program.launches.iter().any(|launch| launch.uses(MatrixUnit::WarpGroup));
    let chip = format!("sm_{}{}", gpu.instruction_set, if is_specific { "a" } else { "" });
    let backend =
        Backend { triple: "nvptx64-nvidia-cuda", cpu: &chip, features: PTX_VERSION, level: 3 };
    let unit = Unit::translate_for(module, &backend)?;
    // The last pass merges the loads of fragments that unrolling has repeated.
    unit.run_passes("default<O3>,function(early-cse)")?;
    unit.emit(Output::Assembly)
}

/// The device's own compiler optimizes it. LLVM's would leave forms that SPIR-V has no words for.
fn spirv(module: &Module) -> Result<Vec<u8>> {
    let backend =
        Backend { triple: "spirv64v1.3-unknown-unknown", cpu: "", features: "", level: 0 };
    let unit = Unit::translate_for(module, &backend)?;
    unit.run_passes("function(instsimplify,early-cse,scalarizer<load-store>,adce)")?;
    // LLVM 22's back end keeps the labels of one module's blocks in a global, and may give them to
    // the next module's. So each starts from a process in which it has not run.
    anyhow::Context::context(
        process::in_copy(|| unit.emit(Output::Object)),
        "the code generator failed",
    )
}

/// One module with the kernels of several routines, which are for one GPU.
pub fn join_ptx<'a>(routines: impl IntoIterator<Item = &'a Routine>) -> Result<String> {
    const LAST_DIRECTIVE: &str = ".address_size 64\n";
    let (mut head, mut bodies) = (".version 8.0\n.target sm_75\n.address_size 64\n", String::new());
    for routine in routines {
        let text = std::str::from_utf8(&routine.code)?;
        let Some(at) = text.find(LAST_DIRECTIVE) else { bail!("LLVM's PTX has no address size") };
        let (own, body) = text.split_at(at + LAST_DIRECTIVE.len());
        // The longer target is the more specific.
        head = std::cmp::max_by_key(head, own, |head| head.len());
        bodies += body;
    }
    Ok(head.to_owned() + &bodies)
}
