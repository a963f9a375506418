#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>

typedef struct {
    uint32_t width, height;
    uint8_t *pixels;
} Canvas;

static int canvas_open(Canvas *canvas, uint32_t width, uint32_t height)
{
    uint32_t size = width * height * 4;
    canvas->width = width;
    canvas->height = height;
    canvas->pixels = calloc(size, 1);
    return canvas->pixels ? 0 : -1;
}

static size_t draw_banner(Canvas *canvas, uint32_t rows, uint8_t shade)
{
    size_t stride = (size_t)canvas->width * 4, inked = 0;
    for (uint32_t y = 0; y < rows && y < canvas->height; y++) {
        uint8_t *row = canvas->pixels + y * stride;
        memset(row, shade, stride);
        for (size_t x = 3; x < stride; x += 4)
            inked += row[x] != 0;
    }
    return inked;
}

static PyObject *coverage(PyObject *module, PyObject *args)
{
    unsigned int width, height, rows;
    unsigned char shade;
    if (!PyArg_ParseTuple(args, "IIIb", &width, &height, &rows, &shade))
        return NULL;
    Canvas canvas;
    if (canvas_open(&canvas, width, height) < 0)
        return PyErr_NoMemory();
    size_t inked = draw_banner(&canvas, rows, shade);
    free(canvas.pixels);
    return PyFloat_FromDouble((double)inked / width / height);
}

static PyMethodDef methods[] = {{"coverage", coverage, METH_VARARGS}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&definition); }
