// SPDX-License-Identifier: MIT

//! Files that name findings which are not to be reported.
//!
//! Each line is `KIND KERNEL [FILE[:LINE]]`. The kernel and the file are patterns with `*` and `?`,
//! and a `*` alone stands for any kind. A word that starts with `#` begins a comment.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use anyhow::{bail, ensure, Context, Result};
use vnpu_check::{Finding, Kind};
use wildmatch::WildMatch;

use crate::plain;

struct Rule {
    kind: Option<Kind>,
    kernel: WildMatch,
    file: Option<WildMatch>,
    line: Option<u32>,
}

#[derive(Default)]
pub struct Suppressions(Vec<Rule>);

/// The first word of `text`, and the rest.
fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn parse_kind(word: &str) -> Result<Option<Kind>> {
    let name = word.to_lowercase().replace("ized", "ised");
    match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
        None if word != "*" => bail!(
            "`{}` is no kind of finding; there are: {}",
            plain::line(word),
            Kind::ALL.map(Kind::name).join(", ")
        ),
        kind => Ok(kind),
    }
}

impl Rule {
    /// Reads a line, which may hold no rule.
    fn parse(line: &str) -> Result<Option<Self>> {
        let starts_word = |at: usize| at == 0 || line[..at].ends_with(char::is_whitespace);
        let mut marks = line.match_indices('#').map(|(at, _)| at);
        let line = line[..marks.find(|&at| starts_word(at)).unwrap_or(line.len())].trim();
        if line.is_empty() {
            return Ok(None);
        }
        let (kind, rest) = split_word(line);
        let (kernel, place) = split_word(rest);
        let kind = parse_kind(kind)?;
        ensure!(
            !kernel.is_empty(),
            "the kind must be followed by a kernel's name, or by `*`"
        );
        let (file, line) = match place.rsplit_once(':') {
            Some((file, number)) => {
                let line = number.trim().parse().ok().filter(|&line| line != 0);
                let problem = || format!("`{}` is no line number", plain::line(number));
                (file.trim_end(), Some(line.with_context(problem)?))
            }
            None => (place, None),
        };
        Ok(Some(Self {
            kind,
            kernel: WildMatch::new(kernel),
            file: (!file.is_empty()).then(|| WildMatch::new(file.trim_start_matches("./"))),
            line,
        }))
    }

    /// A rule need not name the folders that a file is in.
    fn names(&self, name: &str, line: u32) -> bool {
        let tails = name.match_indices('/').map(|(at, _)| &name[at + 1..]);
        let names_file = |file: &WildMatch| tails.chain([name]).any(|tail| file.matches(tail));
        self.file.as_ref().is_none_or(names_file) && self.line.is_none_or(|it| it == line)
    }

    fn matches(&self, finding: &Finding) -> bool {
        let sides = finding.at.iter().chain(&finding.other);
        let mut sources = sides.filter_map(|side| side.source.as_ref());
        let is_anywhere = self.file.is_none() && self.line.is_none();
        self.kind.is_none_or(|kind| kind == finding.kind)
            && (self.kernel).matches(finding.kernel.as_deref().unwrap_or_default())
            && (is_anywhere || sources.any(|source| self.names(&source.file, source.line)))
    }
}

impl Suppressions {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for path in paths {
            let name = path.display();
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
            all.add(name, &text)?;
        }
        Ok(all)
    }

    /// Adds the rules in `text`, which is that of the file with this `name`.
    pub fn add(&mut self, name: impl Display, text: &str) -> Result<()> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let rule = Rule::parse(line).with_context(|| format!("{name}:{number}"))?;
            self.0.extend(rule);
        }
        Ok(())
    }

    pub fn cover(&self, finding: &Finding) -> bool {
        self.0.iter().any(|rule| rule.matches(finding))
    }
}
