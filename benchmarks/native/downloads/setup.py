from Cython.Build import cythonize
from setuptools import Extension, setup

sources = ["src/downloads/_core.pyx", "src/downloads/digest.c"]
setup(ext_modules=cythonize([Extension("downloads._core", sources)]))
