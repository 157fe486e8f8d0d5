.. SPDX-License-Identifier: GPL-2.0
.. vnpu-bench --publish writes this file.

Measured on: AMD EPYC, 2 cores, with AVX-512.

.. csv-table::
   :header-rows: 1
   :delim: |

   Figure||Beside||Ratio|Target
   Jain's index, 8 clients, jobs of 0.1 to 100 ms|1.000||||>= 0.99 met
   Two time-sliced clients, 1024³ matmuls|124 GFLOP/s|one alone|120 GFLOP/s|1.04|>= 0.95 met
   Upload 64 MiB from pageable memory, staged|1.11 GB/s|the guest's memcpy|1.08 GB/s|1.02|
   Upload 64 MiB from pinned memory, by DMA|8.07 GB/s|the guest's memcpy|1.08 GB/s|7.46|
   Upload 64 MiB from a file, into the mapping|0.297 GB/s|the guest's memcpy|1.08 GB/s|0.275|
   Download 64 MiB to pageable memory, staged|1.02 GB/s|the guest's memcpy|1.08 GB/s|0.945|
   Download 64 MiB to pinned memory, by DMA|8.54 GB/s|the guest's memcpy|1.08 GB/s|7.90|
   Download 64 MiB from the mapping|1.40 GB/s|the guest's memcpy|1.08 GB/s|1.29|
   Time hidden by uploading during compute|28.5 ms|the shorter side|36.7 ms|0.775|>= 0.80 MISSED
   Hang detected to next job running, by an engine reset|1406 µs|an empty job|1384 µs|1.02|
   Hang detected to next job running, by a device reset|2442 µs|an empty job|4550 µs|0.537|
   Empty job that wakes the chip from D3hot|18316 µs|an awake chip|498 µs|36.8|
   Matmuls beside a faulting client, fault=switch|150 GFLOP/s|alone|173 GFLOP/s|0.870|
   Urgent 128³ matmul under a 4096³ one, preempt=tile|1016 µs|an idle engine|471 µs|2.16|<= 2.00 MISSED
   Empty job, submit to fence wait returned|28506 instr.|io_uring NOP, worker|11266 instr.|2.53|<= 2.00 MISSED
   The same through libvnpu|28470 instr.|io_uring NOP, worker|11266 instr.|2.53|
   Each of 64 empty jobs to a submit|7388 instr.|vgem attach, signal|4572 instr.|1.62|<= 1.00 MISSED
   The same with 1,000 contexts ready|29127 instr.|one context|7712 instr.|3.78|<= 1.30 MISSED
   Empty job with 10,000 private buffers bound|29681 instr.|10 buffers|28694 instr.|1.03|<= 1.10 met
