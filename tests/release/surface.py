"""Prints what the importable gepass, and the rule files under `rules/`, offer to their users."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import gepass


def parameters(function):
    return [
        [each.name, each.kind.name, each.default is not each.empty]
        for each in inspect.signature(function).parameters.values()
    ]


def describe_class(cls):
    declared = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    names = sorted(name for name in declared | set(dir(cls)) if not name.startswith("_"))
    methods = [*names, "__enter__", "__exit__", "__bool__"]
    if cls is not gepass.CompiledPlan:  # Only `compile` makes one.
        methods.append("__init__")
    return {
        "attributes": names,
        "abstract": sorted(getattr(cls, "__abstractmethods__", ())),
        "methods": {
            name: parameters(getattr(cls, name))
            for name in methods
            if inspect.isfunction(getattr(cls, name, None))
        },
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
    surface = python_api() | {
        "commands": {"": flags()} | {command: flags(command) for command in commands},
        "rules": {path.as_posix(): rule_file(path) for path in sorted(Path("rules").rglob("*.ge"))},
    }
    print(json.dumps(surface, indent=1))
