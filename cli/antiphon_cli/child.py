"""A child's side of `antiphon.local`'s protocol."""

import json
import os
import sys
import threading


def tell_parent(**message: str) -> None:
    print(json.dumps(message), flush=True)


def exit_with_parent() -> None:
    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
