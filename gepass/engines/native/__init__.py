"""The `native` backend: machine code for a kernel, generated through llvmlite.

For each set of feed shapes, `tracing` turns the kernel's nodes into `values`, and `scheduling`
turns those into loop `nests` and a table of sizes and strides. `codegen` writes the nests as
LLVM IR, `binaries` compiles and caches it, and `launches` calls it.
"""

OPTIONS: dict[str, type] = {}
