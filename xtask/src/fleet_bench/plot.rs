//! The benchmark's figures against the size of the fleet, as SVG.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use olmfleet_testbed::{Result, Value};

/// Each panel's title, and its lines: a label and the key of a figure.
const PANELS: [(&str, &[(&str, &str)]); 2] = [
    (
        "Seconds",
        &[
            ("connect", "connect_seconds"),
            ("restart", "restart_seconds"),
            ("catalog update", "catalog_update_seconds"),
            ("preview", "preview_seconds"),
        ],
    ),
    ("The resolver's peak memory, MiB", &[("memory", "resolver_peak_mib")]),
];
const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"];
/// The size of a panel, and the edges of the area within it that is drawn on.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 280.0;
const LEFT: f64 = 50.0;
const RIGHT: f64 = 370.0;
const TOP: f64 = 35.0;
const BOTTOM: f64 = 235.0;

/// Draw the lines that `cargo fleet-bench` printed, as SVG on standard output
#[derive(clap::Args)]
pub struct Args {
    /// A file with one JSON line for each size of fleet
    results: PathBuf,
}

impl Args {
    pub fn run(self) -> Result {
        let text = fs::read_to_string(&self.results);
        let text = text.with_context(|| format!("cannot read {}", self.results.display()))?;
        let runs = serde_json::Deserializer::from_str(&text).into_iter();
        let mut runs: Vec<Value> = runs.collect::<Result<_, _>>()?;
        ensure!(!runs.is_empty(), "{} holds no results", self.results.display());
        runs.sort_by_key(|run| run["clusters"].as_u64());
        let width = WIDTH * PANELS.len() as f64;
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" width="{width}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
"#
        );
        for (number, (title, lines)) in PANELS.into_iter().enumerate() {
            writeln!(svg, r#"<g transform="translate({})">"#, WIDTH * number as f64)?;
            panel(&mut svg, title, lines, &runs)?;
            writeln!(svg, "</g>")?;
        }
        println!("{svg}</svg>");
        Ok(())
    }
}

/// Round values from zero to `most` or just beyond.
fn ticks(most: f64) -> Vec<f64> {
    let mut steps = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10_f64.powi(power)));
    let step = steps.find(|step| step * 6.0 >= most).unwrap_or(most);
    (0..=(most / step).ceil().max(1.0) as u32).map(|tick| f64::from(tick) * step).collect()
}

fn panel(svg: &mut String, title: &str, lines: &[(&str, &str)], runs: &[Value]) -> Result {
    let column = |key: &str| -> Result<Vec<f64>> {
        runs.iter().map(|run| run[key].as_f64().with_context(|| format!("no {key}"))).collect()
    };
    let sizes = column("clusters")?;
    let columns = lines.iter().map(|(_, key)| column(key)).collect::<Result<Vec<_>>>()?;
    let most = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let (across, up) = (ticks(most(&sizes)), ticks(most(&columns.concat())));
    let x = |size: f64| (LEFT + (RIGHT - LEFT) * size / most(&across)).round();
    let y = |value: f64| (BOTTOM - (BOTTOM - TOP) * value / most(&up)).round();

    label(svg, (LEFT, TOP - 15.0), r#"font-weight="bold""#, title)?;
    label(svg, ((LEFT + RIGHT) / 2.0, BOTTOM + 35.0), r#"text-anchor="middle""#, "clusters")?;
    for &tick in &across {
        label(svg, (x(tick), BOTTOM + 17.0), r#"text-anchor="middle""#, &tick.to_string())?;
    }
    for &tick in &up {
        writeln!(svg, r##"<path d="M{LEFT} {}H{RIGHT}" stroke="#ddd"/>"##, y(tick))?;
        label(svg, (LEFT - 6.0, y(tick) + 4.0), r#"text-anchor="end""#, &tick.to_string())?;
    }
    for (row, (((name, _), values), colour)) in (1..).zip(lines.iter().zip(columns).zip(COLOURS)) {
        let points: Vec<_> = sizes.iter().zip(values).map(|(&n, value)| (x(n), y(value))).collect();
        let path: String = points.iter().map(|(x, y)| format!("{x},{y} ")).collect();
        writeln!(svg, r#"<polyline points="{path}" fill="none" stroke="{colour}"/>"#)?;
        for (x, y) in points {
            writeln!(svg, r#"<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>"#)?;
        }
        let place = (LEFT + 8.0, TOP + 15.0 * f64::from(row));
        label(svg, place, &format!(r#"fill="{colour}""#), name)?;
    }
    Ok(())
}

fn label(svg: &mut String, (x, y): (f64, f64), attributes: &str, text: &str) -> Result {
    Ok(writeln!(svg, r#"<text x="{x}" y="{y}" {attributes}>{text}</text>"#)?)
}
