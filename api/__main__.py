"""`python -m newir` is the command line."""

from newir.cli import main

if __name__ == "__main__":
    main(prog_name="newir")
