"""Stands in for `paddle.version`: the release of Paddle whose API newir follows. Its own is `newir.__version__`."""

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc = "0"
#: What a build of Paddle from outside its repository says.
commit = "Unknown"


def cuda() -> str:
    """What a build of Paddle that is not linked to the library says."""
    return "False"


cudnn = xpu = cinn = cuda


def show() -> None:
    from newir.release import VERSION

    print(f"full_version: {full_version}, as newir {VERSION} stands in for it")
