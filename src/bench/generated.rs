//! hopt's own contenders.

use std::cell::Cell;
use std::time::Instant;

use anyhow::Result;
use hopt_passes::schedule::Target;
use hopt_passes::te::Function;

use super::Bench;
use super::operands::Operands;
use super::race::{Contender, Kind, Repeat};
use crate::codegen::expression;
use crate::codegen::pipeline::{Own, Step};
use crate::execute::memory::Call;
use crate::execute::{self, Compiled};

/// How a product is written and compiled.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub name: &'a str,
    pub attributes: &'a str,
    pub passes: &'a [Own],
    /// Whether the kernel learns its sizes only when it is called.
    pub is_dynamic: bool,
    /// Whether B is a constant global, and so is packed when the kernel is loaded.
    pub has_weights: bool,
    /// Whether it is a tensor expression on row-major matrices, and not a `hop.matmul`.
    pub is_expression: bool,
}

impl Recipe<'_> {
    pub const FASTEST: Recipe<'static> = Recipe {
        name: "hopt",
        attributes: "",
        passes: &[Own::All],
        is_dynamic: false,
        has_weights: false,
        is_expression: false,
    };

    fn source(&self, operands: &Operands) -> String {
        let spell = |size: i64| if self.is_dynamic { "?".into() } else { size.to_string() };
        let [a, b, c] = [0, 1, 2].map(|at| {
            let [rows, columns] = operands.shape.matrices()[at].map(spell);
            let is_transposed = operands.transposed.get(at) == Some(&true);
            let layout =
                if is_transposed { format!(", strided<[1, {rows}]>") } else { String::new() };
            format!("memref<{rows}x{columns}x{}{layout}>", operands.element)
        });
        let (global, second) = match self.has_weights {
            true => (format!("memref.global constant @weights : {b}"), format!("%unused: {b}")),
            false => (String::new(), format!("%B: {b}")),
        };
        let get = if self.has_weights {
            format!("%B = memref.get_global @weights : {b}")
        } else {
            String::new()
        };
        format!(
            "{global}
             func.func @product(%A: {a}, {second}, %C: {c}) {{
               {get}
               hop.matmul %A, %B, %C {{{}}} : ({a}, {b}, {c})
               return
             }}",
            self.attributes
        )
    }

    fn as_operation<'a>(&self, bench: &Bench<'_>, operands: &'a Operands) -> Result<Repeat<'a>> {
        let weights = vec![("weights".into(), operands.arrays[1].view.start() as usize)];
        let program = execute::compile(
            &self.source(operands),
            "product",
            &Vec::from_iter(self.passes.iter().copied().map(Step::Own)),
            &bench.options,
            weights,
        )?;
        let loaded_at = Cell::new(operands.fills.get());
        Ok(Box::new(move |calls| {
            if loaded_at.replace(operands.fills.get()) != operands.fills.get() {
                program.reload();
            }
            let call =
                Call::new(&program, &operands.arrays, &[]).expect("the source takes these arrays");
            (0..calls).for_each(|_| _ = call.run());
        }))
    }

    fn as_expression<'a>(&self, bench: &Bench<'_>, operands: &'a Operands) -> Result<Repeat<'a>> {
        let (Operands { shape, element, .. }, options) = (operands, &bench.options);
        let sizes = match self.is_dynamic {
            true => "size M size N size K".into(),
            false => format!("let M = {} let N = {} let K = {}", shape.m, shape.n, shape.k),
        };
        let function: Function = format!(
            "{sizes} input A: {element}[M, K] input B: {element}[K, N]
             output C[i: M, j: N] += sum[k: K] A[i, k] * B[k, j]"
        )
        .parse()?;
        let target = Target::new(options.cpu_or_host(), options.threads);
        let code = Compiled::of_expression(
            &function,
            &expression::choose_for(&function, &target, options)?,
            options,
        )?;
        Ok(Box::new(move |calls| {
            code.repeat(&operands.arrays, calls).expect("it takes these arrays, and has memory")
        }))
    }

    pub fn contender<'a>(
        &self,
        bench: &Bench<'_>,
        operands: &'a Operands,
    ) -> Result<Contender<'a>> {
        (bench.progress)(&format!(
            "{} {}: compiling {}",
            operands.shape, operands.element, self.name
        ));
        let started = Instant::now();
        let way = match self.is_expression {
            true => self.as_expression(bench, operands)?,
            false => self.as_operation(bench, operands)?,
        };
        Ok(Contender {
            name: self.name.into(),
            kind: Kind::Hopt,
            work: operands,
            compile_seconds: Some(started.elapsed().as_secs_f64()),
            ways: vec![way],
        })
    }
}
