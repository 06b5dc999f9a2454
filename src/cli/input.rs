//! The files that `hopt build`, `run` and `tune` take, and the flags that choose schedules for them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hopt_passes::te::Function;

use super::{Console, onnx};
use crate::codegen::log::Damage;
use crate::codegen::{Given, Options, Printing, expression};
use crate::diagnostic::{self, Diagnostic, Position, Reporter, Severity};
use crate::mlir::source::Source;
use crate::onnx::Model;
use crate::system::files;
use crate::tune::Log;

#[allow(deprecated)]
pub use super::released::{Input, quoting, read_arrays, warn_of_damage};

/// A pipe is not looked into, since it can be read only once.
fn starts_as_model(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && hopt_graph::onnx::proto::is_model(&start)
}

/// What a file holds, by its extension or by how it starts.
pub(super) enum Content {
    Expression(Box<Function>),
    Module(Source),
    Model(Box<Model>),
}

impl Content {
    /// `written` are the files that the command will write, none of which may be read here.
    pub(super) fn open(
        path: &PathBuf,
        flags: &onnx::Flags,
        written: &[&PathBuf],
        console: &Console,
    ) -> Result<Content> {
        flags.check()?;
        for read in flags.inputs.iter().map(|(_, file)| file).chain([path]) {
            files::check_distinct(written.iter().copied().chain([read]))?;
        }
        let has = |wanted: &str| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        if has("onnx") || starts_as_model(path) {
            return Ok(Content::Model(Box::new(Model::new(
                path,
                flags.settings(),
                flags.arrays()?,
                written,
            ))));
        }
        ensure!(!flags.has_sizes(), "--shape, --dim and --typical are for ONNX models");
        let source = if has("te") { Source::read(path) } else { Source::read_module(path) }?;
        console.quote(&source);
        Ok(if has("te") {
            Content::Expression(Box::new(expression::parse(&source)?))
        } else {
            Content::Module(source)
        })
    }
}

pub(super) fn report_damage(path: &Path, damage: &[Damage], reporter: &Reporter) {
    for Damage { line, column, reason, .. } in damage.iter().take(8) {
        let position = Position { file: path.display().to_string(), line: *line, column: *column };
        let message = format!("{}; it is skipped", diagnostic::one_line(reason));
        reporter.report(Diagnostic::new(Severity::Warning, Some(position), message));
    }
}

#[derive(clap::Args, Clone, Debug)]
pub struct ScheduleFlags {
    /// A tuning log, whose best record for each workload is applied
    #[arg(long, value_name = "FILE.jsonl")]
    pub log: Option<PathBuf>,
    /// A schedule for the tensor expression, in place of the default
    #[arg(long, value_name = "FILE", conflicts_with = "log")]
    pub schedule: Option<PathBuf>,
    #[command(flatten)]
    printing: PrintFlags,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Printing, on standard error")]
struct PrintFlags {
    /// Print each tensor expression
    #[arg(long)]
    print_expression: bool,
    /// Print the schedule that each gets
    #[arg(long)]
    print_schedule: bool,
    /// Print the affine IR after this many steps of it
    #[arg(long, value_name = "STEPS")]
    print_ir_after: Option<usize>,
}

impl ScheduleFlags {
    pub fn apply_to(&self, options: Options) -> Result<Options> {
        let mut log = Log::default();
        if let Some(path) = &self.log {
            let damage;
            (log, damage) = Log::read_with_damage(path)?;
            report_damage(path, &damage, &options.reporter);
            let name = options.gpu.map_or(options.cpu_or_host().name.into(), |gpu| gpu.name());
            let threads = options.threads;
            if log.on(&name, threads).is_empty() {
                let threads = options.gpu.is_none().then(|| format!(" with --threads {threads}"));
                let (path, threads) = (path.display(), threads.unwrap_or_default());
                options.reporter.warn(format!("'{path}' has no record for {name}{threads}"));
            }
        }
        let schedule = self.schedule.as_deref().map(Given::read).transpose()?.map(Arc::new);
        let printing = Printing {
            expression: self.printing.print_expression,
            schedule: self.printing.print_schedule,
            ir_after: self.printing.print_ir_after,
        };
        Ok(Options { log: Arc::new(log), schedule, printing, ..options })
    }
}

/// `NAME=VALUE`. A name may have an equals sign in it, if the value has none.
pub fn named<T: std::str::FromStr<Err: std::fmt::Display>>(
    text: &str,
) -> Result<(String, T), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.parse().map_err(|error: T::Err| error.to_string())?))
}
