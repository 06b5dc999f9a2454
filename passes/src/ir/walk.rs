//! Traversal of statements, and finding a loop in a kernel.

use std::collections::HashMap;

use super::{Access, Affine, Binary, Block, IntrinsicKind, Kernel, Loop, Op, Stmt, Value, Var};

impl Stmt {
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Stmt::For(inner) => vec![&inner.body],
            Stmt::If(branch) => vec![&branch.then, &branch.otherwise],
            Stmt::Intrinsic(it) if !it.meaning.is_empty() => vec![&it.meaning],
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Stmt::For(inner) => vec![&mut inner.body],
            Stmt::If(branch) => vec![&mut branch.then, &mut branch.otherwise],
            Stmt::Intrinsic(it) if !it.meaning.is_empty() => vec![&mut it.meaning],
            _ => Vec::new(),
        }
    }

    pub fn as_loop(&self) -> Option<&Loop> {
        match self {
            Stmt::For(inner) => Some(inner),
            _ => None,
        }
    }

    pub fn as_intrinsic(&self) -> Option<&IntrinsicKind> {
        match self {
            Stmt::Intrinsic(intrinsic) => Some(&intrinsic.kind),
            _ => None,
        }
    }

    pub fn is_product(&self) -> bool {
        matches!(self, Stmt::Let(_, Op::Binary(Binary::Mul, ..) | Op::FusableMul(..) | Op::Dot(..)))
    }

    /// The access of a load, store or update.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Stmt::Let(_, Op::Load(access)) => Some(access),
            _ => self.written(),
        }
    }

    /// The access of a store or update.
    pub fn written(&self) -> Option<&Access> {
        match self {
            Stmt::Store(access, _) | Stmt::Update(access, ..) => Some(access),
            _ => None,
        }
    }

    /// Every access of this statement, those of prefetches and calls included.
    pub fn accesses_mut(&mut self) -> Vec<&mut Access> {
        match self {
            Stmt::Let(_, Op::Load(access) | Op::Lookup { access, .. })
            | Stmt::Store(access, _)
            | Stmt::Update(access, ..)
            | Stmt::Prefetch(access, _) => vec![access],
            Stmt::Call(call) => {
                vec![&mut call.left.corner, &mut call.right.corner, &mut call.output.corner]
            }
            Stmt::Intrinsic(intrinsic) => intrinsic.kind.accesses_mut(),
            _ => Vec::new(),
        }
    }

    /// The index expressions of this statement, without those of nested ones.
    pub fn exprs_mut(&mut self) -> Vec<&mut Affine> {
        match self {
            Stmt::For(inner) => inner.lower.iter_mut().chain(&mut inner.upper).collect(),
            Stmt::If(branch) => branch.conditions.iter_mut().collect(),
            Stmt::Let(_, Op::Select { active, .. }) => active.iter_mut().collect(),
            Stmt::Let(_, Op::Index(index)) => vec![index],
            Stmt::Intrinsic(intrinsic) => intrinsic.kind.exprs_mut(),
            Stmt::Call(call) => [&mut call.left, &mut call.right, &mut call.output]
                .into_iter()
                .flat_map(|window| {
                    let sizes = window.sizes.iter_mut().flatten();
                    window.corner.index.iter_mut().chain(sizes)
                })
                .collect(),
            _ => (self.accesses_mut().into_iter())
                .flat_map(|access| {
                    let mask = access.lanes.iter_mut().flat_map(|lanes| &mut lanes.active);
                    access.index.iter_mut().chain(mask)
                })
                .collect(),
        }
    }

    /// Whether an index expression of this statement or a nested one has `var` in it.
    pub fn uses(&self, var: Var) -> bool {
        let mut used = false;
        visit_mut(&mut [self.clone()], &mut |stmt| {
            used |= stmt.exprs_mut().iter().any(|expr| expr.uses(var));
        });
        used
    }

    /// The values that this statement reads, without those of nested ones.
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Stmt::For(inner) => inner.carried.iter().flat_map(|c| [c.initial, c.next]).collect(),
            Stmt::If(_) | Stmt::Intrinsic(_) | Stmt::Prefetch(..) => Vec::new(),
            Stmt::Let(_, Op::Load(_)) => Vec::new(),
            Stmt::Store(_, value) | Stmt::Update(_, _, value) => vec![*value],
            other => other.clone().operands_mut().into_iter().map(|value| *value).collect(),
        }
    }

    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Stmt::For(inner) => {
                inner.carried.iter_mut().flat_map(|c| [&mut c.initial, &mut c.next]).collect()
            }
            Stmt::Store(_, value) | Stmt::Update(_, _, value) => vec![value],
            Stmt::Call(call) => vec![&mut call.scale],
            Stmt::If(_) | Stmt::Intrinsic(_) | Stmt::Prefetch(..) => Vec::new(),
            Stmt::Let(_, op) => match op {
                Op::Constant(_) | Op::Load(_) | Op::Index(_) => Vec::new(),
                Op::Widen(a) | Op::Convert(a) | Op::Broadcast(a) | Op::Exchange(a, _) => vec![a],
                Op::Unary(_, a) | Op::Reduce(_, a) | Op::Lookup { position: a, .. } => vec![a],
                Op::Bitcast(a) => vec![a],
                Op::Dot(_, a, b) => vec![a, b],
                Op::Choose(_, values) => values.iter_mut().collect(),
                Op::Assemble(values) => values.iter_mut().collect(),
                Op::Binary(_, a, b) | Op::FusableMul(a, b) | Op::Shuffle(a, b, _) => vec![a, b],
                Op::Select { first, rest, .. } => vec![first, rest],
            },
        }
    }

    /// The values that this statement defines, without those of nested ones.
    pub fn defined(&self) -> Vec<Value> {
        match self {
            Stmt::For(inner) => inner.carried.iter().flat_map(|c| [c.current, c.result]).collect(),
            Stmt::Let(value, _) => vec![*value],
            _ => Vec::new(),
        }
    }

    pub fn defined_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Stmt::For(inner) => {
                inner.carried.iter_mut().flat_map(|c| [&mut c.current, &mut c.result]).collect()
            }
            Stmt::Let(value, _) => vec![value],
            _ => Vec::new(),
        }
    }
}

/// Calls `action` on every statement, each before those nested in it.
pub fn visit<'a>(block: &'a [Stmt], action: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        action(stmt);
        stmt.blocks().into_iter().for_each(|nested| visit(nested, action));
    }
}

pub fn visit_mut(block: &mut [Stmt], action: &mut impl FnMut(&mut Stmt)) {
    for stmt in block {
        action(stmt);
        stmt.blocks_mut().into_iter().for_each(|nested| visit_mut(nested, action));
    }
}

/// How many statements at any depth pass `test`.
pub fn count(block: &[Stmt], test: impl Fn(&Stmt) -> bool) -> usize {
    let mut total = 0;
    visit(block, &mut |stmt| total += usize::from(test(stmt)));
    total
}

/// Every loop, each before those nested in it.
pub fn loops(block: &[Stmt]) -> Vec<&Loop> {
    let mut found = Vec::new();
    visit(block, &mut |stmt| found.extend(stmt.as_loop()));
    found
}

/// Replaces variables in every index expression.
pub fn substitute(block: &mut [Stmt], replacement: &impl Fn(Var) -> Option<Affine>) {
    visit_mut(block, &mut |stmt| {
        for expr in stmt.exprs_mut() {
            *expr = expr.substitute(replacement);
        }
    });
}

/// Replaces the uses of values.
pub fn rename_values(block: &mut [Stmt], renames: &HashMap<Value, Value>) {
    visit_mut(block, &mut |stmt| {
        for operand in stmt.operands_mut() {
            *operand = renames.get(operand).copied().unwrap_or(*operand);
        }
    });
}

/// Where a statement stands. A change to the blocks around it makes this stale.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// From the outside in: an enclosing statement's position, and which of its blocks.
    pub steps: Vec<(usize, usize)>,
    pub position: usize,
}

impl Place {
    /// The place of the enclosing statement.
    pub fn parent(&self) -> Option<Place> {
        let ((position, _), steps) = self.steps.split_last()?;
        Some(Place { steps: steps.to_vec(), position: *position })
    }
}

fn search(block: &[Stmt], var: Var, steps: &mut Vec<(usize, usize)>) -> Option<usize> {
    for (position, stmt) in block.iter().enumerate() {
        if stmt.as_loop().is_some_and(|inner| inner.var == var) {
            return Some(position);
        }
        for (which, nested) in stmt.blocks().into_iter().enumerate() {
            steps.push((position, which));
            if let Some(found) = search(nested, var, steps) {
                return Some(found);
            }
            steps.pop();
        }
    }
    None
}

/// The methods that take a loop's variable panic if the kernel has no such loop.
impl Kernel {
    pub fn find(&self, var: Var) -> Option<Place> {
        let mut steps = Vec::new();
        let position = search(&self.body, var, &mut steps)?;
        Some(Place { steps, position })
    }

    pub fn place(&self, var: Var) -> Place {
        self.find(var).expect("the loop is in this kernel")
    }

    /// The statements around `place`, from the outside in, each with the block that leads on.
    pub fn ancestors(&self, place: &Place) -> Vec<(&Stmt, usize)> {
        let mut block = &self.body;
        let descend = |&(position, which): &(usize, usize)| {
            let stmt = &block[position];
            block = stmt.blocks()[which];
            (stmt, which)
        };
        place.steps.iter().map(descend).collect()
    }

    /// The loops around `place`, from the outside in.
    pub fn enclosing_loops(&self, place: &Place) -> Vec<&Loop> {
        self.ancestors(place).into_iter().filter_map(|(stmt, _)| stmt.as_loop()).collect()
    }

    /// The block that holds the statement at `place`.
    pub fn block(&self, place: &Place) -> &Block {
        self.ancestors(place).last().map_or(&self.body, |(stmt, which)| stmt.blocks()[*which])
    }

    pub fn block_mut(&mut self, place: &Place) -> &mut Block {
        place.steps.iter().fold(&mut self.body, |block, &(position, which)| {
            block[position].blocks_mut().swap_remove(which)
        })
    }

    pub fn get(&self, var: Var) -> &Loop {
        let place = self.place(var);
        self.block(&place)[place.position].as_loop().expect("places of loops hold loops")
    }

    pub fn get_mut(&mut self, var: Var) -> &mut Loop {
        let place = self.place(var);
        match &mut self.block_mut(&place)[place.position] {
            Stmt::For(found) => found,
            _ => unreachable!("places of loops hold loops"),
        }
    }

    /// Puts `replacement` where the loop stood.
    pub fn replace(&mut self, var: Var, replacement: Block) {
        let place = self.place(var);
        self.block_mut(&place).splice(place.position..=place.position, replacement);
    }

    /// The variables of the loops that pass `test`, each before those nested in it.
    pub fn loops_where(&self, test: impl Fn(&Loop) -> bool) -> Vec<Var> {
        loops(&self.body).into_iter().filter(|each| test(each)).map(|each| each.var).collect()
    }
}
