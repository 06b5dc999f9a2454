//! Runs consecutive iterations of a loop in the lanes of vectors. The loop need not be innermost.

use std::collections::{HashMap, HashSet};

use super::{check_order, check_plain, peel, single_lower_bound};
use crate::Refusal;
use crate::analysis::Reordering;
use crate::ir::{Access, Affine, Block, Branch, Carried, Kernel, Lanes, Loop, Marks, Op};
use crate::ir::{Reduction, Stmt, Value, Var, substitute};

/// What becomes of iterations that do not fill a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    /// Every iteration is masked. [`super::simplify`] drops the masks that are always full.
    Mask,
    /// A masked copy of the loop follows it, or a scalar one if it loads lane by lane.
    Peel,
}

/// Afterwards the loop over `var` counts vectors. Returns the loops that were peeled off it.
pub fn vectorize(
    kernel: &mut Kernel,
    var: Var,
    width: i64,
    tail: Tail,
) -> Result<Vec<Var>, Refusal> {
    check_plain(kernel.get(var))?;
    if width < 2 {
        return Err(Refusal::Invalid(format!("a vector cannot have {width} lanes")));
    }
    let is_whole = kernel.get(var).constant_trips().is_some_and(|trips| trips % width == 0);
    let mut vectorized = vector_loop(kernel, var, width, is_whole || tail == Tail::Peel)?;
    check_order(kernel, var, Reordering::Lockstep(Some(width)))?;
    let mut rests = Vec::new();
    if tail == Tail::Peel {
        rests = peel(kernel, var, width)?;
        vectorized = vector_loop(kernel, var, width, true)?;
    }
    *kernel.get_mut(var) = vectorized;
    for rest in &rests {
        let last = vector_loop(kernel, *rest, width, false).unwrap_or(kernel.get(*rest).clone());
        let marks = Marks { unroll: None, vectorize: false, ..last.marks };
        *kernel.get_mut(*rest) = Loop { marks, ..last };
    }
    Ok(rests)
}

fn vector_loop(kernel: &Kernel, var: Var, width: i64, is_full: bool) -> Result<Loop, Refusal> {
    let target = kernel.get(var);
    let first = single_lower_bound(target)? + var * width;
    let active = target.upper.iter().map(|upper| upper - var).collect();
    let mut widener = Widener {
        kernel,
        var,
        width,
        active,
        is_full,
        vectors: HashMap::new(),
        products: HashMap::new(),
        dots: HashSet::new(),
    };
    let mut body = widener.block(&target.body)?;
    substitute(&mut body, &|other| (other == var).then(|| first.clone()));
    let upper = target.spans().iter().map(|span| span.ceil_div(width)).collect();
    Ok(Loop::new(var, upper, Marks { vectorize: false, ..target.marks }, body))
}

struct Widener<'a> {
    kernel: &'a Kernel,
    var: Var,
    width: i64,
    active: Vec<Affine>,
    /// Whether every lane is always active.
    is_full: bool,
    /// The values that differ between lanes, each with its vector. The others stay scalars.
    vectors: HashMap<Value, Value>,
    /// The factors of each product that is a term of a sum.
    products: HashMap<Value, [Value; 2]>,
    /// Those among them that are of two words.
    dots: HashSet<Value>,
}

impl Widener<'_> {
    fn block(&mut self, block: &Block) -> Result<Block, Refusal> {
        let mut out = Block::new();
        block.iter().try_for_each(|stmt| self.stmt(stmt, &mut out))?;
        Ok(out)
    }

    fn varies(&self, value: &Value) -> bool {
        self.vectors.contains_key(value)
    }

    fn vector(&self, value: Value, out: &mut Block) -> Value {
        let broadcast =
            || self.kernel.define(out, value.ty.with_lanes(self.width), Op::Broadcast(value));
        self.vectors.get(&value).copied().unwrap_or_else(broadcast)
    }

    fn declare(&mut self, scalar: Value) -> Value {
        let vector = self.kernel.fresh_value(scalar.ty.with_lanes(self.width));
        self.vectors.insert(scalar, vector);
        vector
    }

    fn access(&self, access: &Access) -> Result<Access, Refusal> {
        let axis = access.axis_stepped_by(self.var).ok_or_else(|| {
            let name = &self.kernel.buffer(access.buffer).name;
            Refusal::Unsupported(format!(
                "the loop does not step through {name} one element at a time"
            ))
        })?;
        let lanes = Some(Lanes { axis, width: self.width, active: self.active.clone() });
        Ok(Access { lanes, ..access.clone() })
    }

    fn stmt(&mut self, stmt: &Stmt, out: &mut Block) -> Result<(), Refusal> {
        if stmt.defined().iter().chain(&stmt.operands()).any(|value| value.ty.is_vector()) {
            return Err(Refusal::unsupported("the loop is vector code already"));
        }
        let widened = match stmt {
            Stmt::For(inner) if !inner.bounds_use(self.var) => self.repeat(inner, out)?,
            Stmt::If(branch) if !branch.conditions.iter().any(|expr| expr.uses(self.var)) => {
                let (then, otherwise) = (self.block(&branch.then)?, self.block(&branch.otherwise)?);
                Stmt::If(Branch { conditions: branch.conditions.clone(), then, otherwise })
            }
            Stmt::For(_) | Stmt::If(_) => {
                return Err(Refusal::unsupported(
                    "control flow inside the loop depends on its index",
                ));
            }
            Stmt::Call(_) | Stmt::Intrinsic(_) => {
                return Err(Refusal::unsupported("the loop holds a call"));
            }
            Stmt::Let(_, Op::Lookup { position, .. }) if self.varies(position) => {
                return Err(Refusal::unsupported("each lane would look up a place of its own"));
            }
            Stmt::Let(value, Op::Lookup { access, axis, position }) if access.uses(self.var) => {
                let access = self.access(access)?;
                Stmt::Let(
                    self.declare(*value),
                    Op::Lookup { access, axis: *axis, position: *position },
                )
            }
            Stmt::Let(value, Op::Index(index)) if index.uses(self.var) => {
                self.lane_by_lane(*value, stmt, out)
            }
            Stmt::Let(value, Op::Load(access))
                if self.is_full && access.uses(self.var) && self.access(access).is_err() =>
            {
                self.lane_by_lane(*value, stmt, out)
            }
            Stmt::Let(value, Op::Load(access)) if access.uses(self.var) => {
                Stmt::Let(self.declare(*value), Op::Load(self.access(access)?))
            }
            Stmt::Let(value, Op::Select { active, first, rest })
                if stmt.uses(self.var) || self.varies(first) || self.varies(rest) =>
            {
                let [first, rest] = [first, rest].map(|value| self.vector(*value, out));
                let select = |first, count| self.select(count, first, rest, out);
                let selected = active.iter().try_fold(first, select)?;
                self.vectors.insert(*value, selected);
                return Ok(());
            }
            Stmt::Let(value, op) if stmt.operands().iter().any(|operand| self.varies(operand)) => {
                if let Op::FusableMul(a, b) | Op::Dot(_, a, b) = op {
                    self.products.insert(*value, [*a, *b]);
                }
                self.dots.extend(matches!(op, Op::Dot(..)).then_some(*value));
                let mut widened = Stmt::Let(self.declare(*value), op.clone());
                for operand in widened.operands_mut() {
                    *operand = self.vector(*operand, out);
                }
                widened
            }
            Stmt::Let(..) | Stmt::Prefetch(..) => stmt.clone(),
            Stmt::Store(access, value) => {
                Stmt::Store(self.access(access)?, self.vector(*value, out))
            }
            Stmt::Update(access, kind, value) if access.uses(self.var) => {
                Stmt::Update(self.access(access)?, *kind, self.vector(*value, out))
            }
            Stmt::Update(access, kind, value) => {
                Stmt::Update(access.clone(), *kind, self.fold_lanes(*kind, *value, out))
            }
        };
        out.push(widened);
        Ok(())
    }

    /// `first` in the lanes whose iteration has a positive `count`, and `rest` in the others.
    fn select(
        &self,
        count: &Affine,
        first: Value,
        rest: Value,
        out: &mut Block,
    ) -> Result<Value, Refusal> {
        let (lanes, first, rest) = match count.coefficient(self.var) {
            None => return Err(Refusal::unsupported("a selection does not take a run of lanes")),
            Some(0) => (count.clone() * self.width, first, rest),
            Some(slope @ ..0) => (count.ceil_div(-slope), first, rest),
            Some(slope) => ((-(count - 1)).ceil_div(slope), rest, first),
        };
        Ok(self.kernel.define(out, first.ty, Op::Select { active: vec![lanes], first, rest }))
    }

    /// `stmt` defines `value` from indices alone.
    fn lane_by_lane(&mut self, value: Value, stmt: &Stmt, out: &mut Block) -> Stmt {
        let lane = |lane: i64| {
            let (mut copy, renames) = self.kernel.duplicate(&vec![stmt.clone()]);
            substitute(&mut copy, &|other| (other == self.var).then(|| other + lane));
            out.extend(copy);
            renames[&value]
        };
        let lanes = (0..self.width).map(lane).collect();
        Stmt::Let(self.declare(value), Op::Assemble(lanes))
    }

    fn repeat(&mut self, inner: &Loop, out: &mut Block) -> Result<Stmt, Refusal> {
        let initial: Vec<Value> =
            inner.carried.iter().map(|c| self.vector(c.initial, out)).collect();
        let current: Vec<Value> = inner.carried.iter().map(|c| self.declare(c.current)).collect();
        let mut body = self.block(&inner.body)?;
        let mut carried = Vec::new();
        for ((old, initial), current) in inner.carried.iter().zip(initial).zip(current) {
            let next = self.vector(old.next, &mut body);
            carried.push(Carried { initial, current, next, result: self.declare(old.result) });
        }
        let (lower, upper) = (inner.lower.clone(), inner.upper.clone());
        Ok(Stmt::For(Loop { var: inner.var, lower, upper, marks: inner.marks, carried, body }))
    }

    /// Reduces the active lanes of `value` to a scalar.
    fn fold_lanes(&self, kind: Reduction, value: Value, out: &mut Block) -> Value {
        // A factor that all lanes share stays outside the sum, where `promote` can lift it further.
        if let (Reduction::Add, Some(&[factor, rest])) = (kind, self.products.get(&value))
            && !self.varies(&factor)
            && self.products.contains_key(&rest)
            && !self.dots.contains(&value)
        {
            let sum = self.fold_lanes(kind, rest, out);
            return self.kernel.define(out, value.ty, Op::FusableMul(factor, sum));
        }
        let first = self.vector(value, out);
        let rest = self.kernel.define(out, first.ty, Op::Constant(kind.identity(value.ty.element)));
        let kept = self.kernel.define(
            out,
            first.ty,
            Op::Select { active: self.active.clone(), first, rest },
        );
        self.kernel.define(out, value.ty, Op::Reduce(kind, kept))
    }
}
