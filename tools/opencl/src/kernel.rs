// SPDX-License-Identifier: MIT

//! Kernel objects: their arguments, and the work of a launch.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use libvnpu::command::Command;
use libvnpu::{check, Engine, Geometry};
use opencl_sys::*;
use vnpu_hw::launch::{MAX_SHARED_BYTES, MAX_THREADS};
use vnpu_ptx::opencl::Signature;
use vnpu_ptx::DEFAULT_THREADS;
use zerocopy::IntoBytes;

use crate::memory::{Memory, ALIGNMENT};
use crate::object::{Kind, Object, Ref};
use crate::printing::Printer;
use crate::program::{Loaded, Program};
use crate::queue::Queue;
use crate::stamps::{self, Stamps};
use crate::work::Work;
use crate::{lock, require, Result};

pub struct Kernel {
    pub program: Ref<Program>,
    pub signature: Signature,
    /// The size of each parameter.
    pub sizes: Vec<usize>,
    pub private_bytes: u32,
    shared_bytes: u32,
    executables: BTreeMap<usize, Arc<Loaded>>,
    pub arguments: Mutex<Vec<Option<Argument>>>,
    _count: Arc<()>,
}

impl Kind for Kernel {
    const INVALID: cl_int = CL_INVALID_KERNEL;
}

#[derive(Clone)]
pub enum Argument {
    /// A value, or an address that is the same for every device.
    Bytes(Vec<u8>),
    /// OpenCL has a kernel keep none of its buffers alive.
    Buffer(Weak<Object<Memory>>),
    /// This many bytes of local memory.
    Local(usize),
}

impl Argument {
    /// What a launch passes for it, once a buffer has been replaced by its address.
    fn passed(&self) -> Option<libvnpu::Argument<'_>> {
        match self {
            Self::Bytes(bytes) => Some(libvnpu::Argument::Bytes(bytes)),
            // Hardware sets local memory aside in such units, and programs overrun into them.
            Self::Local(bytes) => Some(libvnpu::Argument::Shared(
                bytes.next_multiple_of(ALIGNMENT) as u32,
            )),
            Self::Buffer(_) => None,
        }
    }
}

/// An index space, as a program gives it. Unused dimensions have a size of 1.
pub struct Range {
    pub dimensions: u32,
    pub offset: [usize; 3],
    pub size: [usize; 3],
    pub group: Option<[usize; 3]>,
}

/// The largest work-groups that divide `size` and need no register spilled for their sake.
fn choose_group(size: [usize; 3]) -> [usize; 3] {
    let mut room = DEFAULT_THREADS as usize;
    size.map(|size| {
        let chosen = (1..=room)
            .rfind(|&count| size.is_multiple_of(count))
            .unwrap_or(1);
        room /= chosen;
        chosen
    })
}

impl Kernel {
    pub fn new(program: Ref<Program>, name: &str) -> Result<Self> {
        let _count = program.kernels.clone();
        let executables = program.executables()?;
        let mut found = executables.values().map(|loaded| {
            let signature = loaded
                .signatures
                .iter()
                .find(|signature| signature.name == name);
            signature.map(|signature| (loaded, signature))
        });
        let (loaded, signature) = found.next().flatten().ok_or(CL_INVALID_KERNEL_NAME)?;
        let is_same = found.all(|other| other.is_some_and(|(_, other)| other == signature));
        require(is_same, CL_INVALID_KERNEL_DEFINITION)?;
        let native = loaded
            .native(name)
            .map_err(program.context.because(CL_INVALID_PROGRAM_EXECUTABLE))?;
        require(
            native.parameters.len() == signature.parameters.len(),
            CL_INVALID_PROGRAM_EXECUTABLE,
        )?;
        Ok(Self {
            signature: signature.clone(),
            sizes: native
                .parameters
                .iter()
                .map(|parameter| parameter.bytes as usize)
                .collect(),
            private_bytes: native.local_bytes,
            shared_bytes: native.shared_bytes,
            arguments: Mutex::new(vec![None; native.parameters.len()]),
            program,
            executables,
            _count,
        })
    }

    /// The local memory of a work-group, with the arguments as they are now.
    pub fn local_bytes(&self) -> u64 {
        let arguments = lock(&self.arguments);
        arguments.iter().fold(
            self.shared_bytes.into(),
            |total: u64, argument| match argument {
                Some(Argument::Local(bytes)) => {
                    let start = total.checked_next_multiple_of(ALIGNMENT as u64);
                    start.map_or(u64::MAX, |start| start.saturating_add(*bytes as u64))
                }
                _ => total,
            },
        )
    }

    fn geometry(&self, range: &Range) -> Result<Geometry> {
        let ends = range
            .offset
            .iter()
            .zip(range.size)
            .map(|(offset, size)| offset.checked_add(size));
        require(ends.flatten().count() == 3, CL_INVALID_GLOBAL_OFFSET)?;
        let required = self
            .signature
            .required_block
            .map(|block| block.map(|size| size as usize));
        let group = range
            .group
            .or(required)
            .unwrap_or_else(|| choose_group(range.size));
        require(
            group.iter().all(|&size| size <= MAX_THREADS as usize),
            CL_INVALID_WORK_ITEM_SIZE,
        )?;
        let is_valid = (1..=MAX_THREADS as usize).contains(&group.iter().product())
            && required.is_none_or(|required| required == group)
            && range
                .size
                .iter()
                .zip(group)
                .all(|(size, group)| size.is_multiple_of(group));
        require(is_valid, CL_INVALID_WORK_GROUP_SIZE)?;
        let mut grid = [0; 3];
        for (axis, groups) in grid.iter_mut().enumerate() {
            *groups = (range.size[axis] / group[axis])
                .try_into()
                .or(Err(CL_INVALID_GLOBAL_WORK_SIZE))?;
        }
        Ok(Geometry {
            grid,
            block: group.map(|size| size as u32),
            dimensions: range.dimensions,
            offset: range.offset.map(|offset| offset as u64),
            ..Geometry::default()
        })
    }

    /// Records a launch with the arguments as they are now.
    pub fn launch(&self, queue: &Queue, range: &Range) -> Result<Work> {
        require(self.program.context == queue.context, CL_INVALID_CONTEXT)?;
        let loaded = self
            .executables
            .get(&queue.place)
            .ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?;
        let arguments: Option<Vec<_>> = lock(&self.arguments).iter().cloned().collect();
        let mut arguments = arguments.ok_or(CL_INVALID_KERNEL_ARGS)?;
        let geometry = self.geometry(range)?;
        require(
            self.local_bytes() <= MAX_SHARED_BYTES.into(),
            CL_OUT_OF_RESOURCES,
        )?;

        let (mut keep, mut views) = (Vec::new(), Vec::new());
        for (index, argument) in arguments.iter_mut().enumerate() {
            if let Argument::Local(bytes) = *argument {
                // The checker gets the size before it is rounded up.
                views.push(check::View::shared(index, bytes as u32));
            } else if let Argument::Buffer(memory) = argument {
                let memory = memory.upgrade().ok_or(CL_INVALID_KERNEL_ARGS)?;
                *argument = Argument::Bytes(memory.address(queue.place).as_bytes().into());
                views.push(memory.view(index));
                keep.push(memory);
            }
        }
        let (module, name) = (loaded.module.clone(), self.signature.name.clone());
        let record = move |around: [&[Command]; 2], log| {
            let passed: Vec<_> = arguments.iter().filter_map(Argument::passed).collect();
            let list = module.record_between(around, &name, &Geometry { log, ..geometry }, &passed);
            list.inspect(|list| check::restrict(list, &views))
        };

        // A launch that may print is recorded again once it has a log. This checks it now.
        let work = Work::on_device(queue, Engine::Compute, |around| record(around, 0))?;
        let printer = loaded.prints.then(|| {
            let stamps = work.stamps.as_ref().map(Stamps::commands);
            let record = move |log| record(stamps::around(&stamps), log);
            Printer::new(loaded.module.clone(), Box::new(record))
        });
        Ok(Work {
            keep,
            printer,
            ..work
        })
    }
}
