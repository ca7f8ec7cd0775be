"""Inputs and results as NumPy's `.npz` files. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gepass.support.diagnostics import InputError
from gepass.support.files import reading, writing

_HINT = "save the inputs by name, with numpy.savez(file, name=array, ...)"


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    arrays = {}
    with reading(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.namelist():
                    name = member.removesuffix(".npy")
                    with archive.open(member) as stream:
                        arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path} is no whole .npz file: {error}", hint=_HINT) from None
        except (ValueError, MemoryError) as error:
            problem = str(error)
            if "allow_pickle" in problem:
                problem = "it is pickled, and loading a pickle can run any code"
            raise InputError(f'cannot read "{name}" in {path}: {problem}', hint=_HINT) from None
    return arrays


def write_arrays(path: Path, values: Mapping[str, Any]) -> None:
    """Not `numpy.savez`, whose keywords an output named `file` would collide with."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in values.items():
            for key, array in _flatten(name, value):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, array, allow_pickle=False)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """A sequence or a map becomes an array per item; an empty optional becomes none."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(f"{name}[{key}]", item)
    elif value is not None:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(str)
        elif array.dtype.type.__module__ != "numpy":
            array = array.astype(np.float32)  # Exact for bfloat16 and the narrower types.
        yield name, array
