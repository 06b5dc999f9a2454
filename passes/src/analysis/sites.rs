//! The memory accesses of a nest, each with the loops and conditions around it.

use super::{Effect, Facts};
use crate::ir::{Access, Affine, BufferId, Kernel, Loop, Op, Reduction, Stmt, Var, Window};
use crate::isl::Clause;

#[derive(Clone, Debug)]
pub struct Site<'a> {
    pub stmt: &'a Stmt,
    pub access: &'a Access,
    pub effect: Effect,
    /// The loops around it, from the outside in, as far out as the block that was searched.
    pub loops: Vec<&'a Loop>,
    /// The cell that it touches. A vector or a window adds variables that range over its cells.
    pub cell: Vec<Affine>,
    /// The variables added for `cell`.
    pub spread: Vec<Var>,
    /// What holds for every cell that it touches.
    pub facts: Facts,
}

impl Site<'_> {
    pub fn buffer(&self) -> BufferId {
        self.access.buffer
    }

    /// Whether `var` is bound within the block that was searched.
    pub fn binds(&self, var: Var) -> bool {
        self.spread.contains(&var) || self.loops.iter().any(|each| each.var == var)
    }

    /// The facts that bound the variables in `spread`.
    pub fn spread_clauses(&self) -> Vec<Clause> {
        let is_bound = |clause: &&Clause| {
            clause.iter().any(|expr| expr.mentions(&|var| self.spread.contains(&var)))
        };
        self.facts.clauses().iter().filter(is_bound).cloned().collect()
    }

    /// Lets the site cover `0..min(sizes)` cells along `axis`.
    fn spread_along(&mut self, kernel: &Kernel, axis: usize, sizes: &[Affine]) {
        let offset = kernel.fresh_var();
        self.cell[axis] = &self.cell[axis] + offset;
        self.spread.push(offset);
        let below = sizes.iter().map(|size| size - offset - 1);
        self.facts = self.facts.assuming(below.chain([offset.into()]));
    }
}

/// The sites in `block`, in program order. `facts` is what holds around it.
pub fn sites<'a>(kernel: &Kernel, block: &'a [Stmt], facts: &Facts) -> Vec<Site<'a>> {
    let mut found = Vec::new();
    collect(kernel, block, facts, &mut Vec::new(), &mut found);
    found
}

fn collect<'a>(
    kernel: &Kernel,
    block: &'a [Stmt],
    facts: &Facts,
    loops: &mut Vec<&'a Loop>,
    found: &mut Vec<Site<'a>>,
) {
    for stmt in block {
        let site = |access: &'a Access, effect| {
            let (loops, cell, facts) = (loops.clone(), access.index.clone(), facts.clone());
            let mut site = Site { stmt, access, effect, loops, cell, spread: Vec::new(), facts };
            if let Some(lanes) = &access.lanes {
                let sizes = [lanes.active.as_slice(), &[lanes.width.into()]].concat();
                site.spread_along(kernel, lanes.axis, &sizes);
            }
            site
        };
        let window = |window: &'a Window, effect| {
            let mut site = site(&window.corner, effect);
            let first = site.cell.len() - 2;
            for (axis, sizes) in window.sizes.iter().enumerate() {
                site.spread_along(kernel, first + axis, sizes);
            }
            site
        };
        match stmt {
            Stmt::Let(_, Op::Load(access)) => found.push(site(access, Effect::Read)),
            Stmt::Store(access, _) => found.push(site(access, Effect::Write)),
            Stmt::Update(access, kind, _) => found.push(site(access, Effect::Update(*kind))),
            Stmt::Call(call) => found.extend([
                window(&call.left, Effect::Read),
                window(&call.right, Effect::Read),
                window(&call.output, Effect::Update(Reduction::Add)),
            ]),
            Stmt::Let(..) | Stmt::Prefetch(..) => {}
            Stmt::For(_) | Stmt::If(_) | Stmt::Intrinsic(_) => {
                let depth = loops.len();
                loops.extend(stmt.as_loop());
                for (which, nested) in stmt.blocks().into_iter().enumerate() {
                    collect(kernel, nested, &facts.entering(stmt, which), loops, found);
                }
                loops.truncate(depth);
            }
        }
    }
}
