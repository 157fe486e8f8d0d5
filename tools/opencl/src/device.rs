// SPDX-License-Identifier: MIT

//! The platform and its devices, which are found once and hold nothing open.

use std::env;
use std::sync::LazyLock;

use libvnpu::{Node, Properties};
use opencl_sys::*;

use crate::object::{self, Kind, Ref};
use crate::{require, Result};

/// With the value `resident`, this variable has contexts use resident VMs.
const VM_VARIABLE: &str = "VNPU_OPENCL_VM";

/// With the value `gpu`, this variable has the devices pass for GPUs.
const TYPE_VARIABLE: &str = "VNPU_OPENCL_TYPE";

fn chosen_type() -> cl_device_type {
    let name = env::var_os(TYPE_VARIABLE).unwrap_or_default();
    match name.to_ascii_lowercase().as_encoded_bytes() {
        b"gpu" => return CL_DEVICE_TYPE_GPU,
        b"" | b"accelerator" => {}
        _ => eprintln!("vnpu: ignoring {TYPE_VARIABLE}={name:?}: it must be gpu or accelerator"),
    }
    CL_DEVICE_TYPE_ACCELERATOR
}

pub struct Platform {
    pub devices: Vec<Ref<Device>>,
    /// The type that every device reports.
    pub device_type: cl_device_type,
}

impl Kind for Platform {
    const INVALID: cl_int = CL_INVALID_PLATFORM;
    const IS_INHERITABLE: bool = true;
}

pub static PLATFORM: LazyLock<Ref<Platform>> = LazyLock::new(|| {
    let default = Node::find(None).ok();
    let describe = |node: Node| {
        let is_default = Some(&node) == default.as_ref();
        // OpenCL has no way to say why a device is left out.
        let described = Device::describe(node, is_default);
        described
            .inspect_err(|error| eprintln!("vnpu: {error}"))
            .ok()
    };
    let nodes = libvnpu::nodes().unwrap_or_default().into_iter();
    object::new(Platform {
        devices: nodes.filter_map(describe).map(object::new).collect(),
        device_type: chosen_type(),
    })
});

impl Platform {
    /// The devices of the types in `wanted`.
    pub fn select(&self, wanted: cl_device_type) -> Result<Vec<Ref<Device>>> {
        let known = (CL_DEVICE_TYPE_CUSTOM << 1) - 1;
        let is_valid = wanted == CL_DEVICE_TYPE_ALL || wanted != 0 && wanted & !known == 0;
        require(is_valid, CL_INVALID_DEVICE_TYPE)?;
        let is_wanted = |device: &&Ref<Device>| {
            wanted & self.device_type != 0
                || wanted & CL_DEVICE_TYPE_DEFAULT != 0 && device.is_default
        };
        let found: Vec<_> = self.devices.iter().filter(is_wanted).cloned().collect();
        require(!found.is_empty(), CL_DEVICE_NOT_FOUND).map(|()| found)
    }
}

pub struct Device {
    pub node: Node,
    pub properties: Properties,
    /// The memory that buffers can fill.
    pub memory_bytes: u64,
    /// The size of the largest buffer.
    pub buffer_bytes: u64,
    /// Whether its contexts reach all of the process's memory.
    pub has_sva: bool,
    is_default: bool,
}

impl Kind for Device {
    const INVALID: cl_int = CL_INVALID_DEVICE;
    const IS_INHERITABLE: bool = true;
}

impl Device {
    fn describe(node: Node, is_default: bool) -> libvnpu::Result<Self> {
        let opened = libvnpu::Device::open(&node.path)?;
        let (properties, memory) = (*opened.properties(), opened.memory()?);
        let has_mmu = properties.mmu_levels != 0;
        let memory_bytes = if has_mmu { memory.system } else { memory.local }.size;
        let wants_resident = env::var(VM_VARIABLE).is_ok_and(|kind| kind == "resident");
        Ok(Self {
            node,
            properties,
            memory_bytes,
            buffer_bytes: opened.limits()?.buffer_size.min(memory_bytes / 2),
            has_sva: properties.has_faulting_vms() && !wants_resident,
            is_default,
        })
    }

    /// Opens the device anew.
    pub fn open(&self) -> libvnpu::Result<libvnpu::Device> {
        self.node.open()
    }
}
