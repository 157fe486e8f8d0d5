// SPDX-License-Identifier: MIT

//! Events: a command's status and times, and who waits to hear of them.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use opencl_sys::*;

use crate::command::{self, Command};
use crate::context::Context;
use crate::object::{self, Kind, Ref};
use crate::queue::Queue;
use crate::{lock, now, require, Result};

/// The program's function, which is given the status.
pub type Callback = Box<dyn FnOnce(cl_int) + Send>;

pub struct Event {
    pub context: Ref<Context>,
    /// None for a user event.
    pub queue: Option<Ref<Queue>>,
    pub kind: cl_command_type,
    state: Mutex<State>,
    ended: Condvar,
}

impl Kind for Event {
    const INVALID: cl_int = CL_INVALID_EVENT;
}

pub struct State {
    /// It only falls, and is final from `CL_COMPLETE` down.
    pub status: cl_int,
    /// The job, while the device has it.
    pub job: Option<libvnpu::Event>,
    pub times: Times,
    /// The commands that can get no further until the status or the job changes.
    pub followers: Vec<Command>,
    /// Each with the status at which it is due.
    callbacks: Vec<(cl_int, Callback)>,
}

#[derive(Clone, Copy, Default)]
pub struct Times {
    pub queued: u64,
    pub submitted: u64,
    pub started: u64,
    pub ended: u64,
}

/// What a change of state leaves to do, once no lock is held.
#[must_use]
pub struct News {
    status: cl_int,
    callbacks: Vec<(cl_int, Callback)>,
    followers: Vec<Command>,
}

impl News {
    /// Calls the callbacks, and adds the followers to `ready`.
    pub fn tell(self, ready: &mut VecDeque<Command>) {
        ready.extend(self.followers);
        for (due, callback) in self.callbacks {
            callback(if self.status < 0 { self.status } else { due });
        }
    }
}

impl Event {
    pub fn new(
        context: Ref<Context>,
        queue: Option<Ref<Queue>>,
        kind: cl_command_type,
    ) -> Ref<Self> {
        let state = State {
            status: if queue.is_some() {
                CL_QUEUED
            } else {
                CL_SUBMITTED
            },
            job: None,
            times: Times {
                queued: now(),
                ..Times::default()
            },
            followers: Vec::new(),
            callbacks: Vec::new(),
        };
        object::new(Self {
            context,
            queue,
            kind,
            state: Mutex::new(state),
            ended: Condvar::new(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn status(&self) -> cl_int {
        self.state().status
    }

    /// Changes the state, which must not be final, and wakes those who wait if it now is.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> News {
        let mut state = self.state();
        change(&mut state);
        let status = state.status;
        if status <= CL_COMPLETE {
            state.job = None;
            self.ended.notify_all();
        }
        let mut callbacks: Vec<_> = state
            .callbacks
            .extract_if(.., |(due, _)| status <= *due)
            .collect();
        callbacks.sort_by_key(|(due, _)| -due);
        News {
            status,
            callbacks,
            followers: take(&mut state.followers),
        }
    }

    /// Ends a user event.
    pub fn settle(&self, status: cl_int) -> Result {
        let mut was_open = false;
        let news = self.update(|state| {
            was_open = state.status > CL_COMPLETE;
            if was_open {
                state.status = status;
                state.times.ended = now();
            }
        });
        let mut ready = VecDeque::new();
        news.tell(&mut ready);
        command::advance_all(ready);
        require(was_open, CL_INVALID_OPERATION)
    }

    /// Waits for the final status.
    pub fn wait(&self) -> cl_int {
        let state = self
            .ended
            .wait_while(self.state(), |state| state.status > CL_COMPLETE);
        state.unwrap_or_else(PoisonError::into_inner).status
    }

    /// Has `callback` called once the status has fallen to `due`, which may be at once.
    pub fn on_status(&self, due: cl_int, callback: Callback) {
        let mut state = self.state();
        let status = state.status;
        if status > due {
            return state.callbacks.push((due, callback));
        }
        drop(state);
        callback(if status < 0 { status } else { due });
    }
}
