"""Every error that a user can cause. Open to all layers."""


class Error(Exception):
    """The base of newir's errors."""


class ModelFileError(Error):
    """A model's files are missing, damaged, or do not belong together."""


class TranslationError(Error):
    """A program in Paddle's format cannot be put into the IR."""


class UnsupportedError(TranslationError):
    """The program may be valid, but uses something that newir does not implement."""


class GradientError(UnsupportedError):
    """A gradient must pass through an op that has no rule for it."""


class OpError(Error):
    """An op was given operands or attributes outside its meaning."""


class NonFiniteError(OpError):
    """`FLAGS_check_nan_inf` is on, and a variable holds a NaN or an infinity."""


class ConversionError(Error):
    """Python code cannot be made into a program. The message has the file, the line, and what to write instead."""


class FeedError(Error):
    """The inputs given to a run are not those that the model declares."""


class OptionError(Error):
    """An option or flag is unknown, or has a value that it cannot take."""


class LimitError(Error):
    """A model asks for more than `get_limits` allows, or for more memory than there is."""


class RunTimeoutError(Error, TimeoutError):
    """A run took longer than its `timeout`."""


class DeviceError(OptionError):
    """The device that was asked for cannot be used on this machine, or has failed."""


class ParseError(Error):
    """IR text is malformed."""


class VerifyError(Error):
    """An IR program breaks a rule of the IR."""


# NumPy raises the others for operands that a type rule cannot judge, since it does not see their contents.
FAILURES = (OpError, LimitError, ValueError, IndexError, OverflowError, ZeroDivisionError, MemoryError)


def require(condition: object, message: str) -> None:
    """Refuse an op's operands or attributes. The caller that knows where the op came from adds the place."""
    if not condition:
        raise OpError(message)
