"""With this folder and the repository on PYTHONPATH, a fresh process imports the stand-in as `cupy`."""

from tests.standin import install

install()
