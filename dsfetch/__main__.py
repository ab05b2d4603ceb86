import sys

from dsfetch.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
