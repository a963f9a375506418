// An extension with the mistakes that their maintainers make, and with crashes that only look like those.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdexcept>
#include <string>
#include <thread>

#define FUNCTION(name) static PyObject *name(PyObject *, PyObject *argument)
static int *volatile nowhere;

FUNCTION(raise_without_gil) {
  Py_BEGIN_ALLOW_THREADS;
  PyErr_Format(PyExc_ValueError, "bad byte at %d", 5);
  Py_END_ALLOW_THREADS;
  return nullptr;
}

FUNCTION(allocate_without_gil) {
  Py_BEGIN_ALLOW_THREADS;
  PyMem_Free(PyMem_Malloc(64));
  Py_END_ALLOW_THREADS;
  Py_RETURN_NONE;
}

FUNCTION(null_without_gil) {
  Py_BEGIN_ALLOW_THREADS;
  *nowhere = 1;
  Py_END_ALLOW_THREADS;
  Py_RETURN_NONE;
}

FUNCTION(bad_lock_without_gil) {
  Py_BEGIN_ALLOW_THREADS;
  PyThread_acquire_lock(nullptr, 1);
  Py_END_ALLOW_THREADS;
  Py_RETURN_NONE;
}

FUNCTION(null_with_gil) { return PyLong_FromSsize_t(PyList_Size((PyObject *)nowhere)); }

static void fill(char *to, PyObject *bytes) { memcpy(to, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)); }

__attribute__((optimize("no-stack-protector"))) static void unprotected(PyObject *bytes) {
  char buffer[16];
  fill(buffer, bytes);
}

__attribute__((optimize("stack-protector-all"))) static void guarded(PyObject *bytes) {
  char buffer[16];
  fill(buffer, bytes);
}

FUNCTION(smash) { return unprotected(argument), nullptr; }
FUNCTION(smash_guarded) { return guarded(argument), nullptr; }
FUNCTION(call_null) { return ((void (*)())nowhere)(), nullptr; }

struct Parser {
  char key[600];
  PyObject *on_error;
};

FUNCTION(use_unwritten) {
  PyObject *log = PyList_New(0);
  PyList_Append(log, argument);
  Parser *parser = (Parser *)malloc(sizeof(Parser));
  PyObject *text = PyObject_Repr(parser->on_error);
  free(parser);
  return text;
}

static double parse(const char *cell) { return std::stod(cell); }

static void parse_and_clean_up() {
  std::string scratch(100, 'x');
  parse("n/a");
}

static void promise_not_to_throw() noexcept { parse_and_clean_up(); }

FUNCTION(throw_in_thread) {
  std::thread worker([] { parse("n/a"); });
  worker.join();
  Py_RETURN_NONE;
}

FUNCTION(throw_through_noexcept) { return promise_not_to_throw(), nullptr; }

FUNCTION(forget_thread) {
  { std::thread worker([] {}); }
  Py_RETURN_NONE;
}

static struct Cache {
  PyObject *object;
  bool is_broken;
  ~Cache() {
    if (is_broken) *nowhere = 1;
    if (object) PyObject_CallObject(object, nullptr);
  }
} cache;

FUNCTION(remember) {
  Py_INCREF(cache.object = argument);
  Py_RETURN_NONE;
}

FUNCTION(break_cache) {
  cache.is_broken = true;
  Py_RETURN_NONE;
}

FUNCTION(first_uncounted) { return PyList_GET_ITEM(argument, 0); }

FUNCTION(use_borrowed) {
  PyObject *event = PyList_GET_ITEM(argument, 0);
  Py_XDECREF(PyObject_CallObject(PyList_GET_ITEM(argument, 1), nullptr));
  return PyObject_GetAttrString(event, "name");
}

static PyObject *hidden;

FUNCTION(hide) {
  Py_XDECREF(hidden);
  Py_INCREF(hidden = argument);
  Py_RETURN_NONE;
}

#define METHOD(name) {#name, name, METH_O, nullptr}
static PyMethodDef methods[] = {
    METHOD(raise_without_gil),
    METHOD(allocate_without_gil),
    METHOD(null_without_gil),
    METHOD(bad_lock_without_gil),
    METHOD(null_with_gil),
    METHOD(smash),
    METHOD(smash_guarded),
    METHOD(call_null),
    METHOD(use_unwritten),
    METHOD(throw_in_thread),
    METHOD(throw_through_noexcept),
    METHOD(forget_thread),
    METHOD(remember),
    METHOD(break_cache),
    METHOD(first_uncounted),
    METHOD(use_borrowed),
    METHOD(hide),
    {},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "mistakes", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_mistakes() { return PyModule_Create(&module); }
