//! A library of one model: its kernels, its weights, and the function that calls them in order.

use anyhow::Result;
use hopt_graph::plan::{Area, Place, Plan, Step, Transfer};
use hopt_passes::machine::CACHE_LINE;

use super::compile::{Compiled, Model};
use super::kernels::Kernel;
use crate::codegen::export::entry::Entry;
use crate::codegen::export::interface::Interface;
use crate::codegen::export::plan::Declaration;
use crate::codegen::export::signature::Status;
use crate::codegen::export::{Code, Exported, Format};
use crate::codegen::{Options, target};
use crate::mlir::{Builder, Module, Value, attribute, types};

const DECLARATIONS: &str = "
    llvm.mlir.global external @hopt.weights() : i8
    llvm.func @memcpy(!llvm.ptr, !llvm.ptr, i64) -> !llvm.ptr
    llvm.func @aligned_alloc(i64, i64) -> !llvm.ptr
    llvm.func @free(!llvm.ptr)\n";

/// It is not inlined, since a model may have thousands of calls to it.
const COPY_ROWS: &str = r#"
    llvm.func internal @hopt.copy_rows(%to: !llvm.ptr, %from: !llvm.ptr, %bytes: i64,
        %count: i64, %to_stride: i64, %from_stride: i64) attributes {no_inline} {
      %one = llvm.mlir.constant(1 : i64) : i64
      llvm.br ^row(%to, %from, %count : !llvm.ptr, !llvm.ptr, i64)
    ^row(%target: !llvm.ptr, %source: !llvm.ptr, %left: i64):
      %0 = llvm.call @memcpy(%target, %source, %bytes) : (!llvm.ptr, !llvm.ptr, i64) -> !llvm.ptr
      %next_target = llvm.getelementptr %target[%to_stride] : (!llvm.ptr, i64) -> !llvm.ptr, i8
      %next_source = llvm.getelementptr %source[%from_stride] : (!llvm.ptr, i64) -> !llvm.ptr, i8
      %rest = llvm.sub %left, %one : i64
      %more = llvm.icmp "sgt" %left, %one : i64
      llvm.cond_br %more, ^row(%next_target, %next_source, %rest : !llvm.ptr, !llvm.ptr, i64), ^done
    ^done:
      llvm.return
    }
"#;

const EQUAL: i64 = 0;
const DIFFERS: i64 = 1;

fn word(at: Builder, value: i64) -> Value {
    at.constant(types::integer(64), value as f64)
}

/// The body of the function that takes a workspace, and then the ports.
fn take_steps(entry: &mut Entry<'_>, plan: &Plan<Kernel>) {
    let weights = entry.at.address_of("hopt.weights");
    let operands =
        |step: &Step| if let Step::Call { operands, .. } = step { operands.len() } else { 0 };
    let words =
        entry.at.slots(types::pointer(), plan.steps.iter().map(operands).max().unwrap_or(0));
    for step in &plan.steps {
        let at = entry.at;
        let address = |&Place { area, offset }: &Place| {
            let base = match area {
                Area::Workspace => entry.values[0],
                Area::Port(number) => entry.values[1 + number],
                Area::Weights => weights,
            };
            at.advance(base, word(at, offset))
        };
        match step {
            Step::Call { routine, operands, .. } => {
                at.store_all(words, operands.iter().map(address));
                let call = at.llvm_call(&plan.routines[*routine].symbol, &[words]);
                call.with("no_inline", attribute::unit()).value(types::integer(64));
            }
            Step::Copy(Transfer { from, to, bytes, rows }) => {
                let sizes = [*bytes, rows.count, rows.to_stride, rows.from_stride];
                let mut operands = vec![address(to), address(from)];
                operands.extend(sizes.map(|size| word(at, size)));
                at.llvm_call("hopt.copy_rows", &operands).finish();
            }
            Step::Check { number, flag } => {
                let load =
                    at.op("llvm.load", &[address(flag)]).with("alignment", attribute::integer(1));
                let is_fine =
                    at.compare("arith.cmpi", EQUAL, load.value(types::integer(64)), word(at, 0));
                entry.require(is_fine, *number as i32 + 1);
            }
        }
    }
}

/// The body of the function that allocates a workspace for `callee`.
fn allocate_for(entry: &mut Entry<'_>, callee: &str, bytes: i64) {
    let at = entry.at;
    let request = [word(at, CACHE_LINE), word(at, bytes)];
    let workspace = at.llvm_call("aligned_alloc", &request).value(types::pointer());
    let address = at.op("llvm.ptrtoint", &[workspace]).value(types::integer(64));
    entry.require(
        at.compare("arith.cmpi", DIFFERS, address, word(at, 0)),
        Status::OutOfMemory as i32,
    );
    let call = entry.at.op("func.call", &[&[workspace], &entry.values[..]].concat());
    let call = call.with("callee", attribute::symbol(callee)).with("no_inline", attribute::unit());
    entry.set_status(call.value(types::integer(32)));
    entry.at.llvm_call("free", &[workspace]).finish();
}

/// A library takes the kernels' object files as they are. Any other format is made of one module.
pub fn compile(model: Model, symbol: &str, format: Format, options: &Options) -> Result<Code> {
    let machine = options.cpu_or_host();
    let Compiled { graph, plan } = model.compile(machine, options, !format.is_library())?;
    let [no_memory, wrong_cpu] =
        [Status::OutOfMemory, Status::WrongCpu].map(|status| status as i32);
    let summary = vec![
        format!(
            "Runs the model; any number of threads may do so at once. Returns 0, or {no_memory} if memory ran out."
        ),
        format!("It returns {wrong_cpu} if the CPU lacks instructions that the code needs."),
    ];
    let mut declaration =
        Declaration::of(&plan, symbol, summary, "for this call alone, best aligned to 64");
    let bytes = plan.workspace_bytes.max(CACHE_LINE);
    declaration.workspace_bytes = bytes;
    for (input, parameter) in graph.inputs.iter().zip(&mut declaration.parameters) {
        let remark = parameter.remark.as_mut().filter(|_| graph.fixed.contains(input));
        remark.into_iter().for_each(|remark| *remark += "; its value is compiled in");
    }
    let mut interface = Interface::default();
    let [run, in_workspace] = declaration.add_to(&mut interface);

    let declare =
        |kernel: &Kernel| format!("llvm.func hidden @{}(!llvm.ptr) -> i64\n", kernel.symbol);
    let text = DECLARATIONS.to_owned()
        + COPY_ROWS
        + &plan.routines.iter().map(declare).collect::<String>();
    let module = Module::parse(&text).expect("declarations parse");
    in_workspace.define(&module, |entry| take_steps(entry, &plan));
    run.define(&module, |entry| allocate_for(entry, &in_workspace.definition, bytes));
    let mut code = Exported { module, interface }
        .translate(&Options::new(target::baseline(machine.isa), 1))?;
    code.unit.define_data(c"hopt.weights", &plan.joined_weights());
    code.objects.extend(plan.routines.into_iter().map(|kernel| kernel.code));
    if !format.is_library() {
        code.objects.drain(..).try_for_each(|bitcode| code.unit.absorb(&bitcode))?;
    }
    Ok(code)
}
