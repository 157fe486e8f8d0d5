// SPDX-License-Identifier: MIT

//! Events, which remember a place in a stream, and perhaps its time.

use std::sync::{Arc, Mutex};

use libvnpu::{Engine, Stamp};

use crate::capture::Position;
use crate::context::Context;
use crate::handle::Table;
use crate::stream::{Points, Stream, Work};
use crate::{lock, require, Error, Result};

pub static EVENTS: Table<Event> = Table::new(Error::InvalidResourceHandle);

pub struct Event {
    pub context: Arc<Context>,
    is_timed: bool,
    mark: Mutex<Mark>,
}

/// Where an event was last recorded.
#[derive(Clone)]
enum Mark {
    /// After some work, which is none for a new event. A timed one also has a stamp.
    After(Points, Option<Arc<Stamp>>),
    Captured(Position),
}

impl Event {
    pub fn new(context: Arc<Context>, is_timed: bool) -> Self {
        let mark = Mutex::new(Mark::After(Points::default(), None));
        Self {
            context,
            is_timed,
            mark,
        }
    }

    pub fn record(&self, stream: &Arc<Stream>) -> Result {
        let context = &self.context;
        require(context.is(&stream.context), Error::InvalidResourceHandle)?;
        let mark = match stream.capturing.position()? {
            Some(position) => Mark::Captured(position),
            None if self.is_timed => {
                let stamp = Arc::new(context.convert(context.stamps()?.take())?);
                let list = context.convert(context.vm.record(&[stamp.command()]))?;
                stream.enqueue(Work::Device(Engine::Compute, list))?;
                stream.hold(stamp.clone())?;
                Mark::After(stream.frontier(), Some(stamp))
            }
            None => {
                stream.meet()?;
                Mark::After(stream.frontier(), None)
            }
        };
        *lock(&self.mark) = mark;
        Ok(())
    }

    /// Has the later work of `stream` wait for the event as it is now.
    pub fn hold_up(&self, stream: &Arc<Stream>) -> Result {
        let mark = lock(&self.mark).clone();
        match mark {
            Mark::Captured(position) => position.join(stream),
            Mark::After(points, _) if points.is_empty() => Ok(()),
            Mark::After(points, _) => {
                stream
                    .capturing
                    .forbid()
                    .map_err(|_| Error::StreamCaptureIsolation)?;
                stream.wait_for(points);
                Ok(())
            }
        }
    }

    fn recorded(&self) -> Result<(Points, Option<Arc<Stamp>>)> {
        self.context.check()?;
        match lock(&self.mark).clone() {
            Mark::After(points, stamp) => Ok((points, stamp)),
            Mark::Captured(_) => Err(Error::CapturedEvent),
        }
    }

    pub fn is_done(&self) -> Result<bool> {
        self.recorded()?.0.are_done()
    }

    pub fn wait(&self) -> Result {
        self.recorded()?.0.wait()?;
        self.context.streams.tidy()
    }

    /// When the chip passed it, in nanoseconds.
    pub fn time(&self) -> Result<u64> {
        let (points, stamp) = self.recorded()?;
        let stamp = stamp.ok_or(Error::InvalidResourceHandle)?;
        require(points.are_done()?, Error::NotReady)?;
        self.context.convert(stamp.read())
    }
}
