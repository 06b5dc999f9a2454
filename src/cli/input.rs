//! The files that `hopt build`, `run` and `tune` take, and the flags that choose schedules for them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Console, onnx};
use crate::codegen::log::report_damage;
use crate::codegen::{Given, Options, Printing};
use crate::content::{self, Content};
use crate::onnx::Model;
use crate::system::files;
use crate::tune::Log;

#[allow(deprecated)]
pub use super::released::{Input, quoting, read_arrays, warn_of_damage};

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
    if content::holds_model(path) {
        let model = Model::new(path, flags.settings(), flags.arrays()?, written);
        return Ok(Content::Model(Box::new(model)));
    }
    ensure!(!flags.has_sizes(), "--shape, --dim and --typical are for ONNX models");
    ensure!(!flags.has_weights(), "--weights is for ONNX models");
    Content::read(path, |source| console.quote(source))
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
