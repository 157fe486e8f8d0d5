// SPDX-License-Identifier: MIT

//! Reports a PCIe error through the kernel's `aer_inject`, as a root port would.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use libvnpu::{Backend, Node};
use zerocopy::{Immutable, IntoBytes};

const INJECTOR: &str = "/dev/aer_inject";
/// A malformed packet, which is fatal to the link.
const MALFORMED_TLP: u32 = 1 << 18;

/// What the kernel reads from that file.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    bus: u8,
    device: u8,
    function: u8,
    pad: u8,
    uncorrectable: u32,
    correctable: u32,
    header_log: [u32; 4],
    domain: u32,
}

pub fn report_fatal_error(node: &Node) -> Result<()> {
    ensure!(
        node.backend == Backend::Pci,
        "a soft chip is on no PCIe link; leave out --aer, or use --backend pci"
    );
    let parts = node.parent.split([':', '.']);
    let numbers = parts.map(|part| u32::from_str_radix(part, 16));
    let numbers: Vec<u32> = numbers.collect::<Result<_, _>>()?;
    let [domain, bus, device, function] = numbers[..].try_into()?;
    let request = Request {
        domain,
        bus: bus.try_into()?,
        device: device.try_into()?,
        function: function.try_into()?,
        uncorrectable: MALFORMED_TLP,
        ..Request::default()
    };
    if !Path::new(INJECTOR).exists() {
        let modprobe = Command::new("modprobe").arg("aer_inject").status();
        modprobe.context("cannot run modprobe")?;
    }
    let file = File::options().write(true).open(INJECTOR);
    (file.and_then(|mut file| file.write_all(request.as_bytes()))).context(format!(
        "cannot use {INJECTOR}, which needs root and CONFIG_PCIEAER_INJECT"
    ))
}
