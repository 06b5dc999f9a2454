//! The box around the cells that some accesses touch.

use super::Site;
use crate::ir::{Affine, Var};

#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    /// In terms of the variables outside the block that was searched.
    pub corner: Vec<Affine>,
    pub extents: Vec<i64>,
}

impl Footprint {
    /// `None` if there is no site, or the box has no constant size. All sites are of one buffer.
    pub fn of(touched: &[Site<'_>]) -> Option<Footprint> {
        let axes = (0..touched.first()?.cell.len()).map(|axis| Footprint::along(touched, axis));
        let (corner, extents) = axes.collect::<Option<_>>()?;
        Some(Footprint { corner, extents })
    }

    /// Where the box starts along one axis, and its extent.
    pub fn along(touched: &[Site<'_>], axis: usize) -> Option<(Affine, i64)> {
        let first = touched.first()?;
        let base = first.access.index[axis].filter(|atom| !atom.mentions(&|var| first.binds(var)));
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for site in touched {
            let range = site.facts.range(&(&site.cell[axis] - &base));
            least = least.min(range.min?);
            greatest = greatest.max(range.max?);
        }
        Some((base + least, greatest - least + 1))
    }

    /// Moves the box to where it is `steps` iterations of the loop over `var` later.
    pub fn advance(&mut self, var: Var, steps: i64) {
        self.corner
            .iter_mut()
            .for_each(|index| *index = index.with(var, Affine::from(var) + steps));
    }

    /// The extents of the last two axes.
    pub fn matrix(&self) -> (i64, i64) {
        let mut extents = self.extents.iter().rev().copied();
        let columns = extents.next().unwrap_or(1);
        (extents.next().unwrap_or(1), columns)
    }
}
