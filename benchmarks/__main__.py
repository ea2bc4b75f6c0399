"""amdkit beside its peers, on the same work: python -m benchmarks [PART] DATA [flags]

Without a PART, both `training` and `prediction` run as they come, on a folder of class folders.
`accuracy` takes hours, and runs only when named.
"""

import importlib
import sys

PARTS = ("training", "prediction")


def main(arguments):
    if not arguments or arguments[0] in ("-h", "--help"):
        sys.exit(__doc__)
    parts = [arguments.pop(0)] if arguments[0] in (*PARTS, "accuracy") else PARTS
    for part in parts:
        importlib.import_module(f"benchmarks.{part}").main(arguments)


main(sys.argv[1:])
