"""Tests that note each time they begin, and die where FATES says: "3:call 5:teardown 7:once"."""

import os

from native import lib

FATES = dict(fate.split(":") for fate in os.environ.get("FATES", "").split())


def note(text):
    with open("ran.txt", "a") as file:
        file.write(f"{text} {os.getpid()}\n")


def meet(number, phase):
    fate = FATES.get(str(number))
    if phase == "setup":
        note(number)
    if fate == phase:
        lib.parse_block(8)
    if phase != "call":
        return
    if fate == "once" and not os.path.exists(f"died-{number}"):
        open(f"died-{number}", "w").close()
        lib.parse_block(8)
    if fate == "exit":
        os._exit(0)
    if fate == "hang":
        os.read(os.pipe()[0], 1)
    if fate == "leak":
        lib.require_pool(8)
    assert fate != "fail", "an ordinary failure"
