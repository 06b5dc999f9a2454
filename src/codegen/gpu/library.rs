//! Plans as a file: PTX, or a library whose functions take the device's pointers and a stream.

use std::collections::HashSet;
use std::ffi::CString;

use anyhow::{Result, bail};
use hopt_graph::plan::{Area, Place, Step};
use hopt_passes::gpu::Gpu;
use hopt_passes::machine::Machine;

use super::generate::join_ptx;
use super::{Entry, Plan};
use crate::codegen::Options;
use crate::codegen::export::interface::Interface;
use crate::codegen::export::plan::Declaration;
use crate::codegen::export::signature::Parameter;
use crate::codegen::export::{Code, Exported};
use crate::diagnostic::one_line;
use crate::mlir::loops::ALIGNMENT;
use crate::mlir::{Module, types};

/// `runtime/cuda.c`, which reads these numbers.
const RUNTIME: &[u8] = include_bytes!(env!("HOPT_CUDA_RUNTIME"));
const END: i64 = 0;
const LAUNCH: i64 = 1;
const COPY: i64 = 2;
const CHECK: i64 = 3;

/// A plan, and the symbol of its function.
pub type Export = (String, Plan);

fn numbers(Place { area, offset }: Place) -> [i64; 2] {
    match area {
        Area::Port(at) => [at as i64, offset],
        Area::Weights => [-1, offset],
        Area::Workspace => [-2, offset],
    }
}

fn entries(plan: &Plan) -> Vec<&Entry> {
    plan.routines.iter().flat_map(|routine| &routine.entries).collect()
}

fn step_numbers(plan: &Plan) -> Vec<i64> {
    let (mut all, entries) = (Vec::new(), entries(plan));
    for step in &plan.steps {
        match *step {
            Step::Call { routine, ref operands, .. } => {
                for entry in &plan.routines[routine].entries {
                    let kernel = entries.iter().position(|other| std::ptr::eq(*other, entry));
                    let (kernel, count) = (kernel.expect("it is listed"), entry.arguments.len());
                    all.extend([LAUNCH, kernel as i64, entry.blocks, entry.threads, count as i64]);
                    all.extend(entry.arguments.iter().flat_map(|at| numbers(operands[*at])));
                }
            }
            Step::Copy(transfer) => {
                for (from, to) in transfer.each_row() {
                    all.extend([[COPY, transfer.bytes], numbers(from), numbers(to)].concat());
                }
            }
            Step::Branch { .. } | Step::Repeat { .. } => unreachable!("a GPU is refused those"),
            Step::Check { number, flag } => {
                all.extend([[CHECK, number as i64 + 1], numbers(flag)].concat())
            }
        }
    }
    all.push(END);
    all
}

fn describe(plan: &Plan, Place { area, offset }: Place) -> String {
    match area {
        Area::Port(at) if offset == 0 => one_line(&plan.ports[at].name),
        Area::Port(at) => format!("{} + {offset}", one_line(&plan.ports[at].name)),
        Area::Weights => format!("weights + {offset}"),
        Area::Workspace => format!("workspace + {offset}"),
    }
}

/// What a program that loads the PTX by itself has to do, as comments.
fn instructions(plan: &Plan, symbol: &str) -> String {
    let mut lines = vec![format!(
        "{symbol} takes these steps, with pointers that are multiples of {ALIGNMENT} and a workspace of {} bytes:",
        plan.workspace_bytes
    )];
    for step in &plan.steps {
        match *step {
            Step::Call { routine, ref operands, .. } => {
                lines.extend(plan.routines[routine].entries.iter().map(|entry| {
                    let Entry { symbol, blocks, threads, shared_bytes, arguments, .. } = entry;
                    let places = arguments.iter().map(|at| describe(plan, operands[*at]));
                    let places = Vec::from_iter(places).join(", ");
                    format!("  {symbol}<<<{blocks}, {threads}, {shared_bytes}>>>({places})")
                }))
            }
            Step::Copy(transfer) => lines.extend(transfer.each_row().map(|(from, to)| {
                let [from, to] = [from, to].map(|place| describe(plan, place));
                format!("  copy {} bytes from {from} to {to}", transfer.bytes)
            })),
            Step::Branch { .. } | Step::Repeat { .. } => unreachable!("a GPU is refused those"),
            Step::Check { flag, .. } => {
                lines.push(format!("  stop unless the 8 bytes at {} are 0", describe(plan, flag)))
            }
        }
    }
    // The assembler takes nothing but ASCII, even in a comment.
    let plain = |line: &String| line.replace(|letter: char| !letter.is_ascii(), "?");
    lines.iter().map(|line| format!("// {}\n", plain(line))).collect()
}

pub fn ptx(exports: &[Export]) -> Result<String> {
    let head: String = exports.iter().map(|(symbol, plan)| instructions(plan, symbol)).collect();
    let mut known = HashSet::new();
    let routines = exports.iter().flat_map(|(_, plan)| &plan.routines);
    let routines = routines.filter(|routine| known.insert(&routine.code));
    Ok(head + &join_ptx(routines)?)
}

/// LLVM IR for the global `NAME.plan`, which the runtime reads. Its tables are still to be defined.
fn global(name: &str, plan: &Plan) -> String {
    let count = plan.ports.len();
    let tables = ["ptx", "symbols", "shared", "weights", "steps"];
    let declarations: String =
        tables.map(|it| format!("@{name}.{it} = external global i8\n")).concat();
    let pointers = tables.map(|table| format!("ptr @{name}.{table}")).join(", ");
    let sizes =
        [entries(plan).len(), count, plan.weight_bytes as usize, plan.workspace_bytes as usize];
    let sizes = sizes.map(|size| format!("i64 {size}")).join(", ");
    format!(
        "{declarations}@{name}.plan = global {{ ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, ptr }} {{ {pointers}, {sizes}, ptr null }}"
    )
}

/// Adds the two functions that hand a plan to the runtime.
fn define(exported: &mut Exported, name: &str, (symbol, plan): &Export, gpu: &Gpu) {
    let summary = vec![
        format!(
            "Puts its kernels, which are for {}, in a stream of the current context.",
            gpu.name()
        ),
        format!("The arrays are in the device's memory, each at a multiple of {ALIGNMENT} bytes."),
        "Returns 0, or the negative of a CUresult: -100 if there is no driver or no device.".into(),
    ];
    let mut declaration =
        Declaration::of(plan, symbol, summary, "of the device's, for this call alone");
    let stream = Parameter::pointer("stream", "void", true).saying("a CUstream or cudaStream_t");
    declaration.parameters.push(stream);
    for function in declaration.add_to(&mut exported.interface) {
        function.define(&exported.module, |entry| {
            let (at, count) = (entry.at, plan.ports.len());
            let (workspace, rest) = entry.values.split_at(entry.values.len() - 1 - count);
            let null = || at.op("llvm.mlir.zero", &[]).value(types::pointer());
            let workspace = workspace.first().copied().unwrap_or_else(null);
            let ports = at.slots(types::pointer(), count);
            at.store_all(ports, rest[..count].iter().copied());
            let operands = [at.address_of(&format!("{name}.plan")), ports, workspace, rest[count]];
            entry.set_status(at.llvm_call("hopt.cuda.run", &operands).value(types::integer(32)));
        });
    }
}

/// The host's code is for `machine`.
pub fn compile(exports: &[Export], gpu: &Gpu, machine: Machine) -> Result<Code> {
    let names = Vec::from_iter((0..exports.len()).map(|number| format!("hopt.plan{number}")));
    let globals =
        names.iter().map(|name| format!("llvm.mlir.global external @{name}.plan() : i8\n"));
    let text = globals.collect::<String>()
        + "llvm.func hidden @hopt.cuda.run(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32";
    let module = Module::parse(&text).expect("declarations parse");
    let mut exported = Exported { module, interface: Interface::default() };
    names.iter().zip(exports).for_each(|(name, export)| define(&mut exported, name, export, gpu));
    let mut symbols = HashSet::new();
    if let Some(twice) = exported.interface.functions.iter().find(|it| !symbols.insert(&it.symbol))
    {
        bail!("two functions would be exported as '{}'; rename one", twice.symbol);
    }
    let Code { unit, interface, .. } = exported.translate(&Options::new(machine, 1))?;
    for (name, (_, plan)) in names.iter().zip(exports) {
        let entries = entries(plan);
        unit.absorb(global(name, plan).as_bytes())?;
        let bytes = |all: Vec<i64>| Vec::from_iter(all.into_iter().flat_map(i64::to_ne_bytes));
        let symbols: String = entries.iter().map(|entry| format!("{}\0", entry.symbol)).collect();
        let tables: [(&str, &[u8]); 5] = [
            ("ptx", &CString::new(join_ptx(&plan.routines)?)?.into_bytes_with_nul()),
            ("symbols", symbols.as_bytes()),
            ("shared", &bytes(entries.iter().map(|entry| entry.shared_bytes).collect())),
            ("weights", &plan.joined_weights()),
            ("steps", &bytes(step_numbers(plan))),
        ];
        for (table, data) in tables {
            unit.define_data(&CString::new(format!("{name}.{table}"))?, data);
        }
    }
    Ok(Code { unit, interface, objects: vec![RUNTIME.into()] })
}
