// SPDX-License-Identifier: MIT

//! The part of ONNX Runtime's C interface that the provider uses, declared by hand so that
//! building needs no headers. Its function tables only grow, so an index never changes.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

/// The interface version that these declarations describe (ONNX Runtime 1.24).
pub const VERSION: u32 = 24;

/// An object that ONNX Runtime owns and that we only pass back to it.
pub type Handle = *const c_void;
/// Null for success, else an error that the receiver must release.
pub type Status = *mut c_void;
/// A string that ends in a NUL.
pub type Text = *const c_char;

/// The status code for all our errors. After `ORT_EP_FAIL` Python would rerun on the CPU.
pub const FAIL: c_int = 1;
/// For a compiled model that is of no use.
pub const INVALID_GRAPH: c_int = 10;
pub const COMPILED_SUPPORTED: c_int = 1;
pub const COMPILED_UNSUPPORTED: c_int = 3;
pub const LOG_INFO: c_int = 1;
pub const TYPE_TENSOR: c_int = 1;
pub const HARDWARE_NPU: c_int = 2;
pub const MEMORY_ON_CPU: c_int = 0;
pub const MEMORY_ON_NPU: c_int = 3;
pub const MEMORY_DEFAULT: c_int = 0;
pub const ALLOCATOR_DEVICE: c_int = 0;

pub const ATTRIBUTE_INT: c_int = 1;
pub const ATTRIBUTE_INTS: c_int = 2;
pub const ATTRIBUTE_FLOAT: c_int = 3;
pub const ATTRIBUTE_FLOATS: c_int = 4;
pub const ATTRIBUTE_STRING: c_int = 5;
pub const ATTRIBUTE_STRINGS: c_int = 6;
pub const ATTRIBUTE_TENSOR: c_int = 8;

static API: AtomicPtr<Handle> = AtomicPtr::new(std::ptr::null_mut());
static PROVIDER_API: AtomicPtr<Handle> = AtomicPtr::new(std::ptr::null_mut());
static EDITOR_API: AtomicPtr<Handle> = AtomicPtr::new(std::ptr::null_mut());

/// Declares entries of a function table as functions.
macro_rules! table {
    ($table:ident: $($index:literal $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)?;)*) => {$(
        /// # Safety
        ///
        /// [`connect`] has succeeded, and the arguments are as ONNX Runtime documents.
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($arg: $ty),*) $(-> $ret)? {
            let table = $table.load(Ordering::Acquire);
            // SAFETY: `connect` stored a static table of at least `VERSION`, whose entry at this
            // index has this signature. The caller vouches for the arguments.
            unsafe { (*table.add($index).cast::<unsafe extern "C" fn($($ty),*) $(-> $ret)?>())($($arg),*) }
        }
    )*};
}

table! { API:
    0 create_status(code: c_int, message: Text) -> Status;
    2 status_message(status: Status) -> Text;
    39 create_run_options(out: *mut Handle) -> Status;
    46 set_terminate(options: Handle) -> Status;
    47 unset_terminate(options: Handle) -> Status;
    51 tensor_data(value: Handle, out: *mut *mut c_void) -> Status;
    55 type_as_tensor(info: Handle, out: *mut Handle) -> Status;
    56 type_kind(info: Handle, out: *mut c_int) -> Status;
    60 element_type(info: Handle, out: *mut c_int) -> Status;
    61 rank(info: Handle, out: *mut usize) -> Status;
    62 dimensions(info: Handle, out: *mut i64, count: usize) -> Status;
    72 memory_info_device(info: Handle, out: *mut c_int) -> Status;
    90 kernel_input(context: Handle, index: usize, out: *mut Handle) -> Status;
    91 kernel_output(context: Handle, index: usize, shape: *const i64, rank: usize, out: *mut Handle) -> Status;
    93 release_status(status: Status);
    94 release_memory_info(info: Handle);
    96 release_value(value: Handle);
    97 release_run_options(options: Handle);
    211 create_attribute(name: Text, data: Handle, count: c_int, kind: c_int, out: *mut Handle) -> Status;
    212 release_attribute(attribute: Handle);
    247 log(logger: Handle, severity: c_int, message: Text, file: Text, line: c_int, function: Text) -> Status;
    272 read_attribute(attribute: Handle, kind: c_int, data: *mut c_void, size: usize, needed: *mut usize) -> Status;
    286 release_node(node: Handle);
    289 value_name(value: Handle, out: *mut Text) -> Status;
    290 value_type(value: Handle, out: *mut Handle) -> Status;
    291 editor_api() -> Handle;
    295 create_pairs(out: *mut Handle);
    296 add_pair(pairs: Handle, key: Text, value: Text);
    297 pair_value(pairs: Handle, key: Text) -> Text;
    298 all_pairs(pairs: Handle, keys: *mut *const Text, values: *mut *const Text, count: *mut usize);
    300 release_pairs(pairs: Handle);
    307 hardware_type(device: Handle) -> c_int;
    308 hardware_vendor(device: Handle) -> u32;
    310 hardware_product(device: Handle) -> u32;
    311 hardware_metadata(device: Handle) -> Handle;
    317 provider_api() -> Handle;
    318 tensor_size(value: Handle, out: *mut usize) -> Status;
    320 create_memory_info(name: Text, device_type: c_int, vendor: u32, device: i32, memory_type: c_int, alignment: usize, allocator_type: c_int, out: *mut Handle) -> Status;
    326 value_initializer(value: Handle, out: *mut Handle) -> Status;
    331 value_is_constant(value: Handle, out: *mut bool) -> Status;
    334 graph_model_path(graph: Handle, out: *mut Text) -> Status;
    344 graph_node_count(graph: Handle, out: *mut usize) -> Status;
    345 graph_nodes(graph: Handle, out: *mut Handle, count: usize) -> Status;
    349 node_name(node: Handle, out: *mut Text) -> Status;
    350 node_operator(node: Handle, out: *mut Text) -> Status;
    351 node_domain(node: Handle, out: *mut Text) -> Status;
    352 node_version(node: Handle, out: *mut c_int) -> Status;
    353 node_input_count(node: Handle, out: *mut usize) -> Status;
    354 node_inputs(node: Handle, out: *mut Handle, count: usize) -> Status;
    355 node_output_count(node: Handle, out: *mut usize) -> Status;
    356 node_outputs(node: Handle, out: *mut Handle, count: usize) -> Status;
    357 node_capture_count(node: Handle, out: *mut usize) -> Status;
    358 node_captures(node: Handle, out: *mut Handle, count: usize) -> Status;
    359 node_attribute_count(node: Handle, out: *mut usize) -> Status;
    360 node_attributes(node: Handle, out: *mut Handle, count: usize) -> Status;
    362 attribute_tensor(attribute: Handle, out: *mut Handle) -> Status;
    363 attribute_kind(attribute: Handle, out: *mut c_int) -> Status;
    364 attribute_name(attribute: Handle, out: *mut Text) -> Status;
    368 node_provider(node: Handle, out: *mut Text) -> Status;
    379 settings(options: Handle, out: *mut Handle) -> Status;
    390 has_shape(info: Handle) -> bool;
    414 tensor_layout(value: Handle, element_type: *mut c_int, shape: *mut *const i64, rank: *mut usize) -> Status;
}

table! { PROVIDER_API:
    0 create_provider_device(factory: *const Factory, hardware: Handle, metadata: Handle, options: Handle, out: *mut Handle) -> Status;
    2 fuse_nodes(support: Handle, nodes: *const Handle, count: usize, options: *const FusionOptions) -> Status;
    5 add_memory_info(device: Handle, info: Handle) -> Status;
    7 value_location(value: Handle) -> Handle;
    9 location_type(location: Handle) -> c_int;
    11 location_vendor(location: Handle) -> u32;
    12 location_device(location: Handle) -> u32;
    16 create_hardware(kind: c_int, vendor: u32, product: u32, vendor_name: Text, metadata: Handle, out: *mut Handle) -> Status;
    17 release_hardware(device: Handle);
}

table! { EDITOR_API:
    6 create_node(operator: Text, domain: Text, name: Text, inputs: *const Text, input_count: usize, outputs: *const Text, output_count: usize, attributes: *mut Handle, attribute_count: usize, out: *mut Handle) -> Status;
}

/// The root of ONNX Runtime's interface.
#[repr(C)]
pub struct ApiBase {
    api: unsafe extern "C" fn(version: u32) -> Handle,
}

/// Finds the function tables. If ONNX Runtime is too old, only statuses can be made afterwards.
///
/// # Safety
///
/// `base` is what ONNX Runtime passed to the library's entry point.
pub unsafe fn connect(base: &ApiBase) -> bool {
    // SAFETY: `api` takes any version and returns null for one it lacks; all have version 1.
    let (current, oldest) = unsafe { ((base.api)(VERSION), (base.api)(1)) };
    let table = if current.is_null() { oldest } else { current };
    API.store(table.cast_mut().cast(), Ordering::Release);
    if !current.is_null() {
        // SAFETY: The table just stored is of `VERSION`.
        let (provider, editor) = unsafe { (provider_api(), editor_api()) };
        EDITOR_API.store(editor.cast_mut().cast(), Ordering::Release);
        PROVIDER_API.store(provider.cast_mut().cast(), Ordering::Release);
    }
    !current.is_null()
}

// Each table below is the first field of a `repr(C)` struct of ours, and ONNX Runtime passes
// that struct's address as `this`. Entries that we leave null are arrays of `usize`.

#[repr(C)]
pub struct Factory {
    pub version: u32,
    pub name: extern "C" fn(this: Handle) -> Text,
    pub vendor: extern "C" fn(this: Handle) -> Text,
    pub devices: unsafe extern "C" fn(
        this: Handle,
        hardware: *const Handle,
        count: usize,
        out: *mut Handle,
        capacity: usize,
        out_count: *mut usize,
    ) -> Status,
    pub create_provider: unsafe extern "C" fn(
        this: Handle,
        hardware: *const Handle,
        metadata: *const Handle,
        count: usize,
        options: Handle,
        logger: Handle,
        out: *mut Handle,
    ) -> Status,
    pub release_provider: unsafe extern "C" fn(this: Handle, provider: Handle),
    pub vendor_id: extern "C" fn(this: Handle) -> u32,
    pub release: extern "C" fn(this: Handle) -> Text,
    pub validate_compiled_model: unsafe extern "C" fn(
        this: Handle,
        hardware: *const Handle,
        count: usize,
        compatibility: Text,
        out: *mut c_int,
    ) -> Status,
    pub create_allocator: unsafe extern "C" fn(
        this: Handle,
        info: Handle,
        options: Handle,
        out: *mut Handle,
    ) -> Status,
    pub release_allocator: unsafe extern "C" fn(this: Handle, allocator: Handle),
    pub create_transfer: unsafe extern "C" fn(this: Handle, out: *mut Handle) -> Status,
    pub has_streams: extern "C" fn(this: Handle) -> bool,
    pub unused: [usize; 5],
}

#[repr(C)]
pub struct Provider {
    pub version: u32,
    pub name: extern "C" fn(this: Handle) -> Text,
    pub capability: unsafe extern "C" fn(this: Handle, graph: Handle, support: Handle) -> Status,
    pub compile: unsafe extern "C" fn(
        this: Handle,
        graphs: *const Handle,
        fused: *const Handle,
        count: usize,
        out: *mut Handle,
        context_nodes: *mut Handle,
    ) -> Status,
    pub release_kernels: unsafe extern "C" fn(this: Handle, kernels: *const Handle, count: usize),
    pub layouts_and_dynamic_options: [usize; 3],
    pub run_started: unsafe extern "C" fn(this: Handle, options: Handle) -> Status,
    pub run_ended: unsafe extern "C" fn(this: Handle, options: Handle, sync: bool) -> Status,
    pub allocators_and_streams: [usize; 2],
    pub compatibility: unsafe extern "C" fn(this: Handle, graph: Handle) -> Text,
    pub unused: [usize; 2],
}

#[repr(C)]
pub struct Kernel {
    pub version: u32,
    pub create_state: extern "C" fn(this: Handle, context: Handle, out: *mut Handle) -> Status,
    pub compute: unsafe extern "C" fn(this: Handle, state: Handle, context: Handle) -> Status,
    pub release_state: extern "C" fn(this: Handle, state: Handle),
}

#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constants: bool,
}

#[repr(C)]
pub struct Allocator {
    pub version: u32,
    pub allocate: unsafe extern "C" fn(this: Handle, size: usize) -> Handle,
    pub free: unsafe extern "C" fn(this: Handle, address: Handle),
    pub info: unsafe extern "C" fn(this: Handle) -> Handle,
    pub reserve: unsafe extern "C" fn(this: Handle, size: usize) -> Handle,
    pub unused: [usize; 2],
}

#[repr(C)]
pub struct Transfer {
    pub version: u32,
    pub release: unsafe extern "C" fn(this: Handle),
    pub can_copy: unsafe extern "C" fn(this: Handle, from: Handle, to: Handle) -> bool,
    pub copy: unsafe extern "C" fn(
        this: Handle,
        from: *const Handle,
        to: *const Handle,
        streams: *const Handle,
        count: usize,
    ) -> Status,
}
