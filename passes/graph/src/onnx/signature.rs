//! What an operator has at each opset, and the check of a node against that. A rule reads what it
//! knows and takes defaults for the rest, so whatever else a node had would be silently ignored.

use anyhow::{Result, bail, ensure};

use super::proto;

/// An attribute's type, with its number in `AttributeProto`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
    SparseTensor = 11,
}

fn type_name(number: i32) -> &'static str {
    const NAMES: [&str; 15] = [
        "UNDEFINED",
        "FLOAT",
        "INT",
        "STRING",
        "TENSOR",
        "GRAPH",
        "FLOATS",
        "INTS",
        "STRINGS",
        "TENSORS",
        "GRAPHS",
        "SPARSE_TENSOR",
        "SPARSE_TENSORS",
        "TYPE_PROTO",
        "TYPE_PROTOS",
    ];
    NAMES.get(number as usize).unwrap_or(&NAMES[0])
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Input,
    Output,
    Attribute(Type),
}

/// An input, an attribute, or an output after the first. Inputs and outputs go by their order.
#[derive(Clone, Copy)]
pub struct Part {
    name: &'static str,
    role: Role,
    /// The first opset that has it, and the first that no longer does.
    since: i64,
    until: i64,
    /// The first opset at which it may be left out.
    optional_since: i64,
    is_repeated: bool,
}

const NEVER: i64 = i64::MAX;

pub const fn input(name: &'static str) -> Part {
    Part { role: Role::Input, ..output(name).required() }
}

pub const fn output(name: &'static str) -> Part {
    Part { name, role: Role::Output, since: 1, until: NEVER, optional_since: 1, is_repeated: false }
}

pub const fn attribute(name: &'static str, ty: Type) -> Part {
    Part { role: Role::Attribute(ty), ..output(name) }
}

impl Part {
    pub const fn since(self, since: i64) -> Part {
        Part { since, ..self }
    }

    pub const fn until(self, until: i64) -> Part {
        Part { until, ..self }
    }

    pub const fn optional_since(self, optional_since: i64) -> Part {
        Part { optional_since, ..self }
    }

    pub const fn optional(self) -> Part {
        self.optional_since(1)
    }

    pub const fn required(self) -> Part {
        self.optional_since(NEVER)
    }

    pub const fn repeated(self) -> Part {
        Part { is_repeated: true, ..self }
    }

    fn exists(&self, opset: i64) -> bool {
        (self.since..self.until).contains(&opset)
    }

    fn is_required(&self, opset: i64) -> bool {
        self.exists(opset) && opset < self.optional_since
    }

    fn ty(&self) -> Option<Type> {
        if let Role::Attribute(ty) = self.role { Some(ty) } else { None }
    }

    /// When the operator has it, for a message about an opset that does not.
    fn history(&self, opset: i64) -> String {
        let what = match self.role {
            Role::Input => "an input",
            Role::Output => "an output",
            Role::Attribute(_) => "an attribute",
        };
        if opset < self.since {
            format!("; '{}' is {what} from opset {} on", self.name, self.since)
        } else {
            format!("; '{}' is {what} before opset {}", self.name, self.until)
        }
    }
}

pub fn check(node: &proto::Node, parts: &[Part], opset: i64) -> Result<()> {
    for (at, given) in node.attributes.iter().enumerate() {
        let is_first = node.attributes[..at].iter().all(|other| other.name != given.name);
        ensure!(is_first, "its attribute '{}' is given twice", given.name);
        // ONNX leaves such names to tools, for their own notes.
        if !given.name.starts_with("__") {
            check_attribute(given, parts, opset)?;
        }
    }
    check_count("input", node.inputs.len(), Role::Input, parts, opset)?;
    check_count("output", node.outputs.len(), Role::Output, parts, opset)?;
    let inputs = parts.iter().filter(|part| part.role == Role::Input && part.exists(opset));
    for (at, part) in inputs.enumerate().filter(|(_, part)| part.is_required(opset)) {
        let is_given = node.inputs.get(at).is_some_and(|name| !name.is_empty());
        ensure!(is_given, "its input '{}' is required at opset {opset}", part.name);
    }
    for part in parts.iter().filter(|part| part.ty().is_some() && part.is_required(opset)) {
        let is_given = node.attributes.iter().any(|given| given.name == part.name);
        ensure!(is_given, "its attribute '{}' is required at opset {opset}", part.name);
    }
    Ok(())
}

fn check_attribute(given: &proto::Attribute, parts: &[Part], opset: i64) -> Result<()> {
    let name = &given.name;
    let declared = parts.iter().find(|part| part.name == name && part.ty().is_some());
    let Some(ty) = declared.filter(|part| part.exists(opset)).and_then(Part::ty) else {
        let history = declared.map(|part| part.history(opset)).unwrap_or_default();
        bail!("it has no attribute '{name}' at opset {opset}{history}");
    };
    // Each type has a field of its own, which reads as zero if the value is in another.
    let fields = [
        (Type::Float, given.float != 0.0),
        (Type::Int, given.integer != 0),
        (Type::String, !given.text.is_empty()),
        (Type::Tensor, given.tensor.is_some()),
        (Type::Graph, given.graph.is_some()),
        (Type::Strings, !given.texts.is_empty()),
        (Type::Floats, !given.floats.is_empty()),
        (Type::Ints, !given.integers.is_empty()),
    ];
    let filled = fields.into_iter().filter(|(_, is_filled)| *is_filled).map(|(ty, _)| ty as i32);
    match [given.ty].into_iter().chain(filled).find(|found| *found != ty as i32) {
        Some(found) => {
            bail!(
                "its attribute '{name}' must be {}, not {}",
                type_name(ty as i32),
                type_name(found)
            )
        }
        None => Ok(()),
    }
}

fn check_count(noun: &str, count: usize, role: Role, parts: &[Part], opset: i64) -> Result<()> {
    let (present, absent): (Vec<&Part>, Vec<&Part>) =
        parts.iter().filter(|part| part.role == role).partition(|part| part.exists(opset));
    let most = present.len() + usize::from(role == Role::Output);
    ensure!(
        count <= most || present.iter().any(|part| part.is_repeated),
        "it has no {noun} {most} at opset {opset}{}",
        absent.first().map(|part| part.history(opset)).unwrap_or_default()
    );
    Ok(())
}
