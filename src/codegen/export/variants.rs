//! Joins the code for one or more CPUs into a module that calls the variant for the CPU it is on,
//! and refuses a CPU that runs none.

use anyhow::Result;
use hopt_passes::machine::{Isa, Machine};

use super::interface::Interface;
use crate::codegen::llvm::Unit;
use crate::codegen::target;

const CHOOSE: &str = include_str!("../../../runtime/choose.ll");
const IDENTIFY_X86: &str = include_str!("../../../runtime/identify-x86_64.ll");
const IDENTIFY_ARM: &str = include_str!("../../../runtime/identify-aarch64.ll");

/// In the order of the levels that `identify-x86_64.ll` tells apart.
pub const X86_LEVELS: [Isa; 3] = [Isa::Sse2, Isa::Avx2, Isa::Avx512];

/// Each CPU's implementer and part number, as `identify-aarch64.ll` gives them.
const ARM_PARTS: [(&str, u32); 7] = [
    ("cortex-a72", 0x4100_d080),
    ("cortex-a76", 0x4100_d0b0),
    ("neoverse-n1", 0x4100_d0c0),
    ("neoverse-v1", 0x4100_d400),
    ("neoverse-v2", 0x4100_d4f0),
    ("apple-m1", 0x6100_0220),
    ("apple-m1", 0x6100_0230),
];

/// The variant for each identity that has one. On x86 that is the widest that runs and, among
/// equals, the first that is tuned for the same maker.
fn choices(machines: &[Machine]) -> Vec<(u32, usize)> {
    if machines[0].isa == Isa::Neon {
        let variant = |name| machines.iter().position(|machine| machine.name == name);
        return ARM_PARTS
            .iter()
            .filter_map(|(name, part)| Some((*part, variant(*name)?)))
            .collect();
    }
    let choice = |identity: u32| {
        let (isa, is_amd) = (X86_LEVELS[identity as usize / 2], identity % 2 == 1);
        let runnable = (0..machines.len()).rev().filter(|at| isa.includes(machines[*at].isa));
        let fit = |at: &usize| {
            (machines[*at].isa.vector_bytes(), machines[*at].name.starts_with("znver") == is_amd)
        };
        Some((identity, runnable.max_by_key(fit)?))
    };
    (0..6).filter_map(choice).collect()
}

fn chooser(machines: &[Machine]) -> String {
    let is_arm = machines[0].isa == Isa::Neon;
    let mut text = [CHOOSE, if is_arm { IDENTIFY_ARM } else { IDENTIFY_X86 }].concat();
    for (table, routine) in [("starts", "start"), ("finishes", "finish")] {
        let names: Vec<String> =
            (0..machines.len()).map(|at| format!("@hopt.{routine}.{at}")).collect();
        text.extend(names.iter().map(|name| format!("declare void {name}()\n")));
        let (count, list) = (names.len(), names.join(", ptr "));
        text += &format!("@hopt.{table} = private constant [{count} x ptr] [ptr {list}]\n");
    }
    let (least, baseline) = (machines[0], target::baseline(machines[0].isa));
    let (cpu, features) = (baseline.name, baseline.isa.features());
    text += &format!(
        "attributes #0 = {{ nounwind \"target-cpu\"=\"{cpu}\" \"target-features\"=\"{features}\" }}\n"
    );
    let message = format!(
        "error: this CPU lacks {}, which a library that hopt built for {} needs\n\0",
        least.isa.name(),
        least.name
    );
    text +=
        &format!("@hopt.no_variant = private constant [{} x i8] c\"{message}\"\n", message.len());
    let choices = choices(machines);
    text += "define internal i64 @hopt.variant_for(i32 %identity) #0 {\n";
    text += &format!("  %choice0 = add i64 0, {}\n", if is_arm { 0 } else { -1 });
    for (at, (identity, variant)) in choices.iter().enumerate() {
        text += &format!("  %is{at} = icmp eq i32 %identity, {identity}\n");
        text +=
            &format!("  %choice{} = select i1 %is{at}, i64 {variant}, i64 %choice{at}\n", at + 1);
    }
    text + &format!("  ret i64 %choice{}\n}}\n", choices.len())
}

/// Makes one unit that exports `interface`, from `variants`, whose functions are still hidden. The
/// first needs the least of its CPU.
pub fn join(variants: Vec<(Machine, Unit)>, interface: &Interface) -> Result<Unit> {
    let (symbols, (machines, mut units)) =
        (interface.symbols(), variants.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    if matches!(machines[..], [only] if only.isa == target::baseline(only.isa).isa) {
        symbols.iter().try_for_each(|(function, symbol)| units[0].export(function, symbol))?;
        units[0].optimize()?;
        return Ok(units.remove(0));
    }
    for (number, unit) in units.iter().enumerate() {
        for (function, symbol) in &symbols {
            unit.export(function, &format!("{symbol}.{number}"))?;
        }
        unit.defer_constructors(number)?;
        unit.optimize()?;
    }
    let whole = units.remove(0);
    units.iter().try_for_each(|unit| whole.absorb(&unit.bitcode()))?;
    whole.absorb(chooser(&machines).as_bytes())?;
    let stub = |symbol: &str| format!("hopt.dispatch.{symbol}");
    let mut exported = Vec::new();
    for function in &interface.functions {
        let symbol = &function.symbol;
        if function.runs_on_any_cpu() {
            exported.push((format!("{symbol}.0"), symbol));
        } else {
            whole.dispatch(symbol, &stub(symbol), machines.len(), function.wrong_cpu_status())?;
            exported.push((stub(symbol), symbol));
        }
    }
    whole.internalize();
    exported.iter().try_for_each(|(function, symbol)| whole.export(function, symbol))?;
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_variant_that_runs_wins_and_then_the_makers_own() {
        let machines =
            ["haswell", "skylake", "znver3", "x86-64-v4"].map(|name| Machine::named(name).unwrap());
        assert_eq!(choices(&machines), [(2, 0), (3, 2), (4, 3), (5, 3)]);
    }
}
