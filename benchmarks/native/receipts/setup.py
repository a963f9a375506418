from setuptools import Extension, setup

setup(ext_modules=[Extension("receipts._core", ["src/receipts/layout.c"])])
