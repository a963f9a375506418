"""Reads the stacks of snapshots, in a process of its own: the memory of a crashed program may crash its reader.

stdin is a socket. Each request on it is three descriptors: a Snapshot, its core, and a file for the answer. That gets a
ReadStacks after each step, so that its last line is the best answer however far we got.
"""

import os
import resource
import signal
import socket
import time
from contextlib import closing, suppress
from typing import IO

from whydied.diagnose.frames import collapse_recursion, is_interpreter_module
from whydied.model import codec
from whydied.model.bug import Bug
from whydied.model.stack import Frame, Stack, Thread
from whydied.stacks.core import Snapshot
from whydied.stacks.heap import broken_chunk
from whydied.stacks.locks import lacks_gil, read_waits
from whydied.stacks.merge import Activation, merge, merge_across_gap
from whydied.stacks.native import Unwinder, gap_in, word_reader
from whydied.stacks.native_values import Unavailable, with_native_values
from whydied.stacks.reader import CPU_SECONDS, ReadStacks
from whydied.stacks.sites import throw_site, with_stacks
from whydied.stacks.source import Sources
from whydied.stacks.values import with_values

_SMASHED = "The native frames that were overwritten are missing. Those beyond them come from a search of the stack."


def read(snapshot: Snapshot, core: int, unwinder: Unwinder, output: IO[bytes]) -> None:
    read_word = word_reader(core, snapshot.segments)
    native: dict[int, list[Frame]] = {
        t.id: unwinder.stack(t.registers, word_reader(core, [t.own_stack]) if t.own_stack else read_word)
        for t in snapshot.threads
    }
    sources, first = Sources(), snapshot.threads[0]
    smash = unwinder.smash(first.registers, read_word) if snapshot.segments else None
    native[first.id] = smash.inner if smash else native[first.id]
    thrown = sources.with_code(throw_site(snapshot.allocations, unwinder))
    chunk = broken_chunk(native[first.id], core, snapshot)

    def merged(thread: int) -> list[Frame]:
        if smash and thread == first.id:
            return merge_across_gap(native[thread], smash.outer, python.get(thread, []))
        return merge(native[thread], python.get(thread, []))

    def bug(dying: Stack) -> Bug | None:
        return with_stacks(snapshot.sighting, dying, unwinder, sources) if snapshot.sighting else None

    def answer(remark: str | None = None) -> None:
        threads = tuple(
            Thread(t.id, t.name, sources.with_code(collapse_recursion(merged(t.id)))) for t in snapshot.threads
        )
        searched, runs_python = first.registers in unwinder.searched, bool(python.get(first.id))
        gap = gap_in(native[first.id], snapshot.executable, runs_python=runs_python, searched=searched) or remark
        gil_holder = holders[-1] if holders else None
        reading = ReadStacks(
            threads=threads,
            problem=problem,
            bug=bug(threads[0].stack),
            gap=_SMASHED if smash else gap,
            waits=tuple(read_waits(threads, gil_holder, core, snapshot)) if snapshot.segments else (),
            lacks_gil=lacks_gil(holders, snapshot),
            smashed=tuple(smash.inner[-1:]) if smash else None,
            thrown=thrown,
            broken_chunk=chunk,
        )
        output.write(codec.encode(reading) + b"\n")
        output.flush()

    is_python = bool(snapshot.segments) and any(is_interpreter_module(mapping.path) for mapping in snapshot.mappings)
    python: dict[int, list[Activation]] = {}
    version = None
    holders: list[int] | None = None
    problem = "pystack crashed or hung on the interpreter's memory" if is_python else None
    answer()
    if is_python:
        try:
            from whydied.stacks.python import python_stacks  # the native frames can do without pystack

            python, version, holders = python_stacks(f"/proc/self/fd/{core}", snapshot.executable)
            problem = None
        except ModuleNotFoundError:
            problem = "pystack, which reads the Python frames, is not installed"
        except Exception as error:
            problem = f"pystack could not read the interpreter ({str(error).strip().splitlines()[0]})"
        answer()
    if version and (valued := with_values(python, version, core, snapshot)) != python:
        python = valued
        answer()
    if snapshot.native_values and snapshot.segments:
        try:
            stack = with_native_values(native[first.id], unwinder, sources, core, snapshot, version)
        except Unavailable as reason:
            answer(str(reason))
        else:
            if stack != native[first.id]:
                native[first.id] = stack
                answer()


def serve(channel: socket.socket) -> None:
    supervisor = os.getppid()
    while descriptors := socket.recv_fds(channel, 1, 3)[1]:
        with suppress(ValueError):  # the limit is already lower
            hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
            resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + CPU_SECONDS, hard))
        with open(descriptors[0], "rb") as request, open(descriptors[1]) as core, open(descriptors[2], "wb") as output:
            snapshot = codec.decode(request.read(), Snapshot)
            with closing(Unwinder(snapshot.mappings)) as unwinder:
                read(snapshot, core.fileno(), unwinder, output)
        channel.send(b".")
        if os.getppid() == supervisor:
            os.kill(supervisor, signal.SIGCHLD)  # it sleeps until a child has news


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_STACK, (resource.getrlimit(resource.RLIMIT_STACK)[1],) * 2)  # pystack recurses
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would hold the secrets of the one that we read
    serve(socket.socket(fileno=0))
    os._exit(0)
