"""Which pointer an x86-64 instruction follows. The kernel gives no address when that pointer is not a possible one."""

from contextlib import suppress

from whydied.stacks.memory import Readable
from whydied.stacks.registers import WORD, Registers

_LONGEST = 15
_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
_STRING_OPCODES = frozenset({*range(0xA4, 0xA8), *range(0xAA, 0xB0)})
_VECTOR_PREFIXES = {0xC5: 2, 0xC4: 3, 0x62: 4}
"""By first byte, their lengths."""
_RSI, _RDI, _NONE = 6, 7, 4
_INDIRECT, _CALL, _JUMP = 0xFF, 2, 4


def pointers_followed(registers: Registers, memory: Readable) -> list[int]:
    """The registers that make up the address in the instruction at pc, and the target of an indirect call or jump."""
    with suppress(IndexError):
        return _decode(memory.read(registers.pc, _LONGEST).lstrip(_PREFIXES), registers.in_x86_order(), memory)
    return []


def _decode(code: bytes, values: list[int], memory: Readable) -> list[int]:
    rex = 0
    if code[0] >> 4 == 4:
        rex, code = code[0], code[1:]
    opcode = code[0]
    if opcode in _STRING_OPCODES:
        return [values[_RSI], values[_RDI]]
    if opcode in _VECTOR_PREFIXES:
        rex = 0 if opcode == 0xC5 else ~code[1] >> 5
        code = code[_VECTOR_PREFIXES[opcode] + 1 :]
    else:
        code = code[1 if opcode != 0x0F else 3 if code[1] in b"\x38\x3a" else 2 :]
    mode, action, base = code[0] >> 6, code[0] >> 3 & 7, code[0] & 7
    is_branch = opcode == _INDIRECT and action in (_CALL, _JUMP)
    if mode == 3:
        return [values[base | (rex & 1) << 3]] if is_branch else []
    terms, address = [], 0
    if base == _NONE:  # a second byte gives a scaled index, and the base
        code = code[1:]
        base, index = code[0] & 7, code[0] >> 3 & 7 | (rex & 2) << 2
        if index != _NONE:
            terms, address = [values[index]], values[index] << (code[0] >> 6)
    if (mode, base) == (0, 5):  # there is no base
        return terms
    terms.append(values[base | (rex & 1) << 3])
    if is_branch:
        address += terms[-1] + int.from_bytes(code[1 : 1 + (0, 1, 4)[mode]], "little", signed=True)
        terms.append(int.from_bytes(memory.read(address, WORD), "little"))
    return terms
