//! Einsum, as a product of two operands at a time.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use hopt_passes::ir::{Affine, Reduction, Var};

use crate::Dim;
use crate::onnx::context::Context;
use crate::onnx::importer::Named;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that three dots stand for, counted from their end.
    Dot(std::cmp::Reverse<usize>),
    Letter(char),
}

/// `dots` gives how many axes three dots stand for, from the number of letters.
fn labels(term: &str, dots: impl FnOnce(usize) -> Option<usize>) -> Option<Vec<Label>> {
    let letters = |text: &str| {
        text.chars()
            .map(|it| it.is_ascii_alphabetic().then_some(Label::Letter(it)))
            .collect::<Option<Vec<_>>>()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let (before, after) = (letters(before)?, letters(after)?);
    let middle =
        (0..dots(before.len() + after.len())?).rev().map(|at| Label::Dot(std::cmp::Reverse(at)));
    Some([before, middle.collect(), after].concat())
}

#[derive(Clone)]
struct Term {
    named: Named,
    labels: Vec<Label>,
}

/// The product of `terms`, summed over all labels but those that are `kept`.
fn contract(node: &mut Context<'_, '_>, terms: &[Term], kept: Vec<Label>) -> Result<Term> {
    let mut sizes = BTreeMap::<Label, Dim>::new();
    for Term { named, labels } in terms {
        for (label, size) in labels.iter().zip(node.shape(*named)) {
            let known = sizes.get(label).cloned().unwrap_or(1.into());
            sizes.insert(*label, node.common_shape(&[&[known], &[size]])?.remove(0));
        }
    }
    let summed = Vec::from_iter(sizes.keys().copied().filter(|label| !kept.contains(label)));
    let [shape, extents] =
        [&kept, &summed].map(|all| Vec::from_iter(all.iter().map(|it| sizes[it].clone())));
    let order = [&kept[..], &summed].concat();
    let axis = |label: &Label| {
        Affine::from(Var(order.iter().position(|it| it == label).unwrap_or(0) as u32))
    };
    let inputs = Vec::from_iter(terms.iter().map(|term| term.named));
    let named = node.compute(&inputs, (inputs[0].kind, &shape), |node, given| {
        let cells = given
            .iter()
            .zip(terms)
            .map(|(it, term)| it.at(&Vec::from_iter(term.labels.iter().map(axis))));
        let product = cells.reduce(|a, b| a * b).context("it has no input")?;
        Ok(node.reduce(&shape, Reduction::Add, &extents, product)?.cell(shape.len()))
    })?;
    Ok(Term { named, labels: kept })
}

/// Each label of `terms` that is `needed`, once and in the order in which they have them.
fn still_needed(terms: &[Term], needed: impl Fn(&Label) -> bool) -> Vec<Label> {
    let all = Vec::from_iter(terms.iter().flat_map(|term| &term.labels).copied());
    (0..all.len())
        .filter(|at| needed(&all[*at]) && !all[..*at].contains(&all[*at]))
        .map(|at| all[at])
        .collect()
}

pub fn einsum(node: &mut Context<'_, '_>) -> Result<()> {
    let (equation, kind) = (node.text("equation", "").replace(' ', ""), node.named(0)?.kind);
    let misfit = || format!("its equation '{equation}' does not fit its inputs");
    let (left, right) =
        equation.split_once("->").map_or((&equation[..], None), |(a, b)| (a, Some(b)));
    ensure!(left.split(',').count() == node.input_count(), misfit());
    let mut terms = Vec::new();
    for (at, text) in left.split(',').enumerate() {
        let named = node.named_like(at, kind)?;
        let rank = node.shape(named).len();
        let labels =
            labels(text, |letters| rank.checked_sub(letters)).filter(|it| it.len() == rank);
        terms.push(Term { named, labels: labels.with_context(misfit)? });
    }
    let all = Vec::from_iter(terms.iter().flat_map(|term| &term.labels).copied());
    let is_dot = |label: &Label| matches!(label, Label::Dot(_));
    let result = match right {
        Some(text) => {
            labels(text, |_| Some(still_needed(&terms, is_dot).len())).with_context(misfit)?
        }
        None => {
            let mut once = still_needed(&terms, |it| {
                is_dot(it) || all.iter().filter(|other| *other == it).count() == 1
            });
            once.sort_unstable();
            once
        }
    };
    ensure!(still_needed(&terms, |label| result.contains(label)).len() == result.len(), misfit());

    // A label that one operand has alone is summed first, so that each product has two sides.
    for at in 0..terms.len() {
        let is_shared = |it: &Label| {
            (0..terms.len()).any(|other| other != at && terms[other].labels.contains(it))
        };
        let kept =
            still_needed(&terms[at..=at], |label| result.contains(label) || is_shared(label));
        if terms.len() > 1 && terms[at].labels.iter().any(|label| !kept.contains(label)) {
            terms[at] = contract(node, &terms[at..=at], kept)?;
        }
    }
    while terms.len() > 2 {
        let (pair, later) = terms.split_at(2);
        let kept = still_needed(pair, |it| {
            result.contains(it) || later.iter().any(|term| term.labels.contains(it))
        });
        let product = contract(node, pair, kept)?;
        terms.splice(..2, [product]);
    }
    contract(node, &terms, result).map(|last| node.give(0, last.named))
}
