//! Writes the loops that were chosen, and has each stage planned and lowered.

use std::collections::HashMap;

use super::arrange::Node;
use super::splice::Splicer;
use super::stage::{Operand, Stage};
use super::statement::Statement;
use super::{Settings, Timer, confine, loops, timed};
use crate::analysis::Facts;
use crate::ir::{Affine, Block, Branch, BufferId, Kernel, Loop, Param, Stmt, Var};
use crate::schedule::{Target, lower_function};
use crate::space;
use crate::te::Function;

/// Each takes up to about a second. Later stages of a kernel keep plain loops.
pub const MAX_LOWERINGS: usize = 32;

/// The kernel for the calls that a function's upper bounds admit.
type Variant = (Function, Kernel);

pub struct Emitter<'a> {
    kernel: &'a mut Kernel,
    settings: &'a Settings,
    timer: Timer<'a>,
    symbols: Vec<Var>,
    spare: Vec<BufferId>,
    lowered: HashMap<Function, Vec<Variant>>,
    /// What `--explain` says.
    pub notes: Vec<String>,
}

impl<'a> Emitter<'a> {
    pub fn new(kernel: &'a mut Kernel, settings: &'a Settings, timer: Timer<'a>) -> Emitter<'a> {
        let mut symbols = Vec::new();
        for param in &kernel.params {
            match param {
                Param::Index(var) => symbols.push(*var),
                Param::Buffer(id) => {
                    kernel.buffer(*id).shape.iter().for_each(|size| size.collect_vars(&mut symbols))
                }
                Param::Scalar(_) => {}
            }
        }
        let (spare, lowered, notes) = Default::default();
        Emitter { kernel, settings, timer, symbols, spare, lowered, notes }
    }

    /// `None` if a loop would have no bounds.
    pub fn block(&mut self, mut nodes: &[Node], facts: &Facts) -> Option<Block> {
        let mut out = Block::new();
        while let Some(node) = nodes.split_off_first() {
            match node {
                Node::Kept(stmt) => out.push(stmt.clone()),
                Node::Loop(each, inner) => {
                    let body = self.block(inner, &facts.inside(each))?;
                    out.push(Stmt::For(Loop { body, ..each.clone() }));
                }
                Node::Free(statement) if !facts.allows(&statement.domain) => {}
                Node::Free(statement) => {
                    if let (Some(Node::Free(sum)), Some(_)) =
                        (nodes.first(), statement.formula.as_constant())
                        && let Some(both) = self.stage(sum, Some(statement), facts)
                    {
                        nodes = &nodes[1..];
                        out.extend(both);
                    } else if let Some(stage) = self.stage(statement, None, facts) {
                        out.extend(stage);
                    } else {
                        out.extend(self.loops(statement, facts)?);
                    }
                }
            }
        }
        Some(out)
    }

    fn loops(&mut self, statement: &Statement, facts: &Facts) -> Option<Block> {
        if !statement.vars.is_empty() && self.settings.is_explaining {
            let name = &self.kernel.buffer(statement.target.buffer).name;
            let note =
                format!("a write of {name} gets loops of its own, in the order that suits memory");
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
        loops::fast(self.kernel, statement, facts, self.settings)
    }

    fn stage(
        &mut self,
        statement: &Statement,
        clear: Option<&Statement>,
        facts: &Facts,
    ) -> Option<Block> {
        let stage = Stage::of(self.kernel, statement, clear, facts)?;
        let variants = self.variants(&stage)?;
        let (mut then, inside) = (Block::new(), facts.assuming(stage.guard.clone()));
        let scalars = Vec::from_iter(stage.operands.iter().filter_map(|operand| match operand {
            Operand::Scalar(formula) => Some(formula.write(self.kernel, &mut then)),
            Operand::Window(_) => None,
        }));
        let mut splicer = Splicer {
            kernel: self.kernel,
            spare: &mut self.spare,
            stage: &stage,
            scalars: &scalars,
            facts: &inside,
            symbols: &self.symbols,
        };
        let mut chosen = Block::new();
        for (part, mut lowered) in variants.into_iter().rev() {
            let bounds = part.sizes().iter().zip(stage.function.sizes()).zip(&stage.sizes);
            let bounds = bounds.filter(|((own, whole), _)| own.most < whole.most);
            let conditions =
                Vec::from_iter(bounds.map(|((own, _), size)| Affine::from(own.most) - size));
            confine::writes(&mut lowered, &stage);
            chosen = either(conditions, splicer.run(&lowered)?, chosen);
        }
        then.extend(chosen);
        let (mut otherwise, outside) = (Block::new(), facts.denying(&stage.guard));
        for each in clear.into_iter().chain([statement]).filter(|_| !stage.guard.is_empty()) {
            if outside.allows(&each.domain) {
                otherwise.extend(loops::scalar(self.kernel, each, facts)?);
            }
        }
        Some(either(stage.guard, then, otherwise))
    }

    /// A call goes to the first that admits it. `None` if one does not lower, or not in time.
    fn variants(&mut self, stage: &Stage) -> Option<Vec<Variant>> {
        let (function, Settings { machine, threads, is_explaining }) =
            (&stage.function, *self.settings);
        if let Some(known) = self.lowered.get(function) {
            return Some(known.clone());
        }
        let spent: usize = self.lowered.values().map(Vec::len).sum();
        let mut all = timed(self.timer, || space::variants(function, &machine, threads))?;
        // Sizes that change with a loop are small only in a few of its iterations.
        let changes = |size: &Affine| size.mentions(&|var| !self.symbols.contains(&var));
        if stage.sizes.iter().any(changes) || spent + all.len() > MAX_LOWERINGS / 2 {
            all.drain(..all.len() - 1);
        }
        if spent >= MAX_LOWERINGS {
            let note =
                format!("past the limit of {MAX_LOWERINGS} planned stages, sums keep plain loops");
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
            return None;
        }
        let target = Target::new(machine, threads);
        let lower = |space::Variant { function, schedules }| {
            let attempt = |it| timed(self.timer, || lower_function(&function, it, &target).ok())?;
            // The empty schedule is no better than plain loops.
            let lowered =
                schedules.iter().filter(|it| !it.steps.is_empty()).take(2).find_map(attempt)?;
            Some((function, lowered.kernel))
        };
        let variants: Vec<Variant> = all.into_iter().map(lower).collect::<Option<_>>()?;
        if is_explaining {
            let mut plans = space::explain(function, &machine, threads);
            if variants.len() == 1 {
                plans.truncate(
                    plans.iter().take_while(|it| !it.starts_with("and for calls")).count(),
                );
            }
            let text = format!("a statement is lifted to\n{function}{}", plans.join("\n"));
            self.notes.push(text.replace('\n', "\n  "));
        }
        self.lowered.insert(function.clone(), variants.clone());
        Some(variants)
    }
}

fn either(conditions: Vec<Affine>, then: Block, otherwise: Block) -> Block {
    if conditions.is_empty() {
        then
    } else {
        vec![Stmt::If(Branch { conditions, then, otherwise })]
    }
}
