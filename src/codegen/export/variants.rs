//! Joins the code for one or more CPUs into a module that calls the variant for the CPU it is on,
//! and refuses a CPU that runs none.

use anyhow::Result;
use hopt_passes::machine::{Isa, Machine, Vectors};

use super::interface::Interface;
use crate::codegen::llvm::Unit;
use crate::codegen::target;

const CHOOSE: &str = include_str!("../../../runtime/choose.ll");
const IDENTIFY_X86: &str = include_str!("../../../runtime/identify-x86_64.ll");
const IDENTIFY_ARM: &str = include_str!("../../../runtime/identify-aarch64.ll");

/// In the order of the levels that `identify-x86_64.ll` tells apart.
const X86_LEVELS: [Vectors; 3] = [Vectors::Sse2, Vectors::Avx2, Vectors::Avx512];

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

/// The variants that may serve each identity, or any, from the worst to the best. A CPU gets the last
/// whose features it has. On x86 the best is the widest, then the one with the most features, and then
/// the first that is tuned for the same maker.
fn choices(machines: &[Machine]) -> Vec<(Option<u32>, usize)> {
    type Rank = (i64, usize, bool);
    let ranked = |identity: Option<u32>, rank: &dyn Fn(&Machine) -> Option<Rank>| {
        let mut all =
            Vec::from_iter((0..machines.len()).rev().filter(|at| rank(&machines[*at]).is_some()));
        all.sort_by_key(|at| rank(&machines[*at]));
        all.into_iter().map(move |at| (identity, at))
    };
    if machines[0].isa.vectors == Vectors::Neon {
        let own = |(name, part): (&str, u32)| {
            Some((Some(part), machines.iter().position(|machine| machine.name == name)?))
        };
        let any = ranked(None, &|machine| Some((0, machine.isa.extras().count(), false)));
        return any.chain(ARM_PARTS.into_iter().filter_map(own)).collect();
    }
    let of_identity = |identity: u32| {
        let (isa, is_amd) = (Isa::plain(X86_LEVELS[identity as usize / 2]), identity % 2 == 1);
        ranked(Some(identity), &|Machine { name, isa: own, .. }| {
            let rank =
                (own.vector_bytes(), own.extras().count(), name.starts_with("znver") == is_amd);
            isa.includes(Isa::plain(own.vectors)).then_some(rank)
        })
    };
    (0..6).flat_map(of_identity).collect()
}

fn chooser(machines: &[Machine]) -> String {
    let is_arm = machines[0].isa.vectors == Vectors::Neon;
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
        least.isa, least.name
    );
    text +=
        &format!("@hopt.no_variant = private constant [{} x i8] c\"{message}\"\n", message.len());
    let choices = choices(machines);
    text += "define internal i64 @hopt.variant_for(i32 %identity, i32 %features) #0 {\n";
    text += "  %choice0 = add i64 0, -1\n";
    for (at, (identity, variant)) in choices.iter().enumerate() {
        let identity = identity.map_or("%identity".into(), |identity| identity.to_string());
        let needed: u32 = machines[*variant].isa.extras().map(|feature| 1 << feature as u32).sum();
        text += &format!("  %is{at} = icmp eq i32 %identity, {identity}\n");
        text += &format!("  %has{at} = call i1 @hopt.has(i32 %features, i32 {needed})\n");
        text += &format!("  %runs{at} = and i1 %is{at}, %has{at}\n");
        text +=
            &format!("  %choice{} = select i1 %runs{at}, i64 {variant}, i64 %choice{at}\n", at + 1);
    }
    text + &format!("  ret i64 %choice{}\n}}\n", choices.len())
}

/// Makes one unit that exports `interface`, from `variants`, whose functions are still hidden. The
/// first needs the least of its CPU. Each machine has only the features that its code uses.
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

    fn chosen(names: &[&str], identity: u32, has: Isa) -> Option<usize> {
        let machines = Vec::from_iter(names.iter().map(|name| Machine::named(name).unwrap()));
        let serves = |(wanted, at): &(Option<u32>, usize)| {
            wanted.is_none_or(|it| it == identity)
                && machines[*at].isa.extras().all(|it| has.has(it))
        };
        choices(&machines).into_iter().rfind(serves).map(|(_, at)| at)
    }

    #[test]
    fn the_widest_variant_that_runs_wins_and_then_the_makers_own() {
        let (names, plain) =
            (["haswell", "skylake", "znver3", "x86-64-v4"], Isa::plain(Vectors::Sse2));
        let all = Vec::from_iter((0..6).map(|identity| chosen(&names, identity, plain)));
        assert_eq!(all, [None, None, Some(0), Some(2), Some(3), Some(3)]);
    }

    #[test]
    fn a_variant_serves_only_a_cpu_with_its_features() {
        let isa = |name| Machine::named(name).unwrap().isa;
        let names = ["haswell", "alderlake", "cascadelake"];
        assert_eq!(chosen(&names, 2, isa("haswell")), Some(0));
        assert_eq!(chosen(&names, 2, isa("raptorlake")), Some(1));
        assert_eq!(chosen(&names, 4, isa("skylake-avx512")), Some(0));
        assert_eq!(chosen(&names, 5, isa("znver4")), Some(2));
        let names = ["cortex-a72", "neoverse-n1"];
        assert_eq!(chosen(&names, 0, isa("cortex-a72")), Some(0));
        assert_eq!(chosen(&names, 0, isa("neoverse-v1")), Some(1));
        assert_eq!(chosen(&names[1..], 0, isa("cortex-a72")), None);
    }
}
