// SPDX-License-Identifier: MIT

//! The commands that use or watch a device, run as a user runs them.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use libvnpu::{Argument, Bundle, Device, Geometry, QueueOptions};
use serde_json::Value;

const VNPU: &str = env!("CARGO_BIN_EXE_vnpu");

fn vnpu(arguments: &str) -> Command {
    let mut command = Command::new(VNPU);
    command.args(arguments.split(' '));
    command
}

#[track_caller]
fn succeeds(arguments: &str) -> String {
    let output = vnpu(arguments).output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert_has(&String::from_utf8_lossy(&output.stderr), &[reason]);
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn info() -> Value {
    serde_json::from_str::<Value>(&succeeds("info --json")).unwrap()[0].take()
}

#[test]
fn completions_know_the_commands_and_their_values() {
    assert_has(
        &succeeds("completions bash"),
        &["dump", "--json", "ignore-preemption"],
    );
}

#[test]
fn bad_arguments_are_explained() {
    fails(&mut vnpu("inject hnag"), "similar value exists: 'hang'");
    fails(&mut vnpu("inject hang --job 0"), "--job");
    fails(
        &mut vnpu("inject ecc --value 1"),
        "--value is only for hang,",
    );
    fails(&mut vnpu("inject no-memory --job 2"), "use --nth");
    fails(
        &mut vnpu("inject fail-ioctl --call open"),
        "needs --call, and",
    );
    fails(&mut vnpu("inject fail-ioctl --errno EWHAT"), "such as EIO");
    fails(&mut vnpu("inject fail-ioctl --errno 200"), "such as EIO");
    fails(&mut vnpu("sweep --deadline 0 -- true"), "seconds above 0");
    fails(
        &mut vnpu("dump /dev/zero"),
        "/dev/zero: this is not a vnpu dump",
    );
    fails(&mut vnpu("dump /no/such/dump"), "cannot read /no/such/dump");
    fails(&mut vnpu("trace --events /dev/null"), "has no event");
    fails(&mut vnpu("trace --to-ms 0 -- true"), "must be later");
    fails(&mut vnpu("info --device 999"), "found no vnpu device");
}

#[test]
#[ignore = "needs a device"]
fn path_names_files_that_exist() {
    for part in ["onnxruntime", "libvnpu", "device"] {
        assert!(fs::metadata(succeeds(&format!("path {part}")).trim_end())
            .unwrap()
            .is_file());
    }
}

#[test]
#[ignore = "needs a device"]
fn info_describes_the_chosen_device() {
    let backend = env::var("VNPU_BACKEND").unwrap();
    assert_eq!(info()["backend"], backend);
    assert_eq!(
        info()["chip"]["page_sizes"],
        serde_json::json!([4096, 2 << 20])
    );
    let text = succeeds("info --device accel1");
    assert_has(
        &text,
        &[
            "/dev/accel/accel1",
            &backend,
            "1 compute, 1 copy",
            "4 KiB and 2 MiB",
        ],
    );
    assert!(!text.contains("accel0"));
    fails(
        vnpu("demo").env("VNPU_DEVICE", "7"),
        "\"7\" is none of accel0, accel1",
    );
}

#[test]
#[ignore = "needs a device"]
fn the_demo_runs_on_the_device() {
    let jobs = || info()["statistics"]["jobs_completed"].as_u64().unwrap();
    let before = jobs();
    let digits = "3       1       4       1       5       9       2       6";
    assert_has(
        &succeeds("demo"),
        &["every sum is 2.000000", digits, "match the CPU's"],
    );
    assert!(jobs() >= before + 2);
}

/// Launches a kernel that writes just past its buffer, at an offset that it reads from that buffer.
fn launch_an_overflow() {
    const PTX: &str = "
        .version 7.0 .target sm_70 .address_size 64
        .entry poke(.param .u64 data) {
            .reg .b64 %d<3>;
            ld.param.u64 %d0, [data]; ld.global.u64 %d1, [%d0];
            add.u64 %d2, %d0, %d1; st.global.u64 [%d2], %d1;
        }";
    let vm = Device::open_default().unwrap().vm().unwrap();
    let module = vm.load(Bundle::compile(PTX, None).unwrap()).unwrap();
    let data = vm.buffer_from(&[64u64; 8]).unwrap();
    let list = module.record("poke", &Geometry::linear(1, 1), &[Argument::Buffer(&data)]);
    let options = QueueOptions {
        kernels: true,
        ..QueueOptions::default()
    };
    let queue = vm.queue_with(options).unwrap();
    queue.submit(&list.unwrap()).unwrap().wait().unwrap();
}

/// The checker's own suite has only the soft back end. This test is also the program under check.
#[test]
#[ignore = "needs a device"]
fn check_reads_the_memory_of_the_device() {
    if libvnpu::check::is_on() {
        return launch_an_overflow();
    }
    let mut check = vnpu("check --json --");
    check.arg(env::current_exe().unwrap());
    check.args(["--ignored", "check_reads_the_memory_of_the_device"]);
    let output = check.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["status"], 0, "{output:?}");
    let finding = &report["findings"][0];
    assert_eq!(finding["kind"], "out-of-bounds", "{report}");
    assert_eq!(finding["object"]["offset"], 64, "{report}");
}

#[test]
#[ignore = "needs a device"]
fn an_injected_fault_waits_for_its_own_process() {
    succeeds("inject page-fault --pid 1 --count 2");
    assert_has(&succeeds("inject --list"), &["page-fault", "pid=1"]);
    fails(
        vnpu("inject page-fault --job 2 --").args([VNPU, "demo"]),
        "unmapped address",
    );
    assert_eq!(succeeds("inject --list").lines().count(), 1);
    assert_eq!(succeeds("inject --clear --list"), "");

    // Another user may not be able to reach the program by its path.
    let mut nobody = Command::new("/proc/self/fd/0");
    nobody.stdin(fs::File::open(VNPU).unwrap()).uid(65534);
    fails(nobody.args(["inject", "hang"]), "only root");
}

#[test]
#[ignore = "needs a device"]
fn the_driver_knows_each_call_that_can_be_failed() {
    let refusal = vnpu("inject fail-ioctl --call read")
        .output()
        .unwrap()
        .stderr;
    let refusal = String::from_utf8(refusal).unwrap();
    let (_, calls) = refusal.split_once("[possible values: ").unwrap();
    for call in calls.split(']').next().unwrap().split(", ") {
        let rule = format!("inject --clear --list fail-ioctl --call {call} --errno eio --pid 1");
        assert_has(&succeeds(&rule), &[&format!("call={call} pid=1 errno=5")]);
    }
    fails(
        vnpu("inject --clear fail-ioctl --call VM_BIND --errno -28 --").args([VNPU, "demo"]),
        "past a limit",
    );
}

#[test]
#[ignore = "needs a device"]
fn top_shows_a_hot_chip() {
    succeeds("inject overheat");
    let text = succeeds("top --interval-ms 10");
    succeeds("inject --clear");
    assert_has(&text, &["sensors 105.0 °C", "THROTTLED"]);
    assert!(!succeeds("top --interval-ms 10").contains("THROTTLED"));
}

#[test]
#[ignore = "needs a device"]
fn a_hang_leaves_a_dump_with_its_command() {
    let timeout = &info()["limits"]["timeout_ms"];
    let mut hang = vnpu("inject hang --timeout-ms 300 --");
    fails(hang.args([VNPU, "demo"]), "timed out");
    succeeds(&format!("inject --timeout-ms {timeout}"));

    let text = succeeds("dump --wait 60 --save /dev/shm/hang.dump");
    assert_has(
        &text,
        &[
            "\"vnpu\"",
            "the context was stopped",
            "of the 300 ms allowed",
            ": Fill ",
        ],
    );
    assert_eq!(succeeds("dump /dev/shm/hang.dump"), text);
    let json: Value = serde_json::from_str(&succeeds("dump --json --clear")).unwrap();
    assert_eq!(json["engines"][0]["entries"][0]["state"], "running");
    fails(&mut vnpu("dump --device 1 --wait 0"), "has no dump");
}

#[test]
#[ignore = "needs a device"]
fn load_runs_a_mix_and_top_sees_it() {
    let mix = |seconds| {
        let clients = "[[client]]\nname = 'busy'\ncount = 2\nmatmul = 32\nmemory_mb = 4\n\
                       [[client]]\nname = 'paced'\nmatmul = 8\nrate = 4\nfault_mb = 2";
        fs::write(
            "/dev/shm/mix.toml",
            format!("seconds = {seconds}\n{clients}"),
        )
        .unwrap();
    };
    mix(1);
    let rows: Value = serde_json::from_str(&succeeds("load /dev/shm/mix.toml --json")).unwrap();
    assert_eq!(
        (&rows[1]["name"], &rows[2]["name"]),
        (&"busy 2".into(), &"paced".into())
    );
    assert!(rows[0]["engine_percent"].as_f64() > Some(0.0) && rows[0]["p50_ns"].as_u64() > Some(0));
    assert!(matches!(rows[2]["jobs"].as_u64(), Some(1..=4)));

    // A process is named after the link that it was started by.
    let link = "/dev/shm/\x1b[2Jload";
    std::os::unix::fs::symlink(VNPU, link).unwrap();
    mix(120);
    let mut load = Command::new(link)
        .args(["load", "/dev/shm/mix.toml"])
        .spawn()
        .unwrap();
    fs::remove_file(link).unwrap();
    let sample = loop {
        assert!(load.try_wait().unwrap().is_none(), "top never saw the load");
        let sample: Value =
            serde_json::from_str(&succeeds("top --json --interval-ms 200")).unwrap();
        if sample["clients"][2]["compute_percent"].as_f64() > Some(0.0) {
            break sample;
        }
    };
    let text = succeeds("top --interval-ms 10");
    load.kill().and_then(|()| load.wait()).unwrap();
    assert_eq!(sample["clients"][0]["pid"], load.id());
    assert!(sample["local_bytes"].as_u64() > Some(8 << 20));
    assert_has(&text, &["compute [", "4.0 MiB", r"\u{1b}[2Jload"]);
}

#[test]
#[ignore = "needs a device"]
fn trace_draws_clients_that_evict_each_other() {
    // Only one of the two fits in local memory. The soft chip's is small enough to fill quickly.
    let soft = env::var("VNPU_BACKEND").unwrap() == "soft";
    let client = format!(
        "matmul = 8\nrate = 1\nmemory_mb = {}",
        if soft { 33 } else { 1 }
    );
    let mix = format!("seconds = 0.01\n[[client]]\nname = '<b>'\ncount = 2\n{client}");
    fs::write("/dev/shm/pair.toml", mix).unwrap();
    let script = format!("'{VNPU}' load /dev/shm/pair.toml; kill $PPID; exec sleep 1000");
    let output = vnpu("trace -o /dev/shm/pair --buffer-mb 1 -- sh -c")
        .arg(script)
        .output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(128 + 15), "{output:?}");

    let read = |extension| fs::read_to_string(format!("/dev/shm/pair.{extension}")).unwrap();
    let file: Value = serde_json::from_str(&read("json")).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let count = |name: &str| events.iter().filter(|event| event["name"] == name).count();
    assert!(count("<b> 1, job 1") > 0 && count("<b> 2, job 1") > 0 && count("moves") > 0);
    assert_eq!(count("33 MiB evicted to system") > 0, soft);
    let labels = [
        "engine 0 (compute)",
        "engine 2 (paging)",
        "&lt;b&gt; 2 (pid ",
    ];
    assert_has(&read("svg"), &labels);
    assert_eq!(
        fs::read_dir("/sys/kernel/tracing/instances")
            .unwrap()
            .count(),
        0
    );
}
