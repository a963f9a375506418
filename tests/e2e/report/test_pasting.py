"""A printed command does what the real one did, when it is pasted."""

import os
import random
import subprocess

from harness import needs

from whydied.model.shell import join, on_one_line, runnable
from whydied.report.text import printable

pytestmark = needs("bash")


def test_any_words_come_back_from_the_shell():
    pick = random.Random(1)
    letters = "\n\n\t\r\x1b\x85\u202e'\"\\$ #n7é\udce9"
    words = ["".join(pick.choices(letters, k=pick.randrange(8))) for _ in range(1000)]
    line = on_one_line(runnable(join(["printf", r"%s\0", *words])))

    assert printable(line) == line
    assert os.fsdecode(subprocess.check_output(["bash", "-c", line])).split("\0")[:-1] == words


def test_a_script_of_several_lines_dies_again(project):
    script = "\nfrom native import lib\nif 'yes':\n\tlib.parse_block(8)\n"
    project.run("python", "-c", script)
    shown = project.whydied("show").stdout.splitlines()[0].partition(": ")[2]

    assert project.execute("bash", "-c", f"exec {shown}").status == -11
