//! Says what the planner chose, and why.

use super::{Plan, Problem, blocks, ceil_div, cost, plan, registers, try_plan};
use crate::ir::Packing;
use crate::machine::Machine;
use crate::product::{Axis, Product, Request, Resident};

fn size(bytes: i64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.0} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

fn describe(packing: Packing) -> &'static str {
    match packing {
        Packing::Block => "packed block by block",
        Packing::Fused => "packed by the first tiles that read it",
        Packing::Never => "read where it lies",
        Packing::Once => "packed once, ahead of the calls",
    }
}

/// Names the product and the machine.
pub fn heading(product: &Product, machine: &Machine) -> String {
    let [m, n, k] = [product.m, product.n, product.k]
        .map(|size| size.map_or("?".into(), |size| size.to_string()));
    format!(
        "the plan for {m}x{n}x{k} in {} on {} ({})",
        product.a.element,
        machine.name,
        machine.isa.name()
    )
}

/// What [`super::for_threads`] has changed, if anything.
pub fn explain_sharing(alone: &Plan, shared: &Plan) -> Option<String> {
    let ([a, b], tiles) = (shared.packing.map(Packing::name), shared.tiles);
    (alone != shared).then(|| {
        format!(
            "so that threads can share it: {}'s block in cache, M_C = {}, N_C = {}, packing {a} for A and {b} for B",
            shared.resident.name(),
            tiles.mc,
            tiles.nc
        )
    })
}

/// One line for each choice in the plan for `request`.
pub fn explain(product: &Product, request: &Request, machine: &Machine) -> Vec<String> {
    let chosen = plan(product, request, machine);
    let reason = |is_given: bool, others: Vec<(String, Request)>| {
        let priced = others
            .into_iter()
            .filter_map(|(name, other)| Some((name, try_plan(product, &other, machine)?.cycles)));
        match priced.min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((name, cycles)) if !is_given => {
                format!("{name}, it would take {:.2} times as long", cycles / chosen.cycles)
            }
            None => "the operands allow no other".into(),
            _ => "as the attributes say".into(),
        }
    };
    let axes = Axis::ALL.into_iter().filter(|axis| *axis != chosen.vectorize);
    let axes = axes.map(|axis| {
        (format!("along {}", axis.name()), Request { vectorize: Some(axis), ..request.clone() })
    });
    let other = chosen.resident.other();
    let swapped = (
        format!("with {}'s", other.name()),
        Request { resident: Some(other), vectorize: Some(chosen.vectorize), ..request.clone() },
    );
    let mut lines = vec![
        format!(
            "vectors: {} lanes along {}; {}",
            machine.lanes(product.c.element),
            chosen.vectorize.name(),
            reason(request.vectorize.is_some(), axes.collect())
        ),
        format!(
            "strategy: {}'s block stays in cache; {}",
            chosen.resident.name(),
            reason(request.resident.is_some(), vec![swapped])
        ),
    ];
    lines.extend(super::instruction(product, machine).map(|fit| {
        let (name, dot) = (fit.instruction.name, fit.dot());
        let flip = if fit.is_flipped { ", with one operand moved by 128" } else { "" };
        format!(
            "instruction: {name}, which takes {} terms of {dot} in each lane{flip}",
            dot.terms()
        )
    }));
    for (side, operand) in Resident::ALL.into_iter().enumerate() {
        let alternative = |packing: Packing| {
            let mut other = Request { vectorize: Some(chosen.vectorize), ..request.clone() };
            other.packing[side] = Some(packing);
            (describe(packing).to_owned(), other)
        };
        let other =
            if chosen.packing[side] == Packing::Never { Packing::Block } else { Packing::Never };
        let is_loadable = in_own_terms(product, request, machine, chosen, |problem, _| {
            problem.is_loadable(side ^ usize::from(chosen.vectorize == Axis::I))
        });
        let why = match request.packing[side] {
            Some(Packing::Once) => "it does not change".into(),
            None if ![product.a, product.b][side].cells.is_packable => {
                "its windows overlap or leave gaps".into()
            }
            None if !is_loadable => "it is not contiguous along the vectors".into(),
            given => reason(given.is_some(), vec![alternative(other)]),
        };
        lines.push(format!("{}: {}; {why}", operand.name(), describe(chosen.packing[side])));
    }
    lines.extend(in_own_terms(product, request, machine, chosen, |problem, own| {
        sizes(problem, own, &chosen)
    }));
    lines
}

/// Calls `action` on the problem and the plan as the submodules see them.
fn in_own_terms<T>(
    product: &Product,
    request: &Request,
    machine: &Machine,
    plan: Plan,
    action: impl Fn(&Problem<'_>, &Plan) -> T,
) -> T {
    match plan.vectorize {
        Axis::I => action(
            &Problem::new(&product.transposed(), &request.transposed(), machine, Axis::J),
            &plan.transposed(),
        ),
        axis => action(&Problem::new(product, request, machine, axis), &plan),
    }
}

fn sizes(problem: &Problem<'_>, own: &Plan, chosen: &Plan) -> [String; 6] {
    let (machine, tiles, tile) = (problem.machine, chosen.tiles, [own.tiles.mr, own.tiles.nr]);
    let accumulators: i64 = registers::vectors(problem, tile).iter().product();
    let (inner, outer) = (own.resident as usize, own.resident.other() as usize);
    let names = [chosen.resident.name(), chosen.resident.other().name()];
    let bytes = |side: usize, count: i64| {
        size(
            (count.min(problem.sizes[side]) * problem.bytes)
                .saturating_mul(tiles.kc.min(problem.k)),
        )
    };
    let block = [own.tiles.mc, own.tiles.nc];
    let [l1, l2, l3] = machine.caches;
    let panels =
        (tile[0] + tile[1]).saturating_mul(tiles.kc.min(problem.k)).saturating_mul(problem.bytes);
    let overflow = if panels > l1.bytes { "; so they stream through it" } else { "" };
    let cost = cost::estimate(problem, own);
    let share = |cycles: f64| format!("{:.0}%", 100.0 * cycles / cost.total());
    let exposed = cost.total() - cost.arithmetic - cost.packing - cost.stalls;
    [
        format!(
            "register tile: M_R = {}, N_R = {}, K_U = {}; {} of {} registers, with {accumulators} sums where {} FMA ports of latency {} want {}",
            tiles.mr,
            tiles.nr,
            tiles.ku,
            registers::needed(problem, tile),
            machine.isa.registers(),
            machine.fma_ports,
            machine.fma_latency,
            machine.fma_ports * machine.fma_latency
        ),
        format!(
            "blocks: M_C = {}, K_C = {}, N_C = {}; {} along k, where L1's {} ways keep a panel up to a depth of {}",
            tiles.mc,
            tiles.kc,
            tiles.nc,
            ceil_div(problem.k, tiles.kc),
            l1.ways,
            blocks::depth_for_l1(l1, tile[outer] * problem.bytes, tile[inner] * problem.bytes)
        ),
        format!(
            "L1: {} of {}'s panel and {} of {}'s, in {}{overflow}",
            bytes(outer, tile[outer]),
            names[1],
            bytes(inner, tile[inner]),
            names[0],
            size(l1.bytes)
        ),
        format!(
            "L2: {} of {}'s block, in {}",
            bytes(inner, block[inner]),
            names[0],
            size(l2.bytes)
        ),
        format!(
            "L3: {} of {}'s block, in {}",
            bytes(outer, block[outer]),
            names[1],
            size(l3.bytes)
        ),
        format!(
            "estimate: {:.3e} cycles; {} arithmetic, {} packing, {} waiting for L2, {} for what lies beyond",
            cost.total(),
            share(cost.arithmetic),
            share(cost.packing),
            share(cost.stalls),
            share(exposed)
        ),
    ]
}
