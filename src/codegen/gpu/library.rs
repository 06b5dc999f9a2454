//! Plans as a file: PTX, or a library whose functions take the device's pointers and a stream.

use std::collections::HashSet;
use std::ffi::CString;

use anyhow::{Result, bail};
use hopt_graph::plan::{Area, Place, Port, Step};
use hopt_passes::gpu::Gpu;
use hopt_passes::machine::Machine;

use super::generate::join_ptx;
use super::{Entry, Plan};
use crate::codegen::export::Code;
use crate::codegen::export::exports::c_element;
use crate::codegen::export::interface::{Function, Interface, Parameter};
use crate::codegen::expression;
use crate::codegen::llvm::{self, Unit};
use crate::diagnostic::one_line;
use crate::mlir::loops::ALIGNMENT;
use crate::npy::Kind;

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
            Step::Copy { bytes: 0, .. } => {}
            Step::Copy { from, to, bytes } => {
                all.extend([[COPY, bytes], numbers(from), numbers(to)].concat())
            }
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
            Step::Copy { from, to, bytes } => lines.push(format!(
                "  copy {bytes} bytes from {} to {}",
                describe(plan, from),
                describe(plan, to)
            )),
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

/// LLVM IR for `NAME.run` and `NAME.run_in`, which hand their plan to the runtime.
fn functions(name: &str, plan: &Plan) -> String {
    let count = plan.ports.len();
    let ports: String = (0..count).map(|at| format!("ptr %port{at}, ")).collect();
    let store = |at| {
        format!(
            "  %slot{at} = getelementptr ptr, ptr %ports, i64 {at}\n  store ptr %port{at}, ptr %slot{at}\n"
        )
    };
    let stores: String = (0..count).map(store).collect();
    let tables = ["ptx", "symbols", "shared", "weights", "steps"];
    let declarations: String =
        tables.map(|it| format!("@{name}.{it} = external global i8\n")).concat();
    let pointers = tables.map(|table| format!("ptr @{name}.{table}")).join(", ");
    let sizes =
        [entries(plan).len(), count, plan.weight_bytes as usize, plan.workspace_bytes as usize];
    let sizes = sizes.map(|size| format!("i64 {size}")).join(", ");
    format!(
        "{declarations}@{name}.plan = internal global {{ ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, ptr }} {{ {pointers}, {sizes}, ptr null }}
declare hidden i32 @hopt.cuda.run(ptr, ptr, ptr, ptr)

define i32 @{name}.run_in(ptr %workspace, {ports}ptr %stream) nounwind {{
  %ports = alloca ptr, i64 {count}
{stores}  %status = call i32 @hopt.cuda.run(ptr @{name}.plan, ptr %ports, ptr %workspace, ptr %stream)
  ret i32 %status
}}

define i32 @{name}.run({ports}ptr %stream) nounwind {{
  %status = call i32 @{name}.run_in(ptr null, {ports}ptr %stream)
  ret i32 %status
}}
"
    )
}

fn declare(interface: &mut Interface, name: &str, (symbol, plan): &Export, gpu: &Gpu) {
    let parameter = |port: &Port| {
        let signed = c_element(port.kind.storage().name()).expect("C has every type");
        let element =
            if let Kind::Plain(_) = port.kind { signed.into() } else { format!("u{signed}") };
        let remark = format!("'{}', {}{:?}", port.name, port.kind, port.shape);
        Parameter::pointer(&element, port.is_written, &port.name, remark)
    };
    let stream = Parameter::pointer("void", true, "stream", "a CUstream or cudaStream_t".into());
    let parameters = Vec::from_iter(plan.ports.iter().map(parameter).chain([stream]));
    let mut summary = vec![
        format!(
            "Puts its kernels, which are for {}, in a stream of the current context.",
            gpu.name()
        ),
        format!("The arrays are in the device's memory, each at a multiple of {ALIGNMENT} bytes."),
        "Returns 0, or the negative of a CUresult: -100 if there is no driver or no device.".into(),
    ];
    let checks = plan.checks.iter().zip(1..);
    summary.extend(checks.map(|(message, status)| format!("It returns {status} if, {message}.")));

    let size = format!("{}_WORKSPACE_BYTES", symbol.to_uppercase());
    let remark = format!("{size} bytes of the device's, for this call alone");
    let workspace = Parameter::pointer("void", true, "workspace", remark);
    let bare = parameters.iter().map(|each| Parameter { remark: None, ..each.clone() });
    let in_workspace = Function {
        definition: format!("{name}.run_in"),
        symbol: format!("{symbol}_in_workspace"),
        summary: vec!["The same, in memory that the caller provides.".into()],
        prototype: Some(("int", [workspace].into_iter().chain(bare).collect())),
    };
    let (definition, prototype) = (format!("{name}.run"), Some(("int", parameters)));
    let run = Function { definition, symbol: symbol.clone(), summary, prototype };
    interface.functions.extend([run, in_workspace]);
    interface.sizes.push((size, plan.workspace_bytes));
}

/// The host's code is for `machine`.
pub fn compile(exports: &[Export], gpu: &Gpu, machine: Machine) -> Result<Code> {
    let unit = Unit::translate(&expression::empty_module(), &llvm::Options::new(machine))?;
    let mut interface = Interface::default();
    for (number, export @ (_, plan)) in exports.iter().enumerate() {
        let (name, entries) = (format!("hopt.plan{number}"), entries(plan));
        unit.absorb(functions(&name, plan).as_bytes())?;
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
        declare(&mut interface, &name, export, gpu);
    }
    let mut symbols = HashSet::new();
    if let Some(twice) = interface.functions.iter().find(|each| !symbols.insert(&each.symbol)) {
        bail!("two functions would be exported as '{}'; rename one", twice.symbol);
    }
    Ok(Code { unit, interface, objects: vec![RUNTIME.into()] })
}
