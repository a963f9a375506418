"""Runs in gdb's own Python, and prints the variables of some frames of the selected thread as JSON.

It never prints the bytes of a string, and looks into no union, where such bytes may pass for a number.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import gdb  # type: ignore[import-untyped]

_MOST_FRAMES, _MOST_VALUES = 200, 40
_CYTHON_VARIABLE = "__pyx_v_"
_REFERENCES = (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
_NUMBERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_FLT, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_COMPLEX)
_LENGTHS = (("_M_string_length",), ("length",), ("len",), ("vec", "len"))


def main(request: dict[str, Any]) -> None:
    """For each address that is asked for, gives the function there and those inlined into it, innermost first."""
    for path, bias in request["modules"]:
        escaped = "".join(each if each.isalnum() else f"\\{each}" for each in path)
        gdb.execute(f"add-symbol-file {escaped} -o {bias:#x}", to_string=True)
    wanted = {address: set(words) for address, words in request["addresses"]}
    for address, frames in _calls():
        if address in wanted:
            words = wanted.pop(address)
            variables = [list(islice(_variables(frame, words), _MOST_VALUES)) for frame in frames]
            print(json.dumps([address, variables]), flush=True)
        if not wanted:
            break


def _calls() -> Iterator[tuple[int, list[gdb.Frame]]]:
    frame, inlined, is_exact = gdb.newest_frame(), [], True
    for _ in range(_MOST_FRAMES):
        if frame.type() != gdb.TAILCALL_FRAME:
            inlined.append(frame)
            if frame.type() != gdb.INLINE_FRAME:
                yield frame.pc() - (not is_exact), inlined
                inlined, is_exact = [], frame.type() == gdb.SIGTRAMP_FRAME
        if (frame := frame.older()) is None:
            return


def _variables(frame: gdb.Frame, words: set[str]) -> Iterator[dict[str, Any]]:
    """Each is followed by those of its fields that the line names."""
    for name, symbol in _symbols(frame).items():
        with suppress(gdb.error, ValueError):  # the compiler did not keep it, or it points nowhere
            value = symbol.value(frame)
            value = value.referenced_value() if value.type.strip_typedefs().code in _REFERENCES else value
            yield {"name": name, **_describe(value)}
            is_pointer = value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR
            whole = value.dereference() if is_pointer else value
            if whole.type.strip_typedefs().code == gdb.TYPE_CODE_STRUCT and (name in words or name == "this"):
                for field in (each for each in whole.type.strip_typedefs().fields() if each.name in words):
                    yield {"name": f"{name}{'->' if is_pointer else '.'}{field.name}", **_describe(whole[field])}


def _symbols(frame: gdb.Frame) -> dict[str, gdb.Symbol]:
    """Arguments first. One that is declared below the line holds nothing yet."""
    blocks, place = [frame.block()], frame.find_sal()
    while blocks[0].function is None and blocks[0].superblock:
        blocks.insert(0, blocks[0].superblock)
    found = [each for block in blocks for each in block if each.is_argument or each.is_variable]
    named = {each.name: each for each in found if each.is_argument or each.line <= place.line}
    if any(name.startswith("__pyx_") for name in named):
        return {name[len(_CYTHON_VARIABLE) :]: named[name] for name in named if name.startswith(_CYTHON_VARIABLE)}
    return {name: each for name, each in named.items() if not name.startswith("__")}


def _describe(value: gdb.Value) -> dict[str, Any]:
    """Has the address of a Python object or of text too, which the caller reads by its own rules."""
    kind, name = value.type.strip_typedefs(), str(value.type.unqualified())
    if value.is_optimized_out and kind.code != gdb.TYPE_CODE_STRUCT:
        raise ValueError("optimized out")
    if kind.code == gdb.TYPE_CODE_PTR:
        address, target = int(value), kind.target().strip_typedefs()
        header = _object_header(target)
        known = address if header or _is_char(target) else 0
        return {"text": hex(address) if address else "NULL", "address": known, "header": header}
    if kind.code == gdb.TYPE_CODE_ARRAY:
        is_text = _is_char(kind.target()) and value.address is not None
        return {"text": name.replace(" [", "["), "address": int(value.address) if is_text else 0, "size": kind.sizeof}
    if kind.code in _NUMBERS and not _is_char(kind) and (kind.code != gdb.TYPE_CODE_INT or kind.sizeof <= 8):
        if kind.code == gdb.TYPE_CODE_FLT:
            return {"text": repr(float(f"{float(value):.7g}") if kind.sizeof < 8 else float(value))}
        return {"text": str(int(value)) if kind.code == gdb.TYPE_CODE_INT else str(value)}
    name = "memoryview" if name == "__Pyx_memviewslice" else name.partition("<")[0].replace("__cxx11::basic_", "")
    return {"text": name + (_length(value, name) if kind.code == gdb.TYPE_CODE_STRUCT else "")}


def _is_char(kind: gdb.Type) -> bool:
    return bool(kind.strip_typedefs().name == "char")


def _object_header(kind: gdb.Type) -> int:
    """The size of PyObject, if this type begins with one, and otherwise zero."""
    while kind.code == gdb.TYPE_CODE_STRUCT and kind.fields():
        if kind.name == "_object":
            return int(kind.sizeof)
        kind = kind.fields()[0].type.strip_typedefs()
    return 0


def _length(value: gdb.Value, name: str) -> str:
    """Of the containers of C++, Rust and Cython."""
    with suppress(gdb.error):
        if name == "memoryview":
            shape = [int(value["shape"][axis]) for axis in range(value["shape"].type.range()[1] + 1)]
            return str(shape[: max(1, [*shape, 0].index(0))])
        if name == "std::vector":
            return f"[{int(value['_M_impl']['_M_finish'] - value['_M_impl']['_M_start'])}]"
    for path in _LENGTHS if name.startswith(("std::", "alloc::", "&")) else ():
        with suppress(gdb.error):
            field = value
            for step in path:
                field = field[step]
            return f"[{int(field)}]"
    return ""
