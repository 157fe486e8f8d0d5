// SPDX-License-Identifier: MIT

//! The provider on the chip's model in the calling process, so that tests of lowering need no
//! guest. With `VNPU_PROFILE` set, it prints each command that it runs, and how long that took.
//! `VNPU_MODEL_CHIP` may hold `precision=f16` and `shapes=static`, for the sessions made meanwhile.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use vnpu_graph::{room_for, Buffer, Description, Device, Error, Placement, Restrictions, Result};
use vnpu_hw::command::{Command, Fill};
use vnpu_hw::settings::MAX_ENGINES_OF_A_KIND;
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
    let step = (size.checked_next_power_of_two().unwrap_or(0) / 16).max(4096);
    size.checked_next_multiple_of(step).unwrap_or(size)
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
        // In parts, since the simulator makes a copy, and would abort if that were too large.
        const PART: usize = 64 << 10;
        let (chip, addresses) = (self.model.chip(), self.address + offset as u64..);
        for (part, address) in bytes.chunks_mut(PART).zip(addresses.step_by(PART)) {
            part.copy_from_slice(&chip.sim.read(address, part.len()));
        }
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
    type Recording = Vec<Command>;
    type Job = VecDeque<Command>;

    fn list() -> Result<Vec<Description>> {
        Ok(vec![Description {
            name: "model".into(),
            bus_address: "model".into(),
            product: 0,
        }])
    }

    fn open(_: &Description) -> Result<Self> {
        // The simulator would abort if it could not have its memory.
        room_for::<u8>(Sim::HOST_MEMORY).map(std::hint::black_box)?;
        Ok(Self(Arc::new(Mutex::new(Chip {
            sim: Sim::new(),
            spare: HashMap::new(),
        }))))
    }

    fn open_again(&self) -> Result<Option<Self>> {
        Ok(None)
    }

    fn restrictions(&self) -> Restrictions {
        let settings = std::env::var("VNPU_MODEL_CHIP").unwrap_or_default();
        Restrictions {
            f16: settings.contains("precision=f16"),
            static_shapes: settings.contains("shapes=static"),
        }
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
        let Some(address) = spare.or_else(|| chip.sim.try_alloc(rounded(size))) else {
            let message = format!("cannot allocate {size} bytes: the model is out of memory");
            return Err(Error::new(message));
        };
        // NaNs show up a command that reads what none has written.
        let pattern = if placement == Placement::Device {
            u64::MAX
        } else {
            0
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

    fn import(&self, _: &Memory) -> Result<Memory> {
        Err(Error::new("the model has only one address space"))
    }

    fn engines(&self) -> usize {
        MAX_ENGINES_OF_A_KIND.into()
    }

    fn queue(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, commands: &[Command]) -> Result<Vec<Command>> {
        Ok(commands.to_vec())
    }

    fn submit(&self, _: &(), commands: &Vec<Command>) -> Result<VecDeque<Command>> {
        Ok(commands.clone().into())
    }

    /// A job runs only here, and as far as it can: the worst case for one that others work with.
    fn wait(&self, job: &mut VecDeque<Command>, patience: Duration) -> Result<bool> {
        let deadline = Instant::now() + patience;
        let (sim, profile) = (
            &mut self.chip().sim,
            std::env::var_os("VNPU_PROFILE").is_some(),
        );
        while let Some(&command) = job.front() {
            if matches!(command, Command::WaitValue(c) if sim.read::<u64>(c.address, 1)[0] < c.value)
            {
                return Ok(false);
            }
            let start = Instant::now();
            sim.run(&[command]).map_err(Error::new)?;
            if profile {
                eprintln!("{:8} us  {command}", start.elapsed().as_micros());
            }
            job.pop_front();
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(job.is_empty())
    }

    fn cancel(&self, _: Vec<()>, _: Vec<VecDeque<Command>>) {}
}
