"""Triton kernels. A capitalised argument is an array, and one in capitals is known when compiling.

Every kernel serves a stack of problems with n rows and k centres each. Rows and centres are
numbered through the whole stack, and labels within their problem.
"""
