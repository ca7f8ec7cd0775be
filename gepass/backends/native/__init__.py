"""The `native` backend: machine code for a kernel, generated through llvmlite.

`trace` turns the kernel's nodes into primitives, and `fusion` groups those into loop bodies.
`schedule` makes loop nests and a table of sizes. `codegen` writes LLVM IR, which `runtime` calls.
"""

OPTIONS: dict[str, type] = {}
