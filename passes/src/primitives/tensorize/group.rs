//! Makes a loop that sums products take several terms in each step, as an instruction does.

use super::Words;
use super::factor::Factor;
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Access, Affine, Binary, Block, Branch, Dot, Kernel, Loop, Marks, Op, Reduction};
use crate::ir::{Scalar, Stmt, Value, Var};
use crate::machine::Isa;
use crate::machine::instruction::{Fit, Instruction};
use crate::primitives::cleanup::written_buffers;
use crate::primitives::{check_plain, peel, remove_dead_values, single_lower_bound};

/// A word of bytes that are each 128, or -128.
const HIGH_BITS: f64 = 0x8080_8080_u32 as i32 as f64;

/// What the innermost statements of a nest add to a cell: `scale * factors[0] * factors[1]`.
struct Term {
    target: Access,
    scale: Option<Value>,
    factors: [Factor; 2],
}

/// The loop over `depth` must hold nothing but further loops and tests, around one sum of products.
/// Afterwards it counts words, and a plain loop follows it for the terms that do not fill one.
///
/// It takes the instruction of that `name`, or else the fastest exact one. The loop then reads each
/// operand from a buffer that does not exist, until [`Words::form`] is called.
pub fn group_terms(
    kernel: &mut Kernel,
    depth: Var,
    isa: Isa,
    name: Option<&str>,
) -> Result<(Fit, [Words; 2]), Refusal> {
    check_plain(kernel.get(depth))?;
    let Term { target, scale, mut factors } = term(kernel, depth)?;
    let best =
        |factors: &[Factor; 2]| Instruction::best(isa, [0, 1].map(|side| factors[side].cell), name);
    let cells = [0, 1].map(|side| factors[side].cell);
    let fit = best(&factors).or_else(|| {
        factors.reverse();
        best(&factors)
    });
    let fit = fit.ok_or_else(|| {
        let (what, [a, b]) = (name.unwrap_or("no instruction"), cells.map(|cell| cell.name()));
        let verb = if name.is_some() { "does not multiply" } else { "multiplies" };
        Refusal::Unsupported(format!("{what} {verb} {a} by {b} exactly on {isa}"))
    })?;
    let (dot, start) = (fit.dot(), single_lower_bound(kernel.get(depth))?);
    let axes = [0, 1].map(|side| axis_of_words(kernel, depth, &factors[side], dot.terms()));
    let (axes, mut trial) = ([axes[0].clone()?, axes[1].clone()?], kernel.clone());
    if Facts::around(kernel, depth).max_trips(kernel.get(depth)).is_some_and(|it| it < dot.terms())
    {
        return Err(Refusal::unsupported("the loop has too few terms to fill a word"));
    }
    for rest in peel(&mut trial, depth, dot.terms())? {
        trial.get_mut(rest).marks =
            Marks { unroll: None, vectorize: false, ..kernel.get(depth).marks };
    }

    let mut places = Vec::new();
    let mut side = 0..;
    let words = factors.map(|factor| {
        let side = side.next().expect("it does not end");
        let (axis, mut index) = (axes[side], factor.access.index.clone());
        index[axis] = index[axis].with(depth, &start).floor_div(dot.terms()) + depth;
        let words =
            Words::declare(&mut trial, factor, axis, dot.0[side], fit.is_flipped && side == 0);
        places.push(Access::new(words.buffer, index));
        words
    });
    let whole = trial.get(depth).clone();
    let upper = whole.spans().iter().map(|span| span.floor_div(dot.terms())).collect();
    let tile = with_innermost(&whole.body, |out| {
        let [a, b] = [0, 1].map(|it| trial.define(out, Scalar::I32, Op::Load(places[it].clone())));
        let sum = trial.define(out, dot.result(), Op::Dot(dot, a, b));
        add_scaled(&trial, &target, scale, sum, out);
    });
    let mut grouped = vec![Stmt::For(Loop::new(depth, upper, whole.marks, tile))];
    if fit.is_flipped {
        correct(&mut trial, &mut grouped, dot, &places[1], (&target, scale))?;
    }
    trial.replace(depth, grouped);
    remove_dead_values(&mut trial);
    *kernel = trial;
    Ok((fit, words))
}

/// The loops in `block` from the outside in, and the statements that the last of them holds.
fn descend(mut block: &Block) -> (Vec<&Stmt>, &Block) {
    let mut around = Vec::new();
    loop {
        block = match &block[..] {
            [Stmt::For(inner)] => {
                around.push(&block[0]);
                &inner.body
            }
            [Stmt::If(branch)] if branch.otherwise.is_empty() => {
                around.push(&block[0]);
                &branch.then
            }
            _ => return (around, block),
        }
    }
}

/// The same loops and tests, around what `write` gives.
fn with_innermost(block: &Block, write: impl FnOnce(&mut Block)) -> Block {
    let mut body = Block::new();
    write(&mut body);
    descend(block).0.into_iter().rev().fold(body, |body, outer| {
        let mut outer = outer.clone();
        *outer.blocks_mut()[0] = body;
        vec![outer]
    })
}

fn add_scaled(kernel: &Kernel, target: &Access, scale: Option<Value>, sum: Value, out: &mut Block) {
    let scaled = scale.map_or(sum, |scale| kernel.define(out, sum.ty, Op::FusableMul(scale, sum)));
    out.push(Stmt::Update(target.clone(), Reduction::Add, scaled));
}

fn term(kernel: &Kernel, depth: Var) -> Result<Term, Refusal> {
    let (around, body) = descend(&kernel.get(depth).body);
    let misfit = || {
        Refusal::unsupported(
            "the loop is not a plain sum of products of two narrow numbers, with no condition, \
             copy or vector in it",
        )
    };
    let Some((Stmt::Update(target, Reduction::Add, value), lets)) = body.split_last() else {
        return Err(misfit());
    };
    let is_moved = |stmt: &&Stmt| (*stmt).clone().exprs_mut().iter().any(|it| it.uses(depth));
    if target.uses(depth) || around.iter().any(is_moved) {
        return Err(Refusal::unsupported("its terms do not all go to the same cells"));
    }
    around.iter().filter_map(|stmt| stmt.as_loop()).try_for_each(check_plain)?;
    let product = |wanted: Value| {
        lets.iter().find_map(|stmt| match stmt {
            Stmt::Let(value, Op::FusableMul(a, b)) if *value == wanted => Some([*a, *b]),
            _ => None,
        })
    };
    let [first, second] = product(*value).ok_or_else(misfit)?;
    let is_scale = !lets.iter().any(|stmt| stmt.defined().contains(&first));
    let (scale, values) = match product(second) {
        Some(values) if is_scale => (Some(first), values),
        _ => (None, [first, second]),
    };
    let [Some(a), Some(b)] = values.map(|value| Factor::of(kernel, lets, value)) else {
        return Err(misfit());
    };
    if Dot([a.cell; 2]).result() != value.ty.element || value.ty.is_vector() {
        return Err(misfit());
    }
    // The first is the one that may be flipped, which costs a sum for each vector of the other.
    let mut vectors =
        around.iter().filter_map(|stmt| stmt.as_loop()).filter(|it| it.marks.vectorize);
    let factors = if vectors.any(|each| a.access.uses(each.var)) { [b, a] } else { [a, b] };

    let place = kernel.place(depth);
    let outermost = place.steps.first().map_or(place.position, |(position, _)| *position);
    let written = written_buffers(&kernel.body[outermost..=outermost]);
    let read = factors.iter().flat_map(Factor::reads).map(|access| access.buffer);
    match Vec::from_iter(read).into_iter().find(|buffer| written.contains(buffer)) {
        Some(buffer) => {
            let name = &kernel.buffer(buffer).name;
            Err(Refusal::Unsupported(format!("{name} is computed in the same loops")))
        }
        None => Ok(Term { target: target.clone(), scale, factors }),
    }
}

/// The axis along which the loop goes through the factor's buffer, starting at a whole word.
fn axis_of_words(
    kernel: &Kernel,
    depth: Var,
    factor: &Factor,
    terms: i64,
) -> Result<usize, Refusal> {
    let (access, start) = (&factor.access, &kernel.get(depth).lower[0]);
    let name = &kernel.buffer(access.buffer).name;
    let axis = access.axis_stepped_by(depth).ok_or_else(|| {
        Refusal::Unsupported(format!("the loop does not step through {name} one element at a time"))
    })?;
    access.index[axis].with(depth, start).is_multiple_of(terms).then_some(axis).ok_or_else(|| {
        Refusal::Unsupported(format!("the loop does not start at a multiple of {terms} in {name}"))
    })
}

/// With its first factor flipped, each sum has gained that of 128 or -128 times the second. `nest` is
/// the loop over words, which gets those sums too, and then takes them off.
fn correct(
    kernel: &mut Kernel,
    nest: &mut Block,
    dot: Dot,
    second: &Access,
    (target, scale): (&Access, Option<Value>),
) -> Result<(), Refusal> {
    let depth = nest[0].as_loop().expect("it is a loop").clone();
    let (around, mut facts) = (descend(&depth.body).0, Facts::around(kernel, depth.var));
    let (mut own, mut shape, mut index) = (Vec::new(), Vec::new(), Vec::new());
    let ragged =
        || Refusal::unsupported("these signs need a flipped factor, and so a rectangular tile");
    for stmt in &around {
        let each = stmt.as_loop().ok_or_else(ragged)?;
        let mut others = around.iter().filter_map(|other| other.as_loop());
        if others.any(|other| each.bounds_use(other.var)) {
            return Err(ragged());
        }
        if second.uses(each.var) {
            shape.push(facts.max_trips(each).ok_or_else(ragged)?);
            index.push(Affine::from(each.var) - single_lower_bound(each)?);
            own.push(Loop { body: Block::new(), ..each.clone() });
        }
        facts = facts.inside(each);
    }
    // The second factor may be read only where the tile has a cell.
    let others = around.iter().filter_map(|stmt| stmt.as_loop()).filter(|it| !second.uses(it.var));
    let has_cells = Vec::from_iter(others.flat_map(Loop::spans).map(|span| span - 1));
    let name = format!("{}_excess", kernel.buffer(target.buffer).name);
    let excess = Access::new(kernel.add_local(&name, Scalar::I32, &shape), index);
    let kernel = &*kernel;
    let for_each_vector = |write: &dyn Fn(&mut Block)| {
        let mut body = Block::new();
        write(&mut body);
        let wrap = |body, each: &Loop| vec![Stmt::For(Loop { body, ..each.clone() })];
        kernel.duplicate(&own.iter().rev().fold(body, wrap)).0
    };
    let constant =
        |out: &mut Block, value: f64| kernel.define(out, Scalar::I32, Op::Constant(value.into()));
    let clear = for_each_vector(&|out| {
        let zero = constant(out, 0.0);
        out.push(Stmt::Store(excess.clone(), zero));
    });
    let sum = for_each_vector(&|out| {
        let (high, word) =
            (constant(out, HIGH_BITS), kernel.define(out, Scalar::I32, Op::Load(second.clone())));
        let sum = kernel.define(out, Scalar::I32, Op::Dot(dot, high, word));
        out.push(Stmt::Update(excess.clone(), Reduction::Add, sum));
    });
    let take_off = with_innermost(&depth.body, |out| {
        let (zero, sum) =
            (constant(out, 0.0), kernel.define(out, Scalar::I32, Op::Load(excess.clone())));
        let negated = kernel.define(out, Scalar::I32, Op::Binary(Binary::Sub, zero, sum));
        add_scaled(kernel, target, scale, negated, out);
    });
    let both = Stmt::For(Loop { body: [depth.body.clone(), sum].concat(), ..depth });
    let all = [clear, vec![both], kernel.duplicate(&take_off).0].concat();
    *nest = Branch::guarded(has_cells, all);
    Ok(())
}
