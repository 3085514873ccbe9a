"""Each Python program that a trial starts runs a copy of this. That may even be Python 2."""

import os
import sys

if __name__ == "sitecustomize":
    directory = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != directory]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that we have hidden
    except ImportError:
        sys.modules[__name__] = this
    # By a link to the file, since this Python need not have our package installed.
    file = os.readlink(os.path.join(directory, "in_child"))
    if sys.hexversion >= 0x030B0000 and os.access(file, os.R_OK):
        from importlib.machinery import SourceFileLoader

        in_child = type(sys)("in_child")
        SourceFileLoader("in_child", file).exec_module(in_child)
        in_child.start(directory)
