//! Where a value lies in memory.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Port(usize),
    /// It stays from call to call, and is only read.
    Weights,
    /// One call has it to itself.
    Workspace,
}

/// So many bytes into an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place<S = i64> {
    pub area: Area,
    pub offset: S,
}

impl<S: Default + std::ops::Add<S, Output = S>> Place<S> {
    pub fn port(number: usize) -> Place<S> {
        Place { area: Area::Port(number), offset: S::default() }
    }

    pub fn plus(self, bytes: S) -> Place<S> {
        Place { offset: self.offset + bytes, ..self }
    }
}
