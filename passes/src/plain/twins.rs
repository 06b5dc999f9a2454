//! Joins two sums that differ only in their domains, such as the two triangles of one matrix.

use super::arrange::Arranger;
use super::order::Pair;
use super::stage::Stage;
use super::statement::Statement;
use crate::ir::Affine;

/// Both are free. So is the result, but its time as written has no meaning.
pub fn join(place: &Arranger<'_>, first: &Statement, second: &Statement) -> Option<Statement> {
    let (kernel, facts) = (place.kernel, &place.facts);
    if first.vars.len() != second.vars.len() || first.summed().is_empty() {
        return None;
    }
    let other = second.renamed(&first.vars);
    if (&first.target, first.reduction, &first.formula)
        != (&other.target, other.reduction, &other.formula)
    {
        return None;
    }
    let holding_for = |from: &Statement, to: &Statement| -> Vec<Affine> {
        let facts = facts.assuming(to.domain.iter().cloned());
        from.domain.iter().filter(|constraint| facts.implies(constraint)).cloned().collect()
    };
    let domain = [holding_for(first, &other), holding_for(&other, first)].concat();
    let is_union = !facts.denying(&first.domain).denying(&other.domain).allows(&domain)
        && !facts.allows(&[first.domain.as_slice(), &other.domain].concat());
    if !is_union || Pair::new(kernel, first, second, facts).is_ordered(&[]) {
        return None;
    }
    let both = Statement { domain, runs: first.runs + second.runs, ..first.clone() };
    Stage::of(kernel, &both, None, facts).map(|_| both)
}
