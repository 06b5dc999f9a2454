use crate::ir::Dependence;

/// Why a pass did less than its name says.
pub type Remarks = Vec<String>;

/// Why a primitive left the kernel as it was.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    /// The rewrite would change the result.
    #[error("it would break {0}")]
    Illegal(Dependence),
    /// The nest does not have a form that the rewrite handles.
    #[error("{0}")]
    Unsupported(String),
    /// Two iterations would run at one time.
    #[error("it gives iterations {0:?} and {1:?} the same time")]
    NotInjective(Vec<i64>, Vec<i64>),
    /// The request contradicts itself or the nest.
    #[error("{0}")]
    Invalid(String),
    /// The request is past one of the limits in `docs/limits.md`.
    #[error("{0}")]
    Limit(String),
}

impl Refusal {
    pub(crate) fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported(reason.into())
    }
}
