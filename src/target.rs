//! Which CPU to compile for: the one named, the one that a module records, or the host.

use std::sync::LazyLock;

use hopt_passes::machine::{Cache, Isa, MACHINES, Machine};

use crate::diagnostic::{Failed, error_at};
use crate::mlir::{Module, OpExt, attribute, raw};

const CPU: &str = "hopt.cpu";

/// The host's row of the machine table, with the caches that the system reports.
pub fn host() -> Machine {
    static HOST: LazyLock<Machine> = LazyLock::new(|| {
        let mut machine = Machine::closest(&crate::jit::host_cpu_name(), host_isa());
        for (level, cache) in (0..8).filter_map(reported_cache) {
            machine.caches[level] = cache;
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
    match (has_avx2, has_avx512) {
        (true, true) => Isa::Avx512,
        (true, false) => Isa::Avx2,
        (false, _) => Isa::Sse2,
    }
}

#[cfg(target_arch = "aarch64")]
fn host_isa() -> Isa {
    Isa::Neon
}

/// A data cache that Linux describes, and its level from 0.
fn reported_cache(index: usize) -> Option<(usize, Cache)> {
    let read = |name: &str| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"))
            .ok()
    };
    let number = |name: &str| {
        read(name)?.trim().trim_end_matches('K').parse::<i64>().ok().filter(|number| *number > 0)
    };
    let level = number("level").filter(|level| {
        *level <= 3 && read("type").is_some_and(|kind| kind.trim() != "Instruction")
    })?;
    Some((
        level as usize - 1,
        Cache { bytes: number("size")? << 10, ways: number("ways_of_associativity")? },
    ))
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

/// The first part of the target's triple.
pub fn architecture(isa: Isa) -> &'static str {
    isa.triple().split('-').next().unwrap_or_default()
}

/// The CPU whose code runs on every other of the same architecture.
pub fn baseline(isa: Isa) -> Machine {
    Machine::closest("", if isa == Isa::Neon { isa } else { Isa::Sse2 })
}

/// The baseline of a triple such as `aarch64-linux-gnu`.
pub fn of_triple(triple: &str) -> Result<Machine, String> {
    let mut parts = triple.split('-');
    let isa = match parts.next() {
        Some("x86_64" | "amd64") => Some(Isa::Sse2),
        Some("aarch64" | "arm64") => Some(Isa::Neon),
        _ => None,
    };
    isa.filter(|_| parts.all(|part| ["unknown", "pc", "linux", "gnu"].contains(&part)))
        .map(baseline)
        .ok_or("the targets are x86_64-linux-gnu and aarch64-linux-gnu".into())
}

/// The CPU that earlier passes compiled the module for.
pub fn recorded(module: &Module) -> Result<Option<Machine>, Failed> {
    let root = module.root();
    root.string(CPU).map(|name| named(&name).map_err(|message| error_at(root, message))).transpose()
}

pub fn record(module: &Module, machine: &Machine) {
    raw::set(module.root(), CPU, attribute::string(machine.name));
}

pub fn check_runnable(machine: &Machine) -> anyhow::Result<()> {
    let (cpu, needed, host) = (machine.name, machine.isa.name(), host());
    anyhow::ensure!(
        host.isa.includes(machine.isa),
        "the code is for {cpu}, and needs {needed}, which this CPU ({}) lacks",
        host.name
    );
    Ok(())
}
