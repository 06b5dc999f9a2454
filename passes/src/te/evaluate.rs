//! Computes a DAG directly. This is its meaning, the reference for compiled code, and how constants
//! are folded. It uses no schedule, pass or code generator. It does share the DAG, its affine
//! indices and [`Scan`] with them, so it cannot show a fault in those.
//!
//! A formula is evaluated for a whole row of points at a time, in `f64` or `i64`, and each operation
//! is then rounded to its type. A reduction is rounded only at its end.

use super::{Cells, Dag, Data, Expr, Scan, Tensor};
use crate::ir::{Affine, Binary, Scalar, Var};

/// The outputs of a valid DAG, from its inputs. Both are in the order of the tensors.
pub fn evaluate(dag: &Dag, inputs: &[&Data]) -> Vec<Data> {
    let (mut inputs, needed, mut known) = (inputs.iter(), dag.needed(), Vec::new());
    for (id, is_needed) in dag.ids().zip(needed) {
        let tensor = &dag[id];
        let cells = match (tensor.compute(), Scan::of(dag, id)) {
            (None, _) => inputs.next().expect("each input is given").cells(),
            _ if !is_needed => Cells::Floats(Vec::new()),
            (_, Some(scan)) => scanned(dag, &known, tensor, scan),
            (Some(compute), None) => tensor_cells(dag, &known, tensor, &compute.body),
        };
        known.push(cells);
    }
    let outputs = dag.tensors.iter().zip(known).filter(|(tensor, _)| tensor.is_output);
    outputs.map(|(tensor, cells)| Data::new(tensor.element, &tensor.shape, cells)).collect()
}

fn filled(element: Scalar, value: f64, count: usize) -> Cells {
    if element.is_float() {
        Cells::Floats(vec![value; count])
    } else {
        Cells::Integers(vec![value as i64; count])
    }
}

/// The offset of a cell, from its index.
fn flat(index: &[Affine], shape: &[i64]) -> Affine {
    index.iter().zip(shape).fold(Affine::default(), |offset, (index, size)| offset * *size + index)
}

fn tensor_cells(dag: &Dag, known: &[Cells], tensor: &Tensor, body: &Expr) -> Cells {
    let mut extents = tensor.extents();
    extents.extend(extents.is_empty().then_some(1));
    let last = tensor.shape.len().checked_sub(1).filter(|last| extents[*last] >= 32);
    let along = last.or((0..extents.len()).max_by_key(|axis| extents[*axis])).unwrap_or(0);
    let mut body = body.clone();
    body.rewrite(&mut |part| {
        if let Expr::Load(read, index) | Expr::Lookup { tensor: read, index, .. } = part {
            *index = vec![flat(index, &dag[*read].shape)];
        }
    });
    let (kind, target) = (tensor.reduction(), flat(&tensor.identity(), &tensor.shape));
    let start = kind.map_or(0.0, |kind| kind.identity(tensor.element).get());
    let mut cells = filled(tensor.element, start, tensor.cells() as usize);
    if extents.contains(&0) {
        return cells;
    }
    let length = std::mem::replace(&mut extents[along], 1) as usize;
    let mut row = Row { dag, known, point: vec![0; extents.len()], along, length };
    loop {
        let (places, terms) =
            (row.index(&target), row.evaluate(&body, tensor.element.arithmetic()));
        match (&mut cells, kind.map(|kind| kind.binary())) {
            (Cells::Floats(cells), Some(Binary::Add)) => {
                scatter(cells, &places, terms.into_floats(), |sum, term| sum + term)
            }
            (Cells::Floats(cells), kind) => scatter(cells, &places, terms.into_floats(), |a, b| {
                kind.map_or(b, |kind| kind.apply(a, b))
            }),
            (Cells::Integers(cells), kind) => {
                scatter(cells, &places, terms.into_integers(), |a, b| {
                    kind.map_or(b, |kind| kind.on_integers(a, b, tensor.element))
                })
            }
        }
        let Some(axis) = (0..extents.len()).rfind(|axis| row.point[*axis] + 1 < extents[*axis])
        else {
            return cells.cast(tensor.element);
        };
        row.point[axis] += 1;
        row.point[axis + 1..].fill(0);
    }
}

/// Takes each term once, where the definition would take it for every later cell.
fn scanned(dag: &Dag, known: &[Cells], tensor: &Tensor, scan: Scan) -> Cells {
    fn run<T: Copy>(cells: &mut [T], shape: &[i64], scan: &Scan, combine: impl Fn(T, T) -> T) {
        let stride = shape[scan.axis + 1..].iter().product::<i64>() as usize;
        for run in cells.chunks_mut((stride * shape[scan.axis] as usize).max(1)) {
            let last = run.len() - 1;
            let place = |at: usize| if scan.is_reversed { last - at } else { at };
            (stride..=last)
                .for_each(|at| run[place(at)] = combine(run[place(at - stride)], run[place(at)]));
        }
    }
    let kind = tensor.reduction().expect("a scan is a reduction").binary();
    let mut cells = tensor_cells(dag, known, &scan.steps(tensor), &scan.step);
    match &mut cells {
        Cells::Floats(cells) => run(cells, &tensor.shape, &scan, |a, b| kind.apply(a, b)),
        Cells::Integers(cells) => {
            run(cells, &tensor.shape, &scan, |a, b| kind.on_integers(a, b, tensor.element))
        }
    }
    cells.cast(tensor.element)
}

fn scatter<T: Copy>(cells: &mut [T], places: &[i64], terms: Vec<T>, combine: impl Fn(T, T) -> T) {
    for (place, term) in places.iter().zip(terms) {
        cells[*place as usize] = combine(cells[*place as usize], term);
    }
}

/// Both sides of a condition are evaluated, so a read outside its tensor gives zero.
fn gather(cells: &Cells, places: &[i64]) -> Cells {
    fn pick<T: Copy + Default>(cells: &[T], places: &[i64]) -> Vec<T> {
        places.iter().map(|place| cells.get(*place as usize).copied().unwrap_or_default()).collect()
    }
    match cells {
        Cells::Floats(cells) => Cells::Floats(pick(cells, places)),
        Cells::Integers(cells) => Cells::Integers(pick(cells, places)),
    }
}

fn blend(holds: &[bool], then: Cells, otherwise: Cells) -> Cells {
    fn pick<T: Copy>(holds: &[bool], then: &[T], otherwise: &[T]) -> Vec<T> {
        (0..holds.len()).map(|at| if holds[at] { then[at] } else { otherwise[at] }).collect()
    }
    match then {
        Cells::Floats(then) => Cells::Floats(pick(holds, &then, &otherwise.into_floats())),
        Cells::Integers(then) => Cells::Integers(pick(holds, &then, &otherwise.into_integers())),
    }
}

fn pairwise<T: Copy, U>(a: Vec<T>, b: &[T], combine: impl Fn(T, T) -> U) -> Vec<U> {
    a.into_iter().zip(b).map(|(a, b)| combine(a, *b)).collect()
}

/// The points that differ from `point` only along one axis.
struct Row<'a> {
    dag: &'a Dag,
    known: &'a [Cells],
    point: Vec<i64>,
    along: usize,
    length: usize,
}

impl Row<'_> {
    fn index(&self, index: &Affine) -> Vec<i64> {
        let at = |step: i64| {
            index.evaluate(&|var| {
                if var.0 as usize == self.along { step } else { self.point[var.0 as usize] }
            })
        };
        let (first, steps) = (at(0), 0..self.length as i64);
        match index.coefficient(Var(self.along as u32)) {
            Some(slope) => steps.map(|step| first.wrapping_add(slope.wrapping_mul(step))).collect(),
            None => steps.map(at).collect(),
        }
    }

    /// `element` is the type that constants take.
    fn evaluate(&self, expr: &Expr, element: Scalar) -> Cells {
        let same = |operand: &Expr| self.evaluate(operand, element);
        let own = |all: &[Expr], at: usize| {
            self.evaluate(&all[at], Expr::common_element(all, self.dag).unwrap_or(Scalar::F64))
        };
        let round = |value: f64| if element == Scalar::F32 { (value as f32).into() } else { value };
        match expr {
            Expr::Constant(number) => filled(element, round(number.get()), self.length),
            Expr::Index(index) => Cells::Integers(self.index(index)),
            Expr::Load(tensor, index) => gather(&self.known[tensor.0], &self.index(&index[0])),
            Expr::Lookup { tensor, index, axis, position } => {
                let shape = &self.dag[*tensor].shape;
                let stride: i64 = shape[axis + 1..].iter().product();
                let positions = self.evaluate(position, Scalar::I64).into_integers();
                let place =
                    |offset, position: i64| offset + position.min(shape[*axis] - 1).max(0) * stride;
                gather(&self.known[tensor.0], &pairwise(self.index(&index[0]), &positions, place))
            }
            Expr::Unary(kind, operand) => Cells::Floats(
                same(operand).into_floats().into_iter().map(|x| round(kind.apply(x))).collect(),
            ),
            Expr::Binary(kind, pair) => match (same(&pair[0]), same(&pair[1]), kind) {
                (Cells::Floats(a), b, Binary::Mul) => {
                    Cells::Floats(pairwise(a, &b.into_floats(), |a, b| round(a * b)))
                }
                (Cells::Floats(a), b, Binary::Round) => {
                    let nearest = |a: f64, b| round(round(a / b).round_ties_even() * b);
                    Cells::Floats(pairwise(a, &b.into_floats(), nearest))
                }
                (Cells::Floats(a), b, Binary::Mod) => {
                    let rest = |a: f64, b| round(a - round(round(a / b).floor() * b));
                    Cells::Floats(pairwise(a, &b.into_floats(), rest))
                }
                (Cells::Floats(a), b, _) => {
                    Cells::Floats(pairwise(a, &b.into_floats(), |a, b| round(kind.apply(a, b))))
                }
                (Cells::Integers(a), b, _) => {
                    Cells::Integers(pairwise(a, &b.into_integers(), |a, b| {
                        kind.on_integers(a, b, element)
                    }))
                }
            },
            Expr::Cast(target, _) => own(expr.operands(), 0).cast(*target),
            Expr::Select(test, all) => {
                let holds = match (own(&all[..2], 0), own(&all[..2], 1)) {
                    (Cells::Floats(a), b) => pairwise(a, &b.into_floats(), |a, b| test.holds(a, b)),
                    (Cells::Integers(a), b) => {
                        pairwise(a, &b.into_integers(), |a, b| test.holds(a, b))
                    }
                };
                blend(&holds, same(&all[2]), same(&all[3]))
            }
            Expr::If(conditions, sides) => {
                let least = conditions.iter().fold(vec![0; self.length], |least, condition| {
                    pairwise(least, &self.index(condition), i64::min)
                });
                let holds: Vec<bool> = least.into_iter().map(|least| least >= 0).collect();
                blend(&holds, same(&sides[0]), same(&sides[1]))
            }
        }
    }
}
