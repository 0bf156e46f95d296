py.extension_module(
  '_forest',
  ['_forest.pyx', 'branch.c', 'costs.c', 'greedy.c', 'margin_bounds.c', 'search.c', 'swaps.c',
   '../exact/additive.c', '../exact/branch.c', '../exact/scorer.c'],
  cython_args: cython_flags + ['--module-name', 'scfe._forest'],
  dependencies: [openmp, libm],
  limited_api: limited_api,
  install: true,
  subdir: 'scfe',
)
