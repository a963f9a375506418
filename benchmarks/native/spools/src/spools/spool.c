#define PY_SSIZE_T_CLEAN
#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyObject *sink;
    char *pending;
    Py_ssize_t used;
} Spool;

enum { CAPACITY = 512 };

static PyObject *spool_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *sink;
    if (!PyArg_ParseTuple(args, "O", &sink))
        return NULL;
    Spool *self = (Spool *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->sink = Py_NewRef(sink);
    self->pending = malloc(CAPACITY);
    if (!self->pending) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static PyObject *spool_write(Spool *self, PyObject *args)
{
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &data, &size))
        return NULL;
    size = Py_MIN(size, CAPACITY - self->used);
    memcpy(self->pending + self->used, data, size);
    self->used += size;
    return PyLong_FromSsize_t(size);
}

static PyObject *spool_flush(Spool *self, PyObject *unused)
{
    Py_ssize_t used = self->used;
    self->used = 0;
    return PyObject_CallMethod(self->sink, "write", "y#", self->pending, used);
}

static int spool_traverse(Spool *self, visitproc visit, void *arg)
{
    Py_VISIT(self->sink);
    return 0;
}

static int spool_clear(Spool *self)
{
    Py_CLEAR(self->sink);
    return 0;
}

static void spool_dealloc(Spool *self)
{
    spool_clear(self);
    free(self->pending);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"write", (PyCFunction)spool_write, METH_VARARGS}, {"flush", (PyCFunction)spool_flush, METH_NOARGS}, {NULL}};

static PyTypeObject SpoolType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "spools.Spool",
    .tp_basicsize = sizeof(Spool),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = spool_new,
    .tp_traverse = (traverseproc)spool_traverse,
    .tp_clear = (inquiry)spool_clear,
    .tp_dealloc = (destructor)spool_dealloc,
    .tp_methods = methods,
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, -1};

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &SpoolType) < 0)
        Py_CLEAR(module);
    return module;
}
