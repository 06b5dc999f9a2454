//! Shows the IR around a step, and spells a list of steps as a pipeline.

use super::{Step, subnormals};
use crate::codegen::Options;
use crate::diagnostic::Failed;
use crate::mlir::extras::{self, Dumps};
use crate::mlir::{Module, error_at, raw};

/// Runs a step. Upstream's show what mlir-opt would, and hopt's show the whole module.
pub fn run(
    module: &mut Module,
    step: &Step,
    options: &Options,
    dumps: &Dumps,
) -> Result<(), Failed> {
    let flag = match step {
        Step::Own(own) => own.flag(),
        Step::Upstream(pipeline) => {
            options.flushes_subnormals.then(|| subnormals::record(module));
            let passes = raw::pass_manager(pipeline).map_err(|it| error_at(module.root(), it))?;
            return extras::run_with_dumps(module, passes, dumps);
        }
    };
    let print = |module: &Module| module.print_as(&dumps.style);
    let show = |when: &str, text: &str| {
        let text = text.trim_end();
        options.reporter.show(&format!("// -----// IR Dump {when} {flag} //----- //\n{text}\n\n"))
    };
    dumps.before.has(flag).then(|| show("Before", &print(module)));
    let earlier = (dumps.only_on_change && dumps.after.has(flag)).then(|| print(module));
    super::run(module, step, options)?;
    let later = dumps.after.has(flag).then(|| print(module));
    later.filter(|later| Some(later) != earlier.as_ref()).inspect(|later| show("After", later));
    Ok(())
}

/// As mlir-opt's `--dump-pass-pipeline`, with every option. [`Step::from_pipeline`] reads it back.
pub fn spell(steps: &[Step]) -> String {
    let spelled = |step: &Step| match step {
        Step::Own(own) => (1, format!("  {}", own.flag())),
        Step::Upstream(pipeline) => {
            let passes = raw::pass_manager(pipeline).expect("it was parsed for the step");
            let (count, text) = extras::describe(&passes);
            let lines = Vec::from_iter(text.lines());
            (count, lines[1..lines.len() - 1].join("\n"))
        }
    };
    let (counts, texts): (Vec<usize>, Vec<String>) = steps.iter().map(spelled).unzip();
    let count: usize = counts.into_iter().sum();
    format!("Pass Manager with {count} passes:\nbuiltin.module(\n{}\n)\n\n", texts.join(",\n"))
}
