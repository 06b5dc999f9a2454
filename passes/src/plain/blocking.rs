//! Finds the products in a factorization or a triangular solve that works in place.
//!
//! Its sums are cut into blocks. Each loop that is bounded by a sum's is then split where a block starts
//! and ends. Most iterations fall into pieces that read one part of an array and write another, and the
//! dependences show that those are free. For an LU factorization, this gives LAPACK's algorithm.

use super::arrange::{Arranged, Arranger};
use super::statement::Statement;
use super::{cost, levels};
use crate::ir::{Affine, Block, Loop, Marks, Var};

/// A product of this depth runs near the peak, and leaves little to the pieces beside it.
const DEPTH: i64 = 64;
const MIN_BLOCKS: f64 = 2.0;
const MAX_PIECES: usize = 24;

pub fn run(place: &Arranger<'_>, statements: &[Statement]) -> Option<Arranged> {
    let (kernel, facts) = (place.kernel, &place.facts);
    let is_long =
        |it: &Statement, var| cost::trips_along(it, var, facts) > MIN_BLOCKS * DEPTH as f64 - 4.0;
    let is_product = |it: &Statement| {
        it.vars.len() >= 3
            && it.summed().into_iter().any(|var| is_long(it, var) && tied(it, var).len() > 1)
    };
    statements.iter().find(|it| is_product(it))?;
    let options = |it: &Statement| if is_product(it) { it.summed() } else { it.vars.clone() };
    let mut choices = levels::choices(kernel, statements, options, facts).into_iter();
    choices.find_map(|levels| along(&place.blocked(), statements, &levels))
}

fn along(place: &Arranger<'_>, statements: &[Statement], levels: &[Affine]) -> Option<Arranged> {
    let (whole, _) = levels::around(place.kernel, statements, levels, &place.facts)?;
    let ([first], [end]) = (&whole.lower[..], &whole.upper[..]) else { return None };
    let (block, count) = (place.kernel.fresh_var(), (end - first).floor_div(DEPTH));
    let each = Loop::new(block, vec![count.clone()], Marks::default(), Block::new());
    let inside = place.inside(&each);
    let mut all = Vec::new();
    for (statement, level) in statements.iter().zip(levels) {
        all.extend(pieces(&inside, statement, level, &(first + block * DEPTH))?);
    }
    // Those that lie beyond the block along the same number of loops become neighbours.
    all.sort_by_key(|(beyond, _)| *beyond);
    let all = Vec::from_iter(all.into_iter().map(|(_, piece)| piece));
    let blocks =
        Some(all).filter(|all| all.len() <= MAX_PIECES).and_then(|all| inside.arrange(&all));
    let mut arranged = blocks.filter(|blocks| blocks.has_product)?.inside(each);

    let rest = first + count * DEPTH;
    let last = statements.iter().zip(levels).map(|(it, level)| it.within([level - &rest]));
    arranged.append(place.arrange(&Vec::from_iter(last))?);
    arranged.cycles = statements.iter().map(|it| it.runs * cost::STREAMED_SUM).sum();
    let name = &place.kernel.buffer(statements[0].target.buffer).name;
    arranged.notes.push(format!(
        "the sums into {name} go in blocks of {DEPTH}, so that most of their terms form a product"
    ));
    Some(arranged)
}

/// `var`, and the statement's loops that share a bound with it, directly or through each other.
fn tied(statement: &Statement, var: Var) -> Vec<Var> {
    let mut found = vec![var];
    loop {
        let is_next = |other: &&Var| {
            let ties = |it: &Affine| it.uses(**other) && it.mentions(&|var| found.contains(&var));
            !found.contains(other) && statement.domain.iter().any(ties)
        };
        match statement.vars.iter().find(is_next) {
            Some(next) => found.push(*next),
            None => return found,
        }
    }
}

/// The iterations whose level is in the block from `start` on, in pieces. Each comes with the number
/// of its loops that lie outside the block.
fn pieces(
    place: &Arranger<'_>,
    statement: &Statement,
    level: &Affine,
    start: &Affine,
) -> Option<Vec<(usize, Statement)>> {
    let end = start + DEPTH;
    let mut pieces = vec![(0, statement.within([level - start, &end - level - 1]))];
    let own = statement.vars.iter().find(|var| level.uses(**var))?;
    for var in tied(statement, *own).into_iter().skip(1) {
        let split = |(beyond, piece): (usize, Statement)| {
            [
                (beyond, piece.within([var - start, &end - var - 1])),
                (beyond + 1, piece.within([start - var - 1])),
                (beyond + 1, piece.within([var - &end])),
            ]
        };
        pieces = pieces.into_iter().flat_map(split).collect();
        pieces.retain(|(_, piece)| place.facts.allows(&piece.domain));
        (pieces.len() <= MAX_PIECES).then_some(())?;
    }
    pieces.iter_mut().for_each(|(_, piece)| piece.runs = cost::points(piece, &place.facts));
    Some(pieces)
}
