# The extension modules.
subdir('trees')
