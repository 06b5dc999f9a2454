//! The fields of ONNX's protocol buffers that inference needs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Buf;

/// A protocol buffer's own limit.
const MAX_FILE_BYTES: u64 = 1 << 31;

pub fn read(path: &Path) -> Result<Model> {
    let name = path.display();
    let metadata = std::fs::metadata(path).with_context(|| format!("cannot open '{name}'"))?;
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
        "'{name}' is not a file within the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let file = File::open(path).with_context(|| format!("cannot open '{name}'"))?;
    let mut stream = Stream {
        file: BufReader::with_capacity(1 << 18, file),
        left: metadata.len() as usize,
        error: None,
    };
    stream.advance(0);
    let model = Model::decode(&mut stream);
    stream.error.map_or(Ok(()), Err).with_context(|| format!("cannot read '{name}'"))?;
    model.with_context(|| format!("'{name}' is damaged, or is not an ONNX model"))
}

pub fn decode(bytes: &[u8]) -> Result<Model> {
    let limit = MAX_FILE_BYTES >> 20;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the model is past the limit of {limit} MiB");
    Model::decode(bytes).context("the bytes are damaged, or are not an ONNX model")
}

/// A file as the decoder takes it, so that its weights are not in memory twice.
struct Stream {
    file: BufReader<File>,
    left: usize,
    /// The decoder cannot be told of one, so from then on it reads zeros.
    error: Option<std::io::Error>,
}

impl Buf for Stream {
    fn remaining(&self) -> usize {
        self.left
    }

    fn chunk(&self) -> &[u8] {
        let ready = if self.error.is_some() { &[0; 1 << 12] } else { self.file.buffer() };
        &ready[..ready.len().min(self.left)]
    }

    fn advance(&mut self, count: usize) {
        self.left -= count;
        if self.left > 0 && self.error.is_none() {
            let ready = self.file.seek_relative(count as i64).and_then(|()| self.file.fill_buf());
            let ended = || std::io::ErrorKind::UnexpectedEof.into();
            self.error = ready.map_or_else(Some, |ready| ready.is_empty().then(ended));
        }
    }
}

/// Whether a file starts as a model does, with the number of its format. No text starts so.
pub fn is_model(start: &[u8]) -> bool {
    matches!(start, [0x08, 1..0x80, ..])
}

pub fn is_standard(domain: &str) -> bool {
    domain.is_empty() || domain == "ai.onnx"
}

#[derive(Clone, Message)]
pub struct Model {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

/// That of the standard operators. Of several imports, the highest binds.
pub fn standard_opset(imports: &[Opset]) -> Option<i64> {
    imports.iter().filter(|opset| is_standard(&opset.domain)).map(|opset| opset.version).max()
}

impl Model {
    /// That of the standard operators, or 0.
    pub fn opset(&self) -> i64 {
        standard_opset(&self.opsets).unwrap_or(0)
    }

    /// The model's own function that a node calls, if it calls one.
    pub fn function(&self, node: &Node) -> Option<&Function> {
        self.functions.iter().find(|function| {
            let is_in_domain = function.domain == node.domain
                || is_standard(&function.domain) && is_standard(&node.domain);
            is_in_domain && function.name == node.operator && function.overload == node.overload
        })
    }
}

/// An operator that the model defines by other nodes.
#[derive(Clone, Message)]
pub struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "9")]
    pub opsets: Vec<Opset>,
    #[prost(string, tag = "10")]
    pub domain: String,
    /// The values of the attributes that a call leaves out.
    #[prost(message, repeated, tag = "11")]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Clone, Message)]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Clone, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializers: Vec<SparseTensor>,
}

impl Graph {
    pub fn sparse_names(&self) -> impl Iterator<Item = &String> {
        self.sparse_initializers.iter().flat_map(|sparse| &sparse.values).map(|values| &values.name)
    }

    /// The names that it defines without a node.
    pub fn given_names(&self) -> impl Iterator<Item = &String> {
        let inputs = self.inputs.iter().map(|input| &input.name);
        inputs.chain(self.initializers.iter().map(|tensor| &tensor.name)).chain(self.sparse_names())
    }

    /// The names that it uses and does not define.
    pub fn outer_names(&self) -> Vec<&String> {
        let computed = self.nodes.iter().flat_map(|node| &node.outputs);
        let mut known: HashSet<&String> = self.given_names().chain(computed).collect();
        let read = self.nodes.iter().flat_map(Node::reads);
        let used = read.chain(self.outputs.iter().map(|output| &output.name));
        used.filter(|name| known.insert(name)).collect()
    }
}

#[derive(Clone, Message)]
pub struct SparseTensor {
    #[prost(message, optional, tag = "1")]
    pub values: Option<Tensor>,
}

#[derive(Clone, Message)]
pub struct Node {
    /// An empty name stands for an optional one that is left out.
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub operator: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

impl Node {
    /// The branches of an If, or the body of a Loop or a Scan.
    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_ref())
    }

    /// Its inputs, and the names from around it that its graphs use.
    pub fn reads(&self) -> Vec<&String> {
        let given = self.inputs.iter().filter(|name| !name.is_empty());
        given.chain(self.graphs().flat_map(Graph::outer_names)).collect()
    }

    /// What messages call it.
    pub fn label(&self) -> &str {
        let mut names = std::iter::once(&self.name).chain(&self.outputs);
        names.find(|name| !name.is_empty()).map_or("", String::as_str)
    }
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub float: f32,
    #[prost(int64, tag = "3")]
    pub integer: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub text: Vec<u8>,
    #[prost(message, optional, tag = "5")]
    pub tensor: Option<Tensor>,
    #[prost(message, optional, tag = "6")]
    pub graph: Option<Graph>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub integers: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub texts: Vec<Vec<u8>>,
    /// Which of those holds its value.
    #[prost(int32, tag = "20")]
    pub ty: i32,
    /// In a function: the attribute of the call whose value it takes.
    #[prost(string, tag = "21")]
    pub reference: String,
}

#[derive(Clone, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub element: i32,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    /// Also the narrower integers, and the bits of the narrow floats.
    #[prost(int32, repeated, tag = "5")]
    pub int32s: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64s: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", tag = "9")]
    pub raw: Vec<u8>,
    #[prost(double, repeated, tag = "10")]
    pub doubles: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64s: Vec<u64>,
    #[prost(message, repeated, tag = "13")]
    pub external: Vec<Entry>,
    /// 1 if the data is external.
    #[prost(int32, tag = "14")]
    pub location: i32,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub ty: Option<Type>,
}

#[derive(Clone, Message)]
pub struct Type {
    /// Absent for a sequence, a map or an optional.
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
}

#[derive(Clone, Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Clone, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dimensions: Vec<Dimension>,
}

#[derive(Clone, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub size: Option<i64>,
    #[prost(string, tag = "2")]
    pub symbol: String,
}
