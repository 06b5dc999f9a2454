//! A report as a bar chart.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::tables::{baseline, setting};
use crate::bench::polybench;
use crate::bench::race::Kind;
use crate::bench::report::{Report, Row};
use crate::cli::chart::{self, FONT, GRID, OTHERS, OURS, PARITY};

/// In pixels: from one bar to the next, and the room for the scale, the names and the figures.
const PITCH: u32 = 18;
const SCALE_HEIGHT: u32 = 32;
const NAME_WIDTH: u32 = 290;
const FIGURE_WIDTH: u32 = 70;
/// The share of the pitch that a bar fills.
const THICKNESS: f64 = 0.7;
/// A longer bar is cut short, so that the others can be read.
const MAX_RATIO: f64 = 3.0;

/// A bar for each of hopt's kernels or, with `has_others`, for each contender. A bar is a ratio, or
/// a share of the peak where there was no baseline.
pub fn svg(report: &Report, has_others: bool) -> Result<String> {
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
    let longest = bars.iter().map(|(_, row)| value(row)).fold(1.0, f64::max);
    let most = ((4.0 * longest).ceil() / 4.0).min(MAX_RATIO);
    let over = |baseline: &str| format!("Speed over {baseline}: median and quartiles");
    let title = match report.races.first() {
        _ if !has_ratios => "Share of the FMA peak".into(),
        Some(outcome) if outcome.group == "layouts" => over("the static row-major kernel"),
        Some(outcome) if outcome.group == polybench::GROUP => over("clang -O3"),
        _ => over(baseline(report)),
    };
    let lines = bars.len().max(1) as u32;
    chart::svg(&title, &setting(report), PITCH * lines + SCALE_HEIGHT, |area| {
        // The first bar is at the top.
        let bottom = -f64::from(lines);
        let mut plot = ChartBuilder::on(area)
            .margin_left(NAME_WIDTH)
            .margin_right(FIGURE_WIDTH)
            .x_label_area_size(SCALE_HEIGHT)
            .build_cartesian_2d(0.0..most, bottom..0.0)?;
        (plot.configure_mesh().disable_y_mesh().max_light_lines(1).bold_line_style(GRID))
            .label_style(FONT)
            .draw()?;
        let flush_right = TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center));
        for ((name, row), line) in bars.iter().zip(0..) {
            let middle = -0.5 - f64::from(line);
            let colour = if row.kind == Kind::Hopt { OURS } else { OTHERS };
            let corners =
                [(0.0, middle + THICKNESS / 2.0), (value(row).min(most), middle - THICKNESS / 2.0)];
            plot.draw_series([Rectangle::new(corners, colour.filled())])?;
            plot.draw_series(row.ratio.filter(|_| has_ratios).map(|ratio| {
                let ends =
                    [ratio.lower_quartile, ratio.upper_quartile].map(|end| (end.min(most), middle));
                PathElement::new(ends, BLACK)
            }))?;
            let beside = |x: f64, offset: i32, text: String| {
                EmptyElement::at((x, middle)) + Text::new(text, (offset, 0), flush_right.clone())
            };
            plot.draw_series([
                beside(0.0, -8, chart::label(name.trim())),
                beside(most, (FIGURE_WIDTH - chart::MARGIN) as i32, format!("{:.2}", value(row))),
            ])?;
        }
        plot.draw_series([PathElement::new([(1.0, bottom), (1.0, 0.0)], PARITY)])?;
        Ok(())
    })
}
