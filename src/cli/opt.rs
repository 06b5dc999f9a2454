//! `hopt-opt`: runs passes on a module, in the manner of mlir-opt.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use clap::{CommandFactory, Parser};

use super::input::ScheduleFlags;
use super::llvm_style::{flag_name, llvm_style_arguments, parse_with_repeats};
use super::{Console, FloatFlags, TargetFlags, output};
use crate::codegen;
use crate::codegen::pipeline::{self, Own, Step};
use crate::diagnostic::{Event, Failed, Reporter};
use crate::mlir::source::{SPLIT_MARKER, Source, expectations};
use crate::mlir::{Module, context};

/// Runs hopt's passes, and MLIR's, on a module. Flags take one dash or two.
#[derive(Parser)]
#[command(name = "hopt-opt", version, after_help = pass_help(), args_override_self = true)]
#[command(override_usage = "hopt-opt [OPTIONS] [PASSES] [INPUT]")]
struct Flags {
    /// The file to read, or - for standard input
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
    /// Print the module on standard error before each pass
    #[arg(long)]
    mlir_print_ir_before_all: bool,
    /// Print the module on standard error after each pass
    #[arg(long)]
    mlir_print_ir_after_all: bool,
    /// Print ops in the generic form
    #[arg(long)]
    mlir_print_op_generic: bool,
    /// Print each op's location
    #[arg(long)]
    mlir_print_debuginfo: bool,
    /// Print attributes in place, without aliases
    #[arg(long)]
    mlir_print_local_scope: bool,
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
}

fn pass_help() -> String {
    let lines = Own::TABLE.iter().map(|(_, flag, help)| format!("  -{flag:<22}{help}\n"));
    format!(
        "Passes, which run in the order given:\n{}  -NAME[=OPTIONS]        Any of MLIR's own, as 'mlir-opt --help' lists them\n\nExample:\n  hopt-opt -hopt-all kernel.mlir -o fast.mlir",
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
fn parse_arguments() -> Result<(Flags, Vec<Step>)> {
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
    let mut arguments = llvm_style_arguments().into_iter().peekable();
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

    fn print(&self, module: &Module) -> String {
        let flags = &self.flags;
        let text = module.print(
            flags.mlir_print_op_generic,
            flags.mlir_print_debuginfo,
            flags.mlir_print_local_scope,
        );
        format!("{}\n\n", text.trim_end())
    }

    fn dump(&self, is_wanted: bool, when: &str, at: usize, module: &Module) {
        if is_wanted {
            output::note(&format!(
                "// -----// IR Dump {when} {} //----- //\n{}",
                self.steps[at].name(),
                self.print(module)
            ));
        }
    }

    fn transform(&mut self, source: &Source) -> Result<String, Failed> {
        let mut module = self.timed(0, |driver| source.parse(&driver.options.reporter))?;
        for at in 0..self.steps.len() {
            self.dump(self.flags.mlir_print_ir_before_all, "Before", at, &module);
            self.timed(1 + at, |driver| {
                pipeline::run(&mut module, &driver.steps[at], &driver.options)
            })?;
            self.dump(self.flags.mlir_print_ir_after_all, "After", at, &module);
        }
        Ok(self.timed(1 + self.steps.len(), |driver| driver.print(&module)))
    }

    /// Returns the output, and whether all went as it should.
    fn process(&mut self, source: &Source, console: &Console) -> (String, bool) {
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
            Err(Failed(errors)) => (String::new(), errors),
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

pub fn main(console: &Console) -> Result<()> {
    let (flags, steps) = parse_arguments()?;
    context().set_allow_unregistered_dialects(flags.allow_unregistered_dialect);
    let source = Source::read(&flags.input)?;
    console.quote(&source);
    let options =
        flags.schedules.apply_to(flags.floats.apply_to(console.options(&flags.target)))?;
    let mut driver = Driver { flags, options, times: vec![0.0; steps.len() + 2], steps };
    let (texts, outcomes): (Vec<String>, Vec<bool>) = if driver.flags.split_input_file {
        source.split().map(|part| driver.process(&part, console)).unzip()
    } else {
        [driver.process(&source, console)].into_iter().unzip()
    };
    if driver.flags.mlir_timing {
        output::note(&driver.timing_report());
    }
    let is_fine = outcomes.into_iter().all(|is_fine| is_fine);
    if is_fine || driver.flags.output == Path::new("-") {
        output::write(&driver.flags.output, &texts.join(&format!("{SPLIT_MARKER}\n")))?;
    }
    if is_fine { Ok(()) } else { Err(Failed::default().into()) }
}
