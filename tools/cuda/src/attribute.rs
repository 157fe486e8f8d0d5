// SPDX-License-Identifier: MIT

//! How a chip looks when it is described as a GPU.
//!
//! A launch runs on one engine, a block at a time. So the device has one multiprocessor with room
//! for one block, however many engines serve its streams.

use vnpu_hw::isa::LANES;
use vnpu_hw::launch::{MAX_SHARED_BYTES, MAX_THREADS, REGISTER_ROWS};

use crate::device::Device;
use crate::{require, Error, Result};

/// The compute capability, whose PTX the compiler takes.
pub const CAPABILITY: [i32; 2] = [8, 0];
pub const MAX_BLOCK: [u32; 3] = [MAX_THREADS, MAX_THREADS, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
/// The rows of pitched memory start at multiples of this.
pub const PITCH_ALIGNMENT: usize = 512;
/// CUDA numbers its attributes up to about here.
const LAST: i32 = 150;

macro_rules! attributes {
    ($($row:ident($code:literal, $name:ident, $driver:ident))*) => {
        enum Attribute {
            $($name,)*
        }

        fn decode(code: i32) -> Option<Attribute> {
            match code {
                $($code => Some(Attribute::$name),)*
                _ => None,
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/attributes.rs"));

/// The value of attribute `code`. Those of what the chip lacks, such as textures, are zero.
pub fn value(device: &Device, code: i32) -> Result<i32> {
    use Attribute::*;
    require((1..=LAST).contains(&code), Error::InvalidValue)?;
    let Some(attribute) = decode(code) else {
        return Ok(0);
    };
    let (chip, [domain, bus, slot]) = (&device.properties, device.pci_address());
    let value = match attribute {
        MaxThreadsPerBlock | MaxThreadsPerMultiProcessor => MAX_THREADS,
        MaxBlockDimX => MAX_BLOCK[0],
        MaxBlockDimY => MAX_BLOCK[1],
        MaxBlockDimZ => MAX_BLOCK[2],
        MaxGridDimX => MAX_GRID[0],
        MaxGridDimY => MAX_GRID[1],
        MaxGridDimZ => MAX_GRID[2],
        MaxSharedMemoryPerBlock | MaxSharedMemoryPerBlockOptin => MAX_SHARED_BYTES,
        MaxSharedMemoryPerMultiprocessor => MAX_SHARED_BYTES,
        MaxRegistersPerBlock | MaxRegistersPerMultiprocessor => REGISTER_ROWS * LANES as u32,
        WarpSize => LANES as u32,
        MaxPitch => i32::MAX as u32,
        TextureAlignment | TexturePitchAlignment => PITCH_ALIGNMENT as u32,
        ComputeCapabilityMajor => CAPABILITY[0] as u32,
        ComputeCapabilityMinor => CAPABILITY[1] as u32,
        // In kHz: the clock that kernels read counts nanoseconds.
        ClockRate | MemoryClockRate => 1_000_000,
        // These are nominal, for the programs that divide by them.
        TotalConstantMemory | L2CacheSize => 64 << 10,
        GlobalMemoryBusWidth => 64,
        SingleToDoublePrecisionPerfRatio => 2,
        PciDomainId => domain,
        PciBusId => bus,
        PciDeviceId => slot,
        AsyncEngineCount => chip.copy_engines,
        GpuOverlap => (chip.copy_engines > 0).into(),
        KernelExecTimeout => (!device.is_faulting).into(),
        ComputePreemptionSupported => (chip.preempt == libvnpu::Preempt::Tile).into(),
        ConcurrentManagedAccess | HostNativeAtomicSupported => chip.coherent.into(),
        MultiProcessorCount | MaxBlocksPerMultiprocessor => 1,
        CanMapHostMemory | ConcurrentKernels | CooperativeLaunch | EccEnabled | ManagedMemory => 1,
        DirectManagedMemAccessFromHost | HostRegisterSupported | UnifiedAddressing => 1,
        GlobalL1CacheSupported | LocalL1CacheSupported | StreamPrioritiesSupported => 1,
        _ => 0,
    };
    Ok(value as i32)
}
