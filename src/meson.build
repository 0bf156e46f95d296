# The extension modules.
