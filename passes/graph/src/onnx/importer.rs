//! The graph so far, and what each of a model's names stands for in it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::te::{Compute, Dag, Data, axes};

use super::{proto, tensors};
use crate::graph::{Graph, Node, ValueId};
use crate::{Array, Kind, check_names};

pub const OPSETS: std::ops::RangeInclusive<i64> = 1..=29;

/// What the user says of the inputs.
#[derive(Clone, Copy)]
pub struct Bindings<'a> {
    pub arrays: &'a [(String, Array)],
    pub shapes: &'a [(String, Vec<i64>)],
}

/// What a name of the model stands for.
#[derive(Clone, Copy)]
pub struct Named {
    pub value: ValueId,
    /// Its type in the model. One that is a narrow float may have a value of `f32`, not yet rounded.
    pub kind: Kind,
}

pub struct Importer<'a> {
    pub graph: Graph,
    pub path: &'a Path,
    pub opset: i64,
    pub names: HashMap<&'a str, Named>,
    /// The number of the node that computes each value.
    producers: HashMap<ValueId, usize>,
    /// The values of inputs, should they turn out to decide a shape.
    given: HashMap<ValueId, &'a Array>,
}

/// The size that each dimension's name has had in the shapes given, or `None` if it has had several.
/// Exporters name unrelated dimensions alike, so names only fill in the shapes that are left out.
type Symbols<'a> = HashMap<&'a str, Option<i64>>;

/// The shape of an input, which has to fit the declared one.
fn bind_shape<'a>(
    name: &str,
    declared: Option<&'a proto::Shape>,
    given: Option<&[i64]>,
    symbols: &mut Symbols<'a>,
) -> Result<Vec<i64>> {
    let ask = || {
        format!(
            "the shape of the input '{name}' is not fixed; give it with --shape {name}=AxBx... or --input"
        )
    };
    let Some(declared) = declared else { return given.map(Vec::from).with_context(ask) };
    let fixed = |dimension: &proto::Dimension| dimension.size.filter(|size| *size >= 0);
    let Some(given) = given else {
        let size =
            |dimension| fixed(dimension).or_else(|| *symbols.get(dimension.symbol.as_str())?);
        return declared.dimensions.iter().map(size).collect::<Option<_>>().with_context(ask);
    };
    let spell = |dimension: &proto::Dimension| match (fixed(dimension), dimension.symbol.as_str()) {
        (Some(size), _) => size.to_string(),
        (None, "") => "?".into(),
        (None, symbol) => symbol.into(),
    };
    let pairs = || declared.dimensions.iter().zip(given.iter().copied());
    ensure!(
        given.len() == declared.dimensions.len()
            && pairs().all(|(dimension, size)| fixed(dimension).is_none_or(|fixed| fixed == size)),
        "the input '{name}' must have the shape [{}], but has {given:?}",
        declared.dimensions.iter().map(spell).collect::<Vec<_>>().join(", ")
    );
    for (dimension, size) in pairs().filter(|(each, _)| !["", "?"].contains(&each.symbol.as_str()))
    {
        symbols.entry(&dimension.symbol).or_insert(Some(size)).take_if(|known| *known != size);
    }
    Ok(given.into())
}

impl<'a> Importer<'a> {
    pub fn new(path: &'a Path, opset: i64) -> Importer<'a> {
        let (graph, names, producers, given) = Default::default();
        Importer { graph, path, opset, names, producers, given }
    }

    pub fn declare(&mut self, source: &'a proto::Graph, bindings: Bindings<'a>) -> Result<()> {
        let (first, last) = (OPSETS.start(), OPSETS.end());
        ensure!(
            OPSETS.contains(&self.opset),
            "it has opset {}, and hopt reads opsets {first} to {last}",
            self.opset
        );
        let arrays: HashMap<&str, &Array> =
            bindings.arrays.iter().map(|(name, array)| (name.as_str(), array)).collect();
        let shapes: HashMap<&str, &[i64]> =
            bindings.shapes.iter().map(|(name, shape)| (name.as_str(), &shape[..])).collect();
        let array = |name: &str| arrays.get(name).copied();
        let shape = |name: &str| shapes.get(name).copied();
        // An initializer that is listed as an input is its default.
        let defaults: HashSet<&String> =
            source.initializers.iter().map(|tensor| &tensor.name).collect();
        let is_given = |name: &str| array(name).is_some() || shape(name).is_some();
        let inputs: Vec<&proto::ValueInfo> = source
            .inputs
            .iter()
            .filter(|input| is_given(&input.name) || !defaults.contains(&input.name))
            .collect();
        let given = bindings
            .arrays
            .iter()
            .map(|(name, _)| name)
            .chain(bindings.shapes.iter().map(|(name, _)| name));
        check_names(given, &inputs.iter().map(|input| input.name.as_str()).collect::<Vec<_>>())?;

        // Those that are given bind the symbols for the others.
        let mut symbols = Symbols::new();
        let mut order = inputs.clone();
        order.sort_by_key(|input| !is_given(&input.name));
        for proto::ValueInfo { name, ty } in order {
            let ty = ty
                .as_ref()
                .and_then(|ty| ty.tensor.as_ref())
                .with_context(|| format!("the input '{name}' is not a tensor"))?;
            let kind = tensors::kind(ty.element.into())
                .with_context(|| format!("in the input '{name}'"))?;
            let own = array(name)
                .map(|array| array.check_kind(kind, name).map(|()| &array.data.shape[..]))
                .transpose()?;
            ensure!(
                own.zip(shape(name)).is_none_or(|(own, stated)| own == stated),
                "the array for '{name}' does not have its --shape"
            );
            let shape = bind_shape(name, ty.shape.as_ref(), own.or(shape(name)), &mut symbols)?;
            tensors::cells(&shape).with_context(|| format!("in the input '{name}'"))?;
            let value = self.graph.add(name, kind, &shape);
            ensure!(
                self.names.insert(name, Named { value, kind }).is_none(),
                "there are two inputs '{name}'"
            );
            self.given.extend(array(name).map(|array| (value, array)));
        }
        self.graph.inputs =
            inputs.iter().map(|input| self.names[input.name.as_str()].value).collect();
        Ok(())
    }

    /// Reads the initializers that `nodes` or the outputs use. The others may be of any type.
    pub fn load(&mut self, source: &'a proto::Graph, nodes: &[&proto::Node]) -> Result<()> {
        let read = nodes.iter().flat_map(|node| &node.inputs);
        let used: HashSet<&String> = read
            .chain(source.outputs.iter().map(|output| &output.name))
            .filter(|name| !self.names.contains_key(name.as_str()))
            .collect();
        if let Some(name) = source.sparse_names().find(|name| used.contains(name)) {
            bail!("the initializer '{name}' is sparse, which is not supported");
        }
        for tensor in source.initializers.iter().filter(|tensor| used.contains(&tensor.name)) {
            let Array { kind, data } = tensors::read(tensor, self.path)
                .with_context(|| format!("in the initializer '{}'", tensor.name))?;
            let value = self.graph.add_constant(&tensor.name, kind, data);
            self.names.insert(&tensor.name, Named { value, kind });
        }
        Ok(())
    }

    pub fn push(&mut self, node: Node) {
        let at = self.graph.nodes.len();
        self.producers.extend(node.outputs.iter().map(|output| (*output, at)));
        self.graph.nodes.push(node);
    }

    /// The value, held in the type that it is named with. An output has to be.
    pub fn converted(&mut self, name: &str, Named { value, kind }: Named) -> ValueId {
        let own = self.graph[value].clone();
        if own.kind == kind {
            return value;
        }
        let result = self.graph.add(name, kind, &own.shape);
        if own.cells() > 0 {
            let mut dag = Dag::default();
            let rank = own.shape.len();
            let cell = dag.input("in0", own.kind.storage(), &own.shape).at(axes(0..rank));
            let formula = Compute::numbered(rank, None, cell.cast(kind.storage()));
            let cast = dag.define("t0", &own.shape, formula);
            dag.output(cast);
            self.push(Node::computing(name, "Cast", vec![value], vec![result], dag));
        }
        result
    }

    /// Works out a value that a shape depends on. An input on the way becomes a constant.
    pub fn evaluate(&mut self, wanted: ValueId) -> Result<Arc<Data>> {
        let (mut pending, mut nodes) = (vec![wanted], BTreeSet::new());
        while let Some(value) = pending.pop() {
            match self.producers.get(&value) {
                _ if self.graph[value].constant.is_some() => {}
                Some(&at) => pending.extend(
                    nodes.insert(at).then_some(&self.graph.nodes[at].inputs).into_iter().flatten(),
                ),
                None => {
                    let (name, element) =
                        (&self.graph[value].name, self.graph[value].kind.storage());
                    let array = self.given.get(&value).with_context(|| {
                        format!(
                            "the input '{name}' decides a shape, so give its value with --input"
                        )
                    })?;
                    self.graph[value].constant =
                        Some(Arc::new(Data { element, ..array.data.clone() }));
                    self.graph.fixed.push(value);
                }
            }
        }
        nodes.into_iter().for_each(|at| _ = self.graph.evaluate(&self.graph.nodes[at].clone()));
        self.graph[wanted].constant.clone().context("a value that decides a shape is not constant")
    }
}
