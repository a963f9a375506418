from setuptools import Extension, setup

setup(ext_modules=[Extension("posters._core", ["src/posters/canvas.c"])])
