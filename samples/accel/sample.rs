// SPDX-License-Identifier: GPL-2.0

//! A whole accel driver: buffers that can be mapped and shared, and jobs that syncobjs order.
//!
//! Its hardware is a worker with one operation, which stores a word in a buffer.

use accel::{
    cgroup::Cgroup,
    dma::DmaBuf,
    drm,
    fence::{FenceContext, Names},
    gem::{self, Locked, Shmem, View},
    gpuvm,
    job_queue::{Job, JobQueue, Waits},
    syncobj::Syncobj,
    work::{Class, Queues, Worker},
};
use kernel::{
    faux,
    ioctl::_IOWR,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use zerocopy::{FromBytes, IntoBytes};

module! {
    type: Module,
    name: "accel_sample",
    description: "A sample accel driver",
    license: "GPL",
}

struct Module {
    _node: drm::Registration<Sample>,
    _device: faux::Registration,
    _queues: Queues,
}

impl kernel::Module for Module {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let _queues = Queues::new(Sample::DRIVER)?;
        let _device = faux::Registration::new(Sample::DRIVER, None)?;
        let _node = drm::Registration::new(_device.as_ref().as_ref(), Sample, |_| Ok(()))?;
        Ok(Self {
            _node,
            _device,
            _queues,
        })
    }
}

/// Makes a buffer of `size` bytes, and says where `mmap` finds it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Create {
    size: u32,
    handle: u32,
    offset: u64,
}

/// Stores `value` in a buffer after syncobj `wait`, unless that is 0, and signals syncobj `signal`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Submit {
    handle: u32,
    offset: u32,
    wait: u32,
    signal: u32,
    value: u64,
}

const CREATE: u32 = _IOWR::<Create>(b'd' as u32, 0x40);
const SUBMIT: u32 = _IOWR::<Submit>(b'd' as u32, 0x41);

struct Sample;

impl Names for Sample {
    const DRIVER: &'static CStr = c"accel_sample";
    const TIMELINE: &'static CStr = c"jobs";
}

impl drm::Driver for Sample {
    type Module = LocalModule;
    type File = Client;
    type Object = Buffer;

    const INFO: drm::Info = drm::Info {
        name: Self::DRIVER,
        description: c"A sample accel driver",
        major: 1,
        minor: 0,
    };
    const IOCTLS: &'static [drm::ioctl::Ioctl<Self>] = accel::ioctls! {
        Sample;
        CREATE(Create) => create,
        SUBMIT(Submit) => submit,
    };

    fn open(_: &drm::Device<Self>, _: u64) -> Result<Pin<KBox<Client>>> {
        let jobs = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let own = jobs.clone();
        let engine = Worker::new(Class::Signalling, move || run(&own))?;
        let timeline = new_mutex!((FenceContext::new::<Self>(), 0));
        let client = pin_init!(Client { jobs, engine, timeline <- timeline });
        let client = KBox::pin_init(client, GFP_KERNEL)?;
        let queue = JobQueue::new(client.engine.clone())?;
        *client.jobs.lock() = Some(queue);
        Ok(client)
    }
}

/// A job holds its buffer's pages, and has an offset and a value. `None` once the file is closed.
type Jobs = Mutex<Option<JobQueue<(Arc<Shmem>, u32, u64)>>>;

#[pin_data(PinnedDrop)]
struct Client {
    /// Fences wait for this lock, so nothing is allocated under it.
    jobs: Arc<Jobs>,
    engine: Arc<Worker>,
    /// With the last fence's sequence number.
    #[pin]
    timeline: Mutex<(FenceContext, u64)>,
}

#[pinned_drop]
impl PinnedDrop for Client {
    fn drop(self: Pin<&mut Self>) {
        // This cancels the jobs, and frees the worker, which holds the queue that holds it.
        let jobs = self.jobs.lock().take();
        drop(jobs);
    }
}

struct Buffer;

/// Gives a buffer its pages when they are first needed. They stay until it is freed.
fn pages(mut buffer: Locked<'_, Buffer>) -> Result<Arc<Shmem>> {
    let pages = buffer.clone().map_or_else(|| buffer.hold_pages(), Ok)?;
    Ok(buffer.insert(pages).clone())
}

impl gem::DriverObject for Buffer {
    type Driver = Sample;
    type Vm = gpuvm::Unused<Self>;
    type Reserved = Option<Arc<Shmem>>;
    type FaultGuard = ();

    fn fault(buffer: Locked<'_, Self>, _: usize) -> Result<(View, ())> {
        Ok((pages(buffer)?.into(), ()))
    }

    fn export(buffer: Locked<'_, Self>) -> Result<Arc<Shmem>> {
        pages(buffer)
    }

    fn import(_: &drm::Device<Sample>, _: &DmaBuf) -> Result<(Self, Self::Reserved)> {
        Err(EOPNOTSUPP)
    }
}

fn create(file: &drm::File<Sample>, args: &mut Create) -> Result {
    let config = gem::Config {
        size: args.size as usize,
        shmem: Some(Cgroup::current()),
        private_to: None,
    };
    let buffer = gem::Object::new(file.device(), config, Buffer, None)?;
    args.offset = buffer.mmap_offset().ok_or(EINVAL)?;
    args.handle = buffer.create_handle(file)?;
    Ok(())
}

fn submit(file: &drm::File<Sample>, args: &mut Submit) -> Result {
    let buffer = gem::Object::<Buffer>::lookup(file, args.handle)?;
    let pages = pages(buffer.lock()?.locked())?;
    let (signal, mut waits) = (Syncobj::find(file, args.signal)?, Waits::default());
    if args.wait != 0 {
        let fence = Syncobj::find(file, args.wait)?.fence(0);
        waits.add(fence.ok_or(EINVAL)?)?;
    }
    let mut timeline = file.timeline.lock();
    let fence = timeline.0.create(timeline.1 + 1)?;
    let job = Job::new((pages, args.offset, args.value), waits, Some(fence))?;

    // Nothing can fail from here on, so the fence may be shown.
    timeline.1 += 1;
    job.fence().inspect(|fence| signal.replace(fence));
    if let Some(jobs) = &mut *file.jobs.lock() {
        jobs.push(job);
    }
    Worker::queue(&file.engine);
    Ok(())
}

/// The hardware. It runs after each submit, and whenever a fence that a job waits for signals.
fn run(jobs: &Jobs) {
    let next = |jobs: &mut JobQueue<_>| (jobs.poll(1, |_| true) > 0).then(|| jobs.pop())?;
    while let Some(mut job) = Option::as_mut(&mut jobs.lock()).and_then(next) {
        let (pages, offset, value) = &job.data;
        let result = pages.write(*offset as usize, &value.to_ne_bytes());
        job.signal(result);
    }
}
