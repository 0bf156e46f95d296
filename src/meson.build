# Never -ffast-math: at link time it would flush subnormals to zero for the whole process.
kernel_flags = cc.get_supported_arguments(
  '-fno-trapping-math', '-fno-math-errno', '-ffp-contract=fast',
)
if not get_option('simd')
  kernel_flags += '-DSCFE_SCALAR'
endif

instruction_sets = {'base': []}
dispatch_flags = []
if get_option('simd') and host_machine.cpu_family() == 'x86_64' and cc.get_argument_syntax() == 'gcc'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx2', '-mfma', '-mavx512f', '-mavx512dq'],
  }
  dispatch_flags += '-DSCFE_X86'
endif

tables = []
foreach name, flags : instruction_sets
  foreach precision, define : {'float': [], 'double': ['-DSCFE_DOUBLE']}
    table = 'scfe_@0@_@1@'.format(name, precision)
    tables += static_library(
      table, 'kernels.c',
      c_args: kernel_flags + flags + define + ['-DSCFE_TABLE=' + table],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach

digest = custom_target(
  output: 'digest.h',
  command: [py, '-P', files('../scfe/_binary.py'), '@OUTPUT@'],
  build_always_stale: true,
)

py.extension_module(
  '_core', ['_core.pyx', 'dispatch.c', 'parallel.c', digest],
  cython_args: cython_flags + ['--module-name', 'scfe._core'],
  c_args: dispatch_flags,
  link_with: tables,
  dependencies: [numpy, openmp, libm],
  limited_api: limited_api,
  subdir: 'scfe',
  install: true,
)

c_sources = {
  '_blackbox': [], '_cells': [], '_codes': [], '_starts': [],
  '_relations': ['rules/formula.c', 'rules/menus.c', 'rules/values.c'],
}
foreach name, sources : c_sources
  py.extension_module(
    name, [name + '.pyx'] + sources,
    cython_args: cython_flags + ['--module-name', 'scfe.' + name],
    # A fused multiply-add would round a grid's values otherwise than NumPy does.
    c_args: cc.get_supported_arguments('-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math'),
    gnu_symbol_visibility: 'hidden',
    dependencies: [numpy, libm],
    limited_api: limited_api,
    subdir: 'scfe',
    install: true,
  )
endforeach

subdir('trees')
