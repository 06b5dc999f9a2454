//! `hopt bench`: its flags, its progress and its outputs.

mod bars;
mod tables;

use std::cell::RefCell;
use std::mem::replace;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hopt_passes::ir::Scalar;

use super::output::{self, StatusLine};
use super::values::BenchGroup;
use super::{Console, TargetFlags};
use crate::bench::peers::{self, Peers};
use crate::bench::shape::Shape;
use crate::bench::suite::{self, Group, Variants};
use crate::bench::{Bench, paper, plans, polybench};
use crate::codegen::target;
use crate::diagnostic::{Event, Reporter};
use crate::mlir::source::Source;
use crate::system::files;

/// Races hopt's kernels against the BLAS libraries on this machine, and checks every result
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopt bench --paper\n  hopt bench 128x768x3072 --type f32\n  hopt bench --group polybench\n  hopt bench --json=suite.json --svg suite.svg\n  hopt bench --plans my-cpu.csv --group small,layers"
)]
pub struct Flags {
    /// Products to run, as MxNxK [default: the suite]
    shapes: Vec<Shape>,
    /// Run the steps of the paper, on its shape or the one given
    #[arg(long, conflicts_with_all = ["layouts", "group", "random", "dynamic", "attributes"])]
    paper: bool,
    /// Race dynamic sizes and transposed operands against the static kernel, on that shape too
    #[arg(long, conflicts_with_all = ["group", "random", "dynamic", "attributes"])]
    layouts: bool,
    /// Run only these groups of the suite
    #[arg(long, value_delimiter = ',', conflicts_with = "shapes")]
    group: Vec<BenchGroup>,
    /// Run only these kernels of --group polybench
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(polybench::KERNELS.iter().map(|kernel| kernel.name)))]
    kernel: Vec<String>,
    /// Divide the sizes of --group polybench by this
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    shrink: Option<u16>,
    /// Run this many random shapes of each group in place of the suite's
    #[arg(long, value_name = "N", conflicts_with = "shapes", value_parser = clap::value_parser!(u16).range(1..))]
    random: Option<u16>,
    /// The seed of those shapes
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Print the group and the sizes of each shape, and race nothing
    #[arg(long, conflicts_with_all = ["paper", "layouts", "plans"])]
    list: bool,
    /// The element types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', default_value = "f64,f32")]
    #[arg(value_parser = PossibleValuesParser::new(["f64", "f32"]).map(|name| if name == "f64" { Scalar::F64 } else { Scalar::F32 }))]
    types: Vec<Scalar>,
    /// Also run a kernel with dynamic sizes
    #[arg(long)]
    dynamic: bool,
    /// Also run a kernel whose B is a constant, packed when it is loaded
    #[arg(long, conflicts_with_all = ["paper", "layouts"])]
    packed_once: bool,
    /// Also run the product as a tensor expression and, with --dynamic, as one with symbolic sizes
    #[arg(long, conflicts_with_all = ["paper", "layouts", "plans"])]
    expression: bool,
    /// Also run a kernel with these attributes, such as 'K_C = 256, M_R = 4'; may be repeated
    #[arg(long, value_name = "LIST")]
    attributes: Vec<String>,
    /// Race a library from `hopt build --blas`, in place of a kernel for each shape
    #[arg(long, value_name = "FILE", conflicts_with_all = ["paper", "layouts"])]
    blas: Option<PathBuf>,
    /// Time the planner's plan and its rivals, keep them in this file, and report how well it chooses
    #[arg(long, value_name = "FILE", conflicts_with_all = ["paper", "layouts", "blas", "dynamic", "packed_once", "attributes", "threads", "json", "svg"])]
    plans: Option<PathBuf>,
    /// How many rivals to time for each shape, beside the plans that the file has
    #[arg(long, value_name = "N", default_value_t = 20, requires = "plans")]
    rivals: u8,
    #[command(flatten)]
    target: TargetFlags,
    /// The least number of rounds in each race
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Where to look for libraries first [default: where scripts/peers.sh installs them]
    #[arg(long, value_name = "DIR", env = "HOPT_PEERS")]
    peers: Option<PathBuf>,
    /// Write JSON in place of the table or, with a file, beside it
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-")]
    json: Option<PathBuf>,
    /// Write a chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Flags {
    fn shapes(&self) -> Vec<(&'static str, Shape)> {
        if !self.shapes.is_empty() {
            return self.shapes.iter().map(|shape| ("given", *shape)).collect();
        }
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut shapes = Vec::new();
        for group in Group::ALL.into_iter().filter(|group| {
            self.group.is_empty() || self.group.contains(&BenchGroup::Products(*group))
        }) {
            let own: Vec<Shape> = match self.random {
                Some(count) => (0..count).map(|_| group.random_shape(&mut random)).collect(),
                None => group.shapes().into(),
            };
            shapes.extend(own.into_iter().map(|shape| (group.name(), shape)));
        }
        shapes
    }

    /// `None` if products are to run.
    fn polybench_kernels(&self) -> Result<Option<Vec<&'static polybench::Kernel>>> {
        if !self.group.contains(&BenchGroup::PolyBench) {
            let is_unused = self.kernel.is_empty() && self.shrink.is_none();
            ensure!(is_unused, "--kernel and --shrink need --group polybench");
            return Ok(None);
        }
        let for_products = [
            ("another group", self.group.iter().any(|group| *group != BenchGroup::PolyBench)),
            ("--type f32", !self.types.contains(&Scalar::F64)),
            ("--random", self.random.is_some()),
            ("--dynamic", self.dynamic),
            ("--packed-once", self.packed_once),
            ("--expression", self.expression),
            ("--attributes", !self.attributes.is_empty()),
            ("--blas", self.blas.is_some()),
            ("--plans", self.plans.is_some()),
        ];
        for (flag, is_given) in for_products {
            ensure!(!is_given, "--group polybench cannot be used with {flag}");
        }
        let is_chosen = |kernel: &&polybench::Kernel| {
            self.kernel.is_empty() || self.kernel.iter().any(|name| name == kernel.name)
        };
        Ok(Some(polybench::KERNELS.iter().filter(is_chosen).collect()))
    }
}

/// A terminal gets each step on one line. A log gets each race once.
#[derive(Default)]
struct Progress {
    status: StatusLine,
    race: String,
}

impl Progress {
    fn show(&mut self, step: &str) {
        let race = step.split(':').next().unwrap_or(step);
        if self.status.is_on_terminal() {
            self.status.show(step);
        } else if !replace(&mut self.race, race.into()).ends_with(race)
            && !step.contains(": compiling")
        {
            output::note(&format!("{race}\n"));
        }
    }
}

/// The file is written after each shape, so that a run can be stopped. Returns the table of losses.
fn time_plans(bench: &Bench<'_>, flags: &Flags, path: &Path) -> Result<String> {
    ensure!(path != Path::new("-"), "--plans needs a file");
    let mut all = if path.exists() { plans::read(&Source::read(path)?)? } else { Vec::new() };
    for (_, shape) in flags.shapes() {
        for element in &flags.types {
            plans::time(bench, &mut all, (shape, *element), flags.rivals.into())?;
            output::write(path, &plans::text(&all)?)?;
        }
    }
    Ok(tables::losses(&plans::losses(&all, &bench.options.cpu_or_host())))
}

pub fn run(flags: &Flags, console: &Console) -> Result<()> {
    let is_one_shape = flags.paper || flags.layouts;
    ensure!(!is_one_shape || flags.shapes.len() <= 1, "--paper and --layouts take one shape");
    if flags.list {
        let lines = flags.shapes().into_iter().map(|(group, shape)| format!("{group} {shape}\n"));
        return output::print(&lines.collect::<String>());
    }
    let kernels = flags.polybench_kernels()?;
    if let Some(directory) = &flags.peers {
        std::fs::read_dir(directory)
            .with_context(|| format!("cannot read '{}'", directory.display()))?;
    }
    // A run takes minutes, which a mistyped folder should not cost.
    let outputs = || flags.json.iter().chain(&flags.svg).chain(&flags.plans);
    outputs().try_for_each(|path| files::check_writable(path))?;
    files::check_distinct(outputs())?;

    let mut options = console.options(&flags.target);
    // The kernels' text is hopt's own, so only the planner's reasons are of use, and without a place.
    let (shown, is_explaining) = (console.reporter.clone(), options.is_explaining);
    options.reporter = Reporter::new(move |event| match event {
        Event::Diagnostic(remark) if is_explaining && !remark.message.starts_with("-hopt") => {
            shown.show(&format!("{}\n", remark.message));
        }
        Event::Diagnostic(warning) if warning.position.is_none() => {
            shown.warn(&warning.message);
        }
        _ => {}
    });
    let machine = options.cpu_or_host();
    target::check_runnable(&machine)?;
    let directory = flags.peers.clone().or_else(peers::default_directory);
    let peers = match kernels {
        Some(_) => Peers::default(),
        None => Peers::find(directory.as_deref(), &machine, options.threads),
    };
    for complaint in peers.complaints.iter().filter(|_| !flags.layouts) {
        console.reporter.warn(complaint);
    }
    let progress = RefCell::new(Progress::default());
    let bench = Bench {
        options,
        peers,
        rounds: flags.rounds.into(),
        progress: &|step| progress.borrow_mut().show(step),
    };
    if let Some(path) = &flags.plans {
        let outcome = time_plans(&bench, flags, path);
        drop(progress.take());
        return output::print(&outcome?);
    }
    let shape = flags.shapes.first().copied().unwrap_or(paper::SHAPE);
    let variants = Variants {
        dynamic: flags.dynamic,
        packed_once: flags.packed_once,
        expression: flags.expression,
        attributes: flags.attributes.clone(),
        blas: flags.blas.clone(),
    };
    let report = match &kernels {
        Some(kernels) => polybench::run(&bench, kernels, flags.shrink.unwrap_or(1).into()),
        None if flags.paper => paper::steps(&bench, shape, &flags.types),
        None if flags.layouts => paper::layouts(&bench, shape, &flags.types),
        None => suite::run(&bench, &flags.shapes(), &flags.types, &variants),
    };
    drop(progress.take());
    let report = report?;

    if let Some(path) = &flags.json {
        output::write(path, &(serde_json::to_string_pretty(&report)? + "\n"))?;
    }
    if let Some(path) = &flags.svg {
        output::write(path, &bars::svg(&report, is_one_shape)?)?;
    }
    if flags.json.iter().chain(&flags.svg).any(|path| path.as_os_str() == "-") {
        return Ok(());
    }
    output::print(&match kernels {
        Some(_) => tables::by_kernel(&report),
        None if is_one_shape => tables::by_contender(&report),
        None => tables::by_shape(&report),
    })
}
