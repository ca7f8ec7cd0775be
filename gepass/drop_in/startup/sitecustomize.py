"""`gepass exec` puts this folder on `PYTHONPATH`, so that every Python that it starts runs this.

Nothing is imported until the program first asks `onnxruntime` for a session or a binding.
"""

from __future__ import annotations

import importlib.util
import os
import sys

TYPE_CHECKING = False  # `typing` takes longer to import than all of this.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_NAMES = ("InferenceSession", "IOBinding")
_SETTINGS = os.environ.get("GEPASS_EXEC")


def _defer(module: ModuleType) -> None:
    import threading

    stock = {name: vars(module).pop(name) for name in _NAMES}
    earlier, lock = vars(module).get("__getattr__"), threading.RLock()

    def __getattr__(name: str) -> Any:
        if name not in stock:
            if earlier is None:
                raise AttributeError(f"module 'onnxruntime' has no attribute {name!r}")
            return earlier(name)
        with lock:
            if name not in vars(module):
                if importlib.util.find_spec("gepass") is None:
                    raise ImportError(f"`gepass exec` needs gepass installed for {sys.executable}")
                from gepass.drop_in.installing import install_for_exec

                install_for_exec(_SETTINGS or "")
        return vars(module)[name]

    vars(module)["__getattr__"] = __getattr__
    public = [name for name in (*vars(module), *stock) if not name.startswith("_")]
    vars(module).setdefault("__all__", public)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "onnxruntime":
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, None) for each in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _defer(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _start() -> None:
    """The program's own `sitecustomize`, if it has one, runs too."""
    sys.path[:] = [entry for entry in sys.path if entry + os.sep + "sitecustomize.py" != __file__]
    if _SETTINGS:
        sys.meta_path.insert(0, _Finder())
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = this
    else:
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    _start()
