// SPDX-License-Identifier: MIT

//! A timeline in the JSON trace event format, which Perfetto opens. There a group has to be a
//! process and a track a thread, so their IDs are made up.

use serde_json::{json, Value};

use super::timeline::Timeline;

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

pub fn file(timeline: &Timeline) -> Value {
    let tracks = &timeline.tracks;
    // The groups' IDs come first. A track with the ID of its group would be called the main thread.
    let mut groups = Vec::new();
    for group in tracks.chunk_by(|a, b| a.group == b.group) {
        groups.resize(groups.len() + group.len(), groups.len() + 1);
    }
    let mut events = Vec::new();
    let mut add = |row: usize, mut event: Value| {
        (event["pid"], event["tid"]) = (groups[row].into(), (tracks.len() + 1 + row).into());
        events.push(event);
    };

    for (row, track) in tracks.iter().enumerate() {
        for (key, name) in [("process_name", &track.group), ("thread_name", &track.name)] {
            add(row, json!({"ph": "M", "name": key, "args": {"name": name}}));
        }
        for span in &track.spans {
            let (job, context) = (span.job, span.job.context);
            let event = json!({
                "ph": "X",
                "name": span.label,
                "cat": span.state.name(),
                "ts": microseconds(span.time.start),
                "dur": microseconds(span.time.end - span.time.start),
                "args": {"client": context.client, "context": context.handle, "seqno": job.seqno},
            });
            add(row, event);
        }
        for (time, text) in &track.marks {
            let time = microseconds(*time);
            add(row, json!({"ph": "i", "s": "t", "name": text, "ts": time}));
        }
    }
    for (id, arrow) in timeline.arrows.iter().enumerate() {
        for (phase, (row, time)) in [("s", &arrow.from), ("f", &arrow.to)] {
            // An end binds to the slice that encloses it.
            let time = microseconds(time.start.midpoint(time.end));
            let event = json!({
                "ph": phase, "bp": "e", "id": id, "name": "dependency", "cat": "job", "ts": time,
            });
            add(*row, event);
        }
    }
    json!({"displayTimeUnit": "ns", "traceEvents": events})
}
