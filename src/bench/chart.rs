//! A report as an SVG bar chart.

use super::race::Kind;
use super::report::{Report, Row};
use super::table::{baseline, setting};

const WIDTH: f64 = 900.0;
/// Where the bars start, and how long they may be.
const LEFT: f64 = 290.0;
const LENGTH: f64 = 540.0;
const TOP: f64 = 64.0;
const PITCH: f64 = 18.0;
/// A longer bar is cut short, so that the others can be read.
const MAX_RATIO: f64 = 3.0;

fn escape(text: &str) -> String {
    let plain = text.replace(
        |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'),
        " ",
    );
    plain.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{}</text>\n", escape(words))
}

pub fn open((width, height): (f64, f64)) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    )
}

pub fn line(from: (f64, f64), to: (f64, f64), colour: &str) -> String {
    format!(
        "<path d=\"M{:.1} {:.1}L{:.1} {:.1}\" stroke=\"{colour}\"/>\n",
        from.0, from.1, to.0, to.1
    )
}

/// A bar for each of hopt's kernels or, with `has_others`, for each contender. A bar is a ratio, or
/// a share of the peak where there was no baseline.
pub fn svg(report: &Report, has_others: bool) -> String {
    let mut bars: Vec<(String, &Row)> = Vec::new();
    for outcome in &report.races {
        for row in outcome.rows.iter().filter(|row| has_others || row.kind == Kind::Hopt) {
            let shape = if has_others { "" } else { &outcome.shape };
            let name = if row.name == "hopt" { "" } else { &row.name };
            bars.push((format!("{shape} {name} {}", outcome.element), row));
        }
    }
    let has_ratios = bars.iter().all(|(_, row)| row.ratio.is_some());
    let value = |row: &Row| {
        row.ratio.filter(|_| has_ratios).map_or(row.share_of_peak, |ratio| ratio.median)
    };
    let most = (bars.iter().map(|(_, row)| value(row)).fold(1.0, f64::max) * 4.0)
        .ceil()
        .min(MAX_RATIO * 4.0)
        / 4.0;
    let x = |value: f64| LEFT + LENGTH * value.min(most) / most;
    let bottom = TOP + PITCH * bars.len() as f64;

    let mut out = open((WIDTH, bottom + 32.0));
    let over = |baseline: &str| format!("Speed over {baseline}: median and quartiles");
    let title = match report.races.first() {
        _ if !has_ratios => "Share of the FMA peak".into(),
        Some(outcome) if outcome.group == "layouts" => over("the static row-major kernel"),
        _ => over(baseline(report)),
    };
    out += &text(16.0, 24.0, "font-size=\"16\" font-weight=\"bold\"", &title);
    out += &text(16.0, 44.0, "fill=\"#555\"", &setting(report));
    for tick in (0..=(most * 4.0) as u32).map(|quarter| f64::from(quarter) / 4.0) {
        out += &line((x(tick), TOP - 4.0), (x(tick), bottom), "#ddd");
        out += &text(
            x(tick),
            bottom + 16.0,
            "text-anchor=\"middle\" fill=\"#555\"",
            &tick.to_string(),
        );
    }
    for (at, (name, row)) in bars.iter().enumerate() {
        let middle = TOP + PITCH * (at as f64 + 0.5);
        let colour = if row.kind == Kind::Hopt { "#4a88c7" } else { "#aaa" };
        out += &text(LEFT - 8.0, middle + 4.0, "text-anchor=\"end\"", name.trim());
        out += &format!(
            "<rect x=\"{LEFT}\" y=\"{:.1}\" width=\"{:.1}\" height=\"13\" fill=\"{colour}\"/>\n",
            middle - 6.5,
            x(value(row)) - LEFT
        );
        if let Some(ratio) = row.ratio.filter(|_| has_ratios) {
            out += &line(
                (x(ratio.lower_quartile), middle),
                (x(ratio.upper_quartile), middle),
                "black",
            );
        }
        out +=
            &text(WIDTH - 16.0, middle + 4.0, "text-anchor=\"end\"", &format!("{:.2}", value(row)));
    }
    out + &line((x(1.0), TOP - 4.0), (x(1.0), bottom), "#c0392b") + "</svg>\n"
}
