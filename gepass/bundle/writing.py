"""Writes a bundle's folder, whole or not at all."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from gepass.backends.native.cpu import Cpu
from gepass.bundle.kernels import Compiled, compile_kernels
from gepass.bundle.linking import LIBRARY, c_compiler, link
from gepass.bundle.model import bundled_model
from gepass.bundle.tables import WEIGHTS, Tables, op_name
from gepass.bundle.weights import WeightsFile
from gepass.driver import Compilation
from gepass.engines.executable import Value
from gepass.support.diagnostics import InputError, counted
from gepass.support.files import read_text, refuse_overwriting
from gepass.targets.onnx.source import input_files, model_source
from gepass.targets.onnx.split import MANIFEST, MOST_EMBEDDED
from gepass.targets.onnx.storing import ContentStore
from gepass.targets.onnx.weights import stored_tensors

FORMAT = 1
MODEL = "model.onnx"
_KIND = "gepass bundle"
_LARGEST_MANIFEST = 1 << 28


def write_bundle(
    compilation: Compilation,
    folder: Path,
    cpu: Cpu,
    inputs: Mapping[str, Value],
    stage: Callable[[str], None],
) -> list[str]:
    """`inputs` have the typical sizes. Returns what to tell the user."""
    older = _older_files(folder)
    refuse_overwriting([folder / name for name in older], input_files(compilation.plan.graph))
    c_compiler(cpu)
    stage("compiling the kernels for each kind of shapes")
    compiled = compile_kernels(compilation, cpu, inputs)
    if not compiled:
        hint = (
            "the shipped rules make such kernels, so add --with-defaults to your own; "
            "`gepass explain --engine native` says more, and `-o` exports any plan"
        )
        raise InputError(
            "this plan launches no native kernel, so there is nothing to bundle", hint=hint
        )
    stage("linking the library")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        beside = folder if folder.is_dir() else folder.parent
        with tempfile.TemporaryDirectory(prefix=".gepass-", dir=beside) as scratch:
            (draft := Path(scratch, "new")).mkdir()
            _write(compilation, compiled, cpu, draft, Path(scratch))
            _publish(draft, folder, older, Path(scratch))
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
    nodes = sum(len(each.kernel.nodes) for each in compiled)
    return [
        f"Wrote a bundle to {folder}: {counted(nodes, 'node')} in "
        f"{counted(len(compiled), 'native kernel')}, for {cpu.name} and up to "
        f"{counted(compilation.registry.threads, 'thread')}. To run it:",
        f"  options.register_custom_ops_library({str(folder / LIBRARY)!r})",
        f"  session = onnxruntime.InferenceSession({str(folder / MODEL)!r}, options)",
        "In C++, C#, Java and Rust, the call is RegisterCustomOpsLibrary or its like.",
    ]


def _older_files(folder: Path) -> list[str]:
    """Those of an earlier bundle. Any other file stays, and none is replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    older: list[str] = []
    with suppress(InputError, ValueError, LookupError, TypeError, RecursionError):
        manifest = json.loads(read_text(folder / MANIFEST, _LARGEST_MANIFEST))
        if manifest["producer"] == _KIND:
            listed = {MANIFEST, *manifest["files"]}
            older = [path.name for path in folder.iterdir() if path.name in listed]
    for name in (MANIFEST, MODEL, LIBRARY, WEIGHTS):
        if name not in older and ((folder / name).exists() or (folder / name).is_symlink()):
            message = f"{folder / name} is not of an earlier bundle, so it will not be replaced"
            raise InputError(message, hint="choose another folder")
    return older


def _write(
    compilation: Compilation, compiled: Sequence[Compiled], cpu: Cpu, draft: Path, scratch: Path
) -> None:
    plan = compilation.plan.executed
    with (draft / WEIGHTS).open("wb") as file:
        tables = Tables(compiled, cpu, WeightsFile(file))
    # A domain of its own lets two bundles share a process, and ties the model to its library.
    content = hashlib.sha256(f"{tables.text('')}{list(tables.symbols)!r}".encode()).hexdigest()
    domain = f"gepass.{content[:16]}"
    link(draft / LIBRARY, tables.text(domain), tables.symbols, cpu, scratch)
    model, weights = bundled_model(plan, compiled, domain), model_source(plan.graph).weights
    tensors = list(stored_tensors(model))
    if sum(extent.length for extent in filter(None, map(weights.locate, tensors))) > MOST_EMBEDDED:
        ContentStore(draft).put_weights("model", tensors, weights)
    else:
        weights.embed(tensors)
    (draft / MODEL).write_bytes(model.SerializeToString())
    manifest = {
        "format": FORMAT,
        "producer": _KIND,
        "model": MODEL,
        "library": LIBRARY,
        "weights": WEIGHTS,
        "domain": domain,
        "cpu": {"name": cpu.name, "features": [feature[1:] for feature in cpu.features]},
        "threads": compilation.registry.threads,
        "kernels": [
            {"name": x.kernel.name, "op": op_name(at), "nodes": [n.name for n in x.kernel.nodes]}
            for at, x in enumerate(compiled)
        ],
        "files": sorted(path.name for path in draft.iterdir()),
    }
    (draft / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", "utf-8")


def _publish(draft: Path, folder: Path, older: Iterable[str], aside: Path) -> None:
    """A new folder appears at once. In one that exists, a failure moves every file back."""
    if not folder.exists():
        draft.rename(folder)
        return
    (old := aside / "old").mkdir()
    moves = [(folder / name, old / name) for name in older]
    moves += [(path, folder / path.name) for path in sorted(draft.iterdir())]
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
