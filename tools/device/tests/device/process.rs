// SPDX-License-Identifier: MIT

//! The command line, and the end of the process.

use crate::client::DEADLINE;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::{env, fs};
use vnpu_device::protocol::{self, command, region, DmaMap, Header, Receiver, RegionAccess};
use zerocopy::IntoBytes;

const DEVICE: &str = env!("CARGO_BIN_EXE_vnpu-device");

fn socket_path(test: &str) -> PathBuf {
    env::temp_dir().join(format!("vnpu-device-{}-{test}", process::id()))
}

/// Waits for the ready line, and returns the rest of the output.
fn ready(child: &mut Child) -> impl Read {
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    output
}

#[test]
fn it_exits_when_the_client_goes() {
    let path = socket_path("client");
    let mut device = Command::new(DEVICE)
        .arg("--socket")
        .arg(&path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    ready(&mut device);
    drop(UnixStream::connect(&path).unwrap());
    assert!(device.wait().unwrap().success());
    assert!(!path.exists());
}

#[test]
fn it_takes_an_inherited_socket() {
    let path = socket_path("inherited");
    let listener = OwnedFd::from(UnixListener::bind(&path).unwrap());
    drop(UnixStream::connect(&path).unwrap());
    fs::remove_file(&path).unwrap();
    let status = Command::new(DEVICE)
        .args(["--fd", "0"])
        .stdin(listener)
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn it_exits_when_its_parent_dies() {
    let path = socket_path("parent");
    let mut shell = Command::new("sh")
        .args(["-c", r#""$0" --socket "$1" & wait"#, DEVICE])
        .arg(&path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = ready(&mut shell);
    shell.kill().unwrap();
    shell.wait().unwrap();
    // The pipe ends when the device, its last writer, does.
    assert_eq!(output.read(&mut [0]).unwrap(), 0);
    assert!(!path.exists());
}

/// The device is killed at whatever point it has reached in a queue of requests.
#[test]
fn a_dead_device_answers_every_request_that_a_killed_one_left() {
    const COUNT: u16 = 100;
    let read = RegionAccess {
        offset: 0,
        region: region::CONFIG,
        count: 4,
    };
    for kill_at in 0..20 {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(DEADLINE)).unwrap();
        let start = |options: &[&str]| {
            let mut device = Command::new(DEVICE);
            device.args(["--fd", "0"]).args(options);
            device
                .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
                .spawn()
                .unwrap()
        };
        let send = |id, command, body: &[u8]| {
            let header = Header {
                id,
                command,
                ..Header::default()
            };
            protocol::send(&ours, header, body, None).unwrap();
        };
        let mut device = start(&[]);
        let mut replies = Receiver::new(&ours);
        (0..COUNT).for_each(|id| send(id, command::REGION_READ, read.as_bytes()));
        for _ in 0..kill_at {
            replies.receive().unwrap().unwrap();
        }
        device.kill().unwrap();
        device.wait().unwrap();

        let mut dead = start(&["--dead"]);
        send(COUNT, command::DMA_MAP, DmaMap::default().as_bytes());
        send(COUNT + 1, command::REGION_READ, read.as_bytes());
        let mut next = kill_at;
        while next <= COUNT + 1 {
            let reply = replies.receive().unwrap().unwrap();
            if reply.header.id + 1 == next {
                assert_eq!(reply.body, [0u8; 0], "a second reply has a body");
                continue;
            }
            assert_eq!(reply.header.id, next);
            assert!(next < COUNT || reply.header.flags == Header::REPLY);
            assert!(next <= COUNT || reply.body.ends_with(&[0xff; 4]));
            next += 1;
        }
        drop(replies);
        drop(ours);
        assert!(dead.wait().unwrap().success());
    }
}

#[test]
fn a_bad_command_line_is_explained() {
    for (args, status, message) in [
        (
            &["--fd", "0", "preempt=never"][..],
            2,
            "preempt=never: the value must be tile",
        ),
        (&["--fd", "0", "engines=2"], 2, "engines=2: no such setting"),
        (
            &["--fd", "0", "coherent"],
            2,
            "coherent: a setting is KEY=VALUE",
        ),
        (
            &["--fd", "0", "mmu=none", "local_mb=0"],
            2,
            "needs local memory",
        ),
        (&[], 2, "--socket"),
        (&["--fd", "999"], 1, "descriptor 999 is not open"),
        (
            &["--socket", "/dev/null/npu"],
            1,
            "cannot listen on /dev/null/npu",
        ),
    ] {
        let output = Command::new(DEVICE).args(args).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{args:?}: {stderr}");
        assert!(stderr.contains(message), "{args:?}: {stderr}");
    }
}
