// SPDX-License-Identifier: MIT

//! The device keeps its place in the stream of messages, whatever they hold.

use crate::client::*;
use rustix::io::Errno;
use serde_json::{json, Value};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use vnpu_device::protocol::{
    self, command, region, DmaMap, Header, IrqInfo, Receiver, RegionAccess, SetIrqs, Version,
};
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
fn the_capabilities_are_among_those_proposed_and_no_higher() {
    let client = Client::connect(SETTINGS);
    let agree = |offer: &str| {
        let body = [Version::default().as_bytes(), offer.as_bytes(), b"\0"].concat();
        let reply = client.call(command::VERSION, &body, None)?.body;
        let text = &reply[size_of::<Version>()..reply.len() - 1];
        Ok(serde_json::from_slice::<Value>(text).unwrap()["capabilities"].take())
    };
    assert_eq!(
        agree(r#"{"capabilities":{"max_msg_fds":16,"max_dma_maps":65535,"write_multiple":true}}"#),
        Ok(json!({ "max_msg_fds": 8, "max_dma_maps": 65535 }))
    );
    assert_eq!(
        agree(r#"{"capabilities":{"max_dma_maps":1000000000}}"#),
        Ok(json!({ "max_dma_maps": 1 << 22 }))
    );
    assert_eq!(agree("{}"), Ok(json!({})));
    for broken in ["{", r#"{"capabilities":{"max_dma_maps":"many"}}"#] {
        assert_eq!(agree(broken), Err(Errno::INVAL));
    }
}

#[test]
fn a_transfer_may_have_the_default_size() {
    let client = Client::start();
    let data: Vec<u8> = (0..1 << 20).map(|index| (index % 251) as u8).collect();
    client.write(region::LOCAL, PAGE, &data).unwrap();
    assert!(client.read(region::LOCAL, PAGE, 1 << 20).unwrap() == data);
}

#[test]
fn the_client_can_raise_the_interrupt() {
    let client = Client::start();
    for (flags, data, raised) in [
        (SetIrqs::TRIGGER, &[][..], true),
        (SetIrqs::TRIGGER_IF, &[0], false),
        (SetIrqs::TRIGGER_IF, &[1], true),
    ] {
        let request = SetIrqs {
            flags,
            index: IrqInfo::MSI,
            count: 1,
            ..SetIrqs::default()
        };
        let body = [request.as_bytes(), data].concat();
        client.call(command::SET_IRQS, &body, None).unwrap();
        assert_eq!(client.interrupted(Duration::ZERO), raised);
    }
}

#[test]
fn a_reply_is_not_taken_for_a_request() {
    let client = Client::start();
    let header = Header {
        command: command::RESET,
        flags: Header::REPLY,
        ..Header::default()
    };
    protocol::send(&client.socket, header, &[], None).unwrap();
    assert!(Receiver::new(&client.socket).receive().unwrap().is_none());
    let error = client.server.join().unwrap().unwrap_err();
    assert!(format!("{error:#}").contains("no request"), "{error:#}");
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
