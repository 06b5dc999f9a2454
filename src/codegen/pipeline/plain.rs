//! `-hopt-all` on plain loops, on MLIR's side: chooses the nests that become a kernel together.
//!
//! A nest that stays is left for [`super::adopt`], which vectorizes it in its own order, or says why not.

use hopt_passes::Refusal;
use hopt_passes::ir::{BufferId, Param};
use hopt_passes::machine::Machine;
use hopt_passes::plain::{self, Prospect, Settings, Source};

use crate::codegen::Options;
use crate::diagnostic::Severity;
use crate::mlir::nests::{self, Nest};
use crate::mlir::{
    self, Module, Op, OpExt, OperationLike, Value, attribute, definition, loops, raw,
};
use crate::system::deadline;

pub fn run(module: &Module, machine: &Machine, options: &Options, has_products: bool) {
    let Options { threads, is_explaining, .. } = *options;
    let settings = Settings { machine: *machine, threads, is_explaining };
    let planner = Planner { module, settings, has_products };
    // A call in the place of one nest would hide from the next what becomes of their variables.
    for group in planner.groups(nests::runs(module)) {
        if group.len() == 1 || planner.rewrite(&group).is_err() {
            for alone in group.chunks(1).filter(|it| it[0].prospect == Prospect::Gains) {
                planner.rewrite(alone).unwrap_or_else(|why| planner.excuse(alone[0].op, &why));
            }
        }
    }
}

struct Planner<'a> {
    module: &'a Module,
    settings: Settings,
    has_products: bool,
}

struct Candidate {
    op: Op,
    prospect: Prospect,
    /// Its inputs, but for the scalar variables whose last values nobody reads.
    lasting: Vec<Value>,
}

impl Planner<'_> {
    /// Neighbours share a kernel, where a sum may take over the loops that clear its cells, or
    /// take turns with the next sum.
    fn groups(&self, runs: Vec<Vec<Op>>) -> Vec<Vec<Candidate>> {
        let mut groups = Vec::new();
        for run in runs {
            groups.push(Vec::new());
            for op in run {
                let nest = (!nests::is_set_up(self.has_products, op)).then(|| Nest::lift(&[op]));
                if let Some(Err(obstacle)) = &nest {
                    groups.extend(self.groups(nests::runs_beside(op, obstacle.op)));
                }
                match nest.and_then(|nest| self.survey(op, &nest.ok()?)) {
                    Some(candidate) => groups.last_mut().expect("one is open").push(candidate),
                    None => groups.push(Vec::new()),
                }
            }
        }
        for group in &mut groups {
            while group.pop_if(|last| last.prospect == Prospect::Fills).is_some() {}
        }
        groups.retain(|group| !group.is_empty());
        groups
    }

    fn survey(&self, op: Op, nest: &Nest) -> Option<Candidate> {
        let lasting = Vec::from_iter(nest.inputs.iter().copied().filter(|it| !is_scratch(*it, op)));
        let source = Source { kernel: &nest.kernel, scratch: &buffers_but(nest, &lasting) };
        let prospect = deadline::within(|| plain::survey(source, &self.settings));
        Some(Candidate {
            op,
            prospect: prospect.map_err(|why| self.excuse(op, &why)).ok()?,
            lasting,
        })
    }

    fn rewrite(&self, group: &[Candidate]) -> Result<(), Refusal> {
        let ops = Vec::from_iter(group.iter().map(|it| it.op));
        let nest = Nest::lift(&ops).map_err(|obstacle| Refusal::Unsupported(obstacle.reason))?;
        let lasting = Vec::from_iter(group.iter().flat_map(|it| it.lasting.clone()));
        let scratch = buffers_but(&nest, &lasting);
        let source = Source { kernel: &nest.kernel, scratch: &scratch };
        let timer = |step: &mut dyn FnMut()| {
            let step = || {
                step();
                Ok(())
            };
            deadline::within(step).is_ok()
        };
        let (kernel, notes) = plain::run(source, &self.settings, &timer)?;
        notes.iter().for_each(|note| self.explain(ops[0], note));
        let function = nest.outline();
        let position = |id| kernel.params.iter().position(|it| *it == Param::Buffer(id));
        let positions = Vec::from_iter(scratch.into_iter().flat_map(position).map(|at| at as i64));
        if !positions.is_empty() {
            raw::set(function, nests::SCRATCH, attribute::integers(&positions));
        }
        loops::emit(function, &kernel);
        Ok(())
    }

    fn excuse(&self, op: Op, why: &Refusal) {
        self.explain(op, &format!("the loops keep their order: {why}"));
    }

    fn explain(&self, op: Op, text: &str) {
        if self.settings.is_explaining {
            self.module.report(op, Severity::Remark, text);
        }
    }
}

/// The buffers of the nest's allocas that are not among `lasting`.
fn buffers_but(nest: &Nest, lasting: &[Value]) -> Vec<BufferId> {
    let each = |(param, input): (&Param, &Value)| match *param {
        Param::Buffer(id) if is_variable(*input) && !lasting.contains(input) => Some(id),
        _ => None,
    };
    nest.kernel.params.iter().zip(&nest.inputs).filter_map(each).collect()
}

/// Whether it is a scalar variable, as a C front end gives one.
fn is_variable(value: Value) -> bool {
    let is_cell = |op: Op| {
        let shape = raw::shape(mlir::ValueLike::r#type(&op.outputs()[0]));
        shape.is_some_and(|(_, sizes)| sizes.iter().all(|size| *size == Some(1)))
    };
    definition(value).is_some_and(|op| op.is("memref.alloca") && is_cell(op))
}

/// Whether it is a variable in which no value enters `nest` or leaves it.
fn is_scratch(cell: Value, nest: Op) -> bool {
    let holders = Vec::from_iter(nest.ancestors());
    let is_harmless = |user: Op| match user.kind() {
        "affine.store" | "memref.store" => user.inputs()[0] != cell,
        "affine.load" | "memref.load" => follows_store(user, cell, &holders),
        _ => false,
    };
    is_variable(cell) && raw::users(cell).into_iter().all(is_harmless)
}

/// Whether a store to `cell` always runs before `op`, and none of `holders` starts or ends in between.
fn follows_store(op: Op, cell: Value, holders: &[Op]) -> bool {
    let stores = |op: &Op| op.kind().ends_with(".store") && op.inputs().get(1) == Some(&cell);
    let earlier = op.block().into_iter().flat_map(mlir::ops).take_while(|it| *it != op);
    match earlier.filter(|it| stores(it) || holders.contains(it)).last() {
        Some(found) => stores(&found),
        None => op.parent_operation().is_some_and(|parent| {
            let is_plain = ["affine.", "scf."].iter().any(|it| parent.kind().starts_with(it));
            is_plain && !holders.contains(&parent) && follows_store(parent, cell, holders)
        }),
    }
}
