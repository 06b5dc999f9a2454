//! Quasi-affine index expressions, kept as a sum of terms so that equal sums compare equal.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};

/// A loop variable, or a symbol such as a dynamic size. A loop is named by its variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var(pub u32);

/// What a coefficient multiplies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Var(Var),
    /// Division by a constant above 1, rounded down.
    Floor(Affine, i64),
}

impl Atom {
    pub fn mentions(&self, wanted: &impl Fn(Var) -> bool) -> bool {
        match self {
            Atom::Var(var) => wanted(*var),
            Atom::Floor(inner, _) => inner.mentions(wanted),
        }
    }
}

/// `constant + sum of coefficient * atom`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Affine {
    terms: BTreeMap<Atom, i64>,
    constant: i64,
}

impl Affine {
    pub fn terms(&self) -> impl Iterator<Item = (&Atom, i64)> {
        self.terms.iter().map(|(atom, factor)| (atom, *factor))
    }

    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The coefficient of `var`, or `None` if it also stands under a division.
    pub fn coefficient(&self, var: Var) -> Option<i64> {
        let divided = |atom: &Atom| matches!(atom, Atom::Floor(inner, _) if inner.uses(var));
        (!self.terms.keys().any(divided))
            .then(|| self.terms.get(&Atom::Var(var)).copied().unwrap_or(0))
    }

    pub fn uses(&self, var: Var) -> bool {
        self.mentions(&|other| other == var)
    }

    pub fn mentions(&self, wanted: &impl Fn(Var) -> bool) -> bool {
        self.terms.keys().any(|atom| atom.mentions(wanted))
    }

    /// Appends the variables that `found` does not hold yet.
    pub fn collect_vars(&self, found: &mut Vec<Var>) {
        for atom in self.terms.keys() {
            match atom {
                Atom::Var(var) if !found.contains(var) => found.push(*var),
                Atom::Var(_) => {}
                Atom::Floor(inner, _) => inner.collect_vars(found),
            }
        }
    }

    /// The constant and the terms whose atom passes `keep`.
    pub fn filter(&self, keep: impl Fn(&Atom) -> bool) -> Affine {
        let mut kept = self.clone();
        kept.terms.retain(|atom, _| keep(atom));
        kept
    }

    pub fn floor_div(&self, divisor: i64) -> Affine {
        assert!(divisor > 0, "divisors are positive");
        if divisor == 1 {
            return self.clone();
        }
        let mut whole = Affine::from(self.constant.div_euclid(divisor));
        let mut rest = Affine::from(self.constant.rem_euclid(divisor));
        for (atom, factor) in self.terms() {
            if factor % divisor == 0 {
                whole.terms.insert(atom.clone(), factor / divisor);
            } else {
                rest.terms.insert(atom.clone(), factor);
            }
        }
        if rest.terms.is_empty() {
            return whole;
        }
        let common = rest.terms.values().fold(divisor, |a, b| gcd(a, *b));
        rest.terms.values_mut().for_each(|factor| *factor /= common);
        rest.constant /= common;
        whole.add_term(Atom::Floor(rest, divisor / common), 1);
        whole
    }

    pub fn ceil_div(&self, divisor: i64) -> Affine {
        (self + (divisor - 1)).floor_div(divisor)
    }

    pub fn modulo(&self, divisor: i64) -> Affine {
        self - self.floor_div(divisor) * divisor
    }

    /// Whether that shows in its coefficients.
    pub fn is_multiple_of(&self, divisor: i64) -> bool {
        self.terms.values().chain([&self.constant]).all(|factor| factor % divisor == 0)
    }

    /// Replaces each variable for which `replacement` has an answer.
    pub fn substitute(&self, replacement: &impl Fn(Var) -> Option<Affine>) -> Affine {
        let mut sum = Affine::from(self.constant);
        for (atom, factor) in self.terms() {
            let replaced = match atom {
                Atom::Var(var) => replacement(*var),
                Atom::Floor(inner, by) => Some(inner.substitute(replacement).floor_div(*by)),
            };
            match replaced {
                Some(replaced) => sum.add_scaled(replaced, factor),
                None => sum.add_term(atom.clone(), factor),
            }
        }
        sum
    }

    fn add_term(&mut self, atom: Atom, factor: i64) {
        match self.terms.entry(atom) {
            Entry::Occupied(term) if *term.get() == -factor => _ = term.remove(),
            Entry::Occupied(term) => *term.into_mut() += factor,
            Entry::Vacant(term) => _ = term.insert(factor),
        }
    }

    /// `scale` is not zero.
    fn add_scaled(&mut self, other: Affine, scale: i64) {
        self.constant += other.constant * scale;
        other.terms.into_iter().for_each(|(atom, factor)| self.add_term(atom, factor * scale));
    }

    /// This expression with `value` in place of `var`.
    pub fn with(&self, var: Var, value: impl Into<Affine>) -> Affine {
        let value = value.into();
        self.substitute(&|other| (other == var).then(|| value.clone()))
    }

    pub fn map_atoms(&self, mut map: impl FnMut(&Atom) -> Affine) -> Affine {
        let mut sum = Affine::from(self.constant);
        self.terms().for_each(|(atom, factor)| sum.add_scaled(map(atom), factor));
        sum
    }

    pub fn evaluate(&self, value: &impl Fn(Var) -> i64) -> i64 {
        self.terms().fold(self.constant, |sum, (atom, factor)| {
            sum + factor
                * match atom {
                    Atom::Var(var) => value(*var),
                    Atom::Floor(inner, divisor) => inner.evaluate(value).div_euclid(*divisor),
                }
        })
    }

    /// Writes the expression in ISL's syntax, with `v<number(var)>` for each variable.
    pub fn write(&self, out: &mut impl fmt::Write, number: &impl Fn(Var) -> usize) -> fmt::Result {
        write!(out, "{}", self.constant)?;
        for (atom, factor) in self.terms() {
            write!(out, " {} {}*", if factor < 0 { '-' } else { '+' }, factor.abs())?;
            match atom {
                Atom::Var(var) => write!(out, "v{}", number(*var))?,
                Atom::Floor(inner, divisor) => {
                    out.write_str("floor((")?;
                    inner.write(out, number)?;
                    write!(out, ")/{divisor})")?;
                }
            }
        }
        Ok(())
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl fmt::Display for Affine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, &|var| var.0 as usize)
    }
}

impl From<i64> for Affine {
    fn from(constant: i64) -> Self {
        Affine { terms: BTreeMap::new(), constant }
    }
}

impl From<Atom> for Affine {
    fn from(atom: Atom) -> Self {
        let mut only = Affine::default();
        only.terms.insert(atom, 1);
        only
    }
}

impl From<Var> for Affine {
    fn from(var: Var) -> Self {
        Atom::Var(var).into()
    }
}

impl From<&Affine> for Affine {
    fn from(expr: &Affine) -> Self {
        expr.clone()
    }
}

impl<T: Into<Affine>> Add<T> for Affine {
    type Output = Affine;

    fn add(mut self, other: T) -> Affine {
        self.add_scaled(other.into(), 1);
        self
    }
}

impl<T: Into<Affine>> Sub<T> for Affine {
    type Output = Affine;

    fn sub(self, other: T) -> Affine {
        self.add(other.into().neg())
    }
}

impl Mul<i64> for Affine {
    type Output = Affine;

    fn mul(mut self, scale: i64) -> Affine {
        if scale == 0 {
            return Affine::default();
        }
        self.constant *= scale;
        self.terms.values_mut().for_each(|factor| *factor *= scale);
        self
    }
}

impl Neg for Affine {
    type Output = Affine;

    fn neg(self) -> Affine {
        self * -1
    }
}

impl<T: Into<Affine>> Add<T> for &Affine {
    type Output = Affine;

    fn add(self, other: T) -> Affine {
        self.clone() + other
    }
}

impl<T: Into<Affine>> Sub<T> for &Affine {
    type Output = Affine;

    fn sub(self, other: T) -> Affine {
        self.clone() - other
    }
}

impl Mul<i64> for Var {
    type Output = Affine;

    fn mul(self, scale: i64) -> Affine {
        Affine::from(self) * scale
    }
}

impl<T: Into<Affine>> Add<T> for Var {
    type Output = Affine;

    fn add(self, other: T) -> Affine {
        Affine::from(self) + other
    }
}

impl<T: Into<Affine>> Sub<T> for Var {
    type Output = Affine;

    fn sub(self, other: T) -> Affine {
        Affine::from(self) - other
    }
}
