//! The schedule that `-hopt` gives ISL, and the role of each of its dimensions.

use crate::analysis::Facts;
use crate::ir::{Affine, Marks, Role, Var};
use crate::plan::Plan;
use crate::primitives::Dimension;
use crate::product::{Axis, Resident};

/// The longest loop in a user's schedule that is taken for a side of the register tile.
const MAX_REGISTER_EXTENT: i64 = 64;

/// The GotoBLAS/BLIS loops over `[i, j, k]`:
///
/// `(j / N_C, k / K_C, i / M_C, j / N_R, i / M_R, k mod K_C, j mod N_R, i mod M_R)`
///
/// Register tiles count from their block's corner, so no tile need divide another. With B in L2,
/// i and j change places.
pub fn blocked(plan: &Plan, vars: [Var; 3]) -> Vec<Dimension> {
    let tiles = plan.tiles;
    let (rows, columns) = ((Axis::I, tiles.mc, tiles.mr), (Axis::J, tiles.nc, tiles.nr));
    let (outer, inner) =
        if plan.resident == Resident::A { (columns, rows) } else { (rows, columns) };
    let index = |axis: Axis| Affine::from(vars[axis as usize]);
    let block =
        |axis, size| Dimension { time: index(axis).floor_div(size), marks: Role::Block.into() };
    let tile = |(axis, block, size)| Dimension {
        time: index(axis).modulo(block).floor_div(size),
        marks: Role::Tile.into(),
    };
    let marks = |role: Role, axis| Marks { vectorize: axis == plan.vectorize, ..role.into() };
    let register = |(axis, block, size)| Dimension {
        time: index(axis).modulo(block).modulo(size),
        marks: marks(Role::Register, axis),
    };
    let depth = Dimension {
        time: index(Axis::K).modulo(tiles.kc),
        marks: Marks { unroll: Some(tiles.ku), ..marks(Role::Depth, Axis::K) },
    };
    vec![
        block(outer.0, outer.1),
        block(Axis::K, tiles.kc),
        block(inner.0, inner.1),
        tile(outer),
        tile(inner),
        depth,
        register(outer),
        register(inner),
    ]
}

/// A user's schedule over `[i, j, k]`. The last dimension with k in it is the depth, those after it
/// may be the register tile, and the two before it step from tile to tile.
pub fn given(schedule: &[Affine], unroll: Option<i64>, vars: [Var; 3]) -> Vec<Dimension> {
    let rename = |time: &Affine| time.substitute(&|var| Some(vars[var.0 as usize].into()));
    let time: Vec<Affine> = schedule.iter().map(rename).collect();
    let has_k = |time: &Affine| time.uses(vars[Axis::K as usize]);
    let depth = time.iter().rposition(has_k).unwrap_or(0);
    let tiles = time[..depth].iter().rev().take(2).take_while(|time| !has_k(time)).count();
    let marks = |level: usize| match level {
        _ if level == depth => Marks { unroll, ..Role::Depth.into() },
        _ if level > depth => Role::Register.into(),
        _ if level + tiles >= depth => Role::Tile.into(),
        _ => Role::Block.into(),
    };
    time.iter()
        .enumerate()
        .map(|(level, time)| Dimension { time: time.clone(), marks: marks(level) })
        .collect()
}

/// Takes the role of register loop from those that are too long for one.
pub fn demote_long_register_loops(kernel: &mut crate::ir::Kernel) {
    const MAX_CELLS: i64 = 512;
    for var in super::loops_with(kernel, Role::Register).into_iter().rev() {
        let trips = |var: Var| Facts::around(kernel, var).max_trips(kernel.get(var));
        let inner = crate::ir::loops(&kernel.get(var).body);
        let widest =
            inner.iter().filter(|each| each.is(Role::Register)).filter_map(|each| trips(each.var));
        let below = widest.fold(1, i64::saturating_mul);
        if trips(var).is_none_or(|trips| {
            trips > MAX_REGISTER_EXTENT || trips.saturating_mul(below) > MAX_CELLS
        }) {
            kernel.get_mut(var).marks.role = None;
        }
    }
}
