"""A compiled kernel, called from C with no Python in the process."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from gepass.backends import native
from gepass.backends.native.codegen import module_text
from gepass.backends.native.runtime.binaries import object_code
from gepass.backends.native.schedule.nests import Routine
from tests.support.native_kernels import NativeKernel, parse, stock

MODEL = """g (int64[N] ids) => (float[N, 80] y) {
    x = Gather(words, ids)  p = MatMul(x, w)  t = Tanh(p)  y = Softmax(t) }"""

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "gepass_kernel.h"
#include "kernel.h"

/* Backwards, and as alternating workers: a pool may choose any order. */
static void backwards(gepass_threads *self, int64_t count, gepass_body *body, void *context) {
  while (count-- > 0) body(context, count, count % 2, -1);
}

int main(int argc, char **argv) {
  const gepass_kernel *kernel = (const gepass_kernel *)descriptor;
  int64_t length = argc - 1, *ids = malloc(8 * argc);
  for (int i = 1; i < argc; i++) ids[i - 1] = atoll(argv[i]);
  if (kernel->abi_version != GEPASS_ABI_VERSION || kernel->feeds != 1) return 2;

  gepass_feed feed = {1, &length, ids};
  gepass_binding *binding = malloc(kernel->binding_bytes);
  int64_t status = gepass_bind(kernel, &feed, binding, malloc(kernel->bind_scratch_bytes));
  if (status != GEPASS_OK) return printf("bind %d", (int)status), 0;

  const int64_t *shape = gepass_output_shape(binding, 0);
  float *y = malloc(4 * shape[1] * shape[2]);
  void *workspace = aligned_alloc(64, (binding->workspace_bytes + 63) / 64 * 64);
  void *buffers[] = {workspace, ids, y, CONSTANTS};
  gepass_threads threads = {backwards};
  status = gepass_launch(binding, functions, buffers, &threads, NULL);
  if (status != GEPASS_OK) return printf("launch %d", (int)status), 0;
  for (int64_t i = 0; i < shape[1] * shape[2]; i++) printf("%.9g ", y[i]);
  return 0;
}
"""


@pytest.fixture(scope="module")
def model():
    model, random = parse(MODEL), np.random.default_rng(0)
    for name, shape in {"words": (50, 24), "w": (24, 80)}.items():
        weights = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


@pytest.fixture(scope="module")
def call(model, tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("c")
    program = NativeKernel(model, threads=2).program({"ids": np.arange(5)})
    texts, symbols = {"abi": module_text("abi", program.cpu)}, []
    for number, code in enumerate(program.code):
        unit, symbol = code if isinstance(code, Routine) else (code, f"nest{number}")
        texts[unit] = module_text(unit, program.cpu).replace("@nest(", f"@{symbol}(")
        symbols.append(symbol)
    assert not any(re.search(r"inttoptr \(?i64 \d|Py", text) for text in texts.values())
    objects = [folder / f"{number}.o" for number in range(len(texts))]
    for file, text in zip(objects, texts.values(), strict=True):
        file.write_bytes(object_code(text, program.cpu))

    def array(name, data):
        words = ",".join(f"{word}u" for word in np.frombuffer(data.tobytes(), np.uint32))
        return f"static _Alignas(64) uint32_t {name}[] = {{{words}}};"

    constants = {f"constant{number}": data for number, data in enumerate(program.arrays)}
    header = [
        f"gepass_function {', '.join(symbols)};",
        f"static gepass_function *const functions[] = {{{', '.join(symbols)}}};",
        *[array(*each) for each in {"descriptor": program.descriptor, **constants}.items()],
        f"#define CONSTANTS {', '.join(constants)}\n",
    ]
    (folder / "kernel.h").write_text("\n".join(header))
    (folder / "main.c").write_text(MAIN)
    include = f"-I{Path(native.__file__).parent}"
    command = ["cc", "-no-pie", include, "main.c", *objects, "-lm", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return lambda ids: subprocess.check_output([folder / "main", *map(str, ids)], text=True)


@pytest.mark.parametrize("length", [1, 5, 300])
def test_c_gets_stock_s_values_at_lengths_that_were_not_traced(model, call, length):
    ids = np.arange(length) * 7 % 50
    values = np.array(call(ids).split(), np.float32).reshape(length, 80)
    np.testing.assert_allclose(values, stock(model, {"ids": ids})["y"], 1e-5)


def test_a_failed_guard_and_a_bad_index_are_statuses(call):
    assert call([]) == "bind -1"
    assert call([3, 50]) == "launch 1"
