from setuptools import Extension, setup

setup(ext_modules=[Extension("currencies._core", ["src/currencies/registry.cpp"])])
