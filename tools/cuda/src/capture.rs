// SPDX-License-Identifier: MIT

//! Stream capture: while a stream captures, its actions become nodes of a graph and do not run.
//!
//! Other streams join a capture by waiting for an event that was recorded in it. A call that is not
//! allowed during a capture fails, and *spoils* it, so that ending it gives no graph.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use crate::action::Action;
use crate::context::Context;
use crate::graph::Graph;
use crate::handle::{self, Handle};
use crate::stream::{Kind, Stream};
use crate::{lock, require, Error, Result};

/// `cudaStreamCaptureMode`: whose unsafe calls, such as `cudaMalloc`, a capture forbids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Global = 0,
    ThreadLocal = 1,
    Relaxed = 2,
}

impl Mode {
    pub fn decode(code: u32) -> Result<Self> {
        let mode = [Self::Global, Self::ThreadLocal, Self::Relaxed]
            .get(code as usize)
            .copied();
        mode.ok_or(Error::InvalidValue)
    }
}

thread_local! {
    /// Which captures this thread's unsafe calls heed.
    pub static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
}

struct Capture {
    id: Handle,
    graph: Arc<Graph>,
    mode: Mode,
    thread: ThreadId,
    is_spoiled: AtomicBool,
    /// The streams that take part, the one that began it first. Empty once it has ended.
    members: Mutex<Vec<Arc<Stream>>>,
}

/// A place in a capture: the nodes that the next one would follow.
#[derive(Clone)]
pub struct Position {
    capture: Arc<Capture>,
    after: Vec<Handle>,
}

/// Where a stream is in a capture, if it is in one.
#[derive(Default)]
pub struct Capturing(Mutex<Option<Position>>);

impl Capture {
    fn spoil(&self, error: Error) -> Error {
        self.is_spoiled.store(true, Relaxed);
        error
    }

    fn check(&self) -> Result {
        require(
            !self.is_spoiled.load(Relaxed),
            Error::StreamCaptureInvalidated,
        )
    }
}

impl Capturing {
    /// Its `cudaStreamCaptureStatus`, and the capture's number.
    pub fn status(&self) -> (u32, u64) {
        lock(&self.0)
            .as_ref()
            .map_or((0, 0), |Position { capture, .. }| {
                (1 + u32::from(capture.check().is_err()), capture.id as u64)
            })
    }

    pub fn position(&self) -> Result<Option<Position>> {
        let position = lock(&self.0).clone();
        position.iter().try_for_each(|it| it.capture.check())?;
        Ok(position)
    }

    /// Makes a node of `action` if the stream is capturing, and returns whether it is.
    pub fn add(&self, action: &Action) -> Result<bool> {
        let Some(Position { capture, after }) = &mut *lock(&self.0) else {
            return Ok(false);
        };
        capture.check()?;
        *after = vec![capture.graph.add(action.clone(), after)?];
        Ok(true)
    }

    /// Fails if the stream is capturing, and spoils the capture.
    pub fn forbid(&self) -> Result {
        let position = lock(&self.0);
        position
            .iter()
            .try_for_each(|it| Err(it.capture.spoil(Error::StreamCaptureUnsupported)))
    }

    pub fn leave(&self) {
        lock(&self.0).take();
    }
}

pub fn begin(stream: &Arc<Stream>, mode: Mode) -> Result {
    require(stream.kind != Kind::Legacy, Error::StreamCaptureUnsupported)?;
    let mut position = lock(&stream.capturing.0);
    require(position.is_none(), Error::IllegalState)?;
    let capture = Arc::new(Capture {
        id: handle::fresh(),
        graph: Arc::default(),
        mode,
        thread: thread::current().id(),
        is_spoiled: false.into(),
        members: vec![stream.clone()].into(),
    });
    *position = Some(Position {
        capture,
        after: Vec::new(),
    });
    Ok(())
}

pub fn end(stream: &Arc<Stream>) -> Result<Arc<Graph>> {
    let position = lock(&stream.capturing.0).clone();
    let Position { capture, after } = position.ok_or(Error::IllegalState)?;
    let began_here = lock(&capture.members)
        .first()
        .is_some_and(|it| Arc::ptr_eq(it, stream));
    if !began_here {
        return Err(capture.spoil(Error::StreamCaptureUnmatched));
    } else if capture.mode != Mode::Relaxed && capture.thread != thread::current().id() {
        return Err(capture.spoil(Error::StreamCaptureWrongThread));
    }
    let members = std::mem::take(&mut *lock(&capture.members));
    members.iter().for_each(|member| member.capturing.leave());
    capture.check()?;
    require(
        capture.graph.leads_to(&after)?,
        Error::StreamCaptureUnjoined,
    )?;
    Ok(capture.graph.clone())
}

impl Position {
    /// Has the later actions of `stream` follow this place, in the same capture.
    pub fn join(&self, stream: &Arc<Stream>) -> Result {
        let capture = &self.capture;
        let mut members = lock(&capture.members);
        require(!members.is_empty(), Error::CapturedEvent)?;
        capture.check()?;
        match &mut *lock(&stream.capturing.0) {
            None if stream.kind == Kind::Legacy => {
                return Err(capture.spoil(Error::StreamCaptureImplicit))
            }
            place @ None => {
                *place = Some(self.clone());
                members.push(stream.clone());
            }
            Some(own) if Arc::ptr_eq(&own.capture, capture) => {
                own.after.extend(&self.after);
                own.after.sort_unstable();
                own.after.dedup();
            }
            Some(own) => return Err(own.capture.spoil(capture.spoil(Error::StreamCaptureMerge))),
        }
        Ok(())
    }
}

/// Fails, and spoils the capture, if one in `context` forbids this thread an unsafe call.
pub fn check_unsafe_call(context: &Context) -> Result {
    let heeds = |capture: &Capture| match (THREAD_MODE.get(), capture.mode) {
        (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
        (Mode::Global, Mode::Global) => true,
        _ => capture.thread == thread::current().id(),
    };
    context.streams.all().iter().try_for_each(|stream| {
        let position = lock(&stream.capturing.0).clone();
        match position {
            Some(position) if heeds(&position.capture) => stream.capturing.forbid(),
            _ => Ok(()),
        }
    })
}
