//! Einstein's notation for a contraction, and the products of two operands that compute it.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// One of the axes that three dots stand for, counted from their end.
    Dot(Reverse<usize>),
    Letter(char),
}

impl std::fmt::Display for Label {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Label::Dot(_) => out.write_str("an axis of '...'"),
            Label::Letter(letter) => write!(out, "the axis '{letter}'"),
        }
    }
}

/// The label of each axis.
pub struct Equation {
    pub operands: Vec<Vec<Label>>,
    pub result: Vec<Label>,
}

/// The product of one or two terms, summed over all labels but those that are `kept`. It is the
/// next term, and the operands are the first.
#[derive(Clone)]
pub struct Step {
    pub terms: Vec<usize>,
    pub kept: Vec<Label>,
}

/// `dots` gives how many axes three dots stand for, from the number of letters.
fn labels(term: &str, dots: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let letters = |text: &str| {
        let letter = |it: char| {
            ensure!(it.is_ascii_alphabetic(), "{it:?} is not a letter from a to z or A to Z");
            Ok(Label::Letter(it))
        };
        text.chars().map(letter).collect::<Result<Vec<_>>>()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let (before, after) = (letters(before)?, letters(after)?);
    let middle = (0..dots(before.len() + after.len())).rev().map(|at| Label::Dot(Reverse(at)));
    Ok([before, middle.collect(), after].concat())
}

/// Each label once, where it first stands.
fn distinct<'a>(all: impl IntoIterator<Item = &'a Label>) -> Vec<Label> {
    let mut found = Vec::new();
    for label in all {
        found.extend((!found.contains(label)).then_some(*label));
    }
    found
}

impl Equation {
    /// For operands of these ranks.
    pub fn parse(text: &str, ranks: &[usize]) -> Result<Equation> {
        let text = text.replace(char::is_whitespace, "");
        let (left, right) = text.split_once("->").map_or((&text[..], None), |(a, b)| (a, Some(b)));
        let (terms, given) = (left.split(',').count(), ranks.len());
        ensure!(terms == given, "the number of its terms is {terms}, and of the operands {given}");
        let operand = |(term, rank): (&str, &usize)| {
            let labels = labels(term, |letters| rank.saturating_sub(letters))?;
            ensure!(labels.len() == *rank, "'{term}' stands for an operand of rank {rank}");
            Ok(labels)
        };
        let operands: Vec<_> = left.split(',').zip(ranks).map(operand).collect::<Result<_>>()?;
        let all = operands.concat();
        let is_dot = |label: &Label| matches!(label, Label::Dot(_));
        let mut once = distinct(&all);
        once.retain(|it| is_dot(it) || all.iter().filter(|other| *other == it).count() == 1);
        once.sort_unstable();
        let dots = once.iter().filter(|label| is_dot(label)).count();
        let result = right.map_or(Ok(once), |term| labels(term, |_| dots))?;
        for (at, label) in result.iter().enumerate() {
            ensure!(all.contains(label), "no operand has {label}");
            if result[..at].contains(label) {
                bail!("the result has {label} twice");
            }
        }
        Ok(Equation { operands, result })
    }

    /// The last gives the result. Among the orders that it has time to try, they have the fewest
    /// multiplications.
    pub fn steps(&self, size: impl Fn(Label) -> i64) -> Vec<Step> {
        let mut open = Vec::from_iter(self.operands.iter().cloned().enumerate());
        let mut search = Search {
            result: &self.result,
            size: &size,
            operands: open.len(),
            steps: Vec::new(),
            best: None,
            pairs_priced: 0,
        };
        // A label that one operand has alone is summed first, so that each product has two sides.
        for at in (0..open.len()).filter(|_| self.operands.len() > 1) {
            let (step, rest) = search.take(&open, &[at]);
            if open[at].1.iter().any(|label| !step.kept.contains(label)) {
                search.steps.push(step);
                open = rest;
            }
        }
        search.go_on(&open, 0.0);
        search.best.expect("it finishes its first order").1
    }
}

/// The number of a term, and its labels.
type Term = (usize, Vec<Label>);

/// Tries orders of the products, by branch and bound. The first takes the cheapest pair each time.
struct Search<'a> {
    result: &'a [Label],
    size: &'a dyn Fn(Label) -> i64,
    operands: usize,
    /// Those of the order that it is at.
    steps: Vec<Step>,
    /// The multiplications and the steps of the best order so far.
    best: Option<(f64, Vec<Step>)>,
    pairs_priced: usize,
}

impl Search<'_> {
    /// That is enough to try every order of six operands.
    const MAX_PAIRS: usize = 20_000;

    /// The step on the terms at these places, and the terms that are then left.
    fn take(&self, open: &[Term], places: &[usize]) -> (Step, Vec<Term>) {
        let mut rest = open.to_vec();
        places.iter().rev().for_each(|place| _ = rest.remove(*place));
        let mut kept = distinct(places.iter().flat_map(|place| &open[*place].1));
        kept.retain(|it| self.result.contains(it) || rest.iter().any(|term| term.1.contains(it)));
        rest.insert(places[0], (self.operands + self.steps.len(), kept.clone()));
        (Step { terms: places.iter().map(|place| open[*place].0).collect(), kept }, rest)
    }

    fn price<'a>(&self, terms: impl IntoIterator<Item = &'a Term>) -> f64 {
        let labels = distinct(terms.into_iter().flat_map(|(_, labels)| labels));
        labels.into_iter().map(|label| (self.size)(label) as f64).product()
    }

    fn is_beaten(&self, spent: f64) -> bool {
        self.best
            .as_ref()
            .is_some_and(|(least, _)| spent >= *least || self.pairs_priced > Self::MAX_PAIRS)
    }

    fn go_on(&mut self, open: &[Term], spent: f64) {
        if open.len() <= 2 {
            let spent = spent + self.price(open);
            if !self.is_beaten(spent) {
                let last = Step {
                    terms: open.iter().map(|term| term.0).collect(),
                    kept: self.result.into(),
                };
                self.best = Some((spent, [&self.steps[..], &[last]].concat()));
            }
            return;
        }
        let pairs = (0..open.len()).flat_map(|a| (a + 1..open.len()).map(move |b| [a, b]));
        let priced = |[a, b]: [usize; 2]| {
            // An outer product is cheap, and leaves all the work.
            let is_outer = !open[a].1.iter().any(|label| open[b].1.contains(label));
            ((is_outer, self.price([&open[a], &open[b]])), [a, b])
        };
        let mut pairs = Vec::from_iter(pairs.map(priced));
        pairs.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        self.pairs_priced += pairs.len();
        for ((_, price), places) in pairs {
            if !self.is_beaten(spent + price) {
                let (step, rest) = self.take(open, &places);
                self.steps.push(step);
                self.go_on(&rest, spent + price);
                self.steps.pop();
            }
        }
    }
}

#[cfg(test)]
#[test]
fn a_chain_takes_its_cheapest_order() {
    let pairs = |text: &str, ranks: &[usize]| {
        let size = |label| if label == Label::Letter('s') { 10 } else { 100 };
        let steps = Equation::parse(text, ranks).unwrap().steps(size);
        Vec::from_iter(steps.into_iter().map(|step| step.terms))
    };
    assert_eq!(pairs("ij,jk,k->i", &[2, 2, 1]), [[1, 2], [0, 3]]);
    assert_eq!(pairs("i,ij,jk->k", &[1, 2, 2]), [[0, 1], [3, 2]]);
    assert_eq!(pairs("i,j,ij", &[1, 1, 2]), [[0, 2], [3, 1]]);
    // Both first products cost the same, but the left one leaves a large matrix.
    assert_eq!(pairs("is,sk,kl->il", &[2, 2, 2]), [[1, 2], [0, 3]]);
    let letters = Vec::from_iter(('A'..='Z').chain('a'..='z'));
    let chain = Vec::from_iter(letters.windows(2).map(String::from_iter));
    assert_eq!(pairs(&chain.join(","), &[2; 51]).len(), 50);
}
