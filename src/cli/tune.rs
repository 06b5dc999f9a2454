//! `hopt tune`: its flags, its progress and its report.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hopt_passes::space::Template;

use super::device::DeviceFlags;
use super::input;
use super::output::{self, StatusLine};
use super::pool::{self, TuneFlags};
use super::{Console, TargetFlags, curve, table};
use crate::codegen::log::report_damage;
use crate::codegen::{Options, target};
use crate::diagnostic::{self, Event, Reporter};
use crate::mlir::source::Source;
use crate::system::files;
use crate::tune::{
    self, Assignment, Budget, LogFile, Processor, Progress, Runner, Settings, Status, Strategy,
    Summary, WorkerProcess,
};

const MAX_TIME: Duration = Duration::from_secs(100_000_000);

/// Searches for faster schedules than the default, by measuring them on this computer or in a pool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hopt tune model.onnx --shape x=1x3x224x224 --time 10m --log model.jsonl
  hopt tune examples/conv2d.te --time 60s --log conv.jsonl --plot conv.svg
  hopt tune examples/conv2d.te --device cuda --time 60s --log conv.jsonl
  hopt tune model.onnx --pool nats://HOST:4222 --cpu neoverse-n1 --time 10m --log model.jsonl
  hopt build examples/conv2d.te --log conv.jsonl -o libconv.so")]
pub struct Flags {
    /// ONNX models, tensor expressions (.te) or MLIR files, whose workloads share the budget
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The log to append to. A search goes on from what it has
    #[arg(long, value_name = "FILE.jsonl", required_unless_present = "print_sketches")]
    log: Option<PathBuf>,
    /// Stop when the log has this many trials of these workloads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    trials: Option<u32>,
    /// Stop after this long, such as 90s, 10m or 1h30m [default: 60s, unless there is --trials]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    time: Option<Duration>,
    /// A schedule with knobs to search, in place of the sketches
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// How candidates are chosen
    #[arg(long, value_name = "HOW", value_enum, default_value_t)]
    search: Strategy,
    /// The seed of the candidates that are sampled
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The most time for one candidate
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    timeout: Duration,
    /// Draw the best speed after each trial
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Print the templates that would be searched, and tune nothing
    #[arg(long)]
    print_sketches: bool,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    model: super::onnx::Flags,
    #[command(flatten)]
    pool: TuneFlags,
}

/// A time such as `1h 30m`, or any number with one unit after it. No unit means seconds.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let scaled = || {
        let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let unit =
            humantime::parse_duration(&format!("1{}", if unit.is_empty() { "s" } else { unit }));
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit.ok()?.as_secs_f64()).ok()
    };
    // `M` would be months, where minutes were surely meant.
    let is_meant = |time: &Duration| !time.is_zero() && *time < MAX_TIME && !text.contains('M');
    (humantime::parse_duration(text).ok().or_else(scaled).filter(is_meant))
        .ok_or("a time is a positive number and ms, s, m or h".into())
}

fn requests(
    flags: &Flags,
    processor: Processor,
    options: &Options,
    console: &Console,
) -> Result<Vec<Assignment>> {
    let read = |source: Source| {
        console.quote(&source);
        source.text.parse::<Template>().map_err(|error| source.error(error))
    };
    let template =
        flags.template.as_deref().map(Source::read).transpose()?.map(read).transpose()?;
    let mut requests: Vec<Assignment> = Vec::new();
    for file in &flags.files {
        let written = Vec::from_iter(flags.log.iter().chain(&flags.plot));
        let content = input::open(file, &flags.model, &written, console)?;
        tune::assign(&mut requests, (content, file), template.as_ref(), processor, options)?;
    }
    ensure!(
        template.is_none() || requests.len() == 1,
        "a template is for one workload, but there are {}",
        requests.len()
    );
    Ok(requests)
}

/// `worker` runs `hopt worker`.
pub fn run(flags: &Flags, worker: Command, console: &Console) -> Result<()> {
    let (started, gpu) = (Instant::now(), flags.device.open()?.map(|queue| queue.gpu));
    let mut options = Options { gpu, ..console.options(&flags.target) };
    let status = SharedStatus::default();
    let pool = flags.pool.open(&mut options, &status.reporter())?;
    let budget = Budget { trials: flags.trials.map(|trials| trials as usize), time: flags.time };
    let (machine, time) = (options.cpu_or_host(), budget.time_or_default());
    let mut settings = Settings {
        machine,
        threads: options.threads,
        budget,
        strategy: flags.search,
        seed: flags.seed,
    };
    let processor = match gpu.zip(flags.device.device) {
        Some((gpu, device)) => Processor::Gpu(gpu, device),
        None => Processor::Cpu(machine, options.threads),
    };
    let requests = requests(flags, processor, &options, console)?;
    let Some(path) = flags.log.as_ref().filter(|_| !flags.print_sketches) else {
        let each = |request: &Assignment| {
            let template = |template: &Template| {
                format!(
                    "# {}, {:.3e} configurations\n{template}\n",
                    diagnostic::one_line(&request.name),
                    template.size()
                )
            };
            request.templates.iter().map(template).collect::<String>()
        };
        return output::print(&requests.iter().map(each).collect::<String>());
    };
    if pool.is_none() {
        target::check_runnable(&machine)?;
    }
    flags.plot.iter().try_for_each(|plot| files::check_writable(plot))?;
    files::check_distinct(flags.template.iter().chain([path]).chain(&flags.plot))?;
    let mut log = LogFile::open(path)?;
    report_damage(path, &log.damage, &console.reporter);

    crate::system::process::ignore_closed_pipes();
    let keys = Vec::from_iter(requests.iter().map(|request| request.subject.key()));
    let mut here = WorkerProcess::new(worker, flags.timeout);
    let dispatcher = pool.as_ref().map(|pool| pool.dispatcher(path, &keys, flags.timeout));
    let mut dispatcher = dispatcher.transpose()?;
    let tally = dispatcher.as_ref().map(|dispatcher| dispatcher.tally());
    let runner: &mut dyn Runner = match &mut dispatcher {
        Some(dispatcher) => dispatcher,
        None => &mut here,
    };
    settings.budget.time = time.map(|time| time.saturating_sub(started.elapsed()));
    let summary =
        tune::tune_on(processor, requests, &settings, runner, &mut log, &mut |progress| {
            let workers = pool.as_ref().zip(tally.as_ref()).map(|(pool, it)| pool.progress(it));
            status.show(progress, started.elapsed(), workers)
        });
    status.clear();
    drop(dispatcher);
    let summary = summary?;
    if let Some(plot) = &flags.plot {
        let (name, threads) = processor.in_logs();
        let own = log.log.on(&name, threads).of(&keys[0]).into_iter().filter(|_| keys.len() == 1);
        let points: Vec<Option<f64>> = own.map(|record| record.speedup).collect();
        let title = flags.files[0].file_name().unwrap_or_default().to_string_lossy();
        output::write(plot, &curve::svg(&title, &summary.curve, &points)?)?;
    }
    let workers = tally.as_ref().map(pool::report).unwrap_or_default();
    output::print(&(report(&summary) + &workers))
}

/// The progress line, which a pool's warnings interrupt from its own thread.
#[derive(Clone, Default)]
struct SharedStatus(Arc<Mutex<StatusLine>>);

impl SharedStatus {
    fn line(&self) -> MutexGuard<'_, StatusLine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reporter(&self) -> Reporter {
        let status = self.clone();
        Reporter::new(move |event| {
            if let Event::Diagnostic(diagnostic) = event {
                status.line().interrupt(&format!("{diagnostic}\n"));
            }
        })
    }

    fn show(&self, progress: &Progress<'_>, elapsed: Duration, workers: Option<String>) {
        let mut line = self.line();
        if let Some(warning) = progress.warning() {
            line.interrupt(&format!("warning: {warning}\n"));
        }
        let [done, total] = [elapsed, elapsed + progress.time_left].map(|it| it.as_millis() as u64);
        match workers {
            Some(workers) => line.show_share_and(done, total, &progress.message(), &workers),
            None => line.show_share(done, total, &progress.message()),
        }
    }

    fn clear(&self) {
        *self.line() = StatusLine::default();
    }
}

fn report(summary: &Summary) -> String {
    let mut rows =
        vec![table::titles(["workload", "trials", "default ms", "best ms", "speedup", "GFLOPS"])];
    for (name, operations, default, speedup, trials) in &summary.workloads {
        let best = default / speedup;
        let mut row = vec![format!("{name:.40}"), trials.to_string()];
        if default.is_finite() {
            row.extend([default, &best].map(|seconds| format!("{:.4}", 1e3 * seconds)));
            row.extend([format!("{speedup:.3}"), format!("{:.1}", operations / best / 1e9)]);
        }
        rows.push(row);
    }
    let mut text = table::plain(&rows, &[0]);
    let (trials, seconds) = (summary.records.len(), summary.elapsed.as_secs_f64());
    let failed = summary.records.iter().filter(|record| record.status != Status::Ok).count();
    text += &match trials {
        0 => "No trial was made: the budget is spent, or the log has every candidate.".into(),
        _ => format!(
            "{trials} trials in {seconds:.1} s, {:.2} s each; {failed} failed.",
            seconds / trials as f64
        ),
    };
    text + &summary
        .rank_correlation
        .map(|rho| format!(" Rank correlation of predicted and measured speed: {rho:.2}."))
        .unwrap_or_default()
        + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_have_any_number_or_several_units() {
        let released =
            [("90", 90.0), ("2.5", 2.5), ("250ms", 0.25), ("10m", 600.0), ("1.5h", 5400.0)];
        let odd = [(".5s", 0.5), ("5.s", 5.0), ("+2m", 120.0), ("1e3ms", 1.0), ("1E-1", 0.1)];
        let joined = [("1h30m", 5400.0), ("2min 5s", 125.0)];
        for (text, seconds) in [&released[..], &odd, &joined].concat() {
            assert_eq!(duration(text).map(|time| time.as_secs_f64()), Ok(seconds), "{text}");
        }
        for text in ["", "s", "0", "0s", "-1s", "inf", "nans", "1e8", "1e300h", "10M", "3 pints"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
