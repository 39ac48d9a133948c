"""The search for holders: which variable, traceback or garbage reaches each tensor.

Like the census, it runs only while the program's threads are paused, calls none of the program's code, and keeps
nothing. It gives names and shapes, and never values.

searches      when to search, and what is kept of each search
search        one search, from the `roots` by a `walk`, and then through autograd's `graphs` and the `garbage`
frame_locals  reads a running function's variables
findings      a search as plain data
paths         how Python spells the way to an object
models        what the modules and optimizers add: roles, the shapes of weights, and who is trained
"""
