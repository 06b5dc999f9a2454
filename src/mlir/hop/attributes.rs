//! The attributes of `hop.matmul`: reading them with care, and writing the planner's choices.

use hopt_passes::ir::{Affine, Packing, Scalar};
use hopt_passes::pass::blis::GivenTile;
use hopt_passes::plan::Plan;
use hopt_passes::product::{Axis, Factor, Operand, Reading, Request, Resident, TILE_NAMES, Tiles};

use super::Matmul;
use super::operands::MAX_SIZE;
use crate::diagnostic::Failed;
use crate::mlir::affine::{self, Unreadable};
use crate::mlir::{
    Attribute, AttributeLike, Op, OpExt, OperationLike, attribute, context, error_at, raw,
};

const RESIDENT: &str = "hopt.resident";
const VECTORIZE: &str = "hopt.vectorize";
const PACK: [&str; 2] = ["hopt.pack_a", "hopt.pack_b"];
/// The tile attributes that `-hopt-auto` wrote, as opposed to the user.
const CHOSEN: &str = "hopt.chosen";
const VARIANTS: &str = "hopt.variants";
const BOUNDS: [&str; 3] = ["max_M", "max_N", "max_K"];
const FALLBACK: &str = "fallback";
pub const UNSIGNED: [&str; 2] = ["hopt.unsigned_a", "hopt.unsigned_b"];
pub const ZERO_POINT: [&str; 2] = ["hopt.zero_point_a", "hopt.zero_point_b"];
const OTHER_NAMES: [&str; 13] = [
    "schedule",
    "alpha",
    "beta",
    RESIDENT,
    VECTORIZE,
    PACK[0],
    PACK[1],
    CHOSEN,
    VARIANTS,
    UNSIGNED[0],
    UNSIGNED[1],
    ZERO_POINT[0],
    ZERO_POINT[1],
];

/// The most cells in a register tile, and the most updates once k is unrolled too.
pub const MAX_TILE_CELLS: i64 = 2048;
pub const MAX_UNROLLED_CELLS: i64 = 16384;
pub const MAX_VARIANTS: usize = 8;
pub const MAX_SCHEDULE_DIMENSIONS: usize = 32;
pub const MAX_SCHEDULE_CONSTANT: i64 = 1 << 24;

fn short(name: &str) -> String {
    name.replace('_', "")
}

/// The attribute that `name` was probably meant to be.
fn near_miss(name: &str) -> Option<&'static str> {
    let is_ours = TILE_NAMES.iter().any(|ours| name == *ours || name == short(ours))
        || OTHER_NAMES.contains(&name);
    if is_ours || name.len() < 2 || name.len() > 32 {
        return None;
    }
    let lower = name.to_lowercase();
    let distance = |ours: &&str| {
        let ours = ours.to_lowercase();
        let distance = strsim::damerau_levenshtein(&lower, &ours);
        let allowed = if ours.len() >= 8 { 2 } else { 1 };
        match () {
            // A plain word such as `vectorize` may be another tool's.
            () if short(&lower) == short(&ours)
                || ours == format!("hopt.{lower}") && lower.contains('_') =>
            {
                Some(0)
            }
            () => (distance <= allowed && lower.bytes().next() == ours.bytes().next())
                .then_some(distance),
        }
    };
    let candidates = TILE_NAMES.into_iter().chain(OTHER_NAMES);
    candidates
        .filter_map(|ours| Some((distance(&ours)?, ours)))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, ours)| ours)
}

/// Looks up an attribute of the op, or an entry of one of its variants.
type Entries<'a> = &'a dyn Fn(&str) -> Option<Attribute>;

fn read_tile(op: Entries<'_>, name: &str) -> Result<Option<i64>, String> {
    let read = |name: &str| {
        let Some(value) = op(name) else { return Ok(None) };
        let text = raw::attribute_text(value);
        match attribute::as_integer(value) {
            Some(size @ 1..) => Ok(Some(size.min(MAX_SIZE))),
            None if value.is_integer()
                && text.starts_with(|first: char| first.is_ascii_digit()) =>
            {
                Ok(Some(MAX_SIZE))
            }
            _ => Err(format!("attribute '{name}' must be a positive integer, but is {text}")),
        }
    };
    match (read(name)?, read(&short(name))?) {
        (Some(long), Some(brief)) if long != brief => {
            Err(format!("has both {name} = {long} and {} = {brief}", short(name)))
        }
        (long, brief) => Ok(long.or(brief)),
    }
}

fn check_unrolled_size(tiles: Tiles<Option<i64>>) -> Result<(), String> {
    let sides = [("M_R", tiles.mr), ("N_R", tiles.nr), ("K_U", tiles.ku)];
    for (sides, limit) in [(&sides[..2], MAX_TILE_CELLS), (&sides[..], MAX_UNROLLED_CELLS)] {
        let given = || sides.iter().filter_map(|(name, side)| Some((name, (*side)?)));
        if given().map(|(_, side)| side).fold(1, i64::saturating_mul) > limit {
            let values: Vec<String> =
                given().map(|(name, side)| format!("{name} = {side}")).collect();
            return Err(format!(
                "has too large an unrolled tile: {} is past the limit of {limit} cells",
                values.join(" times ")
            ));
        }
    }
    Ok(())
}

fn read_schedule(op: Entries<'_>) -> Result<Option<Vec<Affine>>, String> {
    let Some(value) = op("schedule") else { return Ok(None) };
    let map = raw::map_value(value).ok_or_else(|| {
        format!("attribute 'schedule' must be an affine map, but is {}", raw::attribute_text(value))
    })?;
    if map.dim_count() != 3 || map.symbol_count() != 0 {
        let (dims, symbols) = (map.dim_count(), map.symbol_count());
        return Err(format!(
            "schedule must be a map of the 3 dimensions (i, j, k), but has {dims} dimensions and {symbols} symbols"
        ));
    }
    if !(1..=MAX_SCHEDULE_DIMENSIONS).contains(&map.result_count()) {
        return Err(format!(
            "schedule has {} results; it needs at least 1, and the limit is {MAX_SCHEDULE_DIMENSIONS}",
            map.result_count()
        ));
    }
    let inputs = Axis::ALL.map(|axis| axis.var().into());
    affine::apply(map, &inputs, MAX_SCHEDULE_CONSTANT).map(Some).map_err(|why| match why {
        Unreadable::NotQuasiAffine => "schedule is not quasi-affine: it may divide only by positive constants".into(),
        Unreadable::TooLarge => format!("schedule is too complex: it has too many terms, or a constant past the limit of {MAX_SCHEDULE_CONSTANT}"),
    })
}

fn read_choice<T: Copy>(
    op: Entries<'_>,
    name: &str,
    all: &[T],
    spell: fn(T) -> &'static str,
) -> Result<Option<T>, String> {
    let Some(value) = op(name) else { return Ok(None) };
    let text = attribute::as_string(value);
    all.iter().copied().find(|choice| text.as_deref() == Some(spell(*choice))).map(Some).ok_or_else(
        || {
            let choices: Vec<String> =
                all.iter().map(|choice| format!("\"{}\"", spell(*choice))).collect();
            format!(
                "attribute '{name}' must be one of {}, but is {}",
                choices.join(", "),
                raw::attribute_text(value)
            )
        },
    )
}

/// The op's own choices, and its variants.
pub(super) fn read(op: Op) -> Result<(Request, Vec<Request>), String> {
    for name in op.attributes().map(|(name, _)| raw::identifier_text(name)) {
        if let Some(ours) = near_miss(name) {
            return Err(format!("has an unknown attribute '{name}'; did you mean '{ours}'?"));
        }
    }
    let malformed = || {
        format!(
            "attribute '{VARIANTS}' must list at most {MAX_VARIANTS} dictionaries, each with a positive max_M, max_N or max_K"
        )
    };
    let listed = op.get(VARIANTS).map_or(Some(Vec::new()), attribute::as_array);
    let variant = |entries: Attribute| {
        let entry = |name: &str| attribute::entry(entries, name);
        if let Some(name) = UNSIGNED.iter().chain(&ZERO_POINT).find(|it| entry(it).is_some()) {
            return Err(format!("has '{name}' in a variant; it belongs on the op"));
        }
        let [m, n, k] = BOUNDS.map(|name| read_tile(&entry, name));
        let is_fallback = match entry(FALLBACK) {
            Some(value) if value != attribute::unit() => {
                return Err(format!("has a variant whose '{FALLBACK}' has a value; it takes none"));
            }
            given => given.is_some(),
        };
        let variant = Request { up_to: [m?, n?, k?], is_fallback, ..read_request(&entry)? };
        match variant.packing[1] {
            _ if variant.up_to == [None; 3] => Err(malformed()),
            Some(Packing::Once) => Err("cannot pack B once in a variant".into()),
            _ => Ok(variant),
        }
    };
    let listed = listed.filter(|listed| listed.len() <= MAX_VARIANTS).ok_or_else(malformed)?;
    let request = read_request(&|name| op.get(name))?;
    if request.packing[1] == Some(Packing::Once) && !listed.is_empty() {
        return Err(format!("cannot have '{VARIANTS}' when B is packed once"));
    }
    Ok((request, listed.into_iter().map(variant).collect::<Result<_, _>>()?))
}

fn read_request(op: Entries<'_>) -> Result<Request, String> {
    let mut sizes = [None; 6];
    for (size, name) in sizes.iter_mut().zip(TILE_NAMES) {
        *size = read_tile(op, name)?;
    }
    let tiles = Tiles::from_array(sizes);
    // The planner's own choices are not the user's fault, and unrolling has a limit of its own.
    let chosen = op(CHOSEN).and_then(attribute::as_array).unwrap_or_default();
    let given =
        |at: usize| sizes[at].filter(|_| !chosen.contains(&attribute::string(TILE_NAMES[at])));
    check_unrolled_size(Tiles::from_array(std::array::from_fn(given)))?;
    let a = read_choice(op, PACK[0], &Packing::ALL[..3], Packing::name);
    let b = read_choice(op, PACK[1], &Packing::ALL, Packing::name);
    Ok(Request {
        tiles,
        schedule: read_schedule(op)?,
        resident: read_choice(op, RESIDENT, &Resident::ALL, Resident::name)?,
        vectorize: read_choice(op, VECTORIZE, &Axis::ALL, Axis::name)?,
        packing: [a?, b?],
        ..Request::default()
    })
}

pub(super) fn read_factor(op: Op, name: &str, element: Scalar) -> Result<Factor, String> {
    let Some(value) = op.get(name) else { return Ok(Factor::Constant(1.0)) };
    let number = attribute::as_number(value).filter(|_| value.is_float() || value.is_integer());
    let (rounded, wanted) = match element {
        Scalar::I32 => (
            number.filter(|number| f64::from(*number as i32) == *number),
            "an integer that fits i32",
        ),
        Scalar::F32 => (number.map(|number| f64::from(number as f32)), "a number"),
        _ => (number, "a number"),
    };
    rounded.map(Factor::Constant).ok_or_else(|| {
        format!("attribute '{name}' must be {wanted}, but is {}", raw::attribute_text(value))
    })
}

/// A or B, as the attributes for that `side` have its bytes read.
pub(super) fn read_bytes(op: Op, side: usize, operand: Operand) -> Result<Operand, String> {
    let (unsigned, zero) = (UNSIGNED[side], ZERO_POINT[side]);
    let Some(given) = [unsigned, zero].into_iter().find(|name| op.get(name).is_some()) else {
        return Ok(operand);
    };
    if operand.element != Scalar::I8 {
        return Err(format!("has '{given}', which is for operands of i8, not {}", operand.element));
    }
    if op.get(unsigned).is_some_and(|value| value != attribute::unit()) {
        return Err(format!("attribute '{unsigned}' takes no value"));
    }
    let mut reading = Reading { is_unsigned: op.get(unsigned).is_some(), zero_point: 0 };
    if let Some(value) = op.get(zero) {
        let (span, text) = (reading.span(), raw::attribute_text(value));
        let number = attribute::as_integer(value)
            .filter(|it| (span.least..=span.most).contains(&(*it).into()));
        reading.zero_point = number.ok_or_else(|| {
            format!(
                "attribute '{zero}' must be an integer from {} to {}, but is {text}",
                span.least, span.most
            )
        })?;
    }
    Ok(operand.read_as(reading))
}

fn entries(request: &Request) -> Vec<(&'static str, Attribute)> {
    let sizes = TILE_NAMES
        .into_iter()
        .zip(request.tiles.to_array())
        .chain(BOUNDS.into_iter().zip(request.up_to));
    let [a, b] = request.packing.map(|packing| packing.map(Packing::name));
    let choices = [
        (RESIDENT, request.resident.map(Resident::name)),
        (VECTORIZE, request.vectorize.map(Axis::name)),
        (PACK[0], a),
        (PACK[1], b),
    ];
    let sizes = sizes.filter_map(|(name, size)| Some((name, attribute::integer(size?))));
    sizes
        .chain(
            choices
                .into_iter()
                .filter_map(|(name, choice)| Some((name, attribute::string(choice?)))),
        )
        .chain(request.is_fallback.then(|| (FALLBACK, attribute::unit())))
        .collect()
}

/// Writes each choice in `plan` that the op does not make itself.
pub fn write_plan(matmul: &Matmul, plan: &Plan, variants: &[Request]) {
    let given = entries(&matmul.request);
    let mut added = entries(&plan.request());
    added.retain(|(name, _)| {
        given.iter().all(|(other, _)| other != name)
            && (matmul.request.schedule.is_none() || *name == "K_U")
    });
    let chosen: Vec<Attribute> = added
        .iter()
        .filter(|(name, _)| TILE_NAMES.contains(name))
        .map(|(name, _)| attribute::string(name))
        .collect();
    let listed = matmul.op.get(VARIANTS).and_then(attribute::as_array).unwrap_or_default();
    let variant = |(at, variant): (usize, &Request)| match variant.schedule {
        Some(_) => listed[at],
        None => attribute::dictionary(&entries(variant)),
    };
    let variants: Vec<Attribute> = variants.iter().enumerate().map(variant).collect();
    let lists =
        [(CHOSEN, chosen), (VARIANTS, variants)].into_iter().filter(|(_, list)| !list.is_empty());
    for (name, value) in
        added.into_iter().chain(lists.map(|(name, list)| (name, attribute::array(&list))))
    {
        raw::set(matmul.op, name, value);
    }
}

/// Writes the choices in a list such as `K_C = 256, M_R = 6`. A constant B keeps its own packing.
pub fn write_listed(op: Op, list: &str, has_constant_b: bool) -> Result<(), Failed> {
    let parsed = (list.len() < 4096 && !list.contains('\0'))
        .then(|| Attribute::parse(context(), &format!("{{{list}}}")));
    let listed = parsed.flatten().ok_or_else(|| {
        error_at(op, "the log's record for this product is not a list of attributes")
    })?;
    let names = TILE_NAMES
        .into_iter()
        .chain([RESIDENT, VECTORIZE, PACK[0]])
        .chain((!has_constant_b).then_some(PACK[1]));
    names
        .filter_map(|name| Some((name, attribute::entry(listed, name)?)))
        .for_each(|(name, value)| raw::set(op, name, value));
    Ok(())
}

/// The choices in a list such as `K_C = 256, M_R = 6`.
pub fn read_listed(list: &str) -> Option<Request> {
    let listed = Attribute::parse(context(), &format!("{{{list}}}"))?;
    read_request(&|name| attribute::entry(listed, name)).ok()
}

/// The sides of the register tile that the user gave in attributes.
pub fn given_tile(matmul: &Matmul) -> GivenTile {
    let chosen = matmul.op.get(CHOSEN).and_then(attribute::as_array).unwrap_or_default();
    let given =
        |name, side: Option<i64>| side.filter(|_| !chosen.contains(&attribute::string(name)));
    GivenTile {
        mr: given("M_R", matmul.request.tiles.mr),
        nr: given("N_R", matmul.request.tiles.nr),
    }
}
