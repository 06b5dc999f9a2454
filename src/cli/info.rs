//! `hopt info`: what a report of a fault or a speed should say about the installation, or what a
//! model takes and gives.

use std::path::PathBuf;

use anyhow::Result;
use hopt_passes::ir::Scalar;
use hopt_passes::machine::Cache;

use super::output;
use crate::bench::caches;
use crate::bench::peers::{self, Peers};
use crate::codegen::{llvm, target};
use crate::diagnostic;
use crate::execute::device::{Device, Queue};
use crate::system::files;

/// Prints the versions, the CPU as the planner sees it, the GPUs, and the libraries that `hopt bench` finds; or describes a model
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopt info\n  hopt info model.onnx\n  hopt info --measure -o machine.json\n  hopt build --matmul 512x512x512 --cpu machine.json -o libmatmul.so"
)]
pub struct Flags {
    /// An ONNX model, whose inputs, outputs, dimensions and unsupported operators to list in place of the rest
    #[arg(conflicts_with_all = ["operators", "measure"])]
    model: Option<PathBuf>,
    /// Where to look for libraries first [default: where scripts/peers.sh installs them]
    #[arg(long, value_name = "DIR", env = "HOPT_PEERS")]
    peers: Option<PathBuf>,
    /// List the ONNX operators that are supported, in place of the rest
    #[arg(long)]
    operators: bool,
    /// Measure this CPU's caches, and write a machine file for --cpu in place of the rest
    #[arg(long, conflicts_with = "operators")]
    measure: bool,
    /// Where to write the machine file [default: standard output]
    #[arg(short, long, value_name = "FILE", requires = "measure")]
    output: Option<PathBuf>,
}

fn print(rows: &[(&str, String)]) -> Result<()> {
    let line =
        |(name, value): &(&str, String)| format!("{name:<12}{}\n", diagnostic::one_line(value));
    output::print(&rows.iter().map(line).collect::<String>())
}

pub fn run(flags: &Flags) -> Result<()> {
    if let Some(path) = &flags.model {
        return print(&crate::onnx::survey(path)?);
    }
    if flags.operators {
        return output::print(&hopt_graph::onnx::table());
    }
    if flags.measure {
        let path = flags.output.clone().unwrap_or("-".into());
        files::check_writable(&path)?;
        return output::write(&path, &target::file::text(&caches::measure(target::host())?));
    }
    let (host, isa) = (target::host(), target::host().isa);
    let cache = |level: usize| {
        let Cache { bytes, ways, price } = host.caches[level];
        let price = price.map_or("not measured".into(), |price| {
            format!("{}% usable, {} cycles for a line that it lacks", price.usable, price.cycles())
        });
        format!("{} KiB, {ways} ways; {price}", bytes >> 10)
    };
    let mut rows = vec![
        ("hopt", env!("CARGO_PKG_VERSION").into()),
        ("LLVM, MLIR", llvm::llvm_version()),
        ("ISL", hopt_passes::isl::version()),
        ("CPU", format!("{}, which reports itself as {}", host.name, llvm::host_cpu_name())),
        (
            "vectors",
            format!("{isa}: {} registers of {} f32", isa.registers(), host.lanes(Scalar::F32)),
        ),
        (
            "FMA",
            format!("{} in each cycle, with a latency of {}", host.fma_ports, host.fma_latency),
        ),
        ("L1", cache(0)),
        ("L2", cache(1)),
        ("L3", cache(2)),
    ];
    for kind in [Device::Cuda, Device::OpenCl] {
        let opened = (0..).map(kind).map_while(|device| Some((device, Queue::open(device).ok()?)));
        rows.extend(opened.map(|(device, Queue { name, gpu, .. })| {
            ("device", format!("{device}: {}, as {}", diagnostic::one_line(&name), gpu.name()))
        }));
    }
    let found =
        Peers::find(flags.peers.clone().or_else(peers::default_directory).as_deref(), &host, 1);
    let present =
        found.blas.iter().chain(&found.xsmm).map(|peer| format!("{} {}", peer.name, peer.version));
    rows.extend(present.chain(found.complaints).map(|peer| ("peer", peer)));
    print(&rows)
}
