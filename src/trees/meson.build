py.extension_module(
  '_forest',
  ['_forest.pyx', 'branch.c', 'costs.c', 'greedy.c', 'leaf_sets.c', 'many_changes.c',
   'margin_bounds.c', 'memory.c', 'neighbours.c', 'perturbations.c', 'relaxation.c', 'scores.c', 'search.c',
   '../boxes/affine.c', '../boxes/forest.c', '../boxes/network.c',
   '../exact/additive.c', '../exact/branch.c', '../exact/scorer.c', '../planes/planes.c'],
  c_args: cc.get_supported_arguments('-fno-trapping-math', '-fno-math-errno'),
  gnu_symbol_visibility: 'hidden',
  cython_args: cython_flags + [
    '--module-name', 'scfe._forest', '-I', meson.current_source_dir() / '..',
  ],
  dependencies: [numpy, openmp, libm],
  limited_api: limited_api,
  install: true,
  subdir: 'scfe',
)
