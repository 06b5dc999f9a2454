//! `hopt-opt`: runs passes on a module, in the manner of mlir-opt.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser};

use super::input::ScheduleFlags;
use super::llvm_style::{flag_name, llvm_style_arguments, parse_with_repeats};
use super::{Console, FloatFlags, TargetFlags, output};
use crate::codegen;
use crate::codegen::pipeline::{self, Own, Step, script};
use crate::diagnostic::{Event, Failed, Reporter};
use crate::mlir::extras::{self, Dumps, Selection};
use crate::mlir::raw::Style;
use crate::mlir::source::{SPLIT_MARKER, Source, expectations};
use crate::mlir::{Module, context};

/// Runs hopt's passes, and MLIR's, on a module. Flags take one dash or two.
#[derive(Parser)]
#[command(name = "hopt-opt", version, after_help = pass_help(), args_override_self = true)]
#[command(override_usage = "hopt-opt [OPTIONS] [PASSES] [INPUT]")]
struct Flags {
    /// The file to read, as text or bytecode, or - for standard input
    #[arg(default_value = "-")]
    input: PathBuf,
    /// The file to write. It is replaced only if every pass succeeds
    #[arg(short, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    floats: FloatFlags,
    /// Passes in textual form, such as 'builtin.module(hopt,func.func(cse))'
    #[arg(long, short, value_name = "PIPELINE")]
    pass_pipeline: Option<String>,
    /// Treat the parts between '// -----' lines as files of their own
    #[arg(long)]
    split_input_file: bool,
    /// Check diagnostics against the input's expected-* comments
    #[arg(long)]
    verify_diagnostics: bool,
    /// Accept ops of dialects that are not registered
    #[arg(long)]
    allow_unregistered_dialect: bool,
    /// Write MLIR's bytecode in place of text
    #[arg(long)]
    emit_bytecode: bool,
    /// The version of the bytecode's format, for an older reader [default: the newest]
    #[arg(long, value_name = "N", requires = "emit_bytecode", value_parser = clap::value_parser!(i64).range(0..))]
    emit_bytecode_version: Option<i64>,
    /// Print the names of the dialects, and exit
    #[arg(long)]
    show_dialects: bool,
    /// Print MLIR's passes with their options, then hopt's, and exit
    #[arg(long)]
    list_passes: bool,
    /// Print the passes on standard error before they run, as --pass-pipeline takes them
    #[arg(long)]
    dump_pass_pipeline: bool,
    /// Report the time of each pass on standard error
    #[arg(long)]
    mlir_timing: bool,
    /// Accepted for mlir-opt's sake; passes always run on one thread
    #[arg(long)]
    mlir_disable_threading: bool,
    /// Accepted for mlir-opt's sake; the module is always verified after each pass
    #[arg(long)]
    verify_each: bool,
    #[command(flatten)]
    schedules: ScheduleFlags,
    #[command(flatten)]
    ir: IrFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Printing the IR")]
struct IrFlags {
    /// Print the IR on standard error before these passes
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass_name)]
    mlir_print_ir_before: Vec<String>,
    /// Print the IR on standard error after these passes
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass_name)]
    mlir_print_ir_after: Vec<String>,
    /// Print the IR on standard error before each pass
    #[arg(long)]
    mlir_print_ir_before_all: bool,
    /// Print the IR on standard error after each pass
    #[arg(long)]
    mlir_print_ir_after_all: bool,
    /// Print it after a pass only if that changed it
    #[arg(long)]
    mlir_print_ir_after_change: bool,
    /// Print the whole module, even for a pass on one function
    #[arg(long)]
    mlir_print_ir_module_scope: bool,
    /// Print ops in the generic form
    #[arg(long)]
    mlir_print_op_generic: bool,
    /// Print each op's location
    #[arg(long)]
    mlir_print_debuginfo: bool,
    /// Print attributes in place, without aliases
    #[arg(long)]
    mlir_print_local_scope: bool,
    /// Leave out the cells of constants that have more than this many
    #[arg(long, value_name = "N")]
    mlir_elide_elementsattrs_if_larger: Option<u32>,
    /// Leave out the resources whose text is longer than this
    #[arg(long, value_name = "N")]
    mlir_elide_resource_strings_if_larger: Option<u32>,
}

fn pass_name(name: &str) -> Result<String, String> {
    Step::from_flag(name).map(|_| name.into())
}

impl IrFlags {
    fn dumps(&self) -> Dumps {
        let select = |is_all, names: &[String]| Selection { is_all, names: names.into() };
        Dumps {
            before: select(self.mlir_print_ir_before_all, &self.mlir_print_ir_before),
            after: select(self.mlir_print_ir_after_all, &self.mlir_print_ir_after),
            is_module_scope: self.mlir_print_ir_module_scope,
            only_on_change: self.mlir_print_ir_after_change,
            style: Style {
                is_generic: self.mlir_print_op_generic,
                with_locations: self.mlir_print_debuginfo,
                without_aliases: self.mlir_print_local_scope,
                most_cells: self.mlir_elide_elementsattrs_if_larger,
                longest_resource: self.mlir_elide_resource_strings_if_larger,
            },
        }
    }

    /// `-hopt-all` finishes one kernel before it starts the next, so no module stands between its passes.
    fn warn_of_hidden_passes(&self, steps: &[Step], reporter: &Reporter) {
        for name in self.mlir_print_ir_before.iter().chain(&self.mlir_print_ir_after) {
            let is_absent = |step| matches!(step, Step::Own(_)) && !steps.contains(&step);
            if steps.contains(&Step::Own(Own::All)) && Step::from_flag(name).is_ok_and(is_absent) {
                reporter.warn(format!(
                    "nothing is printed for -{name}: -hopt-all is one pass, so give its parts one by one"
                ));
            }
        }
    }
}

/// In the columns of upstream's list, which it continues.
fn list_passes() -> Result<()> {
    ensure!(extras::list_passes(), "cannot write to standard output");
    let lines = Own::TABLE.iter().map(|(_, flag, help)| format!("  --{flag:<54}-   {help}\n"));
    output::print(&lines.collect::<String>())
}

fn pass_help() -> String {
    let lines = Own::TABLE.iter().map(|(_, flag, help)| format!("  -{flag:<22}{help}\n"));
    format!(
        "Passes, which run in the order given:\n{}  -NAME[=OPTIONS]        Any of MLIR's own, as --list-passes lists them\n\nExample:\n  hopt-opt -hopt-all kernel.mlir -o fast.mlir",
        lines.collect::<String>()
    )
}

/// The flags, with hopt's passes among them, for a shell to complete.
pub fn command() -> clap::Command {
    let pass = |(_, flag, help): &(Own, &'static str, &'static str)| {
        clap::Arg::new(*flag).long(*flag).help(*help).action(clap::ArgAction::SetTrue)
    };
    Flags::command().args(Own::TABLE.iter().map(pass))
}

/// clap does not keep the order of different flags, so the passes are taken out first.
fn parse_arguments(given: Vec<OsString>) -> Result<(Flags, Vec<Step>)> {
    let mut command = Flags::command();
    command.build();
    let is_known = |name: &str| {
        command.get_arguments().any(|flag| flag.get_long() == Some(name)) || name.len() == 1
    };
    let is_switch = |name: &str| {
        command
            .get_arguments()
            .any(|flag| flag.get_long() == Some(name) && !flag.get_action().takes_values())
    };
    let (mut others, mut steps) = (Vec::new(), Vec::new());
    let mut turned_off = Vec::new();
    let mut arguments = llvm_style_arguments(given).into_iter().peekable();
    while let Some(argument) = arguments.next_if(|argument| argument != "--") {
        let text = argument.to_string_lossy();
        match flag_name(&argument) {
            Some("pass-pipeline" | "p") => {
                let attached = text.split_once('=').map(|(_, value)| value.to_owned());
                let value =
                    attached.or_else(|| Some(arguments.next()?.to_string_lossy().into_owned()));
                steps.extend(
                    Step::from_pipeline(&value.unwrap_or_default())
                        .map_err(|message| anyhow!(message))?,
                );
            }
            Some(name) if !is_known(name) => steps.push(
                Step::from_flag(text.trim_start_matches('-'))
                    .map_err(|message| anyhow!(message))?,
            ),
            // LLVM's switches may be given a value.
            Some(name) if is_switch(name) && text.ends_with("=false") => {
                turned_off.push(format!("--{name}"))
            }
            Some(name) if is_switch(name) && text.ends_with("=true") => {
                others.push(format!("--{name}").into())
            }
            _ => others.push(argument),
        }
    }
    if let Some(switch) = turned_off.iter().find(|switch| others.contains(&switch.into())) {
        bail!("{switch} is given two values, 'true' and 'false'");
    }
    others.extend(arguments);
    Ok((parse_with_repeats(&others)?, steps))
}

struct Driver {
    flags: Flags,
    options: codegen::Options,
    steps: Vec<Step>,
    dumps: Dumps,
    /// Seconds for parsing, for each step, and for printing.
    times: Vec<f64>,
}

impl Driver {
    fn timed<T>(&mut self, slot: usize, work: impl FnOnce(&Self) -> T) -> T {
        let started = Instant::now();
        let result = work(self);
        self.times[slot] += started.elapsed().as_secs_f64();
        result
    }

    fn write(&self, module: &Module) -> Result<Vec<u8>, Failed> {
        if self.flags.emit_bytecode {
            return module.bytecode(self.flags.emit_bytecode_version);
        }
        Ok(format!("{}\n\n", module.print_as(&self.dumps.style).trim_end()).into())
    }

    fn run(&self, module: &mut Module, step: &Step) -> Result<(), Failed> {
        pipeline::dumps::run(module, step, &self.options, &self.dumps)
    }

    /// A transform script runs where the pipeline says. If it does not say, and has a pass of hopt's,
    /// the script runs first. With upstream's passes alone it stays, as in mlir-opt.
    fn transform(&mut self, source: &Source) -> Result<Vec<u8>, Failed> {
        let last_use = self.steps.iter().rposition(|step| step.is_upstream(script::INTERPRETER));
        let is_implied =
            last_use.is_none() && self.steps.iter().any(|it| matches!(it, Step::Own(_)));
        let mut module = self.timed(0, |driver| {
            let mut module = source.parse(&driver.options.reporter)?;
            if is_implied && script::is_in(&module) {
                driver.run(&mut module, &Step::Upstream(script::INTERPRETER.into()))?;
                script::remove(&module);
            }
            Ok::<_, Failed>(module)
        })?;
        for at in 0..self.steps.len() {
            self.timed(1 + at, |driver| driver.run(&mut module, &driver.steps[at]))?;
            (last_use == Some(at)).then(|| script::remove(&module));
        }
        self.timed(1 + self.steps.len(), |driver| driver.write(&module))
    }

    /// Returns the output, and whether all went as it should.
    fn process(&mut self, source: &Source, console: &Console) -> (Vec<u8>, bool) {
        let (keep, kept) = mpsc::channel();
        if self.flags.verify_diagnostics {
            let shown = console.reporter.clone();
            self.options.reporter = Reporter::new(move |event| match event {
                Event::Diagnostic(diagnostic) => _ = keep.send(diagnostic),
                other => shown.send(other),
            });
        }
        let (text, mut errors) = match self.transform(source) {
            Ok(text) => (text, Vec::new()),
            Err(Failed(errors)) => (Vec::new(), errors),
        };
        if self.flags.verify_diagnostics {
            errors =
                expectations::mismatches(source, &Vec::from_iter(kept.try_iter().chain(errors)));
        }
        let is_fine = errors.is_empty();
        errors.into_iter().for_each(|error| console.reporter.report(error));
        (text, is_fine)
    }

    fn timing_report(&self) -> String {
        let total: f64 = self.times.iter().sum();
        let rule = format!("==={}===\n", "-".repeat(73));
        let mut report = format!("{rule}{:^79}\n{rule}", "... Execution time report ...");
        report += &format!(
            "  Total Execution Time: {total:.4} seconds\n\n  ----Wall Time----  ----Name----\n"
        );
        let names = ["Parser"]
            .into_iter()
            .chain(self.steps.iter().map(Step::name))
            .chain(["Output", "Total"]);
        for (name, seconds) in names.zip(self.times.iter().chain([&total])) {
            report += &format!("  {seconds:8.4} ({:5.1}%)  {name}\n", 100.0 * seconds / total);
        }
        report
    }
}

pub fn main(arguments: Vec<OsString>, console: &Console) -> Result<()> {
    let (flags, steps) = parse_arguments(arguments)?;
    console.show_pass_flags();
    if flags.show_dialects {
        return output::print(&format!("Available Dialects: {}\n", extras::dialects().join(",")));
    }
    if flags.list_passes {
        return list_passes();
    }
    flags.ir.warn_of_hidden_passes(&steps, &console.reporter);
    context().set_allow_unregistered_dialects(flags.allow_unregistered_dialect);
    let source = Source::read_module(&flags.input)?;
    console.quote(&source);
    let options =
        flags.schedules.apply_to(flags.floats.apply_to(console.options(&flags.target)))?;
    flags.dump_pass_pipeline.then(|| output::note(&pipeline::dumps::spell(&steps)));
    let dumps = flags.ir.dumps();
    let mut driver = Driver { flags, options, dumps, times: vec![0.0; steps.len() + 2], steps };
    let (texts, outcomes): (Vec<Vec<u8>>, Vec<bool>) = if driver.flags.split_input_file {
        source.split().map(|part| driver.process(&part, console)).unzip()
    } else {
        [driver.process(&source, console)].into_iter().unzip()
    };
    if driver.flags.mlir_timing {
        output::note(&driver.timing_report());
    }
    let is_fine = outcomes.into_iter().all(|is_fine| is_fine);
    if is_fine || driver.flags.output == Path::new("-") {
        let joined = texts.join(format!("{SPLIT_MARKER}\n").as_bytes());
        output::write_bytes(&driver.flags.output, &joined)?;
    }
    if is_fine { Ok(()) } else { Err(Failed::default().into()) }
}
