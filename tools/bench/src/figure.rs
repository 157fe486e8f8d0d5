// SPDX-License-Identifier: MIT

//! What a benchmark reports, and the table of it.

use std::time::Instant;

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};

pub const HEADINGS: [&str; 6] = ["Figure", "", "Beside", "", "Ratio", "Target"];

/// One measured number.
#[derive(Deserialize, Serialize)]
pub struct Figure {
    what: String,
    value: f64,
    unit: String,
    baseline: Option<Baseline>,
    target: Option<Target>,
}

/// A number in the same unit, measured in the same run.
#[derive(Deserialize, Serialize)]
struct Baseline {
    what: String,
    value: f64,
    /// The figure divided by it.
    ratio: f64,
}

/// A bound on the ratio, or on the value if there is no baseline.
#[derive(Deserialize, Serialize)]
struct Target {
    bound: f64,
    is_upper: bool,
    met: bool,
}

impl Figure {
    pub fn new(what: impl Into<String>, value: f64, unit: &str) -> Self {
        Self {
            what: what.into(),
            value,
            unit: unit.into(),
            baseline: None,
            target: None,
        }
    }

    pub fn beside(mut self, what: impl Into<String>, value: f64) -> Self {
        self.baseline = Some(Baseline {
            what: what.into(),
            value,
            ratio: self.value / value,
        });
        self
    }

    pub fn at_most(self, bound: f64) -> Self {
        self.bounded(bound, true)
    }

    pub fn at_least(self, bound: f64) -> Self {
        self.bounded(bound, false)
    }

    fn bounded(mut self, bound: f64, is_upper: bool) -> Self {
        let score = self.score();
        let met = if is_upper {
            score <= bound
        } else {
            score >= bound
        };
        self.target = Some(Target {
            bound,
            is_upper,
            met,
        });
        self
    }

    /// What a target bounds.
    fn score(&self) -> f64 {
        self.baseline
            .as_ref()
            .map_or(self.value, |baseline| baseline.ratio)
    }

    /// How many times better than its target it is, if it has one. Below 1 it misses.
    pub fn margin(&self) -> Option<f64> {
        let Target {
            bound, is_upper, ..
        } = *self.target.as_ref()?;
        Some(if is_upper {
            bound / self.score()
        } else {
            self.score() / bound
        })
    }

    /// Its cells under [`HEADINGS`].
    pub fn row(&self) -> [String; 6] {
        let amount = |value| {
            format!("{} {}", significant(value), self.unit)
                .trim_end()
                .into()
        };
        let [baseline, value, ratio] = self.baseline.as_ref().map_or(Default::default(), |b| {
            [b.what.clone(), amount(b.value), significant(b.ratio)]
        });
        let target = self.target.as_ref().map_or(String::new(), |target| {
            let sign = if target.is_upper { "<=" } else { ">=" };
            format!(
                "{sign} {:.2} {}",
                target.bound,
                if target.met { "met" } else { "MISSED" }
            )
        });
        [
            self.what.clone(),
            amount(self.value),
            baseline,
            value,
            ratio,
            target,
        ]
    }
}

/// A benchmark's figures, or why it has none.
#[derive(Deserialize, Serialize)]
pub struct Outcome {
    pub name: String,
    pub figures: Vec<Figure>,
    pub error: Option<String>,
}

impl Outcome {
    pub fn new(name: &str, result: Result<Vec<Figure>>) -> Self {
        match result {
            Ok(figures) => Self {
                name: name.into(),
                figures,
                error: None,
            },
            Err(error) => Self::failed(name, &error),
        }
    }

    pub fn failed(name: &str, error: &Error) -> Self {
        Self {
            name: name.into(),
            figures: Vec::new(),
            error: Some(format!("{error:#}")),
        }
    }
}

/// One run of the program, as its JSON file holds it.
#[derive(Deserialize, Serialize)]
pub struct Run {
    pub machine: String,
    pub benchmarks: Vec<Outcome>,
}

/// At least three significant digits.
fn significant(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub fn table(outcomes: &[Outcome]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(
        outcomes
            .iter()
            .flat_map(|outcome| &outcome.figures)
            .map(Figure::row),
    );
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|column| width(column).unwrap_or_default());
    let lines = rows
        .iter()
        .map(|[what, value, beside, baseline, ratio, target]| {
            format!("{what:a$}  {value:>b$}  {beside:c$}  {baseline:>d$}  {ratio:>e$}  {target}")
        });
    let failures = outcomes.iter().filter_map(|outcome| {
        Some(format!(
            "{} could not run: {}",
            outcome.name,
            outcome.error.as_ref()?
        ))
    });
    lines
        .chain(failures)
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

/// The upper median of samples, of which there is at least one.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The seconds that `work` takes.
pub fn time<E>(work: impl FnOnce() -> Result<(), E>) -> Result<f64, E> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The median seconds of each side. They take turns, since a host's speed drifts, and the first
/// round only warms up.
pub fn interleave<const N: usize>(
    rounds: usize,
    mut sides: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..=rounds {
        for (side, samples) in sides.iter_mut().zip(&mut samples) {
            let seconds = time(side)?;
            samples.extend((round > 0).then_some(seconds));
        }
    }
    Ok(samples.map(median))
}

#[test]
fn the_table_judges_ratios_and_shows_failures() {
    let figures = vec![
        Figure::new("slow", 4500.0, "µs")
            .beside("idle", 1500.0)
            .at_most(2.0),
        Figure::new("fair", 0.9951, "").at_least(0.99),
    ];
    let outcomes = [
        Outcome::new("a", Ok(figures)),
        Outcome::failed("b", &anyhow::anyhow!("why")),
    ];
    let expected = "\
Figure           Beside           Ratio  Target
slow    4500 µs  idle    1500 µs   3.00  <= 2.00 MISSED
fair      0.995                          >= 0.99 met
b could not run: why
";
    assert_eq!(table(&outcomes), expected);
}
