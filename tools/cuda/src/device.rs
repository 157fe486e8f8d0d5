// SPDX-License-Identifier: MIT

//! The devices, which are found once and hold nothing open.

use std::env;
use std::sync::{Arc, OnceLock};

use libvnpu::{Node, Process, Properties};

use crate::context::Slot;
use crate::{require, Error, Result};

/// With the value `resident`, this variable has contexts use resident VMs.
const VM_VARIABLE: &str = "VNPU_CUDA_VM";

pub struct Device {
    pub node: Node,
    pub properties: Properties,
    /// How much device memory a context may allocate. What local memory has no room for is paged to
    /// system memory, of which half is left to the programs.
    pub memory_bytes: usize,
    /// Whether its contexts have faulting VMs, with user queues and no time limit.
    pub is_faulting: bool,
    pub primary: Arc<Slot>,
}

/// The process that looked for the devices, and what it found.
static FOUND: OnceLock<(Process, Result<Vec<Device>>)> = OnceLock::new();

/// Whether a call has looked for the devices, as `cuInit` does.
pub fn is_initialised() -> bool {
    FOUND.get().is_some()
}

/// Whether this is a child that was forked after that, in which CUDA does not work.
pub fn is_inherited() -> bool {
    FOUND.get().is_some_and(|(owner, _)| !owner.is_current())
}

/// The devices, by ordinal. There is at least one.
pub fn all() -> Result<&'static [Device]> {
    let (_, found) = FOUND.get_or_init(|| (Process::current(), find()));
    found.as_deref().map_err(|&error| error)
}

pub fn get(ordinal: i32) -> Result<&'static Device> {
    all()?.get(ordinal as usize).ok_or(Error::InvalidDevice)
}

fn find() -> Result<Vec<Device>> {
    let absent = |error| Error::NoDevice.because(error);
    let default = Node::find(None).map_err(absent)?;
    let mut nodes = libvnpu::nodes().map_err(absent)?;
    nodes.sort_by_key(|node| *node != default);
    if let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") {
        // The list ends at the first entry that names no device.
        let named = |entry: &str| nodes.get(entry.trim().parse::<usize>().ok()?).cloned();
        nodes = list.split(',').map_while(named).collect();
    }
    let mut devices = Vec::new();
    for node in nodes {
        match Device::describe(node, devices.len() as i32) {
            Ok(device) => devices.push(device),
            Err(error) => _ = absent(error),
        }
    }
    require(!devices.is_empty(), Error::NoDevice).map(|()| devices)
}

impl Device {
    fn describe(node: Node, ordinal: i32) -> libvnpu::Result<Self> {
        let opened = libvnpu::Device::open(&node.path)?;
        let (properties, memory) = (*opened.properties(), opened.memory()?);
        if properties.mmu_levels == 0 {
            let path = node.path.display();
            let reason = format!("{path} has no MMU, which CUDA's unified addresses need");
            return Err(libvnpu::Error::Invalid(reason));
        }
        let wants_resident = env::var(VM_VARIABLE).is_ok_and(|kind| kind == "resident");
        Ok(Self {
            node,
            properties,
            memory_bytes: (memory.local.size + memory.system.size / 2) as usize,
            is_faulting: properties.has_faulting_vms() && !wants_resident,
            primary: Slot::new(ordinal, true, 0),
        })
    }

    pub fn name(&self) -> String {
        format!("vnpu ({})", self.node.backend)
    }

    /// The end of its bus address, which no other device of the machine has.
    pub fn uuid(&self) -> [u8; 16] {
        let address = self.node.parent.bytes();
        address
            .fold(0, |id: u128, byte| id << 8 | u128::from(byte))
            .to_be_bytes()
    }

    /// Its domain, bus and slot. A soft chip has its index as the slot.
    pub fn pci_address(&self) -> [u32; 3] {
        let parts = self.node.parent.split([':', '.']).take(3);
        let numbers: Vec<_> = parts.flat_map(|it| u32::from_str_radix(it, 16)).collect();
        numbers.try_into().unwrap_or([0, 0, self.node.index])
    }
}
