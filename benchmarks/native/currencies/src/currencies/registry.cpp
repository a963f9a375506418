#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <map>
#include <string>

namespace {

class Handle {
public:
    explicit Handle(PyObject *object) : object_(Py_NewRef(object)) {}
    Handle(const Handle &) = delete;
    ~Handle() { Py_DECREF(object_); }
    PyObject *get() const { return object_; }

private:
    PyObject *object_;
};

std::map<std::string, Handle> formatters;

PyObject *register_formatter(PyObject *, PyObject *args)
{
    const char *code;
    PyObject *formatter;
    if (!PyArg_ParseTuple(args, "sO", &code, &formatter))
        return nullptr;
    return PyBool_FromLong(formatters.try_emplace(code, formatter).second);
}

PyObject *display(PyObject *, PyObject *args)
{
    const char *code;
    long cents;
    if (!PyArg_ParseTuple(args, "sl", &code, &cents))
        return nullptr;
    auto found = formatters.find(code);
    if (found != formatters.end())
        return PyObject_CallFunction(found->second.get(), "l", cents);
    return PyUnicode_FromFormat("%ld.%02ld %s", cents / 100, cents % 100, code);
}

PyMethodDef methods[] = {{"register", register_formatter, METH_VARARGS}, {"display", display, METH_VARARGS}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, -1, methods};

}

PyMODINIT_FUNC PyInit__core() { return PyModule_Create(&definition); }
