// SPDX-License-Identifier: MIT

//! The library's factory: it lists the devices, and makes providers, allocators and copiers.

use std::ffi::{c_int, CStr};
use std::ptr;
use std::sync::Arc;

use vnpu_graph::{compiled, Description, Device, Error, Result};

use crate::abi::{self, Handle, Status, Text};
use crate::call::{answer, array, c_string, check, get, hand_over, string, take_back};
use crate::heap::Heap;
use crate::memory::{Allocator, Transfer, MEMORY_VENDOR};
use crate::provider::{self, Provider};

const VENDOR: u32 = vnpu_hw::regs::PCI_VENDOR as u32;
const VENDOR_NAME: &CStr = c"vnpu";
// The keys of a device's metadata.
const NODE: &CStr = c"node";
const BUS_ADDRESS: &CStr = c"bus_address";
/// A key and its value: the operators that ONNX Runtime runs itself. It offers the nodes in their
/// bodies to the device, so they do not count as work that is left to the CPU.
const CONTROL_FLOW: [&CStr; 2] = [c"control_flow", c"If,Loop,Scan"];
/// None in particular. Any other makes the memory differ from what Python calls "npu".
const ALIGNMENT: usize = 0;

#[repr(C)]
pub struct Factory<D: Device> {
    table: abi::Factory,
    devices: Vec<Entry<D>>,
}

struct Entry<D: Device> {
    heap: Arc<Heap<D>>,
    memory_info: Handle,
    /// Stands for the device if ONNX Runtime's own search has missed it.
    spare_hardware: Handle,
}

impl<D: Device> Entry<D> {
    unsafe fn new(number: usize, description: Description) -> Result<Self> {
        let product = description.product;
        let mut this = Self {
            heap: Arc::new(Heap::new(description)),
            memory_info: ptr::null(),
            spare_hardware: ptr::null(),
        };
        let name = VENDOR_NAME.as_ptr();
        // SAFETY: The tables are connected, and the name is static.
        unsafe {
            check(abi::create_memory_info(
                name,
                abi::MEMORY_ON_NPU,
                MEMORY_VENDOR,
                number as i32,
                abi::MEMORY_DEFAULT,
                ALIGNMENT,
                abi::ALLOCATOR_DEVICE,
                &mut this.memory_info,
            ))?;
            let out = &mut this.spare_hardware;
            check(abi::create_hardware(
                abi::HARDWARE_NPU,
                VENDOR,
                product,
                name,
                ptr::null(),
                out,
            ))?;
        }
        Ok(this)
    }

    /// Whether `hardware` is this device.
    unsafe fn is(&self, hardware: Handle) -> bool {
        let description = &self.heap.description;
        // SAFETY: The caller passes a live device, which owns its metadata.
        unsafe {
            let index = string(abi::pair_value(
                abi::hardware_metadata(hardware),
                c"accel_idx".as_ptr(),
            ));
            abi::hardware_type(hardware) == abi::HARDWARE_NPU
                && abi::hardware_vendor(hardware) == VENDOR
                && abi::hardware_product(hardware) == description.product
                && description.name.ends_with(&format!("/accel{index}"))
        }
    }
}

impl<D: Device> Drop for Entry<D> {
    fn drop(&mut self) {
        // SAFETY: We own both, and the functions take null.
        unsafe {
            abi::release_memory_info(self.memory_info);
            abi::release_hardware(self.spare_hardware);
        }
    }
}

impl<D: Device> Factory<D> {
    /// # Safety
    ///
    /// [`abi::connect`] has succeeded.
    pub unsafe fn create() -> Result<Handle> {
        extern "C" fn vendor(_: Handle) -> Text {
            VENDOR_NAME.as_ptr()
        }
        extern "C" fn vendor_id(_: Handle) -> u32 {
            VENDOR
        }
        extern "C" fn release(_: Handle) -> Text {
            concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
        }
        extern "C" fn has_streams(_: Handle) -> bool {
            false
        }

        let table = abi::Factory {
            version: abi::VERSION,
            name: provider::name,
            vendor,
            devices: Self::devices,
            create_provider: Self::create_provider,
            release_provider: Self::release_provider,
            vendor_id,
            release,
            validate_compiled_model: Self::validate_compiled_model,
            create_allocator: Self::create_allocator,
            release_allocator: Self::release_allocator,
            create_transfer: Self::create_transfer,
            has_streams,
            unused: [0; 5],
        };
        // SAFETY: By the caller's promise.
        let entry = |(number, description)| unsafe { Entry::new(number, description) };
        let devices = D::list()?
            .into_iter()
            .enumerate()
            .map(entry)
            .collect::<Result<_>>()?;
        Ok(hand_over(Self { table, devices }))
    }

    unsafe extern "C" fn devices(
        this: Handle,
        hardware: *const Handle,
        count: usize,
        out: *mut Handle,
        capacity: usize,
        out_count: *mut usize,
    ) -> Status {
        // SAFETY: `this` came from `create`, `hardware` holds `count` live devices, and `out` has
        // room for `capacity`. ONNX Runtime copies the metadata.
        answer(|| unsafe {
            let this = &*this.cast::<Self>();
            out_count.write(0);
            for (index, entry) in this.devices.iter().enumerate().take(capacity) {
                let found = array(hardware, count)
                    .iter()
                    .find(|&&other| entry.is(other));
                let hardware = *found.unwrap_or(&entry.spare_hardware);
                let (mut metadata, device) = (ptr::null(), out.add(index));
                let Description {
                    name, bus_address, ..
                } = &entry.heap.description;
                abi::create_pairs(&mut metadata);
                for (key, value) in [(NODE, name), (BUS_ADDRESS, bus_address)] {
                    abi::add_pair(metadata, key.as_ptr(), c_string(value).as_ptr());
                }
                abi::add_pair(metadata, CONTROL_FLOW[0].as_ptr(), CONTROL_FLOW[1].as_ptr());
                let status = abi::create_provider_device(
                    &this.table,
                    hardware,
                    metadata,
                    ptr::null(),
                    device,
                );
                abi::release_pairs(metadata);
                check(status)?;
                out_count.write(index + 1);
                check(abi::add_memory_info(*device, entry.memory_info))?;
            }
            Ok(())
        })
    }

    /// A session uses the first of the devices that it is given.
    unsafe extern "C" fn create_provider(
        this: Handle,
        _hardware: *const Handle,
        metadata: *const Handle,
        count: usize,
        options: Handle,
        logger: Handle,
        out: *mut Handle,
    ) -> Status {
        // SAFETY: `this` came from `create`, `metadata` has `count` live entries, and the logger
        // is the session's, which outlives its providers.
        answer(|| unsafe {
            let first = array(metadata, count).first();
            let name = first.map(|&pairs| string(abi::pair_value(pairs, NODE.as_ptr())));
            let mut heaps = (*this.cast::<Self>())
                .devices
                .iter()
                .map(|entry| &entry.heap);
            let heap = heaps.find(|heap| Some(&heap.description.name) == name.as_ref());
            let heap = heap.ok_or_else(|| Error::new("the session was given no vnpu device"))?;
            out.write(Provider::create(heap.clone(), options, logger));
            Ok(())
        })
    }

    /// Says whether a model that was compiled for `compatibility` runs on each of `hardware`.
    unsafe extern "C" fn validate_compiled_model(
        this: Handle,
        hardware: *const Handle,
        count: usize,
        compatibility: Text,
        out: *mut c_int,
    ) -> Status {
        // SAFETY: `this` came from `create`, `hardware` holds `count` live devices, the text ends
        // in a NUL, and `out` is writable.
        answer(|| unsafe {
            let (given, mut fits) = (array(hardware, count), true);
            for entry in &(*this.cast::<Self>()).devices {
                if given
                    .iter()
                    .any(|&it| it == entry.spare_hardware || entry.is(it))
                {
                    let chip = entry.heap.client().map(|it| it.device.restrictions());
                    entry.heap.session_ended();
                    fits &= compiled::compatibility(chip?) == string(compatibility);
                }
            }
            out.write(if fits {
                abi::COMPILED_SUPPORTED
            } else {
                abi::COMPILED_UNSUPPORTED
            });
            Ok(())
        })
    }

    unsafe extern "C" fn release_provider(_: Handle, provider: Handle) {
        // SAFETY: The provider came from `create_provider`, and is released once.
        unsafe { take_back::<Provider<D>>(provider) }
    }

    unsafe extern "C" fn create_allocator(
        this: Handle,
        info: Handle,
        _options: Handle,
        out: *mut Handle,
    ) -> Status {
        // SAFETY: `this` came from `create`, and `info` is live. The factory, which owns the
        // entry's memory info, outlives its allocators.
        answer(|| unsafe {
            let number = get(abi::memory_info_device, info)? as usize;
            let devices = &(*this.cast::<Self>()).devices;
            let missing = || Error::new(format!("there is no device {number}"));
            let entry = devices.get(number).ok_or_else(missing)?;
            out.write(Allocator::create(entry.heap.clone(), entry.memory_info));
            Ok(())
        })
    }

    unsafe extern "C" fn release_allocator(_: Handle, allocator: Handle) {
        // SAFETY: The allocator came from `create_allocator`, and is released once.
        unsafe { take_back::<Allocator<D>>(allocator) }
    }

    unsafe extern "C" fn create_transfer(this: Handle, out: *mut Handle) -> Status {
        // SAFETY: `this` came from `create`, and `out` is writable.
        answer(|| unsafe {
            let devices = &(*this.cast::<Self>()).devices;
            out.write(Transfer::create(
                devices.iter().map(|entry| entry.heap.clone()).collect(),
            ));
            Ok(())
        })
    }
}
