"""Prints what the manual shows of gepass. Run it at the root of a release's checkout."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import gepass

SHOWN = {
    "CompiledPlan": "run report stats prepare save graph close __enter__ __exit__",
    "Device": "upload download allocate",
    "DeviceArray": "shape dtype nbytes memory numpy",
    "Engine": """ops supports compile composite options keeps_precision can_fuse can_fold can_wait
        slice_axes many_bins initialise finalise create_session destroy_session memory_device
        refresh""",
    "Generators": "infer_shape calculate_size allocate_output",
    "Graph": "nodes to_networkx",
    "InferenceSession": """plan run run_async run_with_ort_values get_inputs get_outputs
        get_overridable_initializers get_modelmeta get_providers set_providers get_session_options
        get_provider_options""",
    "Kernel": "members inputs feeds outputs",
    "Node": "op domain inputs outputs bodies",
    "ReassignPass": "priority propose",
    "Task": "launch load unload",
    "Tensor": "dtype rank is_const constant",
}
"""The attributes of each class that the manual shows. The others may change."""
CONSTRUCTED = {"Generators": None, "InferenceSession": None, "OpInfo": 3, "Support": 4}
"""The classes that the manual calls, with how many parameters it shows, `self` included."""


def parameters(function):
    return [
        [each.name, each.kind.name, each.default is not each.empty]
        for each in inspect.signature(function).parameters.values()
    ]


def describe_class(cls):
    declared = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    names = sorted((declared | set(dir(cls))).intersection(SHOWN.get(cls.__name__, "").split()))
    methods = {
        name: parameters(getattr(cls, name))
        for name in names
        if inspect.isfunction(getattr(cls, name, None))
    }
    if cls.__name__ in CONSTRUCTED:
        methods["__init__"] = parameters(cls.__init__)[: CONSTRUCTED[cls.__name__]]
    return {
        "attributes": names,
        "abstract": sorted(getattr(cls, "__abstractmethods__", ())),
        "methods": methods,
    }


def python_api():
    exported = {name: getattr(gepass, name) for name in gepass.__all__}
    exported |= {f"backend.{n}": getattr(gepass.backend, n) for n in gepass.backend.__all__}
    classes = {name: value for name, value in exported.items() if inspect.isclass(value)}
    return {
        "classes": {name: describe_class(cls) for name, cls in classes.items()},
        "functions": {n: parameters(value) for n, value in exported.items() if n not in classes},
    }


def usage(*command):
    arguments = [sys.executable, "-m", "gepass", *command, "--help"]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def flags(*command):
    columns = re.findall(r"^  (-\S+(?: \S+)*)", usage(*command), re.MULTILINE)
    return sorted({flag for text in columns for flag in re.findall(r"(?<!\S)-[\w-]+", text)})


def rule_file(path):
    """Its params and rules, with those of the files that it imports."""
    text = path.read_text("utf-8")
    imported = [
        rule_file(path.parent / name) for name in re.findall(r'^import "(.+?)"', text, re.MULTILINE)
    ]
    return {
        kind: sorted(
            set(re.findall(rf"^{kind} (\w+)", text, re.MULTILINE)).union(
                *(other[kind] for other in imported)
            )
        )
        for kind in ("param", "rule")
    }


if __name__ == "__main__":
    commands = re.findall(r"^  (\w+)", usage().partition("Commands:")[2], re.MULTILINE)
    manual = "".join(p.read_text("utf-8") for p in [Path("README.md"), *Path().glob("docs/*.md")])
    words = set(re.findall(r"\w+", manual))
    surface = python_api() | {
        "commands": {"": flags()} | {command: flags(command) for command in commands},
        "rules": {
            path.as_posix(): {
                kind: [name for name in names if name in words]
                for kind, names in rule_file(path).items()
            }
            for path in sorted(Path("rules").rglob("*.ge"))
            if path.stem in words
        },
    }
    print(json.dumps(surface, indent=1))
