// SPDX-License-Identifier: MIT

//! The kernel that ONNX Runtime calls in place of a group of nodes.

use std::sync::Arc;
use std::{ptr, slice};

use parking_lot::Mutex;
use vnpu_graph::{Argument, Device, Error, Result, Session, Terminated, PATIENCE};

use crate::abi::{self, Handle, Status};
use crate::call::{answer, array, check, hand_over, log, Tensor};
use crate::heap::Heap;

#[repr(C)]
pub struct Kernel<D: Device> {
    table: abi::Kernel,
    heap: Arc<Heap<D>>,
    logger: Handle,
    terminated: Terminated,
    /// Runs take turns, as they share the session's working memory.
    session: Mutex<Session<D>>,
}

impl<D: Device> Kernel<D> {
    /// `logger` must outlive the kernel.
    pub fn create(
        heap: Arc<Heap<D>>,
        logger: Handle,
        terminated: Terminated,
        session: Session<D>,
    ) -> Handle {
        extern "C" fn create_state(_: Handle, _: Handle, _: *mut Handle) -> Status {
            ptr::null_mut()
        }
        extern "C" fn release_state(_: Handle, _: Handle) {}

        let table = abi::Kernel {
            version: abi::VERSION,
            create_state,
            compute: Self::compute,
            release_state,
        };
        let session = Mutex::new(session);
        hand_over(Self {
            table,
            heap,
            logger,
            terminated,
            session,
        })
    }

    unsafe extern "C" fn compute(this: Handle, _state: Handle, context: Handle) -> Status {
        // SAFETY: `this` came from `create`, and the context lasts for this call.
        answer(|| unsafe { (*this.cast::<Self>()).run(context) })
    }

    unsafe fn run(&self, context: Handle) -> Result<()> {
        let mut session = loop {
            match self.session.try_lock_for(PATIENCE) {
                Some(session) => break session,
                None => (self.terminated)()?,
            }
        };
        let _run = self.heap.start_run();
        let (mut staged_inputs, mut staged_outputs) = (Vec::new(), Vec::new());
        let input = |index| {
            let mut value = ptr::null();
            // SAFETY: The context has an input for each of the session's, and owns them.
            unsafe {
                check(abi::kernel_input(context, index, &mut value))?;
                self.argument(value, &mut staged_inputs)
            }
        };
        let inputs = (0..session.input_count())
            .map(input)
            .collect::<Result<Vec<_>>>()?;
        for Staged {
            heap,
            address,
            tensor,
        } in &staged_inputs
        {
            // SAFETY: The input is in the CPU's memory, and nothing writes it during the run.
            heap.write(*address, unsafe { array(tensor.data, tensor.size) })?;
        }
        let lowerings = session.lowerings();
        session.run(inputs, |index, shape| {
            let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
            let mut value = ptr::null();
            // SAFETY: The context has an output for each of the session's, and owns them.
            unsafe {
                check(abi::kernel_output(
                    context,
                    index,
                    shape.as_ptr(),
                    shape.len(),
                    &mut value,
                ))?;
                self.argument(value, &mut staged_outputs)
            }
        })?;
        if session.lowerings() > lowerings {
            // SAFETY: The logger outlives the kernel.
            unsafe {
                log(
                    self.logger,
                    "vnpu has lowered a graph for this run's inputs",
                )
            }?;
        }
        for Staged {
            heap,
            address,
            tensor,
        } in &staged_outputs
        {
            // SAFETY: The output is in the CPU's memory, and is ours alone during the run.
            heap.read(*address, unsafe {
                slice::from_raw_parts_mut(tensor.data, tensor.size)
            })?;
        }
        Ok(())
    }

    /// `value` must be a tensor that lasts for `'a`.
    unsafe fn argument<'a>(
        &'a self,
        value: Handle,
        staged: &mut Vec<Staged<'a, D>>,
    ) -> Result<Argument<D>> {
        if value.is_null() {
            return Err(Error::new(
                "ONNX Runtime gave no tensor for an input or output",
            ));
        }
        // SAFETY: By the caller's promise.
        let (tensor, place) = unsafe {
            (
                Tensor::new(value)?,
                abi::location_type(abi::value_location(value)),
            )
        };
        let shape = tensor.shape.iter().map(|&size| size as usize).collect();
        let (heap, mut address, size) = (&*self.heap, tensor.data as u64, tensor.size);
        if size == 0 {
            return Ok(Argument {
                shape,
                memory: None,
            });
        }
        if place == abi::MEMORY_ON_CPU {
            address = heap.allocate(size);
            staged.push(Staged {
                heap,
                address,
                tensor,
            });
        }
        Ok(Argument {
            shape,
            memory: Some(heap.find(address, size)?),
        })
    }
}

/// Device memory that stands in for a tensor in the CPU's. ONNX Runtime passes such tensors where a
/// node on the CPU meets one on the device.
struct Staged<'a, D: Device> {
    heap: &'a Heap<D>,
    address: u64,
    tensor: Tensor<'a>,
}

impl<D: Device> Drop for Staged<'_, D> {
    fn drop(&mut self) {
        self.heap.free(self.address);
    }
}
