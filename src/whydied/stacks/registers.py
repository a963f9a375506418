"""The one module that knows where each architecture keeps what."""

import os
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from whydied.model.run import Instruction


class Architecture(NamedTuple):
    """Numbers are indices into the kernel's user_regs_struct, unless they say otherwise."""

    words: int
    pc: int
    sp: int
    frame_pointer: int
    syscall: int
    arguments: tuple[int, ...]
    """Those of a system call."""
    result: int
    syscall_bytes: int
    """The length of the instruction that makes a system call."""
    link: int | None
    """Where a call leaves its return address; None when it is pushed."""
    dwarf_order: tuple[int, ...]
    elf_machine: int
    sys_clone: tuple[int, ...]
    sys_exit: int
    sys_exit_group: int
    pthread_id: int
    """The offset of a thread's id from its pthread_t, in glibc."""


ARCHITECTURES = {
    "x86_64": Architecture(
        words=27,
        pc=16,
        sp=19,
        frame_pointer=4,
        syscall=15,
        arguments=(14, 13, 12, 7, 9, 8),
        result=10,
        syscall_bytes=2,
        link=None,
        dwarf_order=(10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16),
        elf_machine=62,
        sys_clone=(56, 435),
        sys_exit=60,
        sys_exit_group=231,
        pthread_id=0x2D0,
    ),
    "aarch64": Architecture(
        words=34,
        pc=32,
        sp=31,
        frame_pointer=29,
        syscall=8,
        arguments=(0, 1, 2, 3, 4, 5),
        result=0,
        syscall_bytes=4,
        link=30,
        dwarf_order=tuple(range(32)),
        elf_machine=183,
        sys_clone=(220, 435),
        sys_exit=93,
        sys_exit_group=94,
        pthread_id=0xD0,
    ),
}
HOST = ARCHITECTURES[os.uname().machine]
WORD = 8
_WORD_VALUES = 1 << 64
_X86_WRITE, _ARM_WRITE = 0x02, 0x40
_ARM_SYNDROME, _ARM_RECORDS = struct.pack("<II", 0x45535201, 16), 4096


class Registers(Struct, frozen=True):
    """A stopped thread's general registers, in the kernel's order."""

    words: tuple[int, ...]

    @property
    def pc(self) -> int:
        return self.words[HOST.pc]

    @property
    def sp(self) -> int:
        return self.words[HOST.sp]

    @property
    def frame_pointer(self) -> int:
        return self.words[HOST.frame_pointer]

    @property
    def call(self) -> int:
        """The number of the system call that the thread is in."""
        return self.words[HOST.syscall]

    @property
    def arguments(self) -> tuple[int, ...]:
        return tuple(self.words[index] for index in HOST.arguments)

    @property
    def result(self) -> int:
        """The result of a system call. An errno is negative."""
        word = self.words[HOST.result]
        return word - _WORD_VALUES if word >= _WORD_VALUES // 2 else word

    @property
    def starts_thread(self) -> bool:
        return self.call in HOST.sys_clone

    @property
    def ends_thread(self) -> bool:
        return self.call == HOST.sys_exit

    @property
    def ends_process(self) -> bool:
        return self.call == HOST.sys_exit_group

    def moved(self, pc: int, sp: int) -> "Registers":
        return self._with({HOST.pc: pc, HOST.sp: sp})

    def with_frame_pointer(self, address: int) -> "Registers":
        return self._with({HOST.frame_pointer: address})

    def with_link(self, change: Callable[[int], int]) -> "Registers":
        return self if HOST.link is None else self._with({HOST.link: change(self.words[HOST.link])})

    def returning(self, result: int) -> "Registers":
        return self._with({HOST.result: result})

    def before_call(self, first_argument: int) -> "Registers":
        """About to make again the system call that has just returned. The result overwrote its number or argument."""
        return self.returning(self.call)._with(
            {HOST.arguments[0]: first_argument, HOST.pc: self.pc - HOST.syscall_bytes}
        )

    def past_call(self, result: int) -> "Registers":
        """Undoes `before_call`."""
        return self._with({HOST.result: result, HOST.pc: self.pc + HOST.syscall_bytes})

    def _with(self, changes: dict[int, int]) -> "Registers":
        return Registers(tuple(changes.get(index, word) % _WORD_VALUES for index, word in enumerate(self.words)))

    def in_dwarf_order(self) -> list[int]:
        return [self.words[index] for index in HOST.dwarf_order]

    def in_x86_order(self) -> list[int]:
        """The registers as x86-64's instructions number them."""
        return [self.words[index] for index in (10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0)]

    def in_signal_frame(self) -> bytes:
        """What the kernel leaves on a handler's stack: on both architectures, sp and then pc."""
        return struct.pack("<QQ", self.sp, self.pc)

    def wrote(self, stack: bytes, address: int) -> bool | None:
        """Whether the fault at these registers was a write. Only a handler's frame on the stack can tell."""
        _, found, rest = stack.partition(self.in_signal_frame())
        if HOST.link is None:
            error, fault = struct.unpack_from("<16xQ16xQ", rest.ljust(48, b"\0"))
            return bool(error & _X86_WRITE) if found and fault == address else None
        _, found, record = rest[:_ARM_RECORDS].partition(_ARM_SYNDROME)
        return bool(record[0] & _ARM_WRITE) if found and record else None

    def pack(self) -> bytes:
        return struct.pack(f"<{HOST.words}Q", *self.words)


_X86_TRAP = re.compile(rb"\x67?\x0f[\x0b\xb9\xff]")  # ud2, ud1, ud0
_X86_EXTENSION = re.compile(
    rb"[\x64\x65\x67]?[\x62\xc4\xc5\x8f\xd5]"  # EVEX, VEX, XOP and REX2
    rb"|[\x66\xf2\xf3]{0,2}[\x40-\x4f]?\x0f[\x38\x3a\x78\x79\xb8\xc7]"  # SSSE3 to SSE4, AES, SHA, POPCNT, RDRAND
)


def instruction_kind(code: bytes, machine: str = os.uname().machine) -> Instruction | None:
    """`code` is what the CPU refused. If it is encoded as an extension's instruction, the CPU lacks that extension."""
    if len(code) < 4:
        return None
    if machine == "x86_64":
        return "trap" if _X86_TRAP.match(code) else "unsupported" if _X86_EXTENSION.match(code) else "invalid"
    word = int.from_bytes(code[:4], "little")
    if word >> 16 == 0:  # udf
        return "trap"
    group = word >> 25 & 0b1111
    is_scalable = group == 0b0010 or (group == 0 and word >> 31)  # SVE, SME
    is_vector_or_atomic = group & 0b0111 == 0b0111 or group & 0b0111 == 0b0100
    return "unsupported" if (is_scalable or is_vector_or_atomic) and word != 0xFFFFFFFF else "invalid"
