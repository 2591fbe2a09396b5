"""Turn a picture file into a model's inputs, as the toolkit that exported the model would. See docs/pictures.md."""

from newir.pictures.reader import PictureReader, Prepared

__all__ = ["PictureReader", "Prepared"]
