// SPDX-License-Identifier: MIT

//! The results of a sweep, as text, JSON and JUnit XML.

use std::fmt;

use serde::Serialize;

use super::plan::{Counts, Trial};
use crate::plain::xml;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// Its status was 0, and its output right.
    Recovered,
    /// It ended with an error status.
    Reported,
    /// Its status was 0, and its output was not right.
    Wrong,
    /// It died of a signal.
    Crashed,
    /// It outlived its deadline.
    Stuck,
    NotTried,
}

impl Class {
    const ALL: [Self; 6] = {
        use Class::*;
        [Recovered, Reported, Wrong, Crashed, Stuck, NotTried]
    };

    pub fn is_finding(self) -> bool {
        matches!(self, Self::Wrong | Self::Crashed | Self::Stuck)
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Recovered => "recovered",
            Self::Reported => "reported",
            Self::Wrong => "WRONG",
            Self::Crashed => "CRASHED",
            Self::Stuck => "STUCK",
            Self::NotTried => "not tried",
        })
    }
}

/// How one trial went. Its texts hold no control character.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub trial: Trial,
    pub class: Class,
    pub detail: String,
    pub seconds: f64,
    /// The command that repeats it.
    pub repeat: String,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(rename = "runs")]
    pub outcomes: Vec<Outcome>,
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(|it| it.class.is_finding())
    }

    fn of_class(&self, class: Class) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(move |it| it.class == class)
    }

    pub fn junit(&self) -> String {
        let case = |outcome: &Outcome| {
            let (class, detail) = (outcome.class, xml(&outcome.detail));
            let verdict = match class {
                Class::NotTried => format!(r#"<skipped message="{detail}"/>"#),
                _ if class.is_finding() => format!(
                    r#"<failure type="{class}" message="{detail}">{}</failure>"#,
                    xml(&outcome.repeat)
                ),
                _ => format!("<system-out>{class}</system-out>"),
            };
            let (name, time) = (outcome.trial, outcome.seconds);
            format!(
                "  <testcase classname=\"sweep\" name=\"{name}\" time=\"{time:.3}\">\
                 {verdict}</testcase>\n"
            )
        };
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
             <testsuite name=\"vnpu sweep\" tests=\"{}\" failures=\"{}\" skipped=\"{}\">\n\
             {}</testsuite>\n",
            self.outcomes.len(),
            self.findings().count(),
            self.of_class(Class::NotTried).count(),
            self.outcomes.iter().map(case).collect::<String>()
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for it in self.of_class(Class::NotTried).chain(self.findings()) {
            writeln!(f, "{:10} {}: {}", it.class, it.trial, it.detail)?;
            if it.class.is_finding() {
                writeln!(f, "{:10} {}", "", it.repeat)?;
            }
        }
        let total = |class| format!("{} {class}", self.of_class(class).count()).to_lowercase();
        writeln!(f, "{}", Class::ALL.map(total).join(", "))
    }
}
