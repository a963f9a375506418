"""Thousands of racing deaths: none may hang the supervisor or go unrecorded. Usage: stress.py [COUNT]"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import WHYDIED


def main(count: int) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O1", "-pthread", source, "-o", folder / "stress"], check=True)
        start = time.monotonic()
        command = [WHYDIED, "run", "--json", "out.json", "--", "./stress", str(count)]
        printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, timeout=600).stdout
        truth = Counter((int(pid), signal.Signals(int(n)).name) for pid, n in map(str.split, printed.splitlines()))
        events = map(json.loads, (folder / ".whydied/runs/1/events.jsonl").read_text().splitlines())
        recorded = Counter((event["pid"], event["signal"]) for event in events if event["event"] == "ending")
        reported = json.loads((folder / "out.json").read_text())["tolerated"]
    lost = (truth - recorded).total()
    print(f"{truth.total()} deaths in {time.monotonic() - start:.0f} s: {dict(Counter(name for _, name in truth))}")
    print(f"Lost or with the wrong status: {lost}. Reported as crashes: {dict(Counter(d['cause'] for d in reported))}")
    return lost or count - truth.total()


if __name__ == "__main__":
    sys.exit(bool(main(int(sys.argv[1]) if sys.argv[1:] else 2000)))
