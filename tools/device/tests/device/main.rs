// SPDX-License-Identifier: MIT

//! Tests of `vnpu-device` against a mock client.

mod client;
mod dma;
mod function;
mod messages;
mod process;
