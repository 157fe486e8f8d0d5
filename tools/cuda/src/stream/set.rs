// SPDX-License-Identifier: MIT

//! The streams of one context, and the rules that involve all of them.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use super::{Kind, Points, Stream};
use crate::context::Context;
use crate::{lock, Error, Result};

thread_local! {
    /// The thread's own default stream in each context that it has used one in.
    static PER_THREAD: RefCell<Vec<Arc<Stream>>> = const { RefCell::new(Vec::new()) };
}

/// Holds each stream until the program has let go of it and its work has ended.
#[derive(Default)]
pub struct Streams(Mutex<Vec<Arc<Stream>>>);

impl Streams {
    pub fn all(&self) -> Vec<Arc<Stream>> {
        lock(&self.0).clone()
    }

    pub fn create(&self, context: &Arc<Context>, kind: Kind, priority: i32) -> Arc<Stream> {
        let stream = Stream::new(context, kind, priority);
        lock(&self.0).push(stream.clone());
        stream
    }

    pub fn legacy(&self, context: &Arc<Context>) -> Arc<Stream> {
        let mut streams = lock(&self.0);
        if streams
            .first()
            .is_none_or(|first| first.kind != Kind::Legacy)
        {
            streams.insert(0, Stream::new(context, Kind::Legacy, 0));
        }
        streams[0].clone()
    }

    /// The calling thread's default stream. While the thread is ending, that is the legacy one.
    pub fn per_thread(&self, context: &Arc<Context>) -> Arc<Stream> {
        let own = PER_THREAD.try_with(|own| {
            let mut own = own.borrow_mut();
            own.retain(|stream| stream.context.check().is_ok());
            let found = own
                .iter()
                .find(|stream| stream.context.is(context))
                .cloned();
            found.unwrap_or_else(|| {
                own.push(self.create(context, Kind::Blocking, 0));
                own[own.len() - 1].clone()
            })
        });
        own.unwrap_or_else(|_| self.legacy(context))
    }

    /// The work of other streams that new work in `stream` follows, by the legacy stream's rule.
    pub(super) fn implicitly_before(&self, stream: &Stream) -> Result<Points> {
        let others = match stream.kind {
            Kind::Legacy => self.all(),
            Kind::Blocking => lock(&self.0).iter().take(1).cloned().collect(),
            Kind::NonBlocking => Vec::new(),
        };
        let mut points = Points::default();
        for other in others
            .iter()
            .filter(|it| it.kind != stream.kind && it.kind != Kind::NonBlocking)
        {
            other
                .capturing
                .forbid()
                .map_err(|_| Error::StreamCaptureImplicit)?;
            points.extend(other.frontier());
        }
        Ok(points)
    }

    /// Tidies each stream, and drops the idle ones that the program has let go of.
    pub fn tidy(&self) -> Result {
        for stream in self.all() {
            // With only the list's reference and this one, nobody can add work any more.
            let is_abandoned = stream.kind != Kind::Legacy && Arc::strong_count(&stream) == 2;
            if stream.tidy()? && is_abandoned {
                lock(&self.0).retain(|other| !Arc::ptr_eq(other, &stream));
            }
        }
        Ok(())
    }

    /// Prints every log as it is, and returns whether one holds a failed assertion.
    pub fn print_logs_after_failure(&self) -> bool {
        let streams = self.all();
        let logs = streams.iter().filter_map(|stream| stream.log.get());
        logs.fold(false, |asserted, log| {
            asserted | log.print(None).unwrap_or(false)
        })
    }

    /// Lets go of all the streams, which refer back to their context.
    pub fn close(&self) {
        let streams = std::mem::take(&mut *lock(&self.0));
        streams.iter().for_each(|stream| stream.close());
    }
}
