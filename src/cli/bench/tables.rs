//! Reports as text.

use crate::bench::plans::{self, Loss};
use crate::bench::race::Kind;
use crate::bench::report::{Outcome, Report, Row, Spread, geometric_mean};
use crate::cli::table::{markdown, plain, titles};
use crate::diagnostic::one_line;

fn ratio(spread: Option<Spread>) -> String {
    spread.map_or("-".into(), |spread| {
        format!("{:.2} ({:.2}-{:.2})", spread.median, spread.lower_quartile, spread.upper_quartile)
    })
}

fn figures(row: &Row) -> [String; 4] {
    let compile = row.compile_seconds.map_or("-".into(), |seconds| format!("{seconds:.2}"));
    [
        format!("{:.2}", row.gflops),
        ratio(row.ratio),
        format!("{:.0}%", 100.0 * row.share_of_peak),
        compile,
    ]
}

const FIGURES: [&str; 4] = ["GFLOPS", "ratio (quartiles)", "of peak", "compile s"];

/// The machine and the libraries, in one line.
pub fn setting(report: &Report) -> String {
    let libraries = report
        .libraries
        .iter()
        .map(|(name, version)| format!("; {name} {version}").trim_end().to_owned());
    let threads =
        if report.threads == 1 { "1 thread".into() } else { format!("{} threads", report.threads) };
    format!(
        "{}, compiled for {}, {threads}{}",
        report.processor,
        report.cpu,
        libraries.collect::<String>()
    )
}

/// What the ratios of a race against libraries are taken against.
pub fn baseline(report: &Report) -> &'static str {
    match ["MKL", "OpenBLAS"].map(|name| report.libraries.contains_key(name)) {
        [true, true] => "the faster of MKL and OpenBLAS",
        [true, false] => "MKL",
        [false, true] => "OpenBLAS",
        [false, false] => "nothing, since neither MKL nor OpenBLAS was found",
    }
}

fn heading(report: &Report) -> String {
    let peaks: Vec<String> =
        report.peak_gflops.iter().map(|(ty, peak)| format!("{peak:.1} GFLOPS in {ty}")).collect();
    format!("{}\nFMA peak: {}\n", setting(report), peaks.join(", "))
}

/// A table for each race, with a line for each contender.
pub fn by_contender(report: &Report) -> String {
    let table = |outcome: &Outcome| {
        let mut rows = vec![titles([&[""], &FIGURES[..], &["rounds"]].concat())];
        rows.extend(outcome.rows.iter().map(|row| {
            [std::slice::from_ref(&row.name), &figures(row)[..], &[row.rounds.to_string()]].concat()
        }));
        let against =
            outcome.baseline.as_ref().map_or(String::new(), |name| format!(", against {name}"));
        format!("\n{} in {}{against}\n\n{}", outcome.shape, outcome.element, markdown(&rows, &[0]))
    };
    heading(report) + &report.races.iter().map(table).collect::<String>()
}

/// The contenders that are not hopt's, in the order in which they first ran.
fn peers(report: &Report) -> Vec<&str> {
    let mut names: Vec<&str> = Vec::new();
    for row in
        report.races.iter().flat_map(|outcome| &outcome.rows).filter(|row| row.kind != Kind::Hopt)
    {
        names.extend((!names.contains(&row.name.as_str())).then_some(row.name.as_str()));
    }
    names
}

fn gflops(outcome: &Outcome, names: &[&str]) -> Vec<String> {
    let of = |name: &&str| outcome.rows.iter().find(|row| row.name == *name);
    names
        .iter()
        .map(|name| of(name).map_or("-".into(), |row| format!("{:.2}", row.gflops)))
        .collect()
}

/// One table with a line for each of PolyBench's kernels.
pub fn by_kernel(report: &Report) -> String {
    let names = [vec!["hopt"], peers(report)].concat();
    let last = ["to clang", "to the best", "compile s"];
    let mut rows = vec![titles([&["kernel"], &names[..], &last].concat())];
    let mut medians = [Vec::new(), Vec::new()];
    for outcome in &report.races {
        for row in outcome.ours() {
            let [_, to_clang, _, compile] = figures(row);
            let last = vec![to_clang, ratio(row.ratio_to_best), compile];
            rows.push([vec![outcome.shape.clone()], gflops(outcome, &names), last].concat());
            for (medians, ratio) in medians.iter_mut().zip([row.ratio, row.ratio_to_best]) {
                medians.extend(ratio.map(|ratio| ratio.median));
            }
        }
    }
    let [to_clang, to_best] = medians.map(|medians| geometric_mean(&medians));
    format!(
        "{}Speeds are in GFLOPS. Ratios are hopt's speed over clang's, and over the fastest peer's.\n\n{}\n\
         Geometric mean: {to_clang:.2} of clang, and {to_best:.2} of the best\n",
        heading(report),
        markdown(&rows, &[0])
    )
}

/// One table with a line for each of hopt's kernels, and the libraries' GFLOPS beside it.
pub fn by_shape(report: &Report) -> String {
    let libraries = peers(report);
    let mut rows = vec![titles([&["shape", "type"], &FIGURES[..], &libraries].concat())];
    for outcome in &report.races {
        let theirs = gflops(outcome, &libraries);
        for (at, row) in outcome.ours().enumerate() {
            let name = if at == 0 { outcome.shape.clone() } else { format!("  {}", row.name) };
            rows.push([&[name, outcome.element.into()], &figures(row)[..], &theirs].concat());
        }
    }
    let mut text = format!(
        "{}Ratios are to {}.\n\n{}",
        heading(report),
        baseline(report),
        markdown(&rows, &[0, 1])
    );
    for (name, means) in &report.geometric_means {
        let means: Vec<String> =
            means.iter().map(|(group, mean)| format!("{group} {mean:.2}")).collect();
        text += &format!("\nGeometric mean for {}: {}", one_line(name), means.join(", "));
    }
    let firsts = report
        .races
        .iter()
        .filter_map(|outcome| Some((outcome, outcome.ours().next()?.ratio?.median)));
    if let Some((outcome, worst)) = firsts.min_by(|a, b| a.1.total_cmp(&b.1)) {
        text += &format!("\nWorst: {} in {}, {worst:.2}\n", outcome.shape, outcome.element);
    }
    text
}

/// What the planner's choice loses on each case of a file of timed plans.
pub fn losses(losses: &[Loss]) -> String {
    let mut rows = vec![titles(["shape", "type", "plans", "chosen", "best", "loss"])];
    rows.extend(losses.iter().map(
        |Loss { case: (shape, element), plans, chosen, best, share }| {
            let figures =
                [format!("{chosen:.2}"), format!("{best:.2}"), format!("{:.1}%", 100.0 * share)];
            [[shape.to_string(), element.to_string(), plans.to_string()], figures].concat()
        },
    ));
    let [mean, worst] = plans::summary(losses).map(|share| 100.0 * share);
    let table = plain(&rows, &[0, 1]);
    format!("{table}\nThe planner's choice loses {mean:.1}% as a mean, and {worst:.1}% at worst.\n")
}
