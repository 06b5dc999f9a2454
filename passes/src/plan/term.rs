//! The term of a contraction: which two reads are its operands, and what else it takes.

use std::collections::HashSet;

use crate::ir::{Affine, Binary, Cell, Scalar};
use crate::product::Decoding;
use crate::te::{Dag, Definition, Expr, TensorId};

type Read<'a> = (TensorId, &'a [Affine]);

/// Past so many, the values that a step keeps are as well read from the stack.
const MAX_KEPT: usize = 6;

pub struct Term<'a> {
    /// All that it reads, in order.
    pub reads: Vec<Read<'a>>,
    /// The places of the two operands among those.
    pub operands: [usize; 2],
    /// What each operand is multiplied as, if the term is just the product of two narrow integers.
    pub cells: [Option<Cell>; 2],
    pub decoding: Decoding,
}

/// Whether it multiplies nothing but loads and constants.
fn is_plain(term: &Expr) -> bool {
    match term {
        Expr::Binary(Binary::Mul, pair) => pair.iter().all(is_plain),
        Expr::Cast(_, only) => only.operands().is_empty() && is_plain(only),
        other => matches!(other, Expr::Load(..) | Expr::Constant(_)),
    }
}

/// Whether it has neither conditions, nor positions that are values.
fn is_straight(term: &Expr) -> bool {
    !term.parts().iter().any(|part| matches!(part, Expr::If(..) | Expr::Lookup { .. }))
}

fn cell(factor: &Expr, dag: &Dag) -> Option<Cell> {
    let is_moved = |(_, index): &Read<'_>| index.iter().any(|it| it.as_constant().is_none());
    let [(source, _)] = Vec::from_iter(factor.reads().into_iter().filter(is_moved))[..] else {
        return None;
    };
    let is_simple = |part: &&Expr| {
        let is_integer = part.element(dag).is_none_or(|element| !element.is_float());
        is_integer
            && match part {
                Expr::Binary(Binary::ShiftLeft | Binary::ShiftRight, pair) => {
                    matches!(pair[1], Expr::Constant(_))
                }
                Expr::Binary(kind, _) => ![Binary::Div, Binary::Mod, Binary::Dot4].contains(kind),
                other => matches!(other, Expr::Constant(_) | Expr::Load(..) | Expr::Cast(..)),
            }
    };
    (factor.element(dag) == Some(Scalar::I32) && factor.parts().iter().all(is_simple))
        .then(|| Cell::holding(factor.span(Scalar::I32, dag), dag[source].element))?
}

impl<'a> Term<'a> {
    /// `axes` gives, as bits, the long axes of the stage along which an index moves. `None` unless the
    /// term is a product of two reads, or else combines what it makes of one with a narrow constant.
    pub fn of(term: &'a Expr, dag: &Dag, axes: impl Fn(&[Affine]) -> u64) -> Option<Term<'a>> {
        let reads = term.reads();
        let moving = Vec::from_iter((0..reads.len()).filter(|at| axes(reads[*at].1) != 0));
        let cells = match term {
            Expr::Binary(Binary::Mul, pair) => pair.each_ref().map(|factor| cell(factor, dag)),
            _ => [None; 2],
        };
        if let Ok(operands) = moving[..].try_into()
            && (is_plain(term) || !cells.contains(&None))
        {
            return Some(Term { reads, operands, cells, decoding: Decoding::default() });
        }
        let is_constant = |at: &usize| dag[reads[*at].0].definition == Definition::Constant;
        let largest = |wanted: bool| {
            let own = moving.iter().copied().filter(|at| is_constant(at) == wanted);
            own.rev().max_by_key(|at| (axes(reads[*at].1).count_ones(), dag[reads[*at].0].bytes()))
        };
        let operands = [largest(false)?, largest(true)?];
        let is_beside = |at: &usize| {
            let operand = operands[usize::from(is_constant(at))];
            axes(reads[*at].1) & !axes(reads[operand].1) == 0
        };
        let is_narrow = !dag[reads[operands[1]].0].element.is_float();
        (is_narrow && is_straight(term) && moving.iter().all(is_beside)).then(|| Term {
            decoding: decoding(term, dag),
            reads,
            operands,
            cells: [None; 2],
        })
    }

    pub fn swap(&mut self) {
        self.operands.reverse();
        self.cells.reverse();
        self.decoding = self.decoding.transposed();
    }
}

/// The first side is that of the inputs, and the second that of the constants.
fn decoding(term: &Expr, dag: &Dag) -> Decoding {
    let sides = |part: &Expr| {
        let is_constant = |(id, _): &Read<'_>| dag[*id].definition == Definition::Constant;
        [false, true].map(|wanted| part.reads().iter().any(|read| is_constant(read) == wanted))
    };
    let (mut work, mut kept) = (Decoding::default(), HashSet::new());
    let mut bytes = 0;
    for part in HashSet::<&Expr>::from_iter(term.parts()) {
        let own = match part {
            Expr::Binary(Binary::Dot4, _) => 1.0,
            Expr::Cast(_, only) if only.operands().is_empty() => 1.0,
            _ => part.work() - part.operands().iter().map(Expr::work).sum::<f64>(),
        };
        match (sides(part), part) {
            ([false, false], _) => {}
            ([true, true], _) => {
                work.each_sum += own;
                kept.extend(part.operands().iter().filter(|it| sides(it) == [false, true]));
            }
            ([_, is_constant], Expr::Load(id, _)) => {
                work.loads[usize::from(is_constant)] += 1.0;
                bytes += if is_constant { dag[*id].element.bytes() } else { 0 };
            }
            ([_, is_constant], _) => work.each_operand[usize::from(is_constant)] += own,
        }
    }
    // A plain product has one of each.
    work.each_sum -= 1.0;
    work.loads = work.loads.map(|loads| loads - 1.0);
    work.registers = (kept.len() + work.loads[1] as usize).min(MAX_KEPT) as i64;
    work.bytes = Some(bytes).filter(|_| work.each_sum > 0.0);
    work
}
