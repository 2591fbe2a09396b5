"""How a kernel reports bad data, such as an index out of range.

It cannot stop the run. It notes the fault in an array that the host reads later, and goes on inside its arrays.
"""

from __future__ import annotations

from newir.kernels.faults import Fault

#: The int64 words of that array: the kind, or 0 if all is well, and then the numbers that its message shows.
FAULT_WORDS = 4


REPORT = f"""
enum Fault {{ {", ".join(f"{fault.name}_FAULT = {fault.value}" for fault in Fault)} }};

// Only the first thread to come writes, so that a message never mixes the numbers of two.
__device__ inline void report(long long* fault, Fault kind, long long a = 0, long long b = 0, long long c = 0) {{
  if (atomicCAS((unsigned long long*)fault, 0ull, (unsigned long long)kind)) return;
  fault[1] = a;
  fault[2] = b;
  fault[3] = c;
}}
"""
