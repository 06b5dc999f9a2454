//! What the charts share. They are SVG, so they need no font here.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub const WIDTH: u32 = 900;
pub const MARGIN: u32 = 16;
/// For hopt's own results.
pub const OURS: RGBColor = RGBColor(0x4a, 0x88, 0xc7);
pub const OTHERS: RGBColor = RGBColor(0xaa, 0xaa, 0xaa);
/// For the line at a ratio of 1.
pub const PARITY: RGBColor = RGBColor(0xc0, 0x39, 0x2b);
pub const GRID: RGBColor = RGBColor(0xdd, 0xdd, 0xdd);

/// Plotters takes a size as a line's height, and its letters are a fifth smaller.
pub const FONT: (&str, u32) = ("sans-serif", 15);
const TITLE_FONT: (&str, u32, FontStyle) = ("sans-serif", 20, FontStyle::Bold);
const HEADING_HEIGHT: u32 = 56;

/// A user's text, without what XML cannot hold. Plotters escapes the rest.
pub fn label(text: &str) -> String {
    text.replace(
        |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}

/// A heading, and under it an area of this height for `draw` to fill.
pub fn svg(
    title: &str,
    subtitle: &str,
    height: u32,
    draw: impl FnOnce(&Area<'_>) -> Result<()>,
) -> Result<String> {
    let mut text = String::new();
    {
        let size = (WIDTH, HEADING_HEIGHT + height);
        let whole = SVGBackend::with_string(&mut text, size).into_drawing_area();
        whole.fill(&WHITE)?;
        whole.draw_text(&label(title), &TITLE_FONT.into(), (MARGIN as i32, 12))?;
        whole.draw_text(&label(subtitle), &FONT.into(), (MARGIN as i32, 34))?;
        draw(&whole.split_vertically(HEADING_HEIGHT).1)?;
        whole.present()?;
    }
    Ok(text)
}
