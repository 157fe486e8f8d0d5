// SPDX-License-Identifier: MIT

//! The device keeps its place in the stream of messages, whatever they hold.

use crate::client::*;
use rustix::io::Errno;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use vnpu_device::protocol::{self, command, region, DmaMap, Header, RegionAccess, Version};
use vnpu_hw::address::Location;
use vnpu_hw::regs;
use vnpu_hw::slot::Outcome;
use zerocopy::IntoBytes;

#[test]
fn the_version_is_negotiated() {
    let client = Client::connect(SETTINGS);
    let offer = |major| {
        client.call(
            command::VERSION,
            Version { major, minor: 9 }.as_bytes(),
            None,
        )
    };
    let reply = offer(0).unwrap().body;
    assert!(reply.starts_with(b"\0\0\0\0{\"capabilities\":{") && reply.ends_with(b"}}\0"));
    assert_eq!(offer(1).err(), Some(Errno::NOTSUP));
}

#[test]
fn bad_requests_get_an_errno() {
    let client = Client::start();
    assert_eq!(
        client.call(0x7fff, &[1; 100], None).err(),
        Some(Errno::NOTSUP)
    );
    assert_eq!(
        client.call(command::REGION_READ, &[0; 15], None).err(),
        Some(Errno::INVAL)
    );
    for (region, offset, count) in [
        (region::REGISTERS, regs::SIZE as u64 - 2, 4),
        (region::CONFIG, u64::MAX, 2),
        (region::LOCAL, 0, u32::MAX),
        (1, 0, 1),
        (region::COUNT, 0, 0),
    ] {
        assert_eq!(client.read(region, offset, count), Err(Errno::INVAL));
    }
    let short = RegionAccess {
        offset: 0,
        region: region::CONFIG,
        count: 4,
    };
    assert_eq!(
        client
            .call(command::REGION_WRITE, short.as_bytes(), None)
            .err(),
        Some(Errno::INVAL)
    );
    assert_eq!(client.read(region::REGISTERS, 1, 2).unwrap(), [0xff; 2]);
    assert_eq!(client.get(regs::VERSION), regs::CHIP_VERSION);
}

#[test]
fn a_descriptor_goes_with_its_own_message_in_a_burst() {
    const BASE: u64 = 0x1_0000_0000;
    let mut client = Client::start();
    let posted = Header {
        command: command::DMA_MAP,
        flags: Header::NO_REPLY,
        ..Header::default()
    };
    let has_file = |page: u64| page % 3 == 2;
    for page in 0..60 {
        let address = BASE + page * PAGE;
        let map = DmaMap {
            argsz: 0,
            flags: READ_WRITE,
            offset: DATA,
            address,
            size: PAGE,
        };
        let file = has_file(page).then(|| client.ram.as_fd());
        protocol::send(&client.socket, posted, map.as_bytes(), file).unwrap();
    }
    for page in 0..60 {
        let outcome = client.copy(Location::Local(0), system(BASE + page * PAGE), PAGE);
        assert_eq!(outcome == Outcome::Done, has_file(page), "page {page}");
    }
}

#[test]
fn an_impossible_size_ends_the_connection() {
    for size in [0, 15, u32::MAX] {
        let mut client = Client::start();
        let header = Header {
            size,
            ..Header::default()
        };
        client.socket.write_all(header.as_bytes()).unwrap();
        let error = client.server.join().unwrap().unwrap_err();
        assert!(
            format!("{error:#}").contains(&format!("size of {size} bytes")),
            "{error:#}"
        );
    }
}

/// What a guest can do at will: write any register, with the engines' pages full of noise.
#[test]
fn random_requests_leave_the_device_answering() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        // Mostly small or page-aligned values, which get past the first check.
        match state % 4 {
            0 => state >> 8,
            1 => (state >> 8) % 16 * PAGE,
            _ => (state >> 8) % 12,
        }
    };
    let client = Client::start();
    client.map(0, DATA, 16 * PAGE, READ_WRITE).unwrap();
    for round in 0..200 {
        let noise: Vec<u64> = (0..2 * PAGE).map(|_| random()).collect();
        client.ram.write_all_at(noise.as_bytes(), DATA).unwrap();
        client.configure(COMMAND, MEMORY_ON | MASTER_ON);
        for step in 0..100 {
            client.set((round * 100 + step) * 4 % 0x1c0, random() as u32);
        }
        let offset = random() % 0x80;
        client
            .write(region::CONFIG, offset, (random() as u32).as_bytes())
            .unwrap();
        for command in 0..=command::REGION_WRITE {
            let body: Vec<u32> = (0..random() % 10).map(|_| random() as u32).collect();
            // Any answer will do, and `call` checks that one comes.
            let _ = client.call(command, body.as_bytes(), None);
        }
    }
    client.call(command::RESET, &[], None).unwrap();
    client.configure(COMMAND, MEMORY_ON);
    assert_eq!(client.get(regs::VERSION), regs::CHIP_VERSION);
    drop(client.socket);
    client.server.join().unwrap().unwrap();
}
