// SPDX-License-Identifier: MIT
// Stream capture, and graphs that are built by hand.

#include "support.cuh"

static cudaStream_t capturing()
{
	cudaStream_t stream = new_stream();

	OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	return stream;
}

static cudaGraph_t end(cudaStream_t stream)
{
	cudaGraph_t graph;

	OK(cudaStreamEndCapture(stream, &graph));
	return graph;
}

static cudaGraphExec_t instantiate(cudaGraph_t graph)
{
	cudaGraphExec_t executable;

	OK(cudaGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
	return executable;
}

static void follow(cudaStream_t later, cudaStream_t earlier)
{
	cudaEvent_t event = new_event();

	OK(cudaEventRecord(event, earlier));
	OK(cudaStreamWaitEvent(later, event));
}

TEST(a_capture_forks_joins_and_replays)
{
	int *number = zeroed(), *other = zeroed(), input, output = 0, calls = 0;
	cudaStream_t side = new_stream(), stream = capturing();
	size_t nodes, edges;

	OK(cudaMemcpyAsync(number, &input, sizeof(int), cudaMemcpyHostToDevice, stream));
	follow(side, stream);
	append<<<1, 1, 0, side>>>(number, 1);
	OK(cudaMemsetAsync(other, 1, 1, stream));
	follow(stream, side);
	append<<<1, 1, 0, stream>>>(number, 2);
	OK(cudaMemcpyAsync(&output, number, sizeof(int), cudaMemcpyDeviceToHost, stream));
	OK(cudaLaunchHostFunc(stream, [](void *calls) { ++*(int *)calls; }, &calls));
	cudaGraph_t graph = end(stream);
	EQUAL(fetch(other), 0);
	OK(cudaGraphGetNodes(graph, nullptr, &nodes));
	OK(cudaGraphGetEdges(graph, nullptr, nullptr, &edges));
	EQUAL(nodes, 6);
	EQUAL(edges, 6);

	cudaGraphExec_t executable = instantiate(graph);
	OK(cudaGraphDestroy(graph));
	for (input = 3; input < 5; input++) {
		OK(cudaGraphLaunch(executable, side));
		OK(cudaStreamSynchronize(side));
		EQUAL(output, input * 100 + 12);
	}
	EQUAL(calls, 2);
	EQUAL(fetch(other), 1);
}

TEST(what_a_capture_forbids_spoils_it)
{
	int *number = zeroed();
	cudaStreamCaptureStatus status;
	cudaGraph_t graph;
	const struct {
		cudaError_t (*offend)(cudaStream_t, int *);
		cudaError_t error;
	} offences[] = {
		{ [](cudaStream_t it, int *) { return cudaStreamSynchronize(it); },
		  cudaErrorStreamCaptureUnsupported },
		{ [](cudaStream_t, int *more) { return cudaMalloc(&more, 4); },
		  cudaErrorStreamCaptureUnsupported },
		{ [](cudaStream_t, int *it) { return cudaMemset(it, 0, 4); },
		  cudaErrorStreamCaptureImplicit },
	};

	for (auto [offend, error] : offences) {
		cudaStream_t stream = capturing();

		EQUAL(offend(stream, number), error);
		OK(cudaStreamIsCapturing(stream, &status));
		EQUAL(status, cudaStreamCaptureStatusInvalidated);
		EQUAL(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
		CHECK(!graph);
		OK(cudaStreamSynchronize(stream));
	}

	cudaStream_t side = new_stream(), stream = capturing();
	follow(side, stream);
	append<<<1, 1, 0, side>>>(number, 1);
	EQUAL(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureUnjoined);
	EQUAL(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
	EQUAL(fetch(number), 0);
}

TEST(nodes_run_in_the_order_of_their_edges)
{
	int *number = zeroed(), digit;
	void *arguments[] = { &number, &digit };
	const cudaKernelNodeParams launch = { (void *)append<int>, 1, 1, 0, arguments, nullptr };
	cudaGraphExec_t executable;
	cudaGraphNode_t nodes[3];
	cudaGraph_t graph;

	OK(cudaGraphCreate(&graph, 0));
	for (digit = 1; digit <= 3; digit++)
		OK(cudaGraphAddKernelNode(&nodes[digit - 1], graph, nullptr, 0, &launch));
	OK(cudaGraphAddDependencies(graph, nodes + 1, nodes, 2));
	executable = instantiate(graph);
	OK(cudaGraphLaunch(executable, 0));
	digit = 9;
	OK(cudaGraphExecKernelNodeSetParams(executable, nodes[1], &launch));
	OK(cudaGraphLaunch(executable, 0));
	EQUAL(fetch(number), 321391);

	OK(cudaGraphAddDependencies(graph, nodes, nodes + 2, 1));
	EQUAL(cudaGraphInstantiate(&executable, graph), cudaErrorInvalidValue);
}

TEST(a_reset_closes_the_device_though_graphs_are_left)
{
	int *number = zeroed();
	cudaStream_t stream = capturing();

	append<<<1, 1, 0, stream>>>(number, 1);
	OK(cudaGraphLaunch(instantiate(end(stream)), stream));
	shell("ls -l /proc/$PPID/fd | grep -q /dev/accel");
	OK(cudaDeviceReset());
	shell("! ls -l /proc/$PPID/fd | grep /dev/accel");
}

TEST(an_update_needs_a_graph_of_the_same_shape)
{
	cudaGraphExecUpdateResultInfo result;
	int *number = zeroed();
	const auto record = [=](int digit, int times) {
		cudaStream_t stream = capturing();

		while (times--)
			append<<<1, 1, 0, stream>>>(number, digit);
		return end(stream);
	};
	cudaGraphExec_t executable = instantiate(record(1, 2));

	OK(cudaGraphExecUpdate(executable, record(2, 2), &result));
	EQUAL(cudaGraphExecUpdate(executable, record(3, 1), &result), cudaErrorGraphExecUpdateFailure);
	EQUAL(result.result, cudaGraphExecUpdateErrorTopologyChanged);
	OK(cudaGraphLaunch(executable, 0));
	EQUAL(fetch(number), 22);
}
