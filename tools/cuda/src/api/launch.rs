// SPDX-License-Identifier: MIT

//! Launches, and what a program may ask about a kernel before one.

use std::sync::Arc;

use vnpu_hw::isa::LANES;
use vnpu_hw::launch::REGISTER_ROWS;

use super::call::{array, given, offer, put, Call, Out};
use crate::action::Action;
use crate::attribute::CAPABILITY;
use crate::handle::Handle;
use crate::module::{Function, Launch, FUNCTIONS};
use crate::{program, require, Error, Result};

/// `dim3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sizes(pub [u32; 3]);

/// Points to one pointer for each argument.
type Arguments = *const *const u8;

/// A launch as the program describes it. It is also `CUDA_KERNEL_NODE_PARAMS` and
/// `cudaKernelNodeParams`.
#[repr(C)]
pub struct Request {
    /// The driver API's handle, or the address of the runtime's host stub.
    function: usize,
    grid: Sizes,
    block: Sizes,
    shared: u32,
    arguments: Arguments,
    /// The other way to give the arguments: pairs of a key and a pointer, ending with a zero key.
    extra: *const usize,
}

/// `CUlaunchConfig` and `cudaLaunchConfig_t`. In the second, `shared` has 64 bits.
#[repr(C)]
struct Configuration {
    grid: Sizes,
    block: Sizes,
    shared: u32,
    stream: Handle,
    attributes: *const Attribute,
    count: u32,
}

/// `CUlaunchAttribute` and `cudaLaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

/// `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    /// Of shared, constant and local memory.
    bytes: [usize; 3],
    /// The values of the driver API's attributes 0, and 4 to 9.
    others: [i32; 7],
}

fn function(call: Call, name: usize) -> Result<Arc<Function>> {
    match call.is_runtime {
        true => program::function(&call.context()?, name),
        false => FUNCTIONS.get(name),
    }
}

/// The `CUfunction_attribute` numbered `code`.
fn attribute(function: &Function, code: usize) -> Result<i32> {
    let (kernel, architecture) = (
        &function.kernel,
        (CAPABILITY[0] * 10 + CAPABILITY[1]) as u32,
    );
    let values = [
        function.max_threads(),
        kernel.shared_bytes,
        0,
        kernel.local_bytes,
        kernel.registers,
        architecture,
        architecture,
        0,
        function.max_dynamic_shared() as u32,
        // No preference for how much of the cache is shared memory.
        u32::MAX,
    ];
    given(values.get(code)).map(|&value| value as i32)
}

/// The buffer of arguments in `extra`.
///
/// # Safety
///
/// `extra` is such a list, and its buffer stays as it is for `'a`.
unsafe fn packed_arguments<'a>(mut extra: *const usize) -> Result<&'a [u8]> {
    let (mut start, mut size) = (std::ptr::null(), 0);
    // SAFETY: The caller vouches for the list, and for what its values point to.
    unsafe {
        while *extra != 0 {
            let value = *extra.add(1).cast::<*const u8>();
            match *extra {
                1 => start = value,
                2 => size = *given(value.cast::<usize>().as_ref())?,
                _ => return Err(Error::InvalidValue),
            }
            extra = extra.add(2);
        }
        array(start, size)
    }
}

impl Request {
    fn new(
        function: usize,
        grid: Sizes,
        block: Sizes,
        shared: usize,
        arguments: Arguments,
    ) -> Self {
        let shared = shared.try_into().unwrap_or(u32::MAX);
        Self {
            function,
            grid,
            block,
            shared,
            arguments,
            extra: std::ptr::null(),
        }
    }

    /// Checks the launch, and copies its arguments.
    ///
    /// # Safety
    ///
    /// The caller keeps [the contract](super).
    pub unsafe fn read(&self, call: Call) -> Result<Launch> {
        let function = function(call, self.function)?;
        let mut bank = vec![0; function.argument_bytes()];
        let parameters = &function.kernel.parameters;
        if self.extra.is_null() {
            // SAFETY: By the contract, there is a pointer for each parameter, to a value of its size.
            unsafe {
                for (parameter, &value) in parameters
                    .iter()
                    .zip(array(self.arguments, parameters.len())?)
                {
                    let value = array(value, parameter.bytes as usize)?;
                    bank[parameter.offset as usize..][..value.len()].copy_from_slice(value);
                }
            }
        } else {
            require(self.arguments.is_null(), Error::InvalidValue)?;
            // SAFETY: By the contract.
            let packed = unsafe { packed_arguments(self.extra) }?;
            bank = given(packed.get(..bank.len()))?.to_vec();
        }
        program::translate_pointers(&function.context, &mut bank)?;
        Launch::new(
            function,
            [self.grid.0, self.block.0],
            self.shared as usize,
            bank,
        )
    }

    /// # Safety
    ///
    /// The caller keeps [the contract](super).
    unsafe fn start(&self, call: Call, stream: Handle, is_cooperative: bool) -> Result {
        let stream = call.stream(stream)?;
        // SAFETY: By the contract.
        let launch = unsafe { self.read(call) }?;
        if is_cooperative {
            launch.check_cooperative()?;
        }
        // SAFETY: It is no copy.
        unsafe { Action::Launch(launch).start(&stream) }
    }
}

impl Configuration {
    /// # Safety
    ///
    /// The caller keeps [the contract](super).
    unsafe fn start(
        &self,
        call: Call,
        function: usize,
        arguments: Arguments,
        extra: *const usize,
    ) -> Result {
        let mut is_cooperative = false;
        // SAFETY: By the contract.
        for attribute in unsafe { array(self.attributes, self.count as usize) }? {
            match attribute.id {
                // Nothing, and hints: the cache's policy, leave to start early, and the priority.
                0 | 1 | 6 | 8 => {}
                2 => is_cooperative = attribute.value[0] as u32 != 0,
                _ => return Err(Error::NotSupported),
            }
        }
        let request = Request {
            extra,
            ..Request::new(
                function,
                self.grid,
                self.block,
                self.shared as usize,
                arguments,
            )
        };
        // SAFETY: By the contract.
        unsafe { request.start(call, self.stream, is_cooperative) }
    }
}

entries! {
    fn cudaLaunchKernel + _ptsz(call, function: usize, grid: Sizes, block: Sizes, arguments: Arguments, shared: usize, stream: Handle) {
        // SAFETY: By the contract.
        unsafe { Request::new(function, grid, block, shared, arguments).start(call, stream, false) }
    }

    fn cudaLaunchCooperativeKernel + _ptsz(call, function: usize, grid: Sizes, block: Sizes, arguments: Arguments, shared: usize, stream: Handle) {
        // SAFETY: By the contract.
        unsafe { Request::new(function, grid, block, shared, arguments).start(call, stream, true) }
    }

    fn cuLaunchKernel + _ptsz(call, function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32,
                              shared: u32, stream: Handle, arguments: Arguments, extra: *const usize) {
        let (grid, block) = (Sizes([gx, gy, gz]), Sizes([bx, by, bz]));
        // SAFETY: By the contract.
        unsafe { Request { function, grid, block, shared, arguments, extra }.start(call, stream, false) }
    }

    fn cuLaunchCooperativeKernel + _ptsz(call, function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32,
                                         shared: u32, stream: Handle, arguments: Arguments) {
        let request = Request::new(function, Sizes([gx, gy, gz]), Sizes([bx, by, bz]), shared as usize, arguments);
        // SAFETY: By the contract.
        unsafe { request.start(call, stream, true) }
    }

    fn cuLaunchKernelEx + _ptsz(call, how: Option<&Configuration>, function: Handle, arguments: Arguments, extra: *const usize) {
        // SAFETY: By the contract.
        unsafe { given(how)?.start(call, function, arguments, extra) }
    }

    fn cudaLaunchKernelExC + _ptsz(call, how: Option<&Configuration>, function: usize, arguments: Arguments) {
        // SAFETY: By the contract.
        unsafe { given(how)?.start(call, function, arguments, std::ptr::null()) }
    }

    fn cuFuncGetAttribute(call, value: Out<i32>, code: u32, name: Handle) {
        put(value, attribute(&*function(call, name)?, code as usize)?)
    }

    fn cudaFuncGetAttributes(call, attributes: Out<Attributes>, name: usize) {
        let function = function(call, name)?;
        let value = |code| attribute(&function, code).unwrap_or_default();
        let bytes = [1, 2, 3].map(|code| value(code) as usize);
        put(attributes, Attributes { bytes, others: [0, 4, 5, 6, 7, 8, 9].map(value) })
    }

    fn cuFuncSetAttribute | cudaFuncSetAttribute(call, name: usize, code: u32, value: i32) {
        let most = function(call, name)?.max_dynamic_shared();
        match code {
            8 => require(value as usize <= most, Error::InvalidValue),
            9 => require((-1..=100).contains(&value), Error::InvalidValue),
            _ => Err(Error::NotSupported),
        }
    }

    // These are preferences, and the chip's cache and shared memory have one layout.
    fn cuFuncSetCacheConfig | cuFuncSetSharedMemConfig | cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig(call, name: usize, _preference: u32) {
        function(call, name).map(drop)
    }

    fn cuFuncGetParamInfo(call, name: Handle, index: usize, offset: Out<usize>, size: Out<usize>) {
        let parameter = *given(function(call, name)?.kernel.parameters.get(index))?;
        offer(size, parameter.bytes as usize);
        put(offset, parameter.offset as usize)
    }

    fn cudaGetFuncBySymbol(call, handle: Out<Handle>, name: usize) {
        put(handle, function(call, name)?.handle)
    }

    // An engine holds one block at a time.
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        (call, blocks: Out<i32>, name: usize, threads: i32, shared: usize) {
        let function = function(call, name)?;
        require(threads > 0, Error::InvalidValue)?;
        put(blocks, (threads as u32 <= function.max_threads() && shared <= function.max_dynamic_shared()).into())
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock | cudaOccupancyAvailableDynamicSMemPerBlock(call, bytes: Out<usize>, name: usize, blocks: i32, _threads: i32) {
        require(blocks == 1, Error::InvalidValue)?;
        put(bytes, function(call, name)?.max_dynamic_shared())
    }

    // The largest block whose registers need no spilling, and whose shared memory fits.
    fn cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags | __vnpuBestBlockSize
        (call, blocks: Out<i32>, threads: Out<i32>, name: usize, shared_for: Option<extern "C" fn(i32) -> usize>, shared: usize, limit: i32) {
        let function = function(call, name)?;
        let unspilled = REGISTER_ROWS / function.kernel.registers.max(1) * LANES as u32;
        let most = function.max_threads().min(unspilled) as i32;
        let mut sizes = (1..=if limit > 0 { most.min(limit) } else { most }).rev().step_by(LANES);
        let best = sizes.find(|&size| shared_for.map_or(shared, |it| it(size)) <= function.max_dynamic_shared());
        put(blocks, best.is_some().into()).and(put(threads, best.unwrap_or(0)))
    }
}
