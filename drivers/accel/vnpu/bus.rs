// SPDX-License-Identifier: GPL-2.0

//! The driver's only way to the chip. No code above this trait asks which back end it has.

use accel::{aperture::Aperture, dma, irq, pm};
use kernel::sync::Arc;

/// One chip, as its bus presents it.
///
/// Open files keep a bus after the chip has been unbound, so every method is safe to call then.
pub(crate) trait Bus: Send + Sync {
    /// Reads the register at `offset`, or all ones if the chip is gone. This never sleeps.
    fn read(&self, offset: u32) -> u32;

    /// Writes the register at `offset`, after all earlier writes to memory. The write is dropped if
    /// the chip is gone. This never sleeps.
    fn write(&self, offset: u32, value: u32);

    /// Where system memory gets its bus addresses.
    fn dma(&self) -> &Arc<dma::Domain>;

    /// The chip's local memory, if it has any.
    fn local_memory(&self) -> Option<&Arc<Aperture>>;

    /// The chip's one interrupt.
    fn interrupt(&self) -> &irq::Line;

    /// What keeps the chip awake.
    fn power(&self) -> &Arc<pm::Runtime>;

    /// Takes system memory away from the chip for the rest of this binding, and waits for the
    /// access in progress. This needs no help from the chip.
    fn stop_dma(&self);
}
