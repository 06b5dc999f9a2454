//! The tuner's own form of a workload and a request. The public ones have no room for a function
//! that leaves something to its calls.

use hopt_passes::space::Template;
use hopt_passes::te::Function;

use super::Workload;
use crate::codegen::log::key;

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    /// What schedules are made and estimated for.
    pub workload: Workload,
    /// What they are measured in, at its typical sizes, if that is more than the workload.
    pub function: Option<Function>,
}

impl From<Workload> for Subject {
    fn from(workload: Workload) -> Subject {
        Subject { workload, function: None }
    }
}

impl From<Function> for Subject {
    fn from(function: Function) -> Subject {
        let workload = Workload::Expression(function.typical().clone());
        Subject { workload, function: (!function.is_plain()).then_some(function) }
    }
}

impl Subject {
    /// What a log knows it by.
    pub fn key(&self) -> String {
        self.function.as_ref().map_or_else(|| self.workload.key(), key::of_function)
    }
}

pub struct Assignment {
    pub name: String,
    pub subject: Subject,
    pub weight: f64,
    pub templates: Vec<Template>,
}
