//! Computes what a stage needs to know of each row in the block that takes the row, as the
//! maximum and the sum of a softmax. One kernel then does it all, and finds the row in its cache.

use super::Draft;
use crate::ir::Var;
use crate::te::TensorId;

impl Draft<'_> {
    /// The stages that have one cell for each row of `host`, and serve nothing but that row. A row
    /// is a value of its first `rank` axes.
    fn row_stages(&self, host: TensorId, rank: usize) -> Vec<TensorId> {
        let (dag, mut group) = (&self.state.dag, vec![host]);
        let rows = &dag[host].shape[..rank];
        for &id in self.state.order.iter().rev().filter(|id| !self.arranged.contains(id)) {
            let is_by_row = |reader: &TensorId| {
                let mut reads = dag[*reader].reads().into_iter().filter(|(read, _)| *read == id);
                let is_own = |index: &[_], axis: usize| {
                    rows[axis] == 1 || index[axis] == Var(axis as u32).into()
                };
                group.contains(reader)
                    && reads.all(|(_, at)| (0..rank).all(|axis| is_own(at, axis)))
            };
            let has_a_cell_each =
                dag[id].shape.starts_with(rows) && dag[id].cells() == rows.iter().product::<i64>();
            if has_a_cell_each
                && !dag[id].is_output
                && (dag[id].reduction().is_none() || self.runs_along_rows(id))
                && self.state.readers(id).iter().all(is_by_row)
            {
                group.push(id);
            }
        }
        group.split_off(1)
    }

    pub(super) fn fuse_rows(&mut self, host: TensorId) {
        let tensor = &self.state.dag[host];
        let (stage, extents) = (self.name(host), tensor.extents());
        let long = self.long_axes(host, 0..tensor.shape.len());
        // A reduction's row is its terms. Any other stage's has its last axis at least.
        let ranks = match tensor.reduction() {
            Some(_) => Vec::from_iter(long.last().map(|last| last + 1).or(Some(0))),
            None => long.iter().rev().copied().collect(),
        };
        let has_sums = |(_, group): &(usize, Vec<TensorId>)| {
            group.iter().any(|id| self.state.dag[*id].reduction().is_some())
        };
        let mut groups = ranks.into_iter().map(|rank| (rank, self.row_stages(host, rank)));
        let Some((rank, group)) = groups.find(has_sums) else { return };

        self.arrange(host, "a block for each row, which reduces it first");
        let rows = self.long_axes(host, 0..rank);
        let [along] = self.fuse(host, [&self.long_axes(host, rank..extents.len())]);
        let team = self.team(host, extents[rank..].iter().product());
        let mut grid = self.axis_names(host, &rows);
        let row = grid.pop();
        let place = match (&row, &along) {
            (Some(row), _) => {
                self.line(format!("split {stage} {row} {}", team.rows));
                format!("{row}.0")
            }
            (None, Some(along)) => {
                self.line(format!("split {stage} {along} {}", self.state.dag[host].points()));
                format!("{along}.0")
            }
            (None, None) => return,
        };
        grid.push(place.clone());
        let along = along.map(|along| if row.is_some() { along } else { along + ".1" });
        self.line(format!("bind {stage} block {}", grid.join(" ")));
        self.run_along(host, &team, row.map(|row| row + ".1").as_deref(), along);
        for id in group {
            self.arranged.insert(id);
            self.line(format!("compute_at {} {stage} {place}", self.name(id)));
            let tensor = &self.state.dag[id];
            let terms = self.long_axes(id, tensor.shape.len()..tensor.extents().len());
            let row = self.axis_names(id, &rows).pop();
            let [along] = self.fuse(id, [&terms]);
            self.run_along(id, &team, row.as_deref(), along);
        }
    }
}
