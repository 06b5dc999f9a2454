//! Finds the workloads in a user's file.

use anyhow::{Result, ensure};
use hopt_passes::space::Template;

use super::{Assignment, Processor, Subject, Workload};
use crate::codegen::export::module::Public;
use crate::codegen::{self, Options, gpu, pipeline};
use crate::content::Content;
use crate::mlir::hop::{self, Matmul};
use crate::mlir::source::Source;

/// The runs of linalg ops, and the products that the planner would plan.
fn module_workloads(source: &Source, options: &Options) -> Result<Vec<(String, Subject)>> {
    let mut module = pipeline::load(source, &options.reporter)?;
    pipeline::prepare_linalg(&mut module)?;
    let runs = codegen::linalg::runs_with_weights(&module, false);
    let mut found: Vec<(String, Subject)> = runs
        .iter()
        .zip(0..)
        .map(|(run, at)| (format!("operator {at}"), run.function().into()))
        .collect();
    runs.into_iter().for_each(codegen::linalg::Run::erase);
    hop::raise::run(&module);
    for matmul in Matmul::read_all(&module)? {
        let [m, n, k] =
            [matmul.product.m, matmul.product.n, matmul.product.k].map(Option::unwrap_or_default);
        found.extend(
            Workload::of_product(&matmul)
                .map(|workload| (format!("matmul {m}x{n}x{k}"), workload.into())),
        );
    }
    Ok(found)
}

/// On a GPU, each public function is one expression.
fn function_workloads(source: &Source, options: &Options) -> Result<Vec<(String, Subject)>> {
    let (module, public) = gpu::function::prepare(source, options)?;
    let workload = |each: &Public| {
        let function = gpu::function::Function::lift(&module, each)?;
        Ok((each.name.clone(), Workload::Expression(function.dag().clone()).into()))
    };
    public.iter().map(workload).collect()
}

/// Each with its name and its weight. `name` is that of the file, without its folder or extension.
fn workloads(
    content: Content,
    name: &str,
    options: &Options,
) -> Result<Vec<(String, Subject, f64)>> {
    Ok(match content {
        Content::Model(model) => {
            let workload = |(name, function, calls)| (name, Subject::from(function), calls as f64);
            model.kernels(options)?.into_iter().map(workload).collect()
        }
        Content::Expression(function) => {
            options.gpu.map(|_| gpu::plain(&function)).transpose()?;
            vec![(name.into(), Subject::from(*function), 1.0)]
        }
        Content::Module(source) => {
            let find = if options.gpu.is_some() { function_workloads } else { module_workloads };
            find(&source, options)?.into_iter().map(|(name, it)| (name, it, 1.0)).collect()
        }
    })
}

/// Adds the workloads of one file. One that is there already gets more weight. Each searches
/// `template`, or else its sketches.
pub fn assign(
    assignments: &mut Vec<Assignment>,
    (content, file): (Content, &std::path::Path),
    template: Option<&Template>,
    processor: Processor,
    options: &Options,
) -> Result<()> {
    let found =
        workloads(content, &file.file_stem().unwrap_or_default().to_string_lossy(), options)?;
    ensure!(
        !found.is_empty(),
        "'{}' has nothing to tune: no kernel whose schedule is open",
        file.display()
    );
    for (name, subject, weight) in found {
        options.reporter.check()?;
        if let Some(same) = assignments.iter_mut().find(|it| it.subject == subject) {
            same.weight += weight;
            continue;
        }
        let derived = || processor.templates(&subject.workload);
        let templates = template.map_or_else(derived, |given| Ok(vec![given.clone()]))?;
        assignments.push(Assignment { name, templates, subject, weight });
    }
    Ok(())
}
