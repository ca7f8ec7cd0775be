"""Code for Apple silicon is linked here, and not run, where its sections could land far apart."""

import subprocess
import sys

import pytest

SCENARIO = """
import ctypes, mmap, resource, sys
import llvmlite.binding as llvm
from gepass.backends.native.codegen import exports, module_text
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats import FLOAT32
from gepass.backends.native.runtime import binaries

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
cpu = Cpu("arm64-apple-darwin23.0.0", "apple-m1", ())
TEXT = "define <2 x i64> @nest() nounwind { ret <2 x i64> <i64 1, i64 2> }"
assert "adrp" in cpu.machine().emit_assembly(binaries.optimised(TEXT, cpu))
code = binaries.object_code(TEXT, cpu)
jit = binaries._jit() if sys.argv[1] == "ours" else llvm.create_lljit_compiler()

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_size_t] * 2

def reserve(size):
    return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

# Leave only single free pages, 8 GiB apart, where the system looks first.
GAP = 8 << 30
base = reserve(32 * GAP)
if base == 2**64 - 1:
    sys.exit(77)
size = 1 << 30
while size >= mmap.PAGESIZE:
    if (address := reserve(size)) < base:
        libc.munmap(address, size)
        size //= 2
for hole in range(1, 32):
    libc.munmap(base + hole * GAP, mmap.PAGESIZE)

library = llvm.JITLibraryBuilder().add_object_img(code).export_symbol("_nest").link(jit, "kernel")
start = library["_nest"]
adrp, ldr = (ctypes.c_uint32 * 2).from_address(start)
pages = ((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3) - ((adrp >> 23 & 1) << 21)
got_entry = (start & ~0xFFF) + (pages << 12) + (ldr >> 10 & 0xFFF) * 8
table = ctypes.c_size_t.from_address(got_entry).value
assert list((ctypes.c_int64 * 2).from_address(table)) == [1, 2]
if abs(table - start) >= 4 << 30:
    sys.exit(3)

for unit in ("abi", "thread_pool", FLOAT32):
    code = binaries.object_code(module_text(unit, cpu), cpu)
    builder = llvm.JITLibraryBuilder().add_object_img(code)
    for name in exports(unit):
        builder.export_symbol(f"_{name}")
    for name in ("bzero", "memset", "memcpy", "memcmp"):
        builder.import_symbol(f"_{name}", ctypes.cast(libc[name], ctypes.c_void_p).value)
    builder.link(jit, str(unit))
"""


def status(linker):
    done = subprocess.run([sys.executable, "-c", SCENARIO, linker], timeout=120, check=False)
    if done.returncode == 77:
        pytest.skip("the address space is limited")
    return done.returncode


@pytest.mark.skipif(sys.platform != "linux", reason="it lays out Linux's address space")
def test_code_lies_within_reach_of_its_constants_in_a_fragmented_address_space():
    assert status("ours") == 0
    if status("RuntimeDyld") == 0:
        pytest.skip("the layout does not defeat RuntimeDyld here, so it shows nothing")
