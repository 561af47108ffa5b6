"""Finds out which ports can be reached from a container."""

from collections.abc import Collection

from orchestrator.core.errors import OrchError
from orchestrator.runtime.interface import Runtime

_TICK = 0.05
# A firewall drops packets in silence. The wait counts only while the kernel shows each attempt as sent and
# unanswered (state 02), so a process that is slow to start is never taken for one that was kept out.
_KNOCK = f"""
for address; do (: <>"/dev/tcp/${{address%:*}}/${{address##*:}}" && echo "$address") 2>/dev/null & done
ticks=$0
while waiting=$(jobs -r | wc -l); [ "$waiting" -gt 0 ] && [ "$ticks" -gt 0 ]; do
    [ "$(grep -c ' 02 ' /proc/net/tcp)" -lt "$waiting" ] || ticks=$((ticks - 1))
    sleep {_TICK}
done
kill $(jobs -pr) 2>/dev/null
wait
"""


def open_doors(runtime: Runtime, container: str, addresses: Collection[str], seconds: float) -> set[str]:
    """Those of the `host:port` pairs that accept a connection in time. The container is of the database's image."""
    output = runtime.capture(container, ["bash", "-c", _KNOCK, str(round(seconds / _TICK)), *addresses], timeout=60)
    if output.exit_code:
        message = "The probe of the network did not run in the database's image."
        raise OrchError("runtime-missing", message, "Use an image with bash.", output=output.text)
    return set(output.text.split()).intersection(addresses)
