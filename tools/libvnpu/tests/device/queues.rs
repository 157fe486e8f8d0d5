// SPDX-License-Identifier: MIT

//! Lists, queues and events.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{mem, ptr, thread, time::Duration};

use anyhow::Result;
use libvnpu::command::{Binary, BinaryOp, Command, Delay, MatMul, Nop, Tensor, Type};
use libvnpu::command::{WriteValue, MAX_SIZE};
use libvnpu::{Buffer, Device, Event, Priority, QueueOptions, RecordOptions};

use crate::support::*;

fn increment(counter: &Buffer) -> Command {
    let count = Tensor::strided(counter.address(), Type::U64, [0; 6]);
    let one = Tensor::immediate(Type::U64, 1);
    Binary {
        shape: [1; 6],
        dst: count,
        a: count,
        b: one,
        op: BinaryOp::Add,
    }
    .into()
}

static SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_signal(_: i32) {
    SIGNALS.fetch_add(1, Ordering::Relaxed);
}

/// Runs `body` while signals that do not restart system calls rain on its thread.
fn under_signals<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: Zeros are a valid `sigaction`, and the handler touches only an atomic.
    let target = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = count_signal as *const () as usize;
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
        libc::pthread_self()
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                // SAFETY: The target outlives this scope.
                unsafe { libc::pthread_kill(target, libc::SIGUSR1) };
                thread::sleep(Duration::from_millis(1));
            }
        });
        let result = body();
        done.store(true, Ordering::Relaxed);
        result
    })
}

#[test]
#[ignore = "needs a device"]
fn a_list_is_replayed_from_many_threads() -> Result<()> {
    let vm = open()?;
    let (queue, counter) = (vm.queue()?, vm.buffer(8)?);
    let list = vm.record(&[increment(&counter)])?;
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| queue.submit(&list).unwrap().wait().unwrap()));
        }
    });
    assert_eq!(word(&counter), 200);
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn more_jobs_than_one_submit_takes_run_in_order() -> Result<()> {
    let vm = open()?;
    let (queue, counter) = (vm.queue()?, vm.buffer(8)?);
    let [first, nop] = [fill(&counter, 5), Nop {}.into()].map(|c| vm.record(&[c]).unwrap());
    let last = vm.record(&[increment(&counter)])?;
    let mut lists = vec![&first];
    lists.resize(vm.device().limits()?.jobs as usize + 1, &nop);
    lists.push(&last);
    Event::from_sync_file(queue.submit_all(&lists, &[])?.sync_file()?)?.wait()?;
    assert_eq!(
        (word(&counter), queue.status()?.ended),
        (6, lists.len() as u64)
    );
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_queue_keeps_its_lists_and_their_buffers_only_while_they_run() -> Result<()> {
    let vm = open()?;
    let (queue, gate, result) = (vm.queue()?, Gate::new(&vm)?, vm.buffer(8)?);
    let used = || vm.device().memory().unwrap().system.used;
    let before = used();
    let source = vm.buffer_from(&vec![9u64; 1 << 18])?;
    let options = RecordOptions {
        keep: &[&source],
        whole: false,
    };
    let done = queue.submit(&vm.record_with(&[gate.wait(), copy(&result, &source)], options)?)?;
    drop(source);
    // This would take the dropped list's memory if it were free.
    let _other = vm.record(&[fill(&result, 1); 2])?;
    gate.open()?;
    done.wait()?;
    assert_eq!(word(&result), 9);
    assert!(used() < before + (1 << 20));
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_queue_that_is_never_waited_on_lets_go_of_its_lists() -> Result<()> {
    let vm = open()?;
    let queue = vm.queue()?;
    let before = mappings();
    for (size, lists, most_held) in [(1 << 20, 20, 10), (8, 300, 100)] {
        for _ in 0..lists {
            let seqno = queue
                .submit(&vm.record(&[fill(&vm.buffer(size)?, 1)])?)
                .and_then(|_| queue.status())?;
            while queue.status()?.ended < seqno.submitted {
                thread::yield_now();
            }
        }
        assert!(mappings() < before + most_held);
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn an_event_holds_back_another_queue_and_another_client() -> Result<()> {
    let (vm, other) = (open()?, open()?);
    let (gate, data, result) = (Gate::new(&vm)?, vm.allocate(8, SHAREABLE)?, vm.buffer(8)?);
    let (imported, theirs) = (other.import(data.export()?)?, other.buffer(8)?);
    let lists = [
        vm.record(&[copy(&result, &data)])?,
        other.record(&[copy(&theirs, &imported)])?,
    ];
    let produced = copy_queue(&vm)?.submit(&vm.record(&[gate.wait(), fill(&data, 7)])?)?;
    let consumed = [
        vm.queue()?.submit_after(&lists[0], &[&produced])?,
        other.queue()?.submit_after(&lists[1], &[&produced])?,
        Event::from_sync_file(produced.sync_file()?)?,
    ];
    for event in &consumed {
        assert!(!event.is_done()? && !event.wait_for(Duration::from_millis(20))?);
    }
    gate.open()?;
    consumed.iter().try_for_each(Event::wait)?;
    assert_eq!((word(&result), word(&theirs)), (7, 7));
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_sync_file_does_not_wait_for_later_work() -> Result<()> {
    let vm = open()?;
    let (queue, gates) = (vm.queue()?, [Gate::new(&vm)?, Gate::new(&vm)?]);
    let first = queue.submit(&vm.record(&[gates[0].wait()])?)?;
    let second = queue.submit(&vm.record(&[gates[1].wait()])?)?;
    let exported = Event::from_sync_file(first.sync_file()?)?;
    gates[0].open()?;
    exported.wait()?;
    assert!(!second.is_done()?);
    assert!(Event::from_sync_file(first.sync_file()?)?.is_done()?);
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn waits_go_on_through_signals() -> Result<()> {
    let vm = open()?;
    let (queue, counter) = (vm.queue()?, vm.buffer(8)?);
    let commands = [
        Delay {
            nanoseconds: 5_000_000,
        }
        .into(),
        increment(&counter),
    ];
    under_signals(|| {
        for round in 1.. {
            let done = queue.submit(&vm.record(&commands)?)?;
            match round % 2 {
                0 => done.wait()?,
                _ => Event::from_sync_file(done.sync_file()?)?.wait()?,
            }
            anyhow::ensure!(word(&counter) == round);
            if SIGNALS.load(Ordering::Relaxed) > 100 && round >= 10 {
                break;
            }
        }
        Ok(())
    })?;
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn one_command_longer_than_the_timeout_is_not_timed_out() -> Result<()> {
    const TIMEOUT_MS: u32 = 1000;
    let _timeout = set_timeout(TIMEOUT_MS)?;
    let vm = open()?;
    let mut side = 128;
    loop {
        let (queue, size) = (vm.queue()?, (side * side * 4) as usize);
        let (ones, result) = (vm.buffer(size)?, vm.buffer(size)?);
        copy_queue(&vm)?.run(&[fill(&ones, u64::from(1f32.to_bits()) * 0x1_0000_0001)])?;
        let factor = ones.address();
        queue.run(&[libvnpu::matmul(
            result.address(),
            factor,
            factor,
            [side; 3],
        )?])?;
        let mut ends = [0f32; 2];
        result
            .read(0, &mut ends[..1])
            .and(result.read(size - 4, &mut ends[1..]))?;
        assert_eq!(ends, [side as f32; 2]);
        if queue.status()?.engine_ns > u64::from(TIMEOUT_MS) * 1_000_000 {
            break;
        }
        side += side / 3;
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_list_keeps_the_buffers_that_it_names() -> Result<()> {
    const SIZE: usize = 1 << 20;
    let vm = open()?;
    let (queue, result) = (vm.queue()?, vm.buffer(8)?);
    let used = || vm.device().memory().unwrap().system.used;
    for raw in [false, true] {
        let (before, first) = (used(), vm.buffer(SIZE)?);
        let commands = [fill(&first, 7), increment(&first), copy(&result, &first)];
        let encode = |command: &Command| command.encode(&mut [0; MAX_SIZE]).to_vec();
        let list = match raw {
            false => vm.record(&commands)?,
            true => vm.record_raw(&commands.each_ref().map(encode).concat())?,
        };
        drop(first);
        let second = vm.buffer(SIZE)?;
        queue.submit(&list)?.wait()?;
        assert_eq!((word(&second), word(&result)), (0, 8));
        drop((list, second));
        assert!(used() < before + SIZE as u64 / 2);
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_cancelled_job_that_runs_on_reaches_no_new_buffer() -> Result<()> {
    let _chip = chip_with(&["preempt=packet"])?;
    let vm = open()?;
    let (queue, started, first) = (vm.queue()?, vm.buffer(8)?, vm.buffer(8)?);
    let start = WriteValue {
        address: started.address(),
        value: 1,
    };
    let nanoseconds = 300_000_000;
    let list = vm.record(&[start.into(), Delay { nanoseconds }.into(), fill(&first, 7)])?;
    drop(queue.submit(&list)?);
    await_word(&started);
    drop((queue, list, first));
    let others = [vm.buffer(8)?, vm.buffer(8)?];
    vm.queue()?.run(&[])?;
    assert_eq!(others.each_ref().map(word), [0; 2]);
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn misuse_is_refused_before_it_reaches_the_chip() -> Result<()> {
    let vm = open()?;
    let (queue, counter) = (copy_queue(&vm)?, vm.buffer(8)?);
    assert_refused(
        queue.run(&[increment(&counter)]),
        "copy engine cannot run Binary",
    );
    assert_refused(
        queue.run(&[Nop {}.into(), MatMul::default().into()]),
        "command 1",
    );
    assert_refused(queue.submit(&vm.device().vm()?.record(&[])?), "another VM");
    assert_refused(vm.record_raw(&[0; 4]), "multiples of 8");
    queue.run(&[])?;
    queue.finish()?;
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn an_unprivileged_user_is_told_what_is_missing() -> Result<()> {
    let vm = open()?;
    let high = QueueOptions {
        priority: Priority::High,
        ..QueueOptions::default()
    };
    vm.queue_with(high)?.run(&[])?;
    assert_refused(as_nobody(|| vm.queue_with(high)), "CAP_SYS_NICE");
    assert_refused(
        as_nobody(Device::open_default),
        "permission denied; join the group",
    );
    Ok(())
}

#[test]
fn a_file_that_is_no_device_is_refused() {
    assert_refused(Device::open("/dev/null"), "not an accel device");
    assert_refused(Device::open("/dev/accel/none"), "no such file");
}
