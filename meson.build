project(
  'scfe', 'c', 'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  # Free-threaded Python has no limited API, so only release wheels turn it on.
  default_options: ['c_std=c11', 'buildtype=release', 'python.allow_limited_api=false'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
openmp = dependency('openmp', language: 'c', required: get_option('openmp'))
libm = cc.find_library('m', required: false)

# Not `include_directories`, which refuses a virtual environment inside the clone.
numpy_headers = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true)
numpy = declare_dependency(
  compile_args: ['-I' + numpy_headers.stdout().strip(), '-DNPY_NO_DEPRECATED_API=NPY_1_25_API_VERSION'],
)

limited_api = '3.11'
cython_flags = ['-Xautotestdict=False']

subdir('src')

# Bytecode must stay out of wheels. Meson's exclusions are exact paths, and meson-python's
# patterns do not look inside an installed folder.
list_caches = '''
import os
for folder, _, _ in os.walk("scfe"):
    print(os.path.relpath(os.path.join(folder, "__pycache__"), "scfe"))
'''
caches = run_command(py, '-c', list_caches, check: true).stdout().split()
install_subdir('scfe', install_dir: py.get_install_dir(), exclude_directories: caches)
