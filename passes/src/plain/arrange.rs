//! Chooses the loops around a nest's statements, much as Allen and Kennedy's vectorizer does.
//!
//! Statements that do not depend on each other in a cycle get loops of their own. One whose iterations
//! may run in any order is *free*, and is left for the planner. A cycle gets one loop around it, which
//! carries some of its dependences, and what is inside that is arranged in the same way.

use std::cell::Cell;

use super::stage::Stage;
use super::statement::Statement;
use super::{Settings, blocking, cost, levels, order, skewing, twins};
use crate::analysis::Facts;
use crate::ir::{Affine, Kernel, Loop, Stmt, Var};

/// The order of the source stays unless another takes at most this share of its time.
const MAX_SHARE: f64 = 0.8;
/// The most loops that are tried for one nest, beside the first for each cycle.
const MAX_ATTEMPTS: usize = 64;

#[derive(Clone, Debug)]
pub enum Node {
    /// The loop has no body of its own.
    Loop(Loop, Vec<Node>),
    Free(Statement),
    /// Part of the kernel that stays as it is.
    Kept(Stmt),
}

#[derive(Default)]
pub struct Arranged {
    pub nodes: Vec<Node>,
    pub cycles: f64,
    pub has_product: bool,
    /// What `--explain` says of it.
    pub notes: Vec<String>,
}

impl Arranged {
    pub fn inside(self, each: Loop) -> Arranged {
        Arranged { nodes: vec![Node::Loop(each, self.nodes)], ..self }
    }

    pub fn append(&mut self, later: Arranged) {
        self.nodes.extend(later.nodes);
        self.notes.extend(later.notes);
        self.cycles += later.cycles;
        self.has_product |= later.has_product;
    }

    pub fn gains_on(&self, statements: &[Statement]) -> bool {
        let written: f64 = statements.iter().map(|it| it.runs * it.written_cycles).sum();
        self.cycles < MAX_SHARE * written
    }
}

/// A place among the loops that are chosen so far.
#[derive(Clone)]
pub struct Arranger<'a> {
    pub kernel: &'a Kernel,
    pub settings: &'a Settings,
    pub facts: Facts,
    innermost: Option<Var>,
    /// It is part of what was cut into blocks, and so is not cut again.
    pub is_blocked: bool,
    attempts: &'a Cell<usize>,
}

/// `None` if some loop would have no bounds.
pub fn run(kernel: &Kernel, statements: &[Statement], settings: &Settings) -> Option<Arranged> {
    let (facts, attempts) = (Facts::of(kernel), &Cell::new(0));
    Arranger { kernel, settings, facts, innermost: None, is_blocked: false, attempts }
        .arrange(statements)
}

impl<'a> Arranger<'a> {
    pub fn inside(&self, each: &Loop) -> Arranger<'a> {
        Arranger { facts: self.facts.inside(each), innermost: Some(each.var), ..self.clone() }
    }

    pub fn blocked(&self) -> Arranger<'a> {
        let mut blocked = self.clone();
        blocked.is_blocked = true;
        blocked
    }

    pub fn arrange(&self, statements: &[Statement]) -> Option<Arranged> {
        let mut running = statements.to_vec();
        running.retain(|statement| self.facts.allows(&statement.domain));
        let mut components =
            order::components(self.kernel, &running, &self.facts).into_iter().peekable();
        // Neighbours that have nothing to gain keep the loops that they share.
        let (mut all, mut unchanged) = (Arranged::default(), Vec::new());
        while let Some(component) = components.next() {
            let own = component.statements;
            let twin = components.peek().filter(|next| component.is_free && next.is_free);
            let joined = twin.and_then(|next| twins::join(self, &own[0], &next.statements[0]));
            let arranged = match &joined {
                Some(both) => components.next().map(|_| self.free(both))?,
                None if component.is_free => self.free(&own[0]),
                None => self.cycle(&own)?,
            };
            if joined.is_some() || arranged.gains_on(&own) {
                all.nodes.extend(self.as_written(std::mem::take(&mut unchanged))?);
                all.append(arranged);
            } else {
                all.cycles += arranged.cycles;
                unchanged.extend(own.into_iter().map(|it| (it, component.is_free)));
            }
        }
        all.nodes.extend(self.as_written(unchanged)?);
        Some(all)
    }

    fn free(&self, statement: &Statement) -> Arranged {
        let (kernel, facts) = (self.kernel, &self.facts);
        let stage = Stage::of(kernel, statement, None, facts);
        let in_loops = cost::best_inner(kernel, statement, facts)
            .map(|(_, cycles)| cycles / cost::team(statement, facts, self.settings.threads) as f64);
        let alone = || {
            let strides = self.innermost.map_or(0.0, |var| cost::strides(kernel, statement, var));
            cost::CONTIGUOUS + cost::CHAINED + strides
        };
        let each = stage.as_ref().map(|stage| stage.cycles).or(in_loops).unwrap_or_else(alone);
        Arranged {
            nodes: vec![Node::Free(statement.clone())],
            cycles: statement.runs * each,
            has_product: stage.is_some_and(|stage| stage.cycles == cost::PRODUCT),
            notes: Vec::new(),
        }
    }

    fn cycle(&self, statements: &[Statement]) -> Option<Arranged> {
        if !self.is_blocked
            && let Some(cut) =
                blocking::run(self, statements).or_else(|| skewing::run(self, statements))
        {
            return Some(cut);
        }
        let mut best: Option<Arranged> = None;
        for levels in levels::choices(self.kernel, statements, |it| it.vars.clone(), &self.facts) {
            if best.is_some() && self.attempts.replace(self.attempts.get() + 1) >= MAX_ATTEMPTS {
                break;
            }
            let Some(next) = self.around(statements, &levels) else { continue };
            if best.as_ref().is_none_or(|best| next.cycles < MAX_SHARE * best.cycles) {
                best = Some(next);
            }
        }
        best.or_else(|| match first_difference(statements) {
            Some(at) if at % 2 == 1 => self.around(statements, &times(statements, at)),
            _ => {
                let cycles = statements.iter().map(|it| it.runs * it.written_cycles).sum();
                let nodes = self.as_written(bound(statements.into()))?;
                Some(Arranged { nodes, cycles, ..Arranged::default() })
            }
        })
    }

    /// One loop over `levels`, which must be legal, and the best that can be made of its body.
    pub fn around(&self, statements: &[Statement], levels: &[Affine]) -> Option<Arranged> {
        let (each, inside) = levels::around(self.kernel, statements, levels, &self.facts)?;
        Some(self.inside(&each).arrange(&inside)?.inside(each))
    }

    /// Each statement comes with whether it is free. One that is, and shares no loop, can still have vectors.
    fn as_written(&self, mut all: Vec<(Statement, bool)>) -> Option<Vec<Node>> {
        all.retain(|(statement, _)| self.facts.allows(&statement.domain));
        let statements = Vec::from_iter(all.iter().map(|(statement, _)| statement.clone()));
        let Some(at) = first_difference(&statements).filter(|_| !matches!(all[..], [(_, true)]))
        else {
            return Some(statements.into_iter().map(Node::Free).collect());
        };
        if at % 2 == 1 {
            let (each, inside) =
                levels::around(self.kernel, &statements, &times(&statements, at), &self.facts)?;
            let body = self.inside(&each).as_written(bound(inside))?;
            return Some(vec![Node::Loop(each, body)]);
        }
        all.sort_by_key(|(statement, _)| statement.time[at].constant_term());
        let runs = all.chunk_by(|a, b| a.0.time[at] == b.0.time[at]);
        Some(runs.map(|run| self.as_written(run.into())).collect::<Option<Vec<_>>>()?.concat())
    }
}

/// Statements that are not known to be free.
fn bound(statements: Vec<Statement>) -> Vec<(Statement, bool)> {
    statements.into_iter().map(|statement| (statement, false)).collect()
}

/// The first part of the time as written that is not the same for all their iterations.
fn first_difference(statements: &[Statement]) -> Option<usize> {
    let first = &statements.first()?.time;
    (0..first.len()).find(|at| {
        let varies = |it: &Statement| it.time[*at].mentions(&|var| it.vars.contains(&var));
        statements.iter().any(|it| it.time[*at] != first[*at] || varies(it))
    })
}

fn times(statements: &[Statement], at: usize) -> Vec<Affine> {
    statements.iter().map(|statement| statement.time[at].clone()).collect()
}
