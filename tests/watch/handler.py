"""handler.py OPS CODE: a watchdog that replies with what CODE's rule(request) returns."""

import json
import os
import sys
import threading

scope = {"os": os, "ALLOW": {"verdict": "allow"}}
exec(sys.argv[2], scope)
lock = threading.Lock()


def reply(request):
    ruling = scope["rule"](request)
    with lock:
        if isinstance(ruling, str):
            print(ruling, flush=True)
        elif ruling is not None:
            print(json.dumps({"id": request["id"], **ruling}), flush=True)


print(json.dumps({"version": 1, "ops": sys.argv[1].split(",")}), flush=True)
for line in sys.stdin:
    with open("asked", "a") as asked:
        asked.write(line)
    threading.Thread(target=reply, args=[json.loads(line)], daemon=True).start()
