// SPDX-License-Identifier: MIT

//! Divides a graph between the device and the CPU.

use crate::{ops, Graph};

/// Who runs each node. Nodes are named by their index in [`Graph::nodes`].
#[derive(Debug, Default)]
pub struct Partition {
    /// Sets of nodes that the device runs at one go.
    pub groups: Vec<Vec<usize>>,
    /// Nodes that it cannot run, each with the reason.
    pub refused: Vec<(usize, String)>,
}

/// Puts the nodes that the device can run in as few groups as their dependencies allow.
///
/// A node's stage is the most times that any path to it leaves the device. Nodes of one stage form
/// a group: a path that leaves the group reaches a later stage, and so cannot come back.
pub fn partition(graph: &Graph) -> Partition {
    let mut partition = Partition::default();
    // For each value, its producer's stage and whether that is on the device.
    let mut sources = vec![(0, false); graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        let mut on_device = !node.taken;
        if let (true, Err(reason)) = (on_device, ops::accept(graph, node)) {
            partition.refused.push((index, reason.to_string()));
            on_device = false;
        }
        let inputs = node.inputs.iter().flatten().chain(&node.captures);
        let after = |&input: &usize| sources[input].0 + usize::from(sources[input].1 && !on_device);
        let stage = inputs.map(after).max().unwrap_or(0);
        for &output in node.outputs.iter().flatten() {
            sources[output] = (stage, on_device);
        }
        if on_device {
            let groups = &mut partition.groups;
            groups.resize(groups.len().max(stage + 1), Vec::new());
            groups[stage].push(index);
        }
    }
    partition
}
