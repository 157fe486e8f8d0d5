// SPDX-License-Identifier: MIT

//! Finds bugs in kernels, for `vnpu check`.

mod finding;
pub mod journal;

pub use finding::{Action, Check, Checks, Finding, Kind, Line, Object, Side, Space};
