//! `-hopt-auto`, on MLIR's side: writes the planner's choices on each product.

use hopt_passes::ir::Packing;
use hopt_passes::machine::Machine;
use hopt_passes::plan;
use hopt_passes::product::{Extent, Request, Tiles};

use crate::codegen::Options;
use crate::codegen::log::key;
use crate::diagnostic::{Failed, Severity};
use crate::mlir::hop::{Matmul, attributes, variants, weights};
use crate::mlir::{Module, OpExt, ValueLike, raw};

pub fn run(module: &Module, machine: &Machine, options: &Options) -> Result<(), Failed> {
    for matmul in Matmul::read_all(module)? {
        let matmul = with_tuned_attributes(matmul, machine, options)?;
        let (product, mut request) = (&matmul.product, matmul.request.clone());
        let b = matmul.op.inputs()[1];
        let is_static =
            raw::shape(b.r#type()).is_some_and(|(_, sizes)| sizes.iter().all(Option::is_some));
        if weights::is_constant(b)
            && is_static
            && matmul.variants.is_empty()
            && request.schedule.is_none()
        {
            // A B that is best read where it lies has nothing to gain from a copy.
            // And one that was packed ahead would be too wide for an instruction that takes words.
            let is_packed = plan::plan(product, &request, machine).packing[1] != Packing::Never
                && plan::instruction(product, machine).is_none();
            request.packing[1] = request.packing[1].or(is_packed.then_some(Packing::Once));
        }
        let variants = if matmul.variants.is_empty() {
            plan::variants(product, &request, machine, options.threads)
        } else {
            let complete = |given: &Request| match given.schedule {
                Some(_) => given.clone(),
                None => {
                    let plan = plan::bounded(product, given, machine, options.threads);
                    Request { up_to: given.up_to, is_fallback: given.is_fallback, ..plan.request() }
                }
            };
            matmul.variants.iter().map(complete).collect()
        };
        let alone = plan::plan(product, &request, machine);
        let plan = plan::for_threads(alone, product, &request, machine, options.threads);
        if options.is_explaining {
            let mut text = explanation(&matmul, &request, &variants, machine);
            if let Some(line) =
                plan::explain_sharing(&alone, &plan).filter(|_| request.schedule.is_none())
            {
                text += &format!("\n{line}");
            }
            module.report(matmul.op, Severity::Remark, text);
        }
        attributes::write_plan(&matmul, &plan, &variants);
    }
    Ok(())
}

/// A product whose attributes leave every choice open takes those of the log's best record.
fn with_tuned_attributes(
    matmul: Matmul,
    machine: &Machine,
    options: &Options,
) -> Result<Matmul, Failed> {
    let tuned = key::is_tunable(&matmul)
        .then(|| options.log.best(&key::of_product(&matmul.product), machine, options.threads))
        .flatten();
    let Some(record) = tuned else { return Ok(matmul) };
    attributes::write_listed(
        matmul.op,
        &record.schedule,
        weights::is_constant(matmul.op.inputs()[1]),
    )?;
    Matmul::read(matmul.op)
}

fn explanation(
    matmul: &Matmul,
    request: &Request,
    variants: &[Request],
    machine: &Machine,
) -> String {
    let product = &matmul.product;
    let mut text = plan::heading(product, machine);
    if request.schedule.is_some() {
        return text + " is its schedule";
    }
    let lines = |request: &Request| {
        plan::explain(product, request, machine)
            .iter()
            .map(|line| format!("\n  {line}"))
            .collect::<String>()
    };
    text += &lines(request);
    for (variant, all) in variants::sharing_kernels(variants) {
        let bounds = |up_to: &[Extent; 3]| {
            let each = ["M", "N", "K"].into_iter().zip(up_to);
            let each = each.filter_map(|(name, most)| Some(format!("{name} <= {}", (*most)?)));
            each.collect::<Vec<_>>().join(" and ")
        };
        let kinds: Vec<String> = all.iter().map(bounds).collect();
        let fallback = if variant.is_fallback { ", or when memory runs out" } else { "" };
        text += &format!("\nand for calls with {}{fallback}", kinds.join(", or with "));
        let up_to = all[all.len() - 1];
        text += &match matmul.variants.is_empty() {
            false => lines(&Request { up_to, ..variant }),
            true if plan::is_direct(product, &variant, machine) => {
                "\n  the direct plan, which allocates nothing: a copy would be read too few times"
                    .into()
            }
            true => {
                let tiles = Tiles { kc: variant.tiles.kc, ..Tiles::default() };
                lines(&Request { up_to, tiles, ..Request::default() })
            }
        };
    }
    text
}
