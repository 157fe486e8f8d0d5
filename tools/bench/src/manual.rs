// SPDX-License-Identifier: MIT

//! Writes the table and the chart that `Documentation/performance.rst` includes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};

use crate::figure::{Figure, Run, HEADINGS};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../Documentation");
const LICENCE: &str = "SPDX-License-Identifier: GPL-2.0";
const ORIGIN: &str = "vnpu-bench --publish writes this file.";

fn table(machine: &str, figures: &[&Figure]) -> String {
    let rows = figures.iter().map(|figure| figure.row());
    let rows = [HEADINGS.map(String::from)].into_iter().chain(rows);
    let lines: String = rows
        .map(|cells| format!("   {}\n", cells.join("|")))
        .collect();
    format!(
        ".. {LICENCE}\n.. {ORIGIN}\n\nMeasured on: {machine}.\n\n\
         .. csv-table::\n   :header-rows: 1\n   :delim: |\n\n{lines}"
    )
}

/// A bar for each target, from the target to the figure, on a logarithmic scale.
fn chart(figures: &[&Figure]) -> String {
    const TARGET_X: f64 = 580.0;
    const DOUBLING: f64 = 70.0;
    const ROW: usize = 22;
    let margins = figures
        .iter()
        .filter_map(|figure| Some((figure, figure.margin()?)));
    let (mut bars, mut y) = (String::new(), 2 * ROW);
    for (figure, margin) in margins {
        let [what, ..] = figure.row();
        let end = TARGET_X + DOUBLING * margin.log2().clamp(-2.0, 2.0);
        let (colour, anchor, gap) = match margin >= 1.0 {
            true => ("#2a7ab0", "start", 5.0),
            false => ("#d1603d", "end", -5.0),
        };
        bars += &format!(
            "<text x=\"10\" y=\"{y}\" dy=\"4\">{what}</text>\n\
             <path d=\"M{TARGET_X} {y}H{end:.1}\" stroke=\"{colour}\" stroke-width=\"14\"/>\n\
             <text x=\"{:.1}\" y=\"{y}\" dy=\"4\" text-anchor=\"{anchor}\">{margin:.2}</text>\n",
            end + gap
        );
        y += ROW;
    }
    format!(
        "<!-- {LICENCE} -->\n\
         <svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 770 {y}\" width=\"770\" \
         font-family=\"sans-serif\" font-size=\"13\">\n<desc>{ORIGIN}</desc>\n\
         <rect width=\"770\" height=\"{y}\" fill=\"white\"/>\n\
         <text x=\"{TARGET_X}\" y=\"18\" text-anchor=\"middle\">worse ← target → better</text>\n\
         {bars}<path d=\"M{TARGET_X} 26V{}\" stroke=\"black\"/>\n</svg>\n",
        y - 6
    )
}

/// Publishes the figures of the benchmarks `names`, each from the last of `files` that has them.
pub fn publish(files: &[PathBuf], names: &[&str]) -> Result<()> {
    let (mut machine, mut measured) = (None, HashMap::new());
    for file in files {
        let read = || anyhow::Ok(serde_json::from_slice::<Run>(&fs::read(file)?)?);
        let run = read().with_context(|| format!("cannot read {}", file.display()))?;
        let first = machine.get_or_insert_with(|| run.machine.clone());
        ensure!(
            *first == run.machine,
            "{} is from another machine",
            file.display()
        );
        let worked = run
            .benchmarks
            .into_iter()
            .filter(|outcome| outcome.error.is_none());
        measured.extend(worked.map(|outcome| (outcome.name, outcome.figures)));
    }
    let mut figures = Vec::new();
    for &name in names {
        match measured.get(name) {
            Some(found) => figures.extend(found),
            None => eprintln!("vnpu-bench: no run has {name}, so the manual will lack it"),
        }
    }
    let folder = Path::new(FOLDER);
    fs::write(
        folder.join("figures.inc"),
        table(&machine.unwrap_or_default(), &figures),
    )?;
    Ok(fs::write(folder.join("figures.svg"), chart(&figures))?)
}
