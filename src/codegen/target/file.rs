//! Machine files: a row of the machine table as JSON, with one computer's own caches and prices.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hopt_passes::machine::{Cache, Feature, Isa, Machine, Price};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{CACHE_KIB, CACHE_WAYS};
use crate::mlir::source::Source;

const VERSION: i64 = 1;

/// The prices that the planner can plan with, in hundredths.
pub const MISS: RangeInclusive<i64> = 1..=100_000;
pub const USABLE: RangeInclusive<i64> = 1..=100;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a machine file, as `hopt info --measure` writes it")]
struct File {
    #[serde(deserialize_with = "version")]
    version: i64,
    #[serde(deserialize_with = "known_cpu")]
    cpu: String,
    /// Without them, it has those of the table's row.
    #[serde(default, deserialize_with = "features", skip_serializing_if = "Option::is_none")]
    features: Option<Vec<String>>,
    #[serde(deserialize_with = "fma_number")]
    fma_latency: i64,
    #[serde(deserialize_with = "fma_number")]
    fma_ports: i64,
    #[serde(deserialize_with = "all_or_none_priced")]
    caches: [Level; 3],
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a cache")]
struct Level {
    #[serde(deserialize_with = "kib")]
    kib: i64,
    #[serde(deserialize_with = "ways")]
    ways: i64,
    #[serde(default, deserialize_with = "share", skip_serializing_if = "Option::is_none")]
    usable_share: Option<f64>,
    #[serde(default, deserialize_with = "cycles", skip_serializing_if = "Option::is_none")]
    cycles_per_miss: Option<f64>,
}

// Each field is checked as it is read, so that an error has its line and column.

fn whole<'a, D: Deserializer<'a>>(from: D, range: RangeInclusive<i64>) -> Result<i64, D::Error> {
    let (number, (least, most)) = (i64::deserialize(from)?, range.clone().into_inner());
    let complaint = || Error::custom(format!("{number} is not from {least} to {most}"));
    range.contains(&number).then_some(number).ok_or_else(complaint)
}

fn decimal<'a, D: Deserializer<'a>>(from: D, range: RangeInclusive<i64>) -> Result<f64, D::Error> {
    let number = f64::deserialize(from)?;
    let [least, most] = [range.start(), range.end()].map(|end| *end as f64 / 100.0);
    let complaint = || Error::custom(format!("{number:?} is not from {least} to {most}"));
    (least..=most).contains(&number).then_some(number).ok_or_else(complaint)
}

fn version<'a, D: Deserializer<'a>>(from: D) -> Result<i64, D::Error> {
    match i64::deserialize(from)? {
        VERSION => Ok(VERSION),
        other => Err(Error::custom(format!("this hopt reads version {VERSION}, not {other}"))),
    }
}

fn known_cpu<'a, D: Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let complaint = || Error::custom(format!("{name:?} is not in the table of CPUs"));
    Machine::named(&name).map(|row| row.name.into()).ok_or_else(complaint)
}

fn features<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    let (names, known) = (Vec::<String>::deserialize(from)?, Feature::ALL.map(Feature::name));
    match names.iter().find(|name| Feature::named(name).is_none()) {
        Some(name) => Err(Error::custom(format!("{name:?} is not one of {}", known.join(", ")))),
        None => Ok(Some(names)),
    }
}

fn fma_number<'a, D: Deserializer<'a>>(from: D) -> Result<i64, D::Error> {
    whole(from, 1..=16)
}

fn kib<'a, D: Deserializer<'a>>(from: D) -> Result<i64, D::Error> {
    whole(from, CACHE_KIB)
}

fn ways<'a, D: Deserializer<'a>>(from: D) -> Result<i64, D::Error> {
    whole(from, CACHE_WAYS)
}

fn share<'a, D: Deserializer<'a>>(from: D) -> Result<Option<f64>, D::Error> {
    decimal(from, USABLE).map(Some)
}

fn cycles<'a, D: Deserializer<'a>>(from: D) -> Result<Option<f64>, D::Error> {
    decimal(from, MISS).map(Some)
}

fn all_or_none_priced<'a, D: Deserializer<'a>>(from: D) -> Result<[Level; 3], D::Error> {
    let levels = <[Level; 3]>::deserialize(from)?;
    let given = levels.iter().flat_map(|level| [level.usable_share, level.cycles_per_miss]);
    match given.flatten().count() {
        0 | 6 => Ok(levels),
        _ => Err(Error::custom("give usable_share and cycles_per_miss for all caches or for none")),
    }
}

impl File {
    fn of(machine: &Machine) -> File {
        let level = |cache: Cache| Level {
            kib: cache.bytes >> 10,
            ways: cache.ways,
            usable_share: cache.price.map(Price::share),
            cycles_per_miss: cache.price.map(Price::cycles),
        };
        let Machine { name, isa, fma_latency, fma_ports, caches } = *machine;
        let differs = Machine::named(name).is_none_or(|row| row.isa != isa);
        let features = differs.then(|| isa.extras().map(|it| it.name().into()).collect());
        let (cpu, caches) = (name.into(), caches.map(level));
        File { version: VERSION, cpu, features, fma_latency, fma_ports, caches }
    }

    fn machine(self) -> Result<Machine> {
        let hundredths = |number: f64| (number * 100.0).round() as i64;
        let cache = |level: Level| Cache {
            bytes: level.kib << 10,
            ways: level.ways,
            price: (level.cycles_per_miss.zip(level.usable_share))
                .map(|(miss, usable)| Price { miss: hundredths(miss), usable: hundredths(usable) }),
        };
        let File { cpu, features, fma_latency, fma_ports, caches, .. } = self;
        let row = Machine::named(&cpu).expect("the name was checked");
        let mut isa = features.as_ref().map_or(row.isa, |_| Isa::plain(row.isa.vectors));
        for feature in features.iter().flatten().filter_map(|name| Feature::named(name)) {
            let (name, vectors) = (feature.name(), isa.name());
            ensure!(
                feature.extends(isa.vectors),
                "features: {cpu} has {vectors}, so it cannot have {name}"
            );
            isa = isa.with(&[feature]);
        }
        Ok(Machine { isa, fma_latency, fma_ports, caches: caches.map(cache), ..row })
    }
}

pub fn text(machine: &Machine) -> String {
    serde_json::to_string_pretty(&File::of(machine)).expect("it has only plain fields") + "\n"
}

pub fn line(machine: &Machine) -> String {
    serde_json::to_string(&File::of(machine)).expect("it has only plain fields")
}

pub fn parse(text: &str) -> Result<Machine> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let file: File = serde_path_to_error::deserialize(&mut reader)?;
    reader.end()?;
    file.machine()
}

pub fn read(path: &Path) -> Result<Machine> {
    ensure!(path != Path::new("-"), "a machine file cannot come from standard input");
    let source = Source::read(path)?;
    parse(&source.text).map_err(|error| anyhow!("{}: {error}", source.name))
}

#[cfg(test)]
mod tests {
    use hopt_passes::machine::MACHINES;

    use super::*;

    #[test]
    fn every_row_of_the_table_comes_back_from_its_file() {
        for machine in MACHINES {
            assert_eq!(parse(&text(machine)).unwrap(), *machine);
            assert_eq!(crate::codegen::target::described(&line(machine)), Ok(*machine));
        }
    }

    #[test]
    fn a_description_never_names_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text(&MACHINES[0])).unwrap();
        let path = file.path().to_str().unwrap();
        assert_eq!(crate::codegen::target::from_flag(path), Ok(MACHINES[0]));
        assert!(crate::codegen::target::described(path).unwrap_err().starts_with("unknown CPU"));
    }
}
