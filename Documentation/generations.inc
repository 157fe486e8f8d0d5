.. SPDX-License-Identifier: GPL-2.0
.. scripts/build.py generations writes this file.

Measured on: AMD EPYC, 2 cores.

.. csv-table::
   :header-rows: 1
   :delim: |

   Mix|Settings|WDDM|Client|Jobs a second|Engine time|p50|p99
   ``share``|``preempt=packet local_mb=64``|1.0|short jobs|21.6|11.3 %|80.3 ms|186.7 ms
   |||long jobs 1|5.8|44.3 %|312.9 ms|529.1 ms
   |||long jobs 2|5.4|42.8 %|364.2 ms|512.1 ms
   ``urgent``|``preempt=packet``|1.0|camera|2.1|0.1 %|580.8 ms|777.4 ms
   |||training|1.6|98.8 %|1144.4 ms|1351.3 ms
   ``urgent``|``preempt=command``|2.0|camera|27.7|0.3 %|35.0 ms|56.1 ms
   |||training|1.7|95.5 %|1093.4 ms|1275.9 ms
   ``urgent``|``preempt=tile``|2.1|camera|59.8|0.7 %|3.1 ms|13.2 ms
   |||training|1.0|89.1 %|1867.1 ms|2336.7 ms
   ``faults``|``fault=stall``|2.0|streaming|1.6|49.5 %|596.6 ms|909.7 ms
   |||bystander|11.0|49.1 %|162.6 ms|285.6 ms
   ``faults``|``fault=switch``|2.1|streaming|1.6|0.1 %|541.7 ms|1000.5 ms
   |||bystander|27.5|91.1 %|70.5 ms|99.7 ms
