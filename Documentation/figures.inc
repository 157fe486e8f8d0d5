.. SPDX-License-Identifier: GPL-2.0
.. vnpu-bench --publish writes this file.

Measured on: AMD EPYC, 2 cores, with AVX-512.

.. csv-table::
   :header-rows: 1
   :delim: |

   Figure||Beside||Ratio|Target
   Jain's index, 8 clients, jobs of 0.1 to 100 ms|1.000||||>= 0.99 met
   Two time-sliced clients, 1024³ matmuls|141 GFLOP/s|one alone|146 GFLOP/s|0.964|>= 0.95 met
   Upload 64 MiB from pageable memory, staged|1.24 GB/s|the guest's memcpy|1.27 GB/s|0.974|
   Upload 64 MiB from pinned memory, by DMA|11.2 GB/s|the guest's memcpy|1.27 GB/s|8.76|
   Upload 64 MiB from a file, into the mapping|0.300 GB/s|the guest's memcpy|1.27 GB/s|0.235|
   Download 64 MiB to pageable memory, staged|1.35 GB/s|the guest's memcpy|1.27 GB/s|1.06|
   Download 64 MiB to pinned memory, by DMA|9.96 GB/s|the guest's memcpy|1.27 GB/s|7.82|
   Download 64 MiB from the mapping|1.40 GB/s|the guest's memcpy|1.27 GB/s|1.10|
   Time hidden by uploading during compute|57.8 ms|the shorter side|68.1 ms|0.848|>= 0.80 met
   launches on a user queue|468 k/s|one submit ioctl each|10.1 k/s|46.5|>= 3.00 met
   Hang detected to next job running, by an engine reset|1752 µs|an empty job|1021 µs|1.72|
   Hang detected to next job running, by a device reset|3465 µs|an empty job|984 µs|3.52|
   Empty job that wakes the chip from D3hot|21651 µs|an awake chip|620 µs|34.9|
   Matmuls beside a faulting client, fault=switch|116 GFLOP/s|alone|136 GFLOP/s|0.856|
   Urgent 128³ matmul under a 4096³ one, preempt=tile|880 µs|an idle engine|970 µs|0.907|<= 2.00 met
   Urgent 128³ matmul under a 4096³ one, preempt=command|104742 µs|an idle engine|979 µs|107|
   Urgent 128³ matmul under a 4096³ one, preempt=packet|929576 µs|an idle engine|1086 µs|856|
   Matmuls beside a faulting client, fault=stall|55.7 GFLOP/s|alone|149 GFLOP/s|0.375|
   Empty job, submit to fence wait returned|29013 instr.|io_uring NOP, worker|11264 instr.|2.58|<= 2.00 MISSED
   Empty job through libvnpu|28833 instr.|io_uring NOP, worker|11264 instr.|2.56|
   Each of 64 empty jobs to a submit|5464 instr.|vgem attach, signal|4570 instr.|1.20|<= 1.00 MISSED
   Each empty job with 1,000 contexts ready|6945 instr.|one context|5491 instr.|1.26|<= 1.30 met
   Empty job with 10,000 private buffers bound|29147 instr.|10 buffers|29020 instr.|1.00|<= 1.10 met
   The chip's f32 matmul, 1024³|151 GFLOP/s|OpenBLAS (SkylakeX)|166 GFLOP/s|0.910|>= 0.90 met
   The copy engine, 64 MiB|15.0 GB/s|the host's memcpy|13.0 GB/s|1.15|>= 0.80 met
   MiniLM, 128 tokens, in the guest|31.7 ms|one host thread|28.4 ms|1.12|<= 1.43 met
   MiniLM quantized, 128 tokens, in the guest|20.5 ms|one host thread|11.4 ms|1.80|<= 1.69 MISSED
   ResNet-50, one image, in the guest|73.1 ms|one host thread|51.4 ms|1.42|<= 1.35 MISSED
   ResNet-50 on two engines|20.7 runs/s|one engine|13.7 runs/s|1.51|>= 1.50 met
