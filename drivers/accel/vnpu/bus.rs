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

    /// Where system memory gets its bus addresses.
    fn dma(&self) -> &Arc<dma::Domain>;

    /// The chip's local memory, if it has any.
    fn local_memory(&self) -> Option<&Arc<Aperture>>;

    /// The chip's one interrupt.
    fn interrupt(&self) -> &irq::Line;

    /// What keeps the chip awake.
    fn power(&self) -> &Arc<pm::Runtime>;

    /// Lets the chip reach system memory. The driver calls this once, after its first reset.
    fn start_dma(&self);

    /// Takes system memory away from the chip for the rest of this binding, and waits for the
    /// access in progress. This needs no help from the chip.
    fn stop_dma(&self);
}

/// What a bus driver keeps for a bound chip: its binding, under power management.
#[pin_data]
pub(crate) struct Attachment {
    #[pin]
    enabled: Mutex<Option<pm::Enabled>>,
}

impl Attachment {
    /// Ends the probe, during which `awake` has kept the chip on.
    fn new(awake: pm::Awake, binding: impl pm::Operations) -> Result<impl PinInit<Self, Error>> {
        let binding = Arc::new(binding, GFP_KERNEL)?;
        let enabled = awake.runtime().enable(binding, AUTOSUSPEND_MS)?;
        Ok(try_pin_init!(Self {
            enabled <- new_mutex!(Some(enabled)),
        }))
    }

    /// Wakes the chip and drops its binding. The driver core drops the attachment itself only after
    /// the bus has let go of the device, which is too late for that.
    fn detach(&self) {
        let enabled = self.enabled.lock().take();
        drop(enabled);
    }
}
