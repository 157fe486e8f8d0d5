.. SPDX-License-Identifier: GPL-2.0
.. vnpu-bench --publish writes this file.

Measured on: AMD EPYC, 2 cores, without AVX-512.

.. csv-table::
   :header-rows: 1
   :delim: |

   Figure||Beside||Ratio|Target
   Jain's index, 8 clients, jobs of 0.1 to 100 ms|1.000||||>= 0.99 met
   Two time-sliced clients, 1024³ matmuls|79.8 GFLOP/s|one alone|82.6 GFLOP/s|0.966|>= 0.95 met
   Upload 64 MiB from pageable memory, staged|1.41 GB/s|the guest's memcpy|0.859 GB/s|1.64|
   Upload 64 MiB from pinned memory, by DMA|8.68 GB/s|the guest's memcpy|0.859 GB/s|10.1|
   Upload 64 MiB from a file, into the mapping|0.298 GB/s|the guest's memcpy|0.859 GB/s|0.347|
   Download 64 MiB to pageable memory, staged|1.54 GB/s|the guest's memcpy|0.859 GB/s|1.79|
   Download 64 MiB to pinned memory, by DMA|8.66 GB/s|the guest's memcpy|0.859 GB/s|10.1|
   Download 64 MiB from the mapping|0.904 GB/s|the guest's memcpy|0.859 GB/s|1.05|
   Time hidden by uploading during compute|157 ms|the shorter side|180 ms|0.871|>= 0.80 met
   launches on a user queue|523 k/s|one submit ioctl each|11.7 k/s|44.7|>= 3.00 met
   Hang detected to next job running, by an engine reset|1447 µs|an empty job|587 µs|2.46|
   Hang detected to next job running, by a device reset|2609 µs|an empty job|630 µs|4.14|
   Empty job that wakes the chip from D3hot|17536 µs|an awake chip|367 µs|47.8|
   Matmuls beside a faulting client, fault=switch|74.9 GFLOP/s|alone|75.9 GFLOP/s|0.986|
   Urgent 128³ matmul under a 4096³ one, preempt=tile|652 µs|an idle engine|556 µs|1.17|<= 2.00 met
   Urgent 128³ matmul under a 4096³ one, preempt=command|219737 µs|an idle engine|527 µs|417|
   Urgent 128³ matmul under a 4096³ one, preempt=packet|1784381 µs|an idle engine|605 µs|2949|
   Matmuls beside a faulting client, fault=stall|35.2 GFLOP/s|alone|83.0 GFLOP/s|0.424|
   Empty job, submit to fence wait returned|24838 instr.|io_uring NOP, worker|11266 instr.|2.20|<= 2.25 met
   Empty job through libvnpu|25059 instr.|io_uring NOP, worker|11266 instr.|2.22|
   Each of 64 empty jobs to a submit|4883 instr.|vgem attach, signal|4609 instr.|1.06|<= 1.10 met
   Each empty job with 1,000 contexts ready|6101 instr.|one context|4948 instr.|1.23|<= 1.30 met
   Empty job with 10,000 private buffers bound|24872 instr.|10 buffers|24844 instr.|1.00|<= 1.10 met
   The chip's f32 matmul, 1024³|72.4 GFLOP/s|OpenBLAS (Haswell)|81.8 GFLOP/s|0.885|>= 0.90 MISSED
   The copy engine, 64 MiB|9.34 GB/s|the host's memcpy|8.39 GB/s|1.11|>= 0.80 met
   OpenCL, saxpy of 2^24 floats|115 ms|PoCL, one thread|9.50 ms|12.1|
   OpenCL, tree reduction of 2^24 floats|399 ms|PoCL, one thread|84.8 ms|4.70|
   OpenCL, tiled matmul of 512|192 ms|PoCL, one thread|134 ms|1.43|
   OpenCL, geometric mean of the three|207 ms|PoCL, one thread|47.7 ms|4.34|<= 3.00 MISSED
   MiniLM, 128 tokens, in the guest|44.2 ms|one host thread|36.0 ms|1.23|<= 1.39 met
   MiniLM quantized, 128 tokens, in the guest|28.9 ms|one host thread|20.9 ms|1.38|<= 1.49 met
   ResNet-50, one image, in the guest|119 ms|one host thread|92.0 ms|1.29|<= 1.30 met
   ResNet-50 on two engines|15.9 runs/s|one engine|8.41 runs/s|1.89|>= 1.50 met
