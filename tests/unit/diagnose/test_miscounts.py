"""A freed object shows a wrong reference count only if its user could have held a reference."""

from whydied.diagnose.bug import is_miscounted
from whydied.model.bug import Bug, Site
from whydied.model.stack import Frame

INTERPRETER = Frame("native", "closure_fcn", module="/lib/_ctypes.cpython-311-x86_64-linux-gnu.so")
LIBFFI = Frame("native", None, module="/lib/libffi.so.8")
PYTHON = Frame("python", "test_it", "test_it.py", 3)


def used_by(*stack):
    return Bug(kind="use-after-free", size=192, object="Thing", used=Site(None, stack))


def test_a_callback_that_native_code_knows_by_its_address_is_none():
    assert not is_miscounted(used_by(INTERPRETER, LIBFFI, PYTHON))


def test_an_object_that_python_uses_inside_a_callback_is_one():
    assert is_miscounted(used_by(INTERPRETER, PYTHON, LIBFFI))
