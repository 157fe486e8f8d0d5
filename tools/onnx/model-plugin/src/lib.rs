// SPDX-License-Identifier: MIT

//! The provider on the chip's model in the calling process, so that tests of lowering need no
//! guest. With `VNPU_PROFILE` set, it prints each command that it runs, and how long that took.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use vnpu_graph::{Buffer, Description, Device, Error, Placement, Result};
use vnpu_hw::command::{decode_all, Command, Fill};
use vnpu_sim::Sim;

vnpu_provider::export_provider!(Model);

struct Chip {
    sim: Sim,
    /// The simulator never frees, so freed addresses wait here, by size.
    spare: HashMap<usize, Vec<u64>>,
}

// SAFETY: A `Sim` is bound to a thread only by reference counts that it shares with its own parts
// and by hooks. None is cloned out and no hook is set here, so all of them move together.
unsafe impl Send for Chip {}

#[derive(Clone)]
struct Model(Arc<Mutex<Chip>>);

impl Model {
    fn chip(&self) -> MutexGuard<'_, Chip> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Memory {
    model: Model,
    address: u64,
    size: usize,
}

/// The size that is really allocated: one of eight to each doubling.
fn rounded(size: usize) -> usize {
    size.next_multiple_of((size.next_power_of_two() / 16).max(4096))
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut chip = self.model.chip();
        chip.spare
            .entry(rounded(self.size))
            .or_default()
            .push(self.address);
    }
}

impl Buffer for Memory {
    fn address(&self) -> u64 {
        self.address
    }

    fn size(&self) -> usize {
        self.size
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let address = self.address + offset as u64;
        bytes.copy_from_slice(&self.model.chip().sim.read(address, bytes.len()));
        Ok(())
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.model
            .chip()
            .sim
            .write(self.address + offset as u64, bytes);
        Ok(())
    }
}

impl Device for Model {
    type Buffer = Memory;
    type Queue = ();
    type Recording = Vec<u8>;

    fn list() -> Result<Vec<Description>> {
        Ok(vec![Description {
            name: "model".into(),
            product: 0,
        }])
    }

    fn open(_: &Description) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Chip {
            sim: Sim::new(),
            spare: HashMap::new(),
        }))))
    }

    fn is_lost(&self) -> bool {
        false
    }

    fn owns(&self, _: &Memory) -> bool {
        true
    }

    fn allocate(&self, size: usize, placement: Placement) -> Result<Memory> {
        let mut chip = self.chip();
        let spare = chip.spare.get_mut(&rounded(size)).and_then(Vec::pop);
        let address = spare.unwrap_or_else(|| chip.sim.alloc(rounded(size)));
        // NaNs show up a command that reads what none has written.
        let pattern = if placement == Placement::Shared {
            0
        } else {
            u64::MAX
        };
        let fill = Fill {
            dst: address,
            size: size as u64,
            pattern,
        };
        chip.sim.run(&[fill.into()]).map_err(Error::new)?;
        Ok(Memory {
            model: self.clone(),
            address,
            size,
        })
    }

    fn queue(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, _: &(), commands: &[Command]) -> Result<Vec<u8>> {
        Ok(vnpu_sim::encode(commands))
    }

    fn run(&self, _: &mut (), recording: &Vec<u8>) -> Result<()> {
        let sim = &mut self.chip().sim;
        if std::env::var_os("VNPU_PROFILE").is_none() {
            return sim.run_bytes(recording).map(drop).map_err(Error::new);
        }
        for (_, command) in decode_all(recording) {
            let (command, start) = (command.map_err(Error::new)?, Instant::now());
            sim.run(&[command]).map_err(Error::new)?;
            eprintln!("{:8} us  {command}", start.elapsed().as_micros());
        }
        Ok(())
    }
}
