variants = []
foreach name, flags : instruction_sets
  if name != 'avx512' # wider vectors gain nothing on a few dozen units
    variants += static_library(
      'variant_' + name, '../boxes/affine.c', '../exact/branch.c', '../simd/exponentials.c',
      c_args: kernel_flags + flags + dispatch_flags + ['-DSCFE_SUFFIX=' + name],
      dependencies: openmp,
      gnu_symbol_visibility: 'hidden',
    )
  endif
endforeach

py.extension_module(
  '_forest',
  ['_forest.pyx', 'branch.c', 'costs.c', 'greedy.c', 'leaf_sets.c', 'many_changes.c',
   'margin_bounds.c', 'memory.c', 'neighbours.c', 'perturbations.c', 'relaxation.c',
   'rises.c', 'scores.c', 'search.c',
   '../boxes/affine_setup.c', '../boxes/forest.c', '../boxes/network.c',
   '../exact/additive.c', '../planes/planes.c'],
  # Without the alignment, a change to one file can move another's short loop across a cache line,
  # which slows the whole search by a sixth.
  c_args: dispatch_flags + cc.get_supported_arguments(
    '-fno-trapping-math', '-fno-math-errno', '-falign-functions=64', '-falign-loops=32',
  ),
  link_whole: variants,
  gnu_symbol_visibility: 'hidden',
  cython_args: cython_flags + [
    '--module-name', 'scfe._forest', '-I', meson.current_source_dir() / '..',
  ],
  dependencies: [numpy, openmp, libm],
  limited_api: limited_api,
  install: true,
  subdir: 'scfe',
)
