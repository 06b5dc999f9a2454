//! `hopt build`: its flags and its files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hopt_passes::gpu::Gpu;
use hopt_passes::ir::Scalar;
use hopt_passes::machine::Machine;
use hopt_passes::product::{Extent, Factor, Product};
use hopt_passes::schedule::Target;

use super::input::{self, ScheduleFlags};
use super::{Console, FloatFlags};
use crate::codegen::export::{self, Caller, Format, Linker, interface};
use crate::codegen::gpu::function::Function;
use crate::codegen::gpu::library::Export;
use crate::codegen::{self, gpu, target};
use crate::content::Content;
use crate::mlir::hop;
use crate::system::files;
use crate::{diagnostic, onnx};

/// Compiles to a library, an object, assembly or LLVM IR, which needs nothing of hopt's to run
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["file", "matmul", "blas"]))]
#[command(after_help = "Examples:
  hopt build kernel.mlir -o libkernel.so
  hopt build --matmul 128x768x3072 --type f32 -o libmatmul.a
  hopt build model.onnx --dim sequence_length=1..512 -o libmodel.so
  hopt build examples/dense.te --gpu sm_90 -o libdense.so
  hopt build --blas --cpu x86-64,haswell,x86-64-v4 -o libhoptblas.so")]
pub struct Flags {
    /// The file to compile: MLIR, a tensor expression (.te) or an ONNX model
    file: Option<PathBuf>,
    /// The file to write: a .so, .a, .o, .s or .ll, or with --gpu a .ptx
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The C header to write [default: the output's name with .h, beside a library or object]
    #[arg(long, value_name = "FILE")]
    header: Option<PathBuf>,
    /// The function's name, for a product, an expression or a model [default: matmul, or the file's stem]
    #[arg(long, conflicts_with = "blas")]
    name: Option<String>,
    /// Build sgemm_, dgemm_, cblas_sgemm and cblas_dgemm
    #[arg(long)]
    blas: bool,
    /// The CPUs to compile for, by LLVM's names or machine files. With several, the library picks one when it is loaded [default: the host]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = target::from_flag)]
    cpu: Vec<Machine>,
    /// The system to compile for: x86_64-linux-gnu or aarch64-linux-gnu
    #[arg(long, value_name = "TRIPLE", value_parser = target::of_triple)]
    target: Option<Machine>,
    /// The NVIDIA GPU to compile for, such as sm_90. The output is a .ptx, .so or .a
    #[arg(long, value_name = "NAME", value_parser = gpu::named)]
    #[arg(conflicts_with_all = ["blas", "cpu", "target", "threads", "flush_subnormals"])]
    gpu: Option<Gpu>,
    /// The threads to share large products among, through OpenMP
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(i64).range(1..=codegen::MAX_THREADS))]
    threads: i64,
    /// The C compiler that links a shared library [default: cc, or the target's gcc]
    #[arg(long, value_name = "PROGRAM", env = "HOPT_LINKER")]
    linker: Option<OsString>,
    /// Print each choice of the planner, and its reason, on standard error
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    floats: FloatFlags,
    #[command(flatten)]
    schedules: ScheduleFlags,
    #[command(flatten)]
    product: ProductFlags,
    #[command(flatten)]
    model: super::onnx::Flags,
    /// An input, or a FILE.npz with several, to measure the error of --weights on; may be repeated
    #[arg(long = "sample", value_name = "NAME=FILE.npy", value_parser = super::onnx::feed, requires = "weights", help_heading = "ONNX models")]
    samples: Vec<(String, PathBuf)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "One product")]
struct ProductFlags {
    /// Build C = alpha A B + beta C. A size of ? becomes a parameter
    #[arg(long, value_name = "MxNxK", value_parser = sizes)]
    matmul: Option<[Extent; 3]>,
    /// The type of A and B
    #[arg(long = "type", value_name = "TYPE", default_value = "f32", conflicts_with_all = ["file", "blas"])]
    #[arg(value_parser = PossibleValuesParser::new(["f64", "f32", "f16", "bf16", "i8", "i32"]).try_map(|name| Scalar::from_name(&name).ok_or("no such type")))]
    element: Scalar,
    /// The factor of A B
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true, conflicts_with_all = ["file", "blas"])]
    alpha: f64,
    /// The factor of C. With 0, C is only written
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true, conflicts_with_all = ["file", "blas"])]
    beta: f64,
    /// The matrices that are column-major
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', value_parser = ["A", "B", "C"], conflicts_with_all = ["file", "blas"])]
    column_major: Vec<String>,
}

fn sizes(text: &str) -> Result<[Extent; 3], String> {
    let size = |part: &str| match part {
        "?" => Some(None),
        _ => part.parse().ok().filter(|size| (1..=hop::MAX_SIZE).contains(size)).map(Some),
    };
    let sizes: Option<Vec<Extent>> = text.split(['x', 'X']).map(size).collect();
    sizes.and_then(|sizes| sizes.try_into().ok()).ok_or(format!(
        "a shape is MxNxK, such as 128x768x3072, each size from 1 to {} or ?",
        hop::MAX_SIZE
    ))
}

impl ProductFlags {
    fn product(&self) -> Option<Product> {
        let layouts =
            ["A", "B", "C"].map(|name| self.column_major.iter().any(|given| given == name));
        let (alpha, beta) = (Factor::Constant(self.alpha), Factor::Constant(self.beta));
        Some(Product { alpha, beta, ..Product::with_layouts(self.element, self.matmul?, layouts) })
    }
}

impl Flags {
    /// Empty if the input may choose.
    fn machines(&self) -> Result<Vec<Machine>> {
        let mut machines: Vec<Machine> = Vec::new();
        for cpu in &self.cpu {
            let (first, own) = (self.target.unwrap_or(self.cpu[0]), target::architecture(cpu.isa));
            let wanted = target::architecture(first.isa);
            ensure!(own == wanted, "{} is an {own} CPU, but the library is for {wanted}", cpu.name);
            machines.extend((!machines.contains(cpu)).then_some(*cpu));
        }
        machines.extend(self.target.filter(|_| self.cpu.is_empty()));
        Ok(machines)
    }

    fn name(&self) -> String {
        let stem = self.file.as_ref().and_then(|input| input.file_stem());
        let stem = stem.map(|stem| stem.to_string_lossy().into_owned());
        self.name.clone().or(stem).unwrap_or("matmul".into())
    }

    fn header(&self, format: Format) -> Option<PathBuf> {
        let mut path = self.output.clone();
        while format == Format::Shared && path.extension().is_some_and(|last| last != "so") {
            path.set_extension("");
        }
        self.header.clone().or(format.is_binary().then(|| path.with_extension("h")))
    }
}

/// A header that hopt did not write is somebody's source code.
fn check_replaceable(header: &Path) -> Result<()> {
    let is_foreign =
        |text: Vec<u8>| !text.is_empty() && !text.starts_with(interface::BANNER.as_bytes());
    ensure!(
        !(header.is_file() && std::fs::read(header).is_ok_and(is_foreign)),
        "'{}' was not written by hopt, so it is not replaced; name another header with --header",
        header.display()
    );
    files::check_writable(header)
}

pub fn run(flags: &Flags, console: &Console) -> Result<()> {
    let format = Format::of(&flags.output)?;
    ensure!(flags.file.is_some() || !flags.model.has_weights(), "--weights is for ONNX models");
    match flags.gpu {
        Some(_) => ensure!(
            format == Format::Ptx || format.is_library(),
            "with --gpu, the output must end in .ptx, .so or .a"
        ),
        None => ensure!(format != Format::Ptx, "a .ptx is for a GPU; name one, as in --gpu sm_90"),
    }
    ensure!(format != Format::Ptx || flags.header.is_none(), "a .ptx has no header");
    let header = flags.header(format);
    files::check_writable(&flags.output)?;
    let written = Vec::from_iter(header.iter().chain([&flags.output]));
    files::check_distinct(
        written.iter().copied().chain(&flags.schedules.log).chain(&flags.schedules.schedule),
    )?;
    header.iter().try_for_each(|header| check_replaceable(header))?;
    let input = flags
        .file
        .as_ref()
        .map(|path| input::open(path, &flags.model, &written, console))
        .transpose()?;
    if let Some(Content::Model(model)) = &input {
        for (_, path) in &flags.samples {
            files::check_distinct(written.iter().copied().chain([path]))?;
        }
        let options = codegen::Options { reporter: console.reporter.clone(), ..Default::default() };
        match model.describe_rounding(super::onnx::read_all(&flags.samples)?, &options) {
            Ok(text) => text.iter().for_each(|text| console.reporter.show(text)),
            // Inputs that nobody chose may not suit the model, which can be built all the same.
            Err(error) if flags.samples.is_empty() => console.reporter.warn(format!(
                "the error of --weights was not measured; give inputs with --sample: {error:#}"
            )),
            Err(error) => return Err(error),
        }
    }
    let artifact = match &flags.gpu {
        Some(gpu) => compile_for_gpu(flags, gpu, input.as_ref(), format, console),
        None => compile(flags, input.as_ref(), format, console),
    }?;
    artifact.warnings.iter().for_each(|warning| console.reporter.warn(warning));
    let header = header.as_deref().map(|path| (path, artifact.header.as_bytes()));
    let made = [&[(flags.output.as_path(), &artifact.bytes[..])], header.as_slice()].concat();
    files::write_together(&made)?;
    // Scripts that were written for the release count on silence where only code is asked for.
    if matches!(input, Some(Content::Model(_))) && format.is_library() {
        let paths =
            Vec::from_iter(made.iter().map(|(path, _)| path.display().to_string())).join(" and ");
        let summary = artifact.summary.or(flags.gpu.map(|gpu| format!("for {}", gpu.name())));
        let line = format!("built {paths}: {}", summary.unwrap_or_default());
        console.reporter.show(&(diagnostic::one_line(&line) + "\n"));
    }
    Ok(())
}

fn compile(
    flags: &Flags,
    input: Option<&Content>,
    format: Format,
    console: &Console,
) -> Result<export::Artifact> {
    let mut machines = flags.machines()?;
    if let Some(Content::Module(source)) = input.filter(|_| machines.is_empty())
        && source.text.contains("hopt.cpu")
    {
        machines.extend(target::recorded(&codegen::pipeline::load(source, &Default::default())?)?);
    }
    machines.extend(machines.is_empty().then(target::host));
    let symbol = &interface::symbol(&flags.name());
    let mut compile = |machine| {
        let options = codegen::Options {
            is_explaining: flags.explain,
            reporter: console.reporter.clone(),
            ..codegen::Options::new(machine, flags.threads)
        };
        let options = flags.schedules.apply_to(flags.floats.apply_to(options))?;
        let exported = match (input, flags.product.product()) {
            (Some(Content::Module(source)), _) => export::module::export_all(source, &options)?,
            (Some(Content::Model(model)), _) => {
                return onnx::library::compile(model, symbol, format, &options);
            }
            (Some(Content::Expression(function)), _) => {
                let target = Target::new(machine, options.threads);
                let variants = codegen::expression::choose_for(function, &target, &options)?;
                export::expression::export(function, &variants, symbol, Caller::Library, &options)?
            }
            (None, Some(product)) => {
                export::product::check_factors(&product)?;
                export::product::export(&product, "", symbol, Caller::Library, &options)?
            }
            (None, None) => export::blas::export(&options)?,
        };
        exported.translate(&options)
    };
    export::run(
        &machines,
        &mut compile,
        format,
        &Linker::new(flags.linker.clone(), machines[0].isa, &flags.output),
    )
}

fn gpu_exports(
    flags: &Flags,
    gpu: &Gpu,
    input: Option<&Content>,
    console: &Console,
) -> Result<Vec<Export>> {
    let options = codegen::Options {
        gpu: Some(*gpu),
        is_explaining: flags.explain,
        reporter: console.reporter.clone(),
        ..Default::default()
    };
    let options = flags.schedules.apply_to(options)?;
    let plan = match input {
        Some(Content::Module(source)) => return gpu::function::exports(source, gpu, &options),
        Some(Content::Model(model)) => model.plan(gpu, &options)?,
        Some(Content::Expression(function)) => {
            let dag = gpu::plain(function)?;
            gpu::plan_of_expression(dag, gpu::compile(dag, gpu, &options)?)
        }
        None => {
            let product = flags.product.product().expect("--blas is not for a GPU");
            Function::of_product(&product)?.plan(gpu, &options)?
        }
    };
    Ok(vec![(interface::symbol(&flags.name()), plan)])
}

fn compile_for_gpu(
    flags: &Flags,
    gpu: &Gpu,
    input: Option<&Content>,
    format: Format,
    console: &Console,
) -> Result<export::Artifact> {
    let exports = gpu_exports(flags, gpu, input, console)?;
    if format == Format::Ptx {
        let bytes = gpu::library::ptx(&exports)?.into();
        return Ok(export::Artifact {
            bytes,
            header: String::new(),
            warnings: Vec::new(),
            summary: None,
        });
    }
    let machine = target::baseline(target::host().isa);
    let linker = Linker::new(flags.linker.clone(), machine.isa, &flags.output);
    export::run(
        &[machine],
        &mut |machine| gpu::library::compile(&exports, gpu, machine),
        format,
        &linker,
    )
}
