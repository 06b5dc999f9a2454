//! Writes a set as PolyLib's matrices, which ISL reads several times faster than a formula.

use std::fmt::Write;

use super::Clause;
use crate::ir::{Affine, Atom, Var};

/// The most convex pieces in a set. Clauses that would make more are left out.
const MAX_PIECES: usize = 256;

/// Each variable and each division is a dimension, numbered as it is met.
#[derive(Default)]
struct Columns<'a>(Vec<&'a Atom>);

impl<'a> Columns<'a> {
    /// Also adds the two bounds that define each new division.
    fn add(&mut self, expr: &'a Affine, bounds: &mut Vec<Affine>) {
        for (atom, _) in expr.terms() {
            if self.0.contains(&atom) {
                continue;
            }
            self.0.push(atom);
            if let Atom::Floor(inner, divisor) = atom {
                self.add(inner, bounds);
                let rest = inner - Affine::from(atom.clone()) * *divisor;
                bounds.extend([Affine::from(divisor - 1) - &rest, rest]);
            }
        }
    }

    /// `kind` is 0 for an equation and 1 for an inequality. `first` multiplies the first dimension.
    fn row(&self, kind: u8, first: i64, expr: &Affine) -> String {
        let mut text = format!("{kind} {first}");
        let factor = |column: &&Atom| {
            expr.terms().find(|(atom, _)| atom == column).map_or(0, |(_, factor)| factor)
        };
        for number in self.0.iter().map(factor).chain([expr.constant_term()]) {
            write!(text, " {number}").expect("strings grow");
        }
        text + "\n"
    }
}

/// A set that holds every point at which the clauses do, with `value` as its first dimension. Each
/// variable comes with the number of its own.
pub fn superset(value: &Affine, clauses: &[&Clause]) -> (String, Vec<(Var, i32)>) {
    let (mut columns, mut bounds) = (Columns::default(), Vec::new());
    clauses
        .iter()
        .copied()
        .flatten()
        .chain([value])
        .for_each(|expr| columns.add(expr, &mut bounds));
    let common: String = bounds.iter().map(|bound| columns.row(1, 0, bound)).collect();
    let (mut pieces, mut rows) = (vec![columns.row(0, -1, value) + &common], 1 + bounds.len());
    // The last clauses are the question, and the first what is known.
    for clause in clauses.iter().rev() {
        let mut cases: Vec<String> = clause.iter().map(|expr| columns.row(1, 0, expr)).collect();
        if cases.is_empty() {
            cases.push(columns.row(1, 0, &(-1).into()));
        }
        if let [only] = cases.as_slice() {
            pieces.iter_mut().for_each(|piece| piece.push_str(only));
        } else if pieces.len() * cases.len() <= MAX_PIECES {
            pieces = pieces
                .iter()
                .flat_map(|piece| cases.iter().map(move |case| format!("{piece}{case}")))
                .collect();
        } else {
            continue;
        }
        rows += 1;
    }
    let header = format!("{rows} {}\n", columns.0.len() + 3);
    let vars = columns.0.iter().zip(1..).filter_map(|(atom, at)| match atom {
        Atom::Var(var) => Some((*var, at)),
        Atom::Floor(..) => None,
    });
    (format!("{}\n{header}{}", pieces.len(), pieces.join(&header)), vars.collect())
}
