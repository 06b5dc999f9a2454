//! Symbolic sizes, against plain integers at each of a sample of calls.

use hopt_graph::Dim;
use hopt_graph::sizes::{Axis, MAX_SIZE, Sizes, Symbol};

use crate::seeds;

const AXES: usize = 3;
const CALLS: usize = 150;

/// Sizes that pass this are not combined further, so that no plain product overflows.
const LARGE: i64 = 1 << 24;

fn axis(sizes: &Sizes, port: usize, range: [i64; 2]) -> Dim {
    let name = ["a", "b", "c"][port];
    sizes.axis(Axis { port, input: name.into(), number: 0, name: name.into() }, range, range[0])
}

fn value(size: &Dim, call: &[i64; AXES]) -> i64 {
    size.evaluate(&|symbol| match symbol {
        Symbol::Axis(axis) => call[axis.port],
        _ => unreachable!("no test has a capacity"),
    })
}

#[derive(Clone)]
struct Term {
    size: Dim,
    /// How it was made.
    text: String,
    /// What it is in each call.
    values: Vec<i64>,
}

struct Case {
    seed: u64,
    random: fastrand::Rng,
    sizes: Sizes,
    calls: Vec<[i64; AXES]>,
    /// Whether each call meets all that has been required.
    is_allowed: Vec<bool>,
    terms: Vec<Term>,
}

fn quotient(a: i64, b: i64) -> i64 {
    if b > 0 { a.div_euclid(b) } else { 0 }
}

impl Case {
    fn new(seed: u64) -> Case {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = Sizes::default();
        let ranges = [(); AXES].map(|()| {
            let least = random.i64(0..3);
            [least, if random.bool() { MAX_SIZE } else { least + random.i64(0..30) }]
        });
        // Most are small, so that equalities hold in some calls.
        let mut draw = |[least, most]: [i64; 2]| {
            let spread = [4, 12, 12, 300][random.usize(..4)];
            random.i64(least..=most.min(least + spread))
        };
        let calls = Vec::from_iter((0..CALLS).map(|_| ranges.map(&mut draw)));
        let terms = Vec::from_iter((0..AXES).map(|port| Term {
            size: axis(&sizes, port, ranges[port]),
            text: ["a", "b", "c"][port].into(),
            values: calls.iter().map(|call| call[port]).collect(),
        }));
        Case { seed, random, sizes, calls, is_allowed: vec![true; CALLS], terms }
    }

    fn term(&mut self) -> Term {
        self.random.choice(&self.terms).unwrap().clone()
    }

    fn term_or_number(&mut self) -> Term {
        if self.random.bool() {
            return self.term();
        }
        let number = self.random.i64(-2..9);
        Term { size: number.into(), text: number.to_string(), values: vec![number; CALLS] }
    }

    fn allowed(&self) -> impl Iterator<Item = usize> {
        (0..CALLS).filter(|at| self.is_allowed[*at])
    }

    fn combine(&mut self) {
        type Operation = (&'static str, fn(&Dim, &Dim) -> Dim, fn(i64, i64) -> i64);
        let operations: [Operation; 9] = [
            ("add", |a, b| a + b, |a, b| a + b),
            ("sub", |a, b| a - b, |a, b| a - b),
            ("mul", |a, b| a * b, |a, b| a * b),
            ("floor_div", |a, b| a.floor_div(b), quotient),
            ("ceil_div", |a, b| a.ceil_div(b), |a, b| -quotient(-a, b)),
            ("min", |a, b| Dim::min(a, b), Ord::min),
            ("max", |a, b| Dim::max(a, b), Ord::max),
            ("distance", |a, b| (a - b).abs(), |a, b| (a - b).abs()),
            ("choose", |a, b| (a - b).choose(b, 3), |a, b| if a >= b { b } else { 3 }),
        ];
        let (name, on_sizes, on_numbers) = self.random.choice(operations).unwrap();
        let (a, b) = (self.term(), self.term_or_number());
        let values = a.values.iter().zip(&b.values).map(|(a, b)| on_numbers(*a, *b));
        let term = Term {
            size: on_sizes(&a.size, &b.size),
            text: format!("{name}({}, {})", a.text, b.text),
            values: values.collect(),
        };
        self.check(&term);
        let is_small = term.size.magnitude() < 1 << 10 && term.size.term_count() < 12;
        if is_small && term.values.iter().all(|value| value.abs() < LARGE) {
            self.terms.push(term);
        }
    }

    /// Each form of a size has its value, which is within its range.
    fn check(&self, Term { size, text, values }: &Term) {
        for form in [size.clone(), size.resolved()] {
            let [least, most] = form.range();
            for at in self.allowed() {
                let case = (self.seed, text, &form, self.calls[at]);
                assert_eq!(value(&form, &self.calls[at]), values[at], "{case:?}");
                assert!((least..=most).contains(&values[at]), "{case:?}: {least} to {most}");
            }
        }
    }

    fn compare_and_cancel(&mut self) {
        let (a, b) = (self.term(), self.term());
        let (is_certain, cancelled) =
            (a.size.is_at_least(&b.size), (&a.size * &b.size).over(&b.size));
        for at in self.allowed() {
            let case = (self.seed, &a.text, &b.text, self.calls[at]);
            assert!(!is_certain || a.values[at] >= b.values[at], "{case:?}");
            assert!(
                b.values[at] <= 0 || value(&cancelled, &self.calls[at]) == a.values[at],
                "{case:?}"
            );
        }
    }

    /// Afterwards, the recorded requirements refuse just the calls that break one. False if none is left.
    fn require(&mut self) -> bool {
        let mut pair = [self.term(), self.term_or_number()];
        self.random.shuffle(&mut pair);
        let ([a, b], is_equality) = (pair, self.random.bool());
        let is_possible = match is_equality {
            true => self.sizes.require_equal(&a.size, &b.size, "for a test"),
            false => self.sizes.require_at_most(&a.size, &b.size, "for a test"),
        };
        println!(
            "seed {}: {} {} {}",
            self.seed,
            a.text,
            ["<=", "=="][is_equality as usize],
            b.text
        );
        for (is_allowed, (a, b)) in self.is_allowed.iter_mut().zip(a.values.iter().zip(&b.values)) {
            *is_allowed &= a == b || !is_equality && a < b;
        }
        if !is_possible {
            assert_eq!(self.allowed().next().map(|at| self.calls[at]), None, "seed {}", self.seed);
            return false;
        }
        let requirements = self.sizes.requirements();
        for (call, is_allowed) in self.calls.iter().zip(&self.is_allowed) {
            let mut conditions = requirements.iter().flat_map(|it| &it.conditions);
            let passes = conditions.all(|condition| value(condition, call) >= 0);
            assert_eq!(passes, *is_allowed, "seed {}: {call:?}, {requirements:?}", self.seed);
        }
        self.allowed().next().is_some()
    }
}

#[test]
fn random_arithmetic_agrees_with_integers() {
    for mut case in seeds(0..300).map(Case::new) {
        for _ in 0..20 {
            case.combine();
            case.compare_and_cancel();
        }
    }
}

#[test]
fn random_requirements_teach_only_what_holds() {
    for mut case in seeds(0..600).map(Case::new) {
        for _ in 0..5 {
            (0..4).for_each(|_| case.combine());
            if !case.require() {
                break;
            }
            case.compare_and_cancel();
            case.terms.iter().for_each(|term| case.check(term));
        }
    }
}

#[test]
fn sizes_that_are_equal_by_arithmetic_compare_equal() {
    let sizes = Sizes::default();
    let [a, b, c] = [0, 1, 2].map(|port| axis(&sizes, port, [0, MAX_SIZE]));
    assert_eq!((&a + &b) * &c, &c * &b + &a * &c);
    assert_eq!((&a * &b * 768).over(&a * 12), &b * 64);
    assert_eq!(a.floor_div(2).floor_div(4), a.floor_div(8));
    assert_eq!((&a * 4).min(&b * 4), b.min(&a) * 4);
    assert_eq!((&a + &b).max(&a), &a + &b);
}

#[test]
fn a_requirement_is_a_fact_from_then_on() {
    let sizes = Sizes::default();
    let [a, b, c] = [0, 1, 2].map(|port| axis(&sizes, port, [0, MAX_SIZE]));
    let sliced = a.min(512);
    assert!(sizes.require_equal(&sliced, &a, "for the positions"));
    assert_eq!((a.range(), sliced.resolved()), ([0, 512], a.clone()));
    assert!(sizes.require_equal(&c, &(&a + &b), "for the mask"));
    assert_eq!((&c - &b).resolved(), a);
    assert!(!sizes.require_at_most(&(&c + 1), &b, "which cannot be"));
}

#[test]
fn a_size_may_be_required_to_equal_a_product_of_itself() {
    let sizes = Sizes::default();
    let [a, b] = [0, 1].map(|port| axis(&sizes, port, [0, MAX_SIZE]));
    assert!(sizes.require_at_most(&a, &8.into(), "for a test"));
    assert!(sizes.require_equal(&(&b + 2), &(&b * &b + &a), "for a test"));
    let power = (0..6).fold(b.clone(), |product, _| (product * &b).resolved());
    assert_eq!(value(&power, &[0, 2, 0]), 128);
}

#[test]
fn a_product_without_a_bound_may_be_required_to_equal_a_size() {
    let sizes = Sizes::default();
    let [a, b, c] = [0, 1, 2].map(|port| axis(&sizes, port, [0, MAX_SIZE]));
    let (square, cube) = (&a * &a * &b * &b, &a * &b * &c);
    assert!(sizes.require_equal(&cube, &(&square - 5), "for a test"));
    assert_eq!((cube - square).resolved(), -5);
}
