//! The formula for one cell.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Dag, TensorId};
use crate::ir::{Affine, Binary, Cell, Comparison, Dot, Number, Scalar, Span, Unary, Var};

/// Its variables are its tensor's axes: `Var(0)` is the first, and those of a reduction come last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// It takes the type of what it is combined with.
    Constant(Number),
    /// An `i64`.
    Index(Affine),
    /// The narrow floats are widened to `f32`.
    Load(TensorId, Vec<Affine>),
    /// A load from an input, at `axis` of which stands a value that is clamped to the tensor.
    Lookup {
        tensor: TensorId,
        index: Vec<Affine>,
        axis: usize,
        position: Box<Expr>,
    },
    Unary(Unary, Box<Expr>),
    /// An integer's quotient and remainder by zero are zero.
    Binary(Binary, Box<[Expr; 2]>),
    /// Integers wrap. A float is cut toward zero, saturates, and gives zero if it is NaN.
    Cast(Scalar, Box<Expr>),
    /// The third if the first two compare so, and else the fourth.
    Select(Comparison, Box<[Expr; 4]>),
    /// The first where all the indices are at least zero, and else the second. Only that one is read.
    If(Vec<Affine>, Box<[Expr; 2]>),
}

impl Expr {
    pub fn apply(self, function: Unary) -> Expr {
        Expr::Unary(function, Box::new(self))
    }

    pub fn combine(self, kind: Binary, other: impl Into<Expr>) -> Expr {
        Expr::Binary(kind, Box::new([self, other.into()]))
    }

    pub fn max(self, other: impl Into<Expr>) -> Expr {
        self.combine(Binary::Max, other)
    }

    pub fn min(self, other: impl Into<Expr>) -> Expr {
        self.combine(Binary::Min, other)
    }

    pub fn sigmoid(self) -> Expr {
        Expr::from(1.0) / ((-self).apply(Unary::Exp) + 1.0)
    }

    /// The nearest whole number, and of two such the even one.
    pub fn round(self) -> Expr {
        self.combine(Binary::Round, 1.0)
    }

    pub fn cast(self, element: Scalar) -> Expr {
        Expr::Cast(element, Box::new(self))
    }

    /// The lowest byte of an integer, as an `i32` from 0 to 255.
    pub fn unsigned(self) -> Expr {
        self.cast(Scalar::I32).combine(Binary::And, 255.0)
    }

    pub fn select(
        self,
        test: Comparison,
        other: impl Into<Expr>,
        then: impl Into<Expr>,
        otherwise: impl Into<Expr>,
    ) -> Expr {
        Expr::Select(test, Box::new([self, other.into(), then.into(), otherwise.into()]))
    }

    /// This where all of `conditions` are at least zero, and elsewhere `otherwise`.
    pub fn where_inside(self, conditions: Vec<Affine>, otherwise: impl Into<Expr>) -> Expr {
        if conditions.is_empty() {
            self
        } else {
            Expr::If(conditions, Box::new([self, otherwise.into()]))
        }
    }

    pub fn operands(&self) -> &[Expr] {
        match self {
            Expr::Constant(_) | Expr::Index(_) | Expr::Load(..) => &[],
            Expr::Unary(_, only) | Expr::Cast(_, only) | Expr::Lookup { position: only, .. } => {
                std::slice::from_ref(only)
            }
            Expr::Binary(_, pair) | Expr::If(_, pair) => &pair[..],
            Expr::Select(_, all) => &all[..],
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Expr] {
        match self {
            Expr::Constant(_) | Expr::Index(_) | Expr::Load(..) => &mut [],
            Expr::Unary(_, only) | Expr::Cast(_, only) | Expr::Lookup { position: only, .. } => {
                std::slice::from_mut(only)
            }
            Expr::Binary(_, pair) | Expr::If(_, pair) => &mut pair[..],
            Expr::Select(_, all) => &mut all[..],
        }
    }

    /// This and all within it, each before its operands.
    pub fn parts(&self) -> Vec<&Expr> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(part) = pending.pop() {
            found.push(part);
            pending.extend(part.operands().iter().rev());
        }
        found
    }

    /// Calls `action` on each part, after its operands.
    pub fn rewrite(&mut self, action: &mut impl FnMut(&mut Expr)) {
        self.operands_mut().iter_mut().for_each(|operand| operand.rewrite(action));
        action(self);
    }

    /// The indices of this part, without those of its operands.
    pub fn indices_mut(&mut self) -> &mut [Affine] {
        match self {
            Expr::Index(index) => std::slice::from_mut(index),
            Expr::Load(_, index) | Expr::Lookup { index, .. } | Expr::If(index, _) => index,
            _ => &mut [],
        }
    }

    pub fn map_indices(&self, map: impl Fn(&Affine) -> Affine) -> Expr {
        let mut mapped = self.clone();
        mapped.rewrite(&mut |part| {
            part.indices_mut().iter_mut().for_each(|index| *index = map(index))
        });
        mapped
    }

    /// The formula at the point where each axis has the value given. Other variables stay.
    pub fn at(&self, point: &[Affine]) -> Expr {
        self.map_indices(|index| index.substitute(&|var: Var| point.get(var.0 as usize).cloned()))
    }

    /// The indices of all its parts.
    pub fn indices(&self) -> impl Iterator<Item = &Affine> {
        self.parts().into_iter().flat_map(|part| match part {
            Expr::Index(index) => std::slice::from_ref(index),
            Expr::Load(_, index) | Expr::Lookup { index, .. } | Expr::If(index, _) => index,
            _ => &[],
        })
    }

    pub(crate) fn uses(&self, var: Var) -> bool {
        self.indices().any(|index| index.uses(var))
    }

    /// Every load and lookup.
    pub fn reads(&self) -> Vec<(TensorId, &[Affine])> {
        fn read(part: &Expr) -> Option<(TensorId, &[Affine])> {
            match part {
                Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } => {
                    Some((*tensor, index))
                }
                _ => None,
            }
        }
        self.parts().into_iter().filter_map(read).collect()
    }

    pub fn rename_tensors(&mut self, renamed: impl Fn(TensorId) -> TensorId) {
        self.rewrite(&mut |part| {
            if let Expr::Load(tensor, _) | Expr::Lookup { tensor, .. } = part {
                *tensor = renamed(*tensor);
            }
        });
    }

    pub fn looks_up(&self, wanted: TensorId) -> bool {
        self.parts()
            .iter()
            .any(|part| matches!(part, Expr::Lookup { tensor, .. } if *tensor == wanted))
    }

    pub fn has_conditions(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Expr::If(..)))
    }

    /// `None` if it is made of constants alone.
    pub fn element(&self, dag: &Dag) -> Option<Scalar> {
        match self {
            Expr::Index(_) => Some(Scalar::I64),
            Expr::Load(tensor, _) | Expr::Lookup { tensor, .. } => {
                Some(dag[*tensor].element.arithmetic())
            }
            Expr::Cast(element, _) => Some(element.arithmetic()),
            Expr::Select(_, all) => Expr::common_element(&all[2..], dag),
            _ => Expr::common_element(self.operands(), dag),
        }
    }

    /// This with the type `element`, if it is made of constants alone. A cast of the whole would have
    /// it computed in `f64`.
    pub(crate) fn typed(mut self, element: Scalar, dag: &Dag) -> Expr {
        if self.element(dag).is_none() {
            let mut first = &mut self;
            while !first.operands().is_empty() {
                let at = if let Expr::Select(..) = first { 2 } else { 0 };
                first = &mut first.operands_mut()[at];
            }
            *first = first.clone().cast(element);
        }
        self
    }

    pub fn common_element(all: &[Expr], dag: &Dag) -> Option<Scalar> {
        all.iter().find_map(|each| each.element(dag))
    }

    /// What `dot4` is with this for its first word. A mask may show that those bytes have seven bits.
    pub(crate) fn dot4(&self) -> Dot {
        match self {
            Expr::Binary(Binary::And, pair) if matches!(pair[1], Expr::Constant(mask) if mask.get() as i64 & 0x8080_8080 == 0) => {
                Dot([Cell::U7, Cell::I8])
            }
            _ => Dot::BYTES,
        }
    }

    /// The values that it can have, as an integer of type `element`.
    pub(crate) fn span(&self, element: Scalar, dag: &Dag) -> Span {
        match self {
            Expr::Constant(number) => Span::point(number.get()),
            Expr::Cast(_, only) => match (only.element(dag), &**only) {
                (Some(own), _) if !own.is_float() => only.span(own, dag).within(element),
                (_, Expr::Constant(number)) => Span::point(number.get()).within(element),
                _ => Span::of(element),
            },
            Expr::Binary(kind, pair) => {
                pair[0].span(element, dag).combine(*kind, pair[1].span(element, dag), element)
            }
            _ => Span::of(element),
        }
    }

    /// How many indices it has as values, if it is the same at every point. A size becomes such an
    /// index, and what is made of those is computed outside the loops.
    fn fixed_indices(&self) -> Option<usize> {
        match self {
            Expr::Index(index) => index.as_constant().map(|_| 1),
            Expr::Load(..) | Expr::Lookup { .. } | Expr::If(..) => None,
            _ => self.operands().iter().map(Expr::fixed_indices).sum(),
        }
    }

    /// About how many vector instructions it takes, beside its loads.
    pub fn work(&self) -> f64 {
        let operands = self.operands().iter().map(Expr::work);
        let own = match self {
            Expr::If(..) => return operands.fold(0.0, f64::max),
            Expr::Constant(_) | Expr::Load(..) => 0.0,
            _ if self.fixed_indices().is_some_and(|count| count > 0) => return 0.0,
            Expr::Binary(_, pair) if matches!(**pair, [Expr::Constant(_), Expr::Constant(_)]) => {
                0.0
            }
            Expr::Unary(Unary::Abs | Unary::Floor | Unary::Ceil, _) => 1.0,
            Expr::Unary(Unary::Sqrt, _) | Expr::Binary(Binary::Div, _) => 8.0,
            Expr::Binary(Binary::Mod, _) => 12.0,
            Expr::Unary(..) | Expr::Binary(Binary::Pow | Binary::Rem, _) => 20.0,
            Expr::Select(..) | Expr::Binary(Binary::Max | Binary::Min, _) => 2.0,
            _ => 1.0,
        };
        own + operands.sum::<f64>()
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Expr {
        Expr::Constant(value.into())
    }
}

macro_rules! operators {
    ($($kind:ident $method:ident),*) => {$(
        impl<T: Into<Expr>> $kind<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                self.combine(Binary::$kind, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        match self {
            Expr::Constant(number) => (-number.get()).into(),
            other => other * -1.0,
        }
    }
}
