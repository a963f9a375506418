project('formulas', 'c')
python = import('python').find_installation(pure: false)
python.extension_module('_core', 'src/machine.c', subdir: 'formulas', install: true)
python.install_sources('src/formulas/__init__.py', subdir: 'formulas')
