from setuptools import Extension, setup

setup(ext_modules=[Extension("spools._core", ["src/spools/spool.c"])])
