"""The table of known messages. A new entry needs a sample here."""

import pytest

from whydied.diagnose.messages import known_messages, recognise, stderr_lines

SAMPLES = {
    "thread-exhaustion": [
        "OpenBLAS blas_thread_init: pthread_create failed for thread 1 of 8: Operation not permitted",
        "OpenBLAS blas_thread_init: pthread_create failed for thread 9 of 64: Resource temporarily unavailable",
        "BLAS : Program is Terminated. Because you tried to allocate too many memory regions.",
        "libgomp: Thread creation failed: Resource temporarily unavailable",
        "ThreadPoolBuildError { kind: IOError(Os { code: 11, kind: WouldBlock }) }",
        "Check failed: ret == 0 (11 vs. 0)Thread tf_XLACpuCompile creation via pthread_create() failed.",
        "RuntimeError: can't start new thread",
    ],
    "gpu-out-of-memory": ["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"],
    "out-of-memory": [
        "LLVM compilation error: Cannot allocate memory",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "memory allocation of 1073741824 bytes failed",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 8.00 GiB for an array",
    ],
    "file-descriptor-exhaustion": ["OSError: [Errno 24] Too many open files"],
    "shared-memory-exhaustion": [
        "ERROR: Unexpected bus error encountered in worker.",
        "RuntimeError: unable to write to file </torch_88_1>: No space left on device (28)",
    ],
    "duplicate-runtime": [
        "OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.",
        "File already exists in database: tensor_shape.proto",
    ],
    "unsafe-fork": ["Terminating: fork() called from a process already using GNU OpenMP, this is unsafe."],
    "stack-overflow": ["thread '<unnamed>' has overflowed its stack"],
    "heap-corruption": [
        "python(88,0x1de) malloc: *** error for object 0x131: Non-aligned pointer 0x131 being freed",
        "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x602000000010",
        "free(): double free detected in tcache 2",
        "malloc(): corrupted top size",
        "Debug memory block at address p=0x7f3c2a1b4e10: API 'o'",
    ],
    "memory-fault": [
        "==7==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000008",
        "CUDA error: an illegal memory access was encountered",
    ],
    "uncaught-exception": [
        "*** Terminating app due to uncaught exception 'NSRangeException', reason: 'index 3'",
        "terminate called without an active exception",
        "terminate called after throwing an instance of 'std::out_of_range'",
    ],
    "failed-check": [
        "pure virtual method called",
        "<jemalloc>: Unsupported system page size",
        "Fatal Python error: none_dealloc: deallocating None",
        "Fatal Python error: could not acquire lock for <_io.BufferedWriter name='<stderr>'> at interpreter shutdown",
        "*** stack smashing detected ***: terminated",
        'Critical nanobind error: refusing to add duplicate key "RED" to enumeration "Colour"!',
        "Numba workqueue threading layer is terminating: Concurrent access has been detected.",
        "This application failed to start because no Qt platform plugin could be initialized.",
        "QThread: Destroyed while thread is still running",
        "QWidget: Must construct a QApplication before a QWidget",
        "QWidget: Cannot create a QWidget without QApplication",
        "Object 0x55d0c8a0 destroyed while one of its QML signal handlers is in progress.",
        "Tcl_AsyncDelete: async handler deleted by the wrong thread",
        "panic in a function that cannot unwind",
        "thread '<unnamed>' panicked at src/lib.rs:12:5:",
        "python: shape.c:41: set_stride: Assertion `stride > 0' failed.",
        "*** Check failure stack trace: ***",
        "Fatal Python error: PyThreadState_Get: the function must be called with the GIL held",
    ],
    "early-exit": [
        ":-1: running the test CRASHED with signal 0",
        " ** On entry to DGESV  parameter number  4 had an illegal value",
    ],
}


def cause_of(words):
    matched_message = recognise(stderr_lines(words))
    return matched_message and matched_message.known.cause


@pytest.mark.parametrize("cause", SAMPLES)
def test_samples_have_their_cause(cause):
    assert {line: cause_of(line) for line in SAMPLES[cause]} == dict.fromkeys(SAMPLES[cause], cause)


def test_every_entry_is_the_first_to_match_some_sample():
    matched = [recognise([line]).known for lines in SAMPLES.values() for line in lines]

    assert [message.pattern for _, message in known_messages() if message not in matched] == []


@pytest.mark.parametrize(
    "line",
    ["Fatal Python error: Segmentation fault", "Fatal Python error: Aborted", "UserWarning: low on memory", "STOPPED"],
)
def test_line_that_gives_no_reason(line):
    assert cause_of(line) is None


def test_message_glued_to_the_runners_progress():
    assert stderr_lines("tests/test_io.py ..F.\x1b[0mfree(): invalid pointer") == ["free(): invalid pointer"]


@pytest.mark.parametrize("verdict", ["PASSED", "FAILED   [ 40%]", "SKIPPED (needs a GPU)", "XFAIL", "XPASS", "ERROR"])
def test_the_verdict_on_an_earlier_test_is_not_the_victims_words(verdict):
    words = f"FAILED\ntest_io.py::test_read {verdict}\ntest_io.py::test_write CUDA ERROR"

    assert stderr_lines(words) == ["CUDA ERROR"]


def test_a_numbered_list_is_no_backtrace():
    words = "Stack trace:\n1: was not asked for\n2: is empty"
    assert stderr_lines(words) == words.splitlines()


def test_survivable_message_counts_only_at_the_very_end():
    assert cause_of("Too many open files\n" + "working\n" * 20) is None
    assert cause_of("malloc(): corrupted top size\n" + "working\n" * 20) == "heap-corruption"
