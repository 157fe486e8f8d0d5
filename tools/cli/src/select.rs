// SPDX-License-Identifier: MIT

//! The option that chooses a device.

use libvnpu::Node;

#[derive(clap::Args)]
pub struct Select {
    /// The device: N, accelN, a path or a bus address [default: $VNPU_DEVICE, or the first]
    #[arg(short, long, value_name = "DEVICE")]
    device: Option<String>,
}

impl Select {
    pub fn is_default(&self) -> bool {
        self.device.is_none()
    }

    pub fn node(&self) -> libvnpu::Result<Node> {
        Node::find(self.device.as_deref())
    }
}
