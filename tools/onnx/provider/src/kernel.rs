// SPDX-License-Identifier: MIT

//! The kernel that ONNX Runtime calls in place of a group of nodes.

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use vnpu_graph::{Argument, Device, Error, Result, Session};

use crate::abi::{self, Handle, Status};
use crate::call::{answer, check, hand_over, Tensor};
use crate::heap::Heap;

#[repr(C)]
pub struct Kernel<D: Device> {
    table: abi::Kernel,
    heap: Arc<Heap<D>>,
    /// Runs take turns, as they share the session's working memory.
    session: Mutex<Session<D>>,
}

impl<D: Device> Kernel<D> {
    pub fn create(heap: Arc<Heap<D>>, session: Session<D>) -> Handle {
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
            session,
        })
    }

    unsafe extern "C" fn compute(this: Handle, _state: Handle, context: Handle) -> Status {
        // SAFETY: `this` came from `create`, and the context lasts for this call.
        answer(|| unsafe { (*this.cast::<Self>()).run(context) })
    }

    unsafe fn run(&self, context: Handle) -> Result<()> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let input = |index| {
            let mut value = ptr::null();
            // SAFETY: The context has an input for each of the session's, and owns them.
            unsafe {
                check(abi::kernel_input(context, index, &mut value))?;
                self.argument(value)
            }
        };
        let inputs = (0..session.input_count())
            .map(input)
            .collect::<Result<Vec<_>>>()?;
        session.run(&inputs, |index, shape| {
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
                self.argument(value)
            }
        })
    }

    unsafe fn argument(&self, value: Handle) -> Result<Argument<D>> {
        if value.is_null() {
            return Err(Error::new(
                "ONNX Runtime gave no tensor for an input or output",
            ));
        }
        // SAFETY: The caller passes a live tensor.
        let tensor = unsafe { Tensor::new(value) }?;
        let memory = (tensor.size > 0).then(|| self.heap.find(tensor.data as u64, tensor.size));
        Ok(Argument {
            shape: tensor.shape.iter().map(|&size| size as usize).collect(),
            memory: memory.transpose()?,
        })
    }
}
