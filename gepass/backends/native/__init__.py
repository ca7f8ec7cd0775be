"""The `native` backend: machine code for a kernel, generated through llvmlite.

`trace` turns the kernel's nodes into primitives, and `schedule` turns those into loop nests and a
table of sizes and strides. `codegen` writes the nests as LLVM IR, which `runtime` calls.
"""

OPTIONS: dict[str, type] = {}
