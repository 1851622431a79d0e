"""One module for each command. Its docstring is the help, and ``run`` takes the arguments.

A parameter named ``user`` gets the options of a run, and one named ``rest`` what follows ``--``.
"""
