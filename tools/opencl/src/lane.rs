// SPDX-License-Identifier: MIT

//! The device's queues behind one of OpenCL's, each with a thread that waits for its jobs.
//!
//! A lane runs its jobs in order on one kind of engine. An in-order queue has one for each kind. An
//! out-of-order queue has several, so that a job which waits does not hold up unrelated ones.

use std::sync::{mpsc, Mutex};
use std::{io, thread};

use libvnpu::{Engine, Error, QueueOptions, Vm};
use opencl_sys::CL_SUBMITTED;

use crate::command::Command;
use crate::event::News;
use crate::{lock, now};

pub struct Lanes {
    /// The most for each kind of engine.
    width: usize,
    /// Locked before any event.
    lanes: Mutex<Vec<Lane>>,
}

struct Lane {
    engine: Engine,
    queue: libvnpu::Queue,
    /// The handle of the latest command's event, and its job.
    latest: Option<(usize, libvnpu::Event)>,
    /// To the thread, which ends once this is dropped and all that was sent has landed.
    flights: mpsc::Sender<(Command, libvnpu::Event)>,
}

impl Lane {
    fn new(vm: &Vm, engine: Engine) -> libvnpu::Result<Self> {
        let kernels = engine == Engine::Compute;
        let queue = vm.queue_with(QueueOptions {
            engine,
            kernels,
            ..QueueOptions::default()
        })?;
        let (flights, landings) = mpsc::channel::<(Command, libvnpu::Event)>();
        let watch = move || {
            let mut is_sound = true;
            for (command, job) in landings {
                let outcome = job.wait();
                let was_sound = is_sound;
                is_sound &= outcome.is_ok();
                command.land(outcome, was_sound);
            }
        };
        let failed = |error: io::Error| Error::Invalid(format!("cannot start a thread: {error}"));
        thread::Builder::new()
            .name("vnpu-opencl".into())
            .spawn(watch)
            .map_err(failed)?;
        Ok(Self {
            engine,
            queue,
            latest: None,
            flights,
        })
    }

    /// Whether `command` would wait here for nothing that it need not wait for.
    fn suits(&self, command: &Command) -> bool {
        self.latest.as_ref().is_none_or(|(event, job)| {
            let is_awaited = command
                .waits
                .iter()
                .any(|wait| wait.handle().addr() == *event);
            is_awaited || job.is_done().unwrap_or(true)
        })
    }
}

impl Lanes {
    pub fn new(width: usize) -> Self {
        Self {
            width,
            lanes: Mutex::default(),
        }
    }

    /// Takes the best lane for `command` out of `lanes`, which are least recently used first.
    fn take(&self, lanes: &mut Vec<Lane>, command: &Command) -> libvnpu::Result<Lane> {
        let fitting = (0..lanes.len()).filter(|&index| lanes[index].engine == command.engine());
        let is_full = fitting.clone().count() == self.width;
        let suitable = fitting
            .clone()
            .rfind(|&index| self.width == 1 || lanes[index].suits(command));
        match suitable.or(fitting.min().filter(|_| is_full)) {
            Some(index) => Ok(lanes.remove(index)),
            None => Lane::new(command.queue.vm(), command.engine()),
        }
    }

    /// Makes a job of `command`, or gives it back with the reason.
    pub fn submit(&self, command: Command) -> Result<News, (Box<Command>, Error)> {
        let mut lanes = lock(&self.lanes);
        let lists: Vec<_> = command.work.list.iter().map(|(_, list)| list).collect();
        let dependencies: Vec<_> = command.dependencies.iter().collect();
        let submitted = now();
        let (mut lane, job) = loop {
            let mut is_used = false;
            let started = self.take(&mut lanes, &command).and_then(|lane| {
                is_used = lane.latest.is_some();
                let job = lane.queue.submit_all(&lists, &dependencies)?;
                Ok((lane, job))
            });
            match started {
                Ok(started) => break started,
                // An earlier job's failure has ended that lane.
                Err(Error::Failed(_)) if is_used => {}
                Err(error) => return Err((Box::new(command), error)),
            }
        };
        let news = command.event.update(|state| {
            state.status = CL_SUBMITTED;
            state.job = Some(job.clone());
            state.times.submitted = submitted;
        });
        lane.latest = Some((command.event.handle().addr(), job.clone()));
        let sent = lane.flights.send((command, job));
        assert!(sent.is_ok(), "a lane's thread outlives its sender");
        lanes.push(lane);
        Ok(news)
    }
}
