"""Draw a model: as a page that folds, searches and lays itself out in the browser, or as Graphviz's `dot`.

drawing.py chooses the ops to draw, labels.py and shapes.py word them, and folding.py groups them. The page gets the
result as JSON. There layout.js places the boxes that are open, and page.js draws them and answers the user.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from numpy.typing import ArrayLike

from newir.debug.running import require_model
from newir.executor.runtime.feeds import check_feed
from newir.model import Model
from newir.support.errors import OptionError
from newir.support.writing import write_text

FORMATS = ("html", "dot")


def view(
    model: Model,
    path: str | os.PathLike[str] | None = None,
    *,
    format: str = "html",
    feed: Mapping[str, ArrayLike] | None = None,
) -> str:
    """One HTML page that works offline, or Graphviz's `dot`. Returns the text, and writes it to `path` if given.

    feed: inputs. With them the drawing has the real shapes, and the page has the measured time of each fused op.
    """
    # networkx takes a while to import, and every command imports this package.
    from newir.debug.viewer.dot import dot_text
    from newir.debug.viewer.drawing import draw
    from newir.debug.viewer.page import page_text

    require_model(model)
    if format not in FORMATS:
        raise OptionError(f"format must be one of {', '.join(FORMATS)}, got {format!r}")
    feeds = None if feed is None else check_feed(model.inputs, feed, model.device)
    text = dot_text(draw(model.program, feeds)) if format == "dot" else page_text(model, feed, feeds)
    if path is not None:
        write_text(path, text)
    return text
