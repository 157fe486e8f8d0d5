// SPDX-License-Identifier: GPL-2.0

//! The scheduler's settings, which debugfs can change at run time.

use crate::clock::Span;

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// `timeout_ms`: the engine time that a job in a resident VM may use.
    pub(crate) timeout: Span,
    /// `preempt_timeout_ms`: how long an entry may take to stop. The default must outlast a tile on
    /// a slow, busy emulator.
    pub(crate) preempt_timeout: Span,
    /// `quantum_us`: how long an entry runs before it must yield to an equal.
    pub(crate) quantum: Span,
    /// `hang_limit`: the number of hangs after which a client is shut out, or zero for never.
    pub(crate) hang_limit: u64,
}

impl Tuning {
    pub(super) fn new() -> Self {
        let timeout_ms = crate::module_parameters::timeout_ms.value().max(1);
        Self {
            timeout: Span::from_millis(timeout_ms.into()),
            preempt_timeout: Span::from_secs(5),
            quantum: Span::from_nanos(vnpu_sched::DEFAULT_QUANTUM),
            hang_limit: 3,
        }
    }
}
