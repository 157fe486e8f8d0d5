// SPDX-License-Identifier: MIT

//! The device reaches the memory that it was given, in the way that it was allowed, and no other.

use crate::client::*;
use rustix::fs::{memfd_create, MemfdFlags};
use rustix::io::Errno;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::time::Duration;
use vnpu_device::protocol::{command, DmaMap, DmaUnmap};
use vnpu_hw::regs::{self, engine};
use vnpu_hw::slot::Outcome;
use zerocopy::IntoBytes;

const SOURCE: u64 = 0x1_0000_0000;
const TARGET: u64 = 0x2_0000_0000;

/// A device with a page of sevens at `SOURCE`, which is the first page of the tests' RAM.
fn with_source() -> Client {
    let client = Client::start();
    client.fill(DATA, PAGE, 7);
    client.map(SOURCE, DATA, PAGE, DmaMap::READ).unwrap();
    client
}

#[test]
fn a_copy_follows_scattered_maps() {
    let mut client = Client::start();
    let ram = |page: u64| DATA + page * PAGE;
    for (index, from, to) in [(0, 2, 7), (1, 0, 4), (2, 1, 5)] {
        client.fill(ram(from), PAGE, 1 + index as u8);
        client
            .map(SOURCE + index * PAGE, ram(from), PAGE, DmaMap::READ)
            .unwrap();
        client
            .map(TARGET + index * PAGE, ram(to), PAGE, READ_WRITE)
            .unwrap();
    }
    assert_eq!(
        client.copy(system(TARGET), system(SOURCE), 3 * PAGE),
        Outcome::Done
    );
    for (page, byte) in [(7, 1), (4, 2), (5, 3), (3, 0), (6, 0), (8, 0)] {
        assert!(client.holds(ram(page), PAGE, byte), "page {page}");
    }
}

#[test]
fn strays_are_blocked_and_counted() {
    let mut client = with_source();
    client.map(TARGET, DATA + PAGE, PAGE, DmaMap::READ).unwrap();
    client
        .map(TARGET + PAGE, DATA + 2 * PAGE, PAGE, DmaMap::WRITE)
        .unwrap();
    let unreadable = (system(TARGET + PAGE), system(TARGET + PAGE));
    let read_only = (system(TARGET), system(SOURCE));
    let physical = (system(DATA + PAGE), system(SOURCE));
    let last_page = (system(PAGE.wrapping_neg()), system(SOURCE));
    for (count, (to, from)) in (1..).zip([unreadable, read_only, physical, last_page]) {
        assert_eq!(client.copy(to, from, PAGE), Outcome::Failed, "{to:x?}");
        assert_eq!(client.get(regs::STRAY_COUNT), count);
    }
    assert!(client.holds(DATA + PAGE, 2 * PAGE, 0));
}

#[test]
fn unmapping_the_middle_keeps_both_ends() {
    let mut client = with_source();
    client
        .map(TARGET, DATA + PAGE, 3 * PAGE, READ_WRITE)
        .unwrap();
    client.unmap(TARGET + PAGE, PAGE);
    for (page, outcome, byte) in [
        (0, Outcome::Done, 7),
        (1, Outcome::Failed, 0),
        (2, Outcome::Done, 7),
    ] {
        assert_eq!(
            client.copy(system(TARGET + page * PAGE), system(SOURCE), PAGE),
            outcome
        );
        assert!(client.holds(DATA + (1 + page) * PAGE, PAGE, byte));
    }
}

#[test]
fn nothing_is_written_once_an_unmap_has_returned() {
    const SIZE: u64 = 8 << 20;
    let mut client = Client::start();
    let (source, target) = (DATA, DATA + SIZE);
    client.fill(source, SIZE, 7);
    client.map(SOURCE, source, SIZE, DmaMap::READ).unwrap();
    for _ in 0..10 {
        client.map(TARGET, target, SIZE, READ_WRITE).unwrap();
        client.submit(system(TARGET), system(SOURCE), SIZE, 128);
        until("the copy starts", || client.holds(target, 1, 7));
        client.unmap(TARGET, SIZE);
        client.fill(target, SIZE, 0);
        client.finish();
        assert!(client.holds(target, SIZE, 0));
    }
}

#[test]
fn a_function_that_is_no_bus_master_stays_off_the_bus() {
    let mut client = with_source();
    client.map(TARGET, DATA + PAGE, PAGE, READ_WRITE).unwrap();
    client.configure(COMMAND, MEMORY_ON);
    client.submit(system(TARGET), system(SOURCE), PAGE, 1);
    until("the engine is refused", || {
        client.get(regs::STRAY_COUNT) > 0
    });
    client.set(regs::INJECT, regs::INJECT_SPURIOUS_INTERRUPT);
    client.set(paging(engine::RESET), 1);
    until("the engine is reset", || {
        client.get(paging(engine::RESET)) == regs::RESET_DONE
    });

    assert!(client.holds(DATA + PAGE, PAGE, 0));
    assert_eq!(client.report().started, 0);
    assert!(!client.interrupted(Duration::ZERO));

    client.enable();
    assert_eq!(
        client.copy(system(TARGET), system(SOURCE), PAGE),
        Outcome::Done
    );
}

#[test]
fn unmapping_everything_includes_the_engine_page() {
    let mut client = with_source();
    let all = DmaUnmap {
        flags: DmaUnmap::ALL,
        ..DmaUnmap::default()
    };
    client
        .call(command::DMA_UNMAP, all.as_bytes(), None)
        .unwrap();
    client.submit(system(TARGET), system(SOURCE), PAGE, 1);
    until("the engine is refused", || {
        client.get(regs::STRAY_COUNT) > 0
    });
    assert_eq!(client.report().started, 0);
}

#[test]
fn maps_that_do_not_fit_are_refused() {
    let client = Client::start();
    for (address, offset, size, flags) in [
        (TARGET, RAM_SIZE - PAGE, 2 * PAGE, READ_WRITE),
        (TARGET, PAGE.wrapping_neg(), 2 * PAGE, READ_WRITE),
        (PAGE.wrapping_neg(), DATA, 2 * PAGE, READ_WRITE),
        (TARGET, DATA, 0, READ_WRITE),
        (TARGET, DATA, PAGE, 1 << 31),
        (TARGET, DATA, PAGE, DmaMap::MMAP | DmaMap::FILE_IO),
    ] {
        assert_eq!(client.map(address, offset, size, flags), Err(Errno::INVAL));
    }
}

fn request(address: u64, flags: u32) -> DmaMap {
    DmaMap {
        flags,
        address,
        size: PAGE,
        ..DmaMap::default()
    }
}

#[test]
fn a_map_over_another_is_refused_and_changes_nothing() {
    let mut client = with_source();
    for (address, size) in [(SOURCE, PAGE), (SOURCE - PAGE, 3 * PAGE), (SOURCE + 8, 8)] {
        let mapped = client.map(address, DATA + PAGE, size, READ_WRITE);
        assert_eq!(mapped, Err(Errno::EXIST));
    }
    let without_file = |address| {
        let map = request(address, DmaMap::READ);
        client.call(command::DMA_MAP, map.as_bytes(), None).err()
    };
    assert_eq!(without_file(SOURCE), Some(Errno::EXIST));
    assert_eq!(without_file(TARGET), None);
    assert_eq!(
        client.map(TARGET, DATA, PAGE, READ_WRITE),
        Err(Errno::EXIST)
    );

    client.unmap(TARGET, PAGE);
    client.map(TARGET, DATA + PAGE, PAGE, READ_WRITE).unwrap();
    assert_eq!(
        client.copy(system(TARGET), system(SOURCE), PAGE),
        Outcome::Done
    );
    assert!(client.holds(DATA + PAGE, PAGE, 7));
}

#[test]
fn a_mode_of_access_needs_a_file() {
    let client = Client::start();
    for (mode, with_file) in [
        (DmaMap::FILE_IO, Err(Errno::NOTSUP)),
        (DmaMap::MMAP, Ok(())),
    ] {
        let map = request(TARGET, READ_WRITE | mode);
        let refusal = client.call(command::DMA_MAP, map.as_bytes(), None).err();
        assert_eq!(refusal, Some(Errno::INVAL));
        assert_eq!(client.map(TARGET, DATA, PAGE, map.flags), with_file);
    }
}

#[test]
fn a_file_is_released_with_its_last_map() {
    const NAME: &str = "released-with-its-last-map";
    let is_mapped = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains(NAME)
    };
    let client = Client::start();
    let file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC).unwrap());
    file.set_len(PAGE).unwrap();
    for address in [SOURCE, TARGET] {
        let map = request(address, READ_WRITE);
        client
            .call(command::DMA_MAP, map.as_bytes(), Some(file.as_fd()))
            .unwrap();
    }
    client.unmap(SOURCE, PAGE);
    assert!(is_mapped());
    client.unmap(TARGET, PAGE);
    assert!(!is_mapped());
}

#[test]
fn there_can_be_more_maps_than_a_process_has_mappings() {
    const COUNT: u64 = 70_000;
    let mut client = with_source();
    for index in 0..COUNT {
        client
            .map(TARGET + 2 * index * PAGE, DATA + PAGE, PAGE, READ_WRITE)
            .unwrap();
    }
    let last = system(TARGET + 2 * (COUNT - 1) * PAGE);
    assert_eq!(client.copy(last, system(SOURCE), PAGE), Outcome::Done);
    assert!(client.holds(DATA + PAGE, PAGE, 7));
}
