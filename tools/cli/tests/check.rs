// SPDX-License-Identifier: MIT

//! `vnpu check` with no device: a shell command stands in for the checker, and writes the journal.

use std::fs;
use std::process::{Command, Output};

use serde_json::{json, Value};

fn side(action: &str, file: &str, line: u32, text: &str) -> Value {
    json!({
        "action": action, "bytes": 4, "block": [1, 0, 0], "thread": [line, 2, 0],
        "source": { "file": file, "line": line, "text": text },
    })
}

/// A race that was seen in two launches, and an overflow whose names and text hold escapes.
fn journal() -> String {
    let race = json!({ "Found": {
        "kind": "race", "kernel": "scan_rows", "detail": "", "count": 32,
        "at": side("read", "src/my kernels/scan.cl", 12, "sum +=\ttile[t];"),
        "other": side("write", "tile.h", 9, ""),
        "object": { "space": "shared", "name": "the shared array `tile`", "size": 256, "offset": 8 },
    }});
    let overflow = json!({ "Found": {
        "kind": "out-of-bounds", "kernel": "fill\u{1b}[2J", "detail": "Why\u{202e}.", "count": 1,
        "at": side("write", "a\n.cu", 3, "p[i] = 0; // \u{9b}1m é"), "other": null, "object": null,
    }});
    format!("\"Launched\"\n{race}\n{overflow}\n\"Launched\"\n{race}\n")
}

/// Runs `script` under the checker, in a folder that has `journal`, and `rules` with these contents.
fn check(options: &[&str], rules: &str, script: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("journal"), journal()).unwrap();
    fs::write(folder.path().join("rules"), rules).unwrap();
    let mut vnpu = Command::new(env!("CARGO_BIN_EXE_vnpu"));
    vnpu.current_dir(&folder).arg("check").args(options);
    vnpu.args(["--", "sh", "-c", script]).output().unwrap()
}

const FIND: &str = "echo mine; cat journal >> \"$VNPU_CHECK\"";

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn each_place_is_reported_once_as_plain_text() {
    let done = check(&[], "", FIND);
    assert_eq!(
        (done.status.code(), text(&done.stdout)),
        (Some(1), "mine\n")
    );
    let expected = r"race in kernel scan_rows, 64 times
  read of 4 bytes in block (1,0,0), thread (12,2,0)
    src/my kernels/scan.cl:12: sum += tile[t];
  races with the write of 4 bytes in block (1,0,0), thread (9,2,0)
    tile.h:9
  at offset 8 of the shared array `tile`, which has 256 bytes

out-of-bounds in kernel fill\u{1b}[2J, 1 time
  write of 4 bytes in block (1,0,0), thread (3,2,0)
    a\n.cu:3: p[i] = 0; // \u{9b}1m é
  Why\u{202e}.

vnpu check: 2 findings in 2 launches
";
    assert_eq!(text(&done.stderr), expected);
    let idle = check(&[], "", "true");
    assert!(text(&idle.stderr).contains("ran no kernel"), "{idle:?}");
}

#[test]
fn the_status_is_the_command_s_unless_there_is_a_finding() {
    let status = |script: &str| check(&[], "", script).status.code();
    assert_eq!(status("true"), Some(0));
    assert_eq!(status("exit 7"), Some(7));
    assert_eq!(status("kill -SEGV $$"), Some(139));
    assert_eq!(status(&format!("{FIND}; exit 7")), Some(1));
}

#[test]
fn a_command_that_has_to_be_ended_still_gets_its_report() {
    let done = check(
        &[],
        "",
        &format!("{FIND}; kill -TERM $PPID; exec sleep 600"),
    );
    assert!(text(&done.stderr).contains("2 findings"), "{done:?}");
}

#[test]
fn under_nohup_a_hangup_ends_nothing() {
    let script = "kill -HUP $PPID $$; exit 7";
    let mut nohup = Command::new("nohup");
    nohup.args([
        env!("CARGO_BIN_EXE_vnpu"),
        "check",
        "--",
        "sh",
        "-c",
        script,
    ]);
    assert_eq!(nohup.output().unwrap().status.code(), Some(7));
}

#[test]
fn json_has_standard_output_to_itself() {
    let done = check(&["--json"], "", &format!("{FIND}; exit 7"));
    let report: Value = serde_json::from_slice(&done.stdout).unwrap();
    assert_eq!(report["findings"][0]["count"], 64);
    assert_eq!(report["findings"][1]["kernel"], "fill\u{1b}[2J");
    assert_eq!(report["status"], 7);
    assert_eq!(text(&done.stderr), "mine\n");
}

#[test]
fn the_choice_of_checks_reaches_the_command() {
    let chosen = |options| check(options, "", "printf $VNPU_CHECKS").stdout;
    assert_eq!(text(&chosen(&[])), "memory,races,uninitialised,sync");
    assert_eq!(text(&chosen(&["--checks=sync", "--leaks"])), "sync,leaks");
    let refused = check(&["--checks=race"], "", FIND);
    assert!(text(&refused.stderr).contains("there is no check `race`"));
}

#[test]
fn suppressions_match_by_kind_kernel_and_either_side() {
    for (rules, suppressed) in [
        ("", 0),
        ("* *", 2),
        ("race scan_*", 1),
        ("race scan", 0),
        ("uninitialized *", 0),
        ("race * scan.cl", 1),
        ("race * can.cl", 0),
        ("race * my kernels/*.cl:12  # a reason: this", 1),
        ("race * scan.cl:9", 0),
        ("race * ./tile.h:9", 1),
        ("\u{feff}# known\r\n\r\n Race\t*\r\nout-of-bounds fill*", 2),
    ] {
        let done = check(&["--json", "--suppressions=rules"], rules, FIND);
        let report: Value = serde_json::from_slice(&done.stdout).unwrap();
        let count = |name: &str| report[name].as_array().unwrap().len();
        let counts = (count("suppressed"), count("findings"));
        assert_eq!(counts, (suppressed, 2 - suppressed), "{rules}");
        assert_eq!(done.status.success(), suppressed == 2, "{rules}");
    }
}

#[test]
fn a_bad_suppression_is_refused_by_its_line_before_the_run() {
    for (rules, message) in [
        ("\nraces *", "rules:2: `races` is no kind of finding"),
        ("race", "rules:1: the kind must be followed by a kernel"),
        ("race * a.cl:x", "rules:1: `x` is no line number"),
    ] {
        let done = check(&["--suppressions=rules"], rules, FIND);
        assert!(text(&done.stderr).contains(message), "{done:?}");
        assert!(done.stdout.is_empty() && !done.status.success());
    }
}
