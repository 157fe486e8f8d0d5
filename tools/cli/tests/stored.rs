// SPDX-License-Identifier: MIT

//! Files that earlier releases wrote or read must still open. Those in `stored/0.1` are never made
//! anew: they came from `vnpu inject hang --timeout-ms 300 -- vnpu demo` and `vnpu dump --save`, and
//! from `vnpu trace -- vnpu load mix.toml`. The mix's own test is beside its parser.

use std::fs;
use std::process::{Command, Output};

use serde_json::{json, Value};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/0.1");

fn vnpu(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vnpu"));
    let output = command.args(arguments).current_dir(FOLDER).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    output
}

#[test]
fn a_dump_of_0_1_opens() {
    let dump: Value =
        serde_json::from_slice(&vnpu(&["dump", "--json", "hang.dump"]).stdout).unwrap();
    assert_eq!(dump["trigger"], "a job used up its engine time");
    assert_eq!(dump["recovery"], "the context was stopped");
    let guilty = ["pid", "name", "context", "seqno", "budget_ns"].map(|key| &dump["guilty"][key]);
    assert_eq!(json!(guilty), json!([116, "vnpu", 2, 1, 300_000_000]));
    let engines = dump["engines"].as_array().unwrap();
    let kinds = Vec::from_iter(engines.iter().map(|engine| &engine["kind"]));
    assert_eq!(kinds, ["compute", "copy", "paging"]);
    assert_eq!(
        engines[0]["entries"][0]["running"],
        json!({
            "address": 0x7f95_0d93_0000_u64,
            "command": "Fill { dst=0x7f950d23e000 size=0x8000 pattern=0x3f8ccccd3f8ccccd }",
        })
    );
}

#[test]
fn a_trace_of_0_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    let name = folder.path().join("drawn");
    let told = vnpu(&[
        "trace",
        "--events",
        "trace.txt",
        "-o",
        name.to_str().unwrap(),
    ])
    .stderr;
    assert!(told.starts_with(b"vnpu: 3 jobs in 63.3 ms"));

    let read = |extension| fs::read_to_string(name.with_extension(extension)).unwrap();
    let file: Value = serde_json::from_str(&read("json")).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let microseconds = |name: &str| {
        let spans = events.iter().filter(|event| event["name"] == name);
        Vec::from_iter(spans.map(|span| span["dur"].as_f64().unwrap().round() as u64))
    };
    assert_eq!(microseconds("camera 1, job 1"), [125]);
    assert_eq!(microseconds("camera 2, job 1"), [53]);
    // Three page faults cut it into four entries.
    assert_eq!(microseconds("streaming, job 1"), [7, 31, 36, 17]);
    assert!(read("svg").contains("streaming (pid 121"));
}
