#define PY_SSIZE_T_CLEAN
#include <Python.h>

static PyObject *error_type;
static const char *last_message;
static double stack[32];

static PyObject *fail(const char *message)
{
    last_message = message;
    PyErr_SetString(error_type, message);
    return NULL;
}

static PyObject *evaluate(PyObject *module, PyObject *args)
{
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    int depth = 0;
    while (*text) {
        if (*text == ' ') {
            text++;
        } else if (*text == '+' || *text == '*') {
            if (depth < 2)
                return fail("too few operands");
            double right = stack[--depth], left = stack[depth - 1];
            stack[depth - 1] = *text++ == '+' ? left + right : left * right;
        } else {
            char *end;
            double number = strtod(text, &end);
            if (end == text)
                return fail("not a number");
            stack[depth++] = number;
            text = end;
        }
    }
    return depth == 1 ? PyFloat_FromDouble(stack[0]) : fail("unused operands");
}

static PyObject *last_error(PyObject *module, PyObject *unused) { return Py_BuildValue("z", last_message); }

static PyMethodDef methods[] = {{"evaluate", evaluate, METH_VARARGS}, {"last_error", last_error, METH_NOARGS}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};

PyMODINIT_FUNC PyInit__core(void)
{
    error_type = PyErr_NewException("formulas.FormulaError", PyExc_ValueError, NULL);
    return error_type ? PyModule_Create(&definition) : NULL;
}
