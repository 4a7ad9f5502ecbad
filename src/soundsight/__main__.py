"""`python -m soundsight`."""

from soundsight.cli.main import main

if __name__ == "__main__":
    main()
