#define PY_SSIZE_T_CLEAN
#include <Python.h>

typedef struct {
    PyObject_HEAD
    int width;
    unsigned int count;
    PyObject *rows[32];
} Layout;

static PyObject *layout_add(Layout *self, PyObject *row)
{
    if (!PyUnicode_CheckExact(row) || self->count == Py_ARRAY_LENGTH(self->rows))
        return PyErr_Format(PyExc_ValueError, "cannot add %R", row);
    self->rows[self->count++] = Py_NewRef(row);
    Py_RETURN_NONE;
}

static int layout_init(Layout *self, PyObject *args, PyObject *keywords)
{
    self->width = 40;
    return PyArg_ParseTuple(args, "|n", &self->width) ? 0 : -1;
}

static PyObject *layout_render(Layout *self, PyObject *unused)
{
    PyObject *lines = PyList_New(0);
    for (unsigned int i = 0; lines && i < self->count; i++) {
        PyObject *line = PyUnicode_Substring(self->rows[i], 0, self->width < 0 ? PY_SSIZE_T_MAX : self->width);
        if (!line || PyList_Append(lines, line) < 0)
            Py_CLEAR(lines);
        Py_XDECREF(line);
    }
    return lines;
}

static void layout_dealloc(Layout *self)
{
    for (unsigned int i = 0; i < self->count; i++)
        Py_DECREF(self->rows[i]);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"add", (PyCFunction)layout_add, METH_O}, {"render", (PyCFunction)layout_render, METH_NOARGS}, {NULL}};

static PyTypeObject LayoutType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "receipts.Layout",
    .tp_basicsize = sizeof(Layout),
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)layout_init,
    .tp_dealloc = (destructor)layout_dealloc,
    .tp_methods = methods,
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, -1};

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &LayoutType) < 0)
        Py_CLEAR(module);
    return module;
}
