//! The schedules that are worth trying on a GPU, by Ansor's rules for one (Zheng et al., arXiv
//! 2006.06762): tiles in shared memory for products, and threads along the terms of other sums.

mod contraction;
mod inline;
mod reduction;
mod rows;

use std::collections::HashSet;

use self::contraction::Contraction;
use super::finish::VECTOR_BYTES;
use super::mapping::fusing;
use super::{Gpu, Instruction, Schedule, estimate};
use crate::schedule::{State, Step};
use crate::space::{Config, Template, descend};
use crate::te::{Dag, TensorId};

/// The choices that a knob cannot make, since they change which steps there are.
#[derive(Clone, Copy)]
struct Approach {
    /// Whether products are tiled, and rows are reduced in the block that uses the result.
    is_fused: bool,
    instruction: Option<&'static Instruction>,
    /// Whether a product with a small result shares its terms among blocks.
    splits_depth: bool,
}

/// A template that is being derived.
struct Draft<'a> {
    gpu: &'a Gpu,
    approach: Approach,
    /// The DAG after the steps that change its stages.
    state: State,
    template: Template,
    /// The stages whose loops are arranged.
    arranged: HashSet<TensorId>,
    /// The stages that `rfactor` has added. The last axis of each counts its parts.
    partial: Vec<TensorId>,
}

/// One template for each approach that makes a difference.
pub fn sketches(dag: &Dag, gpu: &Gpu) -> Vec<Template> {
    let present = Instruction::TABLE.iter().filter(|each| each.is_on(gpu));
    let tiled = present.rev().map(Some).chain([None]).flat_map(|instruction| {
        [false, true].map(|splits_depth| Approach { is_fused: true, instruction, splits_depth })
    });
    let plain = Approach { is_fused: false, instruction: None, splits_depth: false };
    let mut templates: Vec<Template> = Vec::new();
    for approach in tiled.chain([plain]) {
        let template = Draft::derive(dag, gpu, approach);
        if !templates.iter().any(|other| other.lines == template.lines) {
            templates.push(template);
        }
    }
    templates
}

/// The schedules to fall back on, best first. The last is the empty one: a thread for each cell.
pub fn default_schedules(dag: &Dag, gpu: &Gpu) -> Vec<Schedule> {
    let templates = sketches(dag, gpu);
    let schedule =
        |template: &Template, config: &Config| template.fill(config).parse::<Schedule>().ok();
    let cost = |template: &Template, config: &Config| {
        let priced = schedule(template, config).and_then(|it| estimate(dag, &it, gpu).ok());
        priced.map_or(f64::INFINITY, |estimate| estimate.cycles)
    };
    let found = descend(&templates, cost).into_iter();
    let found = found.filter_map(|(_, number, config)| schedule(&templates[number], &config));
    found.chain([Schedule::default()]).collect()
}

impl Draft<'_> {
    fn derive(dag: &Dag, gpu: &Gpu, approach: Approach) -> Template {
        let mut draft = Draft {
            gpu,
            approach,
            state: State::new(dag).with_scans_in_blocks(),
            template: Template::default(),
            arranged: HashSet::new(),
            partial: Vec::new(),
        };
        draft.inline_stages();
        for id in draft.state.order.clone() {
            match draft.contraction(id) {
                Some(product) => draft.split_depth(id, &product),
                None => draft.split_long_reduction(id),
            }
        }
        let order = draft.state.order.clone();
        for &id in &order {
            draft.contraction(id).into_iter().for_each(|product| draft.tile(id, &product));
        }
        for &id in order.iter().rev() {
            if approach.is_fused && !draft.arranged.contains(&id) {
                draft.fuse_rows(id);
            }
        }
        for &id in &order {
            match draft.state.dag[id].reduction() {
                _ if draft.arranged.contains(&id) => {}
                Some(_) => draft.reduce(id),
                None => draft.map(id),
            }
        }
        draft.template
    }

    fn contraction(&self, id: TensorId) -> Option<Contraction> {
        Contraction::of(&self.state.dag[id]).filter(|_| self.approach.is_fused)
    }

    fn name(&self, id: TensorId) -> String {
        self.state.dag[id].name.clone()
    }

    fn line(&mut self, line: String) {
        self.template.lines.push(line);
    }

    /// Records what is done with a stage.
    fn arrange(&mut self, id: TensorId, how: &str) {
        let (name, title) = (self.name(id), &mut self.template.title);
        *title += &format!("{}{name}: {how}", if title.is_empty() { "" } else { "; " });
        self.arranged.insert(id);
    }

    /// A knob of numbers that are set together, each named after the stage.
    fn knob<const N: usize>(
        &mut self,
        id: TensorId,
        names: [&str; N],
        choices: &[[i64; N]],
        starts: &[[i64; N]],
    ) -> [String; N] {
        let names = names.map(|name| format!("{}_{name}", self.name(id)));
        let position = |start| choices.iter().position(|choice| choice == start).unwrap_or(0);
        self.template.knob(
            names.each_ref().map(String::as_str),
            choices.iter().map(|choice| choice.map(|number| number.to_string())).collect(),
            &Vec::from_iter(starts.iter().map(position)),
        )
    }

    /// The axes in a range that have more than one step.
    fn long_axes(&self, id: TensorId, axes: std::ops::Range<usize>) -> Vec<usize> {
        let extents = self.state.dag[id].extents();
        axes.filter(|axis| extents[*axis] > 1).collect()
    }

    fn axis_names(&self, id: TensorId, axes: &[usize]) -> Vec<String> {
        axes.iter().map(|axis| self.state.compute(id).axes[*axis].clone()).collect()
    }

    /// Orders the groups of axes, and makes one loop of each. An empty one has no name.
    fn fuse<const N: usize>(&mut self, id: TensorId, groups: [&[usize]; N]) -> [Option<String>; N] {
        let (stage, used) = (self.name(id), groups.concat());
        let others = (0..self.state.compute(id).axes.len()).filter(|axis| !used.contains(axis));
        let order = Vec::from_iter(others.chain(used.iter().copied()));
        if !order.is_sorted() {
            self.line(format!("reorder {stage} {}", self.axis_names(id, &order).join(" ")));
        }
        groups.map(|axes| {
            let (steps, name) = fusing(&stage, &self.axis_names(id, axes))?;
            self.template.lines.extend(steps.iter().map(Step::to_string));
            Some(name)
        })
    }

    /// The cells of the widest vector of what a stage reads.
    fn vector_cells(&self, id: TensorId) -> i64 {
        let dag = &self.state.dag;
        let largest =
            dag[id].reads().into_iter().map(|(read, _)| read).max_by_key(|it| dag[*it].cells());
        VECTOR_BYTES / dag[largest.unwrap_or(id)].element.bytes()
    }

    /// Lets the one reader of a reduction take its results from registers.
    fn add_epilogue(&mut self, id: TensorId) {
        let reader = self.state.elementwise_reader(id);
        if let Some(reader) = reader.filter(|reader| self.arranged.insert(*reader)) {
            self.line(format!("epilogue {} {}", self.name(id), self.name(reader)));
        }
    }

    /// Moves a reduction to a stage that keeps runs of its terms apart.
    fn rfactor(&mut self, id: TensorId, axis: usize, choices: &[[i64; 1]], starts: &[[i64; 1]]) {
        let (stage, axis) = (self.name(id), self.state.compute(id).axes[axis].clone());
        let (partial, [most]) = (TensorId(self.state.dag.tensors.len()), starts[0]);
        let step =
            Step::Rfactor { stage: stage.clone(), axis: axis.clone(), parts: most, is_outer: true };
        if self.state.apply(&step).is_ok() {
            let [parts] = self.knob(id, ["parts"], choices, starts);
            self.line(format!("rfactor {stage} {axis} {parts} outer"));
            self.partial.push(partial);
        }
    }

    /// Gives each cell, or each short run of them, a thread.
    fn map(&mut self, id: TensorId) {
        let (stage, rank) = (self.name(id), self.state.dag[id].shape.len());
        self.arrange(id, "a thread for each cell");
        let [Some(cell)] = self.fuse(id, [&self.long_axes(id, 0..rank)]) else { return };
        let widest = self.vector_cells(id);
        let [threads] = self.knob(id, ["threads"], &[[64], [128], [256], [512]], &[[256]]);
        let widths = Vec::from_iter([[1], [2], [4], [8]].into_iter().filter(|[it]| *it <= widest));
        let [width] = self.knob(id, ["width"], &widths, &[[widest.min(4)]]);
        self.line(format!("split {stage} {cell} {threads} {width}"));
        self.line(format!("bind {stage} block {cell}.0"));
        self.line(format!("bind {stage} thread {cell}.1"));
        self.line(format!("vectorize {stage} {cell}.2"));
    }
}
