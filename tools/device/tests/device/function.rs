// SPDX-License-Identifier: MIT

//! The device behaves as a PCI function: identity, BARs, power states and reset.

use crate::client::*;
use std::fs::File;
use std::os::unix::fs::FileExt;
use vnpu_device::protocol::{command, region, RegionInfo};
use vnpu_hw::address::Location;
use vnpu_hw::regs::{self, engine};
use vnpu_hw::settings::Settings;
use vnpu_hw::slot::Outcome;
use zerocopy::IntoBytes;

const PM: u8 = 0x01;
const EXPRESS: u8 = 0x10;
const BUFFER: u64 = 0x1_0000_0000;

fn local_region(client: &Client) -> (RegionInfo, Option<File>) {
    let request = RegionInfo {
        index: region::LOCAL,
        ..RegionInfo::default()
    };
    let reply = client
        .call(command::REGION_INFO, request.as_bytes(), None)
        .unwrap();
    (reply.parse(), reply.fd.map(File::from))
}

#[test]
fn the_function_says_what_it_is() {
    let client = Client::connect(SETTINGS);
    client.configure(0, 0);
    assert_eq!(
        client.config::<[u16; 2]>(0),
        [regs::PCI_VENDOR, regs::PCI_DEVICE]
    );
    assert_eq!(client.config::<u16>(0x0a), 0x1200);

    client.write(region::CONFIG, 0x10, &[0xff; 16]).unwrap();
    assert_eq!(
        client.config::<u32>(0x10),
        (regs::SIZE as u32).wrapping_neg()
    );
    assert_eq!(
        client.config::<u64>(0x18),
        (4u64 << 20).wrapping_neg() | 0b1100
    );

    assert_eq!(client.get(regs::VERSION), regs::GONE);
    client.configure(COMMAND, MEMORY_ON);
    let settings = Settings::from_registers(client.get(regs::FEATURES), client.get(regs::LOCAL_MB));
    assert_eq!(settings, Some(SETTINGS));
}

#[test]
fn a_chip_with_no_local_memory_has_no_bar_for_it() {
    let client = Client::connect(Settings {
        local_mb: 0,
        ..SETTINGS
    });
    let (info, file) = local_region(&client);
    assert_eq!((info.size, file.is_some()), (0, false));
    client.write(region::CONFIG, 0x18, &[0xff; 8]).unwrap();
    assert_eq!(client.config::<u64>(0x18), 0);
}

#[test]
fn the_chip_and_the_bar_share_local_memory() {
    let mut client = Client::start();
    let (info, file) = local_region(&client);
    assert_eq!(info.flags, RegionInfo::READ_WRITE | RegionInfo::MMAP);
    let file = file.unwrap();
    assert!(file.set_len(0).is_err());

    file.write_all_at(&[9; PAGE as usize], PAGE).unwrap();
    assert_eq!(
        client.copy(Location::Local(0), Location::Local(PAGE), PAGE),
        Outcome::Done
    );
    assert_eq!(client.read(region::LOCAL, 100, 4).unwrap(), [9; 4]);
    assert_eq!(
        client.copy(Location::Local(info.size), Location::Local(0), PAGE),
        Outcome::Failed
    );
}

/// Checks that `cycle` takes the registers and leaves local memory, and that the chip works after.
fn loses_registers(cycle: impl Fn(&Client)) {
    let mut client = Client::start();
    client.map(BUFFER, DATA, PAGE, READ_WRITE).unwrap();
    client.fill(DATA, PAGE, 5);
    assert_eq!(
        client.copy(Location::Local(0), system(BUFFER), PAGE),
        Outcome::Done
    );
    assert_ne!(client.get(paging(engine::PAGE_LOW)), 0);

    cycle(&client);
    assert_eq!(client.config::<u16>(COMMAND), 0);
    client.configure(COMMAND, MEMORY_ON);
    assert_eq!(client.get(paging(engine::PAGE_LOW)), 0);

    client.enable();
    client.fill(DATA, PAGE, 0);
    assert_eq!(
        client.copy(system(BUFFER), Location::Local(0), PAGE),
        Outcome::Done
    );
    assert!(client.holds(DATA, PAGE, 5));
}

#[test]
fn d3hot_loses_the_registers() {
    loses_registers(|client| {
        let control = client.capability(PM) + 4;
        client.configure(control, 3);
        assert_eq!(client.config::<u16>(control), 3);
        assert_eq!(client.get(regs::VERSION), regs::GONE);
        client.set(paging(engine::PAGE_LOW), PAGE as u32);
        client.configure(control, 0);
    });
}

#[test]
fn a_function_reset_loses_the_registers() {
    loses_registers(|client| client.configure(client.capability(EXPRESS) + 8, 1 << 15));
}

#[test]
fn a_reset_of_the_machine_loses_the_registers() {
    loses_registers(|client| drop(client.call(command::RESET, &[], None).unwrap()));
}

#[test]
fn a_power_state_that_the_function_lacks_is_ignored() {
    let client = Client::start();
    let control = client.capability(PM) + 4;
    client.configure(control, 1);
    assert_eq!(client.config::<u16>(control), 0);
    assert_ne!(client.get(paging(engine::PAGE_LOW)), 0);
}
