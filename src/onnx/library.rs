//! A library of one model: its kernels, its weights, and the function that calls them in order.

use anyhow::Result;
use hopt_graph::plan::{Area, Place, Step};
use hopt_graph::{Graph, ValueId};

use super::compile::{Compiled, Model};
use crate::codegen::export::exports::c_element;
use crate::codegen::export::interface::{self, Function, Interface, Parameter};
use crate::codegen::export::{Code, Format};
use crate::codegen::llvm::{self, Unit};
use crate::codegen::{Options, expression, target};
use crate::npy::Kind;

const WRONG_CPU: i32 = -2;

/// LLVM IR for `hopt.run_in`, which takes a workspace, and `hopt.run`, which allocates one.
fn driver(compiled: &Compiled) -> String {
    let plan = &compiled.plan;
    let ports = Vec::from_iter((0..plan.ports.len()).map(|at| format!("ptr %port{at}"))).join(", ");
    let widest = plan
        .steps
        .iter()
        .map(|step| if let Step::Call { operands, .. } = step { operands.len() } else { 1 })
        .max();
    let mut body = format!("  %array = alloca ptr, i64 {}\n", widest.unwrap_or(1));
    for (at, step) in plan.steps.iter().enumerate() {
        let mut address = |slot: usize, place: &Place| {
            let Place { area, offset } = *place;
            let base = match area {
                Area::Port(number) => format!("%port{number}"),
                Area::Weights => "@hopt.weights".into(),
                Area::Workspace => "%workspace".into(),
            };
            body += &format!("  %place{at}.{slot} = getelementptr i8, ptr {base}, i64 {offset}\n");
            format!("%place{at}.{slot}")
        };
        let text = match step {
            Step::Call { routine, operands, .. } => {
                let store = |(slot, place)| {
                    format!(
                        "  %slot{at}.{slot} = getelementptr ptr, ptr %array, i64 {slot}\n  store ptr {}, ptr %slot{at}.{slot}\n",
                        address(slot, place)
                    )
                };
                operands.iter().enumerate().map(store).collect::<String>()
                    + &format!(
                        "  call void @{}(ptr %array) noinline\n",
                        plan.routines[*routine].symbol
                    )
            }
            Step::Copy { from, to, bytes } => format!(
                "  call ptr @memcpy(ptr {}, ptr {}, i64 {bytes})\n",
                address(0, to),
                address(1, from)
            ),
            Step::Check { number, flag } => format!(
                "  %flag{at} = load i64, ptr {}, align 1\n  %is_fine{at} = icmp eq i64 %flag{at}, 0\n  br i1 %is_fine{at}, label %fine{at}, label %failed{at}\nfailed{at}:\n  ret i32 {}\nfine{at}:\n",
                address(0, flag),
                number + 1
            ),
        };
        body += &text;
    }
    let declarations: String = plan
        .routines
        .iter()
        .map(|kernel| format!("declare hidden void @{}(ptr)\n", kernel.symbol))
        .collect();
    let bytes = plan.workspace_bytes.max(64);
    format!(
        "@hopt.weights = external global i8
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
{declarations}
define i32 @hopt.run_in(ptr %workspace, {ports}) noinline nounwind {{
{body}  ret i32 0
}}

define i32 @hopt.run({ports}) nounwind {{
  %workspace = call ptr @aligned_alloc(i64 64, i64 {bytes})
  %is_null = icmp eq ptr %workspace, null
  br i1 %is_null, label %failed, label %fine
failed:
  ret i32 -1
fine:
  %status = call i32 @hopt.run_in(ptr %workspace, {ports})
  call void @free(ptr %workspace)
  ret i32 %status
}}
"
    )
}

fn interface(graph: &Graph, symbol: &str, workspace_bytes: i64) -> Interface {
    let parameter = |name: &str, value: ValueId, is_output: bool| {
        let (kind, signed) = (
            graph[value].kind,
            c_element(graph[value].kind.storage().name()).expect("C has every type"),
        );
        let element = if let Kind::Plain(_) = kind { signed.into() } else { format!("u{signed}") };
        let is_fixed = !is_output && graph.fixed.contains(&value);
        let remark = format!(
            "'{name}', {kind}{:?}{}",
            graph[value].shape,
            if is_fixed { "; its value is compiled in" } else { "" }
        );
        Parameter::pointer(&element, is_output, name, remark)
    };
    let inputs = graph.inputs.iter().map(|input| parameter(&graph[*input].name, *input, false));
    let ports: Vec<Parameter> = inputs
        .chain(graph.outputs.iter().map(|(name, output)| parameter(name, *output, true)))
        .collect();
    let mut summary = vec![
        "Runs the model; any number of threads may do so at once. Returns 0, or -1 if memory ran out.".to_owned(),
        format!("It returns {WRONG_CPU} if the CPU lacks instructions that the code needs."),
    ];
    summary.extend(
        graph
            .checks
            .iter()
            .zip(1..)
            .map(|((message, _), status)| format!("It returns {status} if, {message}.")),
    );
    let size = format!("{}_WORKSPACE_BYTES", symbol.to_uppercase());
    let workspace = Parameter::pointer(
        "void",
        true,
        "workspace",
        format!("{size} bytes for this call alone, best aligned to 64"),
    );
    let bare = ports.iter().map(|port| Parameter { remark: None, ..port.clone() });
    let in_workspace = Function {
        definition: "hopt.run_in".into(),
        symbol: format!("{symbol}_in_workspace"),
        summary: vec!["The same, in memory that the caller provides.".into()],
        prototype: Some(("int", std::iter::once(workspace).chain(bare).collect())),
    };
    let run = Function {
        definition: "hopt.run".into(),
        symbol: symbol.into(),
        summary,
        prototype: Some(("int", ports)),
    };
    Interface {
        functions: vec![run, in_workspace],
        sizes: vec![(size, workspace_bytes.max(64))],
        wrong_cpu_status: Some(WRONG_CPU),
        ..Interface::default()
    }
}

/// A library takes the kernels' object files as they are. Any other format is made of one module.
pub fn compile(model: Model, name: &str, format: Format, options: &Options) -> Result<Code> {
    let machine = options.cpu_or_host();
    let compiled = model.compile(machine, options, !format.is_library())?;
    let unit = Unit::translate(
        &expression::empty_module(),
        &llvm::Options::new(target::baseline(machine.isa)),
    )?;
    unit.absorb(driver(&compiled).as_bytes())?;
    let Compiled { graph, plan } = compiled;
    let weights = plan.joined_weights();
    unit.define_data(c"hopt.weights", &weights);
    let mut objects: Vec<Vec<u8>> = plan.routines.into_iter().map(|kernel| kernel.code).collect();
    if !format.is_library() {
        objects.drain(..).try_for_each(|bitcode| unit.absorb(&bitcode))?;
    }
    Ok(Code {
        unit,
        interface: interface(&graph, &interface::symbol(name), plan.workspace_bytes),
        objects,
    })
}
