"""The one module that knows where each architecture keeps what."""

import os
import struct
from typing import NamedTuple

from msgspec import Struct


class Architecture(NamedTuple):
    """Numbers are indices into the kernel's user_regs_struct, unless they say otherwise."""

    words: int
    pc: int
    sp: int
    syscall: int
    link: int | None
    """Where a call leaves its return address; None when it is pushed."""
    dwarf_order: tuple[int, ...]
    elf_machine: int
    sys_clone: tuple[int, ...]
    sys_exit: int
    sys_exit_group: int
    sys_tgkill: int


ARCHITECTURES = {
    "x86_64": Architecture(
        words=27,
        pc=16,
        sp=19,
        syscall=15,
        link=None,
        dwarf_order=(10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16),
        elf_machine=62,
        sys_clone=(56, 435),
        sys_exit=60,
        sys_exit_group=231,
        sys_tgkill=234,
    ),
    "aarch64": Architecture(
        words=34,
        pc=32,
        sp=31,
        syscall=8,
        link=30,
        dwarf_order=tuple(range(32)),
        elf_machine=183,
        sys_clone=(220, 435),
        sys_exit=93,
        sys_exit_group=94,
        sys_tgkill=131,
    ),
}
HOST = ARCHITECTURES[os.uname().machine]
WORD = 8


class Registers(Struct, frozen=True):
    words: tuple[int, ...]

    @property
    def pc(self) -> int:
        return self.words[HOST.pc]

    @property
    def sp(self) -> int:
        return self.words[HOST.sp]

    @property
    def starts_thread(self) -> bool:
        return self.words[HOST.syscall] in HOST.sys_clone

    @property
    def ends_thread(self) -> bool:
        return self.words[HOST.syscall] == HOST.sys_exit

    @property
    def ends_process(self) -> bool:
        return self.words[HOST.syscall] == HOST.sys_exit_group

    def moved(self, pc: int, sp: int) -> "Registers":
        words = list(self.words)
        words[HOST.pc], words[HOST.sp] = pc, sp
        return Registers(tuple(words))

    def in_dwarf_order(self) -> list[int]:
        return [self.words[index] for index in HOST.dwarf_order]

    def in_signal_frame(self) -> bytes:
        """What the kernel leaves on a handler's stack: on both architectures, sp and then pc."""
        return struct.pack("<QQ", self.sp, self.pc)

    def pack(self) -> bytes:
        return struct.pack(f"<{HOST.words}Q", *self.words)
