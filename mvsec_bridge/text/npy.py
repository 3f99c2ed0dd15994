"""What NumPy raises for an ``.npy`` file's header, which is Python text."""

from tokenize import TokenError

NPY_DAMAGE = (ValueError, TypeError, OverflowError, SyntaxError, TokenError)
