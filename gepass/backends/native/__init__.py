"""The `native` backend: machine code for a kernel, generated through llvmlite.

`trace` turns the kernel's nodes into primitives, `fusion` groups those into the bodies of loops, and
`schedule` makes loop nests and a table of sizes. `codegen` writes LLVM IR, which `runtime` calls.
"""

OPTIONS: dict[str, type] = {}
