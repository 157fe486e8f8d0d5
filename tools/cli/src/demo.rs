// SPDX-License-Identifier: MIT

//! `vnpu demo`: real work on the device, checked against the CPU.

mod network;

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};
use std::time::Instant;

use anyhow::{ensure, Result};
use libvnpu::command::{Binary, BinaryOp, Command, Tensor, Type};
use libvnpu::{Buffer, Device, Queue};
use vnpu_guest::Machine;

use crate::select::Select;
use crate::units::nanoseconds;

const LENGTH: usize = 1 << 20;
/// The digits that the network is shown.
const DIGITS: [usize; 8] = [3, 1, 4, 1, 5, 9, 2, 6];
/// How far a probability may be from the reference, which sums in another order.
const TOLERANCE: f32 = 1e-4;

/// Add two vectors and run a small neural network on the device, and check both.
///
/// On a machine that does not have the module, it boots a guest to run in.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vnpu vm --backend soft -- vnpu demo")]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// What that guest runs on
    #[arg(long, value_enum, env = "VNPU_MACHINE", default_value_t = Machine::Qemu)]
    machine: Machine,
}

/// Runs `commands`, and tells how long they took.
fn timed(queue: &Queue, commands: &[Command]) -> Result<String> {
    let list = queue.vm().record(commands)?;
    let before = queue.status()?.engine_ns;
    let start = Instant::now();
    queue.submit(&list)?.wait()?;
    let elapsed = nanoseconds(start.elapsed().as_nanos() as u64);
    let engine = nanoseconds(queue.status()?.engine_ns - before);
    Ok(format!(
        "{elapsed} from submit to completion, {engine} on the engine"
    ))
}

fn add_vectors(queue: &Queue, out: &mut impl Write) -> Result<()> {
    writeln!(out, "\nAdding two vectors of {LENGTH} ones")?;
    let (vm, ones) = (queue.vm(), vec![1f32; LENGTH]);
    let (a, b, sum) = (
        vm.buffer_from(&ones)?,
        vm.buffer_from(&ones)?,
        vm.buffer(LENGTH * 4)?,
    );
    let vector = |buffer: &Buffer| Tensor::strided(buffer.address(), Type::F32, [0, 0, 0, 0, 0, 1]);
    let add = Binary {
        shape: [1, 1, 1, 1, 1, LENGTH as u32],
        dst: vector(&sum),
        a: vector(&a),
        b: vector(&b),
        op: BinaryOp::Add,
    };
    let time = timed(queue, &[add.into()])?;
    let sums = sum.to_vec::<f32>()?;
    let wrong = sums
        .iter()
        .filter(|sum| sum.to_bits() != 2f32.to_bits())
        .count();
    ensure!(wrong == 0, "{wrong} of the device's sums are not 2");
    writeln!(out, "  every sum is {:.6}\n  {time}", sums[0])?;
    Ok(())
}

fn read_digits(queue: &Queue, out: &mut impl Write) -> Result<()> {
    writeln!(
        out,
        "\nReading noisy digits with a network: convolution, pooling, dense layer, softmax"
    )?;
    let images = network::noisy_images(&DIGITS);
    let network = network::Network::new();
    let loaded = network.load(queue.vm(), &images)?;
    let time = timed(queue, &loaded.commands)?;
    let probabilities = loaded.probabilities.to_vec::<[f32; network::CLASSES]>()?;

    for row in 1..network::HEIGHT - 1 {
        let shade = |pixel: &f32| [' ', '.', '+', '#'][((pixel * 4.0) as usize).min(3)];
        let line: String = images
            .iter()
            .flat_map(|image| &image[row])
            .map(shade)
            .collect();
        writeln!(out, "  {}", line.trim_end())?;
    }
    let mut answers = String::new();
    let mut error = 0f32;
    for (image, found) in images.iter().zip(&probabilities) {
        let best = (0..found.len()).max_by(|&a, &b| found[a].total_cmp(&found[b]));
        answers += &format!(
            "{:^width$}",
            best.unwrap_or_default(),
            width = network::WIDTH
        );
        for (found, expected) in found.iter().zip(network.reference(image)) {
            let difference = (found - expected).abs();
            ensure!(
                difference <= TOLERANCE,
                "the device gave {found}, and the CPU {expected}"
            );
            error = error.max(difference);
        }
    }
    writeln!(out, "  {}", answers.trim_end())?;
    writeln!(
        out,
        "  the probabilities match the CPU's to within {error:.1e}\n  {time}"
    )?;
    Ok(())
}

pub fn run(args: Args) -> Result<ExitCode> {
    if !crate::doctor::has_driver() && args.select.is_default() {
        eprintln!("vnpu: this machine has no device, so the demo runs in a guest");
        let mut vm = process::Command::new(env::current_exe()?);
        vm.args(["vm", "--machine", args.machine.name()]);
        return Err(vm.args(["--", "vnpu", "demo"]).exec().into());
    }
    let node = args.select.node()?;
    let mut out = io::stdout().lock();
    writeln!(out, "{}: {} back end", node.path.display(), node.backend)?;
    let queue = Device::open(node.path)?.vm()?.queue()?;
    add_vectors(&queue, &mut out)?;
    read_digits(&queue, &mut out)?;
    Ok(ExitCode::SUCCESS)
}
