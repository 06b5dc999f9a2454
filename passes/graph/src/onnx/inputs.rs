//! The inputs of a model: which of their axes are fixed, and which each call decides.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, bail, ensure};

use super::importer::{Importer, Named, Undecided};
use super::{proto, tensors};
use crate::sizes::{Axis, Dim, MAX_SIZE};
use crate::{Array, check_names};

/// What kernels are planned for, unless the user says: a batch, the side of an image, and any other.
const TYPICAL_BATCH: i64 = 1;
const TYPICAL_SIDE: i64 = 224;
const TYPICAL_LENGTH: i64 = 128;

/// What the user says of a dimension.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bound {
    /// The least and the most. With it, a shape that is given does not fix the dimension.
    pub range: Option<[i64; 2]>,
    pub typical: Option<i64>,
}

/// What the user says of the inputs.
#[derive(Clone, Copy, Default)]
pub struct Bindings<'a> {
    pub arrays: &'a [(String, Array)],
    pub shapes: &'a [(String, Vec<i64>)],
    /// By a dimension's name, or by `INPUT:AXIS`.
    pub dimensions: &'a [(String, Bound)],
    /// Whether each dimension is fixed at its typical size.
    pub is_typical: bool,
    /// That of the CPU, whose instructions decide the form of some quantized operators. `None` for a GPU.
    pub cpu: Option<hopt_passes::machine::Isa>,
}

impl Bindings<'_> {
    pub(super) fn gives(&self, name: &str) -> bool {
        let arrays = self.arrays.iter().map(|(name, _)| name);
        arrays.chain(self.shapes.iter().map(|(name, _)| name)).any(|given| given == name)
    }
}

impl proto::Dimension {
    pub fn fixed(&self) -> Option<i64> {
        self.size.filter(|size| *size >= 0)
    }

    /// Nothing if it has none.
    pub fn name(&self) -> &str {
        if self.symbol == "?" || self.fixed().is_some() { "" } else { &self.symbol }
    }
}

impl std::fmt::Display for proto::Shape {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |dimension: &proto::Dimension| match (dimension.fixed(), dimension.name()) {
            (Some(size), _) => size.to_string(),
            (None, "") => "?".into(),
            (None, name) => name.into(),
        };
        write!(out, "[{}]", Vec::from_iter(self.dimensions.iter().map(spell)).join(", "))
    }
}

/// An input, with all that is said of it.
struct Input<'a> {
    name: &'a str,
    kind: crate::Kind,
    declared: proto::Shape,
    shape: Option<&'a [i64]>,
}

impl<'a> Input<'a> {
    fn new(
        port: &'a proto::ValueInfo,
        array: Option<&'a Array>,
        stated: Option<&'a [i64]>,
    ) -> Result<Self> {
        let name = &port.name;
        let ty = port.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
        let ty = ty.with_context(|| format!("the input '{name}' is not a tensor"))?;
        let kind =
            tensors::kind(ty.element.into()).with_context(|| format!("in the input '{name}'"))?;
        let own =
            array.map(|it| it.check_kind(kind, name).map(|()| &it.data.shape[..])).transpose()?;
        ensure!(
            own.zip(stated).is_none_or(|(own, stated)| own == stated),
            "the array for '{name}' does not have its --shape"
        );
        let shape = own.or(stated);
        let unnamed =
            |shape: &[i64]| proto::Shape { dimensions: vec![Default::default(); shape.len()] };
        let declared = ty.shape.clone().or(shape.map(unnamed)).with_context(|| {
            Undecided(format!("the model does not state the rank of the input '{name}'; give its shape with --shape {name}=AxBx... or --input"))
        })?;
        if let Some(given) = shape {
            let fits =
                |(own, size): (&proto::Dimension, &i64)| own.fixed().is_none_or(|it| it == *size);
            ensure!(
                given.len() == declared.dimensions.len()
                    && declared.dimensions.iter().zip(given).all(fits),
                "the input '{name}' must have the shape {declared}, but has {given:?}"
            );
        }
        Ok(Input { name, kind, declared, shape })
    }

    /// What a flag may call an axis, the more particular first.
    fn names_of(&self, axis: usize) -> [String; 2] {
        [format!("{}:{axis}", self.name), self.declared.dimensions[axis].name().into()]
    }

    fn usual_size(&self, axis: usize) -> i64 {
        match &self.declared.dimensions[..] {
            [_, _, ..] if axis == 0 => TYPICAL_BATCH,
            [_, _, down, across] if axis > 1 && down.fixed().or(across.fixed()).is_none() => {
                TYPICAL_SIDE
            }
            _ => TYPICAL_LENGTH,
        }
    }
}

/// The size that each dimension's name has in the shapes given, or `None` if it has several.
/// Exporters name unrelated dimensions alike, so names only fill in the shapes that are left out.
fn sizes_by_name<'a>(inputs: &'a [Input<'_>]) -> HashMap<&'a str, Option<i64>> {
    let mut sizes = HashMap::new();
    for input in inputs {
        let pairs = input.declared.dimensions.iter().zip(input.shape.unwrap_or_default());
        for (dimension, size) in pairs.filter(|(dimension, _)| !dimension.name().is_empty()) {
            sizes.entry(dimension.name()).or_insert(Some(*size)).take_if(|known| known != size);
        }
    }
    sizes
}

fn check_dimensions(inputs: &[Input<'_>], bounds: &[(String, Bound)]) -> Result<()> {
    let axes = || {
        inputs.iter().flat_map(|it| (0..it.declared.dimensions.len()).map(move |axis| (it, axis)))
    };
    for (name, _) in bounds {
        if name.is_empty() || !axes().any(|(input, axis)| input.names_of(axis).contains(name)) {
            let open =
                axes().filter(|(input, axis)| input.declared.dimensions[*axis].fixed().is_none());
            let names = open
                .filter_map(|(it, axis)| it.names_of(axis).into_iter().rfind(|it| !it.is_empty()));
            let mut seen = HashSet::new();
            match Vec::from_iter(names.filter(|name| seen.insert(name.clone()))).join("', '") {
                all if all.is_empty() => {
                    bail!("there is no dimension '{name}'; the model fixes every size")
                }
                all => bail!("there is no dimension '{name}'; the dimensions are '{all}'"),
            }
        }
    }
    Ok(())
}

/// Makes each axis a symbol, and has every call check it.
fn shape_of(
    importer: &Importer<'_>,
    (port, input): (usize, &Input<'_>),
    Bindings { dimensions: bounds, is_typical, .. }: Bindings<'_>,
    by_name: &HashMap<&str, Option<i64>>,
) -> Result<Vec<Dim>> {
    let (sizes, name) = (&importer.graph.sizes, input.name);
    let (mut axes, mut of_fixed, mut spelled) = (Vec::new(), Vec::new(), Vec::new());
    for (number, dimension) in input.declared.dimensions.iter().enumerate() {
        let stated = input
            .names_of(number)
            .map(|own| bounds.iter().find(|(it, _)| *it == own).map(|(_, it)| *it));
        let given = input.shape.map(|shape| shape[number]);
        let range = stated.iter().flatten().find_map(|bound| bound.range);
        let own = Axis { port, input: name.into(), number, name: dimension.name().into() };
        let title = match dimension.name() {
            "" => format!("{name}.shape[{number}]"),
            named => format!("{name}.shape[{number}] ({named})"),
        };
        let outside = |[least, most]: [i64; 2]| match least == most {
            true => format!("{title} must be {least}"),
            false => format!("{title} must be from {least} to {most}"),
        };
        if let Some((range, size)) = range.zip(dimension.fixed().or(given)) {
            ensure!((range[0]..=range[1]).contains(&size), "{}, but is {size}", outside(range));
        }
        let implied = given.or_else(|| *by_name.get(dimension.name())?);
        let [least, most] = (dimension.fixed().map(|size| [size; 2]).or(range))
            .or(implied.map(|size| [size; 2]))
            .unwrap_or([0, MAX_SIZE]);
        let typical = stated.iter().flatten().find_map(|bound| bound.typical);
        if let Some(typical) = typical.filter(|_| least < most) {
            ensure!(
                (least..=most).contains(&typical),
                "{}, so it cannot typically be {typical}",
                outside([least, most])
            );
        }
        let typical = typical.unwrap_or(input.usual_size(number));
        let [least, most] =
            if is_typical { [typical.clamp(least, most); 2] } else { [least, most] };
        let size = sizes.axis(own, [least, most], typical);
        let conditions = [&size - least, -&size + most];
        match least == most {
            true => of_fixed.extend(conditions),
            false => sizes.demand(&conditions, outside([least, most])),
        }
        spelled.push(if least == most { least.to_string() } else { size.to_string() });
        axes.push(size.resolved());
    }
    if !of_fixed.is_empty() {
        sizes.demand(
            &of_fixed,
            format!("the input '{name}' must have the shape [{}]", spelled.join(", ")),
        );
    }
    tensors::cells(&axes).with_context(|| format!("in the input '{name}'"))?;
    Ok(axes)
}

/// Adds the inputs to the graph.
pub fn declare<'a>(
    importer: &mut Importer<'a>,
    source: &proto::Graph,
    bindings: Bindings<'a>,
) -> Result<()> {
    let arrays: HashMap<&String, &Array> =
        bindings.arrays.iter().map(|(name, it)| (name, it)).collect();
    let shapes: HashMap<&String, &[i64]> =
        bindings.shapes.iter().map(|(name, it)| (name, &it[..])).collect();
    // An initializer that is listed as an input is its default.
    let defaults: HashSet<&String> =
        source.initializers.iter().map(|tensor| &tensor.name).collect();
    let is_input =
        |name| !defaults.contains(name) || arrays.contains_key(name) || shapes.contains_key(name);
    let ports = Vec::from_iter(source.inputs.iter().filter(|port| is_input(&port.name)));
    let given = bindings
        .arrays
        .iter()
        .map(|(name, _)| name)
        .chain(bindings.shapes.iter().map(|(name, _)| name));
    check_names(given, &Vec::from_iter(ports.iter().map(|port| port.name.as_str())))?;

    let inputs = ports.iter().map(|port| {
        Input::new(port, arrays.get(&port.name).copied(), shapes.get(&port.name).copied())
    });
    let inputs: Vec<Input<'_>> = inputs.collect::<Result<_>>()?;
    check_dimensions(&inputs, bindings.dimensions)?;
    let by_name = sizes_by_name(&inputs);
    for (port, input) in inputs.iter().enumerate() {
        let shape = shape_of(importer, (port, input), bindings, &by_name)?;
        let (name, kind) = (input.name, input.kind);
        ensure!(importer.find(name).is_none(), "there are two inputs '{name}'");
        let value = importer.graph.add(name, kind, &shape);
        importer.define(name, Named { value, kind });
        importer.graph.inputs.push(value);
        importer.given.extend(arrays.get(&ports[port].name).map(|array| (value, *array)));
    }
    Ok(())
}
