//! One write of a nest, with all the iterations in which it runs.

use super::formula::Formula;
use crate::analysis::Effect;
use crate::ir::{Access, Affine, Binary, Block, BufferId, Kernel, Op, Reduction, Stmt, Var};

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// Its loops that have no place yet, from the outside in. Any other variable is that of a loop
    /// around it, or a size.
    pub vars: Vec<Var>,
    /// It runs where all of these are at least zero.
    pub domain: Vec<Affine>,
    /// When it ran as written, in lexicographic order: a position in the text, a loop's variable,
    /// a position within that loop, and so on, ending in a position.
    pub time: Vec<Affine>,
    pub target: Access,
    /// With one, the formula is a term, and the terms of a cell may be taken in any order.
    pub reduction: Option<Reduction>,
    pub formula: Formula,
    /// About how often it runs in one call, and the cycles that each time took as written.
    pub runs: f64,
    pub written_cycles: f64,
}

impl Statement {
    pub fn accesses(&self) -> Vec<(&Access, Effect)> {
        let mut all = vec![(&self.target, self.reduction.map_or(Effect::Write, Effect::Update))];
        for load in self.formula.loads() {
            all.extend((!all.contains(&(load, Effect::Read))).then_some((load, Effect::Read)));
        }
        all
    }

    pub fn touches(&self, buffer: BufferId) -> bool {
        self.accesses().iter().any(|(access, _)| access.buffer == buffer)
    }

    /// The loops along which it adds to one cell.
    pub fn summed(&self) -> Vec<Var> {
        let is_summed = |var: &Var| self.reduction.is_some() && !self.target.uses(*var);
        self.vars.iter().copied().filter(is_summed).collect()
    }

    /// Whether two of its loops step through a tile and from tile to tile: every index has them in
    /// the same proportion.
    pub fn is_tiled(&self) -> bool {
        let indices = Vec::from_iter(self.accesses().into_iter().flat_map(|(it, _)| &it.index));
        let is_pair = |outer: Var, inner: Var| {
            let moved = indices.iter().filter(|it| it.uses(outer) || it.uses(inner));
            let steps =
                moved.map(|it| it.coefficient(outer).filter(|_| it.coefficient(inner) == Some(1)));
            let steps = Vec::from_iter(steps);
            steps.first().is_some_and(|step| *step > Some(1) && steps.iter().all(|it| it == step))
        };
        self.vars.iter().any(|outer| self.vars.iter().any(|inner| is_pair(*outer, *inner)))
    }

    /// Its positions in the text, from the outside in.
    pub fn positions(&self) -> Vec<i64> {
        self.time.iter().step_by(2).map(Affine::constant_term).collect()
    }

    pub fn map_accesses(&mut self, mut change: impl FnMut(&mut Access)) {
        change(&mut self.target);
        self.formula.rewrite(&mut |part| {
            if let Formula::Load(_, access) = part {
                change(access);
            }
        });
    }

    fn substitute(&mut self, replacement: &impl Fn(Var) -> Option<Affine>) {
        let replace = |expr: &mut Affine| *expr = expr.substitute(replacement);
        self.domain.iter_mut().chain(&mut self.time).for_each(replace);
        self.map_accesses(|access| access.index.iter_mut().for_each(replace));
        self.formula.rewrite(&mut |part| {
            if let Formula::Index(index) = part {
                replace(index);
            }
        });
    }

    /// Its iterations in which the loop over `var` is at `value`.
    pub fn at(&self, var: Var, value: &Affine) -> Statement {
        let mut fixed = self.clone();
        fixed.vars.retain(|own| *own != var);
        fixed.substitute(&|other| (other == var).then(|| value.clone()));
        fixed
    }

    /// Its iterations in which all of `conditions` are at least zero.
    pub fn within(&self, conditions: impl IntoIterator<Item = Affine>) -> Statement {
        let mut part = self.clone();
        part.domain.extend(conditions);
        part
    }

    /// The same, with these names for its loops.
    pub fn renamed(&self, vars: &[Var]) -> Statement {
        let mut renamed = Statement { vars: vars.into(), ..self.clone() };
        let position = |var| self.vars.iter().position(|own| *own == var);
        renamed.substitute(&|var| position(var).map(|at| vars[at].into()));
        renamed
    }

    /// The kind and the term, if it combines its target with a value that does not read that.
    pub fn as_update(&self) -> Option<(Reduction, Formula)> {
        let (kind, term) = term_beside(&self.formula, &self.target)?;
        (!term.loads().contains(&&self.target)).then_some((kind, term))
    }

    /// One iteration.
    pub fn write(&self, kernel: &Kernel, out: &mut Block) {
        let Some(kind) = self.reduction else {
            let value = self.formula.write(kernel, out);
            return out.push(Stmt::Store(self.target.clone(), value));
        };
        let term = match self.formula.as_binary() {
            Some((Binary::Mul, left, right)) if kind == Reduction::Add => {
                // Bracketed so, what the inner loop does not change is multiplied outside it.
                let (left, right) = match (left.as_constant(), right.as_binary()) {
                    (Some(-1.0), Some((Binary::Mul, a, b))) => (a.clone().negated(), b),
                    _ => (left.clone(), right),
                };
                let op = Op::FusableMul(left.write(kernel, out), right.write(kernel, out));
                kernel.define(out, self.formula.element(), op)
            }
            _ => self.formula.write(kernel, out),
        };
        out.push(Stmt::Update(self.target.clone(), kind, term));
    }
}

/// `formula` as `cell`, combined with a term.
fn term_beside(formula: &Formula, cell: &Access) -> Option<(Reduction, Formula)> {
    let (kind, left, right) = formula.as_binary()?;
    let (kind, sides) = match kind {
        Binary::Sub => (Reduction::Add, vec![(left, right.clone().negated())]),
        Binary::Add | Binary::Max | Binary::Min => (
            Reduction::ALL.into_iter().find(|reduction| reduction.binary() == kind)?,
            vec![(left, right.clone()), (right, left.clone())],
        ),
        _ => return None,
    };
    sides.into_iter().find_map(|(holder, term)| {
        if holder.is_load_of(cell) {
            return Some((kind, term));
        }
        let (_, earlier) = term_beside(holder, cell).filter(|(inner, _)| *inner == kind)?;
        Some((kind, earlier.combine(kind.binary(), term)))
    })
}
