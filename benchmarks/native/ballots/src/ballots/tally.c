#define PY_SSIZE_T_CLEAN
#include <Python.h>

static PyObject *count(PyObject *module, PyObject *votes)
{
    PyObject *counter = PyImport_ImportModule("collections");
    if (!counter)
        return NULL;
    PyObject *totals = PyObject_CallMethod(counter, "Counter", "(O)", votes);
    Py_DECREF(counter);
    return totals;
}

static PyObject *winner(PyObject *module, PyObject *args)
{
    PyObject *votes, *fallback = Py_None;
    if (!PyArg_ParseTuple(args, "O|O", &votes, &fallback))
        return NULL;
    PyObject *totals = count(module, votes);
    if (!totals)
        return NULL;

    PyObject *name, *total, *best = NULL;
    Py_ssize_t position = 0;
    long most = 0;
    while (PyDict_Next(totals, &position, &name, &total)) {
        if (PyLong_AsLong(total) > most) {
            most = PyLong_AsLong(total);
            best = name;
        }
    }
    PyObject *result = PyTuple_New(2);
    if (result) {
        if (best)
            PyTuple_SET_ITEM(result, 0, Py_NewRef(best));
        else
            PyTuple_SET_ITEM(result, 0, fallback);
        PyTuple_SET_ITEM(result, 1, PyLong_FromLong(most));
    }
    Py_DECREF(totals);
    return result;
}

static PyMethodDef methods[] = {{"count", count, METH_O}, {"winner", winner, METH_VARARGS}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&definition); }
