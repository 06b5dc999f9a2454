//! The register tiles that are worth trying for a reduction.

use super::moves;
use crate::ceil_div;
use crate::ir::Affine;
use crate::machine::Machine;
use crate::plan::prices::{NO_SLACK, TileStep};
use crate::te::{Tensor, TensorId};

/// How many register tiles go on to be choices.
const MAX_TILES: usize = 14;

/// The sizes that a tile takes, and how often, from its side and the extent along each axis.
pub fn pieces(axes: impl Iterator<Item = (i64, i64)>) -> Vec<(Vec<i64>, f64)> {
    axes.fold(vec![(Vec::new(), 1.0)], |pieces, (side, size)| {
        let sides = [(side, size / side), (size % side, 1)]
            .into_iter()
            .filter(|(side, count)| side * count > 0);
        let longer = |(side, count): (i64, i64)| {
            pieces
                .iter()
                .map(move |(piece, times)| ([&piece[..], &[side]].concat(), times * count as f64))
        };
        sides.flat_map(longer).collect()
    })
}

/// The tiles that fit the registers, those with the cheapest arithmetic first. Each has an
/// extent for each axis, which for the vectorized one counts vectors.
pub fn best(tensor: &Tensor, vector: usize, machine: &Machine) -> Vec<Vec<i64>> {
    let (shape, lanes) = (&tensor.shape, machine.lanes(tensor.element.arithmetic()));
    let size = |axis: usize| {
        if axis == vector { ceil_div(shape[axis], lanes) } else { shape[axis] }
    };
    let registers = machine.isa.registers().min(30);
    let mut tiles = vec![Vec::<i64>::new()];
    for axis in 0..shape.len() {
        let longer = |tile: &Vec<i64>| {
            let is_full = tile.iter().filter(|side| **side > 1).count() == 2;
            let most =
                if is_full { 1 } else { size(axis).min(registers / tile.iter().product::<i64>()) };
            (1..=most).map(|side| [&tile[..], &[side]].concat()).collect::<Vec<_>>()
        };
        tiles = tiles.iter().flat_map(longer).collect();
    }
    let reads = tensor.reads();
    let loads = |tile: &[i64]| {
        let each = |(_, index): &(TensorId, &[Affine])| {
            (0..tile.len()).filter(|axis| moves(index, *axis)).map(|axis| tile[axis]).product()
        };
        reads.iter().map(each).collect::<Vec<i64>>()
    };
    let held = |tile: &[i64]| {
        Some(loads(tile).into_iter().min().unwrap_or(0))
            .filter(|least| *least < tile.iter().product())
            .unwrap_or(1)
    };
    tiles.retain(|tile| tile.iter().product::<i64>() + held(tile) < registers);
    let price = |tile: &Vec<i64>| {
        let pieces = pieces(tile.iter().enumerate().map(|(axis, side)| (*side, size(axis))));
        let cycles = |piece: &[i64]| {
            let (sums, loads) =
                (piece.iter().product::<i64>() as f64, loads(piece).iter().sum::<i64>() as f64);
            TileStep { arithmetic: sums, loads, chained: NO_SLACK }.cycles(machine)
        };
        // Sides along the later axes keep a tile's cells together.
        let scatter: f64 = tile
            .iter()
            .rev()
            .zip(0..)
            .filter(|(side, _)| **side > 1)
            .map(|(_, distance)| 0.002 * f64::from(distance))
            .sum();
        (1.0 + scatter) * pieces.iter().map(|(piece, times)| times * cycles(piece)).sum::<f64>()
    };
    let mut priced: Vec<(f64, Vec<i64>)> =
        tiles.into_iter().map(|tile| (price(&tile), tile)).collect();
    priced.sort_by(|a, b| a.0.total_cmp(&b.0));
    priced.into_iter().take(MAX_TILES).map(|(_, tile)| tile).collect()
}
