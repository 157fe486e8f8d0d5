// SPDX-License-Identifier: MIT

//! What the driver spends on a job, in guest instructions, beside other ways into the kernel.
//!
//! The guest has one processor, whose clock counts its instructions. So the figures include every
//! thread that a job passes through, and the modelled chip as well.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::{io, thread, time::Duration};

use anyhow::{ensure, Context, Result};
use drm_ffi::syncobj;
use io_uring::{opcode, squeue, IoUring};
use libvnpu::sys::{self, drm_vnpu_array, drm_vnpu_job};
use libvnpu::{Device, Queue, Vm};

use crate::figure::{interleave, Figure};
use crate::work::client;

const BATCH: usize = 64;
const CONTEXTS: usize = 1000;
/// Jobs that are queued at once when many contexts are compared with one.
const BACKLOG: usize = 8 * CONTEXTS;

/// The instructions for each of the `items` that one call of `work` handles.
fn count(items: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let calls = 1024usize.div_ceil(items);
    let [seconds] = interleave(5, [&mut || (0..calls).try_for_each(|_| work())])?;
    Ok(seconds * 1e9 / (calls * items) as f64)
}

fn io_uring_nop() -> Result<f64> {
    let mut ring = IoUring::new(4)?;
    let nop = opcode::Nop::new().build().flags(squeue::Flags::ASYNC);
    count(1, || {
        // SAFETY: A NOP refers to no memory.
        unsafe { ring.submission().push(&nop) }?;
        ring.submit_and_wait(1)?;
        let result = ring.completion().next().map(|done| done.result());
        ensure!(result == Some(0), "the NOP gave {result:?}");
        Ok(())
    })
}

fn vgem_fence() -> Result<f64> {
    // DRM_IOCTL_VGEM_FENCE_ATTACH takes a buffer, flags, the fence coming out, and padding.
    const ATTACH: libc::Ioctl = libc::_IOWR::<[u32; 4]>(b'd' as u32, 0x41);
    // DRM_IOCTL_VGEM_FENCE_SIGNAL takes the fence and flags.
    const SIGNAL: libc::Ioctl = libc::_IOW::<[u32; 2]>(b'd' as u32, 0x42);
    const WRITE: u32 = 1;

    ensure!(
        Command::new("modprobe").arg("vgem").status()?.success(),
        "cannot load vgem"
    );
    let vgem = File::options()
        .read(true)
        .write(true)
        .open("/dev/dri/card0")?;
    let buffer = drm_ffi::mode::dumbbuffer::create(vgem.as_fd(), 32, 32, 32, 0)?.handle;
    count(1, || {
        let mut attach = [buffer, WRITE, 0, 0];
        // SAFETY: Each argument has the size in its ioctl's number, and holds no pointer.
        let failed = unsafe {
            libc::ioctl(vgem.as_raw_fd(), ATTACH, &raw mut attach) != 0
                || libc::ioctl(vgem.as_raw_fd(), SIGNAL, &[attach[2], 0]) != 0
        };
        ensure!(!failed, io::Error::last_os_error());
        Ok(())
    })
}

/// Empty jobs, dealt in turn to some contexts. The last signals a syncobj.
struct Jobs {
    device: Device,
    jobs: Vec<drm_vnpu_job>,
    syncobj: u32,
    _queues: Vec<Queue>,
}

impl Jobs {
    fn new(vm: &Vm, jobs: usize, contexts: usize) -> Result<Self> {
        let queues = (0..contexts)
            .map(|_| vm.queue())
            .collect::<Result<Vec<_>, _>>()?;
        let job = |queue: &Queue| drm_vnpu_job {
            context: queue.handle(),
            ..Default::default()
        };
        Ok(Self {
            device: vm.device().clone(),
            jobs: queues.iter().cycle().take(jobs).map(job).collect(),
            syncobj: syncobj::create(vm.device().as_fd(), false)?.handle,
            _queues: queues,
        })
    }

    fn submit(&mut self) -> Result<()> {
        let mut signal = [sys::drm_vnpu_sync {
            kind: sys::DRM_VNPU_SYNC_BINARY,
            flags: sys::DRM_VNPU_SYNC_SIGNAL,
            handle: self.syncobj,
            ..Default::default()
        }];
        self.jobs.last_mut().context("no jobs")?.syncs = drm_vnpu_array::new(&mut signal);
        for batch in self.jobs.chunks_mut(BATCH) {
            let jobs = drm_vnpu_array::new(batch);
            let mut submit = sys::drm_vnpu_submit {
                jobs,
                ..Default::default()
            };
            // SAFETY: The pointers lead to `batch` and `signal`.
            unsafe { sys::ioctl(&self.device, &mut submit) }?;
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        syncobj::wait(self.device.as_fd(), &[self.syncobj], i64::MAX, true, false)?;
        Ok(())
    }
}

fn submit_and_wait(vm: &Vm, count_of_jobs: usize) -> Result<f64> {
    let mut jobs = Jobs::new(vm, count_of_jobs, 1)?;
    count(count_of_jobs, || jobs.submit().and_then(|()| jobs.wait()))
}

/// Sets whether this thread runs ahead of the kernel's.
fn run_first(first: bool) -> Result<()> {
    let policy = if first {
        libc::SCHED_FIFO
    } else {
        libc::SCHED_OTHER
    };
    let priority = libc::sched_param {
        sched_priority: if first { 99 } else { 0 },
    };
    // SAFETY: The call only reads `priority`.
    let status = unsafe { libc::sched_setscheduler(0, policy, &priority) };
    ensure!(status == 0, io::Error::last_os_error());
    Ok(())
}

/// Queues the whole backlog before the chip gets the processor, so that all contexts are ready.
fn backlog(vm: &Vm, contexts: usize) -> Result<f64> {
    let mut jobs = Jobs::new(vm, BACKLOG, contexts)?;
    let completed = || {
        vm.device()
            .statistics()
            .map(|now| now.jobs_completed as usize)
    };
    count(BACKLOG, || {
        let before = completed()?;
        run_first(true)?;
        jobs.submit()?;
        let early = completed()? - before;
        run_first(false)?;
        ensure!(
            early < BACKLOG / 2,
            "{early} jobs ran before all were queued"
        );
        jobs.wait()?;
        // The last job submitted need not be the very last to run.
        while completed()? < before + BACKLOG {
            ensure!(vm.device().statistics()?.jobs_failed == 0, "a job failed");
            thread::sleep(Duration::from_micros(500));
        }
        Ok(())
    })
}

/// Lets the work that is left of the boot end, or it is counted too. An idle guest's clock jumps.
fn settle() {
    thread::sleep(Duration::from_secs(20));
}

pub fn bound_buffers() -> Result<Vec<Figure>> {
    let with = |buffers: usize| {
        let vm = Device::open_default()?.vm()?;
        let _bound = (0..buffers)
            .map(|_| vm.buffer(4096))
            .collect::<Result<Vec<_>, _>>()?;
        settle();
        submit_and_wait(&vm, 1)
    };
    let (few, many) = (with(10)?, with(10_000)?);
    let figure = Figure::new(
        "Empty job with 10,000 private buffers bound",
        many,
        "instr.",
    );
    Ok(vec![figure.beside("10 buffers", few).at_most(1.1)])
}

pub fn empty_jobs() -> Result<Vec<Figure>> {
    settle();
    let queue = client()?;
    let (vm, nothing) = (queue.vm(), queue.vm().record(&[])?);
    let (nop, fence) = (io_uring_nop()?, vgem_fence()?);
    let library = count(1, || Ok(queue.submit(&nothing)?.wait()?))?;
    let figure = |what, instructions| Figure::new(what, instructions, "instr.");
    let figures = vec![
        figure(
            "Empty job, submit to fence wait returned",
            submit_and_wait(vm, 1)?,
        )
        .beside("io_uring NOP, worker", nop)
        .at_most(2.25),
        figure("Empty job through libvnpu", library).beside("io_uring NOP, worker", nop),
        figure(
            "Each of 64 empty jobs to a submit",
            submit_and_wait(vm, BATCH)?,
        )
        .beside("vgem attach, signal", fence)
        .at_most(1.1),
        figure(
            "Each empty job with 1,000 contexts ready",
            backlog(vm, CONTEXTS)?,
        )
        .beside("one context", backlog(vm, 1)?)
        .at_most(1.3),
    ];
    ensure!(vm.device().statistics()?.jobs_failed == 0, "a job failed");
    Ok(figures)
}
