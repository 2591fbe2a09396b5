"""What `import paddle` finds in a process that was started from one in which newir stands in for Paddle."""

import importlib
import sys

from newir.as_paddle import install

del sys.modules["paddle"]  # an import gives whatever is there when this file ends
install()
importlib.import_module("paddle")
