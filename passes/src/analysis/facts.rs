//! What is known about the variables at one place in a kernel.

use crate::ir::{Affine, Kernel, Loop, Place, Stmt, Var};
use crate::isl::{self, Clause, Range};

/// A conjunction of clauses. Every answer errs on the side of knowing less.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    clauses: Vec<Clause>,
}

impl Facts {
    /// What holds everywhere: no size is negative.
    pub fn of(kernel: &Kernel) -> Facts {
        let sizes = kernel.buffers.iter().flat_map(|buffer| &buffer.shape);
        Facts::default().assuming(sizes.filter(|size| size.as_constant().is_none()).cloned())
    }

    pub fn at(kernel: &Kernel, place: &Place) -> Facts {
        let ancestors = kernel.ancestors(place).into_iter();
        ancestors.fold(Facts::of(kernel), |facts, (stmt, which)| facts.entering(stmt, which))
    }

    /// What holds just before the loop over `var`.
    pub fn around(kernel: &Kernel, var: Var) -> Facts {
        Facts::at(kernel, &kernel.place(var))
    }

    pub fn clauses(&self) -> &[Clause] {
        &self.clauses
    }

    /// Adds that each of `conditions` is at least zero.
    pub fn assuming(&self, conditions: impl IntoIterator<Item = Affine>) -> Facts {
        self.with_clauses(conditions.into_iter().map(|condition| vec![condition]))
    }

    /// Adds that one of `conditions` is negative.
    pub fn denying(&self, conditions: &[Affine]) -> Facts {
        self.with_clauses([conditions.iter().map(|condition| -(condition + 1)).collect()])
    }

    pub fn with_clauses(&self, clauses: impl IntoIterator<Item = Clause>) -> Facts {
        Facts { clauses: self.clauses.iter().cloned().chain(clauses).collect() }
    }

    pub fn inside(&self, inner: &Loop) -> Facts {
        self.assuming(Facts::bounds(inner))
    }

    /// A loop's bounds, as expressions that are at least zero in its body.
    pub fn bounds(inner: &Loop) -> Vec<Affine> {
        let lower = inner.lower.iter().map(|lower| Affine::from(inner.var) - lower);
        lower.chain(inner.upper.iter().map(|upper| upper - inner.var - 1)).collect()
    }

    /// What holds in block number `which` of `stmt`.
    pub fn entering(&self, stmt: &Stmt, which: usize) -> Facts {
        match stmt {
            Stmt::For(inner) => self.inside(inner),
            Stmt::If(branch) if which == 0 => self.assuming(branch.conditions.iter().cloned()),
            Stmt::If(branch) => self.denying(&branch.conditions),
            _ => self.clone(),
        }
    }

    /// The clauses that share variables with `exprs`, directly or through each other. Leaving
    /// out the rest keeps ISL's problems small, and lets many of them repeat.
    fn bearing_on<'a>(&self, exprs: impl IntoIterator<Item = &'a Affine>) -> Vec<&Clause> {
        let mut vars = Vec::new();
        exprs.into_iter().for_each(|expr| expr.collect_vars(&mut vars));
        let mut taken = vec![false; self.clauses.len()];
        loop {
            let before = vars.len();
            for (clause, taken) in self.clauses.iter().zip(&mut taken).rev() {
                if !*taken && clause.iter().any(|expr| expr.mentions(&|var| vars.contains(&var))) {
                    *taken = true;
                    clause.iter().for_each(|expr| expr.collect_vars(&mut vars));
                }
            }
            if vars.len() == before {
                break;
            }
        }
        self.clauses
            .iter()
            .zip(taken)
            .filter_map(|(clause, taken)| taken.then_some(clause))
            .collect()
    }

    /// Whether all of `extra` may hold here.
    pub fn allows_clauses(&self, extra: &[Clause]) -> bool {
        let holds = |expr: &Affine| expr.as_constant().map(|value| value >= 0);
        if extra.iter().any(|clause| clause.iter().all(|expr| holds(expr) == Some(false))) {
            return false;
        }
        let settled = |clause: &&Clause| clause.iter().any(|expr| holds(expr) == Some(true));
        let open: Vec<&Clause> = extra.iter().filter(|clause| !settled(clause)).collect();
        let known = self.bearing_on(open.iter().copied().flatten());
        open.is_empty() || isl::feasible(&[known, open].concat())
    }

    /// Whether all of `conditions` may be at least zero here.
    pub fn allows(&self, conditions: &[Affine]) -> bool {
        let clauses: Vec<Clause> = conditions.iter().map(|expr| vec![expr.clone()]).collect();
        self.allows_clauses(&clauses)
    }

    /// Whether `condition` is always at least zero here.
    pub fn implies(&self, condition: &Affine) -> bool {
        !self.allows(&[-(condition + 1)])
    }

    /// Without those that follow from what holds here and from the others.
    pub fn essential(&self, mut conditions: Vec<Affine>) -> Vec<Affine> {
        for at in (0..conditions.len()).rev() {
            let condition = conditions.remove(at);
            if !self.assuming(conditions.iter().cloned()).implies(&condition) {
                conditions.insert(at, condition);
            }
        }
        conditions
    }

    pub fn range(&self, expr: &Affine) -> Range {
        let offset = expr.constant_term();
        if expr.as_constant().is_some() {
            return Range { min: Some(offset), max: Some(offset) };
        }
        // Without its constant, the expression is one that unrolled copies have in common.
        let Range { min, max } = isl::range(&(expr - offset), &self.bearing_on([expr]));
        Range { min: min.map(|min| min + offset), max: max.map(|max| max + offset) }
    }

    /// The value of `expr`, if it can have no other here.
    pub fn only_value(&self, expr: &Affine) -> Option<i64> {
        let offset = expr.constant_term();
        let varying = || isl::only_value(&(expr - offset), &self.bearing_on([expr]));
        expr.as_constant().or_else(|| Some(varying()? + offset))
    }

    /// The most iterations that `inner` runs when it stands here.
    pub fn max_trips(&self, inner: &Loop) -> Option<i64> {
        let spans = inner.spans();
        let most = spans.iter().filter_map(|span| self.range(span).max).min()?.max(0);
        // Each of several bounds may be greatest only where another is small.
        let reaches = |trips: i64| self.allows(&Vec::from_iter(spans.iter().map(|it| it - trips)));
        if spans.len() == 1 || most == 0 || reaches(most) {
            return Some(most);
        }
        let (mut reached, mut missed) = (0, most);
        while missed - reached > 1 {
            let middle = reached + (missed - reached) / 2;
            *(if reaches(middle) { &mut reached } else { &mut missed }) = middle;
        }
        Some(reached)
    }

    /// Whether at least one of the loops always runs when they stand here.
    pub fn one_runs(&self, loops: &[&Loop]) -> bool {
        let is_empty = |each: &&Loop| each.spans().into_iter().map(|span| -span).collect();
        !self.allows_clauses(&loops.iter().map(is_empty).collect::<Vec<Clause>>())
    }
}
