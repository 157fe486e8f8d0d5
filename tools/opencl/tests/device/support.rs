// SPDX-License-Identifier: MIT

//! Short forms of the calls that most tests make.

use std::ffi::{c_char, c_void, CStr, CString};
use std::sync::Mutex;

pub use opencl_sys::*;
pub use std::ptr::{null, null_mut};
pub use vnpu_opencl::api::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub type Handle = *mut c_void;

/// Makes a call, and gives what it returns.
macro_rules! cl {
    ($call:expr) => {
        // SAFETY: The tests pass pointers that are null, or valid until the command has ended.
        unsafe { $call }
    };
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($call:expr) => {
        assert_eq!(cl!($call), CL_SUCCESS)
    };
}

/// Makes a call whose last parameter is for its status, and gives a `Result`.
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut status = 1;
        let made = cl!($name($($argument,)* &mut status));
        if status == CL_SUCCESS { Ok(made) } else { Err(status) }
    }};
}

/// Enqueues a command after some events, and gives a `Result` with its own.
macro_rules! enqueue {
    ($name:ident($($argument:expr),*), $waits:expr) => {{
        let (waits, mut event): (&[Handle], _) = ($waits, null_mut());
        let first = if waits.is_empty() { null() } else { waits.as_ptr() };
        match cl!($name($($argument,)* waits.len() as u32, first, &mut event)) {
            CL_SUCCESS => Ok(event),
            status => Err(status),
        }
    }};
}

/// The bytes that an info query gives.
macro_rules! info {
    ($name:ident($($argument:expr),*)) => {{
        let mut size = 0;
        ok!($name($($argument,)* 0, null_mut(), &mut size));
        let mut bytes = vec![0u8; size];
        ok!($name($($argument,)* size, bytes.as_mut_ptr().cast(), null_mut()));
        bytes
    }};
}

pub fn number<T: FromBytes>(bytes: Vec<u8>) -> T {
    T::read_from_bytes(&bytes).unwrap()
}

pub fn string(bytes: Vec<u8>) -> String {
    CString::from_vec_with_nul(bytes)
        .unwrap()
        .into_string()
        .unwrap()
}

pub fn input<T>(values: &[T]) -> *const c_void {
    values.as_ptr().cast()
}

pub fn output<T>(values: &mut [T]) -> *mut c_void {
    values.as_mut_ptr().cast()
}

pub fn status(event: Handle) -> cl_int {
    number(info!(clGetEventInfo(
        event,
        CL_EVENT_COMMAND_EXECUTION_STATUS
    )))
}

/// Waits for an event, and gives its final status.
pub fn outcome(event: Handle) -> cl_int {
    let waited = cl!(clWaitForEvents(1, &event));
    assert_eq!(waited == CL_SUCCESS, status(event) == CL_COMPLETE);
    status(event)
}

/// What the contexts' listeners have been told.
pub static REPORTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

unsafe extern "C" fn listen(text: *const c_char, _: *const c_void, _: usize, _: Handle) {
    let text = cl!(CStr::from_ptr(text)).to_string_lossy();
    eprintln!("reported: {text}");
    REPORTS.lock().unwrap().push(text.into());
}

/// A context, an in-order queue on its first device, and what is to be released with them.
pub struct Bench {
    pub devices: Vec<Handle>,
    pub context: Handle,
    pub queue: Handle,
    owned: Mutex<Vec<(Release, Handle)>>,
}

type Release = unsafe extern "C" fn(Handle) -> cl_int;

// SAFETY: Handles are for any thread, which is what some tests are to show.
unsafe impl Sync for Bench {}

impl Bench {
    pub fn new() -> Self {
        Self::with_devices(1)
    }

    pub fn with_devices(count: usize) -> Self {
        let (mut devices, mut found) = (vec![null_mut(); count], 0);
        ok!(clGetDeviceIDs(
            null_mut(),
            CL_DEVICE_TYPE_ACCELERATOR,
            count as u32,
            devices.as_mut_ptr(),
            &mut found
        ));
        assert!(found as usize >= count, "the test needs {count} devices");
        let context = make!(clCreateContext(
            null(),
            count as u32,
            devices.as_ptr(),
            Some(listen),
            null_mut()
        ))
        .unwrap();
        let owned = Mutex::new(vec![(clReleaseContext as Release, context)]);
        let mut bench = Self {
            devices,
            context,
            queue: null_mut(),
            owned,
        };
        bench.queue = bench.new_queue(0, 0);
        bench
    }

    pub fn own(&self, release: Release, handle: Handle) -> Handle {
        self.owned.lock().unwrap().push((release, handle));
        handle
    }

    pub fn event(&self, enqueued: Result<Handle, cl_int>) -> Handle {
        self.own(clReleaseEvent, enqueued.unwrap())
    }

    pub fn has_svm(&self) -> bool {
        number::<u64>(info!(clGetDeviceInfo(
            self.devices[0],
            CL_DEVICE_SVM_CAPABILITIES
        ))) != 0
    }

    pub fn new_queue(&self, device: usize, properties: u64) -> Handle {
        let queue = make!(clCreateCommandQueue(
            self.context,
            self.devices[device],
            properties
        ));
        self.own(clReleaseCommandQueue, queue.unwrap())
    }

    pub fn user_event(&self) -> Handle {
        self.event(make!(clCreateUserEvent(self.context)))
    }

    pub fn buffer<T: IntoBytes + Immutable>(&self, contents: &[T]) -> Handle {
        let (size, contents) = (size_of_val(contents), input(contents).cast_mut());
        let buffer = make!(clCreateBuffer(
            self.context,
            CL_MEM_COPY_HOST_PTR,
            size,
            contents
        ));
        self.own(clReleaseMemObject, buffer.unwrap())
    }

    pub fn read<T: FromBytes + IntoBytes + Clone>(&self, buffer: Handle) -> Vec<T> {
        let size: usize = number(info!(clGetMemObjectInfo(buffer, CL_MEM_SIZE)));
        let mut values = vec![T::new_zeroed(); size / size_of::<T>()];
        self.event(enqueue!(
            clEnqueueReadBuffer(self.queue, buffer, CL_TRUE, 0, size, output(&mut values)),
            &[]
        ));
        values
    }

    pub fn source(&self, text: &str) -> Handle {
        let mut start = text.as_ptr().cast();
        let program = make!(clCreateProgramWithSource(
            self.context,
            1,
            &mut start,
            &text.len()
        ));
        self.own(clReleaseProgram, program.unwrap())
    }

    pub fn log(&self, program: Handle) -> String {
        string(info!(clGetProgramBuildInfo(
            program,
            self.devices[0],
            CL_PROGRAM_BUILD_LOG
        )))
    }

    pub fn build(&self, program: Handle, options: &str) -> cl_int {
        let options = CString::new(options).unwrap();
        cl!(clBuildProgram(
            program,
            0,
            null(),
            options.as_ptr(),
            None,
            null_mut()
        ))
    }

    /// The kernel `k` of a built program.
    pub fn kernel_of(&self, program: Handle) -> Handle {
        let kernel = make!(clCreateKernel(program, c"k".as_ptr()));
        self.own(
            clReleaseKernel,
            kernel.unwrap_or_else(|_| panic!("{}", self.log(program))),
        )
    }

    /// The kernel `k` of a source in OpenCL C 3.0.
    pub fn kernel(&self, text: &str) -> Handle {
        let program = self.source(text);
        self.build(program, "-cl-std=CL3.0 -cl-kernel-arg-info -Werror");
        self.kernel_of(program)
    }

    /// Launches `size` work-items, with the first arguments set to `buffers`.
    pub fn launch(
        &self,
        queue: Handle,
        kernel: Handle,
        buffers: &[Handle],
        size: usize,
        waits: &[Handle],
    ) -> Handle {
        for (index, buffer) in (0..).zip(buffers) {
            ok!(clSetKernelArg(
                kernel,
                index,
                size_of::<Handle>(),
                input(std::slice::from_ref(buffer))
            ));
        }
        self.event(enqueue!(
            clEnqueueNDRangeKernel(queue, kernel, 1, null(), &size, null()),
            waits
        ))
    }

    /// What `size` work-items of a kernel make of a buffer.
    pub fn apply<T: FromBytes + IntoBytes + Immutable + Clone>(
        &self,
        kernel: Handle,
        values: &[T],
        size: usize,
    ) -> Vec<T> {
        let buffer = self.buffer(values);
        self.launch(self.queue, kernel, &[buffer], size, &[]);
        self.read(buffer)
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        for (release, handle) in self.owned.lock().unwrap().drain(..) {
            ok!(release(handle));
        }
    }
}
