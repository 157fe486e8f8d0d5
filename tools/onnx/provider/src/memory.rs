// SPDX-License-Identifier: MIT

//! The allocator and the copier through which ONNX Runtime keeps tensors on the device. To it, a
//! tensor's pointer is its address in a [`Heap`].

use std::slice;
use std::sync::Arc;

use vnpu_graph::{zeros, Device, Error, Result};

use crate::abi::{self, Handle, Status};
use crate::call::{answer, array, hand_over, take_back, Tensor};
use crate::heap::Heap;

/// The device's memory names no vendor, as Python's `bind_output(name, "npu")` cannot give one.
pub const MEMORY_VENDOR: u32 = 0;

#[repr(C)]
pub struct Allocator<D: Device> {
    table: abi::Allocator,
    heap: Arc<Heap<D>>,
    info: Handle,
}

impl<D: Device> Allocator<D> {
    /// `info` describes the heap's memory, and must outlive the allocator.
    pub fn create(heap: Arc<Heap<D>>, info: Handle) -> Handle {
        let table = abi::Allocator {
            version: abi::VERSION,
            allocate: Self::allocate,
            free: Self::free,
            info: Self::info,
            reserve: Self::allocate,
            unused: [0; 2],
        };
        hand_over(Self { table, heap, info })
    }

    unsafe extern "C" fn allocate(this: Handle, size: usize) -> Handle {
        // SAFETY: `this` came from `create` and has not been released.
        unsafe { &*this.cast::<Self>() }.heap.allocate(size) as Handle
    }

    unsafe extern "C" fn free(this: Handle, address: Handle) {
        // SAFETY: `this` came from `create` and has not been released.
        unsafe { &*this.cast::<Self>() }.heap.free(address as u64);
    }

    unsafe extern "C" fn info(this: Handle) -> Handle {
        // SAFETY: `this` came from `create` and has not been released.
        unsafe { &*this.cast::<Self>() }.info
    }
}

#[repr(C)]
pub struct Transfer<D: Device> {
    table: abi::Transfer,
    heaps: Vec<Arc<Heap<D>>>,
}

enum Location<'a, D: Device> {
    Cpu,
    Device(&'a Heap<D>),
}

impl<D: Device> Transfer<D> {
    /// A heap's index is its device's number in ONNX Runtime.
    pub fn create(heaps: Vec<Arc<Heap<D>>>) -> Handle {
        let table = abi::Transfer {
            version: abi::VERSION,
            release: Self::release,
            can_copy: Self::can_copy,
            copy: Self::copy,
        };
        hand_over(Self { table, heaps })
    }

    unsafe extern "C" fn release(this: Handle) {
        // SAFETY: `this` came from `create`, and ONNX Runtime releases it once.
        unsafe { take_back::<Self>(this) }
    }

    /// `None` for the memory of some other provider.
    unsafe fn locate(&self, location: Handle) -> Option<Location<'_, D>> {
        // SAFETY: The caller passes a live memory device.
        unsafe {
            match abi::location_type(location) {
                abi::MEMORY_ON_CPU => Some(Location::Cpu),
                abi::MEMORY_ON_NPU if abi::location_vendor(location) == MEMORY_VENDOR => {
                    let heap = self.heaps.get(abi::location_device(location) as usize)?;
                    Some(Location::Device(heap))
                }
                _ => None,
            }
        }
    }

    unsafe extern "C" fn can_copy(this: Handle, from: Handle, to: Handle) -> bool {
        // SAFETY: `this` came from `create`, and ONNX Runtime passes live memory devices.
        let ends = unsafe {
            let this = &*this.cast::<Self>();
            this.locate(from).zip(this.locate(to))
        };
        !matches!(ends, None | Some((Location::Cpu, Location::Cpu)))
    }

    unsafe extern "C" fn copy(
        this: Handle,
        from: *const Handle,
        to: *const Handle,
        _streams: *const Handle,
        count: usize,
    ) -> Status {
        // SAFETY: `this` came from `create`, and both arrays hold `count` live tensors.
        answer(|| unsafe {
            let this = &*this.cast::<Self>();
            let mut pairs = array(from, count).iter().zip(array(to, count));
            pairs.try_for_each(|(&from, &to)| this.copy_one(from, to))
        })
    }

    unsafe fn copy_one(&self, from: Handle, to: Handle) -> Result<()> {
        // SAFETY: Both tensors are live. One that is in the CPU's memory has `size` bytes at its
        // pointer, which nothing else uses during the copy.
        unsafe {
            let (source, target) = (Tensor::new(from)?, Tensor::new(to)?);
            let size = source.size;
            if size != target.size {
                let room = target.size;
                return Err(Error::new(format!(
                    "cannot copy {size} bytes to a tensor of {room}"
                )));
            }
            if size == 0 {
                return Ok(());
            }
            let (source_address, target_address) = (source.data as u64, target.data as u64);
            let ends = [from, to].map(|value| self.locate(abi::value_location(value)));
            match ends {
                [Some(Location::Cpu), Some(Location::Device(to))] => {
                    to.write(target_address, array(source.data, size))
                }
                [Some(Location::Device(from)), Some(Location::Cpu)] => {
                    from.read(source_address, slice::from_raw_parts_mut(target.data, size))
                }
                [Some(Location::Device(from)), Some(Location::Device(to))] => {
                    let mut bytes = zeros(size)?;
                    from.read(source_address, &mut bytes)?;
                    to.write(target_address, &bytes)
                }
                _ => Err(Error::new("neither end of the copy is a vnpu device")),
            }
        }
    }
}
