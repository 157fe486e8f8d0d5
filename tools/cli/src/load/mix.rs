// SPDX-License-Identifier: MIT

//! The file that describes a mix of clients.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use libvnpu::Priority;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mix {
    seconds: f64,
    client: Vec<Kind>,
}

/// Some clients that are all alike.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kind {
    name: String,
    count: u32,
    #[serde(with = "PriorityName")]
    pub priority: Priority,
    pub matmul: u32,
    pub commands: u32,
    pub rate: Option<f64>,
    pub memory_mb: u32,
    pub fault_mb: u32,
}

#[derive(Deserialize)]
#[serde(remote = "Priority", rename_all = "lowercase")]
enum PriorityName {
    Low,
    Normal,
    High,
    Realtime,
}

impl Default for Kind {
    fn default() -> Self {
        Self {
            name: "client".into(),
            count: 1,
            priority: Priority::Normal,
            matmul: 128,
            commands: 1,
            rate: None,
            memory_mb: 0,
            fault_mb: 0,
        }
    }
}

fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    ensure!(
        range.contains(&value),
        "{key} is {value}, and must be from {least} to {most}"
    );
    Ok(())
}

impl Kind {
    fn check(&self) -> Result<()> {
        within("count", self.count, 1..=256)?;
        within("matmul", self.matmul, 1..=8192)?;
        within("commands", self.commands, 1..=10_000)?;
        within("rate", self.rate.unwrap_or(1.0), 0.001..=1e6)?;
        within("fault_mb", self.fault_mb, 0..=4096)
    }
}

impl Mix {
    pub fn parse(text: &str) -> Result<Self> {
        let mix: Self = toml::from_str(text)?;
        within("seconds", mix.seconds, 0.01..=86_400.0)?;
        for kind in &mix.client {
            kind.check()
                .with_context(|| format!("client {:?}", kind.name))?;
        }
        Ok(mix)
    }

    pub fn length(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    /// Each client, with its name.
    pub fn clients(&self) -> impl Iterator<Item = (String, &Kind)> {
        self.client.iter().flat_map(|kind| {
            (1..=kind.count).map(move |number| match kind.count {
                1 => (kind.name.clone(), kind),
                _ => (format!("{} {number}", kind.name), kind),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_mixes_that_ship_are_valid() {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/mixes")).unwrap();
        let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
        let sizes: Vec<_> = texts
            .map(|text| Mix::parse(&text).unwrap().clients().count())
            .collect();
        assert!(!sizes.is_empty() && sizes.iter().all(|&clients| clients >= 2));
    }

    #[test]
    fn a_mix_of_0_1_opens() {
        let mix = Mix::parse(include_str!("../../tests/stored/0.1/mix.toml")).unwrap();
        assert_eq!(mix.length(), Duration::from_millis(10));
        let (names, kinds): (Vec<_>, Vec<_>) = mix.clients().unzip();
        assert_eq!(names, ["camera 1", "camera 2", "streaming"]);
        let sizes = |kind: &Kind| [kind.matmul, kind.commands, kind.memory_mb, kind.fault_mb];
        let describe = |kind: &Kind| (kind.priority, kind.rate, sizes(kind));
        assert_eq!(
            describe(kinds[1]),
            (Priority::High, Some(12.5), [16, 3, 1, 0])
        );
        assert_eq!(describe(kinds[2]), (Priority::Low, Some(1.0), [8, 1, 0, 2]));
    }

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            ("rate = nan", "rate is NaN"),
            ("matmul = 0", "from 1 to 8192"),
            ("priority = 'top'", "`realtime`"),
            ("sied = 1", "unknown field `sied`"),
        ];
        for (line, reason) in cases {
            let error = Mix::parse(&format!("seconds = 1\n[[client]]\n{line}"))
                .err()
                .unwrap();
            assert!(format!("{error:#}").contains(reason), "{error:#}");
        }
    }
}
