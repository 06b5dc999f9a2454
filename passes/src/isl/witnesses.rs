//! The points that ISL found last. Questions about one place in a kernel share most of their
//! clauses, so such a point often answers the next, and to find one is most of ISL's work.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::Clause;
use crate::ir::{Affine, Atom, Var};

const MAX_POINTS: usize = 48;

/// A variable that it does not list is 0.
pub struct Point(pub Vec<(Var, i64)>);

impl Point {
    /// `None` if it overflows.
    fn value(&self, expr: &Affine) -> Option<i64> {
        expr.terms().try_fold(expr.constant_term(), |sum, (atom, factor)| {
            let value = match atom {
                Atom::Var(var) => self.0.iter().find(|it| it.0 == *var).map_or(0, |it| it.1),
                Atom::Floor(inner, divisor) => self.value(inner)?.div_euclid(*divisor),
            };
            sum.checked_add(value.checked_mul(factor)?)
        })
    }

    /// The last clauses are the question, and the likeliest to fail.
    fn meets(&self, clauses: &[&Clause]) -> bool {
        clauses.iter().rev().all(|clause| clause.iter().any(|expr| self.value(expr) >= Some(0)))
    }
}

thread_local! {
    static RECENT: RefCell<VecDeque<Point>> = RefCell::default();
}

pub fn remember(point: Point) {
    RECENT.with_borrow_mut(|recent| {
        recent.push_front(point);
        recent.truncate(MAX_POINTS);
    });
}

/// The value of `expr` at some point where the clauses hold, other than `except`.
pub fn value(expr: &Affine, clauses: &[&Clause], except: Option<i64>) -> Option<i64> {
    RECENT.with_borrow(|recent| {
        let mut values = recent.iter().filter(|it| it.meets(clauses)).flat_map(|it| it.value(expr));
        values.find(|value| Some(*value) != except)
    })
}
