//! Tunes what a [`Compiler`] would compile.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::background::while_compiling;
use super::{Compiler, Error, Source};
use crate::codegen::log::report_damage;
use crate::diagnostic::Event;
use crate::tune::{
    self, Budget, Log, LogFile, Processor, Progress, Settings, Strategy, Summary, WorkerProcess,
};

/// For one candidate.
const TIME_LIMIT: Duration = Duration::from_secs(10);

impl Compiler {
    /// Searches for faster schedules of a model's or a function's kernels, by measuring them. The log
    /// that it returns is for [`Compiler::log`], with the same threads and dimensions.
    ///
    /// A budget that has no limit gets a minute. `worker` runs `hopt worker`. With a `file`, the
    /// search goes on from the trials there, and adds each of its own as that ends.
    pub fn tune(
        &self,
        source: impl Into<Source>,
        budget: Budget,
        file: Option<&Path>,
        mut worker: Command,
    ) -> Result<(Log, Summary), Error> {
        let (source, model, started) = (source.into(), self.settings()?, Instant::now());
        let (file, time) = (file.map(Path::to_path_buf), budget.time_or_default());
        // Ctrl-C must not reach it, or a sound candidate would be logged as one that crashed.
        worker.process_group(0);
        self.without_log().in_background(move |options| {
            let (machine, threads, reporter) =
                (options.cpu_or_host(), options.threads, &options.reporter);
            let (processor, mut assignments) = (Processor::Cpu(machine, threads), Vec::new());
            reporter.send(Event::Progress { done: 0, total: 1, message: "finding the kernels" });
            {
                let _running = while_compiling();
                let content = (source.read(model)?, source.name());
                tune::assign(&mut assignments, content, None, processor, options)?;
            }
            let mut log = file.as_deref().map(LogFile::open).transpose()?.unwrap_or_default();
            file.inspect(|path| report_damage(path, &log.damage, reporter));
            let time = time.map(|time| time.saturating_sub(started.elapsed()));
            let budget = Budget { time, ..budget };
            let settings =
                Settings { machine, threads, budget, strategy: Strategy::default(), seed: 1 };
            let mut show = |progress: &Progress<'_>| {
                progress.warning().inspect(|warning| reporter.warn(warning));
                let [done, left] =
                    [started.elapsed(), progress.time_left].map(|it| it.as_millis() as usize);
                let (total, message) = (done + left + 1, &progress.message());
                reporter.send(Event::Progress { done, total, message });
            };
            let mut runner = WorkerProcess::new(worker, TIME_LIMIT).stopped_with(reporter);
            let summary =
                tune::tune_on(processor, assignments, &settings, &mut runner, &mut log, &mut show)?;
            Ok((log.log, summary))
        })
    }
}
