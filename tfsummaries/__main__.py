import sys

from tfsummaries._cli import main

if __name__ == "__main__":
    sys.exit(main())
