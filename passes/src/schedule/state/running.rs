//! Finds the maximums that can run along with the blocks of a sum.
//!
//! A sum of terms `exp(x - M) * g`, where `M` is the maximum of `x`, need not wait for `M`. It can
//! subtract the maximum so far, if its total is multiplied by `exp(old - new)` whenever that rises
//! (Milakov and Gimelshein, arXiv 1805.02867). So when `compute_at` puts such a maximum inside a
//! block of such a sum, it takes only that block's terms, as do the other such sums beside it.

use super::{Location, Relation, State};
use crate::ir::{Affine, Binary, Reduction, Unary, Var};
use crate::te::{Dag, Expr, Guarded, Size, TensorId};

/// A reduction that takes the terms of its host's block, and keeps its result from block to block.
#[derive(Clone, Debug)]
pub(in crate::schedule) struct Running {
    pub host: TensorId,
    /// For each of its axes, the host's. An axis of one cell may have none.
    pub axes: Vec<Option<usize>>,
}

/// A reduction's term, and the conditions under which it counts.
fn opened(state: &State, id: TensorId) -> (Vec<Affine>, Expr) {
    match Guarded::of(&state.dag, id) {
        Some(Guarded { conditions, term }) => (conditions, term),
        None => (Vec::new(), state.compute(id).body.clone()),
    }
}

/// The formula without the casts that only keep a product from being fused with a sum.
fn without_idle_casts(mut formula: Expr, dag: &Dag) -> Expr {
    formula.rewrite(&mut |part| match part {
        Expr::Cast(element, inner) if inner.element(dag) == Some(*element) => {
            *part = *inner.clone()
        }
        _ => {}
    });
    formula
}

fn factors(term: &Expr) -> Vec<&Expr> {
    match term {
        Expr::Binary(Binary::Mul, pair) => pair.iter().flat_map(factors).collect(),
        _ => vec![term],
    }
}

/// A maximum, and the stages whose values depend on it.
struct Group<'a> {
    state: &'a State,
    maximum: TensorId,
    dependents: Vec<TensorId>,
}

impl Group<'_> {
    fn is_beside(&self, id: TensorId) -> bool {
        self.state.stages[id.0].location == self.state.stages[self.maximum.0].location
    }

    fn mentions(&self, formula: &Expr) -> bool {
        formula.reads().iter().any(|(read, _)| self.dependents.contains(read))
    }

    /// The formula with those of the stages between it and the maximum put in.
    fn expanded(&self, mut formula: Expr) -> Option<Expr> {
        let (state, dag) = (self.state, &self.state.dag);
        for &id in self.dependents[1..].iter().rev() {
            if self.is_beside(id) && dag[id].reduction().is_none() {
                formula.rewrite(&mut |part| match part {
                    Expr::Load(read, index) if *read == id => {
                        *part = state.compute(id).body.at(index)
                    }
                    _ => {}
                });
                formula.check_size().ok()?;
            }
        }
        Some(formula)
    }

    /// If the terms of `sum` are those of the maximum, each as `exp(x - M) * g`: the axis of `sum`
    /// for each axis of the maximum.
    fn axes_in(&self, sum: TensorId) -> Option<Vec<Option<usize>>> {
        let (State { dag, overlay, stages, .. }, maximum) = (self.state, self.maximum);
        let (rank, extents) = (dag[sum].shape.len(), overlay.extents(dag, sum));
        let is_plain = dag[sum].reduction() == Some(Reduction::Add)
            && extents.len() == rank + 1
            && stages[sum.0].domain.is_empty()
            && !overlay.passing(sum).accumulates
            && !overlay.passing(sum).is_scaled;
        let (mut conditions, term) = is_plain.then(|| opened(self.state, sum))?;
        let term = without_idle_casts(self.expanded(term)?, dag);
        let moved = Vec::from_iter(factors(&term).into_iter().filter(|it| self.mentions(it)));
        let [Expr::Unary(Unary::Exp, shifted)] = moved[..] else { return None };
        let Expr::Binary(Binary::Sub, pair) = &**shifted else { return None };
        let [x, Expr::Load(read, index)] = &**pair else { return None };
        (*read == maximum).then_some(())?;

        let point = [&index[..], &[Var(rank as u32).into()]].concat();
        let (own, mut axes) = (overlay.extents(dag, maximum), Vec::new());
        for (index, extent) in point.iter().zip(&own) {
            let axis = (0..=rank).find(|axis| *index == Var(*axis as u32).into());
            let is_new = |axis: &usize| extents[*axis] == *extent && !axes.contains(&Some(*axis));
            let axis = axis.filter(is_new);
            (axis.is_some() || *extent == 1.into()).then_some(())?;
            axes.push(axis);
        }
        let (its_conditions, its_term) = opened(self.state, maximum);
        let at_point =
            |var: Var| Size::named_by(var).is_none().then(|| point[var.0 as usize].clone());
        let mut its_conditions =
            Vec::from_iter(its_conditions.iter().map(|it| it.substitute(&at_point)));
        [&mut conditions, &mut its_conditions].into_iter().for_each(|list| list.sort());
        (conditions == its_conditions && *x == without_idle_casts(its_term, dag).at(&point))
            .then_some(axes)
    }

    /// The maximum and the sums beside it, if all of them can run with `host`.
    fn members(&self, host: TensorId) -> Option<Vec<(TensorId, Running)>> {
        let (dag, maximum) = (&self.state.dag, self.maximum);
        let of_maximum = self.axes_in(host)?;
        let mut members = vec![(maximum, of_maximum.clone())];
        for &id in self.dependents[1..].iter().filter(|id| self.is_beside(**id) || **id == host) {
            (dag[id].element == dag[maximum].element).then_some(())?;
            if id != host && dag[id].reduction().is_some() {
                let (found, extents) = (self.axes_in(id)?, dag[id].extents());
                let of_host = |axis: usize| match found.iter().position(|it| *it == Some(axis)) {
                    Some(at) => Some(of_maximum[at]),
                    None => (extents[axis] == 1).then_some(None),
                };
                members.push((id, (0..extents.len()).map(of_host).collect::<Option<_>>()?));
            }
        }
        // Any other stage in the host's loops would see a result that is not final.
        let sums = Vec::from_iter(members[1..].iter().map(|(id, _)| *id).chain([host]));
        let is_summed = |id: &TensorId| {
            let readers = self.state.readers(*id);
            match () {
                () if *id == host || !self.state.is_inside(*id, host) => true,
                () if sums.contains(id) => {
                    !readers.iter().any(|it| self.state.is_inside(*it, host))
                }
                () => self.is_beside(*id),
            }
        };
        self.dependents[1..].iter().all(is_summed).then_some(())?;
        Some(Vec::from_iter(members.into_iter().map(|(id, axes)| (id, Running { host, axes }))))
    }
}

impl State {
    /// Whether a stage is `host`, or stands in one of its loops.
    fn is_inside(&self, mut id: TensorId, host: TensorId) -> bool {
        // The count ends a cycle of places, which is refused later.
        for _ in &self.order {
            match self.stages[id.0].location {
                _ if id == host => return true,
                Location::At(outer, _) => id = outer,
                _ => break,
            }
        }
        false
    }

    /// Whether the loops of `host` down to `place` take each block of `axes` once, and cut the sum.
    fn cuts_in_blocks(&self, host: TensorId, place: usize, axes: &[Option<usize>]) -> bool {
        let (stage, extents) = (&self.stages[host.0], self.dag[host].extents());
        let Some(last) = stage.order.iter().position(|number| *number == place) else {
            return false;
        };
        let mut outside = stage.order[..=last].to_vec();
        let is_cut = outside.iter().any(|number| stage.axes[*number].is_reduction);
        for (axis, extent) in extents.iter().enumerate() {
            let parts = stage.relations.iter().find_map(|relation| match relation {
                Relation::Split { whole, first, factors } if *whole == axis => {
                    Some(*first..first + factors.len() + 1)
                }
                _ => None,
            });
            if axes.contains(&Some(axis)) || *extent == 1 {
                for part in parts.unwrap_or(axis..axis + 1) {
                    let Some(at) = outside.iter().position(|number| *number == part) else { break };
                    outside.remove(at);
                }
            }
        }
        is_cut && outside.is_empty()
    }

    pub(super) fn find_running(&mut self) {
        for maximum in self.order.clone() {
            let (tensor, stage) = (&self.dag[maximum], &self.stages[maximum.0]);
            let Location::At(host, place) = stage.location else { continue };
            let is_plain = tensor.reduction() == Some(Reduction::Max)
                && tensor.element.is_float()
                && tensor.element == tensor.element.arithmetic()
                && tensor.extents().len() == tensor.shape.len() + 1
                && stage.domain.is_empty();
            if !is_plain || self.runs_with(host).next().is_some() {
                continue;
            }
            let mut dependents = vec![maximum];
            for id in &self.order {
                let reads = self.dag[*id].reads();
                dependents
                    .extend(reads.iter().any(|(read, _)| dependents.contains(read)).then_some(*id));
            }
            let group = Group { state: self, maximum, dependents };
            let members =
                group.members(host).filter(|all| self.cuts_in_blocks(host, place, &all[0].1.axes));
            let (Some(members), dependents) = (members, group.dependents) else { continue };
            members.into_iter().for_each(|(id, running)| self.stages[id.0].running = Some(running));
            // The results are final only after the host, which itself comes after all that runs with it.
            let rank = |id: &TensorId| match dependents.contains(id) {
                true if *id == host => 1,
                true if !self.is_inside(*id, host) => 2,
                _ => 0,
            };
            let mut order = self.order.clone();
            order.sort_by_key(rank);
            self.order = order;
        }
    }

    /// The stages that run with `host`. The first is the maximum.
    pub(in crate::schedule) fn runs_with(
        &self,
        host: TensorId,
    ) -> impl Iterator<Item = (TensorId, &Running)> {
        let all =
            self.order.iter().filter_map(|id| Some((*id, self.stages[id.0].running.as_ref()?)));
        all.filter(move |(_, running)| running.host == host)
    }

    /// Whether a stage runs along with the blocks of another's sum.
    pub fn is_running(&self, stage: TensorId) -> bool {
        self.stages[stage.0].running.is_some()
    }
}
