// SPDX-License-Identifier: MIT

//! Points: the ends of pieces of work, which exist before the work has been submitted.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use libvnpu::{Engine, Event};

use super::Stream;
use crate::context::Context;
use crate::handle::{self, Handle};
use crate::Result;

#[derive(Clone)]
pub struct Point(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    /// The `id` of its stream.
    stream: Handle,
    /// Of two points of one stream, the later has the greater number.
    number: Handle,
    /// The engine that its work goes to, unless that is for the CPU.
    engine: Option<Engine>,
    /// Set when its work has had its turn: to the job's event, or to `None` if the work is over.
    issued: OnceLock<Result<Option<Event>>>,
}

impl Point {
    pub(super) fn new(stream: &Stream, engine: Option<Engine>) -> Self {
        Self(Arc::new(Inner {
            context: stream.context.clone(),
            stream: stream.id,
            number: handle::fresh(),
            engine,
            issued: OnceLock::new(),
        }))
    }

    pub(super) fn set(&self, issued: Result<Option<Event>>) {
        _ = self.0.issued.set(issued);
    }

    fn is_done(&self) -> Result<bool> {
        match self.0.issued.get() {
            None => Ok(false),
            Some(Ok(Some(event))) => self.0.context.convert(event.is_done()),
            Some(over) => over.clone().map(|_| true),
        }
    }

    fn wait(&self) -> Result {
        match self.0.issued.wait() {
            Ok(Some(event)) => self.0.context.wait(event),
            over => over.clone().map(drop),
        }
    }

    fn shares_queue(&self, other: &Self) -> bool {
        let (own, other) = (&self.0, &other.0);
        own.engine.is_some() && (own.stream, own.engine) == (other.stream, other.engine)
    }
}

/// A set of points, which is reached when all of them are. It keeps only the latest of each stream.
#[derive(Clone, Default)]
pub struct Points(BTreeMap<Handle, Point>);

impl From<Point> for Points {
    fn from(point: Point) -> Self {
        Self([(point.0.stream, point)].into())
    }
}

impl Points {
    pub fn extend(&mut self, other: Self) {
        for (stream, point) in other.0 {
            if self
                .0
                .get(&stream)
                .is_none_or(|known| known.0.number < point.0.number)
            {
                self.0.insert(stream, point);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn uses(&self, context: &Context) -> bool {
        self.0.values().any(|point| point.0.context.is(context))
    }

    pub fn are_done(&self) -> Result<bool> {
        self.0
            .values()
            .try_fold(true, |all, point| Ok(all && point.is_done()?))
    }

    pub fn wait(&self) -> Result {
        self.0.values().try_for_each(Point::wait)
    }

    /// Those that the CPU must wait for before it issues the work of `next`: all that have not
    /// ended, unless the order of a queue sees to them.
    pub(super) fn to_await_before(&self, next: &Point) -> Result<Self> {
        let mut left = BTreeMap::new();
        for (&stream, point) in &self.0 {
            if !point.shares_queue(next) && !point.is_done()? {
                left.insert(stream, point.clone());
            }
        }
        Ok(Self(left))
    }
}
