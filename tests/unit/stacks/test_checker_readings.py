"""What is read from the memory checker's findings without a process."""

import platform
import sys

import pytest

from whydied.model.stack import Frame

if sys.platform != "linux":
    pytest.skip("needs Linux", allow_module_level=True)

from whydied.stacks.operands import pointers_followed
from whydied.stacks.registers import HOST, Registers
from whydied.stacks.sites import freed_by

NAMES = ["r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi"]
TEST = Frame("python", "test_it", "/project/test_it.py", 3)


class Code:
    """Memory in which each word holds its own address."""

    def __init__(self, code):
        self.code = bytes.fromhex(code)

    def read(self, address, size):
        return address.to_bytes(size, "little") if address else self.code


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there is the address missing")
@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("488b4018", "rax"),  # mov 0x18(%rax),%rax
        ("4b8904e5 00000000", "r12"),  # mov %rax,0(,%r12,8)
        ("418b448d00", "rcx r13"),  # mov 0(%r13,%rcx,4),%eax
        ("f0490fb10c24", "r12"),  # lock cmpxchg %rcx,(%r12)
        ("660f38000a", "rdx"),  # pshufb (%rdx),%xmm1
        ("c5fe6f06", "rsi"),  # vmovdqu (%rsi),%ymm0
        ("c4c17e6f00", "r8"),  # vmovdqu (%r8),%ymm0
        ("62e1fe486f07", "rdi"),  # vmovdqu64 (%rdi),%zmm16
        ("f3a4", "rsi rdi"),  # rep movsb
        ("41ffd3", "r11"),  # call *%r11
        ("ff13", "rbx rbx"),  # call *(%rbx)
        ("4889c8", ""),  # mov %rcx,%rax
        ("8b0500000000", ""),  # mov 0(%rip),%eax
        ("", ""),
    ],
)
def test_the_pointers_that_an_instruction_follows(code, names):
    registers = Registers(tuple(index + 1 if index < len(NAMES) else 0 for index in range(HOST.words)))

    assert [NAMES[value - 1] for value in pointers_followed(registers, Code(code))] == names.split()


def native(name):
    function, module = name.split("@")
    modules = {"python": "/usr/lib/libpython3.12.so.1.0", "package": "/venv/site-packages/package/_core.so"}
    return Frame("native", function or None, module=modules[module])


@pytest.mark.parametrize(
    ("inside_out", "drops", "expected"),
    [
        ("@package", True, "drop"),
        ("release@package array_dealloc@package", False, "drop"),
        ("@package subtype_dealloc@python", False, "drop"),
        ("array_dealloc@package resize@package", False, "call"),
        ("@package cfunction_call@python", False, "call"),
        ("std::allocator::deallocate@package", False, "call"),
        ("array_dealloc@package gc_collect_main@python", False, "collector"),
        ("@package", False, None),
    ],
)
def test_only_deallocators_below_a_line_make_a_drop(inside_out, drops, expected):
    assert freed_by((*map(native, inside_out.split()), TEST), (drops,)) == expected
