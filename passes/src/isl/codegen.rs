//! Has ISL generate the loops that scan a domain in a schedule's order.

use std::collections::HashMap;

use isl_rs::{ASTExpr, ASTExprOpType as Kind, ASTExprType, ASTNode, ASTNodeType, LibISLError};
use isl_rs::{Set, UnionMap};

use super::{Clause, MAX_OPERATIONS, Numbering, ffi, query, with_context};
use crate::Refusal;
use crate::ir::{Affine, Kernel, Var};

/// A perfect nest of loops, and the order in which to run its iterations.
pub struct Band<'a> {
    pub vars: &'a [Var],
    /// The bounds of the loops, as expressions that are at least zero.
    pub domain: &'a [Affine],
    /// Iterations run in the lexicographic order of these.
    pub time: &'a [Affine],
    /// What holds around the nest.
    pub known: &'a [Clause],
}

/// ISL's AST, with each bound and condition quasi-affine.
#[derive(Clone, Debug)]
pub enum Generated {
    /// A loop over the schedule's dimension number `level`.
    For {
        level: usize,
        var: Var,
        lower: Vec<Affine>,
        upper: Vec<Affine>,
        body: Vec<Generated>,
    },
    If {
        conditions: Vec<Affine>,
        then: Vec<Generated>,
        otherwise: Vec<Generated>,
    },
    /// One iteration of the band, at these values of its variables.
    Instance(Vec<Affine>),
}

impl From<LibISLError> for Refusal {
    fn from(_: LibISLError) -> Self {
        too_complex()
    }
}

pub(crate) fn too_complex() -> Refusal {
    Refusal::Limit(format!(
        "the schedule is too complex: it takes ISL more than {MAX_OPERATIONS} operations, \
         or gives loop bounds that are too large or too many"
    ))
}

/// The most AST nodes and cases that one schedule may give.
const MAX_NODES: usize = 4096;

impl Band<'_> {
    fn numbering(&self) -> Numbering {
        let known = self.known.iter().flatten();
        Numbering::of(self.vars, self.domain.iter().chain(self.time).chain(known))
    }

    /// The text of the parameters' set, and of the schedule on its domain.
    fn text(&self, numbering: &Numbering) -> (String, String) {
        let params = Numbering::names(self.vars.len()..numbering.0.len());
        let time: Vec<_> = self.time.iter().map(|time| numbering.expr(time)).collect();
        let domain: Vec<Clause> = self.domain.iter().map(|bound| vec![bound.clone()]).collect();
        let known = format!("[{params}] -> {{ : {} }}", numbering.formula(self.known));
        let schedule = format!(
            "[{params}] -> {{ S[{}] -> [{}] : {} }}",
            Numbering::names(0..self.vars.len()),
            time.join(", "),
            numbering.formula(&domain)
        );
        (known, schedule)
    }

    /// Generates the loops. `kernel` names their variables.
    pub fn generate(&self, kernel: &Kernel) -> Result<Vec<Generated>, Refusal> {
        let numbering = self.numbering();
        let (known, schedule) = self.text(&numbering);
        let named = numbering.0.iter().enumerate();
        let names = named.map(|(number, var)| (format!("v{number}"), (*var).into())).collect();
        with_context(MAX_OPERATIONS, |context| {
            let known = Set::read_from_str(context, &known)?;
            let schedule = UnionMap::read_from_str(context, &schedule)?;
            let ast = ffi::build_ast(known, schedule).ok_or_else(too_complex)?;
            Reader { kernel, names, nodes: 0 }.node(&ast)
        })
    }
}

/// Disjoint cases: each value applies where its conditions are all at least zero.
type Cases<T> = Vec<(Vec<Affine>, T)>;

fn always<T>(value: T) -> Cases<T> {
    vec![(Vec::new(), value)]
}

fn combine<A, B, C>(
    left: &Cases<A>,
    right: &Cases<B>,
    join: impl Fn(&A, &B) -> Result<Cases<C>, Refusal>,
) -> Result<Cases<C>, Refusal> {
    let mut cases = Vec::new();
    for ((when_a, a), (when_b, b)) in left.iter().flat_map(|a| right.iter().map(move |b| (a, b))) {
        for (when, value) in join(a, b)? {
            cases.push(([when_a.as_slice(), when_b, &when].concat(), value));
        }
        if cases.len() > MAX_NODES {
            return Err(too_complex());
        }
    }
    Ok(cases)
}

/// The cases in which all of `conditions` hold (`true`), and in which one fails first.
fn decide(conditions: Vec<Affine>) -> Cases<bool> {
    let fails = |at: usize| ([&conditions[..at], &[-(&conditions[at] + 1)]].concat(), false);
    let mut cases: Cases<bool> = (0..conditions.len()).map(fails).collect();
    cases.insert(0, (conditions, true));
    cases
}

fn guarded(conditions: Vec<Affine>, then: Vec<Generated>) -> Vec<Generated> {
    if conditions.is_empty() {
        return then;
    }
    vec![Generated::If { conditions, then, otherwise: Vec::new() }]
}

fn arguments(expr: &ASTExpr) -> Result<Vec<ASTExpr>, LibISLError> {
    (0..expr.get_op_n_arg()?).map(|at| expr.get_op_arg(at)).collect()
}

fn is_op(expr: &ASTExpr, kind: Kind) -> Result<bool, LibISLError> {
    Ok(expr.get_type()? == ASTExprType::Op && expr.get_op_type()? == kind)
}

fn unexpected() -> Refusal {
    Refusal::unsupported("ISL generated an expression that is not quasi-affine")
}

struct Reader<'a> {
    kernel: &'a Kernel,
    names: HashMap<String, Affine>,
    nodes: usize,
}

impl Reader<'_> {
    fn node(&mut self, node: &ASTNode) -> Result<Vec<Generated>, Refusal> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err(too_complex());
        }
        let mut out = Vec::new();
        match ffi::node_type(node) {
            ASTNodeType::For => out = self.for_node(node)?,
            ASTNodeType::If => out = self.if_node(node)?,
            ASTNodeType::Block => {
                let children = node.block_get_children()?;
                for at in 0..children.size()? {
                    out.extend(self.node(&children.get_at(at)?)?);
                }
            }
            ASTNodeType::User => {
                for (when, values) in self.values(&arguments(&node.user_get_expr()?)?[1..])? {
                    out.extend(guarded(when, vec![Generated::Instance(values)]));
                }
            }
            ASTNodeType::Mark | ASTNodeType::Error => return Err(unexpected()),
        }
        Ok(out)
    }

    fn if_node(&mut self, node: &ASTNode) -> Result<Vec<Generated>, Refusal> {
        let (holds, fails): (Cases<bool>, Cases<bool>) =
            self.truth(&node.if_get_cond()?)?.into_iter().partition(|(_, holds)| *holds);
        let has_else = node.if_has_else_node()?;
        if let [(conditions, _)] = holds.as_slice() {
            let then = self.node(&node.if_get_then_node()?)?;
            let otherwise = if has_else { self.node(&node.if_get_else_node()?)? } else { vec![] };
            return Ok(vec![Generated::If { conditions: conditions.clone(), then, otherwise }]);
        }
        let mut out = Vec::new();
        for (when, _) in holds {
            out.extend(guarded(when, self.node(&node.if_get_then_node()?)?));
        }
        for (when, _) in fails.into_iter().filter(|_| has_else) {
            out.extend(guarded(when, self.node(&node.if_get_else_node()?)?));
        }
        Ok(out)
    }

    fn for_node(&mut self, node: &ASTNode) -> Result<Vec<Generated>, Refusal> {
        let name = node.for_get_iterator()?.get_id()?.get_name()?.to_owned();
        let level = name[1..].parse().map_err(|_| unexpected())?;
        let (init, body) = (node.for_get_init()?, node.for_get_body()?);
        let mut out = Vec::new();
        if node.for_is_degenerate()? {
            for (when, value) in self.value(&init)? {
                self.names.insert(name.clone(), value);
                out.extend(guarded(when, self.node(&body)?));
            }
            return Ok(out);
        }
        let step = query::integer(&node.for_get_inc()?.get_val()?)?.ok_or_else(too_complex)?;
        // A loop with a step is counted from its one start.
        let starts = if step == 1 { self.bounds(init, Kind::Max)? } else { self.values(&[init])? };
        let test = node.for_get_cond()?;
        let past_end = i64::from(is_op(&test, Kind::Le)?);
        let ends = self.bounds(test.get_op_arg(1)?, Kind::Min)?;
        let both = |lower: &Vec<Affine>, ends: &Vec<Affine>| {
            let upper: Vec<Affine> = ends.iter().map(|end| end + past_end).collect();
            Ok(always((lower.clone(), upper)))
        };
        for (when, (mut lower, mut upper)) in combine(&starts, &ends, both)? {
            let var = self.kernel.fresh_var();
            let mut value = Affine::from(var);
            if step != 1 {
                let start = std::mem::take(&mut lower[0]);
                upper.iter_mut().for_each(|end| *end = (&*end - &start).ceil_div(step));
                value = start + var * step;
            }
            self.names.insert(name.clone(), value);
            let body = self.node(&body)?;
            out.extend(guarded(when, vec![Generated::For { level, var, lower, upper, body }]));
        }
        Ok(out)
    }

    /// The operands of a `min` or `max`, or else the expression alone.
    fn bounds(&self, expr: ASTExpr, kind: Kind) -> Result<Cases<Vec<Affine>>, Refusal> {
        self.values(&if is_op(&expr, kind)? { arguments(&expr)? } else { vec![expr] })
    }

    fn values(&self, exprs: &[ASTExpr]) -> Result<Cases<Vec<Affine>>, Refusal> {
        exprs.iter().try_fold(always(Vec::new()), |so_far, expr| {
            combine(&so_far, &self.value(expr)?, |list, next| {
                Ok(always(list.iter().chain([next]).cloned().collect()))
            })
        })
    }

    fn value(&self, expr: &ASTExpr) -> Result<Cases<Affine>, Refusal> {
        match expr.get_type()? {
            ASTExprType::Int => {
                let value = query::integer(&expr.get_val()?)?.ok_or_else(too_complex)?;
                return Ok(always(value.into()));
            }
            ASTExprType::Id => {
                let value = self.names.get(expr.get_id()?.get_name()?);
                return Ok(always(value.ok_or_else(unexpected)?.clone()));
            }
            ASTExprType::Op | ASTExprType::Error => {}
        }
        let (kind, operands) = (expr.get_op_type()?, arguments(expr)?);
        if matches!(kind, Kind::Cond | Kind::Select) {
            let chosen = |holds: &bool, (): &()| self.value(&operands[2 - usize::from(*holds)]);
            return combine(&self.truth(&operands[0])?, &always(()), chosen);
        }
        let first = self.value(&operands[0])?;
        if kind == Kind::Minus {
            return Ok(first.into_iter().map(|(when, value)| (when, -value)).collect());
        }
        operands[1..].iter().try_fold(first, |so_far, next| {
            combine(&so_far, &self.value(next)?, |a, b| arithmetic(&kind, a, b))
        })
    }

    fn truth(&self, expr: &ASTExpr) -> Result<Cases<bool>, Refusal> {
        if expr.get_type()? == ASTExprType::Int {
            return Ok(always(query::integer(&expr.get_val()?)? != Some(0)));
        }
        let (kind, operands) = (expr.get_op_type()?, arguments(expr)?);
        if matches!(kind, Kind::And | Kind::AndThen | Kind::Or | Kind::OrElse) {
            let decisive = matches!(kind, Kind::Or | Kind::OrElse);
            return combine(&self.truth(&operands[0])?, &always(()), |first, ()| {
                if *first == decisive { Ok(always(decisive)) } else { self.truth(&operands[1]) }
            });
        }
        combine(&self.value(&operands[0])?, &self.value(&operands[1])?, |a, b| {
            Ok(decide(match kind {
                Kind::Eq => vec![a - b, b - a],
                Kind::Ge => vec![a - b],
                Kind::Gt => vec![a - b - 1],
                Kind::Le => vec![b - a],
                Kind::Lt => vec![b - a - 1],
                _ => return Err(unexpected()),
            }))
        })
    }
}

fn arithmetic(kind: &Kind, a: &Affine, b: &Affine) -> Result<Cases<Affine>, Refusal> {
    let divisor = || b.as_constant().filter(|divisor| *divisor > 0).ok_or_else(unexpected);
    Ok(match kind {
        Kind::Add => always(a + b),
        Kind::Sub => always(a - b),
        Kind::Mul => match (a.as_constant(), b.as_constant()) {
            (Some(factor), _) => always(b.clone() * factor),
            (_, Some(factor)) => always(a.clone() * factor),
            _ => return Err(unexpected()),
        },
        Kind::Div | Kind::FdivQ | Kind::PdivQ => always(a.floor_div(divisor()?)),
        // ISL only compares the second of these with zero, so the sign does not matter.
        Kind::PdivR | Kind::ZdivR => always(a.modulo(divisor()?)),
        Kind::Max => vec![(vec![a - b], a.clone()), (vec![b - a - 1], b.clone())],
        Kind::Min => vec![(vec![b - a], a.clone()), (vec![a - b - 1], b.clone())],
        _ => return Err(unexpected()),
    })
}
