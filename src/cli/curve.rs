//! A tuning run's curve, as a chart.

use anyhow::Result;
use plotters::prelude::*;

use super::chart::{self, FONT, GRID, MARGIN, OTHERS, OURS, PARITY};

const HEIGHT: u32 = 364;
/// A log may hold any number.
const MAX_SPEEDUP: f64 = 1e6;

/// `curve` has the best speedup after each trial, and `points` each trial's own where there is one
/// workload.
pub fn svg(name: &str, curve: &[f64], points: &[Option<f64>]) -> Result<String> {
    let fastest = curve.iter().chain(points.iter().flatten()).copied().fold(1.0, f64::max);
    let most = 1.05 * fastest.min(MAX_SPEEDUP);
    let least = if points.is_empty() { 0.9 } else { 0.0 };
    let shown = |speedup: f64| speedup.max(least).min(most);
    let trials = curve.len().max(1);
    let mut corners = vec![(0, 1.0)];
    for (trial, best) in (1..).zip(curve.iter().copied().map(shown)) {
        let (_, before) = corners[corners.len() - 1];
        if best != before || trial == trials {
            corners.extend([(trial, before), (trial, best)]);
        }
    }
    chart::svg(name, "Speed over the default, by trial", HEIGHT, |area| {
        let mut plot = ChartBuilder::on(area)
            .margin_right(2 * MARGIN)
            .x_label_area_size(40)
            .y_label_area_size(70)
            .build_cartesian_2d(0..trials, least..most)?;
        (plot.configure_mesh().disable_x_mesh().max_light_lines(1).bold_line_style(GRID))
            .label_style(FONT)
            .y_label_formatter(&|speedup| format!("{speedup:.2}"))
            .draw()?;
        let timed =
            (1..).zip(points).filter_map(|(trial, speedup)| Some((trial, shown((*speedup)?))));
        plot.draw_series(timed.map(|point| Circle::new(point, 2, OTHERS.filled())))?;
        plot.draw_series([
            PathElement::new([(0, 1.0), (trials, 1.0)], PARITY),
            PathElement::new(corners, OURS.stroke_width(2)),
        ])?;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_numbers_and_any_name_are_drawn() {
        let odd = [1.0, f64::NAN, f64::INFINITY, -1e300, 1e300, 0.0];
        for trials in 0..=odd.len() {
            let points = Vec::from_iter(odd[..trials].iter().copied().map(Some));
            let text = svg("<a\u{1b}b>", &odd[..trials], &points).unwrap();
            assert_eq!(text.matches("<circle").count(), trials);
            assert!(text.contains("&lt;a b&gt;") && !text.contains("NaN"), "{text}");
        }
    }
}
