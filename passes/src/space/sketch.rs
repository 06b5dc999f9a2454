//! Derives the templates of a DAG, by applying rules to its stages from the last to the first.

use std::collections::HashMap;

use super::{Template, annotate};
use crate::Refusal;
use crate::machine::Machine;
use crate::schedule::{State, Step};
use crate::te::{Dag, TensorId};

/// A DAG with many reductions would have exponentially many.
const MAX_SKETCHES: usize = 24;

/// Two products that go together by blocks of rows.
#[derive(Clone, Copy)]
pub(super) struct Fused {
    pub products: [TensorId; 2],
    /// The first one's axis of rows.
    pub rows: Option<usize>,
}

/// A template that is being derived.
#[derive(Clone)]
pub struct Sketch {
    /// The DAG after the steps that change its stages.
    pub state: State,
    pub template: Template,
    pub machine: Machine,
    pub threads: i64,
    /// The stages that no rule has seen yet. The last is next.
    pub pending: Vec<TensorId>,
    /// The stages whose loops are arranged, each with the places, as `HOST LOOP`, at which what it
    /// reads could be computed. The others get plain vector loops at the end.
    pub arranged: HashMap<TensorId, Vec<String>>,
    /// Each tiled stage, its vectorized axis, where it could pack, and which of those to start from.
    pub(super) operands: Vec<(TensorId, usize, Vec<String>, [usize; 2])>,
    /// Those that the default schedule has.
    pub(super) fused: Vec<Fused>,
}

impl Sketch {
    pub(super) fn new(dag: &Dag, machine: &Machine, threads: i64) -> Sketch {
        let state = State::new(dag);
        Sketch {
            pending: state.order.clone(),
            state,
            template: Template::default(),
            machine: *machine,
            threads,
            arranged: HashMap::new(),
            operands: Vec::new(),
            fused: Vec::new(),
        }
    }

    /// Takes a step that adds or removes a stage. `line` is how the template has it, perhaps with knobs.
    pub fn restructure(&mut self, step: &Step, line: String) -> Result<(), Refusal> {
        let known = self.state.dag.tensors.len();
        self.state.apply(step)?;
        self.pending.extend(self.state.dag.ids().skip(known));
        self.template.lines.push(line);
        Ok(())
    }

    pub fn name(&self, id: TensorId) -> String {
        self.state.dag[id].name.clone()
    }

    /// The lanes of a vector of a stage's cells.
    pub fn lanes(&self, id: TensorId) -> i64 {
        self.machine.lanes(self.state.dag[id].element.arithmetic())
    }
}

/// What a rule makes of a stage.
pub enum Outcome {
    /// It does not apply.
    Pass,
    /// These, beside what later rules give.
    Also(Vec<Sketch>),
    /// These, and no later rule is asked.
    Only(Vec<Sketch>),
}

/// A way to schedule a stage. Its condition should come from the stage's accesses.
pub trait Rule: Sync {
    fn name(&self) -> &str;

    fn apply(&self, sketch: &Sketch, stage: TensorId) -> Outcome;
}

/// The rules are asked in order; see [`super::RULES`].
pub fn sketches(dag: &Dag, machine: &Machine, threads: i64, rules: &[&dyn Rule]) -> Vec<Template> {
    derive(Sketch::new(dag, machine, threads), rules)
}

/// The templates that the rules make of the stages that are pending.
pub(super) fn derive(start: Sketch, rules: &[&dyn Rule]) -> Vec<Template> {
    let mut open = vec![start];
    let mut done = Vec::new();
    while !open.is_empty() {
        for mut sketch in std::mem::take(&mut open) {
            let Some(stage) = sketch.pending.pop() else {
                done.push(annotate::run(sketch));
                continue;
            };
            for rule in rules {
                let (derived, is_final) = match rule.apply(&sketch, stage) {
                    Outcome::Pass => continue,
                    Outcome::Also(derived) => (derived, false),
                    Outcome::Only(derived) => (derived, true),
                };
                for mut next in derived {
                    let title = &mut next.template.title;
                    let separator = if title.is_empty() { "" } else { "; " };
                    *title = format!("{}: {}{separator}{title}", sketch.name(stage), rule.name());
                    open.push(next);
                }
                if is_final {
                    break;
                }
            }
        }
        // Those that are kept are spread over the choices of every stage.
        let count = open.len();
        let mut numbers = 0..;
        open.retain(|_| numbers.next().is_some_and(|at| at * MAX_SKETCHES % count < MAX_SKETCHES));
    }
    done
}
