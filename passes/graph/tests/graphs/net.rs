//! Builds a model, with seeded random inputs and weights.

use hopt_graph::onnx::proto::{self, Attribute, Dimension, Shape, TensorType, Type, ValueInfo};
use hopt_graph::{Array, Kind};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data};

pub const FLOAT: Kind = Kind::Plain(Scalar::F32);

/// A value's name.
pub type Name = String;

pub struct Net {
    pub model: proto::Model,
    pub inputs: Vec<(Name, Array)>,
    pub random: fastrand::Rng,
    names: usize,
}

pub fn integer(name: &str, integer: i64) -> Attribute {
    Attribute { name: name.into(), integer, ty: 2, ..Attribute::default() }
}

pub fn integers(name: &str, all: &[i64]) -> Attribute {
    Attribute { name: name.into(), integers: all.into(), ty: 7, ..Attribute::default() }
}

/// ONNX's number for a type.
pub fn code(kind: Kind) -> i32 {
    match kind {
        FLOAT => 1,
        Kind::Unsigned(Scalar::I8) => 2,
        Kind::Plain(Scalar::I8) => 3,
        Kind::Plain(Scalar::I64) => 7,
        Kind::Bool => 9,
        Kind::Plain(Scalar::F16) => 10,
        _ => unimplemented!("no test has {kind}"),
    }
}

impl Net {
    pub fn new(seed: u64) -> Net {
        let opsets = vec![proto::Opset { domain: String::new(), version: 17 }];
        let model =
            proto::Model { graph: Some(proto::Graph::default()), opsets, ..Default::default() };
        Net { model, inputs: Vec::new(), random: fastrand::Rng::with_seed(seed), names: 0 }
    }

    fn graph(&mut self) -> &mut proto::Graph {
        self.model.graph.as_mut().unwrap()
    }

    fn name(&mut self) -> Name {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn data(&mut self, kind: Kind, shape: &[i64]) -> Data {
        let cells = 0..shape.iter().product::<i64>();
        let cells = match kind {
            Kind::Bool => Cells::Integers(cells.map(|_| self.random.i64(0..2)).collect()),
            _ if kind.storage().is_float() => {
                Cells::Floats(cells.map(|_| self.random.f64() - 0.5).collect())
            }
            _ => Cells::Integers(cells.map(|_| self.random.i64(..)).collect()),
        };
        Data::new(kind.storage(), shape, cells)
    }

    fn declare(&mut self, kind: Kind, data: Data, dimensions: Vec<Dimension>) -> Name {
        let name = self.name();
        let shape = Some(Shape { dimensions });
        let ty = Some(Type { tensor: Some(TensorType { element: code(kind), shape }) });
        self.graph().inputs.push(ValueInfo { name: name.clone(), ty });
        self.inputs.push((name.clone(), Array { kind, data }));
        name
    }

    pub fn given(&mut self, kind: Kind, data: Data) -> Name {
        let dimension = |size: &i64| Dimension { size: Some(*size), symbol: String::new() };
        let dimensions = data.shape.iter().map(dimension).collect();
        self.declare(kind, data, dimensions)
    }

    /// Each axis is a number or a name. The input has no cells until [`Net::resize`].
    pub fn open_input(&mut self, axes: &[&str]) -> Name {
        let dimension = |axis: &&str| match axis.parse() {
            Ok(size) => Dimension { size: Some(size), symbol: String::new() },
            Err(_) => Dimension { size: None, symbol: (*axis).into() },
        };
        let data = self.data(FLOAT, &[0]);
        self.declare(FLOAT, data, axes.iter().map(dimension).collect())
    }

    /// Draws the inputs anew, with these sizes for the names.
    pub fn resize(&mut self, sizes: &[(&str, i64)]) {
        let size = |axis: &Dimension| {
            axis.size.or(sizes.iter().find(|(name, _)| *name == axis.symbol).map(|it| it.1))
        };
        let shape = |port: &ValueInfo| -> Option<Vec<i64>> {
            port.ty.as_ref()?.tensor.as_ref()?.shape.as_ref()?.dimensions.iter().map(size).collect()
        };
        let shapes = Vec::from_iter(self.graph().inputs.iter().map(|port| shape(port).unwrap()));
        self.set_shapes(&shapes);
    }

    pub fn set_shapes(&mut self, shapes: &[Vec<i64>]) {
        for (at, shape) in shapes.iter().enumerate() {
            self.inputs[at].1.data = self.data(self.inputs[at].1.kind, shape);
        }
    }

    pub fn typed_input(&mut self, kind: Kind, shape: &[i64]) -> Name {
        let data = self.data(kind, shape);
        self.given(kind, data)
    }

    pub fn input(&mut self, shape: &[i64]) -> Name {
        self.typed_input(FLOAT, shape)
    }

    fn initializer(&mut self, kind: Kind, Data { shape, bytes, .. }: Data) -> Name {
        let name = self.name();
        let tensor = proto::Tensor {
            name: name.clone(),
            shape,
            element: code(kind),
            raw: bytes,
            ..Default::default()
        };
        self.graph().initializers.push(tensor);
        name
    }

    pub fn typed_weights(&mut self, kind: Kind, shape: &[i64]) -> Name {
        let data = self.data(kind, shape);
        self.initializer(kind, data)
    }

    pub fn weights(&mut self, shape: &[i64]) -> Name {
        self.typed_weights(FLOAT, shape)
    }

    pub fn list(&mut self, all: &[i64]) -> Name {
        let data = Data::new(Scalar::I64, &[all.len() as i64], Cells::Integers(all.into()));
        self.initializer(Kind::Plain(Scalar::I64), data)
    }

    fn node(
        &mut self,
        operator: &str,
        inputs: Vec<Name>,
        attributes: Vec<Attribute>,
        count: usize,
    ) -> Vec<Name> {
        let outputs = Vec::from_iter((0..count).map(|_| self.name()));
        let node = proto::Node {
            operator: operator.into(),
            inputs,
            outputs: outputs.clone(),
            attributes,
            ..Default::default()
        };
        self.graph().nodes.push(node);
        outputs
    }

    pub fn with<'a>(
        &mut self,
        operator: &str,
        inputs: impl IntoIterator<Item = &'a Name>,
        attributes: Vec<Attribute>,
    ) -> Name {
        self.node(operator, inputs.into_iter().cloned().collect(), attributes, 1).remove(0)
    }

    pub fn apply<'a>(
        &mut self,
        operator: &str,
        inputs: impl IntoIterator<Item = &'a Name>,
    ) -> Name {
        self.with(operator, inputs, Vec::new())
    }

    pub fn concat(&mut self, pieces: &[Name], axis: usize) -> Name {
        self.with("Concat", pieces, vec![integer("axis", axis as i64)])
    }

    pub fn split(&mut self, whole: &Name, axis: usize, sizes: &[i64]) -> Vec<Name> {
        let inputs = vec![whole.clone(), self.list(sizes)];
        self.node("Split", inputs, vec![integer("axis", axis as i64)], sizes.len())
    }

    pub fn reshape(&mut self, x: &Name, shape: &[i64]) -> Name {
        let shape = self.list(shape);
        self.apply("Reshape", [x, &shape])
    }

    /// An If, each side of which applies its operators in turn to `x`.
    pub fn choose(&mut self, condition: &Name, sides: [&[&str]; 2], x: &Name) -> Name {
        let side = |(name, operators): (&str, &[&str])| {
            let start = self.graph().nodes.len();
            let result = operators.iter().fold(x.clone(), |x, operator| self.apply(operator, [&x]));
            let graph = proto::Graph {
                nodes: self.graph().nodes.split_off(start),
                outputs: vec![ValueInfo { name: result, ty: None }],
                ..Default::default()
            };
            Attribute { name: name.into(), graph: Some(graph), ty: 5, ..Attribute::default() }
        };
        let attributes = ["then_branch", "else_branch"].into_iter().zip(sides).map(side).collect();
        self.with("If", [condition], attributes)
    }

    /// It keeps the size of the image.
    pub fn conv(&mut self, x: &Name, depth: i64, filters: i64, size: i64) -> Name {
        let weights = self.weights(&[filters, depth, size, size]);
        self.with("Conv", [x, &weights], vec![integers("pads", &[size / 2; 4])])
    }

    pub fn output(&mut self, name: &Name) {
        self.graph().outputs.push(ValueInfo { name: name.clone(), ty: None });
    }
}
