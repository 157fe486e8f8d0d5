// SPDX-License-Identifier: MIT

//! Divides a graph between the device and the CPU.

use crate::error::ensure;
use crate::{ops, Graph, Node, Restrictions, Result};

/// Who runs each node. Nodes are named by their index in [`Graph::nodes`].
#[derive(Debug, Default)]
pub struct Partition {
    /// Sets of nodes that the device runs at one go.
    pub groups: Vec<Vec<usize>>,
    /// Nodes that it cannot run, each with the reason.
    pub refused: Vec<(usize, String)>,
}

fn accept(graph: &Graph, node: &Node, chip: Restrictions, refused: &str) -> Result<()> {
    let mut names = refused.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    ensure!(
        !names.any(|name| name.eq_ignore_ascii_case(&node.operator)),
        "VNPU_REFUSE names the operator"
    );
    ops::accept(graph, node)?;
    for &value in node.inputs.iter().chain(&node.outputs).flatten() {
        let value = &graph.values[value];
        let is_fixed = (value.shape.as_ref()).is_some_and(|it| it.iter().all(|&n| n >= 0));
        ensure!(
            is_fixed || !chip.static_shapes,
            "the chip has shapes=static, and the shape of {:?} is not fixed",
            value.name
        );
    }
    Ok(())
}

/// Puts the nodes that the device can run in as few groups as their dependencies allow. `refused`
/// is the user's list of operators that it may not, with any separators.
///
/// A node's stage is the most times that any path to it leaves the device. Nodes of one stage form
/// a group: a path that leaves the group reaches a later stage, and so cannot come back.
pub fn partition(graph: &Graph, chip: Restrictions, refused: &str) -> Partition {
    let mut partition = Partition::default();
    // For each value, its producer's stage and whether that is on the device.
    let mut sources = vec![(0, false); graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        let mut on_device = !node.taken;
        if let (true, Err(reason)) = (on_device, accept(graph, node, chip, refused)) {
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
