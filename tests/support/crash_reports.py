"""Crash reports written from Apple's "Interpreting the JSON format of a crash report". No Mac wrote them."""

import json
import time
import uuid

UUID = uuid.UUID("5dca660d-e773-319e-abe8-e96240774b3c")
IMAGES = {
    "kernel": "/usr/lib/system/libsystem_kernel.dylib",
    "platform": "/usr/lib/system/libsystem_platform.dylib",
    "python": "/Library/Frameworks/Python.framework/Versions/3.11/Python",
    "core": "/Users/USER/*/_core.cpython-311-darwin.so",
}
HANDLER = ["kernel:__pthread_kill", "python:faulthandler_fatal_error", "platform:_sigtramp"]
CALLERS = ["python:cfunction_call", "python:_PyEval_EvalFrameDefault", "python:Py_RunMain"]
NULL = {"type": "EXC_BAD_ACCESS", "signal": "SIGSEGV", "subtype": "KERN_INVALID_ADDRESS at 0x0000000000000010"}


def ips(pid, when, *, frames=(*HANDLER, "core:mix", *CALLERS), bug_type="309", launched=None, **keys):
    def stamp(moment):
        return time.strftime("%Y-%m-%d %H:%M:%S.0351 -0700", time.gmtime(moment - 7 * 3600))

    def stack(calls):
        pairs = (call.split(":", 1) for call in calls)
        return [
            {"imageOffset": 64, "symbol": symbol, "symbolLocation": 8, "imageIndex": list(IMAGES).index(image)}
            if image != "nowhere"
            else {"imageOffset": int(symbol, 16), "imageIndex": len(IMAGES)}
            for image, symbol in pairs
        ]

    report = {
        "pid": pid,
        "procName": "Python",
        "procLaunch": stamp(launched or when - 1),
        "captureTime": stamp(when),
        "exception": NULL,
        "termination": {"flags": 0, "code": 11, "namespace": "SIGNAL", "indicator": "Segmentation fault: 11"},
        "faultingThread": 1,
        "threads": [
            {"id": 70, "name": "pool", "frames": stack(["kernel:__psynch_cvwait", "core:idle"])},
            {"id": 71, "triggered": True, "queue": "com.apple.main-thread", "frames": stack(frames)},
        ],
        "usedImages": [
            {"source": "P", "base": 4096, "uuid": str(UUID), "path": path, "name": path.rpartition("/")[2]}
            for path in IMAGES.values()
        ]
        + [{"source": "A", "base": 0, "size": 0, "uuid": str(uuid.UUID(int=0))}],
    }
    metadata = {"app_name": "Python", "bug_type": bug_type, "platform": 1}
    return f"{json.dumps(metadata)}\n{json.dumps(report | keys, indent=2, separators=(',', ' : '))}\n"
