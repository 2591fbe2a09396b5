"""What `import paddle` finds in a process that was started from one in which newir stands in for Paddle."""

import importlib
import importlib.util
import os
import sys

del sys.modules["paddle"]  # an import gives whatever is there when this file ends
if importlib.util.find_spec("newir"):
    importlib.import_module("newir.as_paddle").install()
else:  # another environment's Python, which keeps its own Paddle
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
importlib.import_module("paddle")
