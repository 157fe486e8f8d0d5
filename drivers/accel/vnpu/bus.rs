// SPDX-License-Identifier: GPL-2.0

//! The driver's only way to the chip. No code above this trait asks which back end it has.

pub(crate) mod pci;
pub(crate) mod soft;

use accel::{aperture::Aperture, dma, irq, pm};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// How long an idle chip stays awake, until `power/autosuspend_delay_ms` says otherwise.
const AUTOSUSPEND_MS: u16 = 1000;

/// One chip, as its bus presents it.
///
/// Open files keep a bus after the chip has been unbound, so every method is safe to call then.
pub(crate) trait Bus: Send + Sync {
    /// Reads the register at `offset`, or all ones if the chip is gone. This never sleeps.
    fn read(&self, offset: usize) -> u32;

    /// Writes the register at `offset`, after all earlier writes to memory. The write is dropped if
    /// the chip is gone. This never sleeps.
    fn write(&self, offset: usize, value: u32);

    /// The DMA domain, which maps system memory for the chip.
    fn dma(&self) -> &Arc<dma::Domain>;

    /// The chip's local memory, if it has any.
    fn local_memory(&self) -> Option<&Arc<Aperture>>;

    /// The chip's one interrupt.
    fn interrupt(&self) -> &irq::Line;

    /// The chip's runtime PM state, from which references that keep it awake are taken.
    fn power(&self) -> &Arc<pm::Runtime>;

    /// Lets the chip reach system memory. The driver calls this after each reset of the chip.
    fn start_dma(&self);

    /// Blocks the chip's DMA, and waits for any access in progress. This works even if the chip
    /// does not respond.
    ///
    /// The driver restarts DMA only to recover from a link error that the bus has reported. On a
    /// bus that reports none, such as the soft one, the block may last until the next probe.
    fn stop_dma(&self);
}

/// The driver data of the PCI or platform device. It owns the driver's `Binding`, which is
/// registered as the device's power management hooks.
#[pin_data]
pub(crate) struct Attachment {
    #[pin]
    enabled: Mutex<Option<pm::Enabled>>,
}

impl Attachment {
    /// The last step of a probe: enables runtime PM with `binding` as its hooks, and then drops
    /// `awake`, the reference that has kept the chip on so far.
    fn new(awake: pm::Awake, binding: impl pm::Operations) -> Result<impl PinInit<Self, Error>> {
        let binding = Arc::new(binding, GFP_KERNEL)?;
        let enabled = awake.runtime().enable(binding, AUTOSUSPEND_MS)?;
        Ok(try_pin_init!(Self {
            enabled <- new_mutex!(Some(enabled)),
        }))
    }

    /// Wakes the chip and drops its `Binding`, which stops it. Each bus driver calls this from its
    /// `unbind`. The driver core drops the attachment itself only after the bus has let go of the
    /// device, which is too late to wake and stop the chip.
    fn detach(&self) {
        let enabled = self.enabled.lock().take();
        drop(enabled);
    }
}
