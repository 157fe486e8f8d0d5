.. SPDX-License-Identifier: GPL-2.0
.. vnpu-bench --publish writes this file.

Measured on: AMD EPYC, 2 cores, with AVX-512.

.. csv-table::
   :header-rows: 1
   :delim: |

   Figure||Beside||Ratio|Target
   Jain's index, 8 clients, jobs of 0.1 to 100 ms|1.000||||>= 0.99 met
   Two time-sliced clients, 1024³ matmuls|131 GFLOP/s|one alone|134 GFLOP/s|0.980|>= 0.95 met
   Upload 64 MiB from pageable memory, staged|0.999 GB/s|the guest's memcpy|0.993 GB/s|1.01|
   Upload 64 MiB from pinned memory, by DMA|9.11 GB/s|the guest's memcpy|0.993 GB/s|9.18|
   Upload 64 MiB from a file, into the mapping|0.254 GB/s|the guest's memcpy|0.993 GB/s|0.255|
   Download 64 MiB to pageable memory, staged|1.02 GB/s|the guest's memcpy|0.993 GB/s|1.03|
   Download 64 MiB to pinned memory, by DMA|9.27 GB/s|the guest's memcpy|0.993 GB/s|9.33|
   Download 64 MiB from the mapping|1.29 GB/s|the guest's memcpy|0.993 GB/s|1.29|
   Time hidden by uploading during compute|105 ms|the shorter side|146 ms|0.721|>= 0.80 MISSED
   Launches on a user queue|245 k/s|one submit ioctl each|5.22 k/s|46.9|>= 3.00 met
   Hang detected to next job running, by an engine reset|2552 µs|an empty job|1500 µs|1.70|
   Hang detected to next job running, by a device reset|6231 µs|an empty job|1517 µs|4.11|
   Empty job that wakes the chip from D3hot|30798 µs|an awake chip|1091 µs|28.2|
   Matmuls beside a faulting client, fault=switch|105 GFLOP/s|alone|118 GFLOP/s|0.895|
   Urgent 128³ matmul under a 4096³ one, preempt=tile|1815 µs|an idle engine|1327 µs|1.37|<= 2.00 met
   Urgent 128³ matmul under a 4096³ one, preempt=command|136027 µs|an idle engine|1653 µs|82.3|
   Urgent 128³ matmul under a 4096³ one, preempt=packet|1418851 µs|an idle engine|1390 µs|1021|
   Matmuls beside a faulting client, fault=stall|44.3 GFLOP/s|alone|96.8 GFLOP/s|0.458|
   Empty job, submit to fence wait returned|25033 instr.|io_uring NOP, worker|11263 instr.|2.22|<= 2.25 met
   Empty job through libvnpu|25545 instr.|io_uring NOP, worker|11263 instr.|2.27|
   Each of 64 empty jobs to a submit|5088 instr.|vgem attach, signal|4600 instr.|1.11|<= 1.10 MISSED
   Each empty job with 1,000 contexts ready|6294 instr.|one context|5146 instr.|1.22|<= 1.30 met
   Empty job with 10,000 private buffers bound|24547 instr.|10 buffers|25238 instr.|0.973|<= 1.10 met
   The chip's f32 matmul, 1024³|119 GFLOP/s|OpenBLAS (SkylakeX)|96.4 GFLOP/s|1.24|>= 0.95 met
   The copy engine, 64 MiB|9.26 GB/s|the host's memcpy|7.52 GB/s|1.23|>= 0.80 met
   OpenCL, saxpy of 2^24 floats|29.7 ms|PoCL, one thread|10.8 ms|2.75|<= 3.00 met
   OpenCL, tree reduction of 2^24 floats|284 ms|PoCL, one thread|445 ms|0.637|<= 3.00 met
   OpenCL, tiled matmul of 512|106 ms|PoCL, one thread|357 ms|0.296|<= 3.00 met
   OpenCL, five-point stencil of 4096 by 4096|68.4 ms|PoCL, one thread|16.6 ms|4.13|<= 3.00 MISSED
   OpenCL, histograms of 2^24 floats|157 ms|PoCL, one thread|144 ms|1.09|<= 3.00 met
   OpenCL, scans of 2^22 floats|84.5 ms|PoCL, one thread|89.2 ms|0.947|<= 3.00 met
   OpenCL, tiled transpose of 4096 by 4096|76.6 ms|PoCL, one thread|119 ms|0.647|<= 3.00 met
   OpenCL, geometric mean of saxpy, reduction and matmul|96.3 ms|PoCL, one thread|120 ms|0.804|<= 1.50 met
   Checked, saxpy of 2^14 floats|165 /s|Oclgrind, one thread|3.04 /s|54.2|>= 5.00 met
   Checked, tree reduction of 2^14 floats|75.3 /s|Oclgrind, one thread|0.429 /s|175|>= 5.00 met
   Checked, tiled matmul of 64|19.0 /s|Oclgrind, one thread|0.285 /s|66.6|>= 5.00 met
   Checked, five-point stencil of 128 by 128|87.0 /s|Oclgrind, one thread|1.48 /s|58.6|>= 5.00 met
   Checked, histograms of 2^14 floats|154 /s|Oclgrind, one thread|3.48 /s|44.3|>= 5.00 met
   Checked, scans of 2^12 floats|112 /s|Oclgrind, one thread|0.932 /s|120|>= 5.00 met
   Checked, tiled transpose of 128 by 128|114 /s|Oclgrind, one thread|1.28 /s|89.1|>= 5.00 met
   Checker's memory for 3 MiB of buffers|17.5 MiB|the buffers|3.00 MiB|5.83|
   Checker's memory for 12 MiB of buffers|66.2 MiB|the buffers|12.0 MiB|5.52|
   Checker's bytes for a byte of the larger buffers|5.52|of the smaller|5.83|0.947|<= 1.25 met
   MiniLM, 128 tokens, in the guest|43.9 ms|one host thread|36.9 ms|1.19|<= 1.10 MISSED
   MiniLM, 128 tokens, on two engines|32.4 ms|one host thread|36.9 ms|0.879|<= 0.70 MISSED
   MiniLM quantized, 128 tokens, in the guest|23.8 ms|one host thread|14.2 ms|1.68|<= 1.15 MISSED
   MiniLM in fp16, 128 tokens, in the guest|41.2 ms|one host thread|36.4 ms|1.13|<= 1.25 met
   ResNet-50, one image, in the guest|102 ms|one host thread|80.9 ms|1.27|<= 1.15 MISSED
   ResNet-50, one image, on two engines|67.0 ms|one host thread|80.9 ms|0.828|<= 0.70 MISSED
   MobileNetV2, one image, in the guest|17.1 ms|one host thread|9.00 ms|1.90|<= 1.25 MISSED
   MiniLM by a plain script, in the guest|42.6 ms|one host thread|35.9 ms|1.19|<= 1.10 MISSED
   UML: a guest that runs true|440 ms|QEMU, no KVM|9689 ms|0.0454|<= 0.10 met
   UML: one pytest test, with the start|2836 ms|QEMU, no KVM|39214 ms|0.0723|<= 0.10 met
   UML: a Python loop|156 ms|the host|151 ms|1.03|<= 1.20 met
   UML: MiniLM on the CPU provider|38.6 ms|the host|37.9 ms|1.02|<= 1.20 met
   UML: load MiniLM twice, check 60 runs|7733 ms|the host|5550 ms|1.39|<= 2.50 met
   UML: MiniLM on the soft chip|43.0 ms|one host thread|37.5 ms|1.14|<= 1.25 met
   UML: MiniLM with precision=f16|76.9 ms|f32|47.8 ms|1.61|<= 2.00 met
   UML: SmolLM2 in f32, to load|9.81 s|one host thread|1.17 s|8.41|
   UML: SmolLM2 in f32, after 64 tokens|28.2 tokens/s|one host thread|32.4 tokens/s|0.871|>= 0.80 met
   UML: SmolLM2 in f32, after 768 tokens|17.5 tokens/s|one host thread|22.5 tokens/s|0.778|>= 0.80 MISSED
   UML: SmolLM2 in 4 bits, f32 sums, to load|1.47 s|one host thread|0.290 s|5.07|
   UML: SmolLM2 in 4 bits, f32 sums, after 64 tokens|46.6 tokens/s|one host thread|40.7 tokens/s|1.14|>= 0.80 met
   UML: SmolLM2 in 4 bits, f32 sums, after 768 tokens|28.4 tokens/s|one host thread|28.0 tokens/s|1.02|>= 0.80 met
   UML: SmolLM2 in 4 bits, as exported, to load|1.44 s|one host thread|0.334 s|4.30|
   UML: SmolLM2 in 4 bits, as exported, after 64 tokens|59.8 tokens/s|one host thread|65.6 tokens/s|0.912|>= 0.80 met
   UML: SmolLM2 in 4 bits, as exported, after 768 tokens|33.1 tokens/s|one host thread|38.5 tokens/s|0.859|>= 0.80 met
