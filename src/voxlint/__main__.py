import os
import sys

if __name__ == "__main__":
    if sys.path[0] == os.getcwd():  # python -m has put it there, and a project's own "monai" folder would be run
        del sys.path[0]
    from voxlint.cli import main

    raise SystemExit(main())
