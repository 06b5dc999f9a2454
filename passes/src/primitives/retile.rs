//! Changes the size of a tile.

use super::{check_order, check_plain, simplify};
use crate::Refusal;
use crate::analysis::Reordering;
use crate::ir::{Affine, Kernel, Stmt, Var, loops, substitute, visit_mut};

/// `tile` steps from one tile to the next, and `point`, somewhere inside it, within a tile.
/// Afterwards they cover the same range in tiles of `size`.
pub fn retile(kernel: &mut Kernel, tile: Var, point: Var, size: i64) -> Result<(), Refusal> {
    let (mut outer, inner) = (kernel.get(tile).clone(), kernel.get(point).clone());
    let refusal = || Refusal::unsupported("the two loops do not tile one range evenly");
    [&outer, &inner].into_iter().try_for_each(check_plain)?;
    let starts_at_zero = [&outer, &inner].iter().all(|each| each.lower == [Affine::default()]);
    let old_size = inner.upper.iter().filter_map(Affine::as_constant).min();
    let is_single = outer.constant_trips() == Some(1);
    if !starts_at_zero || !loops(&outer.body).iter().any(|each| each.var == point) {
        return Err(refusal());
    }

    // Where the range ends, in points from its start.
    let mut ends = Vec::new();
    if is_single {
        ends.extend(inner.upper.iter().map(|upper| upper.with(tile, 0)));
    } else {
        let old_size = old_size.ok_or_else(refusal)?;
        ends.extend(outer.upper.iter().map(|upper| upper.clone() * old_size));
        let cuts = inner.upper.iter().filter(|upper| upper.as_constant().is_none());
        ends.extend(cuts.map(|upper| upper + tile * old_size));
    }
    let inside = loops(&outer.body);
    if ends.iter().any(|end| end.uses(tile) || inside.iter().any(|each| end.uses(each.var))) {
        return Err(refusal());
    }

    // The body may see the two variables only as the position that they add up to.
    let position = kernel.fresh_var();
    let is_unit = inner.constant_trips() == Some(1);
    let solved = |var: Var| match (var == tile, var == point) {
        (true, _) if is_single => Some(Affine::default()),
        (true, _) if is_unit => Some(position.into()),
        (_, true) if is_unit && !is_single => Some(Affine::default()),
        (_, true) if is_single => Some(position.into()),
        (_, true) => old_size.map(|old_size| Affine::from(position) - tile * old_size),
        _ => None,
    };
    let mut body = inner.body;
    substitute(&mut body, &solved);
    let mut set_point = |upper: Vec<Affine>, body: &[Stmt]| {
        visit_mut(&mut outer.body, &mut |stmt| match stmt {
            Stmt::For(each) if each.var == point => {
                (each.upper, each.body) = (upper.clone(), body.to_vec())
            }
            _ => {}
        });
        outer.body.clone()
    };
    let frame = set_point(Vec::new(), &[]);
    let is_bare = crate::ir::count(&frame, |stmt| stmt.blocks().is_empty()) == 0;
    if !is_bare || frame.iter().chain(&body).any(|stmt| stmt.uses(tile)) {
        return Err(refusal());
    }
    check_order(kernel, tile, Reordering::Arbitrary)?;

    substitute(&mut body, &|var| (var == position).then(|| tile * size + point));
    let upper = std::iter::once(size.into()).chain(ends.iter().map(|end| end - tile * size));
    set_point(upper.collect(), &body);
    outer.upper = ends.iter().map(|end| end.ceil_div(size)).collect();
    *kernel.get_mut(tile) = outer;
    simplify(kernel);
    Ok(())
}
