// SPDX-License-Identifier: MIT

//! A limit on how many commands may be with the device at once. The others wait here, in order, so
//! that a long queue only takes longer, and fails no command that has been accepted.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::command::Command;
use crate::lock;

pub struct Quota(Mutex<State>);

struct State {
    free: usize,
    /// Empty unless `free` is zero.
    waiting: VecDeque<Command>,
}

impl Quota {
    pub fn new(places: usize) -> Self {
        Self(Mutex::new(State {
            free: places,
            waiting: VecDeque::new(),
        }))
    }

    /// Gives `command` a place and returns it, or keeps it until there is one.
    pub fn take(&self, command: Command) -> Option<Command> {
        let mut state = lock(&self.0);
        if state.free == 0 {
            state.waiting.push_back(command);
            return None;
        }
        state.free -= 1;
        Some(command)
    }

    /// Gives up a place, and returns the command that now has it.
    pub fn give_back(&self) -> Option<Command> {
        let mut state = lock(&self.0);
        let next = state.waiting.pop_front();
        state.free += usize::from(next.is_none());
        next
    }
}
