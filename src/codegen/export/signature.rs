//! How a compiled function is called.
//!
//! One description gives the prototype in a header, the entry point behind that, and the checks of
//! a call from this process. Each parameter is one in C, and fits a word.

use hopt_graph::Kind;
use hopt_graph::plan::Port;
use hopt_passes::ir::{Affine, Scalar, Var};

/// Why a call did nothing. A model also has positive statuses, for the checks of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    OutOfMemory = -1,
    WrongCpu = -2,
    SizeOutOfBounds = -3,
    SmallWorkspace = -4,
}

impl Status {
    pub const ALL: [Status; 4] =
        [Self::OutOfMemory, Self::WrongCpu, Self::SizeOutOfBounds, Self::SmallWorkspace];

    pub fn message(self) -> &'static str {
        match self {
            Status::OutOfMemory => "memory ran out",
            Status::WrongCpu => "the CPU lacks instructions that the code needs",
            Status::SizeOutOfBounds => "a size is out of its bounds",
            Status::SmallWorkspace => "the workspace is too small for these shapes",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// A failure then ends the program with a message.
    Nothing,
    /// The same, but for a result.
    Number(Scalar),
    /// 0, or a [`Status`].
    Status,
    /// To a constant of this type. Such a function only describes the others, and runs on any CPU.
    Pointer(&'static str),
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub returns: Returns,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub role: Role,
    /// What a header says of it.
    pub remark: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Role {
    Size(Size),
    /// In cells. It may be 0 or negative.
    Stride,
    Number(Scalar),
    Array(Array),
    /// One of which only C's type is known.
    Pointer {
        target: String,
        is_written: bool,
    },
}

impl Role {
    /// The type of its number or its cells.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Role::Size(_) | Role::Stride => Some(Kind::Plain(Scalar::I64)),
            Role::Number(element) => Some(Kind::Plain(*element)),
            Role::Array(array) => Some(array.kind),
            Role::Pointer { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub least: i64,
    pub most: i64,
    /// What `hopt run` takes if nothing decides it.
    pub typical: Option<i64>,
}

impl Size {
    pub const ANY: Size = Size { least: 0, most: i64::MAX, typical: None };
}

/// In its sizes and strides, [`parameter`] stands for the value of a parameter.
#[derive(Clone, Debug)]
pub struct Array {
    pub kind: Kind,
    pub shape: Vec<Affine>,
    /// `None` if it is dense and row-major.
    pub strides: Option<Vec<Affine>>,
    /// The cells from its pointer to the one whose indices are all 0.
    pub offset: i64,
    pub access: Access,
    /// The function of the same library that turns such an array into what this one takes.
    pub packer: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Update,
}

pub fn parameter(number: usize) -> Affine {
    Var(number as u32).into()
}

impl Array {
    pub fn dense(kind: Kind, shape: &[i64], access: Access) -> Array {
        let shape = shape.iter().copied().map(Affine::from).collect();
        Array { kind, shape, strides: None, offset: 0, access, packer: None }
    }
}

/// C has no types for the narrow floats, so those go as their bits.
pub fn c_type(kind: Kind) -> String {
    let bits = 8 * kind.storage().bytes();
    match kind {
        Kind::Plain(Scalar::F64) => "double".into(),
        Kind::Plain(Scalar::F32) => "float".into(),
        Kind::Plain(element) if !element.is_float() => format!("int{bits}_t"),
        _ => format!("uint{bits}_t"),
    }
}

impl Returns {
    /// With a space or a star at its end.
    pub fn c_type(self) -> String {
        match self {
            Returns::Nothing => "void ".into(),
            Returns::Number(element) => c_type(Kind::Plain(element)) + " ",
            Returns::Status => "int ".into(),
            Returns::Pointer(target) => format!("const {target} *"),
        }
    }
}

impl Parameter {
    pub fn new(name: impl Into<String>, role: Role) -> Parameter {
        Parameter { name: name.into(), role, remark: None }
    }

    pub fn pointer(name: &str, target: &str, is_written: bool) -> Parameter {
        Parameter::new(name, Role::Pointer { target: target.into(), is_written })
    }

    pub fn of_port(port: &Port) -> Parameter {
        let access = if port.is_written { Access::Write } else { Access::Read };
        Parameter::new(&port.name, Role::Array(Array::dense(port.kind, &port.shape, access)))
    }

    pub fn saying(self, remark: impl Into<String>) -> Parameter {
        Parameter { remark: Some(remark.into()), ..self }
    }

    pub fn array(&self) -> Option<&Array> {
        if let Role::Array(array) = &self.role { Some(array) } else { None }
    }

    /// With a space or a star at its end.
    pub fn c_type(&self) -> String {
        let pointer = |target: &str, is_written: bool| {
            format!("{}{target} *", if is_written { "" } else { "const " })
        };
        match &self.role {
            Role::Size(_) | Role::Stride => "int64_t ".into(),
            Role::Number(element) => c_type(Kind::Plain(*element)) + " ",
            Role::Array(array) => pointer(&c_type(array.kind), array.access != Access::Read),
            Role::Pointer { target, is_written } => pointer(target, *is_written),
        }
    }
}

impl Signature {
    /// Each with its parameter's number.
    pub fn sizes(&self) -> impl Iterator<Item = (usize, Size)> {
        let size = |(number, parameter): (usize, &Parameter)| match parameter.role {
            Role::Size(size) => Some((number, size)),
            _ => None,
        };
        self.parameters.iter().enumerate().filter_map(size)
    }

    /// The operands whose values a call depends on.
    pub fn read(&self) -> impl Iterator<Item = (usize, &Parameter)> + Clone {
        self.operands()
            .filter(|(_, it)| it.array().is_none_or(|array| array.access != Access::Write))
    }

    /// The parameters that are not sizes or strides of others, each with its number.
    pub fn operands(&self) -> impl Iterator<Item = (usize, &Parameter)> + Clone {
        let all = self.parameters.iter().enumerate();
        all.filter(|(_, parameter)| !matches!(parameter.role, Role::Size(_) | Role::Stride))
    }
}
