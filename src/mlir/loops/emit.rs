//! From the loop IR to affine, arith and vector ops: control flow and arithmetic.

use std::collections::{HashMap, HashSet};

use hopt_passes::ir::{
    self, Affine, Binary, Branch, BufferId, Comparison, Kernel, Loop, Param, Reduction, Stmt,
    Unary, Var, visit,
};
use melior::ir::AffineMap;

use super::emit_device::OnDevice;
use super::{ROLE, UNROLL, VECTORIZE, dot};
use crate::mlir::{
    Attribute, Builder, Draft, Op, OpExt, Type, Value, ValueLike, affine, arguments, attribute,
    ops, raw, types,
};

/// Each operation's op on floats and on integers, in the order of [`Binary`].
pub(super) const BINARY_OPS: [(Binary, [&str; 2]); 11] = [
    (Binary::Add, ["arith.addf", "arith.addi"]),
    (Binary::Sub, ["arith.subf", "arith.subi"]),
    (Binary::Mul, ["arith.mulf", "arith.muli"]),
    (Binary::Max, ["arith.maximumf", "arith.maxsi"]),
    (Binary::Min, ["arith.minimumf", "arith.minsi"]),
    (Binary::Div, ["arith.divf", "arith.divsi"]),
    (Binary::Pow, ["math.powf", "math.ipowi"]),
    (Binary::ShiftLeft, ["arith.shli"; 2]),
    (Binary::ShiftRight, ["arith.shrsi"; 2]),
    (Binary::And, ["arith.andi"; 2]),
    (Binary::Rem, ["arith.remf"; 2]),
];

/// Each comparison's predicate in `arith.cmpf` and in `arith.cmpi`.
pub(super) const PREDICATES: [[i64; 2]; 3] = [[4, 2], [5, 3], [1, 0]];

pub(super) fn unary_op(function: Unary) -> String {
    format!("math.{}{}", function.name(), if function == Unary::Abs { "f" } else { "" })
}

pub(super) fn reduction_kind(kind: Reduction, is_float: bool) -> Attribute {
    let names = [["add", "add"], ["maximumf", "maxsi"], ["minimumf", "minsi"], ["mul", "mul"]];
    attribute::parse(&format!("#vector.kind<{}>", names[kind as usize][usize::from(!is_float)]))
}

/// Lets LLVM make an FMA of a product and a sum that both have it. No other op may, since two copies
/// of one formula could then round differently.
pub(super) fn contract() -> Attribute {
    attribute::parse("#arith.fastmath<contract>")
}

/// Makes `kernel` the body of `function`, whose parameters are the kernel's.
pub fn emit(function: Op, kernel: &Kernel) {
    let entry = function.entry(0).expect("a kernel has a body");
    ops(entry).collect::<Vec<_>>().into_iter().rev().for_each(raw::erase);
    let at = Builder::inside(function, 0);
    let mut emitter = Emitter::new(function, kernel);
    for (param, value) in kernel.params.iter().zip(arguments(entry)) {
        match *param {
            Param::Buffer(id) => emitter.bind_argument(at, id, value),
            Param::Scalar(scalar) => _ = emitter.values.insert(scalar, value),
            Param::Index(var) => _ = emitter.vars.insert(var, value),
        }
    }
    let locals = emitter.allocate_locals(at);
    emitter.block(at, &kernel.body);
    locals.into_iter().for_each(|local| at.op("memref.dealloc", &[local]).finish());
    at.op("func.return", &[]).finish();
}

/// The terms of sums that need not be rounded, with or without a mask.
fn unrounded_terms(body: &[Stmt]) -> HashSet<ir::Value> {
    let mut terms = HashSet::new();
    visit(body, &mut |stmt| match stmt {
        Stmt::Let(value, ir::Op::FusableMul(..)) => _ = terms.insert(*value),
        Stmt::Let(value, ir::Op::Select { first, .. }) if terms.contains(first) => {
            terms.insert(*value);
        }
        _ => {}
    });
    terms
}

/// The vector terms whose one use is to be added, in their own block. Each becomes an FMA, or a dot.
fn fusable_products(body: &[Stmt]) -> HashMap<ir::Value, ir::Op> {
    let mut uses: HashMap<ir::Value, usize> = HashMap::new();
    let mut blocks = vec![body];
    visit(body, &mut |stmt| {
        stmt.operands().into_iter().for_each(|value| *uses.entry(value).or_default() += 1);
        blocks.extend(stmt.blocks().into_iter().map(Vec::as_slice));
    });
    let mut fused = HashMap::new();
    for block in blocks {
        let mut products = HashMap::new();
        for stmt in block {
            match stmt {
                Stmt::Let(value, op @ (ir::Op::FusableMul(..) | ir::Op::Dot(..)))
                    if value.ty.is_vector()
                        && (value.ty.element.is_float() || matches!(op, ir::Op::Dot(..)))
                        && uses.get(value) == Some(&1) =>
                {
                    products.insert(*value, op.clone());
                }
                Stmt::Let(_, ir::Op::Binary(Binary::Add, _, term))
                | Stmt::Update(_, Reduction::Add, term) => {
                    fused.extend(products.remove_entry(term));
                }
                _ => {}
            }
        }
    }
    fused
}

pub(super) struct Emitter<'a> {
    pub kernel: &'a Kernel,
    pub function: Op,
    pub device: Option<OnDevice<'a>>,
    pub buffers: HashMap<BufferId, Value>,
    pub vars: HashMap<Var, Value>,
    pub values: HashMap<ir::Value, Value>,
    /// The loops around the insertion point, from the outside in.
    loops: Vec<Var>,
    fused: HashMap<ir::Value, ir::Op>,
    unrounded: HashSet<ir::Value>,
}

impl<'a> Emitter<'a> {
    pub fn new(function: Op, kernel: &'a Kernel) -> Emitter<'a> {
        Emitter {
            kernel,
            function,
            device: None,
            buffers: HashMap::new(),
            vars: HashMap::new(),
            values: HashMap::new(),
            loops: Vec::new(),
            fused: fusable_products(&kernel.body),
            unrounded: unrounded_terms(&kernel.body),
        }
    }

    fn bind_argument(&mut self, at: Builder, id: BufferId, memref: Value) {
        self.buffers.insert(id, memref);
        for (axis, size) in self.kernel.buffer(id).shape.iter().enumerate() {
            let mut symbols = Vec::new();
            size.collect_vars(&mut symbols);
            for symbol in symbols
                .into_iter()
                .filter(|symbol| self.kernel.body.iter().any(|stmt| stmt.uses(*symbol)))
            {
                self.vars.entry(symbol).or_insert_with(|| at.dim(memref, axis));
            }
        }
    }

    /// A map with these results, and its operands.
    pub fn map(&self, results: &[Affine]) -> (AffineMap<'static>, Vec<Value>) {
        let mut used = Vec::new();
        results.iter().for_each(|result| result.collect_vars(&mut used));
        let dims: Vec<Var> = self.loops.iter().copied().filter(|var| used.contains(var)).collect();
        used.retain(|var| !dims.contains(var));
        used.sort();
        (
            affine::map(results, &dims, &used),
            dims.iter().chain(&used).map(|var| self.vars[var]).collect(),
        )
    }

    /// An op whose operands are `leading` and those of the map for `results`.
    pub fn mapped(&self, at: Builder, kind: &str, leading: &[Value], results: &[Affine]) -> Draft {
        let (map, operands) = self.map(results);
        at.op(kind, &[leading, &operands].concat()).with("map", raw::map_attribute(map))
    }

    /// The least of `exprs`, as an index.
    pub fn least(&self, at: Builder, exprs: &[Affine]) -> Value {
        let [only] = exprs else {
            return self.mapped(at, "affine.min", &[], exprs).value(types::index());
        };
        match (only.as_constant(), self.loops.iter().find(|var| Affine::from(**var) == *only)) {
            (Some(value), _) => at.index(value),
            (_, Some(var)) => self.vars[var],
            _ => self.mapped(at, "affine.apply", &[], exprs).value(types::index()),
        }
    }

    pub fn block(&mut self, at: Builder, block: &[Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::For(inner) if inner.marks.parallel => self.parallel(at, inner),
                Stmt::For(inner) => self.repeat(at, inner),
                Stmt::If(branch) => self.branch(at, branch),
                Stmt::Let(value, _) if self.fused.contains_key(value) => {}
                Stmt::Let(value, op) => {
                    let result = self.op(at, value.ty, op);
                    self.values.insert(*value, result);
                }
                Stmt::Store(access, value) => self.store(at, access, self.values[value]),
                Stmt::Update(access, kind, value) => {
                    let updated = self.binary(at, kind.binary(), self.load(at, access), *value);
                    self.store(at, access, updated);
                }
                Stmt::Prefetch(access, locality) => self.prefetch(at, access, *locality),
                Stmt::Call(call) => self.call(at, call),
                Stmt::Intrinsic(intrinsic) => self.intrinsic(at, intrinsic),
            }
        }
    }

    fn repeat(&mut self, at: Builder, inner: &Loop) {
        let ((lower, from), (upper, to)) = (self.map(&inner.lower), self.map(&inner.upper));
        let initial: Vec<Value> =
            inner.carried.iter().map(|carried| self.values[&carried.initial]).collect();
        let carried: Vec<Type> = initial.iter().map(ValueLike::r#type).collect();
        let op = (at.op("affine.for", &[&from[..], &to, &initial].concat()))
            .segments(&[from.len(), to.len(), initial.len()])
            .with("lowerBoundMap", raw::map_attribute(lower))
            .with("upperBoundMap", raw::map_attribute(upper))
            .with("step", attribute::typed_integer(types::index(), 1))
            .region(Some(&[&[types::index()], &carried[..]].concat()))
            .build(&carried);
        self.loop_body(op, inner);
    }

    fn parallel(&mut self, at: Builder, inner: &Loop) {
        let ((lower, from), (upper, to)) = (self.map(&inner.lower), self.map(&inner.upper));
        let group = |bounds: &[Affine]| {
            attribute::parse(&format!("dense<{}> : tensor<1xi32>", bounds.len()))
        };
        let op = (at.op("affine.parallel", &[from, to].concat()))
            .with("lowerBoundsMap", raw::map_attribute(lower))
            .with("lowerBoundsGroups", group(&inner.lower))
            .with("upperBoundsMap", raw::map_attribute(upper))
            .with("upperBoundsGroups", group(&inner.upper))
            .with("steps", attribute::array(&[attribute::integer(1)]))
            .with("reductions", attribute::array(&[]))
            .region(Some(&[types::index()]))
            .build(&[]);
        self.loop_body(op, inner);
    }

    fn loop_body(&mut self, op: Op, inner: &Loop) {
        let marks = [
            (ROLE, inner.marks.role.map(|role| attribute::string(role.name()))),
            (VECTORIZE, inner.marks.vectorize.then(attribute::unit)),
            (UNROLL, inner.marks.unroll.map(attribute::integer)),
        ];
        marks
            .into_iter()
            .filter_map(|(name, mark)| Some((name, mark?)))
            .for_each(|(name, mark)| raw::set(op, name, mark));
        let (inside, params) =
            (Builder::inside(op, 0), arguments(op.entry(0).expect("a loop has a body")));
        self.vars.insert(inner.var, params[0]);
        self.values.extend(
            inner.carried.iter().map(|carried| carried.current).zip(params[1..].iter().copied()),
        );
        self.loops.push(inner.var);
        self.block(inside, &inner.body);
        self.loops.pop();
        let next: Vec<Value> =
            inner.carried.iter().map(|carried| self.values[&carried.next]).collect();
        inside.op("affine.yield", &next).finish();
        self.values.extend(inner.carried.iter().map(|carried| carried.result).zip(op.outputs()));
    }

    fn branch(&mut self, at: Builder, branch: &Branch) {
        let (map, operands) = self.map(&branch.conditions);
        let has_else = !branch.otherwise.is_empty();
        let op = (at.op("affine.if", &operands).with("condition", raw::set_attribute(map)))
            .region(Some(&[]))
            .region(has_else.then_some(&[]))
            .build(&[]);
        for (which, block) in [&branch.then, &branch.otherwise]
            .into_iter()
            .enumerate()
            .take(1 + usize::from(has_else))
        {
            let inside = Builder::inside(op, which);
            self.block(inside, block);
            inside.op("affine.yield", &[]).finish();
        }
    }

    fn binary(&self, at: Builder, kind: Binary, left: Value, right: ir::Value) -> Value {
        let (ty, is_float) = (left.r#type(), right.ty.element.is_float());
        match self.fused.get(&right) {
            Some(ir::Op::Dot(dot, a, b)) => return self.dot(at, *dot, [a, b], left),
            Some(ir::Op::FusableMul(a, b)) => {
                return at.op("vector.fma", &[self.values[a], self.values[b], left]).value(ty);
            }
            _ => {}
        }
        let (_, names) = BINARY_OPS[kind as usize];
        let op = at.op(names[usize::from(!is_float)], &[left, self.values[&right]]);
        match kind {
            _ if !is_float => op.value(ty),
            // Telling the two zeros apart would take several more instructions.
            Binary::Max | Binary::Min if !self.kernel.is_adopted => {
                op.with("fastmath", attribute::parse("#arith.fastmath<nsz>")).value(ty)
            }
            Binary::Add if self.unrounded.contains(&right) => {
                op.with("fastmath", contract()).value(ty)
            }
            _ => op.value(ty),
        }
    }

    fn dot(&self, at: Builder, kind: ir::Dot, words: [&ir::Value; 2], sum: Value) -> Value {
        let write = if self.device.is_some() { dot::spell_out } else { dot::build };
        write(at, kind, [self.values[words[0]], self.values[words[1]], sum])
    }

    fn op(&self, at: Builder, result: ir::Type, op: &ir::Op) -> Value {
        let (ty, is_float) = (types::of(result), result.element.is_float());
        match op {
            ir::Op::Constant(number) => at.constant(ty, number.get()),
            ir::Op::Load(access) => self.load(at, access),
            ir::Op::Binary(Binary::Round, a, step) => {
                let steps = self.binary(at, Binary::Div, self.values[a], *step);
                self.binary(at, Binary::Mul, at.op("math.roundeven", &[steps]).value(ty), *step)
            }
            ir::Op::Binary(kind, a, b) => self.binary(at, *kind, self.values[a], *b),
            ir::Op::FusableMul(a, b) if is_float => at
                .op("arith.mulf", &[self.values[a], self.values[b]])
                .with("fastmath", contract())
                .value(ty),
            ir::Op::FusableMul(a, b) => self.binary(at, Binary::Mul, self.values[a], *b),
            ir::Op::Dot(kind, a, b) => self.dot(at, *kind, [a, b], at.constant(ty, 0.0)),
            ir::Op::Bitcast(a) => dot::recast(at, self.values[a], ty),
            ir::Op::Widen(a) => at
                .op(if is_float { "arith.extf" } else { "arith.extsi" }, &[self.values[a]])
                .value(ty),
            ir::Op::Lookup { access, axis, position } => {
                self.lookup(at, access, *axis, self.values[position])
            }
            ir::Op::Index(index) => {
                at.op("arith.index_cast", &[self.least(at, std::slice::from_ref(index))]).value(ty)
            }
            ir::Op::Unary(function, a) => at.op(&unary_op(*function), &[self.values[a]]).value(ty),
            ir::Op::Choose(test, all) => {
                let ([a, b, then, otherwise], kind) = (
                    all.map(|value| self.values[&value]),
                    usize::from(!all[0].ty.element.is_float()),
                );
                let holds = at.compare(
                    ["arith.cmpf", "arith.cmpi"][kind],
                    PREDICATES[*test as usize][kind],
                    a,
                    b,
                );
                at.op("arith.select", &[holds, then, otherwise]).value(ty)
            }
            ir::Op::Convert(a) => {
                let kinds = [["arith.trunci", "arith.sitofp"], ["arith.fptosi", "arith.truncf"]];
                at.op(
                    kinds[usize::from(a.ty.element.is_float())][usize::from(is_float)],
                    &[self.values[a]],
                )
                .value(ty)
            }
            ir::Op::Assemble(lanes) => {
                let lanes: Vec<Value> = lanes.iter().map(|lane| self.values[lane]).collect();
                at.op("vector.from_elements", &lanes).value(ty)
            }
            ir::Op::Exchange(a, mask) => self.exchange(at, *a, *mask),
            ir::Op::Broadcast(a) => at.op("vector.broadcast", &[self.values[a]]).value(ty),
            ir::Op::Reduce(kind, a) => {
                let op = at
                    .op("vector.reduction", &[self.values[a]])
                    .with("kind", reduction_kind(*kind, is_float));
                if is_float {
                    op.with("fastmath", attribute::parse("#arith.fastmath<reassoc>")).value(ty)
                } else {
                    op.value(ty)
                }
            }
            ir::Op::Shuffle(a, b, picks) if result.is_vector() => at
                .op("vector.shuffle", &[self.values[a], self.values[b]])
                .with("mask", attribute::integers(picks))
                .value(ty),
            ir::Op::Shuffle(a, b, picks) => {
                let (source, lane) =
                    if picks[0] < a.ty.lanes { (a, picks[0]) } else { (b, picks[0] - a.ty.lanes) };
                at.op("vector.extract", &[self.values[source]])
                    .with("static_position", attribute::integers(&[lane]))
                    .value(ty)
            }
            ir::Op::Select { active, first, rest } => {
                let less = PREDICATES[Comparison::Less as usize][1];
                let is_active = match result.lanes {
                    1 => at.compare("arith.cmpi", less, at.index(0), self.least(at, active)),
                    lanes => self.mask(at, active, lanes),
                };
                at.op("arith.select", &[is_active, self.values[first], self.values[rest]]).value(ty)
            }
        }
    }
}
