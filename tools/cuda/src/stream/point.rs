// SPDX-License-Identifier: MIT

//! Points: the ends of pieces of work, which exist before the work has been submitted.

use std::sync::{Arc, OnceLock};

use libvnpu::{Event, Queue};

use crate::context::Context;
use crate::Result;

#[derive(Clone)]
pub struct Point(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    /// The queue that its work goes to, unless that is for the CPU.
    queue: Option<Queue>,
    /// Set when its work has had its turn: to the job's event, or to `None` if the work is over.
    /// If the work failed, the context has a sticky error by then.
    issued: OnceLock<Option<Event>>,
}

impl Point {
    pub(super) fn new(context: &Arc<Context>, queue: Option<&Queue>) -> Self {
        Self(Arc::new(Inner {
            context: context.clone(),
            queue: queue.cloned(),
            issued: OnceLock::new(),
        }))
    }

    pub(super) fn set(&self, event: Option<Event>) {
        _ = self.0.issued.set(event);
    }

    fn is_done(&self) -> Result<bool> {
        let context = &self.0.context;
        match self.0.issued.get() {
            None => Ok(false),
            Some(None) => context.check().map(|()| true),
            Some(Some(event)) => context.convert(event.is_done()),
        }
    }

    fn wait(&self) -> Result {
        match self.0.issued.wait() {
            None => self.0.context.check(),
            Some(event) => self.0.context.wait(event),
        }
    }

    fn shares_queue(&self, other: &Self) -> bool {
        let handles = [self, other].map(|point| point.0.queue.as_ref().map(Queue::handle));
        self.0.context.is(&other.0.context) && handles[0].is_some() && handles[0] == handles[1]
    }
}

/// A set of points, which is reached when all of them are.
#[derive(Clone, Default)]
pub struct Points(Vec<Point>);

impl From<Point> for Points {
    fn from(point: Point) -> Self {
        Self(vec![point])
    }
}

impl Points {
    pub fn extend(&mut self, other: Self) {
        for point in other.0 {
            if !self.0.iter().any(|known| Arc::ptr_eq(&known.0, &point.0)) {
                self.0.push(point);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_done(&self) -> Result<bool> {
        self.0
            .iter()
            .try_fold(true, |all, point| Ok(all && point.is_done()?))
    }

    pub fn wait(&self) -> Result {
        self.0.iter().try_for_each(Point::wait)
    }

    /// Those that the CPU must wait for before it issues the work of `next`: all that have not
    /// ended, unless the order of a queue sees to them.
    pub(super) fn to_await_before(&self, next: &Point) -> Result<Self> {
        let mut left = Vec::new();
        for point in &self.0 {
            if !point.shares_queue(next) && !point.is_done()? {
                left.push(point.clone());
            }
        }
        Ok(Self(left))
    }
}
