"""The memory checker leaves correct programs as they are, and the programs that they start."""

import ctypes.util
import os
import subprocess

import pytest
from harness import pick

pytestmark = pytest.mark.usefixtures("either_method")


def assert_clean(result):
    assert (result.status, result.deaths) == (0, [])


def test_freed_blocks_keep_no_mappings(checked):
    result = checked("""
        import threading
        for number in range(110_000):
            str(number + 1000)
        assert open("/proc/self/maps").read().count(os.linesep) < 5000
        threading.Thread(target=int).start()
        libc.free(block := libc.malloc(72))
        ctypes.string_at(block, 1)
    """)

    guarded = result.json["run"]["guarded"]
    assert pick(result.death["bug"], "kind", "size") == ("use-after-free", 72)
    assert guarded["blocks"] > 110_000
    assert guarded["gaps"] == []


def test_a_freed_struct_may_point_into_what_glibc_has_unmapped(checked):
    assert_clean(checked("lib.free_dangling_views()"))


def test_glibcs_own_free_takes_a_guarded_block(checked, blind):
    result = checked(f"""
        import shutil
        glibc = ctypes.CDLL("libc.so.6")
        deep = ctypes.CDLL(shutil.copy({str(blind)!r}, "./deep.so"), os.RTLD_DEEPBIND)
        glibc.realloc.restype = ctypes.c_void_p
        deep.free_block(ctypes.c_void_p(libc.malloc(10)))
        block = glibc.realloc(ctypes.c_void_p(libc.malloc(20)), 30)
        glibc.free(ctypes.c_void_p(block))
        ctypes.string_at(block, 1)
    """)

    assert pick(result.death["bug"], "kind", "size") == ("use-after-free", 30)


def test_a_child_keeps_its_jemalloc(project, checked, build):
    if not ctypes.util.find_library("jemalloc"):
        pytest.skip("needs libjemalloc2")
    source = """
        #include <malloc.h>
        extern "C" size_t sallocx(const void *, int);
        int main() { void *block = malloc(100); return malloc_usable_size(block) != sallocx(block, 0); }
    """
    child = build("child", project.write("child.cpp", source), "-l:libjemalloc.so.2")

    assert_clean(checked(f"import subprocess; subprocess.run({str(child)!r}, check=True)"))


def test_a_child_keeps_its_address_sanitizer(project, checked, build):
    if b"/" not in subprocess.run(["c++", "-print-file-name=libasan.so"], capture_output=True).stdout:
        pytest.skip("needs libasan")
    child = build("child", "-fsanitize=address", project.write("child.cpp", "int main() { delete new int; }"))

    assert_clean(checked(f"import subprocess; subprocess.run({str(child)!r}, check=True)"))


def test_a_limit_on_addresses_holds_as_it_was_set(checked):
    result = checked("""
        import resource, subprocess, threading
        LIMIT = 10**9
        def obeys():
            assert resource.getrlimit(resource.RLIMIT_AS) == (LIMIT, LIMIT)
            thread = threading.Thread(target=bytearray, args=[300 << 20])
            thread.start()
            thread.join()
            bytearray(300 << 20)
            try:
                [bytes(100 << 20) for _ in range(20)]
            except MemoryError:
                return
            sys.exit("the limit did not hold")
        if sys.argv[1:]:
            sys.exit(obeys())
        resource.setrlimit(resource.RLIMIT_AS, (LIMIT, LIMIT))
        obeys()
        subprocess.run([sys.executable, __file__, "child"], check=True)
        assert subprocess.check_output("ulimit -v", shell=True, env={}) == b"%d\\n" % (LIMIT // 1024)
    """)

    assert_clean(result)
    assert {"over-budget", "refused"} <= set(result.json["run"]["guarded"]["gaps"])


def test_a_free_threaded_python_gets_no_allocator_that_it_would_refuse(project, checked, build):
    """The stand-in has the one function by which such a build is known."""
    source = """
        #include <stdlib.h>
        extern "C" void _Py_MergeZeroLocalRefcount() {}
        int main() { return getenv("PYTHONMALLOC") != NULL; }
    """
    stand_in = build("python3t", "-rdynamic", project.write("child.cpp", source))
    result = checked(f"""
        assert os.system({os.fspath(stand_in)!r}) == 0
        assert os.system('test "$PYTHONMALLOC" = malloc') == 0
    """)

    assert_clean(result)
