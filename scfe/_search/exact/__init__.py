"""The exact search over menus of legal moves, for discrete choices and rules between features."""
