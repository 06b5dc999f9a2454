//! Calls compiled code on arrays as they lie. All that follows from their types, shapes and strides
//! is worked out once, so that a call which is like an earlier one has only its addresses to fill in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hopt_graph::Kind;
use smallvec::SmallVec;

use super::operands::{self, StandIns};
use super::{Argument, Error, Packed, Tensor, Type};
use crate::codegen::export::signature::Access;
use crate::execute::Compiled;
use crate::execute::arguments::{self, Value, Words};
use crate::execute::memory::{Extents, View};
use crate::execute::overlap::{may_repeat_cells, share_memory};
use crate::system::process;

/// All about some arguments but where they are and what they hold.
pub type Geometry = SmallVec<[i64; 36]>;

/// The arguments of one call.
pub struct Given<'a> {
    pub arguments: &'a [Option<&'a Argument<'a>>],
    geometry: Geometry,
}

impl<'a> Given<'a> {
    pub fn new(arguments: &'a [Option<&'a Argument<'a>>]) -> Given<'a> {
        let mut geometry = Geometry::new();
        for argument in arguments {
            match argument.map(|argument| &argument.value) {
                None => geometry.push(-1),
                Some(Value::Packed(_) | Value::Malformed) => geometry.push(-2),
                Some(Value::Number(element, _)) => geometry.push(-3 - *element as i64),
                Some(Value::Array { view, kind, is_writable }) => {
                    let flags = [
                        *is_writable,
                        view.is_aligned(),
                        *kind == Kind::Bool,
                        *kind == Kind::Plain(view.element),
                    ];
                    let start = (view.sizes.len() as i64) << 4 | view.element as i64;
                    geometry.push(
                        flags.into_iter().fold(start, |all, flag| all << 1 | i64::from(flag)),
                    );
                    for (size, stride) in view.sizes.iter().zip(&view.strides) {
                        geometry.push(*size);
                        geometry.push(*stride);
                    }
                }
            }
        }
        Given { arguments, geometry }
    }

    /// With `rest`, which is whatever else decides a recipe.
    pub fn key(&self, rest: impl IntoIterator<Item = i64>) -> Geometry {
        let mut key = Geometry::from_slice(&self.geometry);
        rest.into_iter().for_each(|word| key.push(word));
        key
    }

    fn argument(&self, at: usize) -> &Argument<'a> {
        self.arguments[at].expect("the geometry has it")
    }

    fn view(&self, at: usize) -> &View {
        self.argument(at).view().expect("the geometry has an array there")
    }
}

/// Code, and the constants that are packed for it.
pub struct Variant {
    pub code: Compiled,
    pub constants: Vec<Packed>,
}

/// Where a call gets one operand from. A number is a position among the [`Given`] arguments.
pub enum Supply {
    Number(usize),
    /// The caller's memory, whose axes the code takes in this order if there is one.
    InPlace(usize, Option<Vec<usize>>),
    /// A copy of that, with these strides.
    Copied(usize, Extents),
    /// A new output of this shape, for code that takes these strides.
    Made(Extents, Extents),
    /// This one of the variant's constants.
    Constant(usize),
}

struct Feed {
    supply: Supply,
    /// The number of its parameter.
    word: usize,
    ty: Type,
    access: Access,
    /// The bytes from what the code takes to the first cell.
    offset: u64,
    has_packer: bool,
}

pub struct Recipe {
    pub variant: Arc<Variant>,
    geometry: Geometry,
    /// Those of the sizes and the strides are final.
    words: Words,
    feeds: Vec<Feed>,
    /// No other has it.
    number: usize,
}

/// What a call has come to.
pub struct Results {
    /// For each operand that is written, the array that has been made for it.
    pub outputs: Vec<Option<Tensor>>,
    /// Those of a number that the code returns.
    pub bits: u64,
}

/// Stands for an array that each call will make.
fn sketch<'a>(name: &str, ty: Type, shape: &[i64], strides: &[i64]) -> Result<Argument<'a>, Error> {
    let nowhere = std::ptr::dangling_mut::<u64>().cast();
    // SAFETY: it is only checked, and no cell of it is touched.
    let sketch = unsafe { Argument::from_typed_parts(ty, nowhere, shape, strides, true) };
    if sketch.view().is_some_and(may_repeat_cells) {
        return Err(Error::Input(format!("'{name}' must have the strides {strides:?}")));
    }
    Ok(sketch)
}

impl Recipe {
    /// There is a supply for each operand. `sizes` has all that the code has.
    pub fn new(
        variant: Arc<Variant>,
        sizes: &[i64],
        supplies: Vec<Supply>,
        given: &Given<'_>,
    ) -> Result<Recipe, Error> {
        let (signature, mut feeds, mut samples) =
            (variant.code.signature(), Vec::new(), Vec::new());
        for ((word, parameter), supply) in signature.operands().zip(supplies) {
            let ty = Type(parameter.role.kind().expect("this process calls with no bare pointer"));
            let (array, name) = (parameter.array(), &parameter.name);
            samples.push(match &supply {
                Supply::Number(at) | Supply::InPlace(at, None) => {
                    Argument::new(given.argument(*at).value.clone())
                }
                Supply::InPlace(at, Some(order)) => given.argument(*at).reordered(order),
                Supply::Copied(at, strides) => sketch(name, ty, &given.view(*at).sizes, strides)?,
                Supply::Made(shape, strides) => sketch(name, ty, shape, strides)?,
                Supply::Constant(at) => (&variant.constants[*at]).into(),
            });
            feeds.push(Feed {
                supply,
                word,
                ty,
                access: array.map_or(Access::Read, |array| array.access),
                offset: array.map_or(0, |array| array.offset * ty.bytes() as i64) as u64,
                has_packer: array.is_some_and(|array| array.packer.is_some()),
            });
        }
        let words = arguments::words(signature, sizes, &samples).map_err(Error::Input)?;
        drop(samples);
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let (geometry, number) = (given.geometry.clone(), COUNT.fetch_add(1, Ordering::Relaxed));
        Ok(Recipe { variant, geometry, words, feeds, number })
    }

    /// The value of a parameter that is a size.
    pub fn size(&self, number: usize) -> i64 {
        self.words[number] as i64
    }

    /// Those of the caller's arrays, each with its position.
    fn arrays(&self) -> impl Iterator<Item = (usize, &Feed)> + Clone {
        self.feeds.iter().filter_map(|feed| match feed.supply {
            Supply::InPlace(at, _) | Supply::Copied(at, _) => Some((at, feed)),
            _ => None,
        })
    }

    fn check_apart(&self, given: &Given<'_>) -> Result<(), Error> {
        for (at, output) in self.arrays().filter(|(_, feed)| feed.access != Access::Read) {
            for (position, other) in self.arrays() {
                if position != at && share_memory(given.view(at), given.view(position)) {
                    let parameters = &self.variant.code.signature().parameters;
                    let [output, other] = [output, other].map(|feed| &parameters[feed.word].name);
                    return Err(operands::overlap(output, other));
                }
            }
        }
        Ok(())
    }

    /// `given` must have the geometry that it was made for.
    pub fn run(&self, given: &Given<'_>) -> Result<Results, Error> {
        assert!(given.geometry == self.geometry);
        self.check_apart(given)?;
        let (Variant { code, constants }, mut words) =
            (&*self.variant, Words::from_slice(&self.words));
        let (mut outputs, mut stand_ins, mut packed) =
            (Vec::new(), StandIns::default(), Vec::new());
        for &Feed { ref supply, word, ty, access, offset, has_packer } in &self.feeds {
            let is_written = access != Access::Read;
            let start = match supply {
                Supply::Number(at) => {
                    words[word] =
                        given.argument(*at).bits().expect("the geometry has a number there");
                    continue;
                }
                Supply::Constant(at) => constants[*at].start(),
                Supply::InPlace(at, _) | Supply::Copied(at, _) if has_packer => {
                    packed.push(
                        code.pack_on_heap(word, given.argument(*at)).map_err(Error::of_call)?,
                    );
                    packed[packed.len() - 1].start()
                }
                Supply::InPlace(at, _) => given.view(*at).start(),
                Supply::Copied(at, strides) => {
                    stand_ins.add(given.view(*at), strides, is_written)?
                }
                Supply::Made(shape, strides) => {
                    outputs.push(None);
                    let last = outputs.len() - 1;
                    let view = &outputs[last].insert(Tensor::new(ty, shape)?).cells.view;
                    (access == Access::Update).then(|| view.clear());
                    if view.strides == *strides {
                        view.start()
                    } else {
                        stand_ins.add(view, strides, true)?
                    }
                }
            };
            if is_written && !matches!(supply, Supply::Made(..)) {
                outputs.push(None);
            }
            words[word] = (start as u64).wrapping_sub(offset);
        }
        if !process::has_room_for_threads(code.threads, [self.number, 0]) {
            return Err(Error::OutOfMemory);
        }
        // SAFETY: the words were checked against the signature for arrays that lie as these do. Each is the
        // caller's, and apart from all that is written, or else it is this call's own.
        let bits = unsafe { code.call_guarded(&words) }.map_err(Error::of_call)?;
        stand_ins.write_back();
        Ok(Results { outputs, bits })
    }
}
