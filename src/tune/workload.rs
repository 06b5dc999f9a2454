//! What can be tuned: a tensor expression, by its schedule, or a `hop.matmul`, by its attributes.

use hopt_passes::gpu;
use hopt_passes::ir::Packing;
use hopt_passes::machine::Machine;
use hopt_passes::plan;
use hopt_passes::product::{Product, Request, Resident};
use hopt_passes::schedule::Schedule;
use hopt_passes::space::{self, Estimate, Rule, Template};
use hopt_passes::te::Dag;

use crate::codegen::log::key;
use crate::mlir::hop::{self, Matmul, attributes};
use crate::system::digest;

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "its released variants cannot be boxed")]
pub enum Workload {
    Expression(Dag),
    Product(Product),
}

impl Workload {
    pub(crate) fn of_product(matmul: &Matmul) -> Option<Workload> {
        key::is_tunable(matmul).then(|| Workload::Product(matmul.product.clone()))
    }

    /// All that a worker needs to know of it.
    pub fn text(&self) -> String {
        match self {
            Workload::Expression(dag) => dag.to_string(),
            Workload::Product(product) => hop::text::function(product, ""),
        }
    }

    /// What a log knows it by.
    pub fn key(&self) -> String {
        match self {
            Workload::Expression(dag) => key::of_expression(dag),
            Workload::Product(product) => key::of_product(product),
        }
    }

    pub fn operations(&self) -> f64 {
        match self {
            Workload::Expression(dag) => dag.operations(),
            Workload::Product(product) => product.operations().unwrap_or(0) as f64,
        }
    }

    /// The sketches that `rules` derive or, for a product, the template of its attributes.
    pub fn templates(&self, machine: &Machine, threads: i64, rules: &[&dyn Rule]) -> Vec<Template> {
        match self {
            Workload::Expression(dag) => space::sketches(dag, machine, threads, rules),
            Workload::Product(product) => vec![product_template(product, machine)],
        }
    }

    /// A filled template as a record would spell it.
    pub(super) fn spelled(&self, filled: &str) -> Option<String> {
        match self {
            // A GPU's schedule may have every step of a CPU's.
            Workload::Expression(_) => Some(filled.parse::<gpu::Schedule>().ok()?.to_string()),
            Workload::Product(_) => Some(attribute_list(filled)),
        }
    }

    /// The candidate that a filled template stands for, in its plain spelling, and its estimate.
    pub(super) fn candidate(
        &self,
        filled: &str,
        machine: &Machine,
        threads: i64,
    ) -> Result<(String, Estimate), String> {
        match self {
            Workload::Expression(dag) => {
                let schedule: Schedule =
                    filled.parse().map_err(|error: hopt_passes::te::TextError| error.message)?;
                let estimate = space::estimate(dag, &schedule, machine, threads)
                    .map_err(|refusal| refusal.to_string())?;
                Ok((schedule.to_string(), estimate))
            }
            Workload::Product(product) => {
                let list = attribute_list(filled);
                let request = attributes::read_listed(&list);
                let plan = plan::plan(
                    product,
                    &request.ok_or(format!("'{list}' are not attributes of hop.matmul"))?,
                    machine,
                );
                let choices =
                    [plan.resident as usize, plan.packing[0] as usize, plan.packing[1] as usize]
                        .map(|choice| choice as f64);
                let features = plan
                    .tiles
                    .to_array()
                    .map(|size| size as f64)
                    .into_iter()
                    .chain(choices)
                    .chain([plan.cycles]);
                let fingerprint = u64::from_str_radix(&digest(&list)[..16], 16).unwrap_or_default();
                Ok((
                    list,
                    Estimate {
                        cycles: plan.cycles,
                        features: features.map(f64::ln_1p).collect(),
                        fingerprint,
                    },
                ))
            }
        }
    }
}

fn attribute_list(filled: &str) -> String {
    Vec::from_iter(filled.lines()).join(", ")
}

/// The six tiles, and what is packed and stays in cache, around the planner's plan.
fn product_template(product: &Product, machine: &Machine) -> Template {
    let (plan, mut template) =
        (plan::plan(product, &Request::default(), machine), Template::default());
    template.title = "the attributes of hop.matmul".into();
    let mut tiles = vec![[plan.tiles.mr, plan.tiles.nr]];
    let others = plan::register_tiles(product, plan.vectorize, machine).into_iter();
    tiles.extend(others.filter(|tile| *tile != [plan.tiles.mr, plan.tiles.nr]));
    let [mr, nr] = template.knob(
        ["mr", "nr"],
        tiles.iter().map(|tile| tile.map(|side| side.to_string())).collect(),
        &[0],
    );
    template.lines.extend([
        format!("M_R = {mr}"),
        format!("N_R = {nr}"),
        format!("hopt.vectorize = \"{}\"", plan.vectorize.name()),
    ]);
    let mut knob = |name: &str, chosen: String, mut choices: Vec<String>| {
        choices.dedup();
        let start = choices.iter().position(|choice| *choice == chosen).unwrap_or(0);
        let value = template.choice(&name.to_lowercase(), choices, &[start]);
        template.lines.push(format!("{name} = {value}"));
    };
    let blocks = [
        ("M_C", plan.tiles.mc, product.m),
        ("K_C", plan.tiles.kc, product.k),
        ("N_C", plan.tiles.nc, product.n),
    ];
    for (name, chosen, size) in blocks {
        let ladder = [24, 48, 96, 144, 192, 288, 384, 576, 768, 1536, 3072].into_iter();
        let mut sizes: Vec<i64> =
            ladder.filter(|block| Some(*block) < size).chain(size).chain([chosen]).collect();
        sizes.sort_unstable();
        knob(name, chosen.to_string(), sizes.iter().map(i64::to_string).collect());
    }
    let mut factors = [1, 2, 4, 8, plan.tiles.ku];
    factors.sort_unstable();
    knob("K_U", plan.tiles.ku.to_string(), factors.iter().map(i64::to_string).collect());
    let quoted = |name: &str| format!("\"{name}\"");
    knob(
        "hopt.resident",
        quoted(plan.resident.name()),
        Resident::ALL.map(|each| quoted(each.name())).into(),
    );
    for (name, chosen) in ["hopt.pack_a", "hopt.pack_b"].into_iter().zip(plan.packing) {
        knob(
            name,
            quoted(chosen.name()),
            Packing::ALL[..3].iter().map(|each| quoted(each.name())).collect(),
        );
    }
    template
}
