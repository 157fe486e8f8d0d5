// SPDX-License-Identifier: GPL-2.0

//! `zerocopy` as cargo builds it with the `derive` feature.
//!
//! The kernel keeps the traits and their derive macros in two crates. Kbuild gives this one to the
//! module's crates under the name `zerocopy`, so that shared code imports them one way.

pub use zerocopy::*;
pub use zerocopy_derive::*;
