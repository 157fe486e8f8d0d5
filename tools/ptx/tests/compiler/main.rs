// SPDX-License-Identifier: MIT

//! Compiles kernels and runs them on the chip's model, on the host.

mod bundles;
mod calls;
mod classic;
mod features;
mod harness;
mod instructions;
mod language;
mod lines;
mod lockstep;
mod maths;
mod ordering;
mod patterns;
mod printing;
mod random;
mod refusals;
mod rounding;
mod stored;
mod together;
mod untrusted;
mod warps;
