// SPDX-License-Identifier: MIT

//! Building, changing and launching graphs.

use super::call::{array, given, offer, put, put_with, Out};
use super::copy::{linear, Driver3D, Runtime3D};
use super::launch::Request;
use super::stream::{host_call, HostFunction};
use crate::action::Action;
use crate::copy::{Fill, Transfer};
use crate::graph::{self, Graph, EXECUTABLES, GRAPHS, NODES};
use crate::handle::Handle;
use crate::{lock, Result};

/// `CUDA_MEMSET_NODE_PARAMS` and `cudaMemsetParams`.
#[repr(C)]
struct FillParameters {
    address: u64,
    pitch: usize,
    value: u32,
    element: u32,
    size: [usize; 2],
}

/// `CUDA_HOST_NODE_PARAMS` and `cudaHostNodeParams`.
#[repr(C)]
struct HostParameters {
    function: Option<HostFunction>,
    argument: usize,
}

/// `CUgraphExecUpdateResultInfo` and `cudaGraphExecUpdateResultInfo`.
#[repr(C)]
struct UpdateResult {
    code: u32,
    nodes: [Handle; 2],
}

/// `cudaGraphExecUpdateErrorTopologyChanged`.
const TOPOLOGY_CHANGED: u32 = 2;

fn copy_action(transfer: Transfer) -> Result<Action> {
    transfer.check().map(|_| Action::Copy(transfer))
}

/// Gives the program the number of `handles`, or as many of them as `count` says there is room for.
///
/// # Safety
///
/// `places` is null, or has room for `count` handles.
unsafe fn put_all(places: *mut Handle, count: &mut usize, handles: &[Handle]) {
    if places.is_null() {
        *count = handles.len();
        return;
    }
    for index in 0..*count {
        // SAFETY: The caller vouches for the room.
        unsafe {
            places
                .add(index)
                .write(handles.get(index).copied().unwrap_or(0))
        };
    }
    *count = handles.len().min(*count);
}

/// Defines the three calls for each kind of node: those that add one, change it, and change its
/// copy in an executable graph. `$action` makes its action from the last parameters.
macro_rules! nodes {
    ($($($add:ident)|+, $($set:ident)|+, $($set_copy:ident)|+ ($call:tt $(, $parameter:ident: $ty:ty)*) $action:expr;)*) => {
        entries! {$(
            fn $($add)|+($call, node: Out<Handle>, graph: Handle, after: *const Handle, count: usize $(, $parameter: $ty)*) {
                // SAFETY: By the contract.
                let after = unsafe { array(after, count) }?;
                put_with(node, || GRAPHS.get(graph)?.add($action, after))
            }

            fn $($set)|+($call, node: Handle $(, $parameter: $ty)*) {
                graph::replace(&mut lock(&NODES.get(node)?.action), $action)
            }

            fn $($set_copy)|+($call, executable: Handle, node: Handle $(, $parameter: $ty)*) {
                EXECUTABLES.get(executable)?.set(node, $action)
            }
        )*}
    };
}

nodes! {
    cuGraphAddKernelNode | cuGraphAddKernelNode_v2 | cudaGraphAddKernelNode,
    cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2 | cudaGraphKernelNodeSetParams,
    cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2 | cudaGraphExecKernelNodeSetParams
    (call, request: Option<&Request>)
        // SAFETY: By the contract.
        Action::Launch(unsafe { given(request)?.read(call) }?);

    cuGraphAddMemcpyNode, cuGraphMemcpyNodeSetParams, cuGraphExecMemcpyNodeSetParams
    (_, copy: Option<&Driver3D>) copy_action(given(copy)?.transfer()?)?;

    cudaGraphAddMemcpyNode, cudaGraphMemcpyNodeSetParams, cudaGraphExecMemcpyNodeSetParams
    (_, copy: Option<&Runtime3D>) copy_action(given(copy)?.transfer()?)?;

    cudaGraphAddMemcpyNode1D, cudaGraphMemcpyNodeSetParams1D, cudaGraphExecMemcpyNodeSetParams1D
    (_, to: u64, from: u64, size: usize, direction: u32) copy_action(linear(to, from, size, direction)?)?;

    cuGraphAddMemsetNode | cudaGraphAddMemsetNode,
    cuGraphMemsetNodeSetParams | cudaGraphMemsetNodeSetParams,
    cuGraphExecMemsetNodeSetParams | cudaGraphExecMemsetNodeSetParams
    (_, fill: Option<&FillParameters>) {
        let fill = given(fill)?;
        Action::Fill(Fill::new(fill.address, fill.pitch, fill.value, fill.element as usize, fill.size)?)
    };

    cuGraphAddHostNode | cudaGraphAddHostNode,
    cuGraphHostNodeSetParams | cudaGraphHostNodeSetParams,
    cuGraphExecHostNodeSetParams | cudaGraphExecHostNodeSetParams
    (_, host: Option<&HostParameters>) host_call(given(host)?.function, given(host)?.argument)?;
}

entries! {
    fn cuGraphCreate | cudaGraphCreate(_, graph: Out<Handle>, flags: u32) {
        super::call::check_flags(flags, 0)?;
        put_with(graph, || Ok(GRAPHS.add(Graph::default())))
    }

    fn cuGraphClone | cudaGraphClone(_, copy: Out<Handle>, graph: Handle) {
        put_with(copy, || Ok(GRAPHS.add(GRAPHS.get(graph)?.duplicate()?)))
    }

    fn cuGraphDestroy | cudaGraphDestroy(_, graph: Handle) {
        GRAPHS.remove(graph).map(drop)
    }

    fn cuGraphAddEmptyNode | cudaGraphAddEmptyNode(_, node: Out<Handle>, graph: Handle, after: *const Handle, count: usize) {
        // SAFETY: By the contract.
        let after = unsafe { array(after, count) }?;
        put_with(node, || GRAPHS.get(graph)?.add(Action::Nothing, after))
    }

    fn cuGraphAddChildGraphNode | cudaGraphAddChildGraphNode(_, node: Out<Handle>, graph: Handle, after: *const Handle, count: usize, child: Handle) {
        // SAFETY: By the contract.
        let (after, child) = (unsafe { array(after, count) }?, GRAPHS.get(child)?.instantiate()?);
        put_with(node, || GRAPHS.get(graph)?.add(child.action(), after))
    }

    fn cuGraphAddDependencies | cudaGraphAddDependencies(_, graph: Handle, from: *const Handle, to: *const Handle, count: usize) {
        // SAFETY: By the contract.
        let (graph, (from, to)) = (GRAPHS.get(graph)?, unsafe { (array(from, count)?, array(to, count)?) });
        from.iter().zip(to).try_for_each(|(&from, &to)| graph.connect(from, to))
    }

    fn cuGraphGetNodes | cudaGraphGetNodes(_, graph: Handle, nodes: *mut Handle, count: Option<&mut usize>) {
        // SAFETY: By the contract.
        unsafe { put_all(nodes, given(count)?, &GRAPHS.get(graph)?.nodes()) };
        Ok(())
    }

    fn cuGraphGetEdges | cudaGraphGetEdges(_, graph: Handle, from: *mut Handle, to: *mut Handle, count: Option<&mut usize>) {
        let (earlier, later): (Vec<_>, Vec<_>) = GRAPHS.get(graph)?.edges()?.into_iter().unzip();
        let count = given(count)?;
        // SAFETY: By the contract.
        unsafe {
            put_all(from, &mut count.clone(), &earlier);
            put_all(to, count, &later);
        }
        Ok(())
    }

    fn cuGraphNodeGetType | cudaGraphNodeGetType(_, node: Handle, kind: Out<u32>) {
        put(kind, lock(&NODES.get(node)?.action).node_type())
    }

    // The other parameters of these are hints, or places for a log of errors.
    fn cuGraphInstantiate | cuGraphInstantiate_v2 | cuGraphInstantiateWithFlags
        | cudaGraphInstantiate | cudaGraphInstantiateWithFlags(_, executable: Out<Handle>, graph: Handle) {
        put_with(executable, || Ok(EXECUTABLES.add(GRAPHS.get(graph)?.instantiate()?)))
    }

    fn cuGraphExecUpdate_v2 | cudaGraphExecUpdate(_, executable: Handle, graph: Handle, result: Out<UpdateResult>) {
        let updated = EXECUTABLES.get(executable)?.update(&*GRAPHS.get(graph)?);
        offer(result, UpdateResult { code: updated.map_or(TOPOLOGY_CHANGED, |()| 0), nodes: [0; 2] });
        updated
    }

    fn cuGraphExecDestroy | cudaGraphExecDestroy(_, executable: Handle) {
        EXECUTABLES.remove(executable).map(drop)
    }

    fn cuGraphUpload + _ptsz | cudaGraphUpload + _ptsz(call, executable: Handle, stream: Handle) {
        EXECUTABLES.get(executable).and(call.stream(stream)).map(drop)
    }

    fn cuGraphLaunch + _ptsz | cudaGraphLaunch + _ptsz(call, executable: Handle, stream: Handle) {
        // SAFETY: By the contract, for the copies that the program has put in the graph.
        unsafe { EXECUTABLES.get(executable)?.launch(&call.stream(stream)?) }
    }
}
