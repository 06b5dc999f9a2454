//! A tuning run's curve, as SVG.

use crate::bench::chart::{line, open, text};

const SIZE: (f64, f64) = (900.0, 420.0);
/// The corners of the plot, from the lower left.
const FRAME: [(f64, f64); 2] = [(70.0, 370.0), (870.0, 50.0)];

/// `curve` has the best speedup after each trial, and `points` each trial's own where there is one workload.
pub fn plot(title: &str, curve: &[f64], points: &[Option<f64>]) -> String {
    let [(left, bottom), (right, top)] = FRAME;
    let most = (curve.iter().chain(points.iter().flatten()).copied().fold(1.0, f64::max).min(1e6)
        * 10.0
        + 0.5)
        .ceil()
        / 10.0;
    let least = if points.is_empty() { 0.9 } else { 0.0 };
    let x = |trial: usize| left + (right - left) * trial as f64 / curve.len().max(1) as f64;
    let y = |speedup: f64| {
        bottom + (top - bottom) * (speedup.clamp(least, most) - least) / (most - least)
    };
    let mut out = open(SIZE)
        + &text(
            16.0,
            28.0,
            "font-size=\"16\" font-weight=\"bold\"",
            &format!("{title}: speed over the default, by trial"),
        );
    for tick in 0..=4 {
        let (speedup, trial) = (least + (most - least) * tick as f64 / 4.0, curve.len() * tick / 4);
        out += &line((left, y(speedup)), (right, y(speedup)), "#ddd");
        out += &text(
            left - 8.0,
            y(speedup) + 4.0,
            "text-anchor=\"end\" fill=\"#555\"",
            &format!("{speedup:.2}"),
        );
        out += &text(
            x(trial),
            bottom + 20.0,
            "text-anchor=\"middle\" fill=\"#555\"",
            &trial.to_string(),
        );
    }
    out += &line((left, y(1.0)), (right, y(1.0)), "#c0392b");
    for (speedup, trial) in
        points.iter().zip(1..).filter_map(|(speedup, trial)| Some(((*speedup)?, trial)))
    {
        out += &format!(
            "<circle cx=\"{:.1}\" cy=\"{:.1}\" r=\"2\" fill=\"#999\"/>\n",
            x(trial),
            y(speedup)
        );
    }
    let steps: String = curve
        .iter()
        .zip(1..)
        .map(|(speedup, trial)| format!("H{:.1}V{:.1}", x(trial), y(*speedup)))
        .collect();
    out + &format!(
        "<path d=\"M{left} {:.1}{steps}\" fill=\"none\" stroke=\"#4a88c7\" stroke-width=\"2\"/>\n</svg>\n",
        y(1.0)
    )
}
