// SPDX-License-Identifier: MIT

//! Actions: what a program asks of a stream, in a form that a graph can keep and repeat.

use std::sync::Arc;

use crate::context::Context;
use crate::copy::{Fill, Transfer};
use crate::module::Launch;
use crate::stream::{Stream, Work};
use crate::Result;

/// A function of the program's. It is told how the work before it has ended.
pub type Callback = Arc<dyn Fn(Result) + Send + Sync>;

#[derive(Clone)]
pub enum Action {
    Launch(Launch),
    Copy(Transfer),
    Fill(Fill),
    Call(Callback),
    /// The actions of a graph, in an order that satisfies its edges.
    Graph(Vec<Action>),
    Nothing,
}

impl Action {
    /// Its `cudaGraphNodeType`.
    pub fn node_type(&self) -> u32 {
        match self {
            Self::Launch(_) => 0,
            Self::Copy(_) => 1,
            Self::Fill(_) => 2,
            Self::Call(_) => 3,
            Self::Graph(_) => 4,
            Self::Nothing => 5,
        }
    }

    /// Whether it launches a kernel of `context`.
    pub fn uses(&self, context: &Context) -> bool {
        match self {
            Self::Launch(launch) => launch.function.context.is(context),
            Self::Graph(actions) => actions.iter().any(|action| action.uses(context)),
            _ => false,
        }
    }

    /// Puts it in `stream`, or in the graph that `stream` is capturing.
    ///
    /// # Safety
    ///
    /// The host memory that it copies is its to use whenever it runs.
    pub unsafe fn start(&self, stream: &Arc<Stream>) -> Result {
        if stream.capturing.add(self)? {
            return Ok(());
        }
        let context = &stream.context;
        let work = match self {
            Self::Launch(launch) => Some(launch.work(stream)?),
            Self::Copy(transfer) => transfer
                .check()?
                // SAFETY: The caller vouches for the memory.
                .map(|it| unsafe { it.work(context) })
                .transpose()?,
            Self::Fill(fill) => fill.work(context)?,
            Self::Call(callback) => {
                let callback = callback.clone();
                Some(Work::Host(Box::new(move |before| {
                    callback(before);
                    Ok(())
                })))
            }
            Self::Graph(actions) => {
                for action in actions {
                    // SAFETY: The caller vouches for each of them.
                    unsafe { action.start(stream) }?;
                }
                None
            }
            Self::Nothing => None,
        };
        work.map_or(Ok(()), |work| stream.enqueue(work))
    }
}
