// SPDX-License-Identifier: MIT

//! From the kernel's text to the files, with no device.

use super::*;

/// Lines of `MICROSECOND EVENT CLIENT CONTEXT SEQNO FIELD...` as the kernel would print them.
fn text(events: &str) -> String {
    let line = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let [time, name, client, context, seqno] = words[..5] else {
            unreachable!()
        };
        format!(
            "  a\n1.0: vnpu_run: -7 [001] ..... 5.{time:0>6}: vnpu_{name}: dev=vnpu.0 \
             client={client} context={context} seqno={seqno} {}\n",
            words[5..].join(" ")
        )
    };
    events.trim().lines().map(line).collect()
}

fn timeline(text: &str) -> Timeline {
    Timeline::of(&History::of(text.lines().filter_map(event::parse)))
}

fn spans(timeline: &Timeline, row: usize) -> String {
    let spans = timeline.tracks[row].spans.iter();
    let micros = |time| time / 1000;
    let spans = spans.map(|it| {
        format!(
            "{}-{} {}",
            micros(it.time.start),
            micros(it.time.end),
            it.label
        )
    });
    spans.collect::<Vec<_>>().join("; ")
}

/// Client 2, whose name is `<a>` and an escape, cuts in with a job that a third then waits for.
const CUT_IN: &str = "
    0 submit 1 1 1 priority=normal fence=0 pid=7 name=6c6f6e6700
    0 ready 1 1 1
    0 run 1 1 1 engine=0 kind=compute
    10 submit 2 1 1 priority=high fence=90 pid=8 name=3c613e1b00
    10 ready 2 1 1
    10 run 2 1 1 engine=0 kind=compute
    11 submit 1 2 1 priority=normal fence=0
    11 wait_fence 1 2 1 on=90:1
    11 wait_fence 1 2 1 on=91:1
    20 retire 1 1 1 engine=0 outcome=stopped used_ns=12000
    20 retire 2 1 1 engine=0 outcome=done used_ns=8000
    20 signal 2 1 1 error=0
    20 resume 1 1 1 engine=0 kind=compute
    22 ready 1 2 1
    22 run 1 2 1 engine=1 kind=copy
    30 retire 1 2 1 engine=1 outcome=failed used_ns=5000
    30 signal 1 2 1 error=-14";

#[test]
fn entries_are_placed_by_their_length_and_never_overlap() {
    let timeline = timeline(&text(CUT_IN));
    let expected = [
        r"0-12 long, job 1; 12-20 <a>\u{1b}, job 1; 20-30 long, job 1",
        "25-30 long, job 1",
        "0-12 job 1; 12-20 preempted; 20-30 job 1",
        "11-22 blocked; 22-25 waiting; 25-30 job 1",
        "10-12 waiting; 12-20 job 1",
    ];
    assert_eq!([0, 1, 2, 3, 4].map(|row| spans(&timeline, row)), expected);
    assert!(timeline.tracks[3].marks[0]
        .1
        .starts_with("job 1 failed: Bad address"));
}

#[test]
fn an_arrow_joins_the_jobs_of_a_dependency() {
    let timeline = timeline(&text(CUT_IN));
    let file = perfetto::file(&timeline);
    let events = file["traceEvents"].as_array().unwrap().iter();
    let ends = events.filter(|event| event["name"] == "dependency");
    let ends: Vec<_> = ends
        .map(|it| format!("{} {} {}", it["ph"], it["tid"], it["ts"]))
        .collect();
    assert_eq!(ends, ["\"s\" 10 16.0", "\"f\" 9 27.5"]);
    let arrows = |window| {
        svg::picture(&timeline, window)
            .matches("marker-end")
            .count()
    };
    assert_eq!((arrows(0..30_000), arrows(0..15_000)), (1, 0));
}

#[test]
fn a_name_is_only_text_in_the_picture() {
    let picture = svg::picture(&timeline(&text(CUT_IN)), 0..30_000);
    assert!(picture.contains(r">&lt;a&gt;\u{1b} (pid 8, client 2)</text>"));
    assert!(!picture.contains("<a>") && !picture.contains('\x1b'));
}

#[test]
fn a_busy_trace_makes_a_small_picture() {
    let job = |n| format!("{n} retire 1 1 {n} engine=0 outcome=done used_ns=500\n");
    let text = text(&(1..20_000).map(job).collect::<String>());
    let bars = svg::picture(&timeline(&text), 0..20_000_000)
        .matches("<rect")
        .count();
    assert!((1000..2000).contains(&bars), "{bars}");
}

#[test]
fn any_events_may_be_missing_or_out_of_order() {
    let (text, mut random) = (text(CUT_IN), fastrand::Rng::with_seed(1));
    for round in 0..2000 {
        let mut lines: Vec<_> = text.lines().filter(|_| random.u8(..4) > 0).collect();
        if round % 2 == 1 {
            random.shuffle(&mut lines);
        }
        let timeline = timeline(&lines.join("\n"));
        for track in &timeline.tracks {
            let times = track
                .spans
                .iter()
                .flat_map(|it| [it.time.start, it.time.end]);
            assert!(times.is_sorted(), "{lines:#?}");
        }
        perfetto::file(&timeline);
        svg::picture(&timeline, 0..1);
    }
}
