//! Replaces a write under a constant mask by narrower writes that need none.

use crate::ir::{Access, Block, Kernel, Lanes, Op, Stmt};

/// Without mask registers, a masked store costs many times what two or three plain ones do.
pub fn narrow_masked_writes(kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    narrow_in(kernel, &mut body);
    kernel.body = body;
}

fn narrow_in(kernel: &Kernel, block: &mut Block) {
    for mut stmt in std::mem::take(block) {
        stmt.blocks_mut().into_iter().for_each(|nested| narrow_in(kernel, nested));
        if narrow(kernel, &stmt, block).is_none() {
            block.push(stmt);
        }
    }
}

fn narrow(kernel: &Kernel, stmt: &Stmt, out: &mut Block) -> Option<()> {
    let (access, value) = (stmt.written()?, stmt.operands()[0]);
    let Lanes { axis, width, active } = access.lanes.as_ref()?;
    let [active] = active.as_slice() else { return None };
    let active = active.as_constant()?.min(*width);
    let mut done = 0;
    while done < active {
        let width = 1 << (active - done).ilog2();
        let picks = Op::Shuffle(value, value, (done..done + width).collect());
        let piece = kernel.define(out, value.ty.with_lanes(width), picks);
        let lanes = (width > 1).then(|| Lanes { axis: *axis, width, active: Vec::new() });
        let mut target = Access { lanes, ..access.clone() };
        target.index[*axis] = &target.index[*axis] + done;
        out.push(match stmt {
            Stmt::Update(_, kind, _) => Stmt::Update(target, *kind, piece),
            _ => Stmt::Store(target, piece),
        });
        done += width;
    }
    Some(())
}
