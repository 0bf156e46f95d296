py.extension_module(
  '_forest',
  [
    '_forest.pyx', 'batch.c', 'branch.c', 'cut.c', 'hopes.c', 'kept.c', 'local.c', 'prices.c',
    'row.c', 'sweep.c', 'workspace.c',
  ],
  cython_args: cython_flags + ['--module-name', 'scfe._forest'],
  dependencies: [openmp, libm],
  limited_api: limited_api,
  install: true,
  subdir: 'scfe',
)
