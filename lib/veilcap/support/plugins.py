"""A user's own cipher, captioner or corpus, named as "module:object"."""

import dis
import hashlib
import importlib
import inspect
import pkgutil
import re
import sys
import time
from pathlib import Path
from pickle import PickleError
from types import CodeType, ModuleType
from typing import Any

import torch

from veilcap.support.errors import UsageError

_STARTED = time.time()
_SOURCES: dict[
    ModuleType, tuple[object, bytes]
] = {}  # with the module's spec, which is new at each reload
_TOOLS = (
    "veilcap.studies.lab",
    "veilcap.data.sources",
)  # their objects change as they work, and decide no result


def is_own(name: str) -> bool:
    return ":" in name


def resolve(name: str) -> Any:
    """The named object. The working folder is searched last, as a script beside the module would expect it to be."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"could not find {name}: {error}") from error


def code_digest(name: str) -> str:
    """Changes when the object's code does: its module's file or, in a notebook, the code and values that it uses.

    Code that either of them imports is known only by its name.
    """
    thing, module = resolve(name), sys.modules[name.partition(":")[0]]
    content = (
        _loaded(module) if getattr(module, "__file__", None) else repr(_outline(thing, {})).encode()
    )
    return hashlib.sha256(content).hexdigest()[:16]


def _loaded(module: ModuleType) -> bytes:
    """The source that the module is running, which an edit since its import does not change until it is reloaded."""
    path = Path(module.__file__ or "")
    if module not in _SOURCES or _SOURCES[module][0] is not module.__spec__:
        if (
            path.stat().st_mtime > _STARTED and module.__name__ != "__main__"
        ):  # it may be newer than the import
            importlib.reload(module)
        _SOURCES[module] = module.__spec__, path.read_bytes()
    return _SOURCES[module][1]


def _outline(thing: Any, seen: dict[int, Any]) -> Any:
    if isinstance(thing, str | bytes | int | float | complex | None):
        return thing
    if isinstance(thing, tuple | list):
        return [_outline(part, seen) for part in thing]
    if isinstance(thing, dict | set | frozenset):
        return sorted(
            repr(_outline(part, seen))
            for part in (thing.items() if isinstance(thing, dict) else thing)
        )
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, _outline(thing.co_consts, seen)]
    if isinstance(thing, ModuleType):
        return thing.__name__
    if isinstance(thing, torch.Tensor):
        values = (thing.float() if thing.dtype == torch.bfloat16 else thing).numpy(force=True)
        return [str(thing.dtype), values.shape, hashlib.sha256(values.tobytes()).hexdigest()]
    thing = inspect.unwrap(getattr(thing, "fget", thing))
    if id(thing) in seen or type(thing).__module__ in _TOOLS:
        return None
    seen[id(thing)] = thing  # held, so that nothing else can take its id
    if not (inspect.isclass(thing) or inspect.isfunction(thing)):
        try:
            state = thing.__reduce_ex__(4)  # what a copy of it would be made from
        except (TypeError, ValueError, RuntimeError, PickleError):
            state = repr(thing) if isinstance(thing, re.Pattern) else type(thing)
        return _outline(state, seen)
    if thing.__module__ != "__main__":
        return thing.__qualname__
    if inspect.isfunction(thing):
        used = [thing.__globals__.get(name) for name in _globals(thing.__code__)]
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        return _outline(
            [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used, closure], seen
        )
    members = {
        name: part
        for name, part in vars(thing).items()
        if name not in ("__firstlineno__", "__slotnames__")
    }
    return _outline([members, thing.__bases__], seen)


def _globals(code: CodeType) -> list[str]:
    names = [
        step.argval
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    return names + [
        name for inner in code.co_consts if isinstance(inner, CodeType) for name in _globals(inner)
    ]
