//! A report as text. The tables are Markdown, aligned to be read in a terminal.

use super::race::Kind;
use super::report::{Outcome, Report, Row, Spread};

/// The first `labels` columns are aligned left, and the rest right.
fn markdown(rows: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).max(3)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |cell: &dyn Fn(usize, usize) -> String| {
        let cells: Vec<String> =
            widths.iter().enumerate().map(|(column, width)| cell(column, *width)).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let text = |row: &Vec<String>| {
        line(&|column, width| {
            if column < labels {
                format!("{:<width$}", row[column])
            } else {
                format!("{:>width$}", row[column])
            }
        })
    };
    let rule =
        line(&|column, width| "-".repeat(width - 1) + if column < labels { "-" } else { ":" });
    text(&rows[0]) + &rule + &rows[1..].iter().map(text).collect::<String>()
}

/// A user's attributes may name a row.
fn label(name: &str) -> String {
    crate::diagnostic::one_line(name).replace('|', "\\|")
}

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
        let mut rows = vec![
            [&[""], &FIGURES[..], &["rounds"]].concat().into_iter().map(String::from).collect(),
        ];
        rows.extend(outcome.rows.iter().map(|row| {
            [&[label(&row.name)], &figures(row)[..], &[row.rounds.to_string()]].concat()
        }));
        let against =
            outcome.baseline.as_ref().map_or(String::new(), |name| format!(", against {name}"));
        format!("\n{} in {}{against}\n\n{}", outcome.shape, outcome.element, markdown(&rows, 1))
    };
    heading(report) + &report.races.iter().map(table).collect::<String>()
}

/// One table with a line for each of hopt's kernels, and the libraries' GFLOPS beside it.
pub fn by_shape(report: &Report) -> String {
    let mut libraries: Vec<&str> = Vec::new();
    for row in
        report.races.iter().flat_map(|outcome| &outcome.rows).filter(|row| row.kind != Kind::Hopt)
    {
        libraries.extend((!libraries.contains(&row.name.as_str())).then_some(row.name.as_str()));
    }
    let mut rows = vec![
        [&["shape", "type"], &FIGURES[..], &libraries]
            .concat()
            .into_iter()
            .map(String::from)
            .collect(),
    ];
    for outcome in &report.races {
        let rate = |name: &&str| {
            outcome
                .rows
                .iter()
                .find(|row| row.name == *name)
                .map_or("-".into(), |row| format!("{:.2}", row.gflops))
        };
        let theirs: Vec<String> = libraries.iter().map(rate).collect();
        for (at, row) in outcome.ours().enumerate() {
            let name =
                if at == 0 { outcome.shape.clone() } else { format!("  {}", label(&row.name)) };
            rows.push([&[name, outcome.element.into()], &figures(row)[..], &theirs].concat());
        }
    }
    let mut text =
        format!("{}Ratios are to {}.\n\n{}", heading(report), baseline(report), markdown(&rows, 2));
    for (name, means) in &report.geometric_means {
        let means: Vec<String> =
            means.iter().map(|(group, mean)| format!("{group} {mean:.2}")).collect();
        text += &format!("\nGeometric mean for {}: {}", label(name), means.join(", "));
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
