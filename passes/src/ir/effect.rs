//! What an access does to its cell, and the order that two of them have to keep.

use std::fmt;

use super::Reduction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    Update(Reduction),
}

/// Two accesses to one cell, in an order that a rewrite has to keep.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependence {
    pub buffer: String,
    pub first: Effect,
    pub second: Effect,
    /// For one such pair, how many iterations later the second runs, in each shared loop.
    pub distance: Vec<i64>,
}

impl fmt::Display for Dependence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |effect| match effect {
            Effect::Read => "read",
            Effect::Write => "write",
            Effect::Update(_) => "update",
        };
        let (first, second) = (name(self.first), name(self.second));
        write!(out, "the {second}-after-{first} dependence on {}", self.buffer)?;
        let distance: Vec<String> = self.distance.iter().map(i64::to_string).collect();
        if distance.is_empty() {
            Ok(())
        } else {
            write!(out, " at distance ({})", distance.join(", "))
        }
    }
}
