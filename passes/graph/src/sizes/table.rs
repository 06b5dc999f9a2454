//! The symbols, and the arithmetic that gives each size its simplest form.

use std::collections::{HashMap, HashSet};

use hopt_passes::ir::{Affine, Atom, Var, gcd};

use super::FIRST_SYMBOL;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The input's number and name.
    pub port: usize,
    pub input: String,
    pub number: usize,
    /// What the model calls it, or nothing.
    pub name: String,
}

/// Its operands are sums of earlier symbols.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Axis(Axis),
    Capacity {
        port: usize,
        name: String,
    },
    /// None of the factors is a product.
    Product(Vec<Var>),
    /// Rounded down. It is 0 unless the divisor is positive.
    Quotient([Affine; 2]),
    Min([Affine; 2]),
    Max([Affine; 2]),
}

impl Symbol {
    /// Its value, from those of its operands. `None` for one that the caller gives.
    pub fn apply(&self, mut value: impl FnMut(&Affine) -> i64) -> Option<i64> {
        Some(match self {
            Symbol::Axis(_) | Symbol::Capacity { .. } => return None,
            Symbol::Product(factors) => {
                factors.iter().map(|var| value(&(*var).into())).fold(1, i64::saturating_mul)
            }
            Symbol::Quotient([a, b]) => match value(b) {
                ..=0 => 0,
                divisor => value(a).div_euclid(divisor),
            },
            Symbol::Min([a, b]) => value(a).min(value(b)),
            Symbol::Max([a, b]) => value(a).max(value(b)),
        })
    }

    pub(super) fn operands(&self) -> Vec<Affine> {
        match self {
            Symbol::Axis(_) | Symbol::Capacity { .. } => Vec::new(),
            Symbol::Product(factors) => factors.iter().copied().map(Affine::from).collect(),
            Symbol::Quotient(pair) | Symbol::Min(pair) | Symbol::Max(pair) => pair.to_vec(),
        }
    }
}

#[derive(Clone)]
pub struct Entry {
    pub symbol: Symbol,
    /// The least and the most that it is in a call that meets the requirements.
    pub range: [i64; 2],
    /// For one that the caller gives: what kernels are planned for.
    pub typical: i64,
    /// What a requirement has made it equal to.
    pub alias: Option<Affine>,
}

#[derive(Clone, Default)]
pub struct Table {
    pub entries: Vec<Entry>,
    numbers: HashMap<Symbol, Var>,
    pub requirements: Vec<(Vec<Affine>, String)>,
    pub recorded: HashSet<Vec<Affine>>,
    /// Sums of several symbols that are required to be at least zero.
    pub facts: Vec<Affine>,
    /// The sums that have stand-ins.
    pub extents: Vec<Affine>,
    pub version: usize,
    /// The simplest form of each symbol, as of this version.
    pub resolved: HashMap<Var, Affine>,
}

/// Each symbol of a sum, with its factor.
pub fn terms(sum: &Affine) -> impl Iterator<Item = (Var, i64)> {
    sum.terms().map(|(atom, factor)| match atom {
        Atom::Var(var) => (*var, factor),
        Atom::Floor(..) => unreachable!("a quotient is a symbol"),
    })
}

/// The symbol that a sum is, if it is no more than one.
pub fn only_symbol(sum: &Affine) -> Option<Var> {
    terms(sum).next().map(|(var, _)| var).filter(|var| *sum == (*var).into())
}

impl Table {
    pub fn entry(&self, var: Var) -> &Entry {
        &self.entries[(var.0 - FIRST_SYMBOL) as usize]
    }

    pub fn entry_mut(&mut self, var: Var) -> &mut Entry {
        &mut self.entries[(var.0 - FIRST_SYMBOL) as usize]
    }

    pub fn given(&mut self, symbol: Symbol, range: [i64; 2], typical: i64) -> Var {
        *self.numbers.entry(symbol).or_insert_with_key(|symbol| {
            self.entries.push(Entry { symbol: symbol.clone(), range, typical, alias: None });
            Var(FIRST_SYMBOL + self.entries.len() as u32 - 1)
        })
    }

    fn derived(&mut self, symbol: Symbol) -> Affine {
        if let Some(var) = self.numbers.get(&symbol) {
            return self.resolve_symbol(*var);
        }
        match self.range_of(&symbol) {
            [least, most] if least == most => least.into(),
            range => self.given(symbol, range, 0).into(),
        }
    }

    /// The simplest form of `sum`, by all that is known now.
    pub fn resolve(&mut self, sum: &Affine) -> Affine {
        let start = Affine::from(sum.constant_term());
        terms(sum).fold(start, |total, (var, factor)| total + self.resolve_symbol(var) * factor)
    }

    fn resolve_symbol(&mut self, var: Var) -> Affine {
        if let Some(known) = self.resolved.get(&var) {
            return known.clone();
        }
        // An alias may lead back to its symbol, as in H = 2 (H / 2). There it stands for itself.
        self.resolved.insert(var, var.into());
        let Entry { symbol, range: [least, most], alias, .. } = self.entry(var).clone();
        let simplest = match (alias, symbol) {
            _ if least == most => least.into(),
            (Some(alias), _) => self.resolve(&alias),
            (_, Symbol::Axis(_) | Symbol::Capacity { .. }) => var.into(),
            (_, Symbol::Product(factors)) => factors
                .into_iter()
                .fold(1.into(), |product, factor| self.multiply(&product, &factor.into())),
            (_, Symbol::Quotient([a, b])) => self.divide(&a, &b),
            (_, Symbol::Min([a, b])) => self.extreme(&a, &b, false),
            (_, Symbol::Max([a, b])) => self.extreme(&a, &b, true),
        };
        self.resolved.insert(var, simplest.clone());
        simplest
    }

    /// Each term as its symbols and its factor.
    fn monomials(&self, sum: &Affine) -> Vec<(Vec<Var>, i64)> {
        let factors = |var: Var| match &self.entry(var).symbol {
            Symbol::Product(factors) => factors.clone(),
            _ => vec![var],
        };
        let constant = Some((Vec::new(), sum.constant_term())).filter(|(_, factor)| *factor != 0);
        terms(sum).map(|(var, factor)| (factors(var), factor)).chain(constant).collect()
    }

    fn monomial(&mut self, mut factors: Vec<Var>) -> Affine {
        factors.sort_unstable();
        match factors[..] {
            [] => 1.into(),
            [only] => only.into(),
            _ => self.derived(Symbol::Product(factors)),
        }
    }

    pub fn multiply(&mut self, a: &Affine, b: &Affine) -> Affine {
        let [a, b] = [a, b].map(|side| {
            let side = self.resolve(side);
            self.monomials(&side)
        });
        let mut product = Affine::default();
        for (left, first) in &a {
            for (right, second) in &b {
                product = product + self.monomial([&left[..], right].concat()) * (first * second);
            }
        }
        product
    }

    /// By long division, if that leaves nothing over.
    pub fn divide_exactly(&mut self, a: &Affine, b: &Affine) -> Option<Affine> {
        const MAX_STEPS: usize = 32;
        let leading = |table: &Table, sum: &Affine| {
            let all = table.monomials(sum).into_iter();
            all.max_by_key(|(factors, _)| (factors.len(), factors.clone()))
        };
        let (mut rest, b, mut quotient) = (self.resolve(a), self.resolve(b), Affine::default());
        let (divisors, divisor) = leading(self, &b)?;
        let mut previous = (usize::MAX, Vec::new());
        for _ in 0..MAX_STEPS {
            let Some((mut factors, factor)) = leading(self, &rest) else { return Some(quotient) };
            // A product that has an alias may not cancel, and the rest would then only grow.
            let order = (factors.len(), factors.clone());
            previous = (order < previous).then_some(order)?;
            for wanted in &divisors {
                factors.remove(factors.iter().position(|each| each == wanted)?);
            }
            let term =
                self.monomial(factors) * (factor % divisor == 0).then(|| factor / divisor)?;
            rest = rest - self.multiply(&term, &b);
            quotient = quotient + term;
        }
        None
    }

    /// Rounded down.
    pub fn divide(&mut self, a: &Affine, b: &Affine) -> Affine {
        let (a, b) = (self.resolve(a), self.resolve(b));
        match b.as_constant() {
            Some(..=0) => Affine::default(),
            Some(divisor) => a.floor_div(divisor).map_atoms(|atom| match atom {
                Atom::Var(var) => (*var).into(),
                Atom::Floor(rest, divisor) => self.divide_rest(rest, *divisor),
            }),
            None => match self.divide_exactly(&a, &b).filter(|_| self.least(&b) > 0) {
                Some(quotient) => quotient,
                None => self.derived(Symbol::Quotient([a, b])),
            },
        }
    }

    /// A quotient of a quotient is one quotient.
    fn divide_rest(&mut self, rest: &Affine, divisor: i64) -> Affine {
        let offset = rest.constant_term();
        if let Some(var) = only_symbol(&(rest - offset))
            && let Symbol::Quotient([inner, first]) = self.entry(var).symbol.clone()
            && let Some(first) = first.as_constant()
            && let Some(both) = first.checked_mul(divisor).filter(|both| *both <= super::MAX_SIZE)
            && self.resolve(&inner) == inner
        {
            return self.divide(&(inner + offset * first), &both.into());
        }
        self.derived(Symbol::Quotient([rest.clone(), divisor.into()]))
    }

    pub fn extreme(&mut self, a: &Affine, b: &Affine, is_max: bool) -> Affine {
        let mut pair = [self.resolve(a), self.resolve(b)];
        pair.sort();
        for [low, high] in [[0, 1], [1, 0]] {
            if self.least(&(&pair[high] - &pair[low])) >= 0 {
                return pair[if is_max { high } else { low }].clone();
            }
        }
        // What the two have in common stays outside, so that min(4 a, 4 b) is 4 min(a, b).
        let factors = pair.iter().flat_map(|side| terms(side).map(|(_, factor)| factor));
        let common = factors.chain(pair.iter().map(Affine::constant_term)).fold(0, gcd);
        let pair = pair.map(|side| side.floor_div(common));
        self.derived(if is_max { Symbol::Max(pair) } else { Symbol::Min(pair) }) * common
    }

    /// `given` has the value of each symbol that the caller gives.
    pub fn evaluate(&self, sum: &Affine, given: &impl Fn(&Entry) -> i64) -> i64 {
        self.evaluate_with(sum, given, &mut HashMap::new())
    }

    fn evaluate_with(
        &self,
        sum: &Affine,
        given: &impl Fn(&Entry) -> i64,
        known: &mut HashMap<Var, i64>,
    ) -> i64 {
        terms(sum).fold(sum.constant_term(), |total, (var, factor)| {
            let value = known.get(&var).copied().unwrap_or_else(|| {
                let entry = self.entry(var);
                let derived = entry.symbol.apply(|sum| self.evaluate_with(sum, given, known));
                derived.unwrap_or_else(|| given(entry))
            });
            known.insert(var, value);
            total.saturating_add(value.saturating_mul(factor))
        })
    }
}
