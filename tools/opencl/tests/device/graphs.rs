// SPDX-License-Identifier: MIT

//! Seeded random graphs of commands over several queues, beside a reference that runs them in turn.
//!
//! Each command waits for just the commands that it conflicts with, and not for those that its
//! queue's order already covers. So a missing dependency or flush changes the result.

use std::thread;

use fastrand::Rng;

use crate::support::*;

const MIX: &str = "kernel void k(global uint *to, global const uint *from) {
    size_t i = get_global_id(0);
    to[i] = to[i] * 3 + from[get_global_size(0) - 1 - i];
}";
const WORDS: usize = 64;
const BYTES: usize = WORDS * 4;
const BUFFERS: usize = 5;
const COMMANDS: usize = 60;

type Words = [u32; WORDS];

/// A command's event, its queue, and its place in the sequence.
#[derive(Clone, Copy)]
struct Step(Handle, usize, usize);

/// A buffer or a piece of the host's memory.
struct Resource {
    expected: Words,
    writer: Option<Step>,
    readers: Vec<Step>,
}

fn run_graph(bench: &Bench, kernel: Handle, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let out_of_order = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    let kinds = [0, CL_QUEUE_PROFILING_ENABLE, out_of_order, out_of_order];
    let queues = kinds.map(|kind| bench.new_queue(0, kind));
    // For each queue, the steps before this one are ahead of all its later commands.
    let mut barred = [0; 4];
    let mut host: Vec<Words> = (0..2 * BUFFERS)
        .map(|_| [(); WORDS].map(|()| random.u32(..)))
        .collect();
    let resource = |&expected| Resource {
        expected,
        writer: None,
        readers: Vec::new(),
    };
    let mut resources: Vec<_> = host.iter().map(resource).collect();
    let buffers: Vec<_> = host[..BUFFERS]
        .iter()
        .map(|words| bench.buffer(words))
        .collect();
    let mut gates = Vec::new();

    for number in 0..COMMANDS {
        let index = random.usize(..queues.len());
        let (queue, action) = (queues[index], random.u8(..6));
        let (a, memory) = (random.usize(..BUFFERS), BUFFERS + random.usize(..BUFFERS));
        let b = (a + random.usize(1..BUFFERS)) % BUFFERS;
        let (to, from) = match action {
            3 => (a, memory),
            4 => (memory, a),
            _ => (a, b),
        };
        if kinds[index] != out_of_order {
            barred[index] = number;
        } else if random.u8(..8) == 0 {
            bench.event(enqueue!(clEnqueueBarrierWithWaitList(queue), &[]));
            barred[index] = number;
        }
        let conflicts = resources[to]
            .readers
            .iter()
            .chain(&resources[to].writer)
            .chain(&resources[from].writer);
        let uncovered = conflicts.filter(|step| step.1 != index || step.2 >= barred[index]);
        let mut waits: Vec<_> = uncovered.map(|step| step.0).collect();
        if !waits.is_empty() && random.u8(..6) == 0 {
            waits = vec![bench.event(enqueue!(clEnqueueMarkerWithWaitList(queues[3]), &waits))];
        }
        if random.u8(..10) == 0 {
            gates.push(bench.user_event());
            waits.extend(gates.last());
        }

        let (source, pattern) = (resources[from].expected, random.u32(..));
        let expected = &mut resources[to].expected;
        let event = if action < 2 {
            expected
                .iter_mut()
                .zip(source.iter().rev())
                .for_each(|(to, from)| *to = to.wrapping_mul(3).wrapping_add(*from));
            bench.launch(queue, kernel, &[buffers[a], buffers[b]], WORDS, &waits)
        } else if action == 5 {
            expected[3..10].fill(pattern);
            bench.event(enqueue!(
                clEnqueueFillBuffer(queue, buffers[a], input(&[pattern]), 4, 12, 28),
                &waits
            ))
        } else {
            *expected = source;
            let memory = output(&mut host[memory]);
            bench.event(match action {
                2 => enqueue!(
                    clEnqueueCopyBuffer(queue, buffers[b], buffers[a], 0, 0, BYTES),
                    &waits
                ),
                3 => enqueue!(
                    clEnqueueWriteBuffer(queue, buffers[a], CL_FALSE, 0, BYTES, memory),
                    &waits
                ),
                _ => enqueue!(
                    clEnqueueReadBuffer(queue, buffers[a], CL_FALSE, 0, BYTES, memory),
                    &waits
                ),
            })
        };
        let step = Step(event, index, number);
        resources[from].readers.push(step);
        (resources[to].writer, resources[to].readers) = (Some(step), Vec::new());

        if !gates.is_empty() && random.u8(..5) == 0 {
            ok!(clSetUserEventStatus(
                gates.swap_remove(random.usize(..gates.len())),
                CL_COMPLETE
            ));
        } else if gates.is_empty() && action == 4 && random.bool() {
            assert_eq!(outcome(event), CL_COMPLETE);
            assert_eq!(
                host[to], resources[to].expected,
                "seed {seed}, command {number}"
            );
        }
    }
    gates
        .into_iter()
        .for_each(|gate| ok!(clSetUserEventStatus(gate, CL_COMPLETE)));
    queues.into_iter().for_each(|queue| ok!(clFinish(queue)));
    for (index, resource) in resources.iter().enumerate() {
        let found = buffers
            .get(index)
            .map_or(host[index].into(), |&buffer| bench.read::<u32>(buffer));
        assert_eq!(found, resource.expected, "seed {seed}, resource {index}");
    }
}

#[test]
#[ignore = "needs a device"]
fn random_graphs_from_three_threads_match_the_reference() {
    let first = std::env::var("VNPU_SEED").map_or(0, |seed| seed.parse().unwrap());
    let bench = &Bench::new();
    thread::scope(|scope| {
        for thread in 0..3 {
            scope.spawn(move || {
                let kernel = bench.kernel(MIX);
                (0..2).for_each(|round| run_graph(bench, kernel, first * 6 + thread * 2 + round));
            });
        }
    });
}
