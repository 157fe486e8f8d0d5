// SPDX-License-Identifier: MIT

//! Calls that build, compile and link programs. Each has ended, and called back, when it returns.

use std::ffi::{c_char, c_void, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use opencl_sys::*;
use vnpu_ptx::opencl::{Binary, Object, Options, Outcome, Request, Unit};

use super::call::{array, guard, put, string};
use super::context::{bind, Callback};
use crate::context::Context;
use crate::object::{self, Ref};
use crate::program::{Build, Program};
use crate::{require, Result};

/// What a source is called in a log.
const SOURCE_NAME: &str = "program.cl";

/// The arguments that the three calls share.
struct Order {
    /// The devices, or none for all.
    places: Vec<usize>,
    options: String,
    callback: Callback,
    data: *mut c_void,
}

impl Order {
    /// # Safety
    ///
    /// The arguments keep the contract.
    unsafe fn new(
        context: &Context,
        count: cl_uint,
        devices: *const cl_device_id,
        options: *const c_char,
        callback: Callback,
        data: *mut c_void,
    ) -> Result<Self> {
        // SAFETY: By the contract.
        let (devices, options) = unsafe { (array(devices, count as usize), string(options)) };
        let devices = devices
            .filter(|_| callback.is_some() || data.is_null())
            .ok_or(CL_INVALID_VALUE)?;
        Ok(Self {
            places: devices
                .iter()
                .map(|&device| context.place_of(device))
                .collect::<Result<_>>()?,
            options: String::from_utf8_lossy(options.unwrap_or_default()).into(),
            callback,
            data,
        })
    }

    /// Builds `program` with `make`, and calls back. If that fails, the error is `failure`.
    fn run(
        &self,
        program: &Ref<Program>,
        failure: cl_int,
        make: impl FnMut(Option<&Binary>) -> Outcome,
    ) -> Result {
        let all: Vec<_> = program.builds().keys().copied().collect();
        require(
            self.places.iter().all(|place| all.contains(place)),
            CL_INVALID_DEVICE,
        )?;
        let places = if self.places.is_empty() {
            &all
        } else {
            &self.places
        };
        let succeeded = program.build(places, &self.options, make)?;
        // SAFETY: The caller of `new` vouches for both.
        if let Ok(callback) = unsafe { bind(self.callback, program.handle(), self.data) } {
            callback();
        }
        require(succeeded, failure)
    }

    /// As [`Order::run`], with the options read first. If they are wrong, the error is `errors[0]`,
    /// and the log says why.
    fn compile(
        &self,
        program: &Ref<Program>,
        errors: [cl_int; 2],
        make: impl Fn(Options, Option<&Binary>) -> Outcome,
    ) -> Result {
        match Options::parse(&self.options) {
            Ok(options) => self.run(program, errors[1], |binary| make(options.clone(), binary)),
            Err(reason) => self.run(program, errors[0], |_| Outcome {
                binary: None,
                log: format!("error: {reason}\n"),
            }),
        }
    }
}

fn unit(program: &Program, headers: &[(&Path, &[u8])], options: Options) -> Unit {
    let source = program.source.as_deref().unwrap_or_default();
    let options = Options {
        is_for_checking: libvnpu::check::is_on(),
        ..options
    };
    Unit::new(SOURCE_NAME.as_ref(), source, headers, options)
}

fn ready(binary: Binary) -> Outcome {
    Outcome {
        binary: Some(binary),
        log: String::new(),
    }
}

/// The objects of `inputs` for the device at `place`. Either all of them have some, or none.
fn objects(inputs: &[Ref<Program>], place: usize) -> Result<Option<Vec<Object>>> {
    let mut found = Vec::new();
    for input in inputs {
        let build = input.builds().get(&place).cloned();
        require(
            build
                .as_ref()
                .is_none_or(|build| build.status != CL_BUILD_IN_PROGRESS),
            CL_INVALID_OPERATION,
        )?;
        found.extend(build.and_then(|build| Some(build.binary?.objects()?.to_vec())));
    }
    require(
        found.is_empty() || found.len() == inputs.len(),
        CL_INVALID_OPERATION,
    )?;
    Ok((!found.is_empty()).then(|| found.concat()))
}

/// Links `inputs`. A program whose link fails is made all the same, for the sake of its log.
fn link(
    context: Ref<Context>,
    mut order: Order,
    inputs: &[Ref<Program>],
    made: &mut cl_program,
) -> Result {
    require(
        inputs.iter().all(|input| input.context == context),
        CL_INVALID_PROGRAM,
    )?;
    let is_library =
        Options::parse_link(&order.options).map_err(context.because(CL_INVALID_LINKER_OPTIONS))?;
    if order.places.is_empty() {
        order.places.extend(0..context.members.len());
    }
    let mut builds = Vec::new();
    for &place in &order.places {
        builds.push((
            place,
            Build::new(objects(inputs, place)?.map(Binary::Library)),
        ));
    }
    let linkable = builds.iter().filter(|(_, build)| build.binary.is_some());
    order.places = linkable.map(|(place, _)| *place).collect();
    require(!order.places.is_empty(), CL_INVALID_OPERATION)?;
    let program = object::new(Program::new(context, None, builds.into_iter().collect()));
    *made = object::retain(&program);
    order.run(&program, CL_LINK_PROGRAM_FAILURE, |library| {
        let objects = library
            .and_then(Binary::objects)
            .unwrap_or_default()
            .to_vec();
        match is_library {
            true => ready(Binary::Library(objects)),
            false => Request::Link(objects).fulfil(),
        }
    })
}

entries! {
    fn clBuildProgram(
        program: cl_program,
        count: cl_uint,
        devices: *const cl_device_id,
        options: *const c_char,
        callback: Callback,
        data: *mut c_void,
    ) {
        let program = object::find::<Program>(program)?;
        // SAFETY: By the contract.
        let order = unsafe { Order::new(&program.context, count, devices, options, callback, data) }?;
        let has_input = program.source.is_some() || program.builds().values().all(|build| build.binary.is_some());
        require(has_input, CL_INVALID_BINARY)?;
        order.compile(&program, [CL_INVALID_BUILD_OPTIONS, CL_BUILD_PROGRAM_FAILURE], |options, binary| {
            match binary.map(|binary| (binary, binary.objects())) {
                None => Request::Build(unit(&program, &[], options)).fulfil(),
                Some((_, Some(objects))) => Request::Link(objects.into()).fulfil(),
                Some((executable, None)) => ready(executable.clone()),
            }
        })
    }

    fn clCompileProgram(
        program: cl_program,
        count: cl_uint,
        devices: *const cl_device_id,
        options: *const c_char,
        number: cl_uint,
        headers: *const cl_program,
        names: *mut *const c_char,
        callback: Callback,
        data: *mut c_void,
    ) {
        let program = object::find::<Program>(program)?;
        let mut named = Vec::new();
        // SAFETY: By the contract.
        let order = unsafe {
            let lists = array(headers, number as usize).zip(array(names, number as usize));
            let (headers, names) = lists.ok_or(CL_INVALID_VALUE)?;
            for (&header, &name) in headers.iter().zip(names) {
                named.push((string(name).ok_or(CL_INVALID_VALUE)?, object::find::<Program>(header)?));
            }
            Order::new(&program.context, count, devices, options, callback, data)
        }?;
        require(program.source.is_some(), CL_INVALID_OPERATION)?;
        let mut headers = Vec::new();
        for (name, header) in &named {
            headers.push((Path::new(OsStr::from_bytes(name)), header.source.as_deref().ok_or(CL_INVALID_OPERATION)?));
        }
        order.compile(&program, [CL_INVALID_COMPILER_OPTIONS, CL_COMPILE_PROGRAM_FAILURE], |options, _| {
            Request::Compile(unit(&program, &headers, options)).fulfil()
        })
    }
}

entry!(raw clLinkProgram(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    number: cl_uint,
    inputs: *const cl_program,
    callback: Callback,
    data: *mut c_void,
    status: *mut cl_int,
) -> cl_program {
    let mut made = ptr::null_mut();
    // SAFETY: By the contract.
    unsafe {
        let linked = guard(|| {
            let context = object::find::<Context>(context)?;
            let order = Order::new(&context, count, devices, options, callback, data)?;
            let inputs = super::call::filled(inputs, number as usize)?.iter().map(|&input| object::find(input));
            link(context, order, &inputs.collect::<Result<Vec<_>>>()?, &mut made)
        });
        put(status, linked.err().unwrap_or(CL_SUCCESS));
    }
    made
});
