//! Which CPU to compile for: the one named, the one that a module records, or the host.

pub mod file;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::LazyLock;

use hopt_passes::machine::{Cache, Feature, Isa, MACHINES, Machine, Vectors};

use crate::diagnostic::Failed;
use crate::mlir::{Module, OpExt, attribute, error_at, raw};

const CPU: &str = "hopt.cpu";
/// The text of a machine file, where the CPU's name alone would stand for other caches or prices.
const DESCRIPTION: &str = "hopt.machine";

/// The host's row of the machine table, with the caches that the system reports.
pub fn host() -> Machine {
    static HOST: LazyLock<Machine> = LazyLock::new(|| {
        let mut machine = Machine::closest(&crate::codegen::llvm::host_cpu_name(), host_isa());
        for index in 0..8 {
            let folder = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
            let read = |name: &str| std::fs::read_to_string(format!("{folder}/{name}")).ok();
            if let Some((level, cache)) = reported_cache(read) {
                machine.caches[level] = Cache { price: machine.caches[level].price, ..cache };
            }
        }
        machine
    });
    *HOST
}

#[cfg(target_arch = "x86_64")]
fn host_isa() -> Isa {
    use std::arch::is_x86_feature_detected as has;
    let has_avx2 = has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1") && has!("bmi2");
    let has_avx512 = has!("avx512f") && has!("avx512vl") && has!("avx512dq") && has!("avx512bw");
    let vectors = match (has_avx2, has_avx512) {
        (true, true) => Vectors::Avx512,
        (true, false) => Vectors::Avx2,
        (false, _) => Vectors::Sse2,
    };
    let found = [
        (Feature::AvxVnni, has!("avxvnni")),
        (Feature::Avx512Vnni, has!("avx512vnni")),
        (Feature::Avx512Bf16, has!("avx512bf16")),
    ];
    with_found(vectors, found)
}

#[cfg(target_arch = "aarch64")]
fn host_isa() -> Isa {
    use std::arch::is_aarch64_feature_detected as has;
    let found = [
        (Feature::DotProd, has!("dotprod")),
        (Feature::I8mm, has!("i8mm")),
        (Feature::Bf16, has!("bf16")),
    ];
    with_found(Vectors::Neon, found)
}

fn with_found(vectors: Vectors, found: [(Feature, bool); 3]) -> Isa {
    let usable =
        found.into_iter().filter(|(feature, is_found)| *is_found && feature.extends(vectors));
    usable.fold(Isa::plain(vectors), |isa, (feature, _)| isa.with(&[feature]))
}

/// The caches that the planner can plan for. Hypervisors report others, such as one with no ways.
const CACHE_KIB: RangeInclusive<i64> = 4..=4 << 20;
const CACHE_WAYS: RangeInclusive<i64> = 1..=64;

/// A data cache and its level from 0, from the files in which Linux describes it. `None` leaves the
/// table's in its place.
fn reported_cache(read: impl Fn(&str) -> Option<String>) -> Option<(usize, Cache)> {
    let number = |name: &str, plausible: RangeInclusive<i64>| {
        let number = read(name)?.trim().trim_end_matches('K').parse().ok();
        number.filter(|number| plausible.contains(number))
    };
    let level = number("level", 1..=3)? as usize - 1;
    let bytes = number("size", CACHE_KIB)? << 10;
    let ways = number("ways_of_associativity", CACHE_WAYS)?;
    (read("type")?.trim() != "Instruction").then_some((level, Cache { bytes, ways, price: None }))
}

/// The host's own name gives the host, so that every process of a pipe sees the same caches.
pub fn named(name: &str) -> Result<Machine, String> {
    if ["host", "native", host().name].contains(&name) {
        return Ok(host());
    }
    Machine::named(name).ok_or_else(|| {
        let known: Vec<&str> = MACHINES.iter().map(|machine| machine.name).collect();
        format!("unknown CPU '{name}'; the known ones are host, {}", known.join(", "))
    })
}

/// What `--cpu` takes: a name, or else the path of a machine file.
pub fn from_flag(value: &str) -> Result<Machine, String> {
    named(value).or_else(|unknown| {
        let path = Path::new(value);
        let is_path = path.exists() || value.contains(['/', '.']);
        if is_path { file::read(path).map_err(|error| format!("{error:#}")) } else { Err(unknown) }
    })
}

/// One line that another process gets the same machine from. It is never a path.
pub fn describe(machine: &Machine) -> String {
    if named(machine.name) == Ok(*machine) { machine.name.into() } else { file::line(machine) }
}

pub fn described(text: &str) -> Result<Machine, String> {
    if text.starts_with('{') { file::parse(text).map_err(|it| it.to_string()) } else { named(text) }
}

/// The first part of the target's triple.
pub fn architecture(isa: Isa) -> &'static str {
    isa.triple().split('-').next().unwrap_or_default()
}

/// The CPU whose code runs on every other of the same architecture.
pub fn baseline(isa: Isa) -> Machine {
    let vectors = if isa.vectors == Vectors::Neon { isa.vectors } else { Vectors::Sse2 };
    Machine::closest("", Isa::plain(vectors))
}

/// The baseline of a triple such as `aarch64-linux-gnu`.
pub fn of_triple(triple: &str) -> Result<Machine, String> {
    let mut parts = triple.split('-');
    let isa = match parts.next() {
        Some("x86_64" | "amd64") => Some(Vectors::Sse2),
        Some("aarch64" | "arm64") => Some(Vectors::Neon),
        _ => None,
    };
    isa.filter(|_| parts.all(|part| ["unknown", "pc", "linux", "gnu"].contains(&part)))
        .map(|vectors| baseline(Isa::plain(vectors)))
        .ok_or("the targets are x86_64-linux-gnu and aarch64-linux-gnu".into())
}

/// The CPU that earlier passes compiled the module for.
pub fn recorded(module: &Module) -> Result<Option<Machine>, Failed> {
    let root = module.root();
    let text = root.string(DESCRIPTION).or_else(|| root.string(CPU));
    text.map(|text| described(&text).map_err(|message| error_at(root, message))).transpose()
}

pub fn record(module: &Module, machine: &Machine) {
    raw::set(module.root(), CPU, attribute::string(machine.name));
    match describe(machine) {
        name if name == machine.name => raw::unset(module.root(), DESCRIPTION),
        text => raw::set(module.root(), DESCRIPTION, attribute::string(&text)),
    }
}

/// Whether this CPU has the machine's vectors. Which features are needed shows only in the code.
pub fn check_runnable(machine: &Machine) -> anyhow::Result<()> {
    check_features(machine, &[])
}

pub fn check_features(machine: &Machine, used: &[Feature]) -> anyhow::Result<()> {
    let (cpu, needed) = (machine.name, machine.isa.with_only(used));
    let host = host();
    anyhow::ensure!(
        host.isa.includes(needed),
        "the code is for {cpu}, and needs {needed}, which this CPU ({}) lacks",
        host.name
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use hopt_passes::ir::Scalar;
    use hopt_passes::machine::Price;
    use hopt_passes::product::{Product, Request};
    use hopt_passes::{pass, plan, space};

    use super::*;

    fn reported(size: &str, ways: &str) -> Option<Cache> {
        let files = [("level", "2"), ("type", "Unified"), ("size", size)];
        let read = |name: &str| {
            let (_, text) = files.into_iter().find(|(file, _)| *file == name).unwrap_or(("", ways));
            Some(format!("{text}\n"))
        };
        reported_cache(read).map(|(_, cache)| cache)
    }

    #[test]
    fn a_cache_that_cannot_be_is_ignored() {
        assert_eq!(
            reported("16384K", "16"),
            Some(Cache { bytes: 16 << 20, ways: 16, price: None })
        );
        for size in ["", "0K", "1K", "-512K", "large", "9007199254740992K"] {
            assert_eq!(reported(size, "8"), None, "{size}");
        }
        for ways in ["", "0", "-1", "4294967295"] {
            assert_eq!(reported("512K", ways), None, "{ways}");
        }
    }

    #[test]
    fn any_caches_that_are_accepted_get_a_plan() {
        let dag = "input A: f32[90, 700]  input B: f32[700, 300]
            C[i: 90, j: 300] = sum[k: 700] A[i, k] * B[k, j]";
        for seed in 0..60 {
            let mut random = Rng::with_seed(seed);
            let mut within = |range: RangeInclusive<i64>| {
                let (least, most) = range.into_inner();
                let middling = (random.i64(least..=most) >> random.u32(..most.ilog2())).max(least);
                [least, most, middling, middling][random.usize(..4)]
            };
            let cache = |()| {
                let price = Price { miss: within(file::MISS), usable: within(file::USABLE) };
                let (bytes, ways) = (within(CACHE_KIB) << 10, within(CACHE_WAYS));
                Cache { bytes, ways, price: (seed % 2 == 0).then_some(price) }
            };
            let caches = [(); 3].map(cache);
            let machine = Machine { caches, ..MACHINES[random.usize(..MACHINES.len())] };
            let sizes = [None, Some(3), Some(700), Some(50_000)];
            let product = Product::dense(Scalar::F64, [(); 3].map(|()| sizes[random.usize(..4)]));

            let plan = plan::plan(&product, &Request::default(), &machine);
            assert!(plan.cycles.is_finite(), "{machine:?}: {plan:?}");
            let reasons = plan::explain(&product, &Request::default(), &machine).concat();
            assert!(!reasons.contains("NaN"), "{machine:?}: {reasons}");
            let mut kernel = pass::generate::run(&product, &plan.request(), &machine).unwrap();
            pass::copy::run(&mut kernel, &machine).unwrap();
            let mut packed = kernel.buffers[3..].iter().map(|buffer| buffer.bytes().unwrap());
            assert!(packed.all(|bytes| bytes <= 9 << 20), "{machine:?}: {plan:?}");
            if seed < 6 {
                assert!(space::default_schedules(&dag.parse().unwrap(), &machine, 1).len() > 1);
            }
        }
    }
}
