//! Runs a kernel directly. This is the meaning of the loop IR, and the oracle for the primitives.
//!
//! Every number is an `f64`, so results are exact for the small integers that tests use. Local
//! buffers start as NaN, which shows a read of a cell that was never written. A parallel loop runs
//! its iterations one after another, and a [`shadow`] of memory finds those that would race.

mod bits;
pub mod shadow;
mod tensor_cores;
mod threads;

use std::collections::HashMap;

use self::shadow::{Race, Shadow, Thread, Touch};
use self::threads::InFlight;
pub use self::threads::run_launch;
use crate::ir::{
    Access, Affine, Binary, Block, BufferId, Call, Kernel, Loop, Op, Param, Scalar, Stmt, Storage,
    Type, Value, Var, Window,
};

/// A row-major array.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Array {
    pub shape: Vec<i64>,
    pub cells: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Buffer(Array),
    Scalar(f64),
    Index(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the arguments do not match the kernel's parameters")]
    Arguments,
    #[error("{buffer}{index:?} is outside its shape {shape:?}")]
    OutOfBounds { buffer: String, index: Vec<i64>, shape: Vec<i64> },
    #[error("{0:?} is used outside its scope, or has the wrong number of lanes")]
    BadValue(Value),
    #[error("{0:?} is used outside its loop")]
    BadVariable(Var),
    #[error("at {buffer}{index:?}, {race}")]
    Race { buffer: String, index: Vec<i64>, race: Race },
    #[error("only some of the threads reach {0}")]
    Divergent(&'static str),
    #[error("a tile of {0} does not start where the tensor cores can take it")]
    Misplaced(String),
}

/// Runs `kernel`, and leaves its results in `arguments`.
pub fn run(kernel: &Kernel, arguments: &mut [Argument]) -> Result<(), Fault> {
    run_with(kernel, arguments, |state| state.block(&kernel.body, &[]).map(drop))
}

fn run_with(
    kernel: &Kernel,
    arguments: &mut [Argument],
    body: impl FnOnce(&mut State<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut state = State {
        kernel,
        memory: vec![Array::default(); kernel.buffers.len()],
        vars: HashMap::new(),
        values: HashMap::new(),
        shadow: Shadow::default(),
        thread: Thread::default(),
        block_number: 0,
        in_flight: InFlight::default(),
    };
    if arguments.len() != kernel.params.len() {
        return Err(Fault::Arguments);
    }
    for (param, argument) in kernel.params.iter().zip(arguments.iter()) {
        state.bind(param, argument)?;
    }
    for (at, buffer) in kernel.buffers.iter().enumerate() {
        if !kernel.params.contains(&Param::Buffer(BufferId(at))) {
            let shape = state.all(&buffer.shape);
            let cells = vec![f64::NAN; shape.iter().map(|size| *size.max(&0) as usize).product()];
            state.memory[at] = Array { shape, cells };
        }
    }
    check_scopes(&mut kernel.body.clone(), &mut state.vars.keys().copied().collect())?;
    body(&mut state)?;
    for (param, argument) in kernel.params.iter().zip(arguments) {
        if let Param::Buffer(id) = param {
            *argument = Argument::Buffer(std::mem::take(&mut state.memory[id.0]));
        }
    }
    Ok(())
}

/// Integers wrap. A NaN stays one even among them, since it marks a cell that was never written.
fn combine(kind: Binary, a: f64, b: f64, element: Scalar) -> f64 {
    match element.is_float() {
        true => kind.apply(a, b),
        false if a.is_nan() || b.is_nan() => f64::NAN,
        false => kind.on_integers(a as i64, b as i64, element) as f64,
    }
}

fn check_scopes(block: &mut Block, bound: &mut Vec<Var>) -> Result<(), Fault> {
    for stmt in block {
        let mut used = Vec::new();
        stmt.exprs_mut().into_iter().for_each(|expr| expr.collect_vars(&mut used));
        if let Some(var) = used.into_iter().find(|var| !bound.contains(var)) {
            return Err(Fault::BadVariable(var));
        }
        let depth = bound.len();
        bound.extend(stmt.as_loop().map(|inner| inner.var));
        stmt.blocks_mut().into_iter().try_for_each(|nested| check_scopes(nested, bound))?;
        bound.truncate(depth);
    }
    Ok(())
}

struct State<'a> {
    kernel: &'a Kernel,
    memory: Vec<Array>,
    vars: HashMap<Var, i64>,
    values: HashMap<Value, Vec<f64>>,
    /// Of a buffer, the block whose copy of it is meant, and an offset.
    shadow: Shadow<(BufferId, i64, i64)>,
    thread: Thread,
    block_number: i64,
    in_flight: InFlight,
}

impl State<'_> {
    fn bind(&mut self, param: &Param, argument: &Argument) -> Result<(), Fault> {
        match (param, argument) {
            (Param::Buffer(id), Argument::Buffer(array)) => {
                let shape = &self.kernel.buffer(*id).shape;
                for (size, actual) in shape.iter().zip(&array.shape) {
                    let mut symbols = Vec::new();
                    size.collect_vars(&mut symbols);
                    symbols
                        .into_iter()
                        .for_each(|symbol| _ = self.vars.entry(symbol).or_insert(*actual));
                }
                if shape.len() != array.shape.len() || self.all(shape) != array.shape {
                    return Err(Fault::Arguments);
                }
                self.memory[id.0] = array.clone();
            }
            (Param::Scalar(value), Argument::Scalar(number)) => self.set(*value, vec![*number])?,
            (Param::Index(var), Argument::Index(number)) => _ = self.vars.insert(*var, *number),
            _ => return Err(Fault::Arguments),
        }
        Ok(())
    }

    fn all(&self, exprs: &[Affine]) -> Vec<i64> {
        exprs.iter().map(|expr| expr.evaluate(&|var| self.vars[&var])).collect()
    }

    fn least(&self, exprs: &[Affine]) -> i64 {
        self.all(exprs).into_iter().min().unwrap_or(i64::MAX)
    }

    fn get(&self, value: Value) -> Result<Vec<f64>, Fault> {
        self.values.get(&value).cloned().ok_or(Fault::BadValue(value))
    }

    fn set(&mut self, value: Value, lanes: Vec<f64>) -> Result<(), Fault> {
        if lanes.len() as i64 != value.ty.lanes {
            return Err(Fault::BadValue(value));
        }
        self.values.insert(value, lanes);
        Ok(())
    }

    /// The cell that lies `shifts`, as pairs of axis and distance, from where `access` starts.
    fn cell(
        &mut self,
        access: &Access,
        shifts: &[(usize, i64)],
        touch: Touch,
    ) -> Result<&mut f64, Fault> {
        let mut index = self.all(&access.index);
        shifts.iter().for_each(|(axis, distance)| index[*axis] += distance);
        let array = &mut self.memory[access.buffer.0];
        let (name, mut offset) = (&self.kernel.buffer(access.buffer).name, 0);
        for (at, size) in index.iter().zip(&array.shape) {
            if !(0..*size).contains(at) {
                return Err(Fault::OutOfBounds {
                    buffer: name.clone(),
                    shape: array.shape.clone(),
                    index,
                });
            }
            offset = offset * size + at;
        }
        let mut record =
            |copy| self.shadow.record((access.buffer, copy, offset), &self.thread, touch);
        let recorded = match self.kernel.buffer(access.buffer).storage {
            Storage::Argument | Storage::Local => record(0),
            Storage::Shared => record(self.block_number),
            Storage::Private => Ok(()),
        };
        recorded.map_err(|race| Fault::Race { buffer: name.clone(), index, race })?;
        Ok(&mut array.cells[offset as usize])
    }

    fn each_lane(
        &mut self,
        access: &Access,
        touch: Touch,
        mut action: impl FnMut(usize, &mut f64),
    ) -> Result<(), Fault> {
        for lane in 0..access.width().min(self.least(access.mask())) {
            let shift = access.lanes.as_ref().map(|lanes| (lanes.axis, lane));
            action(lane as usize, self.cell(access, shift.as_slice(), touch)?);
        }
        Ok(())
    }

    fn write(&mut self, access: &Access, value: Value, kind: Option<Binary>) -> Result<(), Fault> {
        let lanes = self.get(value)?;
        if lanes.len() as i64 != access.width() {
            return Err(Fault::BadValue(value));
        }
        self.each_lane(access, Touch::Write, |lane, cell| {
            *cell = kind
                .map_or(lanes[lane], |kind| combine(kind, *cell, lanes[lane], value.ty.element));
        })
    }

    /// Runs `block`, and returns the values of `yields` at its end.
    fn block(&mut self, block: &Block, yields: &[Value]) -> Result<Vec<Vec<f64>>, Fault> {
        block.iter().try_for_each(|stmt| self.stmt(stmt))?;
        let yielded = yields.iter().map(|value| self.get(*value)).collect();
        for value in block.iter().flat_map(Stmt::defined) {
            self.values.remove(&value);
        }
        yielded
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), Fault> {
        match stmt {
            Stmt::For(inner) => self.repeat(inner)?,
            Stmt::If(branch) => {
                let holds = self.least(&branch.conditions) >= 0;
                self.block(if holds { &branch.then } else { &branch.otherwise }, &[])?;
            }
            Stmt::Let(value, op) => {
                let mut lanes = self.evaluate(op, value.ty)?;
                if !value.ty.element.is_float() {
                    lanes.iter_mut().for_each(|lane| *lane = lane.trunc());
                }
                self.set(*value, lanes)?;
            }
            Stmt::Store(access, value) => self.write(access, *value, None)?,
            Stmt::Update(access, kind, value) => self.write(access, *value, Some(kind.binary()))?,
            Stmt::Prefetch(..) => {}
            Stmt::Call(call) => self.call(call)?,
            Stmt::Intrinsic(intrinsic) => self.intrinsic(intrinsic)?,
        }
        Ok(())
    }

    fn repeat(&mut self, inner: &Loop) -> Result<(), Fault> {
        let initial = inner.carried.iter().map(|carried| self.get(carried.initial));
        let mut state = initial.collect::<Result<Vec<_>, _>>()?;
        let next: Vec<Value> = inner.carried.iter().map(|carried| carried.next).collect();
        let start = self.all(&inner.lower).into_iter().max().unwrap_or(0);
        let (parent, team) =
            (self.thread.clone(), inner.marks.parallel.then(|| self.shadow.new_team()));
        for at in start..self.least(&inner.upper) {
            self.vars.insert(inner.var, at);
            if let Some(team) = team {
                self.thread = parent.member(team, at);
            }
            for (carried, lanes) in inner.carried.iter().zip(state) {
                self.set(carried.current, lanes)?;
            }
            state = self.block(&inner.body, &next)?;
        }
        self.thread = parent;
        self.vars.remove(&inner.var);
        for (carried, lanes) in inner.carried.iter().zip(state) {
            self.values.remove(&carried.current);
            self.set(carried.result, lanes)?;
        }
        Ok(())
    }

    fn evaluate(&mut self, op: &Op, ty: Type) -> Result<Vec<f64>, Fault> {
        let width = ty.lanes as usize;
        Ok(match op {
            Op::Constant(number) => vec![number.get(); width],
            Op::Load(access) => {
                let mut lanes = vec![0.0; access.width() as usize];
                self.each_lane(access, Touch::Read, |lane, cell| lanes[lane] = *cell)?;
                lanes
            }
            Op::Binary(kind, a, b) => {
                let pairs = self.get(*a)?.into_iter().zip(self.get(*b)?);
                pairs.map(|(left, right)| combine(*kind, left, right, a.ty.element)).collect()
            }
            Op::FusableMul(a, b) => self.evaluate(&Op::Binary(Binary::Mul, *a, *b), ty)?,
            Op::Dot(dot, a, b) => {
                let apply = |(a, b): (f64, f64)| {
                    if (a + b).is_nan() { f64::NAN } else { dot.apply(a as i64, b as i64) }
                };
                self.get(*a)?.into_iter().zip(self.get(*b)?).map(apply).collect()
            }
            Op::Bitcast(value) => bits::recast(&self.get(*value)?, value.ty.element, ty.element),
            Op::Lookup { access, axis, position } => {
                let (mut access, last) =
                    (access.clone(), self.memory[access.buffer.0].shape[*axis] - 1);
                access.index[*axis] = (self.get(*position)?[0] as i64).clamp(0, last).into();
                self.evaluate(&Op::Load(access), ty)?
            }
            Op::Index(index) => vec![self.least(std::slice::from_ref(index)) as f64],
            Op::Unary(kind, value) => {
                self.get(*value)?.into_iter().map(|x| kind.apply(x)).collect()
            }
            Op::Choose(test, values) => {
                let [a, b, then, otherwise] = values.map(|value| self.get(value));
                let (a, b, then, otherwise) = (a?, b?, then?, otherwise?);
                (0..width)
                    .map(|at| if test.holds(a[at], b[at]) { then[at] } else { otherwise[at] })
                    .collect()
            }
            Op::Assemble(values) => {
                values.iter().map(|value| Ok(self.get(*value)?[0])).collect::<Result<_, _>>()?
            }
            Op::Convert(value) if !value.ty.element.is_float() && !ty.element.is_float() => {
                let wrap = |lane| combine(Binary::Add, lane, 0.0, ty.element);
                self.get(*value)?.into_iter().map(wrap).collect()
            }
            Op::Widen(value) | Op::Convert(value) => self.get(*value)?,
            Op::Broadcast(value) => self.get(*value)?.repeat(width),
            Op::Reduce(kind, value) => {
                let lanes = self.get(*value)?.into_iter();
                lanes
                    .reduce(|a, b| combine(kind.binary(), a, b, value.ty.element))
                    .into_iter()
                    .collect()
            }
            Op::Exchange(..) => return Err(Fault::Divergent("an exchange in a warp")),
            Op::Shuffle(a, b, picks) => {
                let lanes = [self.get(*a)?, self.get(*b)?].concat();
                picks.iter().map(|pick| lanes[*pick as usize]).collect()
            }
            Op::Select { active, first, rest } => {
                let kept = self.least(active).clamp(0, width as i64) as usize;
                [&self.get(*first)?[..kept], &self.get(*rest)?[kept..]].concat()
            }
        })
    }

    fn window_cell(
        &mut self,
        window: &Window,
        row: i64,
        column: i64,
        touch: Touch,
    ) -> Result<&mut f64, Fault> {
        let rank = window.corner.index.len();
        self.cell(&window.corner, &[(rank - 2, row), (rank - 1, column)], touch)
    }

    fn call(&mut self, call: &Call) -> Result<(), Fault> {
        let scale = self.get(call.scale)?[0];
        for k in 0..self.least(&call.left.sizes[0]) {
            for i in 0..self.least(&call.output.sizes[0]) {
                for j in 0..self.least(&call.output.sizes[1]) {
                    let left = *self.window_cell(&call.left, k, i, Touch::Read)?;
                    let right = *self.window_cell(&call.right, k, j, Touch::Read)?;
                    *self.window_cell(&call.output, i, j, Touch::Write)? += scale * left * right;
                }
            }
        }
        Ok(())
    }
}
