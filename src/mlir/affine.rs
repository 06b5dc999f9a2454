//! Affine maps, to and from the loop IR's expressions.

use hopt_passes::ir::{Affine, Atom, Var};
use melior::ir::{AffineExpr, AffineMap};

use super::context;

/// The map that computes `results` from `dims` and `symbols`.
pub fn map(results: &[Affine], dims: &[Var], symbols: &[Var]) -> AffineMap<'static> {
    let results: Vec<_> = results.iter().map(|result| expr(result, dims, symbols)).collect();
    AffineMap::new(context(), dims.len(), symbols.len(), &results)
}

fn expr(source: &Affine, dims: &[Var], symbols: &[Var]) -> AffineExpr<'static> {
    let constant = |value| AffineExpr::constant(context(), value);
    let position = |vars: &[Var], var: &Var| vars.iter().position(|other| other == var);
    let term = |(atom, factor): (&Atom, i64)| {
        let (rank, value) = match atom {
            Atom::Var(var) => match position(dims, var) {
                Some(at) => (at, AffineExpr::dim(context(), at)),
                None => {
                    let at = position(symbols, var).expect("each variable is an input");
                    (dims.len() + at, AffineExpr::symbol(context(), at))
                }
            },
            Atom::Floor(inner, divisor) => {
                (usize::MAX, AffineExpr::floor_div(expr(inner, dims, symbols), constant(*divisor)))
            }
        };
        (rank, value * constant(factor))
    };
    let mut terms: Vec<_> = source.terms().map(term).collect();
    terms.sort_by_key(|(rank, _)| *rank);
    terms.into_iter().fold(constant(0), |sum, (_, term)| sum + term)
        + constant(source.constant_term())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// It multiplies two variables, or divides by one or by a number below 1.
    NotQuasiAffine,
    TooLarge,
}

/// The results of `map` for `inputs`, its dimensions and then its symbols. No coefficient or
/// divisor may exceed `limit`.
pub fn apply(
    map: AffineMap<'static>,
    inputs: &[Affine],
    limit: i64,
) -> Result<Vec<Affine>, Unreadable> {
    let (dims, symbols) =
        inputs.split_at_checked(map.dim_count()).ok_or(Unreadable::NotQuasiAffine)?;
    let reader = Reader { dims, symbols, limit };
    (0..map.result_count())
        .filter_map(|at| map.result(at).ok())
        .map(|result| reader.read(result))
        .collect()
}

/// The most terms that an expression may have, those under divisions included. Each `mod` doubles them.
const MAX_TERMS: usize = 1024;

fn size(expr: &Affine) -> usize {
    expr.terms()
        .map(|(atom, _)| if let Atom::Floor(inner, _) = atom { 1 + size(inner) } else { 1 })
        .sum()
}

struct Reader<'a> {
    dims: &'a [Affine],
    symbols: &'a [Affine],
    limit: i64,
}

impl Reader<'_> {
    fn read(&self, expr: AffineExpr<'static>) -> Result<Affine, Unreadable> {
        let input = |inputs: &[Affine], at: usize| {
            inputs.get(at).cloned().ok_or(Unreadable::NotQuasiAffine)
        };
        let magnitude = |value: &Affine| {
            value
                .terms()
                .map(|(_, factor)| factor.unsigned_abs())
                .fold(value.constant_term().unsigned_abs(), u64::max)
        };
        let value = if expr.is_constant() {
            expr.constant_value().into()
        } else if expr.is_dim() {
            input(self.dims, expr.dim_position())?
        } else if expr.is_symbol() {
            input(self.symbols, expr.symbol_position())?
        } else {
            let (left, right) = (self.read(expr.lhs())?, self.read(expr.rhs())?);
            match right.as_constant() {
                _ if expr.is_add() => left + right,
                Some(factor)
                    if expr.is_mul()
                        && magnitude(&left).saturating_mul(factor.unsigned_abs())
                            > self.limit as u64 =>
                {
                    return Err(Unreadable::TooLarge);
                }
                Some(factor) if expr.is_mul() => left * factor,
                Some(divisor @ 1..) if expr.is_mod() => left.modulo(divisor),
                Some(divisor @ 1..) if expr.is_floor_div() => left.floor_div(divisor),
                Some(divisor @ 1..) => left.ceil_div(divisor),
                _ => return Err(Unreadable::NotQuasiAffine),
            }
        };
        if magnitude(&value) > self.limit as u64 || size(&value) > MAX_TERMS {
            Err(Unreadable::TooLarge)
        } else {
            Ok(value)
        }
    }
}
