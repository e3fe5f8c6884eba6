"""`python -m pycudnn` is the `pycudnn` command."""

from pycudnn.cli import main

if __name__ == "__main__":
    main()
