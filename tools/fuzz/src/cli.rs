// SPDX-License-Identifier: MIT

//! The text files that the `vnpu` command reads: traces, load mixes, and the checker's journals and
//! suppressions.

use crate::check::{report::Report, suppressions::Suppressions};
use crate::trace::{event, history::History, perfetto, svg, timeline::Timeline};
use crate::{assert_printable, mix::Mix};
use std::time::Duration;
use vnpu_check::journal::{self, Record};
use vnpu_check::{Action, Finding, Kind, Object, Side, Space};
use vnpu_ptx::SourceLine;

/// The elements that a picture is made of.
const TAGS: [&str; 6] = ["svg", "marker", "path", "rect", "text", "title"];

/// Does what `vnpu trace --events` does.
pub fn draw(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let history = History::of(text.lines().filter_map(event::parse));
    let timeline = Timeline::of(&history);
    for track in &timeline.tracks {
        let spans = track.spans.iter();
        assert!(spans
            .flat_map(|it| [it.time.start, it.time.end])
            .is_sorted());
    }
    perfetto::file(&timeline);
    let picture = svg::picture(&timeline, 0..history.length.max(1));
    assert_printable(&picture);
    for tag in picture.split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next();
        assert!(TAGS.contains(&name.unwrap()), "<{tag}");
    }
    !history.is_empty()
}

pub fn traces() -> Vec<Vec<u8>> {
    let [first, second] = [1, 2].map(|client| format!("client={client} context=1 seqno=1"));
    let events = [
        format!("submit {first} priority=high fence=9 pid=7 name=3c613e1b00"),
        format!("submit {second} priority=low fence=0"),
        format!("wait_fence {second} on=9:1"),
        format!("wait_job {second} on=2:1"),
        format!("ready {first}"),
        format!("run {first} engine=0 kind=compute"),
        format!("fault {first} address=0x1000"),
        format!("retire {first} engine=0 outcome=faulted used_ns=900"),
        format!("resume {second} engine=0 kind=compute"),
        format!("signal {first} error=-14"),
        "evict size=4096 to=system".into(),
        "reset engine=0".into(),
    ];
    let line = |(time, event): (usize, &String)| {
        let (name, fields) = event.split_once(' ').unwrap();
        format!("a-7 [001] ..... 5.{time:06}: vnpu_{name}: dev=vnpu.0 {fields}\n")
    };
    vec![String::from_iter(events.iter().enumerate().map(line)).into()]
}

/// `vnpu load` makes a period of each client's rate, which panics if that is out of range.
pub fn plan(input: &[u8]) -> bool {
    let Ok(mix) = Mix::parse(&String::from_utf8_lossy(input)) else {
        return false;
    };
    assert!(!mix.length().is_zero());
    for (_, kind) in mix.clients() {
        assert!(kind.matmul != 0 && kind.commands != 0);
        let period = kind.rate.map(|rate| Duration::from_secs_f64(1.0 / rate));
        assert_ne!(period, Some(Duration::ZERO));
    }
    true
}

pub fn mixes() -> Vec<Vec<u8>> {
    let mix =
        "seconds = 0.5\n[[client]]\nname = 'a'\ncount = 2\npriority = \"high\"\nmatmul = 16\n\
               commands = 3\nrate = 12.5\n[[client]]\nmemory_mb = 1\nfault_mb = 2\n";
    vec![mix.into()]
}

/// Does what `vnpu check` does once its command has ended. The input is a file of suppressions, a
/// NUL, and the journal.
pub fn judge(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (rules, journal) = text.split_once('\0').unwrap_or(("", &text));
    let mut suppressions = Suppressions::default();
    if let Err(error) = suppressions.add("rules", rules) {
        assert_printable(&format!("{error:#}"));
        return false;
    }
    let report = Report::new(journal::read(journal.as_bytes()), &suppressions, 0);
    assert_printable(&report.to_string());
    assert_printable(&crate::plain::json(&report).unwrap());
    report.has_findings()
}

pub fn journals() -> Vec<Vec<u8>> {
    let side = Side {
        action: Action::Write,
        bytes: 4,
        source: Some(SourceLine {
            file: "src/k.cu".into(),
            line: 3,
            text: "\tout[0] = 1; // \x1b".into(),
        }),
        block: [0; 3],
        thread: [1, 0, 0],
    };
    let finding = |kind| Finding {
        kind,
        kernel: Some("k".into()),
        at: Some(side.clone()),
        other: (kind == Kind::Race).then(|| side.clone()),
        object: Some(Object {
            space: Space::Global,
            name: "a buffer".into(),
            size: 16,
            offset: -4,
        }),
        detail: "more".into(),
        count: u64::MAX,
    };
    let records = [
        Record::Launched,
        Record::Found(finding(Kind::Race)),
        Record::Found(finding(Kind::Race)),
        Record::Allocated((1, 4096), finding(Kind::Leak)),
        Record::Freed((1, 8192)),
        Record::Unchecked("why".into()),
    ];
    let lines = records.map(|record| serde_json::to_string(&record).unwrap());
    let rules = "race k* ./k.c?:3 # known\n* other\n";
    vec![format!("{rules}\0{}", lines.join("\n")).into()]
}
