from setuptools import Extension, setup

setup(ext_modules=[Extension("ballots._core", ["src/ballots/tally.c"])])
