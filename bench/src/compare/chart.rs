//! One case's figures as an SVG chart.

use std::fmt::Write;

use super::contender::Contender;
use super::figures::{Figures, grouped};

const LABEL_WIDTH: f64 = 140.0;
const PANEL_WIDTH: f64 = 250.0;
const BAR_WIDTH: f64 = 165.0;
const ROW_HEIGHT: f64 = 28.0;
const TOP: f64 = 40.0;

struct Panel {
    title: &'static str,
    decimals: usize,
    value: fn(&Figures) -> f64,
}

const PANELS: [Panel; 3] = [
    Panel { title: "Records a second", decimals: 0, value: Figures::rate },
    Panel { title: "CPU per record, µs", decimals: 2, value: Figures::cpu_micros },
    Panel { title: "Peak memory, MiB", decimals: 0, value: Figures::peak_mib },
];

pub fn draw(all: &[Figures]) -> Result<String, std::fmt::Error> {
    let (width, height) = (LABEL_WIDTH + 3.0 * PANEL_WIDTH, TOP + all.len() as f64 * ROW_HEIGHT + 8.0);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let top_of = |row: usize| TOP + row as f64 * ROW_HEIGHT;
    for (row, figures) in all.iter().enumerate() {
        writeln!(svg, r#"<text x="10" y="{}">{}</text>"#, top_of(row) + 14.0, figures.contender.name())?;
    }
    for (column, Panel { title, decimals, value }) in PANELS.iter().enumerate() {
        let left = LABEL_WIDTH + column as f64 * PANEL_WIDTH;
        let largest = all.iter().map(value).fold(0.0, f64::max);
        writeln!(svg, r#"<text x="{left}" y="24" font-weight="bold">{title}</text>"#)?;
        for (row, figures) in all.iter().enumerate() {
            let (top, bar) = (top_of(row), (value(figures) / largest * BAR_WIDTH).round().max(1.0));
            let colour = if figures.contender == Contender::Pawl { "#1f6feb" } else { "#afb8c1" };
            writeln!(svg, r#"<rect x="{left}" y="{top}" width="{bar}" height="19" fill="{colour}"/>"#)?;
            writeln!(
                svg,
                r#"<text x="{}" y="{}">{}</text>"#,
                left + bar + 6.0,
                top + 14.0,
                grouped(value(figures), *decimals)
            )?;
        }
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}
