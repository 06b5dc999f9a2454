//! Counts what one warp asks of each unit, from the program of its threads.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash};

use crate::gpu::finish::VECTOR_BYTES;
use crate::gpu::{Gpu, Instruction, Launch, WARP};
use crate::ir::{
    Access, Affine, Atom, Binary, IntrinsicKind, Loop, MatrixUnit, Multiply, Op, Scalar, Stmt,
    Storage, Unary, Value, Var,
};

/// The cycles that a load from global memory takes, and that a block loses at a barrier.
const LATENCY: f64 = 600.0;
const BARRIER: f64 = 60.0;
const EXCHANGE: f64 = 30.0;
const BANKS: i64 = 32;
/// What L2 moves at once, and what L1 looks up at once.
const SECTOR_BYTES: i64 = 32;
const LINE_BYTES: i64 = 128;

#[derive(Default)]
pub struct Work {
    pub instructions: f64,
    /// Cycles of the floating-point units, of the tensor cores, and of L1 and shared memory.
    pub arithmetic: f64,
    pub tensor: f64,
    pub wavefronts: f64,
    /// To and from L2.
    pub distant_bytes: f64,
    /// Cycles in which the warp can only wait.
    pub waits: f64,
    /// The registers that hold terms which a vector has brought ahead of their turn.
    pub early_terms: f64,
}

impl Work {
    /// `hasher` learns which cells the warp touches.
    pub fn of(launch: &Launch, gpu: &Gpu, hasher: &mut DefaultHasher) -> Work {
        let mut counter = Counter {
            launch,
            gpu,
            hasher,
            work: Work::default(),
            loops: Vec::new(),
            tested: Vec::new(),
            depends_on: HashMap::new(),
            divisions: HashSet::new(),
        };
        counter.iteration(launch.body(), None);
        counter.work
    }
}

struct Counter<'a> {
    launch: &'a Launch,
    gpu: &'a Gpu,
    hasher: &'a mut DefaultHasher,
    work: Work,
    loops: Vec<&'a Loop>,
    /// The variables of the conditions around the current statement.
    tested: Vec<Var>,
    depends_on: HashMap<Value, Vec<Var>>,
    divisions: HashSet<Atom>,
}

fn trips(each: &Loop) -> i64 {
    each.upper[0].constant_term()
}

fn is_unrolled(each: &Loop) -> bool {
    each.marks.unroll >= Some(trips(each))
}

fn variables<'a>(exprs: impl IntoIterator<Item = &'a Affine>) -> Vec<Var> {
    let mut found = Vec::new();
    exprs.into_iter().for_each(|expr| expr.collect_vars(&mut found));
    found
}

impl<'a> Counter<'a> {
    fn executions(&self) -> f64 {
        self.loops.iter().map(|each| trips(each) as f64).product()
    }

    /// How often something that depends on `used` is computed. Unrolled copies share it, and it
    /// leaves the innermost loops that do not change it.
    fn repeats(&self, used: &[Var]) -> f64 {
        let (mut count, mut has_changed, mut is_shared) = (1.0, false, true);
        for each in self.loops.iter().rev() {
            has_changed |= used.contains(&each.var);
            is_shared &= is_unrolled(each) || !has_changed;
            count *= if is_shared && !used.contains(&each.var) { 1.0 } else { trips(each) as f64 };
        }
        count
    }

    fn storage(&self, access: &Access) -> Storage {
        self.launch.kernel.buffer(access.buffer).storage
    }

    /// The body of a loop that is not unrolled, or the whole program. Its loads from global memory
    /// wait together, unless they are for a later iteration.
    fn iteration(&mut self, body: &'a [Stmt], var: Option<Var>) {
        let before = self.work.instructions + self.work.tensor;
        let (mut loads, mut lead, mut shares) = (false, 0, false);
        let mut pending = Vec::from_iter(body);
        while let Some(stmt) = pending.pop() {
            match (stmt, stmt.as_intrinsic()) {
                (Stmt::For(inner), _) if !is_unrolled(inner) => continue,
                (_, Some(IntrinsicKind::Await { pending, .. })) => lead = lead.max(pending + 1),
                (Stmt::Let(_, Op::Load(access) | Op::Lookup { access, .. }), _) => {
                    loads |= self.storage(access) == Storage::Argument
                }
                (Stmt::Store(access, _), _) if self.storage(access) == Storage::Shared => {
                    let is_ahead = var.zip(access.index.first()).is_some_and(|(v, at)| at.uses(v));
                    (lead, shares) = (lead.max(is_ahead.into()), true);
                }
                _ => {}
            }
            pending.extend(stmt.blocks().into_iter().flatten());
        }
        body.iter().for_each(|stmt| self.stmt(stmt));
        let rounds = self.executions();
        let hidden = 2.0 * lead as f64 * (self.work.instructions + self.work.tensor - before);
        let barriers = [[0.0, 0.0], [2.0, 1.0]][usize::from(shares)][usize::from(lead > 0)];
        self.work.waits += (f64::from(loads) * LATENCY * rounds - hidden).max(0.0);
        self.work.waits += barriers * BARRIER * rounds;
        self.work.instructions += (3.0 + 4.0 * barriers) * rounds;
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        match stmt {
            Stmt::For(inner) => {
                self.loops.push(inner);
                match is_unrolled(inner) {
                    true => inner.body.iter().for_each(|stmt| self.stmt(stmt)),
                    false => self.iteration(&inner.body, Some(inner.var)),
                }
                self.loops.pop();
            }
            Stmt::If(branch) => {
                let known = self.tested.len();
                self.test(&branch.conditions);
                self.tested.extend(variables(&branch.conditions));
                branch.then.iter().for_each(|stmt| self.stmt(stmt));
                self.tested.truncate(known);
            }
            Stmt::Let(value, op) => self.define(*value, op, stmt),
            Stmt::Store(access, _) => self.touch(access, true),
            Stmt::Update(access, _, value) => {
                self.touch(access, true);
                self.compute(value.ty.element, self.executions());
            }
            Stmt::Intrinsic(intrinsic) => match &intrinsic.kind {
                IntrinsicKind::Fetch { .. } if !self.gpu.has_async_copies() => {
                    intrinsic.meaning.iter().for_each(|stmt| self.stmt(stmt))
                }
                IntrinsicKind::Fetch { from, to, conditions } => {
                    self.test(conditions);
                    [from, to].into_iter().for_each(|access| self.touch(access, true));
                }
                IntrinsicKind::Multiply(multiply) => self.multiply(multiply),
                _ => intrinsic.meaning.iter().for_each(|stmt| self.stmt(stmt)),
            },
            Stmt::Prefetch(..) | Stmt::Call(_) => {}
        }
    }

    fn compute(&mut self, element: Scalar, count: f64) {
        let is_double = element.bytes() == 8;
        let rate = if is_double { self.gpu.f64_multiplies } else { self.gpu.f32_multiplies };
        self.work.instructions += count;
        self.work.arithmetic += count * WARP as f64 / rate;
    }

    fn define(&mut self, value: Value, op: &Op, stmt: &Stmt) {
        let mut used = match op {
            Op::Load(access) | Op::Lookup { access, .. } => {
                self.touch(access, false);
                variables(&access.index)
            }
            Op::Index(index) => variables([index]),
            _ => Vec::new(),
        };
        used.extend(stmt.operands().iter().flat_map(|operand| &self.depends_on[operand]));
        used.sort();
        used.dedup();
        let instructions = match op {
            Op::Constant(_) | Op::Load(_) | Op::FusableMul(..) => 0.0,
            Op::Unary(Unary::Abs | Unary::Floor | Unary::Ceil, _) => 1.0,
            Op::Unary(Unary::Sqrt, _) | Op::Binary(Binary::Div, ..) => 10.0,
            Op::Unary(..) | Op::Binary(Binary::Pow, ..) => 24.0,
            _ => 1.0,
        };
        self.compute(value.ty.element, instructions * self.repeats(&used));
        if let Op::Exchange(..) = op {
            self.work.waits += EXCHANGE;
            self.work.wavefronts += self.executions();
        }
        self.depends_on.insert(value, used);
    }

    fn test(&mut self, conditions: &[Affine]) {
        for condition in conditions {
            self.work.instructions += 2.0 * self.repeats(&variables([condition]));
            self.divide(condition);
        }
    }

    fn divide(&mut self, index: &Affine) {
        for (atom, _) in index.terms() {
            if let Atom::Floor(inner, divisor) = atom
                && self.divisions.insert(atom.clone())
            {
                let each = if divisor.count_ones() == 1 { 2.0 } else { 4.0 };
                self.work.instructions += each * self.repeats(&variables([inner]));
                self.divide(inner);
            }
        }
    }

    /// The cells that one instruction moves: neighbours that an unrolled loop steps through, and that loop.
    fn width(&self, access: &Access, offset: &Affine, bytes: i64) -> (i64, Option<Var>) {
        let merged = self.loops.iter().rev().take_while(|each| is_unrolled(each)).find(|each| {
            offset.coefficient(each.var) == Some(1)
                && !self.tested.contains(&each.var)
                && (each.marks.vectorize || self.storage(access) == Storage::Shared)
        });
        merged.map_or((1, None), |each| {
            let rest = offset.with(each.var, 0);
            let steps = rest.terms().map(|(_, step)| step).chain([rest.constant_term()]);
            (steps.chain([trips(each)]).fold(VECTOR_BYTES / bytes, crate::ir::gcd), Some(each.var))
        })
    }

    /// The distinct runs of `unit` bytes that the first warp touches, with `span` bytes a lane.
    fn units(&mut self, offset: &Affine, bytes: i64, span: i64, unit: i64) -> Vec<i64> {
        let mut units = Vec::new();
        for lane in 0..WARP.min(self.launch.threads) {
            let start =
                bytes * offset.evaluate(&|var| if var == self.launch.thread { lane } else { 0 });
            units.extend(start.div_euclid(unit)..=(start + span - 1).div_euclid(unit));
        }
        units.sort_unstable();
        units.dedup();
        (&units, offset.evaluate(&|var| i64::from(var == self.launch.block))).hash(self.hasher);
        units
    }

    /// Each bank gives one word in a cycle.
    fn bank_cycles(&mut self, access: &Access, bytes: i64, span: i64) -> f64 {
        if self.launch.panelled.contains(&access.buffer) && span == VECTOR_BYTES {
            return (WARP * span / LINE_BYTES) as f64;
        }
        let mut words = [0; BANKS as usize];
        for word in self.units(&self.launch.offset(access), bytes, span, 4) {
            words[word.rem_euclid(BANKS) as usize] += 1;
        }
        words.into_iter().fold(span / 8, i64::max) as f64
    }

    /// What `is_each_time` is never shared between copies.
    fn touch(&mut self, access: &Access, is_each_time: bool) {
        let (offset, used) = (self.launch.offset(access), variables(&access.index));
        let bytes = self.launch.kernel.buffer(access.buffer).element.bytes();
        let count = if is_each_time { self.executions() } else { self.repeats(&used) };
        if self.storage(access) == Storage::Private {
            let is_in_memory =
                self.loops.iter().any(|each| used.contains(&each.var) && !is_unrolled(each));
            let count = if is_in_memory { 2.0 * count } else { 0.0 };
            self.work.instructions += count;
            self.work.wavefronts += count;
            return;
        }
        self.divide(&offset);
        let (merged, along) = self.width(access, &offset, bytes);
        let (count, span) = (count / merged as f64, bytes * merged * access.width());
        self.work.instructions += count;
        if self.storage(access) == Storage::Shared {
            let inner = self.loops.iter().rev().take_while(|each| Some(each.var) != along);
            let rows: i64 = inner.filter(|it| used.contains(&it.var)).map(|it| trips(it)).product();
            if along.is_some() && !is_each_time && rows > 1 {
                self.work.early_terms += (rows * (merged - 1)) as f64;
            }
            self.work.wavefronts += count * self.bank_cycles(access, bytes, span);
            return;
        }
        let [lines, sectors] = [LINE_BYTES, SECTOR_BYTES]
            .map(|unit| self.units(&offset, bytes, span, unit).len() as f64);
        self.work.instructions += count;
        // An asynchronous copy passes through L1 once, which its store has counted.
        self.work.wavefronts += if access.lanes.is_some() { 0.0 } else { count * lines };
        // L1 has a part of what a plain load asks for.
        let missed = if is_each_time { 1.0 } else { 0.6 };
        self.work.distant_bytes += missed * count * sectors * SECTOR_BYTES as f64;
    }

    fn multiply(&mut self, multiply: &Multiply) {
        let (count, sums) = (self.executions(), multiply.sums.width());
        let products = count * (sums * WARP * Instruction::DEPTH) as f64;
        self.work.tensor += products / Instruction::rate(multiply.unit, self.gpu);
        self.work.instructions += 2.0 * count;
        if multiply.unit == MatrixUnit::WarpGroup {
            // Each warp reads its own rows, and all four share the columns.
            let cells = (16 + sums / 2) * Instruction::DEPTH;
            self.work.wavefronts += count * (2 * cells / LINE_BYTES) as f64;
            return;
        }
        for tile in &multiply.tiles {
            let loads = self.repeats(&variables(&tile.cell.index));
            self.work.instructions += loads;
            self.work.wavefronts += loads * self.bank_cycles(&tile.cell, 2, VECTOR_BYTES);
        }
    }
}
