//! Says why a DAG gets its default schedule.

use super::descent::complete;
use super::planned::Planned;
use super::variants::{self, Start};
use super::{Sketch, estimate};
use crate::machine::Machine;
use crate::plan;
use crate::te::Function;

/// A paragraph for each contraction and one for the other stages, in each variant.
pub fn explain(function: &Function, machine: &Machine, threads: i64) -> Vec<String> {
    let mut paragraphs = Vec::new();
    for (at, start) in variants::starts(function, machine, threads).into_iter().rev().enumerate() {
        let narrowed = start
            .function
            .sizes()
            .iter()
            .zip(function.sizes())
            .filter(|(own, all)| own.most < all.most);
        let bounds =
            Vec::from_iter(narrowed.map(|(own, _)| format!("{} <= {}", own.name, own.most)));
        paragraphs.extend((at > 0).then(|| format!("and for calls with {}", bounds.join(" and "))));
        paragraphs.extend(stages(start));
    }
    paragraphs
}

fn stages(Start { function, sketch, planned }: Start) -> Vec<String> {
    let (dag, machine, threads) = (function.typical(), &sketch.machine, sketch.threads);
    let mut paragraphs =
        Vec::from_iter(planned.iter().rev().map(|planned| contraction(&sketch, planned)));
    paragraphs.extend(sketch.fused.iter().map(|fused| {
        let [first, second] = fused.products.map(|id| sketch.name(id));
        format!("{first} to {second}: fused by blocks of rows")
    }));
    if !sketch.pending.is_empty() {
        let names = Vec::from_iter(sketch.pending.iter().map(|id| sketch.name(*id)));
        let best = complete(dag, sketch.clone()).remove(0);
        let cycles = estimate(dag, &best, machine, threads).map_or(f64::NAN, |it| it.cycles);
        paragraphs.push(format!(
            "{}: the loops with the lowest estimate, which is {cycles:.3e} cycles for the whole expression",
            names.join(", ")
        ));
    }
    paragraphs
}

fn contraction(sketch: &Sketch, planned: &Planned) -> String {
    let (Planned { stage, contraction, .. }, state, machine) =
        (planned, &sketch.state, &sketch.machine);
    let (product, request) = (&contraction.product, &contraction.request);
    let groups = [
        ("the batch is", &contraction.batch),
        ("i is", &contraction.sides[0]),
        ("j is", &contraction.sides[1]),
        ("k is", &contraction.depth),
    ];
    let spell = |(name, axes): (&str, &Vec<usize>)| {
        let names =
            Vec::from_iter(axes.iter().map(|axis| state.compute(*stage).axes[*axis].as_str()));
        (!names.is_empty()).then(|| format!("{name} [{}]", names.join(", ")))
    };
    let [a, b] = contraction.reads.map(|read| state.name_of_read(*stage, read));
    let axes = Vec::from_iter(groups.into_iter().filter_map(spell)).join(", ");
    let mut lines = vec![
        format!("{}: {}", sketch.name(*stage), plan::heading(product, machine)),
        format!("as a product: A is {a}, B is {b}, {axes}"),
    ];
    lines.extend(plan::explain(product, request, machine));
    lines.extend(plan::explain_sharing(&plan::plan(product, request, machine), &planned.plan));
    lines.extend(planned.reader.map(|reader| {
        let when = if product.k.is_some_and(|k| k <= planned.plan.tiles.kc) {
            "each tile as its sum ends"
        } else {
            "the cells after the last block of k"
        };
        format!("epilogue: {} finishes {when}", sketch.name(reader))
    }));
    lines.join("\n  ")
}
