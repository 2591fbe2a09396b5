"""The release of newir. It is here, and not only in the package's metadata, which a frozen application may lack."""

VERSION = "0.2.0"
