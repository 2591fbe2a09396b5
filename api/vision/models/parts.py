"""What the classifiers share."""

from __future__ import annotations

from newir.dygraph import Tensor
from newir.nn import Layer
from newir.support.errors import UnsupportedError


def refuse_download(pretrained: bool) -> None:
    if pretrained:
        raise UnsupportedError(
            "newir downloads nothing, so pretrained must be False; fetch Paddle's .pdparams file for this model, "
            "and call model.set_state_dict(newir.load(path))"
        )


def classify(features: Tensor, pool: Layer | None, classifier: Layer | None) -> Tensor:
    """The end of every model. Either step may have been left out."""
    if pool is not None:
        features = pool(features)
    if classifier is not None:
        features = classifier(features.flatten(1))
    return features
