// SPDX-License-Identifier: MIT

//! What the tests share: short commands, gates, and control of the device.

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{ensure, Result};
use libvnpu::command::{Command, CopyBytes, Fill, WaitValue};
use libvnpu::{Buffer, BufferOptions, Device, Engine, Error, Failure, Node, Placement, Queue};
use libvnpu::{QueueOptions, Vm};

pub const LOCAL: BufferOptions = BufferOptions {
    placement: Placement::Local,
    shareable: false,
};
pub const SHAREABLE: BufferOptions = BufferOptions {
    placement: Placement::System,
    shareable: true,
};

pub fn open() -> Result<Vm> {
    Ok(Device::open_default()?.vm()?)
}

pub fn copy_queue(vm: &Vm) -> Result<Queue> {
    Ok(vm.queue_with(QueueOptions {
        engine: Engine::Copy,
        ..QueueOptions::default()
    })?)
}

pub fn fill(buffer: &Buffer, pattern: u64) -> Command {
    Fill {
        dst: buffer.address(),
        size: buffer.size() as u64,
        pattern,
    }
    .into()
}

pub fn copy(to: &Buffer, from: &Buffer) -> Command {
    CopyBytes {
        dst: to.address(),
        src: from.address(),
        size: to.size() as u64,
    }
    .into()
}

/// The buffer's first 64 bits.
pub fn word(buffer: &Buffer) -> u64 {
    let mut word = [0];
    buffer.read(0, &mut word).unwrap();
    word[0]
}

/// Data in which no two words are alike.
pub fn counting(words: usize) -> Vec<u64> {
    (1..=words as u64).map(|n| n << 32 | n).collect()
}

/// Waits until a running job has stored something in the buffer's first word.
pub fn await_word(buffer: &Buffer) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while word(buffer) == 0 {
        assert!(Instant::now() < deadline, "the job never stored its value");
        thread::yield_now();
    }
}

/// How many mappings the process has.
pub fn mappings() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().count()
}

/// Holds a job at a known place.
pub struct Gate(Buffer);

impl Gate {
    pub fn new(vm: &Vm) -> Result<Self> {
        Ok(Self(vm.buffer(8)?))
    }

    pub fn wait(&self) -> Command {
        WaitValue {
            address: self.0.address(),
            value: 1,
        }
        .into()
    }

    pub fn open(&self) -> Result<()> {
        Ok(self.0.write(0, &[1u64])?)
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: libvnpu::Result<T>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "no {text:?} in {message:?}");
}

#[track_caller]
pub fn failure<T: Debug>(result: libvnpu::Result<T>) -> Failure {
    match result {
        Err(Error::Failed(failure)) => *failure,
        other => panic!("expected a failed job, and got {other:?}"),
    }
}

/// Runs `body` in a thread of a user with no privileges.
pub fn as_nobody<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    let unprivileged = || {
        // SAFETY: The call touches no memory. Unlike libc's wrapper, it changes only this thread.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setuid, 65534) }, 0);
        body()
    };
    thread::scope(|scope| scope.spawn(unprivileged).join().unwrap())
}

fn debug_file(name: &str) -> Result<String> {
    Ok(format!(
        "/sys/kernel/debug/accel/{}/{name}",
        Node::find(None)?.parent
    ))
}

pub fn inject(rule: &str) -> Result<()> {
    Ok(fs::write(debug_file("inject")?, rule)?)
}

/// Lets the kernel log a warning that contains `text`.
pub fn expect_warning(text: &str) -> Result<()> {
    Ok(fs::write("/dev/kmsg", format!("vnpu-expect: {text}\n"))?)
}

/// Undoes a change to the device when it is dropped, which must be after the device is closed.
#[must_use]
pub struct Restore(Box<dyn FnMut() -> Result<()>>);

impl Drop for Restore {
    fn drop(&mut self) {
        let restored = (self.0)();
        if !thread::panicking() {
            restored.unwrap();
        }
    }
}

pub fn set_timeout(milliseconds: u32) -> Result<Restore> {
    let file = debug_file("timeout_ms")?;
    let before = fs::read(&file)?;
    fs::write(&file, milliseconds.to_string())?;
    Ok(Restore(Box::new(move || Ok(fs::write(&file, &before)?))))
}

/// Replaces the chips with ones that have these settings.
pub fn chip_with(settings: &[&str]) -> Result<Restore> {
    fn reload(settings: &[&str]) -> Result<()> {
        let mut command = process::Command::new("vnpu");
        ensure!(command
            .args(["vm-control", "reload"])
            .args(settings)
            .status()?
            .success());
        Ok(())
    }
    reload(settings)?;
    Ok(Restore(Box::new(|| reload(&[]))))
}
