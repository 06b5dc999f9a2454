//! A compiled expression or MLIR function, which takes its arguments by name and as they lie.

use std::sync::Arc;

use anyhow::{bail, ensure};
use hopt_graph::Kind;
use hopt_passes::ir::{Affine, Scalar};
use hopt_passes::te::{self, Arrangement, Data, Definition};

use super::kept::Kept;
use super::operands::{self, Operand, StandIns};
use super::recipe::{Geometry, Given, Recipe, Results, Supply, Variant};
use super::{Argument, Compiler, Error, Extent, Port, Source, Tensor, Type};
use crate::codegen::export::signature::{Access, Parameter, Returns, Role, Signature};
use crate::codegen::export::{self, results};
use crate::codegen::{Options, expression};
use crate::content::Content;
use crate::execute::Compiled;
use crate::execute::arguments::{self, Known, Value};
use crate::execute::memory::{Extents, dense_strides};
use crate::execute::prepare::{self, Built};
use crate::mlir::source;

/// The kernels that an expression keeps for arrays that lie otherwise than it declares.
const MAX_VARIANTS: usize = 16;
/// The kinds of call that it remembers.
const MAX_RECIPES: usize = 64;

/// The value of each constant that was given, with its number among the operands.
type Constants = Arc<Vec<(usize, Tensor)>>;

fn with_constants(code: Compiled, constants: &Constants) -> anyhow::Result<Variant> {
    let numbers = Vec::from_iter(code.signature().operands().map(|(number, _)| number));
    let packed = constants.iter().map(|(at, value)| code.pack(numbers[*at], &value.into()));
    Ok(Variant { constants: packed.collect::<Result<_, _>>()?, code })
}

/// Machine code for a tensor expression or an MLIR function. It is `Send` and `Sync`.
///
/// ```
/// use hopt::{Compiler, Source};
/// use ndarray::array;
///
/// let text = "size N
///             input X: f32[N, 2]
///             output Y[i: N] = sum[k: 2] X[i, k]";
/// let sums = Compiler::new().function(Source::in_memory(text))?;
/// let x = array![[1.0_f32, 2.0, 3.0], [10.0, 20.0, 30.0]];
/// let outputs = sums.call(&[("X", x.t().into())])?;
/// assert_eq!(outputs[0].as_ref().unwrap().view::<f32>()?, array![11.0, 22.0, 33.0].into_dyn());
/// # Ok::<(), hopt::Error>(())
/// ```
pub struct Function {
    compiler: Compiler,
    expression: Option<Arc<te::Function>>,
    declared: Arc<Variant>,
    variants: Arc<Kept<Vec<Option<Arrangement>>, Variant>>,
    constants: Constants,
    /// The parameters that a call may name.
    named: Vec<usize>,
    /// Those that are sizes of its results, which only a call shows.
    open: Vec<usize>,
    recipes: Arc<Kept<Geometry, Recipe>>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// Among the outputs, if it returns one.
    place_of_number: usize,
}

fn is_written(parameter: &Parameter) -> bool {
    parameter.array().is_some_and(|array| array.access != Access::Read)
}

/// Whether it is an array that a call need not give.
fn is_result(parameter: &Parameter) -> bool {
    parameter.array().is_some_and(|array| array.access == Access::Write)
}

fn port(parameter: &Parameter, expression: Option<&te::Function>) -> Port {
    let extent = |size: &Affine| match (size.as_constant(), expression) {
        (Some(size), _) => Extent::Fixed(size),
        (None, Some(function)) => Extent::Named(function.spell(size)),
        (None, None) => Extent::Open,
    };
    let shape = parameter.array().iter().flat_map(|array| &array.shape).map(extent).collect();
    Port { name: parameter.name.clone(), ty: parameter.role.kind().map(Type), shape: Some(shape) }
}

/// The number of each named constant among the operands.
fn place_constants(
    expression: Option<&te::Function>,
    given: Vec<(String, Tensor)>,
) -> anyhow::Result<Constants> {
    let mut placed: Vec<(usize, Tensor)> = Vec::new();
    for (name, value) in given {
        let found = expression.and_then(|function| {
            let (dag, id) = (function.typical(), function.typical().named(&name)?);
            let at = expression::operands(function).iter().position(|operand| *operand == id)?;
            (dag[id].definition == Definition::Constant).then_some((
                at,
                &dag[id],
                export::expression::kind(function, id),
            ))
        });
        let Some((at, tensor, kind)) = found.filter(|(at, ..)| placed.iter().all(|it| it.0 != *at))
        else {
            bail!(Error::Name(format!("there is no constant '{name}', or it is given twice")));
        };
        let (argument, wanted) = (Argument::from(&value), Type(kind));
        Operand::new(&name, &argument, Some(wanted), false)?.check_shape(&tensor.shape)?;
        placed.push((at, value));
    }
    Ok(Arc::new(placed))
}

/// The code, the parameters that are sizes of its results, and how many results follow a number.
fn compile_mlir(
    source: source::Source,
    compiler: &Compiler,
    options: &Options,
) -> anyhow::Result<(Compiled, Vec<usize>, usize)> {
    ensure!(
        compiler.trusts_mlir,
        "MLIR may touch any memory, so it needs `Compiler::trusting_mlir`"
    );
    let Built { code, public, remembers, .. } =
        prepare::Function { source, entry: compiler.entry.clone() }.compile(options)?;
    let first_result = code.signature().parameters.iter().position(is_result).unwrap_or(usize::MAX);
    let sizes = code.signature().sizes().map(|(number, _)| number);
    let open = Vec::from_iter(sizes.filter(|number| *number > first_result));
    ensure!(
        open.is_empty() || !remembers,
        "a function whose results have dynamic sizes may be run twice, so its module must have no global variable"
    );
    Ok((code, open, public.results_after_number))
}

impl Compiler {
    /// Compiles a tensor expression or, after [`Compiler::trusting_mlir`], a function of an MLIR module.
    pub fn function(&self, source: impl Into<Source>) -> Result<Function, Error> {
        self.function_with(source, &[])
    }

    /// The same, with the values of some of an expression's constants. Each is copied and packed
    /// once, and calls do not give it.
    pub fn function_with(
        &self,
        source: impl Into<Source>,
        constants: &[(&str, Argument<'_>)],
    ) -> Result<Function, Error> {
        let copy = |(name, argument): &(&str, Argument<'_>)| {
            let Operand { ty, view, .. } = Operand::new(name, argument, None, false)?;
            Ok((name.to_string(), Tensor::copy_of(ty, view)?))
        };
        let constants = constants.iter().map(copy).collect::<Result<_, Error>>()?;
        let (source, settings, compiler) = (source.into(), self.settings()?, self.clone());
        self.compile(move |options| {
            Function::new(source.read(settings)?, constants, compiler.settled(options), options)
        })
    }
}

impl Function {
    fn new(
        content: Content,
        constants: Vec<(String, Tensor)>,
        compiler: Compiler,
        options: &Options,
    ) -> anyhow::Result<Function> {
        let expression = match &content {
            Content::Expression(function) => Some(Arc::new((**function).clone())),
            _ => None,
        };
        let constants = place_constants(expression.as_deref(), constants)?;
        let (code, open, after_number) = match content {
            Content::Expression(function) => {
                (Compiled::as_chosen(&function, options)?, Vec::new(), 0)
            }
            Content::Module(source) => compile_mlir(source, &compiler, options)?,
            Content::Model(_) => bail!("this is an ONNX model, and not an expression or MLIR"),
        };
        let signature = code.signature();
        let is_given = |at: usize| constants.iter().any(|(own, _)| *own == at);
        let operands = signature
            .operands()
            .enumerate()
            .filter(|(at, (_, it))| !is_given(*at) && it.name != results::SIZES);
        let operands = Vec::from_iter(operands.map(|(_, operand)| operand));
        let ports = |is_wanted: fn(&Parameter) -> bool| {
            let wanted = operands.iter().filter(|(_, parameter)| is_wanted(parameter));
            Vec::from_iter(wanted.map(|(_, parameter)| port(parameter, expression.as_deref())))
        };
        let (inputs, mut outputs) = (ports(|it| !is_result(it)), ports(is_written));
        let place_of_number = outputs.len() - after_number;
        if let Returns::Number(element) = signature.returns {
            outputs.insert(
                place_of_number,
                port(&Parameter::new("return", Role::Number(element)), None),
            );
        }
        let sizes = signature.sizes().map(|(number, _)| number).filter(|_| expression.is_some());
        Ok(Function {
            named: operands.iter().map(|(number, _)| *number).chain(sizes).collect(),
            declared: with_constants(code, &constants)?.into(),
            variants: Kept::new(MAX_VARIANTS),
            recipes: Kept::new(MAX_RECIPES),
            compiler,
            expression,
            constants,
            open,
            inputs,
            outputs,
            place_of_number,
        })
    }

    /// What it reads, in order. That includes an output that it adds to or updates.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What it writes, in order: an MLIR function's arguments first, and then its results.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn signature(&self) -> &Signature {
        self.declared.code.signature()
    }

    /// Runs on its inputs, on the outputs to write in place, and on each symbolic size that no shape
    /// decides, as an `i64`. Returns an entry for each output, which is `None` if it was given. One
    /// that is added to and is not given starts as zeros.
    ///
    /// An expression takes any strides without a copy, and compiles a kernel for each new kind. An MLIR
    /// function gets a copy of an array that does not have the layout of its memref.
    pub fn call(&self, arguments: &[(&str, Argument<'_>)]) -> Result<Vec<Option<Tensor>>, Error> {
        let parameters = &self.signature().parameters;
        let names = self.named.iter().map(|number| parameters[*number].name.as_str());
        let arguments = operands::by_name(arguments, names, "argument")?;
        let given = Given::new(&arguments);
        let is_size =
            |(number, _): &(&usize, _)| matches!(parameters[**number].role, Role::Size(_));
        let sizes = self.named.iter().zip(&arguments).filter(is_size);
        let key = given.key(sizes.filter_map(|(_, size)| Some((*size)?.bits()? as i64)));
        let recipe = match self.recipes.get(&key) {
            Some(known) => known,
            None => self.recipes.put(key.clone(), self.plan(&given, &[])?),
        };
        let Results { mut outputs, bits } = if self.open.is_empty() {
            recipe.run(&given)
        } else {
            self.run_until_sized(recipe, key, &given)
        }?;
        if let Returns::Number(element) = self.signature().returns {
            let number = Tensor::new(Type(Kind::Plain(element)), &[])?;
            let bytes = bits.to_le_bytes()[..element.bytes() as usize].into();
            number.cells.view.write(&Data { element, shape: Vec::new(), bytes });
            outputs.insert(self.place_of_number, Some(number));
        }
        Ok(outputs)
    }

    /// Checks the types and the ranks. Returns what is then known of the sizes, and each array with the
    /// number of its parameter. `found` are the sizes of the results, if a call has shown them.
    fn admit<'a>(
        &'a self,
        given: &Given<'a>,
        found: &[i64],
    ) -> Result<(Known, Vec<(usize, Operand<'a>)>), Error> {
        let (signature, mut arrays) = (self.signature(), Vec::new());
        let mut known = arguments::with_sizes(signature, &[]);
        self.open.iter().zip(found).for_each(|(number, size)| known[*number] = Some(*size));
        for (&number, argument) in self.named.iter().zip(given.arguments) {
            let parameter @ Parameter { name, role, .. } = &signature.parameters[number];
            match (role, argument) {
                (Role::Size(_), Some(size)) => {
                    known[number] = Some(bits(name, size, Scalar::I64)? as i64)
                }
                (Role::Number(element), Some(scalar)) => _ = bits(name, scalar, *element)?,
                (Role::Array(array), Some(argument)) => {
                    let operand = Operand::new(
                        name,
                        argument,
                        Some(Type(array.kind)),
                        is_written(parameter),
                    )?;
                    let (rank, found) = (array.shape.len(), &operand.view.sizes);
                    if rank != found.len() {
                        return Err(Error::Input(format!(
                            "'{name}' must have the rank {rank}, but has the shape {found:?}"
                        )));
                    }
                    arrays.push((number, operand));
                }
                (Role::Size(_), None) => {}
                (_, None) if is_written(parameter) => {}
                _ => return Err(Error::Name(format!("the argument '{name}' is missing"))),
            }
        }
        arguments::solve(
            signature,
            &mut known,
            arrays.iter().map(|(at, it)| (*at, &it.view.sizes[..])),
        );
        self.open.iter().for_each(|number| _ = known[*number].get_or_insert(0));
        arguments::check_sizes(signature, &known).map_err(Error::Input)?;
        Ok((known, arrays))
    }

    fn plan(&self, given: &Given<'_>, found: &[i64]) -> Result<Recipe, Error> {
        let (signature, (known, arrays)) = (self.signature(), self.admit(given, found)?);
        let (mut supplies, mut arrangements) = (Vec::new(), Vec::new());
        for (at, (number, parameter)) in signature.operands().enumerate() {
            let position =
                || self.named.iter().position(|own| *own == number).expect("it is given");
            let operand = arrays.iter().find(|(own, _)| *own == number);
            let constant = self.constants.iter().position(|(own, _)| *own == at);
            supplies.push(match (parameter.array(), operand, constant) {
                (_, _, Some(constant)) => Supply::Constant(constant),
                (None, ..) => Supply::Number(position()),
                (Some(array), None, _) => {
                    Supply::Made(arguments::shape(array, &known), arguments::strides(array, &known))
                }
                (Some(array), Some((_, operand @ Operand { view, .. })), _) => {
                    operand.check_shape(&arguments::shape(array, &known))?;
                    let may_vary = self.expression.as_ref().is_some_and(|it| !is_constant(it, at));
                    match operands::arrangement(view).filter(|_| may_vary && view.is_aligned()) {
                        _ if arguments::admit("", array, view, &mut known.clone()).is_ok() => {
                            Supply::InPlace(position(), None)
                        }
                        Some(arrangement) => {
                            arrangements.resize(at, None);
                            arrangements.push(Some(arrangement.clone()));
                            Supply::InPlace(position(), Some(arrangement.order))
                        }
                        None => Supply::Copied(position(), arguments::strides(array, &known)),
                    }
                }
            });
        }
        let variant = if arrangements.is_empty() {
            self.declared.clone()
        } else {
            self.variant_for(arrangements)?
        };
        let sizes = Vec::from_iter(signature.sizes().filter_map(|(number, _)| known[number]));
        Recipe::new(variant, &sizes, supplies, given)
    }

    /// A result is stored only if it has the sizes of its room. So a recipe has those that were last
    /// seen. If they are wrong, the call is undone, and made again.
    fn run_until_sized(
        &self,
        mut recipe: Arc<Recipe>,
        key: Geometry,
        given: &Given<'_>,
    ) -> Result<Results, Error> {
        let mut before = StandIns::default();
        for (_, Operand { view, .. }) in
            self.admit(given, &[])?.1.iter().filter(|(_, it)| it.is_written)
        {
            before.add(view, &dense_strides(&view.sizes), true)?;
        }
        for _ in 0..2 {
            let mut results = recipe.run(given)?;
            let report = results.outputs.pop().flatten().expect("the sizes are its last output");
            let found = Extents::from_iter(report.view::<i64>()?.iter().copied());
            if self.open.iter().map(|number| recipe.size(*number)).eq(found.iter().copied()) {
                return Ok(results);
            }
            before.write_back();
            recipe = self.recipes.put(key.clone(), self.plan(given, &found)?);
        }
        Err(Error::Input("the sizes of the results differ from one call to the next".into()))
    }

    fn variant_for(&self, arrangements: Vec<Option<Arrangement>>) -> Result<Arc<Variant>, Error> {
        if let Some(known) = self.variants.get(&arrangements) {
            return Ok(known);
        }
        let function = self.expression.clone().expect("only an expression is arranged");
        let constants = self.constants.clone();
        self.variants.compile_as(arrangements.clone(), &self.compiler, move |options| {
            with_constants(Compiled::arranged(&function, &arrangements, options)?, &constants)
        })
    }
}

/// Those of a number, or of an array without axes.
fn bits(name: &str, argument: &Argument<'_>, wanted: Scalar) -> Result<u64, Error> {
    let has_type = match &argument.value {
        Value::Number(element, _) => *element == wanted,
        Value::Array { kind, .. } => *kind == Kind::Plain(wanted),
        _ => false,
    };
    let complaint = || Error::Type(format!("'{name}' must be one number of the type {wanted}"));
    argument.bits().filter(|_| has_type).ok_or_else(complaint)
}

fn is_constant(function: &te::Function, operand: usize) -> bool {
    let mut inputs = function.typical().tensors.iter().filter(|it| it.compute().is_none());
    inputs.nth(operand).is_some_and(|input| input.definition == Definition::Constant)
}
